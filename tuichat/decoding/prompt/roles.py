"""Fits a script's messages, which come in any order of roles, to a model that is strict about the order.

No text is lost or reordered, and adding a message changes none but the last of those before it, so a
cached prefix stays useful.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import Literal

from tuichat.language.generation import Message, Part, Prompt

Messages = tuple[Message, ...]

PARAGRAPH = "\n\n"


@dataclass(frozen=True)
class RoleRules:
    """What a template or a server can take."""

    system: Literal["anywhere", "first", "never"] = "anywhere"
    alternate: bool = False  # no role twice in a row
    user_first: bool = False  # the user speaks before the assistant does


STRICTEST = RoleRules("never", alternate=True, user_first=True)


def merge(messages: Sequence[Message]) -> Messages:
    """Joins neighbours of one role, a paragraph each."""
    runs = (list(run) for _, run in groupby(messages, key=lambda message: message.role))
    return tuple(Message(run[0].role, _paragraphs(run)) if run[1:] else run[0] for run in runs)


def _paragraphs(messages: Sequence[Message]) -> list[Part]:
    return [part for message in messages if message.parts for part in (PARAGRAPH, *message.parts)][1:]


def alternate(prompt: Prompt) -> Prompt:
    """Joins neighbours of one role. The open message is the assistant's, so it counts as a neighbour."""
    messages = merge(prompt.messages)
    if not messages or messages[-1].role != "assistant":
        return replace(prompt, messages=messages)
    said = messages[-1].text
    return replace(prompt, messages=messages[:-1], opening=(said and said + PARAGRAPH) + prompt.opening)


def adapt(prompt: Prompt, rules: RoleRules) -> tuple[Prompt, tuple[str, ...]]:
    """The prompt under `rules`, and a note for the trace on each kind of change."""
    notes = []
    if rules.system != "anywhere":
        kept = _leading_system(prompt.messages) if rules.system == "first" else ()
        rest = prompt.messages[len(kept) :]
        folded = tuple(Message("user", one.parts) if one.role == "system" else one for one in rest)
        if folded != rest:
            where = " after the start" if rules.system == "first" else ""
            notes.append(f"System text was folded into a user turn: the model takes none{where}")
        prompt = replace(prompt, messages=merge(kept) + folded)
    if rules.alternate:
        joined = alternate(prompt)
        if len(joined.messages) < len(prompt.messages):
            notes.append("Neighbouring messages of one role were joined: the model needs roles to alternate")
        prompt = joined
    system = _leading_system(prompt.messages)
    rest = prompt.messages[len(system) :]
    if rules.user_first and not (rest and rest[0].role == "user"):
        notes.append("An empty user turn was put first: the model needs the user to speak first")
        prompt = replace(prompt, messages=(*system, Message("user", ""), *rest))
    return prompt, tuple(notes)


def _leading_system(messages: Messages) -> Messages:
    return tuple(takewhile(lambda message: message.role == "system", messages))
