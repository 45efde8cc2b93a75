"""Reads a reply as leniently as a sensible program would, and scores it. All contenders are read alike."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_NUMBER = re.compile(r"-?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


class Score(NamedTuple):
    """Counts of items. A row that is simply right or wrong has one item, so its set's F1 is its accuracy."""

    right: int
    given: int = 1
    wanted: int = 1


def f1(scores: Iterable[Score]) -> float:
    right, given, wanted = map(sum, zip(*scores, strict=True))
    return 2 * right / (given + wanted) if given + wanted else 1.0


def number(answer: float, text: str) -> Score:
    """The last number counts, since a model may say the sum again before its result."""
    return Score(sum(float(last[0].replace(",", "")) == answer for last in list(_NUMBER.finditer(text))[-1:]))


def plain_words(label: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label.casefold()))


def intent(answer: str, labels: Sequence[str], text: str) -> Score:
    """The first label in the text counts; of two that start together, the longer."""
    first = re.search(rf"\b(?:{'|'.join(sorted(labels, key=len, reverse=True))})\b", plain_words(text))
    return Score(int(first is not None and first[0] == answer))


def slots(answer: Mapping[str, str], names: Sequence[str], text: str) -> Score:
    found = _record(text, names) or {}
    given = {(name, words) for name, value in found.items() if (words := plain_words(str(value)))}
    wanted = {(name, plain_words(value)) for name, value in answer.items()}
    return Score(len(given & wanted), len(given), len(wanted))


def arguments(answer: Mapping[str, list[Any]], names: Sequence[str], text: str) -> Score:
    """`answer` lists each argument's allowed values. With "" among them, it may be left out."""
    return Score(int(_matches(_record(text, names), answer)))


def _matches(value: Any, allowed: Any) -> bool:
    match allowed:
        case dict():
            return (
                isinstance(value, dict)
                and value.keys() <= allowed.keys()
                and all(any(_matches(value.get(key, ""), one) for one in allowed[key]) for key in allowed)
            )
        case list():
            return (
                isinstance(value, list) and len(value) == len(allowed) and all(map(_matches, value, allowed))
            )
        case str():
            return isinstance(value, str) and _loosely(value) == _loosely(allowed)
    return isinstance(value, bool) == isinstance(allowed, bool) and value == allowed


def _loosely(text: str) -> str:
    """BFCL compares texts without their case, their spaces and these marks."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def _record(text: str, names: Sequence[str]) -> dict[str, Any] | None:
    """The known, non-null fields of the first JSON object that has any, so that a wrapper does no harm."""
    objects = []
    for start in re.finditer(r"\{", text):
        with suppress(ValueError):
            objects.append(json.JSONDecoder().raw_decode(text, start.start())[0])
    if not objects:
        return None
    found = next((one for one in objects if one.keys() & names), {})
    if "arguments" not in names and isinstance(found.get("arguments"), dict):
        found = found["arguments"]  # a call's own "name" is no parameter
    return {name: found[name] for name in names if found.get(name) is not None}
