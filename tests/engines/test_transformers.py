import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support.checkpoints import edit_json, make_checkpoint
from tuichat.engines import hardware
from tuichat.engines.base import Feed
from tuichat.engines.transformers import TransformersEngine
from tuichat.language.errors import ModelError

CACHES = {
    "sliding window": ("mistral", {"sliding_window": 8}, True),
    "alternating windows": ("gemma2", {"sliding_window": 8, "head_dim": 32}, True),
    "hybrid": ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
    "no position ids": ("bloom", {}, True),
    "a design of its own": (
        "minimax",
        {"layer_types": ["full_attention", "linear_attention"], "head_dim": 32},
        False,
    ),
    "recurrent": ("mamba", {"state_size": 4}, False),
}


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("llama3"), tmp_path / "my model")


@pytest.mark.parametrize("kind", CACHES)
def test_every_kind_of_cache_equals_a_run_without_one(kind, tmp_path):
    model_type, settings, can_truncate = CACHES[kind]
    make_checkpoint(tmp_path, model_type, dtype="float32", **settings)
    tokens = list(range(100, 180))
    reference = AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = reference(torch.tensor([tokens]), use_cache=False).logits[0].detach().numpy()
    engine = TransformersEngine(tmp_path, "cpu")
    assert engine.can_truncate is can_truncate
    slot = engine.new()
    for chunk in batched(engine, tokens[:70]):
        engine.step([Feed(slot, chunk, 0)])
    engine.snapshot(slot)
    for chunk in batched(engine, list(range(5, 25))):
        engine.step([Feed(slot, chunk, 0)])
    engine.truncate(slot, 70)
    logits = [engine.step([Feed(slot, chunk, len(chunk))])[0] for chunk in batched(engine, tokens[70:])]
    assert np.allclose(np.concatenate(logits), expected[70:], atol=1e-3)


def batched(engine, tokens):
    return [tokens[start : start + engine.batch] for start in range(0, len(tokens), engine.batch)]


def test_the_sequences_of_a_step_share_one_forward_pass(folder):
    engine, shapes = TransformersEngine(folder, "cpu"), []
    engine._model.model.embed_tokens.register_forward_pre_hook(
        lambda _, inputs: shapes.append(inputs[0].shape)
    )
    slots = [engine.new() for _ in range(4)]
    for sizes in ([3, 9, 1, 5], [1, 1, 1, 1], [1, 60, 1, 1]):
        engine.step([Feed(slot, [7] * size, 1) for slot, size in zip(slots, sizes, strict=True)])
    assert shapes == [(4, 9), (4, 1), (3, 1), (1, 60)]  # padding all four to 60 would cost more


def test_a_long_text_on_longrope_equals_a_run_without_a_cache(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
    make_checkpoint(
        tmp_path, "phi3", dtype="float32", rope_parameters=rope, original_max_position_embeddings=70
    )
    tokens = list(range(100, 180))
    expected = AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([tokens])).logits[0, -1]
    assert np.allclose(TransformersEngine(tmp_path, "cpu").logits(tokens), expected.detach(), atol=1e-3)


def test_a_models_own_code_never_runs(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"})
    edit_json(folder / "config.json", attn_implementation="someone/kernel")
    assert TransformersEngine(folder, "cpu")._model.config._attn_implementation == "sdpa"
    edit_json(folder / "config.json", model_type="homemade")
    with pytest.raises(ModelError, match="its own Python code, which tuichat never runs"):
        TransformersEngine(folder, "cpu")
    assert not (tmp_path / "ran").exists()


def test_no_kernel_is_fetched_from_the_hub():
    from transformers.integrations import hub_kernels

    with pytest.raises((ModelError, ImportError), match=r"never runs|kernels"):
        hub_kernels.get_kernel("not a repository")


@pytest.mark.parametrize("through_index", [False, True])
def test_pickled_weights_are_never_loaded(folder, through_index):
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    if through_index:
        index = {"weight_map": dict.fromkeys(weights, "pytorch_model.bin")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match="Pickled weights"):
        TransformersEngine(folder, "cpu")


def drop_a_tensor(folder):
    weights = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, folder / "model.safetensors")


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_tensor, "lacks the weights model.layers.1.mlp.up_proj"),
        (cut_short, r"model.safetensors is damaged or cut short"),
        (lambda folder: (folder / "config.json").write_text("{"), "Cannot read .*config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "my model"),
        (lambda folder: edit_json(folder / "config.json", model_type="bert"), "does not continue text"),
    ],
)
def test_a_damaged_checkpoint_is_named(folder, damage, message):
    damage(folder)
    with pytest.raises(ModelError, match=message):
        TransformersEngine(folder, "cpu")


def test_out_of_memory_says_what_to_try_and_the_engine_goes_on(folder):
    def fail(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory")

    engine = TransformersEngine(folder, "cpu")
    expected = engine.logits([5, 6, 7])
    hook = engine._model.model.layers[1].register_forward_pre_hook(fail)
    with pytest.raises(ModelError, match=r"Out of memory on cpu.*--context 256"):
        engine.logits([5, 6, 7, 8])
    hook.remove()
    assert np.array_equal(engine.logits([5, 6, 7]), expected)


def test_a_model_larger_than_memory_is_refused_before_it_loads(folder, monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda: 1000)
    with pytest.raises(ModelError, match="Out of memory"):
        TransformersEngine(folder, "cpu")
