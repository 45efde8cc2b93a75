"""The prompt as a script has built it so far."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Literal

from tuichat.language.generation import RESULT_LABEL, Message, Prompt, Role, Think, ToolCall, ToolSpec

CLIP_MARK = "\n[...]\n"

Mark = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Part:
    """What one step added."""

    role: Role | Literal["result", "end"]  # "end" closes the open message
    text: str = ""
    heard: bool = False  # the user's own message
    thought: str = ""  # what the model thought before it wrote this
    model: object = None  # the hole's `model` option: a thought goes back only to the model that had it
    call: ToolCall | None = None  # the tool call that this text is; for a result, the one that it answers


class Transcript:
    """Owns the parts of the prompt, turn by turn."""

    def __init__(self, date: datetime) -> None:
        self._date = date
        self.chat = ""  # the id of the first turn, which every replay of the conversation shares
        # Of the calls that began a message. A rewind leaves them, so that the prompt's start stays cached.
        self.tools: dict[str, ToolSpec] = {}
        self._turns: list[list[Part]] = [[]]  # the first holds what came before any `listen`

    @property
    def past_turns(self) -> int:
        """How many turns could be dropped: not the opening, nor the one in progress."""
        return len(self._turns) - 2

    @property
    def is_open(self) -> bool:
        """Has the assistant's message begun?"""
        said = (part for turn in reversed(self._turns) for part in reversed(turn))
        last = next((part for part in said if part.text or part.role != "assistant"), None)
        return last is not None and last.role == "assistant"

    def add(self, part: Part) -> None:
        parts = self._turns[-1]
        if part.role == "result":
            last = next(
                (earlier for earlier in reversed(parts) if earlier.call or earlier.role == "result"), part
            )
            part = part if last.role == "result" else replace(part, call=last.call)
        parts.append(part)

    def quotes(self, message: str) -> bool:
        """Has the script itself put the user's message into the prompt in this turn?"""
        return any(part.role == "user" and message in part.text for part in self._turns[-1])

    def start_turn(self) -> None:
        self._turns.append([])

    def fresh(self) -> "Transcript":
        """An empty one, of the same conversation."""
        other = Transcript(self._date)
        other.chat = self.chat
        return other

    def fork(self) -> "Transcript":
        """A copy, for a branch to add to in this turn."""
        other = self.fresh()
        other._turns, other.tools = [*self._turns[:-1], list(self._turns[-1])], dict(self.tools)
        return other

    def catch_up(self, fork: "Transcript") -> None:
        """Takes what a fork of it has gained."""
        self._turns[-1] = list(fork._turns[-1])
        self.tools |= fork.tools

    def mark(self) -> Mark:
        return len(self._turns) - 1, len(self._turns[-1])

    def rewind(self, mark: Mark) -> None:
        turn, length = mark
        del self._turns[turn][length:]
        for later in self._turns[turn + 1 :]:
            later.clear()

    def longest_part(self, dropped: int) -> int:
        """Its length, in the oldest turn after the `dropped` ones."""
        return max((len(part.text) for part in self._turns[1 + dropped]), default=0)

    def prompt(
        self,
        dropped: int,
        then: Part | None = None,
        model: object = None,
        clip: int | None = None,
        think: Think | None = None,
    ) -> Prompt:
        """The messages without the `dropped` oldest turns. Each text of the next is at most `clip` long."""
        kept = self._turns[1 + dropped :]
        if clip:
            kept[0] = [_clipped(part, clip) for part in kept[0]]
        groups: list[list[Part]] = []
        for part in chain(self._turns[0], *kept, [then] if then else []):
            if groups and _joins(groups[-1][-1], part):
                groups[-1].append(part)
            elif part.text or part.role != "assistant":
                groups.append([part])
        messages = [_message(group, model) for group in groups if group[0].role != "end"]
        is_open = groups and groups[-1][0].role == "assistant"
        last = messages.pop() if is_open else Message("assistant", "")
        tools = tuple(self.tools.values())
        return Prompt(
            tuple(messages), last.text, self._date, last.thought, self.chat, think, last.calls, tools
        )

    def smallest_prompt(self, message: str) -> Prompt:
        """What the model would have to read if `message` came now and every old turn left."""
        return self.prompt(self.past_turns + 1, Part("user", message, heard=True))


def _joins(before: Part, part: Part) -> bool:
    return before.role == part.role and part.role != "result" and not (before.heard and part.heard)


def _message(group: list[Part], model: object) -> Message:
    first, text = group[0], "".join(part.text for part in group)
    if first.role in ("result", "end"):
        return Message("user", RESULT_LABEL + text, result_of=first.call)
    calls = tuple(part.call for part in group if part.call)
    thought = next((part.thought for part in group if part.thought and part.model == model), "")
    return Message(first.role, text, thought, calls)


def _clipped(part: Part, length: int) -> Part:
    if len(part.text) <= length + len(CLIP_MARK):
        return part
    head = length // 2
    return replace(part, text=part.text[:head] + CLIP_MARK + part.text[head - length :])
