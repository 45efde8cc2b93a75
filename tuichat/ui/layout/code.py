"""Syntax colours for code blocks."""

from functools import cache, lru_cache
from typing import Any

from tuichat.ui.layout.rows import Fragment, Row, fit, wrap

_LONGEST = 30_000  # characters; past this, colouring would hold up the keys
_STYLES = {
    "Token.Comment": "comment",
    "Token.Keyword": "keyword",
    "Token.Operator.Word": "keyword",
    "Token.Literal.String": "string",
    "Token.Literal.Number": "number",
    "Token.Name.Function": "function",
    "Token.Name.Builtin": "function",
    "Token.Name.Tag": "function",
    "Token.Name.Class": "type",
    "Token.Name.Decorator": "type",
}


def code_rows(code: str, language: str, width: int, growing: bool) -> list[Row]:
    """A block that is still `growing` is coloured line by line, so that a frame costs one line."""
    parts = code.split("\n") if growing else [code]
    return [row for part in parts for row in _rows(part, language.lower(), width)]


@lru_cache(maxsize=1024)
def _rows(code: str, language: str, width: int) -> tuple[Row, ...]:
    code += "\n"  # as every lexer expects; the empty row that it makes is dropped
    pieces = [Fragment(code, "block")]
    if language in _languages() and len(code) <= _LONGEST:
        pieces = [Fragment(text, _style(kind)) for kind, text in _lexer(language).get_tokens(code)]
    rows = wrap(pieces, width - 2)[:-1]
    return tuple(fit((Fragment(" ", "block"), *row), width, "block") for row in rows)


@cache
def _languages() -> frozenset[str]:
    from pygments.lexers import get_all_lexers

    # Asking Pygments for a name that it lacks makes it search every installed package.
    return frozenset(alias for _, aliases, _, _ in get_all_lexers(plugins=False) for alias in aliases)


@cache
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language, stripnl=False)


@cache
def _style(kind: object) -> str:
    return "block " + next((style for prefix, style in _STYLES.items() if str(kind).startswith(prefix)), "")
