"""How a family of models lists tools, opens a call, writes its arguments and takes a result.

The transcript and the journal keep tuichat's form, so that a conversation can change its model. A model's own
format is found by having its chat template write some calls.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuichat.decoding.prompt.marks import shared_start
from tuichat.decoding.prompt.template import TAG, ChatTemplate
from tuichat.language.generation import NO_CALL, Message, ToolSpec
from tuichat.language.tool_roles import listed, with_tool_roles
from tuichat.masks.json.punctuation import CallSyntax, Quoted, Tagged


@dataclass(frozen=True)
class CallFormat:
    name: str
    syntax: CallSyntax | None = None  # None for tuichat's form, which is the shape's own text
    opener: str = ""  # before a call
    sign: str = ""  # the start of a call that may follow words or another call, if anything marks one
    starts: tuple[str, ...] = ()  # other ways to begin a message with a call, which the mask puts right
    answer_tag: str = ""  # what begins a message of words, and no call, as gpt-oss's final channel does
    gap: str = ""  # between words and `opener`
    closer: str = ""  # after a call, where another may follow
    again: str = ""  # between that and the other call. Empty if a message has only one.
    # What the template does with tools, past calls and results.
    writes_calls: bool = True
    shows_unions: bool = True  # and what a `$ref` leads to, in its list of tools
    keeps_words: bool = True  # those before a call, in their place
    quotes_results: bool = False  # as JSON strings
    plain_tags: tuple[str, ...] = ()  # round a call or a result, which are no control tokens

    def listed(self, tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
        found = listed(tools)
        for function in () if self.shows_unions else (one["function"] for one in found):
            function["parameters"] = _plain(function["parameters"], function["parameters"].pop("$defs", {}))
        return found

    def structured(
        self, template: ChatTemplate, messages: Sequence[Message]
    ) -> list[tuple[Message, dict[str, Any]]]:
        """Each message with its other fields, for the template."""
        assert self.syntax
        shown: list[tuple[Message, dict[str, Any]]] = []
        for message, fields in with_tool_roles(messages):
            fields = template.inert(fields, self._defused)
            if "tool_call_id" in fields:
                text = self._defused(message.text)
                text = json.dumps(text, ensure_ascii=False)[1:-1] if self.quotes_results else text
                message = Message("user", text)
            elif fields and not self.writes_calls:
                call = self.syntax.write(**fields["tool_calls"][0]["function"])
                fields = {"suffix": self.gap * bool(message.text) + self.opener + call + self.closer}
            elif fields and message.text and not self.keeps_words:
                shown.append((message, {}))
                message = Message("assistant", "")
            shown.append((message, fields))
        return shown

    def _defused(self, text: str) -> str:
        """Text never becomes a control token, but it could pass for a tag that is only text."""
        for tag in self.plain_tags:
            text = text.replace(tag, f"{tag[0]} {tag[1:]}")
        return text


def _plain(schema: Any, definitions: dict[str, Any]) -> Any:
    """With each `$ref` written out, short of a circle, and `X | None` as a nullable X."""
    if isinstance(schema, list):
        return [_plain(one, definitions) for one in schema]
    match schema:
        case {"$ref": str(ref), **rest} if isinstance(
            definitions.get(name := ref.removeprefix("#/$defs/")), dict
        ):
            return _plain(
                definitions[name] | rest, {key: one for key, one in definitions.items() if key != name}
            )
        case {"anyOf": [dict(one), {"type": "null"}], **rest}:
            return _plain(one | rest | {"nullable": True}, definitions)
        case dict():
            return {key: _plain(one, definitions) for key, one in schema.items()}
    return schema


_OUR_SIGN = '{"function"'
OUR_FORM = CallFormat(
    "tuichat", sign=_OUR_SIGN, starts=("{", "[{", "```json", "<tool_call>", NO_CALL), again="\n"
)

_NAME, _WORDS, _RESULT = "probe_tool", "Words", 'Out"come'
_TOOL = ToolSpec(
    _NAME, "Probes it", '{"type": "object", "properties": {"key1": {"anyOf": [{"enum": ["Option"]}]}}}'
)
_PAIR = {"key1": "one", "key2": "two"}
_NESTED = {"key1": [1.5, "one", {"key2": "two"}], "key3": 3}
_OBJECT = re.compile(rf'(\{{"name": ?"){_NAME}(", ?"\w+": ?)\{{"key1"')
_NAMED = re.compile(rf'{_NAME}([^"{{}}]*)\{{"key1"')
_QUOTED = re.compile(rf"{_NAME}\{{key1:(.+?)one\1,key2:")
_TAGGED = re.compile(
    rf"(?s){_NAME}(?P<head>.*?)(?P<before_key>\s*<[^<]*)key1(?P<after_key>.+?)one(?P<gap>\s*)(?P<tag>{TAG.pattern})"
    rf"(?P=before_key)key2(?P=after_key)two(?P=gap)(?P=tag)(?P<tail>\s*(?:{TAG.pattern}))"
)
# A template that drops past calls may still tell the model how to write one, as SmolLM3's does.
_ASKED_FOR = re.compile(
    rf'((?:{TAG.pattern})\s*)\{{"name": [^{{}}]*, "arguments": [^{{}}]*\}}(\s*(?:{TAG.pattern}))'
)


def find_call_format(template: ChatTemplate) -> CallFormat:
    """`OUR_FORM`, unless the template lists tools, shows how a call is written, and takes a result."""
    probe = _Probe(template)
    before, has_answer, _ = probe.chat(template.message("assistant", _WORDS)).rpartition(_WORDS)
    result = probe.chat(probe.calls(_PAIR), probe.result, cue=True).rpartition(_RESULT[:3])
    if not (has_answer and _TOOL.description in before and result[1]):
        return OUR_FORM
    if not (found := probe.written_format(before) or _asked_format(before)) or not found.syntax:
        return OUR_FORM
    first = TAG.match(found.opener.strip())
    sign = first[0] if first else found.opener.strip()
    # gpt-oss names a call's channel before the tool, as a rule. Its template has them the other way round.
    channel = found.syntax.head.split()[:1] if found.answer_tag else []
    tags = [sign, found.syntax.punctuation.tag, *TAG.findall(result[0])[-1:], *TAG.findall(result[2])[:1]]
    pieces = template.pieces(found.syntax.write(_NAME, _PAIR))
    return replace(
        found,
        syntax=replace(
            found.syntax, tags=tuple(tag for tag, token in template.controls.items() if token in pieces)
        ),
        sign=sign,
        starts=('{"name"', _OUR_SIGN, *channel),
        shows_unions="Option" in before,
        quotes_results=result[2].startswith('\\"'),
        plain_tags=tuple(tag for tag in tags if TAG.fullmatch(tag) and tag not in template.controls),
    )


class _Probe:
    """Has a template write chats of one question, with one tool."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self.result = template.message("user", _RESULT) | {
            "role": "tool",
            "tool_call_id": "call00000",
            "name": _NAME,
        }

    def chat(self, *messages: dict[str, Any], cue: bool = False) -> str:
        question = self._template.message("user", "Question")
        return self._template.probe([question, *messages], {"tools": listed([_TOOL])}, cue)

    def calls(self, *arguments: dict[str, Any], words: str = "", name: str = _NAME) -> dict[str, Any]:
        calls = [
            {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": one}}
            for number, one in enumerate(arguments)
        ]
        return self._template.message("assistant", words) | {"tool_calls": calls}

    def written_format(self, before: str) -> CallFormat | None:
        """`before` is what the template writes before an answer in words."""
        text = self.chat(self.calls(_PAIR))
        shared = shared_start(before, text)
        name, syntax = _syntax_of(text[len(shared) :])
        if not syntax:
            return None
        # The syntax counts only if it gives the template's text for other calls too.
        for tool, arguments in ((_NAME, _PAIR), (_NAME, _NESTED), ("other_tool", {})):
            if syntax.write(tool, arguments).removesuffix(syntax.tail) not in self.chat(
                self.calls(arguments, name=tool)
            ):
                return None
        call = syntax.write(_NAME, _PAIR)
        begun = call.removesuffix(syntax.tail)  # Mistral's adds an id to it
        opener = text[len(shared) : text.rindex(begun)]
        between = self.chat(self.calls(_PAIR, _PAIR)).split(call)[1:-1]
        closer = between[0].removesuffix(opener).rstrip() if between and between[0].endswith(opener) else None
        again = "" if closer is None else between[0].removeprefix(closer)
        if closer and name == "tagged":  # the mask must not end inside a token, such as `>` with a line feed
            syntax, closer = replace(syntax, tail=syntax.tail + closer), ""
        said, later = self.calls(_PAIR, words=_WORDS), self._template.message("assistant", "Answer")
        gap = re.search(f"(?s){_WORDS}(.*){re.escape(opener + begun)}", self.chat(said))
        return CallFormat(
            name,
            syntax,
            opener,
            answer_tag=before[len(shared) :].strip(" "),
            gap=gap[1] if gap else "",
            closer=closer or "",
            again=again,
            keeps_words=_WORDS in self.chat(said, self.result, later).rpartition(begun)[0],
        )


def _syntax_of(text: str) -> tuple[str, CallSyntax | None]:
    """Of a call with the arguments `_PAIR`, and the name of that kind of syntax."""
    if found := _OBJECT.search(text):
        return "json", CallSyntax(found[1], found[2], "}")
    if found := _NAMED.search(text):
        return "named", CallSyntax(head=found[1])
    if found := _QUOTED.search(text):
        return "gemma4", CallSyntax(punctuation=Quoted(found[1]))
    if found := _TAGGED.search(text):
        parts = found.groupdict()
        return "tagged", CallSyntax("", parts.pop("head"), parts.pop("tail"), Tagged(**parts))
    return "", None


def _asked_format(listing: str) -> CallFormat | None:
    if not (found := _ASKED_FOR.search(listing)):
        return None
    opener, closer = found.groups()
    syntax = CallSyntax('{"name": "', '", "arguments": ', "}")
    return CallFormat(
        "json", syntax, opener, gap="\n", closer=closer, again="\n" + opener, writes_calls=False
    )
