"""The public names, which `tuichat` itself hands out."""

from tuichat.bots.keep import keep
from tuichat.evaluation.run import evaluate
from tuichat.language.attachments import AttachmentError, image
from tuichat.language.errors import (
    ChatEnded,
    ConstraintError,
    ContextError,
    Denied,
    HistoryError,
    ModelError,
    ScriptError,
    ShapeError,
    ToolError,
    TuichatError,
)
from tuichat.language.events import Approval
from tuichat.language.images import Picture
from tuichat.language.shapes import (
    Shape,
    call,
    choice,
    contains,
    describe,
    grammar,
    integer,
    length,
    number,
    quote,
    regex,
    schema,
    sentences,
    starts_with,
    words,
)
from tuichat.language.steps import (
    Vote,
    answer,
    aside,
    assistant,
    best,
    distribution,
    done,
    end_message,
    hole,
    listen,
    parallel,
    result,
    say,
    system,
    user,
    vote,
)
from tuichat.language.tools import Call, Tool, progress, tool
from tuichat.runtime.builtin_tools import caller, now, rng
from tuichat.runtime.chat import Chat
from tuichat.training.run import train

__all__ = [
    "Approval", "AttachmentError", "Call", "Chat", "ChatEnded", "ConstraintError", "ContextError", "Denied",
    "HistoryError", "ModelError", "Picture", "ScriptError", "Shape", "ShapeError", "Tool", "ToolError",
    "TuichatError", "Vote", "answer", "aside", "assistant", "best", "call", "caller", "choice", "contains",
    "describe", "distribution", "done", "end_message", "evaluate", "grammar", "hole", "image", "integer",
    "keep", "length", "listen", "now", "number", "parallel", "progress", "quote", "regex", "result", "rng",
    "say", "schema", "sentences", "starts_with", "system", "tool", "train", "user", "vote", "words",
]  # fmt: skip
