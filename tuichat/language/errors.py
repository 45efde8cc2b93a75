"""Errors, split by whose fault they are. Each message names the cause and, where there is one, the fix."""


class TuichatError(Exception):
    """Any error whose message is meant for the user as it stands."""


class ScriptError(TuichatError):
    """The bot cannot be found or loaded, or it raised."""

    def __init__(self, message: str, path: str | None = None, line: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class ParameterError(ScriptError):
    """A bot's parameter is unknown, missing or of the wrong type."""


class ConstraintError(TuichatError):
    """No value that fits the hole could be had."""


class ShapeError(ConstraintError, ValueError):
    """The shape itself is invalid, impossible or past a limit."""


class ModelError(TuichatError):
    """The model cannot be found, loaded or run."""


class ContextError(ModelError):
    """The text does not fit in the model's context."""


class ToolError(TuichatError):
    """A tool failed or ran out of time."""


class Denied(ToolError):
    """The user did not approve."""


class HistoryError(TuichatError):
    """The history cannot be read or written."""


class ChatEnded(TuichatError):
    """The bot has returned, so the conversation takes no more messages."""
