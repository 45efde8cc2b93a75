"""Models with made-up logits, for testing the token loop."""

import asyncio
import threading
import zlib
from contextlib import aclosing
from datetime import datetime

import numpy as np

from tuichat.language.generation import Message, Prompt, Sampling, Span
from tuichat.language.request import Request
from tuichat.language.shapes import as_shape
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

END = "</s>"
GREEDY = Sampling(temperature=0)
ROLES = {"s": "system", "u": "user", "a": "assistant"}


def prompt_of(*messages, opening="", **fields):
    """Each message is written as "u:Hello"."""
    return Prompt(
        tuple(Message(ROLES[text[0]], text[2:]) for text in messages),
        opening,
        datetime(2031, 5, 17),
        **fields,
    )


def request_for(shape=str, *, opening="", prompt=None, name="x", sampling=GREEDY, **options):
    return Request(prompt or prompt_of("u:Hi", opening=opening), name, as_shape(shape), sampling, **options)


async def filled(model, request, on_span=lambda span: None):
    async with aclosing(model.fill(request)) as events:
        async for event in events:
            if isinstance(event, Span):
                on_span(event)
    return event


async def fill(model, shape=str, **options):
    """Fills a hole, and checks what holds for every fill: the spans, streamed or kept, join to the value."""
    streamed = []
    result = await filled(model, request_for(shape, **options), streamed.append)
    for spans in (streamed, result.spans):
        assert "".join(span.text for span in spans if span.kind != "thought") == result.text
    return result


def last_read(model):
    """The tokens of the sequence that finished last."""
    return next(reversed(model._scheduler.cache.idle)).tokens


def turn_of(read):
    return bytes(read).rpartition(b"assistant\n")[2]


def table_model(table, words=(), default=None, **options):
    """`table` maps the model's turn so far to the probabilities of its next tokens. Elsewhere it ends, or
    has the `default` ones."""

    def predict(read):
        logits = np.full(engine.vocabulary.size, -40, np.float32)
        for word, probability in table.get(
            turn_of(read).decode(errors="replace"), default or {END: 1}
        ).items():
            logits[engine.control_tokens.get(word) or engine.ids[word.encode()]] = np.log(probability)
        return logits

    listed = [word for row in (*table.values(), default or {}) for word in row if not word.startswith("<")]
    engine = ToyEngine(predict, [word.encode() for word in (*listed, *words)], **options)
    return LocalModel(engine, "table")


def random_model(words=(), *, spread=3, speculates=True, memory=None, end_bonus=0, **options):
    """Its logits are a random function of the text, or of its last `memory` bytes, which makes it loop."""

    def predict(read):
        row = zlib.crc32(read[-memory:] if memory else read) % len(rows)
        return rows[row]

    engine = ToyEngine(
        predict, [word.encode() if isinstance(word, str) else word for word in words], **options
    )
    rows = np.random.default_rng(0).normal(0, spread, (4099, engine.vocabulary.size)).astype(np.float32)
    rows[:, 256 : len(engine.ids)] += spread
    rows[:, engine.control_tokens[END]] += end_bonus
    return LocalModel(engine, "random", speculates=speculates)


class Gate:
    """Holds each forward pass of a model until the test lets it through."""

    def __init__(self, model):
        self._arrived, self._passes = threading.Semaphore(0), threading.Semaphore(0)
        forward = model.engine._forward

        def held(feeds):
            self._arrived.release()
            self._passes.acquire()
            return forward(feeds)

        model.engine._forward = held

    async def arrival(self):
        await asyncio.to_thread(self._arrived.acquire)

    def let_through(self, passes=10_000):
        self._passes.release(passes)


async def start(coroutine):
    """A task that has handed its job to the engine's thread."""
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task
