"""The bars of a choice: how much of the model's odds each option had."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.cells import cell_len

from tuichat.language.generation import Share, Token
from tuichat.ui.layout.rows import Fragment, Row, bar, fit


class Odds(NamedTuple):
    """A range, where a token begins the option but may go on to something else."""

    least: float = 0.0
    most: float = 0.0

    def __str__(self) -> str:
        is_exact = self.most - self.least < 0.01
        return f"{self.least:.1%}" if is_exact else f"{100 * self.least:.0f}–{self.most:.0%}"


def option_odds(options: Sequence[str], tokens: Sequence[Token]) -> dict[str, Odds]:
    """The likeliest first. Empty if the tokens have no shares."""
    parts: list[Share] = []
    left, reached = 1.0, tuple(options)
    for token in (token for token in tokens if token.shares):
        parts += [
            replace(share, probability=left * share.probability) for share in token.shares if not share.taken
        ]
        taken = next(share for share in token.shares if share.taken)
        left, reached = left * taken.probability, taken.options
    if not any(token.shares for token in tokens):
        return {}
    odds = dict.fromkeys(options, Odds())
    for part in [*parts, Share(reached, left, taken=True)]:
        is_exact = part.is_sure and len(part.options) == 1
        for option in part.options:
            least, most = odds.get(option, Odds())
            odds[option] = Odds(least + part.probability * is_exact, most + part.probability)
    return dict(sorted(odds.items(), key=lambda entry: -sum(entry[1])))


def option_rows(odds: dict[str, Odds], value: str, width: int) -> list[Row]:
    """The value's row comes first, where a long list cannot hide it."""
    column = min(width // 3, max(map(cell_len, odds)))
    length = max(4, min(40, width - column - 18))
    rows = []
    for option, own in sorted(odds.items(), key=lambda entry: entry[0] != value):
        solid, rest = bar(own.least, length, "success" if option == value else "muted")
        unsure = min(len(rest.text), round((own.most - own.least) * length))
        rest = rest._replace(text="░" * unsure + rest.text[unsure:])
        mark = Fragment(" ✓ taken" if option == value else "", "success")
        rows.append(
            (*fit([Fragment(option)], column), Fragment(" "), solid, rest, Fragment(f" {own!s:>7}"), mark)
        )
    return rows
