"""Fixtures for tests that need real weights."""
