"""Finds, fetches and opens models, local and remote."""
