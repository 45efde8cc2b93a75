"""Several sequences at once, on every engine and every kind of cache."""

import zlib
from contextlib import closing, suppress
from functools import partial
from random import Random

import numpy as np
import pytest

from tests.support.architectures import CHECKPOINTS, GGUFS, WINDOW, open_random
from tuichat.decoding.scheduler import Scheduler
from tuichat.decoding.sequence import Sequence
from tuichat.decoding.snapshots import SnapshotPolicy
from tuichat.engines.base import Feed
from tuichat.engines.cache import CacheFull
from tuichat.testing.toy import ToyEngine
from tuichat.threads import Job

CONTEXT = 512
KINDS = [
    ("toy", "attention"),
    ("toy", "recurrent"),
    *(("llama.cpp", design) for design in GGUFS),
    *(("transformers", design) for design in CHECKPOINTS),
]


@pytest.fixture(scope="module", params=KINDS, ids=" ".join)
def opened(request, tmp_path_factory):
    name, design = request.param
    if name == "toy":
        rows = np.random.default_rng(0).normal(size=(997, 260)).astype(np.float32)
        engine = ToyEngine(
            lambda text: rows[zlib.crc32(text) % 997], context=CONTEXT, can_truncate=design == "attention"
        )
    else:
        if name == "llama.cpp":
            pytest.importorskip("llama_cpp")
        engine = open_random(name, design, tmp_path_factory.mktemp("model"), CONTEXT)
    assert engine.can_truncate is (design not in ("recurrent", "qwen3.5", "lfm2"))
    assert engine.window == (WINDOW if request.param == ("llama.cpp", "gemma") else 0)
    with closing(engine):
        yield engine


@pytest.fixture
def engine(opened):
    yield opened
    for slot in list(opened.slots):
        opened.free(slot)


def text(seed, length):
    return Random(seed).choices(range(250), k=length)


def read(engine, slot, tokens):
    for start in range(0, len(tokens), engine.batch):
        engine.step([Feed(slot, tokens[start : start + engine.batch], 0)])
    return slot


def differs(first, second):
    """llama.cpp keeps keys and values in half precision."""
    return first.shape != second.shape or np.abs(first - second).max() > 0.02 * second.std()


def assert_goes_on_as_a_fresh_run(engine, slot):
    [logits] = engine.step([Feed(slot, [7, 8], 2)])
    assert not differs(logits, engine.logits(slot.tokens, 2))


def test_the_past_matters_to_these_models(engine):
    tokens = text(0, 40)
    assert differs(engine.logits(tokens), engine.logits([*tokens[:30], 251, 252, *tokens[32:]]))


def test_a_ragged_step_gives_each_slot_the_logits_that_it_gets_alone(engine):
    slots = [read(engine, engine.new(), text(length, length)) for length in (0, 3, 40, 17)]
    feeds = [
        Feed(slot, text(9, size), rows)
        for slot, size, rows in zip(slots, (4, 1, 9, 4), (1, 1, 3, 0), strict=True)
    ]
    for feed, logits in zip(feeds, engine.step(feeds), strict=True):
        assert len(logits) == feed.rows
        assert not feed.rows or not differs(logits, engine.logits(feed.slot.tokens, feed.rows))
    assert_goes_on_as_a_fresh_run(engine, slots[3])


def test_a_long_rewind_goes_back_to_a_snapshot_if_it_must(engine):
    slot = read(engine, engine.new(), text(0, 60))
    if engine.window or not engine.can_truncate:
        engine.snapshot(slot)
    read(engine, slot, text(1, 400))
    fork = engine.fork(slot, 70)
    assert len(fork.tokens) == (60 if engine.window or not engine.can_truncate else 70)
    assert_goes_on_as_a_fresh_run(engine, slot)
    engine.truncate(slot, 70)
    assert slot.tokens == fork.tokens
    for one in (slot, fork):
        assert_goes_on_as_a_fresh_run(engine, one)


