"""A model whose words are given in advance. Only its logits are fake."""

import re
import time
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from tuichat.decoding import sequence as decoding
from tuichat.decoding.prompt.call_format import OUR_FORM
from tuichat.decoding.prompt.marks import Marks
from tuichat.engines.base import Feed, Logits
from tuichat.engines.cache import Slot
from tuichat.language.errors import ModelError
from tuichat.language.generation import Fill, FillEvent, Message, Prompt
from tuichat.language.images import Picture
from tuichat.language.request import Request
from tuichat.masks.matcher import Matcher
from tuichat.models.local import LocalModel
from tuichat.testing.logits import ScriptedLogits, Target
from tuichat.testing.order import TextOrder
from tuichat.testing.toy import CHATML, ToyEngine
from tuichat.threads import Job

ScriptedText = str | Sequence[str | bytes]

_WORD = re.compile(r" ?[^\W\d]+|.", re.DOTALL)


@dataclass(frozen=True)
class _OpenHole:
    """A hole that is being filled. Offsets are in bytes of the engine's whole input."""

    request: Request | None  # None while options are scored
    marks: Marks
    turn: int  # where the model's turn starts
    direct: bytes  # what stands between that and its message, if it does not think
    opening: bytes
    target: Target
    thought: list[bytes] | None  # None where there can be none
    logits: ScriptedLogits


class _ScriptedEngine(ToyEngine):
    """Its logits depend on the slot, since two holes with one prompt may have different texts."""

    predict_for: Callable[[bytearray, Slot], Logits]
    delay: float

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        if self.delay:
            time.sleep(self.delay * max(feed.rows for feed in feeds))
        return super()._forward(feeds)

    def _logits_after(self, text: bytearray, slot: Slot) -> Logits:
        return self.predict_for(text, slot)


