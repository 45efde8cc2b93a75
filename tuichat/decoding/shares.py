"""How the model's odds at one token divide among the options of a choice. It takes no forward pass.

A token counts if the mask would allow it, or if it is the option's next whole word in another case or after a
space. An option that begins a longer one gets every token that does not lead on, as in `scoring.py`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np

from tuichat.decoding.sampler import log_total
from tuichat.engines.base import Logits
from tuichat.language.generation import Share
from tuichat.language.shapes.spellings import WRAPPERS
from tuichat.masks.vocabulary import Vocabulary

_LONGEST_TOKEN = 32  # bytes that are tried
_LEAD = b" \n" + WRAPPERS.encode("ascii", "ignore")
_WORD = re.compile(rb"[ _-]?[A-Za-z0-9\x80-\xff]+")
_SPACES = bytes.maketrans(b"_-", b"  ")


def shares(
    options: Mapping[str, str],
    vocabulary: Vocabulary,
    healed: bytes,
    written: bytes,
    token: int,
    logits: Logits,
) -> tuple[Share, ...]:
    """`options` is as in `Shape`. `written` is the model's text before `token`, `healed` included."""
    owed, value = healed[len(written) :], written[len(healed) :]
    rests = _rests(options, value)
    leads: dict[int, set[str]] = defaultdict(set)
    for spelling, rest in rests.items():
        for text in _next_texts(rest, is_first=not value):
            if (other := _ids(vocabulary).get(owed + text)) is not None:
                leads[other].add(options[spelling])
    if token not in vocabulary.special:
        after = (written + vocabulary.tokens[token])[len(healed) :]
        if onward := _rests(options, after):
            leads[token] = {options[spelling] for spelling in onward}
    whole = {options[spelling] for spelling, rest in rests.items() if not rest}
    if token not in leads and not whole:
        return ()
    groups: dict[tuple[frozenset[str], bool], list[float]] = defaultdict(list)
    for other, reached in leads.items():
        groups[frozenset(reached), other == token].append(logits.item(other))
    if whole:
        groups[frozenset(whole), token not in leads].append(log_total(np.delete(logits, list(leads))))
    weights = {group: np.logaddexp.reduce(values) for group, values in groups.items()}
    total = np.logaddexp.reduce(list(weights.values()))
    return tuple(
        Share(tuple(sorted(reached)), float(np.exp(weight - total)), taken)
        for (reached, taken), weight in weights.items()
    )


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


def _next_texts(rest: bytes, is_first: bool) -> Iterator[bytes]:
    yield from (rest[:size] for size in range(1, min(len(rest), _LONGEST_TOKEN) + 1))
    if found := _WORD.match(rest):
        for word in (found[0], found[0].lower(), found[0].title(), found[0].upper()):
            yield from (word, b" " + word) if is_first else (word,)


@lru_cache(maxsize=2)
def _ids(vocabulary: Vocabulary) -> dict[bytes, int]:
    return {text: token for token, text in enumerate(vocabulary.tokens) if token not in vocabulary.special}
