"""Failures that a bot may want to tell apart."""

from tuichat.language.errors import ToolError


class Offline(ToolError):
    """The service cannot be reached, or gave no answer in time."""


class Throttled(ToolError):
    """The service turned the request away. It may take one later."""
