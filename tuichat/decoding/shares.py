"""How the model's odds at one token divide among the options of a choice. It takes no forward pass.

A token counts if the mask would allow it, or if it begins the option's next word in another case or after a
space. An option that begins a longer one gets every token that does not lead on, as in `scoring.py`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np

from tuichat.decoding.context import Draw
from tuichat.decoding.sampler import log_total
from tuichat.engines.base import Logits
from tuichat.language.generation import Share
from tuichat.language.shapes.spellings import WRAPPERS
from tuichat.masks.errors import MaskError
from tuichat.masks.vocabulary import Vocabulary

_LEAD = b" \n" + WRAPPERS.encode("ascii", "ignore")
_WORD = re.compile(rb"[ _-]?[A-Za-z0-9\x80-\xff]+")
_SPACES = bytes.maketrans(b"_-", b"  ")


class Shares:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._next_tokens = lru_cache(maxsize=4096)(self._find_next_tokens)

    def along(
        self, options: Mapping[str, str], healed: bytes, before: list[int], draws: list[Draw]
    ) -> Iterator[tuple[Share, ...]]:
        """At each of `draws`. `options` is as in `Shape`, and `before` is the hole's earlier tokens."""
        written = b"".join(self._vocabulary.tokens[token] for token in before)
        for draw in draws:
            yield self._at(options, healed, written, *draw)
            written += self._vocabulary.tokens[draw.token]

    def _at(
        self, options: Mapping[str, str], healed: bytes, written: bytes, token: int, logits: Logits
    ) -> tuple[Share, ...]:
        owed, value = healed[len(written) :], written[len(healed) :]
        rests = _rests(options, value)
        leads: dict[int, set[str]] = defaultdict(set)
        sure = {token}
        for spelling, rest in rests.items():
            for other, is_sure in self._next_tokens(owed, rest, not value):
                leads[other].add(options[spelling])
                sure.update([other] * is_sure)
        if token not in self._vocabulary.special:
            after = (written + self._vocabulary.tokens[token])[len(healed) :]
            if onward := _rests(options, after):
                leads[token] = {options[spelling] for spelling in onward}
        whole = {options[spelling] for spelling, rest in rests.items() if not rest}
        if token not in leads and not whole:
            return ()
        groups: dict[tuple[frozenset[str], bool, bool], list[float]] = defaultdict(list)
        for other, reached in leads.items():
            groups[frozenset(reached), other == token, other in sure].append(logits.item(other))
        if whole:
            groups[frozenset(whole), token not in leads, True].append(
                log_total(np.delete(logits, list(leads)))
            )
        weights = {group: np.logaddexp.reduce(values) for group, values in groups.items()}
        total = np.logaddexp.reduce(list(weights.values()))
        return tuple(
            Share(tuple(sorted(reached)), float(np.exp(weight - total)), taken, is_sure)
            for (reached, taken, is_sure), weight in weights.items()
        )

    def _find_next_tokens(self, owed: bytes, rest: bytes, is_first: bool) -> list[tuple[int, bool]]:
        """Those that lead on into `rest`, each with whether it is sure to: " The" may not become " Theft"."""
        pieces = self._vocabulary.tokens
        tokens = [
            (one, True) for one in self._vocabulary.starts_of(owed + rest) if len(pieces[one]) > len(owed)
        ]
        word = found[0] if (found := _WORD.match(rest)) else b""
        cases = {word, word.lower(), word.title(), word.upper()} - {b""}
        for text in {owed + gap + case for case in cases for gap in (b"", b" " * is_first)}:
            with suppress(MaskError):
                first = self._vocabulary.tokenize(text)[0]
                if len(start := pieces[first]) > len(owed) and start.strip():
                    tokens.append((first, start == text))
        return tokens


def _rests(options: Mapping[str, str], value: bytes) -> dict[str, bytes]:
    """What is left to write of each spelling that `value` may begin."""
    spellings = {text: text.encode() for text in options}
    alike = Counter(map(_folded, spellings.values()))
    start, rests = _folded(value), {}
    for text, data in spellings.items():
        if data.startswith(value):
            rests[text] = data[len(value) :]
        elif alike[folded := _folded(data)] == 1 and folded.startswith(start):
            rests[text] = data.lstrip(_LEAD)[len(start) :]
    return rests


def _folded(data: bytes) -> bytes:
    return data.lstrip(_LEAD).lower().translate(_SPACES)
