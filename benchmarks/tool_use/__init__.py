"""Tool calls in a model's own format, against tuichat's form."""
