"""Tests a server's features on first use, since most servers ignore a field that they do not know."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Message, Prompt, Span
from tuichat.models.remote.completions import CompletionRequest, Endpoint
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.dialects import Notation
from tuichat.models.remote.schemas import wrapped

PROBE_TEXT = "zq7xv"
_ONLY_PROBE_TEXT: dict[Notation, Any] = {
    "grammar": f'root ::= "{PROBE_TEXT}"\n',
    "regex": PROBE_TEXT,
    "JSON Schema": wrapped({"type": "string", "enum": [PROBE_TEXT]}),
}
_SENTENCE = "The quick brown fox jumps over the"
_PROBE_TOKENS = 24


class Probes:
    """Owns the results of the probes, each of which runs once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._found: dict[str, bool] = {}
        self._lock = asyncio.Lock()
        self.echoes = False  # a reply repeats its prefill

    async def enforces(self, notation: Notation) -> bool:
        async def probe() -> bool:
            constraint = self._endpoint.dialect.notations[notation](_ONLY_PROBE_TEXT[notation])
            prompt = Prompt((Message("user", "Say hello."),))
            return PROBE_TEXT in await self._reply(
                CompletionRequest(prompt, _PROBE_TOKENS, constraint=constraint), _PROBE_TOKENS
            )

        return await self._once(notation, probe)

    async def continues(self) -> bool:
        async def probe() -> bool:
            prompt = Prompt((Message("user", f"Repeat this: {_SENTENCE} lazy dog."),), _SENTENCE)
            # A model that began a new message would say the sentence too, but could not in two tokens.
            text = await self._reply(CompletionRequest(prompt, 2), 3)
            self.echoes = text.startswith(_SENTENCE)
            return text.removeprefix(_SENTENCE).startswith(" la")

        return self._endpoint.dialect.prefill is not None and await self._once("continues", probe)

    async def _reply(self, request: CompletionRequest, most_pieces: int) -> str:
        pieces = count(1)

        def is_enough(span: Span) -> bool:
            return span.kind != "thought" and next(pieces) == most_pieces

        return (await self._endpoint.complete(request, is_enough)).text

    async def _once(self, name: str, probe: Callable[[], Awaitable[bool]]) -> bool:
        """A server that is down or busy raises, and is asked again next time."""
        if name not in self._found:
            async with self._lock:
                if name not in self._found:
                    try:
                        self._found[name] = await probe()
                    except (BadRequest, ConstraintError):
                        self._found[name] = False
        return self._found[name]
