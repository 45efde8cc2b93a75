"""Models on Ollama, or on a server that speaks OpenAI's chat API.

A hole goes from `fill`, which tries the encodings of `constraints`, to `completions`, which sends what `body`
builds over `connection`, and has `stream` read the reply.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import replace

from tuichat.language.generation import Fill, FillEvent, ModelInfo, ModelOptions, Prompt, Span
from tuichat.language.request import Request
from tuichat.models.base import Model
from tuichat.models.remote.completions import Endpoint
from tuichat.models.remote.connection import BadRequest, Connection
from tuichat.models.remote.dialects import Dialect
from tuichat.models.remote.discovery import discover
from tuichat.models.remote.fill import RemoteFill
from tuichat.models.remote.probes import Probes
from tuichat.models.remote.scoring import Scorer
from tuichat.models.store.catalogue import RemoteEntry


async def open_remote(name: str, entry: RemoteEntry, options: ModelOptions) -> Model:
    """Finds out what kind of server it is, and generates nothing."""
    connection = Connection(name, entry)
    try:
        return RemoteModel(name, connection, *await discover(connection, entry, options.context))
    except BaseException:
        await connection.close()
        raise


class RemoteModel(Model):
    def __init__(
        self, name: str, connection: Connection, dialect: Dialect, notes: tuple[str, ...], weights: str
    ) -> None:
        self.info = ModelInfo(
            name, "remote", connection.host, dialect.context, notes=notes, sees=dialect.sees
        )
        self.concurrency = dialect.concurrency
        self.identity = weights
        self._endpoint = Endpoint(connection, dialect)
        self._probes = Probes(self._endpoint)
        self._scorer = Scorer(self._endpoint, self._probes)

    async def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        spans: asyncio.Queue[Span | None] = asyncio.Queue()
        task = asyncio.create_task(RemoteFill(self._endpoint, self._probes, request, spans.put_nowait).run())
        task.add_done_callback(lambda _: spans.put_nowait(None))
        try:
            while span := await spans.get():
                yield span
            yield task.result()
        finally:
            task.cancel()  # which closes the connection

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        return await self._scorer.score(prompt, name, options)

    async def count(self, prompt: Prompt) -> int:
        if (native := await self._probes.with_tools(prompt)).tools:
            with suppress(BadRequest):  # a template may be stricter about a chat with tools
                return await self._endpoint.count(native)
        return await self._endpoint.count(replace(prompt, tools=()))

    async def close(self) -> None:
        await self._endpoint.connection.close()
