"""What a chat template writes round a thought, and in place of one, found by probing it.

The best evidence is an answer with its thought, as the template writes it. Failing that, the marks are a pair
of tags that the template prints or strips. Where it shows none, a model may still start with `<think>`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tuichat.decoding.prompt.template import TAG, ChatTemplate, Variables
from tuichat.text import common_prefix

_QUESTION, _THOUGHT, _ANSWER = "\ue003", "\ue004", "\ue005"
_FIELDS = ("reasoning_content", "thinking", "reasoning")
_UNIT = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
_OF_THOUGHT = re.compile(r"think|thought|reason", re.IGNORECASE)
_OF_ANSWER = re.compile(r"\W(BEGIN )?(FINAL )?(response|answer)\W", re.IGNORECASE)
_MIRRORS = (
    (r"^<\|(\w+)>$", r"<\1|>"),
    (r"^(\W+)(?:START|BEGIN)([_ ])", r"\1END\2"),
    (r"^([<\[])(?=\w)", r"\1/"),
)
_USUAL = "<think>"
_USUAL_END = "\n</think>\n\n"


@dataclass(frozen=True)
class Marks:
    """The forms of the assistant's turn. Each follows `cue`, which is as much as they have in common."""

    cue: str
    start: str  # before a thought
    end: str  # between a thought and the answer
    direct: str  # before an answer with no thought
    # As the template leaves the turn: a thought is begun, is ruled out, or is the model's choice.
    state: Literal["open", "closed", "free"] = "free"
    is_shown: bool = True  # False if the template gave no sign that its model thinks
    stops: tuple[str, ...] = ()  # a tag that the template tells the model to end its answer with

    @property
    def closer(self) -> str:
        """What the model ends its thought with."""
        return _closer(self.end)

    def after(self, thought: str) -> str:
        """`end`, without a line break that the thought has already."""
        return self.end.lstrip() if thought.endswith("\n") else self.end


