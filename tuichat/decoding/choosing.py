"""Chooses the next token under the mask.

Invariant: the choice is the one that masking first and sampling second would give, for the same random
number. The whole mask is computed only where asking about a few tokens cannot show that.
"""

from collections.abc import Callable
from itertools import islice
from random import Random

import numpy as np

from tuichat.decoding.sampling import Tokens, best, draw, shortlist, top
from tuichat.engines.base import Logits
from tuichat.language.generation import Sampling
from tuichat.masks.matcher import Matcher

_FEW = 64  # asking about more tokens than this, one by one, costs more than a mask


class Chooser:
    def __init__(self, matcher: Matcher, ends: frozenset[int], sampling: Sampling, random: Random) -> None:
        self._matcher = matcher
        self.ends = ends
        self.end = min(ends)
        self._sampling = sampling
        self._random = random

    def allows(self, token: int) -> bool:
        return self._matcher.can_end if token in self.ends else self._matcher.allows(token)

    def masked(self, logits: Logits) -> Logits:
        ends = list(self.ends)
        masked = np.where(self._matcher.allowed(), logits, np.float32(-np.inf))
        masked[ends] = logits[ends] if self._matcher.can_end else -np.inf
        return masked

    def choose(self, logits: Logits) -> int:
        if self._sampling.temperature == 0:
            token = best(logits)
            return token if self.allows(token) else best(self.masked(logits))
        candidates = self._allowed_shortlist(logits)
        if candidates is None:
            candidates = shortlist(self.masked(logits), self._sampling)
        return self._draw(logits, candidates)

    def choose_unmasked(self, logits: Logits) -> int:
        return self._draw(logits, shortlist(logits, self._sampling))

    def choose_other(self, logits: Logits, unwanted: Callable[[int], bool]) -> int | None:
        """A choice among the allowed tokens that are not `unwanted`, if there are any."""
        ranked = map(int, top(self.masked(logits), len(logits)))
        wanted = list(islice((token for token in ranked if not unwanted(token)), _FEW))
        return wanted[self.choose_unmasked(logits[wanted])] if wanted else None

    def _allowed_shortlist(self, logits: Logits) -> Tokens | None:
        """The shortlist of the masked logits, if that of the unmasked ones settles it."""
        candidates = shortlist(logits, self._sampling)
        if len(candidates) > _FEW or not self.allows(int(candidates[0])):
            return None
        allowed = [True, *map(self.allows, candidates[1:].tolist())]
        if len(candidates) == self._sampling.top_k and not all(allowed):
            return None  # tokens from further down would move up
        return candidates[allowed]

    def _draw(self, logits: Logits, candidates: Tokens) -> int:
        return draw(logits, candidates, self._sampling, self._random.random())
