"""Remarks by tuichat itself. Each kind has a sign, so that none is told by colour alone."""

from tuichat.ui.layout.rows import Fragment, Row, hang, shortened, wrap_text

_SIGNS = {"note": "·", "success": "✓", "warning": "!", "error": "✗"}


def sign(kind: str) -> Fragment:
    return Fragment(f"{_SIGNS[kind]} ", f"{style_of(kind)} strong")


def style_of(kind: str) -> str:
    return "muted" if kind == "note" else kind


def note_rows(text: str, kind: str, width: int) -> list[Row]:
    return hang([sign(kind)], wrap_text(shortened(text.strip(), 4000), width - 2, style_of(kind)))
