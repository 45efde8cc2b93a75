"""Runs a safetensors checkpoint on llama.cpp, by converting it once to a cached Q8_0 GGUF."""

from tuichat.models.store.convert.cache import check_convertible, check_family, converted

__all__ = ["check_convertible", "check_family", "converted"]
