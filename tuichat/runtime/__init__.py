"""Runs a script against a model and a journal."""
