"""Several calls at once. Each gets what it would get alone, in fewer passes and with no token read twice."""

import asyncio
import math
import re
import threading
from dataclasses import replace
from itertools import cycle
from random import Random

import pytest

from tests.decoding.test_speculation_and_cache import PASSAGE, reciting
from tests.support.templates import TEMPLATES
from tests.support.toy_models import (
    END,
    Gate,
    fill,
    last_read,
    prompt_of,
    random_model,
    request_for,
    start,
    table_model,
)
from tuichat import Chat
from tuichat.decoding import scheduler
from tuichat.decoding.inspector import Inspector
from tuichat.language.errors import ConstraintError, ModelError
from tuichat.language.generation import Sampling, Token
from tuichat.language.shapes import choice, regex, schema
from tuichat.models.local import LocalModel
from tuichat.testing import ScriptedModel

LETTERS = regex("[a-z]{40}")
RECORD = schema({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
both_kinds = pytest.mark.parametrize("can_truncate", [True, False], ids=["attention", "recurrent"])


def noise(seed, length):
    return "".join(Random(seed).choices("abcdefghij ", k=length))


def asking(seed, length=20):
    return prompt_of(f"u:{noise(seed, length)}")


async def together(model, *calls):
    """Starts the calls so that all have arrived by the second pass."""
    gate = Gate(model)
    tasks = [await start(call) for call in calls]
    gate.let_through()
    return await asyncio.gather(*tasks, return_exceptions=True)


def watch(model):
    """A list that gets, for each pass, how many tokens each sequence read."""
    passes, forward = [], model.engine._forward
    model.engine._forward = lambda feeds: (
        passes.append([len(feed.tokens) for feed in feeds]) or forward(feeds)
    )
    return passes


async def test_eight_calls_share_their_passes():
    model = random_model(speculates=False)
    results = await together(model, *(fill(model, LETTERS, prompt=asking(seed)) for seed in range(8)))
    assert model.concurrency == 8
    assert model.engine.forward_passes < 55
    assert sum(result.usage.evaluated_tokens for result in results) == model.engine.evaluated_tokens


@both_kinds
async def test_samples_of_one_prompt_read_it_once_and_differ_under_one_seed(can_truncate):
    model = random_model(spread=1, speculates=False, can_truncate=can_truncate)
    options = {"prompt": asking(0, 500), "sampling": Sampling(1, seed=7)}
    results = await together(model, *(fill(model, LETTERS, sample=sample, **options) for sample in range(8)))
    assert model.engine.evaluated_tokens == results[0].usage.prompt_tokens + 7 + 8 * 40
    assert len({result.text for result in results}) == 8
    assert (await fill(model, LETTERS, sample=5, **options)).text == results[5].text


async def test_a_long_prompt_does_not_stall_a_short_call_that_comes_later():
    model = random_model()
    long, short = await together(
        model, fill(model, LETTERS, prompt=asking(0, 6000)), fill(model, LETTERS, prompt=asking(1, 100))
    )
    assert short.usage.forward_passes < 50
    assert model.engine.forward_passes == long.usage.forward_passes


async def test_long_reads_take_passes_of_their_own_in_turn_with_the_writers():
    model = random_model(speculates=False)
    model.engine.long_read, passes, forward = 16, [], model.engine._forward
    model.engine._forward = lambda feeds: passes.append(feeds) or forward(feeds)
    prompts = [asking(0, 2), asking(1, 300), asking(2, 300)]
    results = await together(model, *(fill(model, LETTERS, prompt=prompt) for prompt in prompts))
    turns = [feeds[0] for feeds in passes[6:14] if len(feeds) == 1]
    assert [len(feed.tokens) for feed in turns] in ([1, 32] * 4, [32, 1] * 4)
    readers = [feed.slot for feed in turns if not feed.rows]
    assert readers[0] is readers[2] is not readers[1] is readers[3]
    for prompt, result in zip(prompts, results, strict=True):
        assert result.text == (await fill(random_model(), LETTERS, prompt=prompt)).text


@pytest.mark.parametrize("size", range(300, 316))
async def test_a_long_read_takes_its_odd_tokens_first_and_then_whole_tiles(size):
    model = random_model(speculates=False)
    model.engine.long_read, passes = 8, watch(model)
    result = await fill(model, LETTERS, prompt=asking(0, size))
    first, *later = [count for [count] in passes if count > 1]
    assert first + sum(later) == result.usage.prompt_tokens
    assert first > 24 and not any(count % 8 for count in later)


async def test_the_inspector_shows_the_same_when_its_work_overlaps_the_passes(monkeypatch):
    async def events(model, seed):
        request = request_for(regex("([ -O][P-~]){9}"), prompt=asking(seed), inspect=True)
        return [event async for event in model.fill(request)]

    model = random_model(speculates=False)
    expected = await together(model, *(events(model, seed) for seed in range(3)))
    monkeypatch.setattr(scheduler, "_LARGE_VOCABULARY", 0)
    monkeypatch.setattr(scheduler, "_SLOW_PASS", 0)
    threads, sampled = set(), Inspector.sampled
    monkeypatch.setattr(
        Inspector, "sampled", lambda *given: threads.add(threading.current_thread().name) or sampled(*given)
    )
    model = random_model(speculates=False)
    found = await together(model, *(events(model, seed) for seed in range(3)))
    assert "tuichat-chores_0" in threads
    for own, inline in zip(found, expected, strict=True):
        assert own[:-1] == inline[:-1]
        assert own[-1].tokens == inline[-1].tokens == tuple(one for one in own if isinstance(one, Token))
        for token, allowed in zip(own[-1].tokens[-18:], cycle(["[ -O]", "[P-~]"]), strict=False):
            assert all(one.forbidden != bool(re.fullmatch(allowed, one.text)) for one in token.alternatives)


async def test_stop_on_one_leaves_the_rest():
    model = random_model()
    gate = Gate(model)
    stopped, other = [await start(fill(model, LETTERS, prompt=asking(0, 200))) for _ in range(2)]
    gate.let_through(2)
    for _ in range(3):
        await gate.arrival()
    stopped.cancel()  # it was reading the prompt for both
    await asyncio.wait([stopped])
    gate.let_through()
    assert (await other).text == (await fill(random_model(), LETTERS, prompt=asking(0, 200))).text
    assert model.engine.evaluated_tokens - (await other).usage.evaluated_tokens == 3 * model.engine.batch


async def test_an_error_in_one_leaves_the_rest_though_it_spoils_their_pass():
    model = random_model()
    predict = model.engine._predict

    def fragile(text):
        if b"poison" in text:
            raise ModelError("Out of memory")
        return predict(text)

    model.engine._predict = fragile
    first, poisoned, unfinished, last = await together(
        model,
        fill(model, LETTERS, prompt=asking(1)),
        fill(model, LETTERS, prompt=prompt_of("u:poison")),
        fill(model, LETTERS, max_tokens=3),
        fill(model, LETTERS, prompt=asking(2)),
    )
    assert (type(poisoned), type(unfinished)) == (ModelError, ConstraintError)
    for seed, result in ((1, first), (2, last)):
        assert result.text == (await fill(random_model(), LETTERS, prompt=asking(seed))).text


@both_kinds
async def test_sequences_that_outgrow_the_context_together_each_get_all_of_it(can_truncate):
    model = reciting(PASSAGE, context=200, can_truncate=can_truncate)
    results = await together(model, *(fill(model, prompt=asking(seed, 10 * seed)) for seed in range(8)))
    for result in results:
        assert result.text == PASSAGE[: 200 - result.usage.prompt_tokens]
    assert model.engine.evaluated_tokens < 1.3 * 8 * 200


@both_kinds
async def test_four_chats_at_once_read_no_more_than_one_after_another(can_truncate):
    async def chat(model, seed):
        messages = [f"s:{noise(9, 300)}"]
        for turn in range(4):
            messages.append(f"u:{noise(10 * seed + turn, 30)}")
            reply = await fill(model, LETTERS, prompt=prompt_of(*messages, chat=str(seed)))
            messages.append(f"a:{reply.text}")
        return messages

    at_once, in_turn = (random_model(speculates=False, can_truncate=can_truncate) for _ in range(2))
    chats = await together(at_once, *(chat(at_once, seed) for seed in range(4)))
    assert chats == [await chat(in_turn, seed) for seed in range(4)]
    assert at_once.engine.evaluated_tokens <= in_turn.engine.evaluated_tokens


@both_kinds
async def test_side_questions_with_a_prompt_of_their_own_and_the_chat_keep_their_caches(can_truncate):
    model, messages, size = random_model(speculates=False, can_truncate=can_truncate), [], 0
    for turn in range(12):
        sides = [prompt_of(f"s:{noise(99, 300)}", f"u:{noise(4 * turn + one, 20)}") for one in range(4)]
        asides = await together(model, *(fill(model, choice("a", "b"), prompt=side) for side in sides))
        messages.append(f"u:{noise(turn, 30)}")
        reply = await fill(model, LETTERS, prompt=prompt_of(*messages))
        messages.append(f"a:{reply.text}")
        before, size = size, reply.usage.prompt_tokens + reply.usage.generated_tokens
        assert reply.usage.evaluated_tokens <= size - before
        assert not turn or max(aside.usage.evaluated_tokens for aside in asides) < 50


async def test_the_least_recently_used_prefix_goes_first_and_memory_stays_level():
    model = random_model(context=300)

    async def is_cached(seed):
        return (await fill(model, prompt=asking(seed, 150), max_tokens=1)).usage.evaluated_tokens < 10

    assert [await is_cached(seed) for seed in (0, 1, 2, 0, 3, 0, 2, 1)] == [0, 0, 0, 1, 0, 1, 1, 0]
    model = random_model()
    for seed in range(60):
        await is_cached(seed)
    assert len(model.engine.slots) == len(model.engine.cache.texts) == 24


async def test_chats_that_have_ended_leave_only_their_shared_prefix():
    model = random_model()
    for number in range(6):
        prompt = prompt_of(f"s:{noise(99, 100)}", f"u:{noise(number, 30)}")
        result = await fill(model, LETTERS, prompt=replace(prompt, chat=str(number)))
        model.forget(str(number))
        assert (result.usage.evaluated_tokens > 180) == (number == 0)
    assert len(model.engine.slots) == 1


async def test_speculation_backs_off_as_the_batch_fills():
    def widest(passes, size):
        return max(max(one) for one in passes[len(passes) // 2 :] if len(one) == size)

    for size, speculates in ((1, True), (8, False)):
        model = reciting(PASSAGE)
        passes = watch(model)
        await together(model, *(fill(model, prompt=prompt_of(f"u:{PASSAGE}")) for _ in range(size)))
        assert (widest(passes, size) > 1) is speculates


@both_kinds
async def test_the_options_of_a_distribution_are_read_side_by_side(can_truncate):
    options = [f"{letter}{noise(letter, 3)}" for letter in "abcdefghijklmnopqrstuvwx"]
    model, alone = (random_model(spread=0.3, can_truncate=can_truncate) for _ in range(2))
    alone.engine.sequences = 1
    result, expected = [
        await one.score(asking(0), "x", options) for one in (model, LocalModel(alone.engine, "x"))
    ]
    assert result.probabilities == pytest.approx(expected.probabilities)
    assert result.usage.evaluated_tokens == result.usage.prompt_tokens + 3 * len(options)
    assert result.usage.forward_passes == model.engine.forward_passes < expected.usage.forward_passes / 3


async def test_dropping_what_was_read_ahead_costs_a_recurrent_model_nothing():
    text = noise(0, 30)
    value = '{"s": "' + text + '", "n": 4'
    table = {value[:size]: {value[size]: 1} for size in range(len(value))}
    # "4," may go on as "4,500" or "4, 500", so the loop reads on to see.
    table |= {value: {",": 0.9, "}": 0.1}, value + ",": {" ": 1}}
    fields = {"s": {"type": "string"}, "n": {"type": "integer"}}
    shape = schema({"type": "object", "properties": fields, "required": ["s", "n"]} | {"maxProperties": 2})
    counts = []
    for can_truncate in (True, False):
        model = LocalModel(table_model(table, can_truncate=can_truncate).engine, "x", speculates=False)
        first = await fill(model, shape)
        assert last_read(model)[-3:] == list(b"4, ")
        later = await fill(model, choice("a", "b"), opening=f"{first.text};")
        counts.append((first.usage.evaluated_tokens, later.usage.evaluated_tokens))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("template", ["plain", "rewrites history", "opens a thought"])
async def test_turn_eight_of_triage_reads_about_as_much_on_a_recurrent_model(template):
    async def turn_eight(can_truncate):
        script = {"summary": "Cannot pay the bill\n", "category": "billing", "urgency": "low"}
        model = ScriptedModel(script, template=TEMPLATES[template])
        model.engine.can_truncate = model.engine.cache._can_truncate = can_truncate
        async with Chat("triage", model) as chat:
            for turn in range(8):
                before = model.engine.evaluated_tokens
                await chat.send(f"{turn} {noise(turn, 40)}")
        return model.engine.evaluated_tokens - before

    assert await turn_eight(False) <= 1.2 * await turn_eight(True)


@both_kinds
async def test_any_mix_of_calls_in_a_small_context_matches_each_call_alone(can_truncate):
    random, calls = Random(can_truncate), []
    for _ in range(30):
        text = noise(random.randrange(3), random.choice([5, 40, 90])) + noise(random.randrange(4), 20)
        shape = random.choice([str, int, LETTERS, RECORD, choice("yes", "no"), None])
        options = {"sampling": Sampling(random.choice([0, 1]), seed=1), "max_tokens": 50, "on_limit": "close"}
        calls.append((shape, prompt_of(f"u:{text}", chat=str(len(calls))), options))

    async def outcome(model, shape, prompt, options):
        if shape is None:
            return (await model.score(prompt, "x", ["abc", "abd", "bcd", "cd"])).probabilities
        result = await fill(model, shape, prompt=prompt, inspect=True, **options)
        return result.spans, result.ending, result.tokens

    model = random_model(context=200, can_truncate=can_truncate)
    results = await together(model, *(outcome(model, *call) for call in calls))
    alone = random_model(context=200, speculates=False)
    for call, result in zip(calls, results, strict=True):
        alone._scheduler.cache.clear()
        assert result == await outcome(alone, *call)


async def test_scripted_holes_with_one_prompt_each_get_their_own_text():
    model = ScriptedModel({"x": ["one two", "three", "four five six"]})
    results = await together(model, *(fill(model) for _ in range(3)))
    assert [result.text for result in results] == ["one two", "three", "four five six"]


async def test_a_scored_fill_sums_the_logprobs_of_what_the_model_chose():
    table = {"": {"a": 0.6, "b": 0.4}, "a": {"x": 0.7, END: 0.3}, "ax": {END: 0.9, "y": 0.1}}
    model = table_model(table)
    for shape, options, probability, count in (
        (str, {}, 0.6 * 0.7 * 0.9, 3),
        (str, {"max_tokens": 1}, 0.6, 1),
        (regex("[bc]-forced"), {}, 0.4, 1),
    ):
        result = await fill(model, shape, scored=True, **options)
        assert (math.exp(result.logprob), result.sampled) == (pytest.approx(probability), count)
    assert (await fill(model)).logprob is None
