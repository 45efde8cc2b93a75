"""A model's own form for tools, calls and results, where its template writes a call as one JSON object.

A script writes tuichat's form: `describe`'s text in a system message, `{"function": ...}` and `result`. The
transcript keeps that, so a conversation can change its model. Only the rendering differs.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuichat.decoding.prompt.template import ChatTemplate
from tuichat.language.generation import (
    NO_CALL,
    NO_CALL_HINT,
    RESULT_LABEL,
    Message,
    Prompt,
    ToolCall,
    ToolSpec,
)

CALL_START = '{"name"'

_PROBE = ToolSpec(
    "probe_tool", "Probes it", '{"type": "object", "properties": {"key": {"type": "string"}}}', ""
)
_PROBE_CALL = ToolCall("", _PROBE.name, '{"function": "probe_tool", "arguments": {"key": "value"}}')
_WRITTEN = re.compile(r'\{"name": ?"probe_tool", ?"(arguments|parameters)": ?\{"key": ?"value"\}')
_GAPS = ("", " ", "\n", "\n\n")  # that may come before a call
# The ways in which a model may begin a call in tuichat's form, which the mask then puts right.
CALL_SIGNS = {gap + start for start in ("{", "[{", "```json", "<tool_call>") for gap in _GAPS}
_OUR_CALL = '{"function": "'
_ID = "call{:05}"  # Mistral's templates want nine characters


@dataclass(frozen=True)
class ToolFormat:
    template: ChatTemplate
    opener: str  # what starts a call, up to its JSON
    arguments: str  # the key of its arguments

    @property
    def signs(self) -> set[str]:
        """The ways in which a model may begin a call. It has seen ours if a call had no result."""
        starts = filter(None, [self.opener.strip(), CALL_START, '{"function"'])
        return {gap + start for start in starts for gap in _GAPS}

    def fit(self, prompt: Prompt) -> Prompt | None:
        """`prompt` with only the tools that its system text describes, and without that text.

        None if it describes none, or if the script shows the model calls in tuichat's form.
        """
        system = "\n".join(message.text for message in prompt.messages if message.role == "system")
        tools = tuple(tool for tool in prompt.tools if tool.described in system)
        if not tools:
            return None
        texts = sorted((tool.described for tool in tools), key=len, reverse=True)
        described = re.compile(rf"(?:{'|'.join(map(re.escape, [*texts, NO_CALL_HINT]))})\n*")
        messages = []
        for message in prompt.messages:
            if message.role == "system":
                message = replace(message, text=described.sub("", message.text).strip())
            if message.role != "user" and message.text.count(_OUR_CALL) > len(message.calls):
                return None
            if message.text or message.role != "system":
                messages.append(replace(message, text=_without_null(message.text, message.calls)))
        opening = _without_null(prompt.opening, prompt.calls)
        return replace(prompt, messages=tuple(messages), opening=opening, tools=tools)

    def ours(self, text: str) -> str:
        """A call that the model wrote, under tuichat's keys."""
        keys = rf'\s*\{{\s*"name"(\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*)"{self.arguments}"'
        return re.sub(f"^{keys}", r'{"function"\1"arguments"', text)

    def theirs(self, text: str) -> str:
        """A call in its standard text, under the model's keys."""
        keys = r'\{"function"(: "(?:[^"\\]|\\.)*", )"arguments"'
        return re.sub(f"^{keys}", rf'{{"name"\1"{self.arguments}"', text)

    def listed(self, tools: Sequence[ToolSpec]) -> list[Any]:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
            for tool in tools
        )
        return [{"type": "function", "function": self.template.inert(one)} for one in functions]

    def structured(self, messages: Sequence[Message]) -> list[tuple[Message, dict[str, Any]]]:
        """Each message with its other fields. A call that no result follows stays text."""
        shown: list[tuple[Message, dict[str, Any]]] = []
        for message in messages:
            call = message.result_of
            caller = shown[-1][0] if shown else message
            if not (call and call.name and caller.calls[-1:] == (call,) and caller.text.endswith(call.text)):
                shown.append((message, {}))
                continue
            call_id = _ID.format(len(shown))
            written = self.template.inert(
                {"name": call.name, "arguments": json.loads(call.text)["arguments"]}
            )
            calls = [{"id": call_id, "type": "function", "function": written}]
            shown[-1] = Message("assistant", caller.text.removesuffix(call.text)), {"tool_calls": calls}
            answers = {"role": "tool", "tool_call_id": call_id, "name": written["name"]}
            shown.append((Message("user", message.text.removeprefix(RESULT_LABEL)), answers))
        return shown


def find_tool_format(template: ChatTemplate) -> ToolFormat | None:
    """Has the template write a tool, a call and its result, and reads the form from that."""
    unknown = ToolFormat(template, "", "")
    question, tools = template.message("user", "Question"), {"tools": unknown.listed([_PROBE])}
    called = Message("assistant", _PROBE_CALL.text, calls=(_PROBE_CALL,))
    exchange = unknown.structured([called, Message("user", "Outcome", result_of=_PROBE_CALL)])
    call, result = (template.message(one.role, one.text) | fields for one, fields in exchange)
    answered = template.probe([question, template.message("assistant", "Answer")], tools, cue=False)
    before, has_answer, _ = answered.rpartition("Answer")
    written = template.probe([question, call], tools, cue=False)
    before = before if written.startswith(before) else before.rstrip(" ")
    found = _WRITTEN.search(written, len(before)) if has_answer and written.startswith(before) else None
    if not found or _PROBE.description not in before:
        return None
    if "Outcome" not in template.probe([question, call, result], tools):
        return None
    return ToolFormat(template, written[len(before) : found.start()], found[1])


def _without_null(text: str, calls: Sequence[ToolCall]) -> str:
    """In its own form a model says nothing when it calls nothing."""
    return text.removeprefix(NO_CALL).lstrip() if calls and calls[0].text == NO_CALL else text
