"""Speculative decoding by prompt lookup: guesses the next tokens by finding the last few earlier on.

A guess is only ever read by the model, in the same pass as the tokens before it. The loop still makes each
choice itself, so a draft changes how many passes there are and nothing else.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

_LONGEST_MATCH = 7
_TAIL = _LONGEST_MATCH + 1
# How often a guess is right: by the length of its match, and last for a forced tail. These are priors.
_HIT_RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.85, 0.9, 0.8)
_MEMORY = 0.8  # the share of a rate that survives one more observation
_FIRST = 1.5  # a draft's first token counts as this many, so that a draft which barely pays is not made
_LONGEST_DRAFT = 11


class _Guess(NamedTuple):
    token: int
    kind: int  # its place in the hit rates


class Speculator:
    """Every guess is scored, drafted or not, so the rates follow the text both down and up."""

    def __init__(self, vocabulary: Vocabulary, context: list[int]) -> None:
        self._vocabulary = vocabulary
        self._text = _as_text([token for token in context if token >= 0])  # without pictures
        self._rates = list(_HIT_RATES)
        self._chosen = 0  # tokens since the last that the model had no say in
        self._guess = _look_up(self._text, self._chosen)

    def add(self, token: int, forced: bool) -> None:
        if self._guess and not forced:
            kind, is_hit = self._guess.kind, self._guess.token == token
            self._rates[kind] = _MEMORY * self._rates[kind] + (1 - _MEMORY) * is_hit
        self._text += chr(token)
        self._chosen = 0 if forced else self._chosen + 1
        self._guess = _look_up(self._text, self._chosen)

    def propose(self, matcher: Matcher, limit: int, batch_size: int, per_token: float) -> list[int]:
        """Tokens that `matcher` allows next, for as long as a hit would save more than a miss would waste.

        `per_token` is the cost of one more token in a pass, where a pass of one costs 1. A hit saves only
        this sequence's share of a pass, so in a CPU's full batch no guess pays.
        """
        cost = per_token * batch_size / (1 + per_token * (batch_size - 1))
        if not self._chosen:
            self._guess = self._forced_tail(matcher) or self._guess
        guess = self._guess
        if not guess or not _pays(self._rates[guess.kind], 1, _FIRST * cost):
            return []
        twin, chosen, chance = matcher.copy(), self._chosen, 1.0
        draft: list[int] = []
        while guess and len(draft) < _LONGEST_DRAFT and twin.allows(guess.token):
            twin.consume(guess.token)
            forced = twin.forced()
            chance *= self._rates[guess.kind]
            price = cost if draft else _FIRST * cost
            if not _pays(chance, 1 + len(forced), price) or len(draft) + 1 + len(forced) > limit:
                break
            for token in forced:
                twin.consume(token)
            if twin.must_end:
                break
            draft += (guess.token, *forced)
            chosen = 0 if forced else chosen + 1
            guess = (self._forced_tail(twin) if forced else None) or _look_up(
                self._text + _as_text(draft), chosen
            )
        return draft

    def _forced_tail(self, matcher: Matcher) -> _Guess | None:
        """Forced text whose token is left to the model, as a string's opening quote is, since it may merge
        with what follows. It seldom does, unless it is a space or a bracket."""
        tail = matcher.forced_tail()
        if not tail or tail[-1:] in b" [{":
            return None
        tokens = self._vocabulary.tokenize(tail)
        return _Guess(tokens[0], _TAIL) if len(tokens) == 1 else None


def _pays(chance: float, tokens: int, cost: float) -> bool:
    return chance * (1 - cost) > (1 - chance) * cost * tokens


def _as_text(tokens: Sequence[int]) -> str:
    """A character a token, so that `str.rfind` does the searching."""
    return "".join(map(chr, tokens))


def _look_up(text: str, chosen: int) -> _Guess | None:
    """What followed the latest, longest earlier match of the end of `text`.

    Template text and forced text repeat whatever comes next, so only the `chosen` tokens count as evidence.
    """
    found, end = None, len(text) - 1
    for length in range(1, min(_LONGEST_MATCH + 1, len(text))):
        start = text.rfind(text[-length:], 0, end)
        if start < 0:
            break
        end = start + length
        found = _Guess(ord(text[end]), min(length, chosen))
    return found
