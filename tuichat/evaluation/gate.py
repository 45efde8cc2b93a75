"""Lets a live chat take a shared model from a run of cases at once."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Gate:
    """While it is closed, the cases leave the model alone. Work that it cut short starts again after."""

    def __init__(self) -> None:
        self._opened = asyncio.Event()
        self._opened.set()
        self._running: set[asyncio.Task[Any]] = set()

    def open(self) -> None:
        self._opened.set()

    def close(self) -> None:
        self._opened.clear()
        for task in self._running:
            task.cancel()

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        while True:
            while not self._opened.is_set():
                await self._opened.wait()
            self._running.add(task := asyncio.create_task(work()))
            try:
                await asyncio.wait([task])
            finally:
                self._running.discard(task)
                task.cancel()
            if not task.cancelled():
                return task.result()
