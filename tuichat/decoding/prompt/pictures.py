"""Where a chat template puts a message's pictures."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby, islice
from typing import Any, TypeVar

from tuichat.language.errors import ModelError
from tuichat.language.generation import Part, plain_text
from tuichat.language.images import Picture

T = TypeVar("T")
Content = str | list[dict[str, Any]]

# Stands for a picture if the template takes only text. It starts as a marker does, so no data can hold it.
_INLINE = "\ue000\ue003"
_IMAGE = {"type": "image"}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def find_placeholder(write: Callable[[Content], str], controls: Collection[str]) -> str:
    """The run of control tokens that the template writes for a picture. Empty if there is none."""
    text = _text(_INLINE)
    plain, seen = write([text]), write([_IMAGE, text])
    added = [name for name in controls if name in seen and name not in plain]
    if not added or _INLINE not in seen:
        return ""
    return seen[min(map(seen.index, added)) : max(seen.rindex(name) + len(name) for name in added)]


def content(parts: Sequence[Part], hide: Callable[[str], str], placeholder: str) -> Content:
    """A message with pictures as the template sees it. `hide` gives the marker for a text."""
    shown: list[dict[str, Any]] = []
    for is_image, group in groupby(parts, lambda part: isinstance(part, Picture)):
        run = list(group)
        shown += [_IMAGE] * len(run) if is_image else [_text(hide(plain_text(run)))]
    return shown if placeholder else "".join(part.get("text", _INLINE) for part in shown)


def place(own: list[str], texts: list[T], pictures: list[T], placeholder: str) -> tuple[list[str], list[T]]:
    """Splits the template's `own` texts at each placeholder. Gives them, and what stands between them."""
    runs = [text.split(placeholder or _INLINE) for text in own]
    if sum(len(run) - 1 for run in runs) != len(pictures):
        raise ModelError("The model's chat template loses or repeats a picture. Use another copy.")
    left, between = iter(pictures), []
    for index, run in enumerate(runs):
        between += [*islice(left, len(run) - 1), *texts[index : index + 1]]
    return [text for run in runs for text in run], between
