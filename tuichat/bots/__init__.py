"""Bots on disk: finding one, and loading a version of it with its helpers and parameters."""