class MarkFinder:
    """Probes once, for thinking switched `on` and `off` with these variables."""

    def __init__(self, template: ChatTemplate, on: Variables, off: Variables) -> None:
        self._template = template
        self._asked = [template.message("user", _QUESTION)]
        self._preamble, _, on_cue = template.probe(self._asked, on).rpartition(_QUESTION)
        off_cue = self._off_cue(on, off, on_cue)
        plain = self._answered({}, {**on, **off}).partition(_ANSWER)[0]
        thought = self._written_thought(on) or self._tagged_thought(on_cue, off_cue, plain)
        answer_tag = self._answer_tag(plain)
        if answer_tag:  # the system message asks for it, and all before it is thought
            before, end = thought or (on_cue, "")
            thought = before, f"{end.rstrip()}\n{answer_tag}" + "\n" * answer_tag.startswith("[")
        self._on = self._off = ""  # the ends of the template's cues, after what all forms share
        if thought:
            self._marks = self._split(*thought, on_cue, off_cue, plain)
        else:
            opener = next((tag for tag in template.controls if self._is_control_pair(tag)), _USUAL)
            lead = plain[len(on_cue) :] if plain.startswith(on_cue) else ""
            bare = lead.rstrip(" ")
            self._marks = Marks(bare, opener, _end_for(opener), lead[len(bare) :], is_shown=False)
        if answer_tag:
            self._marks = replace(self._marks, stops=("\n" + _mirror(answer_tag), _mirror(answer_tag)))

    def at(self, cue: str) -> Marks:
        """For a prompt that ends in `cue`, which `/no_think` in a system message can change."""
        marks = self._marks
        for tail in sorted({self._on, self._off, ""}, key=len, reverse=True):
            if cue.endswith(tail):
                break
        is_closed = bool(tail.strip()) and tail == self._off
        is_open = not marks.start or (bool(tail.strip()) and tail == self._on)
        state: Literal["open", "closed", "free"] = "closed" if is_closed else "open" if is_open else "free"
        return replace(marks, cue=cue.removesuffix(tail) + marks.cue, state=state)

    def _split(self, before: str, end: str, on_cue: str, off_cue: str, plain: str) -> Marks:
        """Parts what the forms share from what is their own."""
        closer = _closer(end)
        cue = shared_start(on_cue, before)
        for other in (plain, off_cue):  # switched off, a template may add to the user's message too
            cue = cue if cue in other or not other else shared_start(cue, other)
        if (tags := TAG.findall(cue)) and _mirror(tags[-1]) == closer:
            cue = cue.rpartition(tags[-1])[0]
        cue = cue.rstrip(" ")  # a space belongs to the token after it
        start, on, off, plain = (
            text.partition(cue)[2] if cue else text for text in (before, on_cue, off_cue, plain)
        )
        if on.strip() and closer not in on:
            # The template opens the thought itself, perhaps with a tag for the effort.
            if (tag := on.strip()) != start.strip() and _mirror(start.strip()) == closer and _mirror(tag):
                end = end.replace(closer, _mirror(tag))
            start = on
        self._on, self._off = on, off if off != on or closer in off else ""
        if self._off.strip():
            direct = plain if plain.startswith(off) else off + _rest(end, off)
        elif (on.strip() or not start) and on == off and closer not in plain:
            direct = start + end
        else:
            direct = plain
        return Marks("", start, end, direct)

    def _off_cue(self, on: Variables, off: Variables, on_cue: str) -> str:
        messages = self._asked
        if not off and "/no_think" in self._template.source:
            messages = [self._template.message("system", "/no_think"), *messages]
        return self._template.probe(messages, {**on, **off}).rpartition(_QUESTION)[2] or on_cue

    def _answered(self, fields: Mapping[str, Any], variables: Variables) -> str:
        """What follows the question, where an answer with these fields does."""
        answer = {**self._template.message("assistant", _ANSWER), **fields}
        text = self._template.probe([*self._asked, answer], variables, cue=False).rpartition(_QUESTION)[2]
        return text if _ANSWER in text else ""

    def _written_thought(self, on: Variables) -> tuple[str, str] | None:
        """What stands before and after a thought that the template is given."""
        for fields in self._ways_to_give_a_thought():
            before, found, after = self._answered(fields, on).partition(_THOUGHT)
            end, has_answer, _ = after.partition(_ANSWER)
            # A template that does not know a form may print it as JSON.
            if found and has_answer and TAG.match(end.lstrip()):
                return before, end
        return None

    def _ways_to_give_a_thought(self) -> Iterator[dict[str, Any]]:
        source = self._template.source
        yield from ({field: _THOUGHT} for field in _FIELDS if field in source)
        if "thinking" in source:
            yield {"content": [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _ANSWER}]}
        if "thoughts" in source:
            blocks = [{"type": "thoughts", "text": _THOUGHT}, {"type": "response", "text": _ANSWER}]
            yield {"content": {"blocks": blocks}}

    def _tagged_thought(self, on_cue: str, off_cue: str, plain: str) -> tuple[str, str] | None:
        """The same, from a pair of tags."""
        opener = next(self._openers(on_cue + off_cue + plain), None)
        if opener is None:
            return None
        closer, end, inner = _mirror(opener), _end_for(opener), ""
        empty = max((text for text in (off_cue, plain) if closer in text), key=len, default="")
        if empty:
            head, _, gap = empty.rpartition(closer)
            inner = head.rpartition(opener)[2] if opener in head else ""
            end = inner[-1:] * inner.isspace() + closer + gap
        cue = on_cue.partition(opener)[0]
        if closer not in plain and plain.startswith(cue) and opener not in plain:
            end += plain.removeprefix(cue).strip()  # such as a tag that starts every answer
        return cue + opener + (inner if inner.strip() else inner[:-1]), end

    def _openers(self, turns: str) -> Iterator[str]:
        printed = TAG.findall(turns + self._preamble)
        yield from (tag for tag in printed if _OF_THOUGHT.search(tag) and _mirror(tag))
        source = self._template.source
        for tag in dict.fromkeys([*TAG.findall(source), _USUAL]):
            if _mirror(tag) and _mirror(tag) in source and self._is_stripped(tag):
                yield tag

    def _is_stripped(self, opener: str) -> bool:
        """Does the template take what these tags hold out of an earlier answer?"""
        answer = self._template.message("assistant", f"{opener}{_THOUGHT}{_mirror(opener)}{_ANSWER}")
        text = self._template.probe([*self._asked, answer, *self._asked], {})
        return _ANSWER in text and _THOUGHT not in text

    def _answer_tag(self, plain: str) -> str:
        printed = TAG.findall(self._preamble)
        tags = (tag for tag in printed if _OF_ANSWER.fullmatch(tag) and _mirror(tag) in printed)
        return next((tag for tag in tags if tag not in plain), "")

    def _is_control_pair(self, tag: str) -> bool:
        return bool(_OF_THOUGHT.search(tag)) and _mirror(tag) in self._template.controls


def _mirror(tag: str) -> str:
    """The tag that closes this one, or nothing if it opens none."""
    if TAG.fullmatch(tag) and not tag.startswith("[END"):
        for pattern, replacement in _MIRRORS:
            if re.match(pattern, tag):
                return re.sub(pattern, replacement, tag)
    return ""


def _end_for(opener: str) -> str:
    return _USUAL_END if opener == _USUAL else _mirror(opener)


def _closer(end: str) -> str:
    tag: str = TAG.findall(end)[0]
    return tag


def shared_start(first: str, second: str) -> str:
    """Their common start, in whole tags and words."""
    units = _UNIT.findall(first)
    return "".join(units[: common_prefix(units, _UNIT.findall(second))])


def _rest(end: str, written: str) -> str:
    """What is left of `end` after text that ends with the start of it."""
    end = end.lstrip()
    return next((end[size:] for size in range(len(end), 0, -1) if written.endswith(end[:size])), "")
