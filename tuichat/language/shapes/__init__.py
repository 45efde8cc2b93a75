"""Shapes: the texts that a hole may write, and the values that they stand for."""

from typing import Any

from tuichat.language.shapes.base import Shape
from tuichat.language.shapes.calls import CallShape, Signature, call, described, signature_of
from tuichat.language.shapes.grammars import grammar
from tuichat.language.shapes.python_types import as_shape
from tuichat.language.shapes.scalars import integer, number
from tuichat.language.shapes.schemas import schema
from tuichat.language.shapes.text import choice, contains, length, quote, regex, sentences, starts_with, words
from tuichat.language.tools import Tool, told_apart

__all__ = [
    "Shape",
    "as_shape",
    "call",
    "choice",
    "contains",
    "describe",
    "grammar",
    "integer",
    "length",
    "number",
    "quote",
    "regex",
    "schema",
    "sentences",
    "starts_with",
    "words",
]


def describe(*subjects: Any) -> str:
    """Text that explains tools, shapes or types to a model."""
    parts = (signature_of(one) if isinstance(one, Tool) else as_shape(one) for one in told_apart(subjects))
    return "\n\n".join(
        described(one) if isinstance(one, Signature | CallShape) else one.describe() for one in parts
    )
