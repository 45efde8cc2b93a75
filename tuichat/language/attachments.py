"""A user's message, and the files that come with it: text, pictures and PDFs.

A file is read only when a front end's own user, a case or a script names it. Nothing in a message ever makes
tuichat open one.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Self

from tuichat.language import images, pdf
from tuichat.language.errors import TuichatError
from tuichat.language.images import Picture
from tuichat.language.scope import current_scope
from tuichat.terminal import printable
from tuichat.text import as_text

TEXT_LIMIT = 4_000_000  # bytes, for the files of one message together; far past any context
FILE_LIMIT = 50_000_000  # bytes, for a picture or a PDF
IMAGE_LIMIT = 20  # in one message
_TOO_LONG = f"the files of a message may have {TEXT_LIMIT:,} bytes of text in all"


class AttachmentError(TuichatError):
    """A file cannot go into a message."""


@dataclass(frozen=True)
class Attachment:
    name: str  # as the user wrote it
    text: str = ""
    images: tuple[Picture, ...] = ()  # the picture that it is, or a PDF's pages that have no text

    @property
    def summary(self) -> str:
        lines, count = self.text.count("\n") + bool(self.text), len(self.images)
        sizes = [f"{lines:,} line{'s' * (lines != 1)}"] * bool(lines or not count)
        sizes += [f"{count} pictures"] if count > 1 else [f"{one.width}×{one.height}" for one in self.images]
        return ", ".join([self.name, *sizes])

    @property
    def fenced(self) -> str:
        """Its text as a model reads it. The fence is longer than any in the text, so that cannot close it."""
        if self.images and not self.text:
            return ""
        fence = "`" * max((len(run) + 1 for run in re.findall("`{3,}", self.text)), default=3)
        language = re.sub(r"\W", "", Path(self.name).suffix)
        return f"Attached file: {self.name}\n{fence}{language}\n{self.text}\n{fence}"


File = str | os.PathLike[str] | bytes | Picture | Attachment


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
    def images(self) -> tuple[Picture, ...]:
        return tuple(one for file in self.files for one in file.images)

    @property
    def parts(self) -> tuple[Picture | str, ...]:
        """As it joins the prompt."""
        return *self.images, str(self)

    @property
    def label(self) -> str:
        """For people: its words, or else the names of its files."""
        return self.words or ", ".join(file.name for file in self.files)

    def __eq__(self, other: object) -> bool:
        """Equal to a plain `str` of its text, but never to a message with other pictures."""
        is_other = isinstance(other, UserMessage) and other.images != self.images
        return False if is_other else super().__eq__(other)

    def __bool__(self) -> bool:
        return len(self) > 0 or bool(self.files)

    __ne__ = object.__ne__
    __hash__ = str.__hash__


def as_message(text: str, files: Iterable[File] = (), folder: Path = Path()) -> UserMessage:
    """`text`, with the files that it has and those given. Relative paths start from `folder`."""
    if not isinstance(text, str):
        raise TypeError(f"A message is text, not {type(text).__name__}")
    if isinstance(files, str | bytes | os.PathLike):
        raise TypeError("files takes a list, as in files=['photo.jpg']")
    words, found = (text.words, list(text.files)) if isinstance(text, UserMessage) else (text, [])
    for file in files:
        found.append(_attachment(file, folder))
        with _refusing(found[-1].name):
            if sum(len(one.text.encode()) for one in found) > TEXT_LIMIT:
                raise ValueError(_TOO_LONG)
            if sum(len(one.images) for one in found) > IMAGE_LIMIT:
                raise ValueError(f"a message may have {IMAGE_LIMIT} pictures")
    return UserMessage(words, found)


def image(source: str | os.PathLike[str] | bytes) -> Picture:
    """A picture for `user` or `result`, from the bytes or the path of a PNG, JPEG, WebP or GIF.

    A relative path starts from the bot's folder. A replay gets the picture that was read, from the journal.
    """
    if isinstance(source, bytes):
        with _refusing("The picture"):
            return images.decode(_within_limit(source), "picture")
    scope, name = current_scope(), _label(source)

    def read() -> Picture:
        with _refusing(name):
            content = _read(source, scope.files.folder if scope.files else Path())
            return images.decode(_within_limit(content), name)

    return scope.record_image(name, read) if scope.record_image else read()


def _attachment(file: File, folder: Path) -> Attachment:
    if isinstance(file, Attachment):
        return file
    if isinstance(file, Picture | bytes):
        picture = image(file) if isinstance(file, bytes) else file
        return Attachment(picture.name, images=(picture,))
    with _refusing(name := _label(file)):
        content = _read(file, folder)
        # Its name counts after its content, so that an error page saved as photo.jpg is not text.
        kind = ".pdf" if content.startswith(b"%PDF-") else Path(name).suffix.lower()
        if images.is_picture(content) or kind in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
            return Attachment(name, images=(images.decode(_within_limit(content), name),))
        if kind == ".pdf":
            return Attachment(name, *pdf.read(_within_limit(content), name, IMAGE_LIMIT))
        return Attachment(name, _text(content))


def _label(path: str | os.PathLike[str]) -> str:
    return " ".join(printable(as_text(os.fspath(path))).splitlines())


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AttachmentError(f"{name} cannot be attached: {reason}.") from error


def _read(name: str | os.PathLike[str], folder: Path) -> bytes:
    """Reads just past the limit, at most."""
    path = folder / os.path.expanduser(name)  # noqa: PTH111  (Path's raises for an unknown ~user)
    mode = path.stat().st_mode  # before it is opened, which would wait for a pipe's writer
    if not stat.S_ISREG(mode):
        raise ValueError("it is a folder" if stat.S_ISDIR(mode) else "it is a device or a pipe")
    with path.open("rb") as file:
        return file.read(FILE_LIMIT + 1)


def _within_limit(content: bytes) -> bytes:
    if len(content) > FILE_LIMIT:
        raise ValueError(f"a picture or a PDF may have {FILE_LIMIT:,} bytes")
    return content


def _text(content: bytes) -> str:
    try:
        text = TextIOWrapper(BytesIO(content), "utf-8-sig").read(TEXT_LIMIT + 1)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is binary and no PNG, JPEG, WebP, GIF or PDF, or text that is not UTF-8")
    if len(text) > TEXT_LIMIT:
        raise ValueError(_TOO_LONG)
    return text.rstrip()


def preview(names: Sequence[str]) -> tuple[Attachment, ...] | AttachmentError:
    """The files, or why they cannot be attached. It reads only after a change, so each key press may ask."""
    return _preview(tuple(names), tuple(map(_stamp, names)))


@lru_cache(maxsize=1)
def _preview(names: tuple[str, ...], stamps: object) -> tuple[Attachment, ...] | AttachmentError:
    try:
        return as_message("", names).files
    except AttachmentError as error:
        return error


def _stamp(name: str) -> object:
    with suppress(OSError, ValueError):
        found = os.stat(os.path.expanduser(name))  # noqa: PTH111, PTH116
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None
