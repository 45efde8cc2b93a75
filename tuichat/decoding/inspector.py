"""Describes tokens for the hole inspector."""

import math
from collections.abc import Callable

from tuichat.decoding.sampler import log_total, top
from tuichat.engines.base import Engine, Logits
from tuichat.language.generation import Alternative, Token

_ALTERNATIVES = 5


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self._spellings = engine.vocabulary.tokens
        self._names = {token: text for text, token in engine.control_tokens.items()}

    def forced(self, token: int) -> Token:
        return Token(self._text(token), None, forced=True)

    def sampled(self, token: int, logits: Logits, allows: Callable[[int], bool]) -> Token:
        """The alternatives are the model's likeliest tokens, with `token` itself if it is among them."""
        total = log_total(logits)
        alternatives = tuple(
            Alternative(self._text(other), math.exp(logits[other] - total), not allows(other))
            for other in top(logits, _ALTERNATIVES).tolist()
        )
        return Token(self._text(token), math.exp(logits[token] - total), alternatives=alternatives)

    def _text(self, token: int) -> str:
        return self._names.get(token) or self._spellings[token].decode(errors="backslashreplace")
