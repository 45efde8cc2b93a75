"""The model's own chat template: probed for what it can take, and rendered with the prompt fitted to that.

Invariants:
- The template never sees a message's text, only a numbered marker with the text's outer whitespace. So it
  may trim, but it cannot act on a `<think>` in the text, and every control token in its output is its own.
  Tools and calls, which it must see, are made `inert`.
- A rendering counts only if it holds every marker, in order: templates lose messages without a word.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from tuichat.decoding.prompt import pictures
from tuichat.decoding.prompt.roles import STRICTEST, RoleRules, adapt
from tuichat.decoding.prompt.sandbox import compile_template
from tuichat.engines.vision import Vision
from tuichat.language.errors import ModelError
from tuichat.language.generation import Message, Prompt, Role

Piece = str | int  # plain text, or else a control token or a picture's cell
Variables = Mapping[str, object]
# Gives messages more fields. The field "suffix" is inert text that follows the message's own.
Structure = Callable[[Sequence[Message]], Sequence[tuple[Message, Mapping[str, Any]]]]

TAG = re.compile(r"<[^<>\s]+>|\[[A-Z/_ ]+\]")
TRANSCRIPT = (
    "{% for message in messages %}{{ message['role'] | capitalize }}: {{ message['content'] | trim }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_LABELS = ("User:", "Assistant:", "System:")
_LABELLED_LINE = re.compile(rf"(?<=\n)(?={'|'.join(_LABELS)})")
_MARKER = re.compile("\ue000([0-9]+)\ue001")
_BREAK = "\ue002"  # parts the letters of a control token in data, until the real ones have been found
_SWITCH = re.compile(r"(?<!\S)(/(?:no_)?think)(?!\S)")  # a system message's word to the template itself
_PROBE_DATE = datetime(2026, 1, 1)  # fixed, so that two probes can be compared
_ROLES: dict[str, Role] = {"s": "system", "u": "user", "a": "assistant"}


@dataclass(frozen=True)
class Rendered:
    head: tuple[Piece, ...]  # the closed messages, up to the end of the last one's text
    cue: str  # what the template writes from there to the model's turn
    opening: str
    notes: tuple[str, ...]


class _Unfit(Exception):
    """The template refuses these messages, or loses one."""


class ChatTemplate:
    rules: RoleRules
    ends: frozenset[int]  # the control token with which it closes an answer
    stops: tuple[str, ...]  # or, where it has none, the text

    def __init__(
        self,
        source: str | None,
        variables: Mapping[str, str],
        controls: Mapping[str, int],
        vision: Vision | None = None,
    ) -> None:
        self.source = source or TRANSCRIPT
        self.controls = controls
        self._is_transcript = not source
        self._variables = {"bos_token": "", "eos_token": "", "tools": None, "documents": None, **variables}
        longest_first = sorted(filter(None, controls), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._live = re.compile(f"(?={self._control.pattern}|\ue000).", re.DOTALL)
        self.pieces = lru_cache(maxsize=256)(self._pieces)
        self._wants_parts = False  # content as a list, as the templates of image models do
        self._answer_fields: dict[str, str] = {}
        try:
            self._template = compile_template(self.source)
            self._probe_messages()
        except Exception as error:
            raise ModelError(f"The model's chat template is broken ({error}). Use another copy.") from error
        self.rules = self._probe_rules()
        self.ends, self.stops = self._probe_closing()
        self._vision, self._placeholder = vision, ""
        if vision:
            vision.placeholder = self._placeholder = pictures.find_placeholder(
                lambda content: self.probe([{"role": "user", "content": content}], {}), controls
            )

    def render(self, prompt: Prompt, variables: Variables, structure: Structure | None = None) -> Rendered:
        if prompt.images and not self._vision:
            raise ModelError("The model cannot see pictures. Choose one that can.")
        try:
            return self._render(prompt, variables, self.rules, structure)
        except _Unfit:
            try:
                return self._render(prompt, variables, STRICTEST, structure)
            except _Unfit as error:
                raise ModelError(f"The model's chat template cannot write this chat: {error}") from error

    def message(self, role: Role, text: str) -> dict[str, Any]:
        """In the form that this template takes."""
        content = [{"type": "text", "text": text}] if self._wants_parts else text
        return {"role": role, "content": content, **(self._answer_fields if role == "assistant" else {})}

    def inert(self, data: Any, edit: Callable[[str], str] = str) -> Any:
        """JSON data in which no text, after its `edit`, will be taken for a control token or a marker."""
        if isinstance(data, dict):
            return {self.inert(key, edit): self.inert(value, edit) for key, value in data.items()}
        if isinstance(data, list):
            return [self.inert(one, edit) for one in data]
        return self._live.sub(rf"\g<0>{_BREAK}", edit(data)) if isinstance(data, str) else data

    def probe(self, messages: Sequence[Mapping[str, Any]], variables: Variables, cue: bool = True) -> str:
        """What it writes for messages of our own making. Empty if it refuses them."""
        try:
            return self._write(messages, variables, _PROBE_DATE, cue)
        except _Unfit:
            return ""

    def _render(
        self, prompt: Prompt, variables: Variables, rules: RoleRules, structure: Structure | None
    ) -> Rendered:
        images = prompt.images
        prompt, notes = adapt(prompt, rules)
        own, texts = self._run(prompt.messages, variables, prompt.date, structure=structure)
        if self._is_transcript:
            notes = ("The model has no chat template, so it got a plain transcript", *notes)
            texts = [_LABELLED_LINE.sub(" ", text) for text in texts]
        between: list[tuple[Piece, ...]] = [(text,) for text in texts]
        if images and self._vision:
            own, between = pictures.place(
                own, between, list(map(self._vision.pieces, images)), self._placeholder
            )
        head: list[Piece] = []
        for before, pieces in zip(own, between, strict=False):
            head += (*self.pieces(before), *pieces)
        return Rendered(tuple(head), own[-1], prompt.opening, notes)

    def _pieces(self, own: str) -> tuple[Piece, ...]:
        """Finds the control tokens in the template's own text."""
        parts = enumerate(self._control.split(own))
        return tuple(
            self.controls[part] if index % 2 else part.replace(_BREAK, "") for index, part in parts if part
        )

    def _write(
        self, messages: Sequence[Mapping[str, Any]], variables: Variables, date: datetime, cue: bool
    ) -> str:
        given = {**self._variables, **variables, "messages": messages, "add_generation_prompt": cue}
        try:
            return self._template.render(given, strftime_now=date.strftime)
        except Exception as error:
            raise _Unfit(str(error)) from error

    def _run(
        self,
        messages: Sequence[Message],
        variables: Variables,
        date: datetime,
        cue: bool = True,
        structure: Structure | None = None,
    ) -> tuple[list[str], list[str]]:
        """The template's own texts, and the messages' texts that stand between them."""
        texts: list[str] = []
        whole = structure(messages) if structure else [(message, {}) for message in messages]
        shown = [{**self._shown(message, more.get("suffix", ""), texts), **more} for message, more in whole]
        parts = _MARKER.split(self._write(shown, variables, date, cue))
        order = list(map(int, parts[1::2]))
        if list(dict.fromkeys(order)) != list(range(len(texts))):
            raise _Unfit("it loses or moves a message")
        return parts[::2], [texts[index] for index in order]

    def _shown(self, message: Message, suffix: str, texts: list[str]) -> dict[str, Any]:
        if not message.images:
            return self.message(message.role, _hide(message, texts) + suffix)
        content = pictures.content(message.parts, lambda text: _mark(text, texts), self._placeholder)
        return (
            self.message("user", content)
            if isinstance(content, str)
            else {"role": "user", "content": content}
        )

    def _trial(self, roles: str, cue: bool = True) -> list[str]:
        """The template's own texts for a chat with one message for each initial in `roles`."""
        return self._run([Message(_ROLES[role], "text") for role in roles], {}, _PROBE_DATE, cue)[0]

    def _takes(self, *chats: str) -> bool:
        try:
            for roles in chats:
                self._trial(roles)
        except _Unfit:
            return False
        return True

    def _probe_messages(self) -> None:
        try:
            self._trial("u")
        except _Unfit:
            self._wants_parts = True
            if not self._takes("u"):
                raise
        if not self._takes("uau"):  # some refuse an answer that does not say what its thought was
            self._answer_fields = {"reasoning_content": ""}

    def _probe_rules(self) -> RoleRules:
        cued, uncued = (self._trial("u", cue)[-1] for cue in (True, False))
        cue = cued.removeprefix(uncued).strip() or cued.strip()

        def ends_on(*chats: str) -> bool:
            """Some templates take a chat, and then write no cue unless the user spoke last."""
            return self._takes(*chats) and all(self._trial(one)[-1].rstrip().endswith(cue) for one in chats)

        repeats = self._takes("uuau", "uaau") and ends_on("ua")
        first = self._takes("su", "suau")
        anywhere = first and repeats and self._takes("ssu", "susau", "suasu", "uasu") and ends_on("sus")
        return RoleRules(
            "anywhere" if anywhere else "first" if first else "never",
            alternate=not repeats,
            user_first=not self._takes("au") or (first and not (self._takes("sau") and ends_on("s"))),
        )

    def _probe_closing(self) -> tuple[frozenset[int], tuple[str, ...]]:
        if self._is_transcript:
            return frozenset(), tuple(gap + label for label in _LABELS for gap in ("\n\n", "\n"))
        closing = self._trial("uau")[-2].rstrip() if self._takes("uau") else ""
        pieces = self.pieces(closing.lstrip())
        if pieces and isinstance(pieces[0], int):
            return frozenset({pieces[0]}), ()
        if tag := TAG.match(closing, len(closing) - len(closing.lstrip())):
            closing = closing[: tag.end()]  # the next speaker's label is not the model's to write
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
