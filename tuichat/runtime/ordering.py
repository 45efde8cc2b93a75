"""Makes concurrent tool calls, and the holes of branches, end in the same order live and on replay.

Which failure `gather` raises, which task `wait` returns first and which siblings a `TaskGroup` cancels all
depend on that order. So results reach the script one at a time, once it has reacted to the last.
"""

import asyncio
import heapq
import itertools

# Passes of the event loop between two results. A result needs about two for each layer of tasks around it.
SETTLE_PASSES = 12


class ResultQueue:
    """Owns the results of a turn's concurrent steps until the script may see them."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None], bool]] = []
        self._arrivals = itertools.count()
        self.endings = itertools.count()  # gives each record its `order`
        self._passes = 0  # that are left before the next result goes

    def join(self, order: float, held: bool = False) -> asyncio.Future[None]:
        """Done when the result may go. A `held` place blocks later ones until it is cancelled."""
        place = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (order, next(self._arrivals), place, held))
        place.add_done_callback(lambda place: self._settle())
        self._settle()
        return place

    async def drain(self) -> None:
        """Lets the tasks that the script has started make their calls, and waits for those to end."""
        self._settle()
        while self._passes or self._waiting:
            await (asyncio.sleep(0) if self._passes else asyncio.wait([self._waiting[0][2]]))

    def _settle(self) -> None:
        if not self._passes:
            asyncio.get_running_loop().call_soon(self._pass)
        self._passes = SETTLE_PASSES

    def _pass(self) -> None:
        self._passes -= 1
        if self._passes:
            asyncio.get_running_loop().call_soon(self._pass)
            return
        while self._waiting and self._waiting[0][2].done():
            heapq.heappop(self._waiting)
        if self._waiting and not self._waiting[0][3]:
            self._waiting[0][2].set_result(None)
