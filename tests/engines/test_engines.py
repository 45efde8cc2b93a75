"""What holds on every engine."""

import numpy as np
import pytest

from tuichat.engines import hardware
from tuichat.engines.base import Feed
from tuichat.language.errors import ContextError, ModelError

STORY = "The keeper climbed the stairs at dusk, lit the lamp and wrote the time in the log. " * 5


def assert_same(engine, first, second):
    """llama.cpp rounds activations to 8 bits, so a batch's size moves its logits a little."""
    tolerance = 0.05 if engine.name == "llama.cpp" else 1e-4
    assert first.shape == second.shape
    assert (first - second).std(axis=1).max() < tolerance * second.std()


def test_the_model_knows_things(engine):
    logits = engine.logits(engine.tokenize(["The capital of France is"]))
    assert logits.shape == (1, len(engine.vocabulary.tokens))
    assert logits.dtype == np.float32
    assert engine.vocabulary.tokens[logits[0].argmax()] == b" Paris"


def test_it_describes_the_model(engine):
    assert (engine.device, engine.context, engine.bos, engine.can_truncate) == ("cpu", 8192, None, True)
    assert engine.memory() is None
    assert "<|im_start|>" in engine.chat_template
    assert engine.template_variables["eos_token"] == "<|im_end|>"
    assert engine.vocabulary.end[0] == engine.control_tokens["<|im_end|>"]
    assert engine.control_tokens["<|endoftext|>"] in engine.vocabulary.end


def test_a_fork_of_real_weights_equals_a_fresh_run(engine):
    shared, ending = engine.tokenize([STORY])[:20], engine.tokenize([" The capital of France is"])
    slot = engine.new()
    [other] = engine.step([Feed(slot, shared + engine.tokenize([" Bananas are yellow, and limes are"]), 1)])
    fork = engine.fork(slot, len(shared))
    logits, _ = engine.step([Feed(fork, ending, 1), Feed(slot, ending, 1)])
    expected = engine.logits(shared + ending)
    assert_same(engine, logits, expected)
    with pytest.raises(AssertionError):
        assert_same(engine, other, expected)
    engine.free(slot)
    engine.free(fork)


def test_rows_across_batches_equal_rows_one_by_one(tiny_engine):
    engine = tiny_engine("llama3")
    tokens = engine.tokenize([STORY])[: engine.batch + 3]
    apart = [engine.logits(tokens[:end]) for end in range(len(tokens) - 5, len(tokens) + 1)]
    assert_same(engine, engine.logits(tokens, rows=6), np.concatenate(apart))


def test_the_context_is_the_models_unless_lowered(tiny_engine):
    assert tiny_engine("llama3").context == 512
    engine = tiny_engine("llama3", context=20)
    assert engine.logits([7] * 20).shape[0] == 1
    with pytest.raises(ContextError, match="20 tokens"):
        engine.logits([7] * 21)
    assert engine.logits([7] * 3).shape[0] == 1
    with pytest.raises(ModelError, match="at most 512 tokens"):
        tiny_engine("llama3", context=513)


def test_a_gpu_that_is_not_there_is_refused_with_the_fix(tiny_engine):
    if hardware.has_gpu():
        pytest.skip("this machine has a GPU")
    with pytest.raises(ModelError, match=r"cannot use cuda:0: .*nvidia-smi.*--device cpu"):
        tiny_engine("llama3", device="cuda")


def test_a_closed_engine_raises_and_never_crashes(tiny_engine):
    engine = tiny_engine("llama3", context=30)
    engine.logits([5, 6])
    engine.close()
    engine.close()
    with pytest.raises(ModelError, match="closed"):
        engine.logits([5, 6, 7])


def test_loading_and_running_write_nothing_to_the_terminal(tiny_engine, tiny, capfd):
    tiny("llama3")
    capfd.readouterr()
    tiny_engine("llama3", context=31).logits([5, 6])
    assert capfd.readouterr() == ("", "")
