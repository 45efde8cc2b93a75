"""A remote hole's prompt: the open message as a prefill, or instructions where the server takes none."""

import json
from dataclasses import dataclass, replace

from tuichat.language.generation import Message, Prompt
from tuichat.language.request import Request
from tuichat.models.remote.constraints import Encoding, gap_of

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


def phrased(request: Request, encoding: Encoding) -> tuple[Prompt, Preamble]:
    """The prompt to send, and what its reply will begin with."""
    opening, instructions = request.prompt.opening, _instructions(request, encoding)
    if not (said := opening.strip()) or encoding.continues:
        gap = gap_of(opening)
        prompt = replace(request.prompt, opening=opening.removesuffix(gap) if said else "")
        return with_instruction(prompt, *instructions), Preamble(gap=gap)
    tail = _tail(said)
    if request.shape.is_free_text:
        # Only by writing the last words again can the model show whether a space follows them.
        task = f"Write these last words of it again, then carry on from there, and add nothing else: {tail}"
    else:
        task = f"Give only what comes next, right after these last words of it: {tail}"
    prompt = with_instruction(closed(request.prompt), *instructions, f"Your message is unfinished. {task}")
    preamble = Preamble((said, tail), opening[len(opening.rstrip()) :], is_new_message=True)
    return prompt, Preamble() if encoding.notation else preamble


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


def _instructions(request: Request, encoding: Encoding) -> list[str]:
    """Describes what no request will enforce. After a rejection the shape is described in any case."""
    lines = []
    is_held = encoding.is_masked or encoding.is_trial
    if not request.shape.is_free_text and (not is_held or request.rejected):
        how = 'Reply with {"value": ...}, where the value is' if encoding.unwrap else "Reply with nothing but"
        lines.append(f"{how} the following. {request.shape.describe()}")
    if request.min_tokens and not encoding.is_masked:
        lines.append(f"Write at least {request.min_tokens} words.")
    return lines + not_accepted(request)


def not_accepted(request: Request) -> list[str]:
    earlier = dict.fromkeys(json.dumps(text[:_QUOTED], ensure_ascii=False) for text in request.rejected)
    return [f"These were not accepted, so write something else: {', '.join(earlier)}"] if earlier else []
