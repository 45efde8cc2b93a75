"""Text that follows a GBNF or Lark grammar."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from tuichat.language.errors import ShapeError
from tuichat.language.shapes.base import REMEMBERED, Shape
from tuichat.language.shapes.errors import brief, misfit, read_source, refusing
from tuichat.masks.constraint import Constraint
from tuichat.masks.notations import read_grammar


@dataclass(frozen=True, repr=False)
class GrammarShape(Shape[str]):
    text: str
    source: str
    compiled: Constraint
    check: Callable[[str], bool] | None = field(compare=False)  # for what the mask lets through

    is_text = True

    @property
    def constraint(self) -> Constraint:
        return self.compiled

    def parse(self, text: str) -> str:
        self._require_match(text)
        if self.check and not self.check(text):
            raise misfit(
                text, self, "lark does not parse it, since each terminal takes the match that re finds"
            )
        return text

    def write(self, value: Any) -> str:
        return self.parse(self._write_text(value))

    def describe(self) -> str:
        return f"Text that follows this grammar:\n{self.text.strip()}"


def grammar(source: str | Path) -> GrammarShape:
    """Text that follows a GBNF or Lark grammar, given as text or as the `Path` of a file."""
    if isinstance(source, Path):
        found, text = read_source(source)
        return _compiled(text, f"grammar(Path({str(source)!r}))", str(found))
    if not isinstance(source, str):
        raise ShapeError(f"grammar() takes GBNF or Lark text, or a Path, not {brief(source)}")
    if source.lower().endswith((".gbnf", ".lark")) and ":" not in source[2:]:
        raise ShapeError(f"grammar() takes text as the grammar itself: write grammar(Path({source!r}))")
    return _compiled(source.removeprefix("\ufeff"), f"grammar({brief(source.strip())})", "The grammar")


@lru_cache(maxsize=REMEMBERED)
def _compiled(text: str, source: str, place: str) -> GrammarShape:
    with refusing(place):
        rules, check = read_grammar(text)
        constraint = Constraint(rules)
        constraint.check()
    return GrammarShape(text, source, constraint, check)
