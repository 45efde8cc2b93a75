"""What stays the same over every run of the token loop for one hole."""

from dataclasses import dataclass
from random import Random

from tuichat.decoding.inspector import Inspector
from tuichat.decoding.sequence import Sequence
from tuichat.engines.base import Engine
from tuichat.language.request import Request


@dataclass(frozen=True)
class FillPlan:
    request: Request
    engine: Engine
    sequence: Sequence
    prompt: list[int]
    healed: bytes  # text taken off the prompt's end, which the model writes again
    ends: frozenset[int]  # the tokens with which the model ends the hole
    random: Random
    inspector: Inspector | None
    speculates: bool
