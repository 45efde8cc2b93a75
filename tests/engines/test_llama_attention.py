"""On a CPU the engine takes the attention that suits its work, and no slot's logits show it."""

from contextlib import closing

import pytest

from tests.engines.test_sequences import differs, read, text
from tests.support.architectures import GGUFS, open_random
from tuichat.engines import llama_library
from tuichat.engines.base import Feed

pytest.importorskip("llama_cpp")

CONTEXT = 4096


@pytest.fixture
def engine(tmp_path):
    with closing(open_random("llama.cpp", "llama", tmp_path, CONTEXT)) as engine:
        yield engine


def test_a_long_chat_and_a_batch_each_get_their_attention_and_keep_their_tokens(engine):
    texts = [text(0, 1200), *(text(seed, 384) for seed in range(1, 5))]
    expected = [engine.logits([*tokens, 7]) for tokens in texts[1:]]
    early = read(engine, engine.new(), texts[1])
    assert engine.cache.is_flash
    chat = read(engine, engine.new(), texts[0])
    assert not engine.cache.is_flash
    assert not differs(engine.step([Feed(engine.fork(early, 384), [7], 1)])[0], expected[0])
    [in_plain] = engine.step([Feed(engine.fork(chat, 1200), [7], 1)])

    engine.busy = rows = [engine.new() for _ in texts[1:]]
    for start in range(0, 384, 128):
        for row, tokens in zip(rows, texts[1:], strict=True):
            read(engine, row, tokens[start : start + 128])
    assert engine.cache.is_flash
    for logits, alone in zip(engine.step([Feed(row, [7], 1) for row in rows]), expected, strict=True):
        assert not differs(logits, alone)
    assert not differs(engine.step([Feed(chat, [7], 1)])[0], in_plain)


def test_under_plain_attention_an_idle_slot_leaves_the_cells(engine):
    idle = read(engine, engine.new(), text(0, 1500))
    busy = read(engine, engine.new(), text(1, 128))
    assert (engine.cache.is_swapped(idle), engine.cache.is_swapped(busy)) == (True, False)


def test_with_no_memory_for_the_other_attention_it_goes_on_as_it_is(engine, monkeypatch):
    tries = []
    monkeypatch.setattr(llama_library.library(), "llama_init_from_model", lambda *_: tries.append(1))
    slot = read(engine, engine.new(), text(0, 1500))
    assert (len(slot.tokens), engine.cache.is_flash, tries) == (1500, True, [1])


@pytest.mark.parametrize("design", GGUFS)
def test_only_a_model_of_full_attention_can_switch(design, tmp_path):
    with closing(open_random("llama.cpp", design, tmp_path, 512)) as engine:
        assert engine.cache.can_switch is (design == "llama")
