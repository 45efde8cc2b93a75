"""A model whose words are given in advance. Only its logits are fake."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuichat.decoding.decoder import Emit
from tuichat.decoding.worker import Cancel
from tuichat.engines.base import Logits
from tuichat.language.errors import ModelError
from tuichat.language.generation import Fill, Prompt
from tuichat.language.request import Request
from tuichat.masks.matcher import Matcher
from tuichat.models.local import LocalModel
from tuichat.testing.logits import ScriptedLogits, Target
from tuichat.testing.toy import CHATML, ToyEngine

Text = str | Sequence[str | bytes]

_WORD = re.compile(r" ?[^\W\d]+|.", re.DOTALL)
_AFTER_THOUGHT = b"</think>\n\n"


@dataclass(frozen=True)
class _Current:
    """The hole that is being filled. Offsets are in bytes of the engine's whole input."""

    request: Request | None  # None while options are scored
    turn: int  # where the model's turn starts
    message: int  # where its message starts, if it does not think
    opening: bytes
    target: Target


class ScriptedModel(LocalModel):
    """Writes, for each hole, the next text given under its name, and the last again when they run out.

    A word of those texts is one token, as is each item of a text that is given as a list. All other text
    costs a token a byte. `template` is a chat template's Jinja source, or None for a base model; if it has
    `<think>`, the model thinks `thought`. Each token takes `delay` seconds.
    """

    def __init__(
        self,
        script: Mapping[str, str | Sequence[Text]],
        *,
        name: str = "scripted",
        context: int = 32768,
        template: str | None = CHATML,
        thought: str = "",
        delay: float = 0,
    ) -> None:
        self.requests: list[Request] = []  # of every fill
        self.prompts: list[Prompt] = []  # of every fill and distribution
        self._script = {
            hole: [_pieces(text) for text in ([texts] if isinstance(texts, str) else texts)]
            for hole, texts in script.items()
        }
        self._used: Counter[str] = Counter()
        self._thought = Target(_pieces(thought))
        self._delay = delay
        self._current: _Current
        words = [piece for texts in self._script.values() for text in texts for piece in text]
        engine = ToyEngine(self._predict, words + _pieces(thought), template=template, context=context)
        self._logits = ScriptedLogits(engine)
        super().__init__(engine, name, drafts=False)

    @property
    def forward_passes(self) -> int:
        return self.engine.forward_passes

    def _fill(self, request: Request, emit: Emit, cancelled: Cancel) -> Fill:
        self.requests.append(request)
        self._begin(request.prompt, request.name, request)
        return super()._fill(request, emit, cancelled)

    def _score(self, prompt: Prompt, name: str, options: Sequence[str], cancelled: Cancel) -> Fill:
        self._begin(prompt, name, None)
        return super()._score(prompt, name, options, cancelled)

    def _begin(self, prompt: Prompt, name: str, request: Request | None) -> None:
        self.prompts.append(prompt)
        texts = self._script.get(name)
        if not texts:
            known = ", ".join(map(repr, self._script)) or "none"
            raise ModelError(
                f"The scripted model has no text for the hole {name!r}. It has texts for: {known}"
            )
        text = texts[min(self._used[name], len(texts) - 1)]
        self._used[name] += 1
        prompter = self._decoder.prompter
        rendered = prompter.render(prompt)
        encoded = prompter.encode(rendered, None)
        opening = encoded.healable.encode()
        message = len(encoded.text.encode()) - len(opening)
        turn = len(prompter.encode_turn(rendered).text.encode()) if prompter.thinking else message
        self._current = _Current(request, turn, message, opening, Target([opening, *text]))
        self._logits.forget()

    def _predict(self, read: bytearray) -> Logits:
        if self._delay:
            time.sleep(self._delay)
        current, thinking = self._current, self._decoder.prompter.thinking
        turn = bytes(read[current.turn :])
        if thinking and _AFTER_THOUGHT in turn:
            return self._logits.logits(current.target, turn.partition(_AFTER_THOUGHT)[2], self._ending)
        if thinking and (
            thinking.opener is None or (self._thought.text and current.request and not current.opening)
        ):
            if thinking.opener is not None and not turn:
                return self._logits.only(thinking.opener)
            return self._logits.logits(self._thought, turn.removeprefix(b"<think>"), lambda written: [])
        return self._logits.logits(current.target, bytes(read[current.message :]), self._ending)

    def _ending(self, written: bytes) -> list[bytes]:
        request, vocabulary = self._current.request, self.engine.vocabulary
        if request is None:
            return []
        matcher = Matcher(vocabulary, request.shape.constraint, stop=request.stop, stop_at=request.stop_at)
        for byte in written[len(self._current.opening) :]:
            if matcher.allows(byte):  # or it is part of a spelling of the model's own
                matcher.consume(byte)
        return [vocabulary.tokens[token] for token in matcher.ending(request.max_tokens) or ()]


def _pieces(text: Text) -> list[bytes]:
    pieces = _WORD.findall(text) if isinstance(text, str) else text
    return [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
