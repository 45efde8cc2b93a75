"""Tools, calls and results in OpenAI's layout, which chat templates and servers both take."""

import json
from collections.abc import Iterable, Sequence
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
    """Each message with its other fields. A call that no result follows stays text, as does such a result."""
    shown: list[tuple[Message, dict[str, Any]]] = []
    for message in messages:
        caller = shown[-1][0].parts if shown else ()
        if caller and isinstance(caller[-1], str) and caller[-1].isspace():
            caller = caller[:-1]
        match caller, message.parts:
            case [*words, ToolCall(name, arguments)], [ToolResult(value), *rest] if name:
                call_id = _ID.format(len(shown))
                function = {"name": name, "arguments": json.loads(arguments)}
                calls = [{"id": call_id, "type": "function", "function": function}]
                shown[-1] = replace(shown[-1][0], parts=tuple(words)), {"tool_calls": calls}
                answers = {"role": "tool", "tool_call_id": call_id, "name": name}
                shown.append((Message("user", value), answers))
                if rest:  # user text that was joined to it
                    shown.append((Message("user", _trimmed(rest)), {}))
            case _:
                shown.append((message, {}))
    return shown
