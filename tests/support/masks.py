"""A small vocabulary, and ways to walk a mask without a model."""

from pathlib import Path

import numpy as np
import pytest

from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

SHARED = Path(__file__).parents[3] / "shared"
END, CONTROL, PADDING = 256, 257, 258
_WORDS = [
    " red",
    " blue",
    "red",
    "ST",
    "OP",
    "');",
    '": ',
    '": "',
    '"}',
    "name",
    "://",
    "é",
    "ing",
    " the",
    "10",
]
TOKENS = (
    [bytes([byte]) for byte in range(256)] + [b"<end>", b"<ctl>", b""] + [word.encode() for word in _WORDS]
)


def encode(text):
    data, tokens = text.encode(), []
    while data:
        longer = [token for token in range(PADDING + 1, len(TOKENS)) if data.startswith(TOKENS[token])]
        tokens.append(max(longer, key=lambda token: len(TOKENS[token]), default=data[0]))
        data = data[len(TOKENS[tokens[-1]]) :]
    return tokens


VOCABULARY = Vocabulary(TOKENS, {END, CONTROL}, [END], encode)


def spelt(tokens):
    return b"".join(TOKENS[token] for token in tokens)


def after(shape, written="", **options):
    matcher = Matcher(VOCABULARY, shape.constraint, **options)
    for byte in written.encode() if isinstance(written, str) else written:
        matcher.consume(byte)
    return matcher


def wander(matcher, random, steps):
    """Takes up to `steps` allowed tokens at random, mostly ASCII, and returns their bytes."""
    weights = np.ones(len(TOKENS))
    weights[128:256], weights[list(b'",}] ')], weights[END] = 0.1, 6, 0
    tokens = []
    while len(tokens) < steps and (chances := weights * matcher.allowed()).any():
        tokens += random.choices(range(len(TOKENS)), chances)
        matcher.consume(tokens[-1])
    return spelt(tokens)


def sample(shape, random, steps=30):
    """A text that the mask allows: a random start, and the ending that the matcher finds for it."""
    matcher = after(shape)
    start = wander(matcher, random, random.randrange(steps))
    ending = matcher.ending(5_000)
    assert ending is not None, f"no ending after {start!r} for {shape!r}"
    return (start + spelt(ending)).decode()


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    return SHARED / name
