"""Which of a scripted model's texts each fill takes, so that tests of branches do not depend on timing."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing

from tuichat.language.generation import Fill, FillEvent
from tuichat.language.request import Request


class TextOrder:
    def __init__(self) -> None:
        self._taken: Counter[str] = Counter()  # by the hole's name
        self._uses: Counter[tuple[str, int, str]] = Counter()  # by fork, sample and name
        self._blocks: dict[tuple[str, str, int], int] = {}  # where they start, by fork, name and use
        self._latest: dict[tuple[str, str], asyncio.Event] = {}  # set when that fill has ended

    def next(self, name: str, request: Request | None) -> int:
        """The `n` samples of a hole take the next `n` texts in order, also where some are stopped first."""
        samples = [place for place in request.places if place.is_sample] if request else []
        if not samples or (request and request.rejected):
            return self._take(name, 1)
        place = samples[-1]
        self._uses[place.fork, place.index, name] += 1
        block = place.fork, name, self._uses[place.fork, place.index, name]
        if block not in self._blocks:
            self._blocks[block] = self._take(name, place.count)
        return self._blocks[block] + place.index

    def _take(self, name: str, count: int) -> int:
        self._taken[name] += count
        return self._taken[name] - count

    async def in_order(self, request: Request, fill: AsyncGenerator[FillEvent]) -> AsyncGenerator[FillEvent]:
        """Branches' fills of one name end as they began, so that their next holes are asked for in order."""
        key = request.places[0].fork, request.name
        earlier = self._latest.get(key)
        ended = self._latest[key] = asyncio.Event()
        try:
            async with aclosing(fill) as events:
                async for event in events:
                    if earlier and isinstance(event, Fill):
                        await earlier.wait()
                    yield event
        finally:
            ended.set()
