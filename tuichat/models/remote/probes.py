"""Tests a server's features on first use, since most servers ignore a field that they do not know."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar, cast

from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Message, Prompt, Span, Think, ToolSpec
from tuichat.language.tool_roles import without_own_form
from tuichat.models.remote.body import CompletionRequest
from tuichat.models.remote.completions import Endpoint
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.dialects import Notation
from tuichat.models.remote.schemas import wrapped
from tuichat.models.remote.thoughts import MARKS

T = TypeVar("T")

PROBE_TEXT = "zq7xv"
_ONLY_PROBE_TEXT: dict[Notation, Any] = {
    "grammar": f'root ::= "{PROBE_TEXT}"\n',
    "JSON Schema": wrapped({"type": "string", "enum": [PROBE_TEXT]}),
}
_SENTENCE = "The quick brown fox jumps over the"
_PROBE_TOKENS = 24
_TOOL = ToolSpec(PROBE_TEXT, "Gets the time.", '{"type": "object", "properties": {}}')
_CALL_TOKENS = 96  # with a sentence before it
_GREETING = (Message("user", "Say hello."),)
_GREETING_TOKENS = 2048  # with a thought before it


class Probes:
    """Owns the results of the probes, each of which runs once."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._found: dict[str, Any] = {}
        self._lock = asyncio.Lock()

    async def enforces(self, notation: Notation) -> bool:
        async def probe() -> bool:
            constraint = self._endpoint.dialect.notations[notation](_ONLY_PROBE_TEXT[notation])
            prompt = Prompt(_GREETING, think=self._endpoint.dialect.no_thought)
            return PROBE_TEXT in await self._reply(
                CompletionRequest(prompt, _PROBE_TOKENS, constraint=constraint), _PROBE_TOKENS
            )

        return await self._once(notation, probe, False)

    async def continues(self) -> bool:
        async def probe() -> bool:
            prompt = Prompt((Message("user", f"Repeat this: {_SENTENCE} lazy dog."),), _SENTENCE)
            # A model that began a new message would say the sentence too, but could not in two tokens.
            return (await self._reply(CompletionRequest(prompt, 2, {"temperature": 0}), 3)).startswith(" la")

        return self._endpoint.dialect.prefill is not None and await self._once("continues", probe, False)

    async def with_tools(self, prompt: Prompt) -> Prompt:
        """`prompt` for the server's `tools`, if it reads a model's calls. Else it lists none."""

        async def probe() -> bool:
            asked = Prompt(
                (Message("user", f"Call the function {PROBE_TEXT}."),),
                think=self._endpoint.dialect.no_thought,
                tools=(_TOOL,),
            )
            ask = CompletionRequest(asked, _CALL_TOKENS, {"temperature": 0}, {"tool_choice": "auto"})
            return any(call.name == PROBE_TEXT for call in (await self._endpoint.complete(ask)).calls)

        takes_tools = bool(prompt.tools) and await self._once("tools", probe, False)
        return without_own_form(prompt) if takes_tools else replace(prompt, tools=())

    async def closer(self, think: Think | None) -> str:
        """What ends the thought that a reply begins in, where the template opens one and the server sends it
        as text. It has to be known first, since text that has been shown cannot be taken back."""

        async def probe() -> str:
            endpoint, prompt = self._endpoint, Prompt(_GREETING, think=think)
            greeting = [{"role": "user", "content": _GREETING[0].text}]
            if tokens := await endpoint.tokenizer.chat(greeting, endpoint.fields.for_think(think)):
                return await self._left_open(tokens)
            # A thought that the server marks ends the reply at once.
            reply = await endpoint.complete(
                CompletionRequest(prompt, _GREETING_TOKENS), lambda span: span.kind == "thought"
            )
            return next((closer for closer in MARKS.values() if closer in reply.text), "")

        name = f"closer {think if think is None else bool(think)}"
        return await self._once(name, probe, "") if self._endpoint.dialect.may_open_thought else ""

    async def _left_open(self, tokens: list[int]) -> str:
        """The closer of the opening mark with which `tokens` end, alone or before a line break."""
        endings = [(opener + gap, closer) for opener, closer in MARKS.items() for gap in ("", "\n")]
        spelt = await asyncio.gather(*(self._endpoint.tokenizer.text(text) for text, _ in endings))
        pairs = zip(spelt, endings, strict=True)
        return next((closer for end, (_, closer) in pairs if end and tokens[-len(end) :] == end), "")

    async def _reply(self, request: CompletionRequest, most_pieces: int) -> str:
        pieces = count(1)

        def is_enough(span: Span) -> bool:
            return span.kind != "thought" and next(pieces) == most_pieces

        return (await self._endpoint.complete(request, is_enough)).text

    async def _once(self, name: str, probe: Callable[[], Awaitable[T]], refused: T) -> T:
        """A server that is down or busy raises, and is asked again next time."""
        if name not in self._found:
            async with self._lock:
                if name not in self._found:
                    try:
                        self._found[name] = await probe()
                    except (BadRequest, ConstraintError):
                        self._found[name] = refused
        return cast(T, self._found[name])
