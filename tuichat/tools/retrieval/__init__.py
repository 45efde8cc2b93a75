"""Finds the nearest texts by their embeddings, and so the nearest cases for `examples()`."""
