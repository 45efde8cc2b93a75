"""Finds a number that a server's JSON Schema may have ended early.

No schema allows `48,500` as a number, so a model that writes it is stopped at 48. Sending numbers as strings
is no cure: a small model then writes null in their place.
"""

import math
import re
from collections import defaultdict
from contextlib import suppress

from tuichat.language.generation import Prompt
from tuichat.models.remote.stream import CompletionResult

_MOST_DIGITS = 16  # that Ollama allows before the point
# The value of a key, with room for a separator after it, or with no room for another digit.
_OPEN = r'"\s*:\s*-?([1-9][0-9]{15}|[1-9][0-9]{0,2})'
_KEYED = re.compile(r'"([^"]*)"\s*:\s*"?(-?[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?)')
_UNLIKELY = math.log(0.5)  # below this, the mask may have passed over a likelier token
_LOOKED_BACK = 40  # characters


def doubted(reply: CompletionResult, prompt: Prompt) -> set[str]:
    """The numbers that begin a grouped one in the prompt, or after which the model may have wanted more."""
    starts = set(re.findall(rf"{_OPEN}(?![0-9.eE])", reply.text))
    texts = [*(message.text for message in prompt.messages), prompt.opening] if starts else []
    found = {start for text in texts for start in re.findall(r"(?<![0-9.,])([0-9]{1,3}),[0-9]{3}", text)}
    before = ""
    with suppress(LookupError, TypeError):
        for token in reply.logprobs:  # Ollama's are the model's own, from before the mask
            if token["logprob"] < _UNLIKELY and (number := re.search(rf"{_OPEN},?$", before)):
                found.add(number[1])
            before = (before + token["token"])[-_LOOKED_BACK:]
    return {start for start in starts if start in found or len(start) == _MOST_DIGITS}


def up_to(starts: set[str], text: str) -> str:
    """`text` to the end of the first of `starts`."""
    numbers = re.finditer(rf"{_OPEN}(?![0-9.eE])", text)
    return next(text[: number.end()] for number in numbers if number[1] in starts)


def completed(starts: set[str], masked: str, free: str) -> str | None:
    """`masked`, with each of `starts` going on as it does in a reply that was written with no schema.

    None if the two do not pair up: `free` has such a number where `masked` has none, or is cut inside one.
    """
    written: defaultdict[str, list[str]] = defaultdict(list)
    for key, number in _KEYED.findall(free):
        written[key].append(number)

    def is_longer(number: str, start: str) -> bool:
        is_doubted = start.lstrip("-") in starts
        more = "[0-9]+" if len(start) >= _MOST_DIGITS else "(,?[0-9]{3})+"
        return is_doubted and bool(re.fullmatch(rf"{start}{more}(\.[0-9]+)?", number))

    def replaced(found: re.Match[str]) -> str:
        key, start = found.groups()
        number = written[key].pop(0) if written[key] else ""
        return found[0].removesuffix(start) + number if is_longer(number, start) else found[0]

    def count(text: str) -> int:
        numbers = (number.lstrip("-") for _, number in _KEYED.findall(text))
        return sum(any(is_longer(number, start) for start in starts) for number in numbers)

    result = _KEYED.sub(replaced, masked)
    return result if count(result) >= count(free) and not re.search(rf"{_KEYED.pattern}\Z", free) else None
