"""Guesses the next tokens by finding the last few earlier in the context. Answers often copy.

A guess is only ever read by the model, in the same pass as the tokens before it. The loop still makes each
choice itself, so a draft changes how many passes there are and nothing else.
"""

from collections.abc import Sequence

from tuichat.masks.matcher import Matcher

# How often the guess is right, by the length of the match. Each is a prior, worth a few observations.
_HIT_RATES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.85, 0.9)
_MEMORY = 0.8  # the share of a rate that survives one more observation
_TOKEN_COST = 0.45  # of one more token in a pass, where a pass of one token costs 1
_LONGEST_DRAFT = 7


class Drafter:
    """Every guess is scored, drafted or not, so the rates follow the text both down and up."""

    def __init__(self, context: list[int]) -> None:
        self._text = _as_text(context)
        self._rates = list(_HIT_RATES)
        self._chosen = 0  # tokens since the last that the model had no say in
        self._guess = _look_up(self._text, self._chosen)

    def add(self, token: int, forced: bool) -> None:
        if self._guess and not forced:
            guess, length = self._guess
            self._rates[length] = _MEMORY * self._rates[length] + (1 - _MEMORY) * (guess == token)
        self._text += chr(token)
        self._chosen = 0 if forced else self._chosen + 1
        self._guess = _look_up(self._text, self._chosen)

    def propose(self, matcher: Matcher, limit: int) -> list[int]:
        """Tokens that `matcher` allows next, for as long as a hit would save more than a miss would waste."""
        guess = self._guess
        if not guess or not _pays(self._rates[guess[1]], 1):
            return []
        twin, chosen, chance = matcher.copy(), self._chosen, 1.0
        draft: list[int] = []
        while guess and twin.allows(guess[0]):
            twin.consume(guess[0])
            forced = twin.forced()
            chance *= self._rates[guess[1]]
            size = len(draft) + 1 + len(forced)
            if not _pays(chance, 1 + len(forced)) or size > limit or len(draft) >= _LONGEST_DRAFT:
                break
            for token in forced:
                twin.consume(token)
            if twin.must_end:
                break
            draft += (guess[0], *forced)
            chosen = 0 if forced else chosen + 1
            guess = _look_up(self._text + _as_text(draft), chosen)
        return draft


def _pays(chance: float, tokens: int) -> bool:
    return chance * (1 - _TOKEN_COST) > (1 - chance) * _TOKEN_COST * tokens


def _as_text(tokens: Sequence[int]) -> str:
    """A character a token, so that `str.rfind` does the searching."""
    return "".join(map(chr, tokens))


def _look_up(text: str, chosen: int) -> tuple[int, int] | None:
    """What followed the latest, longest earlier match of the end of `text`, and how much the match says.

    Template text and forced text repeat whatever comes next, so only the `chosen` tokens count as evidence.
    """
    found, end = None, len(text) - 1
    for length in range(1, min(len(_HIT_RATES), len(text))):
        start = text.rfind(text[-length:], 0, end)
        if start < 0:
            break
        end = start + length
        found = ord(text[end]), min(length, chosen)
    return found
