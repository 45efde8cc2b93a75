"""A remote hole's prompt: the open message as a prefill, or instructions where the server takes none."""

import json
from dataclasses import dataclass, replace

from tuichat.language.generation import Message, Prompt
from tuichat.language.request import Request
from tuichat.models.remote.constraints import EncodedConstraint

_TAIL = 60  # characters of the open message that the model is asked to write again
_QUOTED = 200  # characters of a rejected text


@dataclass(frozen=True)
class Preamble:
    """Text at the start of a reply that is not part of the value: its last words again, or whitespace."""

    repeats: tuple[str, ...] = ()  # of the open message, the longest first
    gap: str = ""  # whitespace that the open message already has
    is_new_message: bool = False  # so whitespace at its start says nothing

    @property
    def longest(self) -> int:
        """In characters, with room for whitespace around it."""
        return max(map(len, self.repeats), default=0) + len(self.gap) + 16

    def strip(self, text: str, last: bool) -> str | None:
        """The value so far, or None while it cannot be told where that starts."""
        rest = text.lstrip() if self.is_new_message else text
        if not last and (not rest or any(repeat.startswith(rest) for repeat in self.repeats)):
            return None
        repeated = next((repeat for repeat in self.repeats if rest.startswith(repeat)), "")
        rest = rest[len(repeated) :]
        if not last and self.gap and (self.gap.startswith(rest) or (self.is_new_message and rest.isspace())):
            return None
        if not self.is_new_message:
            return rest.removeprefix(self.gap)
        if self.gap:
            return rest.lstrip()
        before = self.repeats[0][-1] if self.repeats and not repeated else ""
        needs_space = (
            before.isascii() and (before.isalnum() or before in tuple(".,:;!?=")) and rest[:1].isalnum()
        )
        return " " + rest if needs_space else rest


@dataclass(frozen=True)
class PrefillPlan:
    prompt: Prompt
    preamble: Preamble
    notes: tuple[str, ...] = ()


def gap_of(opening: str) -> str:
    """Spaces at the end belong to the model's next token, and some templates trim them."""
    return opening[len(opening.rstrip(" ")) :] if opening.strip() else ""


def continued(request: Request, encoded: EncodedConstraint) -> PrefillPlan:
    """For a server that goes on with the open message, or a hole that has none."""
    gap = gap_of(request.prompt.opening)
    opening = request.prompt.opening.removesuffix(gap)
    prompt = with_instruction(replace(request.prompt, opening=opening), *_instructions(request, encoded))
    return PrefillPlan(prompt, Preamble(gap=gap))


def instructed(request: Request, encoded: EncodedConstraint) -> PrefillPlan:
    """For a server that can only begin a new message."""
    opening = request.prompt.opening
    said = opening.strip()
    if not said:
        prompt = with_instruction(replace(request.prompt, opening=""), *_instructions(request, encoded))
        return PrefillPlan(prompt, Preamble())
    tail = _tail(said)
    if request.shape.is_free_text:
        # Only by writing the last words again can the model show whether a space follows them.
        task = f"Write these last words of it again, then carry on from there, and add nothing else: {tail}"
    else:
        task = f"Give only what comes next, right after these last words of it: {tail}"
    prompt = with_instruction(
        closed(request.prompt), *_instructions(request, encoded), f"Your message is unfinished. {task}"
    )
    preamble = Preamble((said, tail), opening[len(opening.rstrip()) :], is_new_message=True)
    note = "The model was asked in words to go on with its open message"
    return PrefillPlan(prompt, Preamble() if encoded.notation else preamble, (note,))


def closed(prompt: Prompt) -> Prompt:
    """`prompt` with its open message as a finished one."""
    said = [Message("assistant", prompt.opening)] if prompt.opening.strip() else []
    return replace(prompt, messages=(*prompt.messages, *said), opening="")


def with_instruction(prompt: Prompt, *lines: str) -> Prompt:
    if not lines:
        return prompt
    return replace(prompt, messages=(*prompt.messages, Message("user", "\n".join(lines))))


def _tail(said: str) -> str:
    line = said.splitlines()[-1].lstrip()
    return line if len(line) <= _TAIL else line[-_TAIL:].partition(" ")[2].lstrip() or line[-_TAIL:]


def _instructions(request: Request, encoded: EncodedConstraint) -> list[str]:
    """Describes what no request will enforce. After a rejection the shape is described in any case."""
    lines = []
    is_held = encoded.is_masked or encoded.fallback
    if not request.shape.is_free_text and (not is_held or request.rejected):
        how = 'Reply with {"value": ...}, where the value is' if encoded.unwrap else "Reply with nothing but"
        lines.append(f"{how} the following. {request.shape.describe()}")
    if request.min_tokens and not encoded.is_masked:
        lines.append(f"Write at least {request.min_tokens} words.")
    if request.rejected:
        earlier = dict.fromkeys(json.dumps(text[:_QUOTED], ensure_ascii=False) for text in request.rejected)
        lines.append(f"These were not accepted, so write something else: {', '.join(earlier)}")
    return lines
