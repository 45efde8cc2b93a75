"""An engine with a real tokenizer and cache, and no weights: a function gives its logits."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tuichat.engines.base import Engine, Feed, Logits
from tuichat.engines.cache import CacheFull, KVCache, Slot
from tuichat.masks.vocabulary import Vocabulary

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BOS, EOS = "<s>", "</s>"

_CONTROL = re.compile(r"<\|\w+\|>|</?think>|\[/?INST\]|<\w+_of_turn>")


class ToyEngine(Engine):
    """Its tokens are the 256 bytes, the given `words`, and `controls`: by default, those in its template."""

    name = "scripted"
    device = "cpu"
    cache: "_TextCache"

    def __init__(
        self,
        predict: Callable[[bytearray], Logits] | None,
        words: Iterable[bytes] = (),
        *,
        template: str | None = CHATML,
        controls: Iterable[str] | None = None,
        context: int = 32768,
        bos: bool = False,
        can_truncate: bool = True,
    ) -> None:
        super().__init__()
        plain = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *filter(None, words)]))
        found = _CONTROL.findall(template or "") if controls is None else controls
        controls = list(dict.fromkeys([BOS, EOS, *found]))
        self.ids = {word: token for token, word in enumerate(plain)}
        self.longest = max(map(len, plain))
        self.context = context
        self.chat_template = template
        self.template_variables = {"bos_token": BOS, "eos_token": EOS}
        self.control_tokens = {text: token for token, text in enumerate(controls, len(plain))}
        self.bos = self.control_tokens[BOS] if bos else None
        self.vocabulary = Vocabulary(
            plain + [text.encode() for text in controls],
            frozenset(self.control_tokens.values()),
            [self.control_tokens[EOS]],
            _longest_first(self.ids),
        )
        self._predict = predict
        self.can_truncate = can_truncate
        self.cache = _TextCache(self.vocabulary, can_truncate)

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return [
            token
            for piece in pieces
            for token in (self.vocabulary.encode(piece) if isinstance(piece, str) else [piece])
        ]

    def _forward(self, feeds: Sequence[Feed]) -> list[Logits]:
        if sum(len(feed.slot.tokens) + len(feed.tokens) for feed in feeds) > self.context:
            raise CacheFull
        return [self._read(feed) for feed in feeds]

    def _read(self, feed: Feed) -> Logits:
        slot, tokens, rows = feed
        text = self.cache.texts.setdefault(slot, bytearray())
        text += self.cache.text_of(tokens[: len(tokens) - rows])
        logits = np.empty((rows, self.vocabulary.size), np.float32)
        for row, token in enumerate(tokens[len(tokens) - rows :]):
            text += self.vocabulary.tokens[token]
            logits[row] = self._logits_after(text, slot)
        return logits

    def _logits_after(self, text: bytearray, slot: Slot) -> Logits:
        return self._predict(text) if self._predict else np.zeros(self.vocabulary.size, np.float32)


class _TextCache(KVCache):
    """A slot's state is the text that its tokens spell."""

    def __init__(self, vocabulary: Vocabulary, can_truncate: bool) -> None:
        self.texts: dict[Slot, bytearray] = {}
        self._pieces = vocabulary.tokens
        self._can_truncate = can_truncate

    def text_of(self, tokens: list[int]) -> bytes:
        return b"".join(map(self._pieces.__getitem__, tokens))

    def shortest(self, slot: Slot) -> int:
        return 0 if self._can_truncate else len(slot.tokens)

    def copy(self, source: Slot, target: Slot) -> None:
        self.texts[target] = self.texts[source].copy()

    def cut(self, slot: Slot, length: int, state: bytes | None) -> bool:
        text = self.texts[slot]
        text[:] = text[: len(text) - len(self.text_of(slot.tokens[length:]))] if state is None else state
        return True

    def save(self, slot: Slot) -> tuple[bytes, int]:
        return bytes(self.texts[slot]), len(self.texts[slot])

    def drop(self, slot: Slot) -> None:
        self.texts.pop(slot, None)


def _longest_first(ids: dict[bytes, int]) -> Callable[[str], list[int]]:
    starts = {word[:length] for word in ids for length in range(1, len(word) + 1)}

    def encode(text: str) -> list[int]:
        data, tokens, start = text.encode(), [], 0
        while start < len(data):
            end = reach = start + 1
            while reach < len(data) and data[start : reach + 1] in starts:
                reach += 1
                if data[start:reach] in ids:
                    end = reach
            tokens.append(ids[data[start:end]])
            start = end
        return tokens

    return encode
