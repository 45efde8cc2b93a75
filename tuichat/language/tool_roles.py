"""Tools, calls and results in OpenAI's layout, which chat templates and servers both take."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tuichat.language.generation import (
    Message,
    Part,
    Prompt,
    ToolCall,
    ToolList,
    ToolResult,
    ToolSpec,
    plain_text,
)

_ID = "call{:05}"  # Mistral's templates want nine characters


def listed(tools: Iterable[ToolSpec]) -> list[dict[str, Any]]:
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
        for tool in tools
    )
    return [{"type": "function", "function": function} for function in functions]


def without_own_form(prompt: Prompt) -> Prompt:
    """For a model that lists tools itself, and says nothing when it calls nothing."""
    messages = (replace(message, parts=_without_own_form(message.parts)) for message in prompt.messages)
    rest = prompt.opening.removeprefix(plain_text(prompt.begun))
    return replace(
        prompt,
        messages=tuple(one for one in messages if one.parts or one.role == "user"),
        opening=plain_text(_without_own_form((*prompt.begun, rest))),
        begun=(),
    )


def _without_own_form(parts: Sequence[Part]) -> tuple[Part, ...]:
    """The whitespace that set a dropped part off from the start or the end goes with it."""
    kept = [part for part in parts if not _is_own_form(part)]
    if len(kept) == len(parts):
        return tuple(parts)
    kept = _trimmed(kept)
    if kept and isinstance(kept[-1], str) and any(isinstance(one, ToolList) for one in parts):
        kept[-1] = kept[-1].rstrip()
    return tuple(kept)


def _is_own_form(part: Part) -> bool:
    return isinstance(part, ToolList) or (isinstance(part, ToolCall) and not part.name)


def _trimmed(parts: Sequence[Part]) -> list[Part]:
    joined = Message("user", parts).parts
    return [part.lstrip() if isinstance(part, str) and not at else part for at, part in enumerate(joined)]


def with_tool_roles(messages: Sequence[Message]) -> list[tuple[Message, dict[str, Any]]]:
    """Each message with its other fields. A call that no result answers stays text, as does such a result."""
    shown: list[tuple[Message, dict[str, Any]]] = []
    later = deque(messages)
    while later:
        message = later.popleft()
        calls = {at: one for at, one in enumerate(message.parts) if isinstance(one, ToolCall) and one.name}
        results = list(_leading_results(later)) if calls else []
        # As many results as calls answer them in order. A lone result answers the last call.
        is_each = len(calls) == len(results)
        if not (results and (is_each or 1 in (len(calls), len(results)))):
            shown.append((message, {}))
            continue
        at, call_id = min(calls) if is_each else max(calls), _ID.format(len(shown) + 1)
        words, after = message.parts[:at], _trimmed(message.parts[at + 1 :])
        if any(joined := _trimmed(later.popleft().parts[1:])):  # to the result, so that roles alternate
            later.appendleft(Message("user", joined))
        if at < max(calls):
            later.appendleft(Message("assistant", after))
        else:  # what the script said while the tool ran
            words += tuple(after)
        function = {"name": calls[at].name, "arguments": json.loads(calls[at].arguments)}
        made = {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        answers = {"role": "tool", "tool_call_id": call_id, "name": calls[at].name}
        shown += (
            (Message("assistant", words, message.thought), made),
            (Message("user", results[0].value), answers),
        )
    return shown


def _leading_results(messages: Iterable[Message]) -> Iterator[ToolResult]:
    for message in messages:
        for at, part in enumerate(message.parts or [""]):
            if isinstance(part, ToolResult):
                yield part
            elif not at or plain_text([part]).strip():
                return
