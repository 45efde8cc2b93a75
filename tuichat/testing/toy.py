"""An engine with a real tokenizer and cache, and no weights: a function gives its logits."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tuichat.engines.base import Engine, Logits
from tuichat.masks.vocabulary import Vocabulary

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BOS, EOS = "<s>", "</s>"

_CONTROL = re.compile(r"<\|\w+\|>|</?think>|\[/?INST\]|<\w+_of_turn>")


class ToyEngine(Engine):
    """Its tokens are the 256 bytes, the given `words`, and the control tokens in its template."""

    name = "scripted"
    device = "cpu"

    def __init__(
        self,
        predict: Callable[[bytearray], Logits],
        words: Iterable[bytes] = (),
        *,
        template: str | None = CHATML,
        context: int = 32768,
        bos: bool = False,
    ) -> None:
        super().__init__()
        plain = list(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *filter(None, words)]))
        controls = list(dict.fromkeys([BOS, EOS, *_CONTROL.findall(template or "")]))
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
        self._text = bytearray()  # what the cached tokens spell

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return [
            token
            for piece in pieces
            for token in (self.vocabulary.encode(piece) if isinstance(piece, str) else [piece])
        ]

    def close(self) -> None:
        self.cached, self._text = [], bytearray()

    def _forward(self, tokens: list[int], rows: int) -> Logits:
        self._text += self._spell(tokens[: len(tokens) - rows])
        logits = np.empty((rows, self.vocabulary.size), np.float32)
        for row, token in enumerate(tokens[len(tokens) - rows :]):
            self._text += self.vocabulary.tokens[token]
            logits[row] = self._predict(self._text)
        return logits

    def _rewind(self, keep: int) -> int:
        if not keep or not self.rewinds:
            self._text.clear()
            return 0
        del self._text[len(self._text) - len(self._spell(self.cached[keep:])) :]
        return keep

    def _spell(self, tokens: list[int]) -> bytes:
        return b"".join(map(self.vocabulary.tokens.__getitem__, tokens))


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
