"""Runs a safetensors checkpoint on llama.cpp, by converting it once to a cached Q8_0 GGUF."""
