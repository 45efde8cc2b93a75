"""A bot behind an OpenAI-compatible endpoint."""