def test_one_slot_gets_the_whole_context_and_the_idle_ones_keep_their_text(engine):
    idle = [read(engine, engine.new(), text(seed, 150)) for seed in range(3)]
    assert_goes_on_as_a_fresh_run(engine, read(engine, engine.new(), text(9, CONTEXT - 2)))
    for slot in idle:
        assert len(slot.tokens) == 150
        assert_goes_on_as_a_fresh_run(engine, slot)


def test_slots_that_do_not_fit_together_are_refused_and_unchanged(engine):
    slots = [read(engine, engine.new(), text(seed, 350)) for seed in range(3)]
    with pytest.raises(CacheFull):
        engine.step([Feed(slot, [5], 1) for slot in slots])
    assert [len(slot.tokens) for slot in slots] == [350] * 3
    assert_goes_on_as_a_fresh_run(engine, slots[0])


def test_any_forks_truncations_and_evictions_match_fresh_runs(engine):
    random, seen, policy = Random(0), [], SnapshotPolicy(engine)
    slots = [read(engine, engine.new(), text(0, 50))]
    for _ in range(120 if engine.name == "transformers" else 500):
        slot = random.choice(slots)
        before, action = slot.tokens[:], random.random()
        length = max(0, len(before) - random.choice([0, 1, 1, 3, 10, 40]))
        if action < 0.2 and len(slots) < 12:
            slots.append(engine.fork(slot, length))
            assert (slot.tokens, slots[-1].tokens) == (before, before[: len(slots[-1].tokens)])
        elif action < 0.3:
            kept = engine.reusable(slot, length)
            engine.truncate(slot, length)
            assert slot.tokens == before[:kept]
        elif action < 0.4 and len(slots) > 1:
            slots.remove(slot)
            engine.free(slot)
        elif action < 0.55:
            policy.take(slot, random.random() < 0.7)
        else:
            chosen = random.sample(slots, random.randint(1, min(len(slots), engine.sequences, 4)))
            sizes = random.choice([[1], [8], [1, 2, 8]])
            feeds = [Feed(one, text(random.random(), random.choice(sizes)), 1) for one in chosen]
            with suppress(CacheFull):
                logits = engine.step(feeds)
                seen += [(feed.slot.tokens[:], rows) for feed, rows in zip(feeds, logits, strict=True)]
    assert max(len(tokens) for tokens, _ in seen) > 2 * WINDOW
    for tokens, logits in random.sample(seen, 20 if engine.name == "transformers" else 100):
        assert not differs(logits, engine.logits(tokens))


def test_scheduled_sequences_that_outgrow_the_cache_match_fresh_runs(engine):
    def work(seed, sequence):
        tokens = [*text(seed % 2, 120), 0, *text(seed, 60)]
        for token in text(-seed, 12):
            yield from sequence.logits([*tokens, 5], back_to=len(tokens))
            tokens = [*tokens, *[token] * 5]
            logits = yield from sequence.logits(tokens)
        return tokens, logits

    scheduler, results = Scheduler(engine, frozenset({0})), []
    jobs = [Job(results.append) for _ in range(5)]
    for seed, job in enumerate(jobs):
        scheduler.add(Sequence(partial(work, seed), job))
    while scheduler.is_busy:
        scheduler.step()
    assert [job.outcome.exception() for job in jobs] == [None] * 5
    for tokens, logits in results:
        assert not differs(logits, engine.logits(tokens)[0, : len(logits)])


def test_snapshots_stay_within_their_memory_and_passing_ones_replace_each_other():
    engine = ToyEngine(None, can_truncate=False)
    policy, slot = SnapshotPolicy(engine), engine.new()
    policy.most_bytes = 100
    for is_lasting in (True, False, False, False):
        policy.take(read(engine, slot, [5] * 10), is_lasting)
    assert [one.length for one in slot.snapshots] == [10, 30, 40]
    policy.note_use(other := engine.fork(slot, 10))
    policy.take(read(engine, other, [6] * 30))
    assert [[one.length for one in each.snapshots] for each in (slot, other)] == [[10, 40], [10, 40]]
