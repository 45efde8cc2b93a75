"""Drives a real kernel process, as the screen does."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.scripts import Events
from tuichat.kernel.client import KernelClient
from tuichat.kernel.messages import Idle, Launch


class Screen:
    def __init__(self, bot, **launch):
        self.events = Events()
        self._queue = asyncio.Queue()
        self.client = KernelClient(
            Launch(str(bot), **{"model": "missing.gguf", **launch}), self._queue.put_nowait
        )

    async def until(self, kind):
        """The events from here through the next of that kind."""
        start = len(self.events)
        async with asyncio.timeout(60):
            while len(self.events) == start or not isinstance(self.events[-1], kind):
                self.events.append(await self._queue.get())
        return Events(self.events[start:])

    async def do(self, command, until=Idle):
        self.client.send(command)
        return await self.until(until)


@asynccontextmanager
async def kernel(bot, **launch):
    screen = Screen(bot, **launch)
    await screen.client.start()
    try:
        await screen.until(Idle)
        yield screen
    finally:
        await screen.client.close()
