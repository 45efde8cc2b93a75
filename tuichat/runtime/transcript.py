"""The prompt as a script has built it so far, and the window of turns that fits a model."""

from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from typing import Literal

from tuichat.language.generation import Message, ModelInfo, Prompt, Role
from tuichat.models.base import Model

RESULT_LABEL = "Tool result:\n"

Mark = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Part:
    role: Role | Literal["result", "end"]  # "end" closes the open message
    text: str = ""
    heard: bool = False  # the user's own message
    thought: str = ""  # what the model thought before it wrote this
    model: object = None  # the hole's `model` option: a thought goes back only to the model that had it


class Transcript:
    """Owns the parts of the prompt, turn by turn."""

    def __init__(self, date: datetime) -> None:
        self._date = date
        self.chat = ""  # the id of the first turn, which every replay of the conversation shares
        self._turns: list[list[Part]] = [[]]  # the first holds what came before any `listen`
        self.dropped = 0  # for the main model
        self.dropped_for: dict[ModelInfo, int] = {}  # for models that holes name

    @property
    def current(self) -> list[Part]:
        return self._turns[-1]

    def add(self, part: Part) -> None:
        self.current.append(part)

    def quotes(self, message: str) -> bool:
        """Has the script itself put the user's message into the prompt in this turn?"""
        return any(part.role == "user" and message in part.text for part in self.current)

    def start_turn(self) -> None:
        self._turns.append([])

    def mark(self) -> Mark:
        return len(self._turns) - 1, len(self.current)

    def rewind(self, mark: Mark) -> None:
        turn, length = mark
        del self._turns[turn][length:]
        for later in self._turns[turn + 1 :]:
            later.clear()

    def prompt(self, dropped: int | None = None, then: Part | None = None, model: object = None) -> Prompt:
        """The messages, without the `dropped` oldest turns."""
        kept = self._turns[1 + (self.dropped if dropped is None else dropped) :]
        groups: list[list[Part]] = []
        for part in chain(self._turns[0], *kept, [then] if then else []):
            if groups and _joins(groups[-1][-1], part):
                groups[-1].append(part)
            elif part.text or part.role != "assistant":
                groups.append([part])
        opening = groups.pop() if groups and groups[-1][0].role == "assistant" else []
        thought = opening[0].thought if opening and opening[0].model == model else ""
        messages = []
        for group in groups:
            role = group[0].role
            if role == "result":
                messages.append(Message("user", RESULT_LABEL + _text(group)))
            elif role != "end":
                messages.append(Message(role, _text(group)))
        return Prompt(tuple(messages), _text(opening), self._date, thought, self.chat)

    def smallest_prompt(self, message: str) -> Prompt:
        """What the model would have to read if `message` came now and every old turn left."""
        return self.prompt(len(self._turns) - 1, Part("user", message, heard=True))

    async def turns_to_drop(self, model: Model, max_tokens: int, dropped: int) -> int:
        """Once the context is full, drops down to half of it, so that the cache is good for many turns."""
        context = model.info.context
        low, high = dropped, len(self._turns) - 2  # the turn in progress stays
        if low >= high or await model.count(self.prompt(low)) + min(max_tokens, context // 4) <= context:
            return dropped
        while low < high:
            middle = (low + high) // 2
            if await model.count(self.prompt(middle)) <= context // 2:
                high = middle
            else:
                low = middle + 1
        return low


def _joins(before: Part, part: Part) -> bool:
    return before.role == part.role and part.role != "result" and not (before.heard and part.heard)


def _text(group: list[Part]) -> str:
    return "".join(part.text for part in group)
