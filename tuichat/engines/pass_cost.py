"""Learns what one more token in a pass costs on this device, from the passes that run anyway."""

from collections import deque
from statistics import median

USUAL_COST = 0.33  # about a CPU's, where a pass of one token costs 1. A GPU's is near 0
# Below the first, the host's own work on a token counts for more. Above the second no draft would be made,
# and so no wider pass would be timed again.
_LEAST, _MOST = 0.05, 0.55
_SHORTEST_SECONDS = 0.0005  # a shorter pass tells more of the interpreter than of the device
_ENOUGH, _KEPT = 5, 31


class PassCost:
    """A pass of n tokens is taken to last 1 + `per_token` * (n - 1) times as long as a pass of one.

    Each estimate comes from two passes in a row, which have much the same context and load.
    """

    def __init__(self) -> None:
        self.per_token = USUAL_COST
        self._estimates: deque[float] = deque(maxlen=_KEPT)
        self._last = (0, 0.0)

    def record(self, tokens: int, seconds: float) -> None:
        (few, short), (many, long) = sorted((self._last, (tokens, seconds)))
        self._last = tokens, seconds
        if few == many or min(short, long) < _SHORTEST_SECONDS:
            return
        scale = short * (many - 1) - long * (few - 1)
        self._estimates.append((long - short) / scale if scale > 0 else _MOST)
        if len(self._estimates) >= _ENOUGH:
            self.per_token = min(max(median(self._estimates), _LEAST), _MOST)
