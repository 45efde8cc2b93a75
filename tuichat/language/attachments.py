"""A user's message, and the text files that come with it.

Only a front end reads a file, when its own user names one. Nothing in a message ever makes tuichat open one.
"""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from tuichat.language.errors import TuichatError
from tuichat.terminal import printable
from tuichat.text import as_text

FILE_LIMIT = 4_000_000  # bytes, for the files of one message together; far past any context


class AttachmentError(TuichatError):
    """A file cannot go into a message."""


@dataclass(frozen=True)
class Attachment:
    name: str  # as the user wrote it
    text: str

    @property
    def summary(self) -> str:
        lines = self.text.count("\n") + bool(self.text)
        return f"{self.name}, {lines:,} line{'s' * (lines != 1)}"

    @property
    def fenced(self) -> str:
        # The fence is longer than any in the text, so that the text cannot close it.
        fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", self.text)), default=3)
        language = re.sub(r"\W", "", Path(self.name).suffix)
        return f"Attached file: {self.name}\n{fence}{language}\n{self.text}\n{fence}"


def read_files(names: Sequence[str]) -> list[Attachment]:
    files, room = [], FILE_LIMIT
    for name in dict.fromkeys(names):
        label = " ".join(printable(name).splitlines())
        try:
            content = _read(name, room)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise AttachmentError(f"{label} cannot be attached: {reason}.") from error
        files.append(Attachment(label, content.rstrip()))
        room -= len(content.encode())
    return files


def refusal(names: Sequence[str]) -> str | None:
    """Why `read_files` would raise. Quick enough for each key press: it reads only what has changed."""
    return _refusal(tuple(names), tuple(map(_stamp, names)))


@lru_cache(maxsize=1)
def _refusal(names: tuple[str, ...], stamps: object) -> str | None:
    try:
        read_files(names)
    except AttachmentError as error:
        return str(error)
    return None


def _stamp(name: str) -> object:
    with suppress(OSError, ValueError):
        found = os.stat(os.path.expanduser(name))  # noqa: PTH111, PTH116
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None


def _read(name: str, limit: int) -> str:
    path = Path(os.path.expanduser(name))  # noqa: PTH111  (Path's raises for an unknown ~user)
    found = path.stat()  # before it is opened, which would wait for a pipe's writer
    if not stat.S_ISREG(found.st_mode):
        raise ValueError("it is a folder" if stat.S_ISDIR(found.st_mode) else "it is a device or a pipe")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is binary, or text that is not saved as UTF-8")
    if len(text.encode()) > limit:
        raise ValueError(f"the files of a message may have {FILE_LIMIT:,} bytes in all")
    return text


class UserMessage(str):
    """What `listen` gives. As a `str`, it is the text of its files and then its words.

    The words come last, where a small model does not lose sight of the question.
    """

    words: str
    files: tuple[Attachment, ...]

    def __new__(cls, words: str, files: Iterable[Attachment] = ()) -> Self:
        words, files = as_text(words), tuple(files)
        message = super().__new__(cls, "\n\n".join(filter(None, [*(file.fenced for file in files), words])))
        message.words, message.files = words, files
        return message

    @property
    def label(self) -> str:
        """For people: its words, or else the names of its files."""
        return self.words or ", ".join(file.name for file in self.files)


def as_message(text: str) -> UserMessage:
    if not isinstance(text, str):
        raise TypeError(f"A message is text, not {type(text).__name__}")
    return text if isinstance(text, UserMessage) else UserMessage(text)
