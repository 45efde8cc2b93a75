"""A turn of a case, and how it is read from JSON. What is wrong with one is raised as `ValueError`."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

from tuichat.evaluation.values import alternatives
from tuichat.language.attachments import Attachment, AttachmentError, as_message

TURN_KEYS = ("input", "files", "holes", "reply", "calls", "results", "given")

Json = dict[str, Any]


class BadTurn(ValueError):
    def __init__(self, number: int, problem: object) -> None:
        super().__init__(problem)
        self.number = number


class InlineFile(Attachment):
    """A file whose text stands in the case itself, in place of its path."""


@dataclass(frozen=True)
class CaseTurn:
    """A message, and what its turn must give. Values are JSON, as the file has them."""

    input: str | None  # None for the opening, before the first `listen`. A `UserMessage` has its files
    holes: Json = field(default_factory=dict)
    reply: str | Json | None = None
    calls: list[Json] | None = None  # None: any calls will do
    results: list[Json] = field(default_factory=list)  # that stand in for its tools
    given: Json = field(default_factory=dict)  # holes that are set, and not judged

    @property
    def expects(self) -> bool:
        return bool(self.holes) or self.reply is not None or self.calls is not None

    @property
    def files(self) -> tuple[Attachment, ...]:
        return as_message(self.input or "").files

    def as_json(self) -> Json:
        sent = [] if self.input is None else as_message(self.input).words
        files = [
            {"name": one.name, "text": one.text} if isinstance(one, InlineFile) else one.name
            for one in self.files
        ]
        values = (
            sent,
            files or None,
            self.holes or None,
            self.reply,
            self.calls,
            self.results or None,
            self.given or None,
        )
        return {key: value for key, value in zip(TURN_KEYS, values, strict=True) if value is not None}


def read_turns(listed: Any, folder: Path) -> tuple[CaseTurn, ...]:
    if not isinstance(listed, list) or not listed:
        raise ValueError("""'turns' must be a list, such as [{"input": "Hi"}]""")
    turns = []
    for number, one in enumerate(listed, 1):
        try:
            turns.append(read_turn(one, folder))
            if turns[-1].input is None and number > 1:
                raise ValueError("only the first turn can be the opening")
        except ValueError as error:
            raise BadTurn(number, error) from None
    return tuple(turns)


def read_turn(own: Any, folder: Path) -> CaseTurn:
    """The paths in its `files` start from `folder`."""
    if not isinstance(own, dict):
        raise ValueError("""it must be an object, such as {"input": "Hi"}""")
    for key in (key for key in own if key not in TURN_KEYS):
        near = get_close_matches(key.casefold(), TURN_KEYS, 1) or TURN_KEYS
        raise ValueError(f"{key!r} is no key of a turn: write {' or '.join(map(repr, near))}")
    message = _message(own, folder)
    for key in ("holes", "given"):
        if not isinstance(own.get(key), dict | None):
            raise ValueError(f"""{key!r} must be an object, such as {{"intent": "refund"}}""")
    holes, given = own.get("holes") or {}, own.get("given") or {}
    for name in (name for name in holes if name in given or name.partition(".")[0] in given):
        raise ValueError(f"{name!r} is both given and expected")
    calls, results = read_calls("calls", own.get("calls")), read_calls("results", own.get("results"))
    _check_one_of(
        [*holes.values(), *given.values(), own.get("reply"), [one.get("arguments") for one in calls or ()]]
    )
    return CaseTurn(message, holes, _reply(own.get("reply")), calls, results or [], given)


def _message(own: Json, folder: Path) -> str | None:
    listed = own.get("files") or []
    files = [_file(one) for one in (listed if isinstance(listed, list) else [listed])]
    words = own.get("input", "" if files else None)
    if words == [] and not files:
        return None
    if type(words) not in (str, int, float):
        raise ValueError("its 'input' must be a text")
    if not (files or str(words).strip()):
        raise ValueError("'input' is empty")
    try:
        return as_message(unicodedata.normalize("NFC", str(words)), files, folder)
    except AttachmentError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def _file(listed: Any) -> str | InlineFile:
    match listed:
        case str(path):
            return path
        case {"name": str(name), "text": str(text)}:
            return InlineFile(name, text)
    raise ValueError("""'files' must be a list of paths, such as ["photo.jpg"]""")


def _check_one_of(value: Any) -> None:
    if isinstance(value, dict) and value.keys() == {"one_of"} and alternatives(value) == [value]:
        raise ValueError("'one_of' must be a list of at least one value")
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_one_of(inner)


def from_messages(messages: list[Any]) -> list[Json]:
    """Chat messages, as turns. A system message is passed over, since the script writes its own."""
    turns: list[Json] = []
    for number, message in enumerate(messages, 1):
        role, content = (
            message.get(key) if isinstance(message, dict) else None for key in ("role", "content")
        )
        role = role.strip().casefold() if isinstance(role, str) else role
        if isinstance(content, list):  # of parts
            texts: list[Any] = [part.get("text") if isinstance(part, dict) else None for part in content]
            content = "\n".join(texts) if all(isinstance(text, str) for text in texts) else None
        if role in ("system", "developer"):
            continue
        if role not in ("user", "assistant") or message.get("tool_calls"):
            fix = "For tools, write the case as 'turns', with 'calls' and 'results'"
            raise ValueError(f"message {number} must be a text with the 'role' user or assistant. {fix}")
        if not isinstance(content, str) or not content.strip():
            raise ValueError(f"message {number} has no text as its 'content'")
        if role == "user" or not turns:
            turns.append({"input": content if role == "user" else []})
        if role == "assistant":
            given = turns[-1].setdefault("given", {})
            given["answer"] = "\n".join([*given.values(), content])
    if not turns:
        raise ValueError("it has no message of the user or the assistant")
    if "given" in turns[-1]:
        turns[-1]["reply"] = turns[-1].pop("given")["answer"]
    return turns


def _reply(reply: Any) -> str | Json | None:
    if type(reply) in (int, float):
        return str(reply)
    if isinstance(reply, str | None):
        return reply
    if (options := alternatives(reply)) != [reply] and None not in options:
        return {"one_of": list(map(_reply, options))}
    is_test = isinstance(reply, Mapping) and reply and reply.keys() <= {"contains", "regex"}
    if is_test and any(alternatives(text) != [text] for text in reply.values()):
        tests = product(*map(alternatives, reply.values()))
        return {"one_of": [_reply(dict(zip(reply, texts, strict=True))) for texts in tests]}
    if not is_test or not all(isinstance(text, str) for text in reply.values()):
        raise ValueError("""'reply' must be a text, {"contains": TEXT} or {"regex": PATTERN}""")
    try:
        re.compile(reply.get("regex", ""))
    except (re.error, OverflowError) as error:
        raise ValueError(f"the reply's regex is invalid: {error}") from None
    return dict(reply)


def read_calls(key: str, calls: Any) -> list[Json] | None:
    def is_call(call: Any) -> bool:
        return (
            isinstance(call, dict)
            and call.keys() <= {"name", "arguments", "result", "exact", "error", "types"}
            and isinstance(call.get("name"), str)
            and bool(call["name"])
            and isinstance(call.get("arguments", {}), dict)
            and isinstance(call.get("types", []), list)
        )

    if calls is None or (isinstance(calls, list) and all(map(is_call, calls))):
        return calls
    result = ', "result": ...' if key == "results" else ""
    raise ValueError(f"""{key!r} must be a list of {{"name": TOOL, "arguments": {{...}}{result}}}""")
