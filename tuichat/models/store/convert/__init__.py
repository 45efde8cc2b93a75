"""Runs a safetensors checkpoint on llama.cpp, by converting it once to a cached Q8_0 GGUF."""

from tuichat.models.store.convert.cache import check_family, converted, known_obstacle

__all__ = ["check_family", "converted", "known_obstacle"]
