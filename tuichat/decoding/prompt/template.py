"""The model's own chat template: probed for what it can take, and rendered with the prompt fitted to that.

Invariants:
- The template never sees a message's text, only a numbered marker with the text's outer whitespace. So it
  may trim, but it cannot act on a `<think>` in the text, and every control token in its output is its own.
- A rendering counts only if it holds every marker, in order: templates lose messages without a word.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from tuichat.decoding.prompt.roles import STRICTEST, RoleRules, adapt
from tuichat.decoding.prompt.sandbox import compile_template
from tuichat.language.errors import ModelError
from tuichat.language.generation import Message, Prompt, Role

Piece = str | int  # plain text, or a control token

TRANSCRIPT = (
    "{% for message in messages %}{{ message['role'] | capitalize }}: {{ message['content'] | trim }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_LABELS = ("User:", "Assistant:", "System:")
_LABELLED_LINE = re.compile(rf"(?<=\n)(?={'|'.join(_LABELS)})")
_MARKER = re.compile("\ue000([0-9]+)\ue001")
_SWITCH = re.compile(r"(?<!\S)(/(?:no_)?think)(?!\S)")  # a system message's word to the template itself
_ROLES: dict[str, Role] = {"s": "system", "u": "user", "a": "assistant"}


@dataclass(frozen=True)
class Rendered:
    head: tuple[Piece, ...]  # the closed messages, and the template's cue for the assistant to speak
    opening: str
    notes: tuple[str, ...]


class _Unfit(Exception):
    """The template refuses these messages, or loses one."""


class ChatTemplate:
    rules: RoleRules
    cue: str  # what the template writes between the user's text and the model's turn
    lead: str  # what else it writes before a finished answer, such as a space or a channel's name
    ends: frozenset[int]  # the control token with which it closes an answer
    stops: tuple[str, ...]  # or, where it has none, the next speaker's label

    def __init__(self, source: str | None, variables: Mapping[str, str], controls: Mapping[str, int]) -> None:
        self._is_transcript = not source
        self._variables = {"bos_token": "", "eos_token": "", "tools": None, "documents": None, **variables}
        self._controls = controls
        longest_first = sorted(filter(None, controls), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.pieces = lru_cache(maxsize=256)(self._pieces)
        try:
            self._template = compile_template(source or TRANSCRIPT)
            self.cue = self._trial("u")[-1]
        except Exception as error:
            raise ModelError(f"The model's chat template is broken ({error}). Use another copy.") from error
        self.rules = self._probe_rules()
        self.lead = self._probe_lead()
        self.ends, self.stops = self._probe_closing()

    def render(self, prompt: Prompt) -> Rendered:
        try:
            return self._render(prompt, self.rules)
        except _Unfit:
            try:
                return self._render(prompt, STRICTEST)
            except _Unfit as error:
                raise ModelError(f"The model's chat template cannot write this chat: {error}") from error

    def _render(self, prompt: Prompt, rules: RoleRules) -> Rendered:
        prompt, notes = adapt(prompt, rules)
        own, texts = self._run(prompt.messages, prompt.date)
        if self._is_transcript:
            notes = ("The model has no chat template, so it got a plain transcript", *notes)
            texts = [_LABELLED_LINE.sub(" ", text) for text in texts]
        head = list(self.pieces(own[0]))
        for text, after in zip(texts, own[1:], strict=True):
            head += (text, *self.pieces(after))
        return Rendered(tuple(head), prompt.opening, notes)

    def _pieces(self, own: str) -> tuple[Piece, ...]:
        """Finds the control tokens in the template's own text."""
        parts = enumerate(self._control.split(own))
        return tuple(self._controls[part] if index % 2 else part for index, part in parts if part)

    def _run(
        self, messages: Sequence[Message], date: datetime, cue: bool = True
    ) -> tuple[list[str], list[str]]:
        """The template's own texts, and the messages' texts that stand between them."""
        texts: list[str] = []
        shown = [{"role": message.role, "content": _hide(message, texts)} for message in messages]
        try:
            output = self._template.render(
                self._variables, messages=shown, add_generation_prompt=cue, strftime_now=date.strftime
            )
        except Exception as error:
            raise _Unfit(str(error)) from error
        parts = _MARKER.split(output)
        order = list(map(int, parts[1::2]))
        if list(dict.fromkeys(order)) != list(range(len(texts))):
            raise _Unfit("it loses or moves a message")
        return parts[::2], [texts[index] for index in order]

    def _trial(self, roles: str, cue: bool = True) -> list[str]:
        """The template's own texts for a chat with one message for each initial in `roles`."""
        return self._run([Message(_ROLES[role], "text") for role in roles], datetime.now(), cue)[0]

    def _takes(self, *chats: str) -> bool:
        try:
            for roles in chats:
                self._trial(roles)
        except _Unfit:
            return False
        return True

    def _probe_rules(self) -> RoleRules:
        # Some templates accept a repeated role, and then write no cue after the assistant's own message.
        repeats = self._takes("uuau", "uaau", "ua") and self._trial("ua")[-1] != self._trial("ua", False)[-1]
        first = self._takes("su", "suau")
        anywhere = first and repeats and self._takes("ssu", "susau", "suasu", "uasu", "sus")
        return RoleRules(
            "anywhere" if anywhere else "first" if first else "never",
            alternate=not repeats,
            user_first=not self._takes("au", *(("s", "sau") if first else ())),
        )

    def _probe_lead(self) -> str:
        try:
            between = self._trial("ua", cue=False)[-2]
        except _Unfit:
            return ""
        return between[len(self.cue) :] if between.startswith(self.cue) else ""

    def _probe_closing(self) -> tuple[frozenset[int], tuple[str, ...]]:
        if self._is_transcript:
            return frozenset(), tuple(gap + label for label in _LABELS for gap in ("\n\n", "\n"))
        closing = self._trial("uau")[-2].rstrip() if self._takes("uau") else ""
        pieces = self.pieces(closing.lstrip())
        if pieces and isinstance(pieces[0], int):
            return frozenset({pieces[0]}), ()
        return frozenset(), (closing,) if closing else ()


def _hide(message: Message, texts: list[str]) -> str:
    """The message as the template sees it. Appends the text that each marker stands for to `texts`."""
    if message.role != "system":
        return _mark(message.text, texts)
    parts = enumerate(_SWITCH.split(message.text))
    return "".join(part if index % 2 else _mark(part, texts) for index, part in parts)


def _mark(text: str, texts: list[str]) -> str:
    core = text.strip()
    if not core:
        return text
    texts.append(core)
    start = len(text) - len(text.lstrip())
    return f"{text[:start]}\ue000{len(texts) - 1}\ue001{text[start + len(core) :]}"
