"""Describes tokens for the hole inspector."""

import math
from collections.abc import Callable

import numpy as np

from tuichat.decoding.sampler import best
from tuichat.decoding.shares import Shares
from tuichat.engines.base import Engine, Logits
from tuichat.language.generation import Alternative, Token

_ALTERNATIVES = 5


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self.shares = Shares(engine.vocabulary)
        self._pieces = engine.vocabulary.tokens
        self._names = {token: text for text, token in engine.control_tokens.items()}

    def forced(self, token: int) -> Token:
        return Token(self.text(token), None, forced=True)

    def sampled(self, token: int, logits: Logits, allows: Callable[[int], bool]) -> Token:
        """The alternatives are the model's likeliest tokens, with `token` itself if it is among them."""
        # This runs for every token, on caches that the pass has emptied, so it uses few of numpy's routines.
        highest = logits.item(best(logits))
        rest = logits - highest
        likeliest: dict[int, float] = {}
        while (
            len(likeliest) < _ALTERNATIVES and (logit := rest.item(other := int(rest.argmax()))) > -math.inf
        ):
            likeliest[other] = math.exp(logit)
            rest[other] = -math.inf
        total = sum(likeliest.values()) + float(np.exp(rest, out=rest).sum())
        alternatives = tuple(
            Alternative(self.text(other), weight / total, not allows(other))
            for other, weight in likeliest.items()
        )
        weight = likeliest.get(token) or math.exp(logits.item(token) - highest)
        return Token(self.text(token), weight / total, alternatives=alternatives)

    def text(self, token: int) -> str:
        return self._names.get(token) or self._pieces[token].decode(errors="backslashreplace")
