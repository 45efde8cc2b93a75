"""Describes tokens for the hole inspector."""

import math
from collections.abc import Callable

from tuichat.decoding.sampler import Ranking, log_total
from tuichat.decoding.shares import Shares
from tuichat.engines.base import Engine
from tuichat.language.generation import Alternative, Token

_ALTERNATIVES = 5


class Inspector:
    def __init__(self, engine: Engine) -> None:
        self.shares = Shares(engine.vocabulary)
        self._pieces = engine.vocabulary.tokens
        self._names = {token: text for text, token in engine.control_tokens.items()}

    def forced(self, token: int) -> Token:
        return Token(self.text(token), None, forced=True)

    def sampled(self, token: int, ranking: Ranking, allows: Callable[[int], bool]) -> Token:
        """The alternatives are the model's likeliest tokens, with `token` itself if it is among them."""
        logits = ranking.logits
        total = log_total(logits, ranking.highest)
        alternatives = [
            Alternative(self.text(other), math.exp(logits.item(other) - total), not allows(other))
            for other in ranking.top(_ALTERNATIVES).tolist()
        ]
        return Token(self.text(token), math.exp(logits.item(token) - total), alternatives=tuple(alternatives))

    def text(self, token: int) -> str:
        return self._names.get(token) or self._pieces[token].decode(errors="backslashreplace")
