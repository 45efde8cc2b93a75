"""The prompt as a script has built it so far."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Literal

from tuichat.language.attachments import UserMessage
from tuichat.language.generation import (
    Message,
    Part,
    Prompt,
    Role,
    Think,
    ToolCall,
    ToolList,
    ToolResult,
    ToolSpec,
    plain_text,
)
from tuichat.language.images import Picture
from tuichat.runtime.surplus import Surplus

CLIP_MARK = "\n[...]\n"

Mark = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Entry:
    """What one step added."""

    role: Role | Literal["end"]  # "end" closes the open message
    parts: tuple[Part, ...] = ()
    heard: bool = False  # the user's own message
    thought: str = ""  # what the model thought before it wrote this
    model: object = None  # the hole's `model` option: a thought goes back only to the model that had it
    surplus: Surplus | None = None  # of a call hole

    @property
    def text(self) -> str:
        return plain_text(self.parts)

    @property
    def result(self) -> ToolResult | None:
        return next((part for part in self.parts if isinstance(part, ToolResult)), None)


class Transcript:
    """Owns the entries of the prompt, turn by turn."""

    def __init__(self, date: datetime) -> None:
        self._date = date
        self.chat = ""  # the id of the first turn, which every replay of the conversation shares
        self.offered: tuple[ToolSpec, ...] = ()  # the tools of the latest hole
        self._turns: list[list[Entry]] = [[]]  # the first holds what came before any `listen`

    @property
    def past_turns(self) -> int:
        """How many turns could be dropped: not the opening, nor the one in progress."""
        return len(self._turns) - 2

    @property
    def surplus(self) -> Surplus | None:
        """That of the turn's latest call hole.

        Its reply holds until more than whitespace is added, and its calls until the script gives new orders.
        """
        turn, is_last = self._turns[-1], True
        for entry in reversed(turn):
            if entry.surplus:
                made = tuple(part for one in turn for part in one.parts if isinstance(part, ToolCall))
                return replace(entry.surplus, made=made, declined=entry.surplus.declined if is_last else None)
            if entry.role != "assistant" and any(isinstance(part, str) for part in entry.parts):
                return None
            is_last &= entry.role in ("assistant", "end") and not entry.text.strip()
        return None

    def add(self, entry: Entry) -> None:
        self._turns[-1].append(entry)

    def quotes(self, message: UserMessage) -> bool:
        """Has the script itself put the user's message, with its pictures, into the prompt in this turn?"""
        own = [one for one in self._turns[-1] if one.role == "user" and not one.result]
        has_pictures = all(any(picture in one.parts for one in own) for picture in message.images)
        return has_pictures and any(message in one.text for one in own)

    def images(self, dropped: int) -> list[Picture]:
        """Those in the prompt without the `dropped` oldest turns."""
        entries = chain(self._turns[0], *self._turns[1 + dropped :])
        return [part for entry in entries for part in entry.parts if isinstance(part, Picture)]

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
        other._turns = [*self._turns[:-1], list(self._turns[-1])]
        return other

    def catch_up(self, fork: "Transcript") -> None:
        """Takes what a fork of it has gained."""
        self._turns[-1] = list(fork._turns[-1])

    def mark(self) -> Mark:
        return len(self._turns) - 1, len(self._turns[-1])

    def rewind(self, mark: Mark) -> None:
        turn, length = mark
        # A call hole that leaves the prompt may have taken a waiting call, which must not be made again.
        if any(entry.surplus for entry in self._turns[turn][length:]):
            self._turns[turn] = [replace(entry, surplus=None) for entry in self._turns[turn]]
        del self._turns[turn][length:]
        for later in self._turns[turn + 1 :]:
            later.clear()

    def longest_part(self, dropped: int) -> int:
        """Its length, in the oldest turn after the `dropped` ones."""
        return max((len(entry.text) for entry in self._turns[1 + dropped]), default=0)

    def prompt(
        self,
        dropped: int,
        then: Entry | None = None,
        model: object = None,
        clip: int | None = None,
        think: Think | None = None,
    ) -> Prompt:
        """The messages without the `dropped` oldest turns. Each text of the next is at most `clip` long."""
        kept = self._turns[1 + dropped :]
        if clip:
            kept[0] = [
                replace(one, parts=tuple(_clipped(part, clip) for part in one.parts)) for one in kept[0]
            ]
        groups: list[list[Entry]] = []
        for entry in chain(self._turns[0], *kept, [then] if then else []):
            if groups and _joins(groups[-1][-1], entry):
                groups[-1].append(entry)
            elif entry.role != "assistant" or any(entry.parts):
                groups.append([entry])
        messages = [_message(role, group, model) for group in groups if (role := group[0].role) != "end"]
        parts = (part for one in messages for part in one.parts if isinstance(part, ToolList | ToolCall))
        tools = {tool.name: tool for tool in chain(*(part.tools for part in parts), self.offered)}
        is_open = groups and groups[-1][0].role == "assistant"
        last = messages.pop() if is_open else Message("assistant", "")
        begun = last.parts[:-1] if last.parts and isinstance(last.parts[-1], str) else last.parts
        return Prompt(
            tuple(messages),
            last.text,
            self._date,
            last.thought,
            self.chat,
            think,
            begun,
            tuple(tools.values()),
        )

    def smallest_prompt(self, message: UserMessage) -> Prompt:
        """What the model would have to read if `message` came now and every old turn left."""
        return self.prompt(self.past_turns + 1, Entry("user", message.parts, heard=True))


def _joins(before: Entry, entry: Entry) -> bool:
    return before.role == entry.role and not (before.result or entry.result or (before.heard and entry.heard))


def _message(role: Role, group: list[Entry], model: object) -> Message:
    thought = next((entry.thought for entry in group if entry.thought and entry.model == model), "")
    return Message(role, chain.from_iterable(entry.parts for entry in group), thought)


def _clipped(part: Part, length: int) -> Part:
    if isinstance(part, ToolResult):
        return ToolResult(plain_text([_clipped(part.value, length)]))
    text, head = plain_text([part]), length // 2
    return part if len(text) <= length + len(CLIP_MARK) else text[:head] + CLIP_MARK + text[head - length :]
