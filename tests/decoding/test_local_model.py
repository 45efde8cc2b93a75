"""The engine's thread: queueing, cancelling, giving way and closing."""

import asyncio
import gc
import threading

import pytest

from tests.support.toy_models import Gate, fill, filled, prompt_of, random_model, request_for, start
from tuichat.language.errors import ModelError
from tuichat.testing import ScriptedModel

LONG = prompt_of("u:" + "many words " * 550)


async def test_stopping_a_long_prompt_returns_at_once_and_the_next_turn_equals_a_fresh_run():
    model = random_model()
    assert await model.count(LONG) > 6000
    gate = Gate(model)
    reading = await start(fill(model, prompt=LONG))
    await gate.arrival()
    reading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reading
    gate.let_through()
    short = prompt_of("u:many words, but fewer")
    result = await fill(model, prompt=short, max_tokens=20)
    assert model.engine.evaluated_tokens - result.usage.evaluated_tokens == model.engine.batch
    assert result.text == (await fill(random_model(), prompt=short, max_tokens=20)).text


async def test_no_span_arrives_after_a_cancel():
    model, spans = ScriptedModel({"x": "on and " * 400}), []

    def on_span(span):
        spans.append(span)
        filling.cancel()

    filling = await start(filled(model, request_for(), on_span))
    with pytest.raises(asyncio.CancelledError):
        await filling
    count = len(spans)
    await fill(model, max_tokens=1)
    assert len(spans) == count


async def test_conversations_never_mix():
    prompts = [prompt_of(f"u:Chat {index}") for index in range(8)]
    model = random_model()
    together = await asyncio.gather(*(fill(model, prompt=prompt, max_tokens=10) for prompt in prompts))
    alone = [await fill(model, prompt=prompt, max_tokens=10) for prompt in reversed(prompts)]
    assert [result.text for result in together] == [result.text for result in reversed(alone)]


async def test_a_call_that_is_cancelled_in_the_queue_never_runs():
    model = ScriptedModel({"x": "Hi"})
    gate = Gate(model)
    first = await start(fill(model))
    await gate.arrival()
    second = await start(fill(model))
    second.cancel()
    await asyncio.wait([second])
    gate.let_through()
    await first
    await model.close()
    assert len(model.requests) == 1


async def test_counting_waits_for_one_batch_at_most():
    model = random_model()
    gate = Gate(model)
    reading = await start(fill(model, prompt=LONG, max_tokens=5))
    await gate.arrival()
    counting = await start(model.count(prompt_of("u:Hi")))
    gate.let_through(1)
    assert await counting == await random_model().count(prompt_of("u:Hi"))
    gate.let_through()
    assert (await reading).text == (await fill(random_model(), prompt=LONG, max_tokens=5)).text


async def test_reading_ahead_gives_way_to_a_real_call_after_one_small_batch():
    model = random_model()
    gate = Gate(model)
    ahead = await start(model.read_ahead(LONG))
    await gate.arrival()
    filling = await start(fill(model, max_tokens=1))
    gate.let_through()
    await ahead
    usage = (await filling).usage
    assert model.engine.evaluated_tokens - usage.evaluated_tokens == 8


async def test_closing_waits_for_the_pass_then_frees_the_engine_and_refuses_calls():
    model = random_model()
    gate, freed = Gate(model), []
    model.engine.close = lambda: freed.append(model.engine.forward_passes)
    running, queued = await start(fill(model, prompt=LONG)), await start(fill(model))
    await gate.arrival()
    closing = await start(model.close())
    gate.let_through()
    for call in (running, queued, fill(model), model.count(LONG)):
        with pytest.raises(ModelError, match="closed"):
            await call
    await closing
    await model.close()
    assert freed == [1]


async def test_an_engines_failure_reaches_the_caller_and_the_model_goes_on(monkeypatch):
    model = ScriptedModel({"x": "Hi"})

    def fail(feeds):
        raise ModelError("Out of memory")

    with monkeypatch.context() as patch, pytest.raises(ModelError, match="Out of memory"):
        patch.setattr(model.engine, "_forward", fail)
        await fill(model)
    assert (await fill(model)).text == "Hi"


def test_it_serves_one_event_loop_after_another_and_leaves_no_thread_when_dropped():
    before = set(threading.enumerate())
    model = ScriptedModel({"x": ["One", "Two"]})
    (thread,) = set(threading.enumerate()) - before
    assert [asyncio.run(fill(model)).text for _ in range(2)] == ["One", "Two"]
    del model
    for _ in range(20):  # the thread may still be leaving its last job
        gc.collect()
        thread.join(0.1)
        if not thread.is_alive():
            break
    assert not thread.is_alive()
