"""Turns a model's own tokenizer into one that is safe to give anybody's text.

Invariants: text never yields a control token. Otherwise `tokenize` gives what the model's tokenizer gives
for the pieces written as one string. The bytes of the tokens from `encode` join to exactly its text.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from tuichat.language.errors import ModelError
from tuichat.masks.vocabulary import Vocabulary
from tuichat.text import as_text

# Written before a text, it takes SentencePiece's dummy space upon itself, and merges with nothing.
_SHIELD = "\x02"
_MARKER = re.compile(r"[^\w\s].*\w.*[^\w\s]|<\|.+\|>")
# Gemma has a token for each of these, and means the plain tag by it.
_HTML = re.compile(
    r"</?(a|b|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|s|span|strong|sub|sup"
    r"|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)


def is_marker(text: str, template: str | None) -> bool:
    """Whether an added token that is not flagged as special, such as <think>, is still for templates."""
    return bool(_MARKER.fullmatch(text)) and (not _HTML.fullmatch(text) or text in (template or ""))


@dataclass(frozen=True)
class Tokenizer:
    native: Callable[[str], list[int]]  # may add a dummy space, and may match control tokens
    tokens: Sequence[bytes]  # one for each logit; empty for padding
    control: Mapping[str, int]
    end: Sequence[int]
    space_after_control: bool = True  # the dummy space, if any, is added after each control token too
    strips_left: Collection[int] = ()  # control tokens that swallow the whitespace before them
    strips_right: Collection[int] = ()

    @cached_property
    def special(self) -> frozenset[int]:
        padding = (token for token, data in enumerate(self.tokens) if not data)
        return frozenset((*self.control.values(), *self.end, *padding))

    def vocabulary(self) -> Vocabulary:
        if not self.end:
            raise ModelError("This model names no end token, so it cannot chat. Choose another with -m.")
        return Vocabulary(self.tokens, self.special, self.end, self.encode)

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        joined = _joined(pieces)
        tokens: list[int] = []
        for index, piece in enumerate(joined):
            if isinstance(piece, int):
                tokens.append(piece)
                continue
            if index and joined[index - 1] in self.strips_right:
                piece = piece.lstrip()
            if index + 1 < len(joined) and joined[index + 1] in self.strips_left:
                piece = piece.rstrip()
            tokens += self._plain(piece, spaced=not index or self.space_after_control)
        return tokens

    def encode(self, text: str) -> list[int]:
        tokens = self._plain(text, spaced=False)
        data = text.encode(errors="replace")
        # A normaliser may have changed the text, which is fine for a prompt but not for a forced value.
        return tokens if b"".join(self.tokens[token] for token in tokens) == data else self._spell(data)

    def _plain(self, text: str, spaced: bool) -> list[int]:
        text = as_text(text)
        tokens = self._run(text, spaced)
        if self.special.isdisjoint(tokens):
            return tokens
        # The tokenizer matched a control token's text, so it is shown that text in two halves.
        matched = (self.tokens[token].decode(errors="replace") for token in self.special.intersection(tokens))
        cuts = {found.end() - 1 for name in matched if name for found in re.finditer(re.escape(name), text)}
        return [
            safe
            for start, stop in pairwise(sorted({0, *cuts, len(text)}))
            for token in self._run(text[start:stop], spaced and not start)
            for safe in (self._spell(self.tokens[token]) if token in self.special else (token,))
        ]

    def _run(self, text: str, spaced: bool) -> list[int]:
        if not text:
            return []
        if spaced or not self._shield:
            return self.native(text)
        return self.native(_SHIELD + text)[self._shield :]

    @cached_property
    def _shield(self) -> int:
        """How many tokens the shield and the dummy space take; 0 where no such space is added."""
        adds_space = self.tokens[self.native("a")[0]].startswith(b" ")
        return len(self.native(_SHIELD)) if adds_space else 0

    def _spell(self, data: bytes) -> list[int]:
        """`data` in ordinary tokens, longest first. A byte that no token holds is left out."""
        tokens, start = [], 0
        while start < len(data):
            stop = min(len(data), start + 32)
            while stop > start and data[start:stop] not in self._ordinary:
                stop -= 1
            if stop > start:
                tokens.append(self._ordinary[data[start:stop]])
            start = max(stop, start + 1)
        return tokens

    @cached_property
    def _ordinary(self) -> dict[bytes, int]:
        return {data: token for token, data in enumerate(self.tokens) if token not in self.special}


def _joined(pieces: Sequence[str | int]) -> list[str | int]:
    joined: list[str | int] = []
    for is_text, run in groupby((piece for piece in pieces if piece != ""), lambda p: isinstance(p, str)):
        parts = list(run)
        joined += ["".join(map(str, parts))] if is_text else parts
    return joined
