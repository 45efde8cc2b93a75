"""The journal's values as JSON. Reading what is damaged raises `ValueError`."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tuichat.journal.records import Turn
from tuichat.language.attachments import Attachment, UserMessage

T = TypeVar("T")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def plain(value: object, without: set[str] | None = None) -> Any:
    return _adapter(type(value)).dump_python(value, exclude=without)


def encode(value: object) -> str:
    return json.dumps(plain(value))


def validate(kind: type[T], fields: object) -> T:
    value: T = _adapter(kind).validate_python(fields)
    return value


def decode(kind: Any, text: str | bytes) -> Any:
    return validate(kind, json.loads(text))


def plain_turn(turn: Turn, without: set[str]) -> dict[str, Any]:
    """Its `message` is the whole text. One that has files also has its `words` and its `files`."""
    fields: dict[str, Any] = plain(turn, without)
    if isinstance(message := turn.message, UserMessage) and message.files:
        fields |= {"words": message.words, "files": [plain(file) for file in message.files]}
    return fields


def read_turn(fields: Any) -> Turn:
    turn = validate(Turn, fields)
    if turn.message is not None:
        files = validate(list[Attachment], fields.get("files", []))
        turn.message = UserMessage(validate(str, fields.get("words", turn.message)), files)
    return turn


def add_blob(content: bytes, blobs: dict[str, bytes]) -> str:
    """Adds `content` under its digest, and returns that."""
    digest = hashlib.sha256(content).hexdigest()[:32]
    blobs[digest] = content
    return digest


def add_setup(fields: dict[str, Any], blobs: dict[str, bytes]) -> str:
    """Adds a `Setup`'s fields. Its files are blobs of their own, which setups share."""
    files = {path: add_blob(content, blobs) for path, content in fields["files"].items()}
    return add_blob(json.dumps({**fields, "files": files}).encode(), blobs)


def problem(error: Exception) -> str:
    """What is wrong with a stored value, in one line."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