class ScriptedModel(LocalModel):
    """Writes, for each hole, the next text given under its name, and the last again when they run out.

    A word of those texts is one token, as is each item of a text that is given as a list. All other text
    costs a token a byte. `template` is a chat template's Jinja source, or None for a base model; if it has
    marks for a thought, the model thinks `thought`. Each token takes `delay` seconds. If it `sees`,
    it reads a picture as a short text that has its hash.
    """

    def __init__(
        self,
        script: Mapping[str, str | Sequence[ScriptedText]],
        *,
        name: str = "scripted",
        context: int = 32768,
        template: str | None = CHATML,
        thought: str = "",
        delay: float = 0,
        sees: bool = True,
    ) -> None:
        self.requests: list[Request] = []  # of every fill
        self.prompts: list[Prompt] = []  # of every fill and distribution
        self._script = {
            hole: [_pieces(text) for text in ([texts] if isinstance(texts, str) else texts)]
            for hole, texts in script.items()
        }
        self._order = TextOrder()
        self._thought = _pieces(thought)
        self._holes: WeakKeyDictionary[Job, _OpenHole] = WeakKeyDictionary()
        words = [piece for texts in self._script.values() for text in texts for piece in text]
        engine = self._toy = _ScriptedEngine(None, words + self._thought, template=template, context=context)
        engine.predict_for, engine.delay = self._predict, delay
        super().__init__(engine, name, speculates=False)
        self.info = replace(self.info, sees=sees)
        self._decoder.prompter.call_format = OUR_FORM  # its calls are given in tuichat's form

    @property
    def forward_passes(self) -> int:
        return self.engine.forward_passes

    def fill(self, request: Request) -> AsyncGenerator[FillEvent]:
        events = super().fill(request)
        return self._order.in_order(request, events) if request.places else events

    def _fill(self, request: Request, sequence: decoding.Sequence) -> decoding.Reads[Fill]:
        self.requests.append(request)
        self._holes[sequence.job] = self._open(request.prompt, request.name, request)
        return (yield from super()._fill(replace(request, prompt=_as_text(request.prompt)), sequence))

    def _score(
        self, prompt: Prompt, name: str, options: Collection[str], sequence: decoding.Sequence
    ) -> decoding.Reads[Fill]:
        self._holes[sequence.job] = self._open(prompt, name, None)
        return (yield from super()._score(_as_text(prompt), name, options, sequence))

    async def count(self, prompt: Prompt) -> int:
        return await super().count(_as_text(prompt))

    async def read_ahead(self, prompt: Prompt) -> None:
        await super().read_ahead(_as_text(prompt))

    def _open(self, prompt: Prompt, name: str, request: Request | None) -> _OpenHole:
        self.prompts.append(prompt)
        texts = self._script.get(name)
        if not texts:
            known = ", ".join(map(repr, self._script)) or "none"
            raise ModelError(
                f"The scripted model has no text for the hole {name!r}. It has texts for: {known}"
            )
        text = texts[min(self._order.next(name, request), len(texts) - 1)]
        prompter = self._decoder.prompter
        marked = prompter.render(_as_text(prompt))
        marks, thought = marked.marks, self._thought if marked.marks.is_shown else []
        own = re.match(
            rf"(?s){re.escape(marks.start.strip())}(.*?){re.escape(marks.closer)}\s*".encode(),
            b"".join(text),
        )
        if own and not marked.opening:  # the text starts with a thought of its own
            thought, text = _pieces(own[1].decode()), _pieces(own.string[own.end() :].decode())
        encoded = prompter.encode(marked, None)
        opening = encoded.healable.encode()
        turn = len(prompter.encode_cue(marked).text.encode())
        is_begun = request is None or (marked.opening and not (request.must_think or prompt.thought))
        return _OpenHole(
            request,
            marks,
            turn,
            encoded.text.encode()[turn:].removesuffix(opening),
            opening,
            Target([opening, *text]),
            thought if prompt.thought or not is_begun else None,
            ScriptedLogits(self._toy),
        )

    def _predict(self, read: bytearray, slot: Slot) -> Logits:
        hole = next(self._holes[one.job] for one in self._scheduler.running if one.slot is slot)
        turn, ending = bytes(read[hole.turn :]), partial(self._ending, hole)
        start, end = hole.marks.start.encode(), hole.marks.end.lstrip().rstrip(" ").encode()
        if hole.thought is not None and not (hole.direct and turn.startswith(hole.direct)):
            if turn.startswith(start.rstrip()):
                thought, is_closed, answer = turn[len(start.rstrip()) :].partition(end)
                if is_closed:
                    return hole.logits.logits(hole.target, answer, ending)
                whole = Target([start[len(start.rstrip()) :], *hole.thought])
                return hole.logits.logits(whole, thought, lambda written: [])
            if hole.thought and start.startswith(turn):
                rest = self._decoder.prompter.template.pieces(start[len(turn) :].decode())
                return hole.logits.only(self.engine.tokenize(rest)[0])
        return hole.logits.logits(hole.target, turn[len(hole.direct) :], ending)

    def _ending(self, hole: _OpenHole, written: bytes) -> list[bytes]:
        request, vocabulary = hole.request, self.engine.vocabulary
        if request is None:
            return []
        matcher = Matcher(vocabulary, request.shape.constraint, stop=request.stop, stop_at=request.stop_at)
        for byte in written[len(hole.opening) :]:
            if matcher.allows(byte):  # or it is part of a spelling of the model's own
                matcher.consume(byte)
        return [vocabulary.tokens[token] for token in matcher.ending(request.max_tokens) or ()]


def _as_text(prompt: Prompt) -> Prompt:
    def read(message: Message) -> Message:
        parts = (f"[picture {one.digest}]" if isinstance(one, Picture) else one for one in message.parts)
        return Message(message.role, parts, message.thought)

    return replace(prompt, messages=tuple(map(read, prompt.messages))) if prompt.images else prompt


def _pieces(text: ScriptedText) -> list[bytes]:
    pieces = _WORD.findall(text) if isinstance(text, str) else text
    return [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
