"""Remarks by tuichat itself. Each kind has a sign, so that none is told by colour alone."""

from tuichat.ui.layout.rows import Piece, Row, hang, shortened, wrap_text

_SIGNS = {"note": "·", "success": "✓", "warning": "!", "error": "✗"}


def sign(kind: str) -> Piece:
    return Piece(f"{_SIGNS[kind]} ", f"{ink_of(kind)} strong")


def ink_of(kind: str) -> str:
    return "muted" if kind == "note" else kind


def note_rows(text: str, kind: str, width: int) -> list[Row]:
    return hang([sign(kind)], wrap_text(shortened(text.strip(), 4000), width - 2, ink_of(kind)))
