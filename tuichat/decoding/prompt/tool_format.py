"""A model's own form for tools, calls and results, where its template writes a call as one JSON object.

A script writes tuichat's form: `describe`'s text in a system message, `{"function": ...}` and `result`. The
transcript keeps that, so a conversation can change its model. Only the rendering differs.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuichat.decoding.prompt.template import ChatTemplate
from tuichat.language.generation import Message, Prompt, ToolCall, ToolList, ToolResult, ToolSpec
from tuichat.language.tool_roles import listed, with_tool_roles, without_own_form

CALL_START = '{"name"'

_PROBE = ToolSpec("probe_tool", "Probes it", '{"type": "object", "properties": {"key": {"type": "string"}}}')
_PROBE_CALL = ToolCall(_PROBE.name, '{"key": "value"}', "")
_WRITTEN = re.compile(r'\{"name": ?"probe_tool", ?"(arguments|parameters)": ?\{"key": ?"value"\}')
_GAPS = ("", " ", "\n", "\n\n")  # that may come before a call
# The ways in which a model may begin a call in tuichat's form, which the mask then puts right.
CALL_SIGNS = {gap + start for start in ("{", "[{", "```json", "<tool_call>") for gap in _GAPS}
_OUR_CALL = '{"function": "'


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
        parts = [(message.role, part) for message in prompt.messages for part in message.parts]
        described = {tool for _, part in parts if isinstance(part, ToolList) for tool in part.tools}
        said = [*(message.parts for message in prompt.messages), prompt.begun]
        is_labelled = any(isinstance(part, ToolCall) for one in said for part in one[1:])
        if (
            not described
            or is_labelled
            or any(role != "user" and isinstance(part, str) and _OUR_CALL in part for role, part in parts)
        ):
            return None
        return replace(
            without_own_form(prompt), tools=tuple(tool for tool in prompt.tools if tool in described)
        )

    def ours(self, text: str) -> str:
        """A call that the model wrote, under tuichat's keys."""
        keys = rf'\s*\{{\s*"name"(\s*:\s*"(?:[^"\\]|\\.)*"\s*,\s*)"{self.arguments}"'
        return re.sub(f"^{keys}", r'{"function"\1"arguments"', text)

    def theirs(self, text: str) -> str:
        """A call in its standard text, under the model's keys."""
        keys = r'\{"function"(: "(?:[^"\\]|\\.)*", )"arguments"'
        return re.sub(f"^{keys}", rf'{{"name"\1"{self.arguments}"', text)

    def listed(self, tools: Sequence[ToolSpec]) -> list[Any]:
        return [self.template.inert(one) for one in listed(tools)]

    def structured(self, messages: Sequence[Message]) -> list[tuple[Message, dict[str, Any]]]:
        return [(message, self.template.inert(fields)) for message, fields in with_tool_roles(messages)]


def find_tool_format(template: ChatTemplate) -> ToolFormat | None:
    """Has the template write a tool, a call and its result, and reads the form from that."""
    unknown = ToolFormat(template, "", "")
    question, tools = template.message("user", "Question"), {"tools": unknown.listed([_PROBE])}
    exchange = unknown.structured(
        [Message("assistant", [_PROBE_CALL]), Message("user", [ToolResult("Outcome")])]
    )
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
