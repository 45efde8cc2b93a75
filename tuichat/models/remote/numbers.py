"""Finds a number that a server's JSON Schema may have ended early.

No schema allows `48,500` as a number, so a model that writes it is stopped at 48. Sending numbers as strings
is no cure: a small model then writes null in their place.
"""

import math
import re
from contextlib import suppress

from tuichat.language.generation import Prompt
from tuichat.models.remote.stream import CompletionResult

_MOST_DIGITS = 16  # that Ollama allows before the point
# The value of a key, with room for a separator after it, or with no room for another digit.
_OPEN = r'"\s*:\s*-?([1-9][0-9]{15}|[1-9][0-9]{0,2})'
_UNLIKELY = math.log(0.5)  # below this, the mask may have passed over a likelier token
_LOOKED_BACK = 40  # characters


def doubted(reply: CompletionResult, prompt: Prompt) -> list[re.Match[str]]:
    """The numbers that begin a grouped one in the prompt, or after which the model may have wanted more."""
    numbers = list(re.finditer(rf"{_OPEN}(?![0-9.eE])", reply.text))
    texts = [*(message.text for message in prompt.messages), prompt.opening] if numbers else []
    found = {start for text in texts for start in re.findall(r"(?<![0-9.,])([0-9]{1,3}),[0-9]{3}", text)}
    before = ""
    with suppress(LookupError, TypeError):
        for token in reply.logprobs:  # Ollama's are the model's own, from before the mask
            if token["logprob"] < _UNLIKELY and (number := re.search(rf"{_OPEN},?$", before)):
                found.add(number[1])
            before = (before + token["token"])[-_LOOKED_BACK:]
    return [number for number in numbers if number[1] in found or len(number[1]) == _MOST_DIGITS]


def rest_of(start: str) -> str:
    """A pattern for the rest of a number that a schema may have ended after `start`."""
    digits = "[0-9]+" if len(start) == _MOST_DIGITS else "(?:,?[0-9]{3})+"
    return rf"{digits}(?![0-9])(?:\.[0-9]+)?"
