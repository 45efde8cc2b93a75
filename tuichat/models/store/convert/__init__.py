"""Runs a safetensors checkpoint on llama.cpp, by converting it once to a cached GGUF."""
