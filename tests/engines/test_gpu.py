"""Runs only where an engine has a GPU."""

import pytest

from tuichat.engines import devices, llama_library
from tuichat.engines.base import Feed
from tuichat.engines.placement import Placement
from tuichat.engines.transformers import usable_gpus
from tuichat.language.errors import ModelError


@pytest.fixture
def gpus(tiny_engine):
    found = list(llama_library.gpus()) if tiny_engine("llama3").name == "llama.cpp" else usable_gpus()
    return found or pytest.skip("this engine has no GPU here")


def agrees_with_the_cpu(engine, tiny_engine):
    used, total = engine.memory()
    assert 0 <= used <= total
    tokens = list(range(20, 220))
    expected, slot = tiny_engine("llama3").logits(tokens, rows=8), engine.new()
    engine.step([Feed(slot, [*tokens[:150], 5, 6, 7], 0)])
    logits, _ = engine.step([Feed(engine.fork(slot, 150), tokens[150:], 8), Feed(slot, [8], 1)])
    return (logits - expected).std() < 0.1 * expected.std()


def test_a_gpu_is_the_default_and_agrees_with_the_cpu(tiny_engine, gpus):
    engine = tiny_engine("llama3", device=None)
    assert engine.device in gpus
    assert agrees_with_the_cpu(engine, tiny_engine)


def test_two_cards_agree_with_the_cpu(tiny_engine, gpus):
    if "cuda:1" not in gpus:
        pytest.skip("this needs two cards")
    engine = tiny_engine("llama3", device="cuda:1,0")
    assert engine.device == "cuda:1,0"
    assert agrees_with_the_cpu(engine, tiny_engine)


def test_a_model_that_is_partly_in_main_memory_agrees_with_the_cpu(tiny_engine, gpus, monkeypatch):
    if gpus == ["mps"]:
        pytest.skip("its memory is main memory")
    first = "cpu" if tiny_engine("llama3").name == "llama.cpp" else gpus[0]
    monkeypatch.setattr(devices, "plan", lambda *_: Placement(500, (first, gpus[0], gpus[0]), 1, 0.3))
    engine = tiny_engine("llama3", device=None, context=500)
    assert engine.device == f"{gpus[0]} + 30% cpu"
    assert agrees_with_the_cpu(engine, tiny_engine)


def test_a_gpu_is_picked_by_its_number(tiny_engine, gpus):
    assert tiny_engine("llama3", device=gpus[-1]).device == gpus[-1]
    with pytest.raises(ModelError, match="sees no cuda:99"):
        tiny_engine("llama3", device="cuda:99")
