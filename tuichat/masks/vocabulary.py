"""A model's tokens, as the masks see them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from weakref import WeakMethod

import numpy as np
from llguidance import LLTokenizer
from numpy.typing import NDArray

from tuichat.masks import guidance
from tuichat.masks.errors import MaskError
from tuichat.masks.rules import Grammar


class Vocabulary:
    """`special` tokens are never allowed by a mask, except the `end` ones where the text may end.

    `encode` tokenizes a continuation as plain text: no BOS, no dummy space, no control tokens.
    """

    def __init__(
        self,
        tokens: Sequence[bytes],
        special: Collection[int],
        end: Sequence[int],
        encode: Callable[[str], list[int]],
    ) -> None:
        self.tokens = tokens
        self.special = special
        self.end = end
        self.encode = encode
        self.size = len(tokens)
        self._prototypes = lru_cache(maxsize=32)(self._prototype)
        self._tagged: dict[tuple[str, ...], Vocabulary] = {}

    def with_tags(self, tags: tuple[str, ...]) -> "Vocabulary":
        """The same tokens, of which the special ones that spell one of `tags` count as plain."""
        if tags and tags not in self._tagged:
            names = {self.tokens[token].decode(errors="replace"): token for token in self.special}
            ids, plain = {tag: names[tag] for tag in tags}, self.encode

            def encode(text: str) -> list[int]:
                parts = filter(None, re.split(f"({'|'.join(map(re.escape, tags))})", text))
                return [token for part in parts for token in ([ids[part]] if part in ids else plain(part))]

            self._tagged[tags] = Vocabulary(self.tokens, {*self.special} - {*ids.values()}, self.end, encode)
        return self._tagged.get(tags, self)

    def tokenize(self, data: bytes) -> list[int]:
        """Plain tokens that spell exactly `data`: the model's usual ones, wherever it is whole characters."""
        tokens = self._split(data)
        if any(token >= self.size for token in tokens):
            raise MaskError(f"the model has no tokens for {data.decode(errors='replace')!r}")
        return tokens

    def settled(self, data: bytes) -> list[int]:
        """The tokens of `data`, without a tail that could merge with what follows it."""
        return self._tokenizer.tokenize_partial(data)[0] if data else []

    def starting_with(self, data: bytes) -> NDArray[np.intp]:
        """The plain tokens whose text starts with `data`, in the order of their texts."""
        first = bisect_left(self._ordered, data, key=self.tokens.__getitem__)
        last = bisect_right(self._ordered, data, first, key=lambda token: self.tokens[token][: len(data)])
        return self._ordered[first:last]

    def starts_of(self, data: bytes) -> list[int]:
        """The plain tokens that `data` starts with."""
        tokens = (self._by_piece.get(data[:size], self.size) for size in range(1, min(len(data), 32) + 1))
        return [token for token in tokens if token < self.size]

    @cached_property
    def _ordered(self) -> NDArray[np.intp]:
        plain = (token for token in range(self.size) if token not in self.special)
        return np.array(sorted(plain, key=self.tokens.__getitem__))

    def guide(self, grammar: Grammar, healed: bytes) -> guidance.Guide:
        """Its tokens from `size` on are not the model's."""
        # A prompt's last token can be the tail of a character; a made-up start turns it into text.
        tail = len(healed) - len(healed.lstrip(bytes(range(0x80, 0xC0))))
        lead = b"\xf1\x80\x80"[: 4 - tail] if tail else b""
        guide = self._prototypes(grammar, (lead + healed).decode()).guide()
        if lead:
            guide.consume(self._longest_first(lead))
        return guide

    @property
    def guide_end(self) -> int:
        return len(self._pieces)

    def _prototype(self, grammar: Grammar, prefix: str) -> guidance.Prototype:
        return guidance.Prototype(self._tokenizer, grammar, prefix, uses=32)

    @cached_property
    def _pieces(self) -> list[bytes]:
        """Each token's text, and then the single bytes that the model lacks."""
        special = {*self.special, *self.end}
        pieces = [
            guidance.NEVER + b"%d" % token if token in special or not piece else piece
            for token, piece in enumerate(self.tokens)
        ]
        return pieces + sorted({bytes([byte]) for byte in range(256)}.difference(pieces))

    @cached_property
    def _by_piece(self) -> dict[bytes, int]:
        return {piece: token for token, piece in enumerate(self._pieces)}

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        # The garbage collector cannot see into Rust, so a strong reference from there would never be freed.
        split = WeakMethod(self._split)
        return guidance.make_tokenizer(self._pieces, lambda data: (split() or list)(data))

    def _split(self, data: bytes) -> list[int]:
        text = data.decode(errors="ignore")
        before, whole, after = data.partition(text.encode()) if text else (data, b"", b"")
        usual = self.encode(text) if whole else []
        if b"".join(self._pieces[token] for token in usual) != whole:  # a tokenizer may normalize
            usual = self._longest_first(whole)
        return [*self._longest_first(before), *usual, *self._longest_first(after)]

    def _longest_first(self, data: bytes) -> list[int]:
        tokens, at = [], 0
        while at < len(data):
            pieces = (data[at:end] for end in range(min(at + 32, len(data)), at, -1))
            piece = next(piece for piece in pieces if piece in self._by_piece)
            tokens.append(self._by_piece[piece])
            at += len(piece)
        return tokens
