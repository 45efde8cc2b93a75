"""Runs only where an engine has a GPU."""

import pytest

from tuichat.engines import llama_library
from tuichat.engines.base import Feed
from tuichat.engines.transformers import usable_gpus
from tuichat.language.errors import ModelError


@pytest.fixture
def gpus(tiny_engine):
    found = list(llama_library.gpus()) if tiny_engine("llama3").name == "llama.cpp" else usable_gpus()
    return found or pytest.skip("this engine has no GPU here")


def test_the_first_gpu_is_the_default_and_agrees_with_the_cpu(tiny_engine, gpus):
    on_gpu, tokens = tiny_engine("llama3", device=None), list(range(20, 220))
    assert on_gpu.device == gpus[0]
    used, total = on_gpu.memory()
    assert 0 < used <= total
    expected = tiny_engine("llama3").logits(tokens, rows=8)
    slot = on_gpu.new()
    on_gpu.step([Feed(slot, [*tokens[:150], 5, 6, 7], 0)])
    logits, _ = on_gpu.step([Feed(on_gpu.fork(slot, 150), tokens[150:], 8), Feed(slot, [8], 1)])
    assert (logits - expected).std() < 0.1 * expected.std()


def test_a_gpu_is_picked_by_its_number(tiny_engine, gpus):
    assert tiny_engine("llama3", device=gpus[-1]).device == gpus[-1]
    with pytest.raises(ModelError, match="sees no cuda:99"):
        tiny_engine("llama3", device="cuda:99")
