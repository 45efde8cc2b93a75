"""Tests a bot with real templates and masks, and no weights."""

from tuichat.testing.scripted import ScriptedModel

__all__ = ["ScriptedModel"]
