"""Checkpoints as they are published: with an image tower, an adapter, quantised weights or odd shards."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import TEMPLATE, edit_json, make_checkpoint, make_gguf
from tests.support.toy_models import fill
from tuichat import choice
from tuichat.engines import quantisation
from tuichat.engines.base import Feed
from tuichat.engines.checkpoint import INDEX, WEIGHTS
from tuichat.engines.sampling import own_sampling
from tuichat.engines.transformers import TransformersEngine
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model
from tuichat.models.local import LocalModel

TOKENS = list(range(100, 140))
_EYES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_QWEN_EYES = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}
WITH_IMAGES = {  # the type and the settings of its text model, and its own settings
    "mistral3": ("mistral", {}, {"vision_config": _EYES | {"model_type": "pixtral"}}),
    "qwen3_vl": ("qwen3_vl_text", {"head_dim": 32, "rope_parameters": _MROPE}, {"vision_config": _QWEN_EYES}),
    "muse_glimmer": (
        "muse_glimmer_text",
        {"head_dim": 32, "sliding_window": 8, "num_hidden_layers": 4},
        {"vision_config": _EYES, "out_hidden_size": 128, "projector_hidden_size": 32},
    ),
    "idefics3": ("llama", {}, {"vision_config": _EYES}),
}


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("llama3"), tmp_path / "my model")


def logits_of(model):
    with torch.inference_mode():
        return model.eval()(input_ids=torch.tensor([TOKENS]), use_cache=False).logits[0].float().numpy()


def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def runs_as(engine, expected):
    return np.allclose(engine.logits(TOKENS, len(TOKENS)), expected, atol=2e-3)


def with_images(folder, kind):
    text, settings, own = WITH_IMAGES[kind]
    return make_checkpoint(folder, text, dtype="float32", around=own | {"model_type": kind}, **settings)


@pytest.mark.parametrize("kind", WITH_IMAGES)
async def test_a_model_of_text_and_images_chats(kind, tmp_path):
    with_images(tmp_path, kind)
    (tmp_path / "generation_config.json").unlink()
    (tmp_path / "chat_template.jinja").unlink()  # older ones keep it with the image processor
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    expected = logits_of(transformers.AutoModelForImageTextToText.from_pretrained(tmp_path))
    engine = TransformersEngine(tmp_path, "cpu")
    assert (engine.chat_template, engine.can_truncate, engine.context) == (TEMPLATE, True, 512)
    assert engine.control_tokens["<|stop|>"] in engine.vocabulary.end
    long = engine.new()
    engine.step([Feed(long, TOKENS[:30], 0)])
    later, earlier = engine.step([Feed(long, TOKENS[30:], 10), Feed(engine.fork(long, 12), TOKENS[12:20], 8)])
    assert np.allclose(later, expected[30:], atol=1e-3) and np.allclose(earlier, expected[12:20], atol=1e-3)
    for slot in engine.slots[:]:
        engine.free(slot)
    model = LocalModel(engine, kind)
    assert (await fill(model, choice("yes", "no"))).text in ("yes", "no")
    await model.close()


def add_adapter(model, target, **settings):
    """Returns the logits of the model with it."""
    before = logits_of(model)
    settings = {"r": 4, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False} | settings
    tuned = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for name, weights in tuned.named_parameters():
        weights.data *= 1.5 if "modules_to_save" in name else 1
    tuned.save_pretrained(target)
    after = logits_of(tuned)
    assert np.abs(after - before).max() > 0.1
    return after


@pytest.mark.parametrize(
    "settings", [{}, {"use_dora": True, "use_rslora": True}, {"modules_to_save": ["lm_head"]}]
)
def test_an_adapter_is_applied_as_peft_applies_it(folder, tmp_path, settings):
    expected = add_adapter(plain(folder), tmp_path / "lora", **settings)
    edited = tmp_path / "lora" / "adapter_config.json"
    edit_json(edited, next_years_option=None)
    edited.write_text(edited.read_text(), encoding="utf-8-sig")
    (tmp_path / "lora" / "chat_template.jinja").write_text(f"Tuned. {TEMPLATE}")
    engine = TransformersEngine(folder, "cpu", adapter=tmp_path / "lora")
    assert runs_as(engine, expected)
    assert engine.chat_template.startswith("Tuned.")


def test_an_adapter_for_a_model_of_text_and_images(tmp_path):
    base = with_images(tmp_path / "base", "mistral3")
    expected = add_adapter(transformers.AutoModelForImageTextToText.from_pretrained(base), tmp_path / "lora")
    assert runs_as(TransformersEngine(base, "cpu", adapter=tmp_path / "lora"), expected)


async def test_an_adapter_beside_its_base_is_applied_or_refused_but_never_ignored(folder):
    expected = add_adapter(plain(folder), folder)
    model = await open_model(str(folder), ModelOptions("transformers", "cpu"), lambda progress: None)
    assert runs_as(model.engine, expected)
    assert "adapter beside its weights is applied" in model.info.notes[-1]
    await model.close()
    rewrite(folder, lambda weights: weights.pop("model.norm.weight"))
    with pytest.raises(ModelError, match=r"lacks the weights model\.norm"):
        TransformersEngine(folder, "cpu")


def rename_a_layer(adapter):
    weights = load_file(adapter / "adapter_model.safetensors")
    renamed = {name.replace("layers.1", "layers.7"): value.clone() for name, value in weights.items()}
    save_file(renamed, adapter / "adapter_model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rename_a_layer, "does not fit .*my model: only one of them has a place"),
        (lambda lora: edit_json(lora / "adapter_config.json", r=8), "does not fit .*shapes differ"),
        (lambda lora: edit_json(lora / "adapter_config.json", peft_type="PREFIX_TUNING"), "only LoRA"),
        (lambda lora: edit_json(lora / "adapter_config.json", alora_invocation_tokens=[5]), "activated LoRA"),
        (lambda lora: (lora / "adapter_model.safetensors").rename(lora / "adapter_model.bin"), "Pickled"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused(folder, tmp_path, damage, message):
    add_adapter(plain(folder), tmp_path / "lora")
    damage(tmp_path / "lora")
    with pytest.raises(ModelError, match=message):
        TransformersEngine(folder, "cpu", adapter=tmp_path / "lora")


def rewrite(folder, change):
    weights = {name: value.clone() for name, value in load_file(folder / WEIGHTS).items()}
    change(weights)
    save_file(weights, folder / WEIGHTS)


def to_fp8(folder, block=None, suffix="_scale_inv"):
    """Rounds each projection to FP8, and returns the logits that the rounded model must give."""
    reference = plain(folder)

    def change(weights):
        for name in [name for name in weights if name.endswith("proj.weight")]:
            shape = weights[name].shape
            scales = (torch.rand([-(-size // block) for size in shape] if block else []) + 1) / 200
            each = torch.kron(scales, torch.ones(block, block))[: shape[0], : shape[1]] if block else scales
            weights[name], weights[name + suffix] = (weights[name] / each).to(torch.float8_e4m3fn), scales
            reference.get_parameter(name).data = weights[name].float() * each

    rewrite(folder, change)
    return logits_of(reference)


@pytest.mark.parametrize("block", [32, None])
def test_fp8_weights_run_right(folder, block):
    expected = to_fp8(folder, block)
    settings = {"quant_method": "fp8", "weight_block_size": block and [block, block]}
    edit_json(folder / "config.json", quantization_config=settings)
    engine = TransformersEngine(folder, "cpu")
    assert runs_as(engine, expected)
    assert "unpacked" in engine.notes[0]


def test_mxfp4_weights_run_right(tmp_path):
    experts = {
        "num_local_experts": 2,
        "num_experts_per_tok": 1,
        "head_dim": 32,
        "max_position_embeddings": 4096,
    }
    reference = plain(make_checkpoint(tmp_path, "gpt_oss", **experts))
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])

    def change(weights):
        for name in [name for name in weights if name.endswith("_proj")]:
            count, inputs, outputs = weights.pop(name).shape
            codes = torch.randint(16, (count, outputs, inputs // 32, 32))
            powers = torch.randint(-5, -3, codes.shape[:-1])
            weights[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)
            weights[f"{name}_scales"] = (powers + 127).to(torch.uint8)
            reference.get_parameter(name).data = (values[codes] * 2.0 ** powers[..., None]).flatten(2).mT

    rewrite(tmp_path, change)
    edit_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    assert runs_as(TransformersEngine(tmp_path, "cpu"), logits_of(reference))


@pytest.mark.parametrize(
    ("settings", "block", "suffix", "message"),
    [
        (None, None, "_scale", "F8_E4M3 in a way that its config.json does not name"),
        ({"quant_method": "fp8"}, None, "_scale", "vLLM's layout"),
        (
            {"quant_method": "fp8", "weight_block_size": [64, 64]},
            64,
            "_scale_inv",
            "blocks that do not divide",
        ),
    ],
)
def test_weights_that_would_load_as_noise_are_refused(folder, settings, block, suffix, message):
    to_fp8(folder, block, suffix)
    edit_json(folder / "config.json", quantization_config=settings)
    with pytest.raises(ModelError, match=f"{message}.*Use a GGUF"):
        TransformersEngine(folder, "cpu")


def method(name, **settings):
    return {"quantization_config": {"quant_method": name, **settings}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (method("modelopt", quant_algo="FP8"), "with ModelOpt FP8, .*Use a GGUF"),
        ({"quantization_config": {"quant_algo": "NVFP4"}}, "with ModelOpt NVFP4"),
        ({"text_config": method("awq")}, "with awq"),
        (method("gptq"), "with gptq"),
        (method("next year's"), "with next year's"),
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "with MLX"),
        (method("bitsandbytes"), "`pip install bitsandbytes`, or use a GGUF"),
        ({"quantization_config": {"load_in_4bit": True}}, "pip install bitsandbytes"),
        (method("compressed-tensors"), "pip install compressed-tensors"),
    ],
)
def test_another_quantisation_is_refused_by_name_from_its_settings(tmp_path, monkeypatch, config, message):
    monkeypatch.setattr(quantisation, "find_spec", lambda name: None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=f"me/model is quantised.*{message}"):
        quantisation.check_quantisation(tmp_path, "me/model")


async def test_modelopts_own_file_counts_on_either_engine(folder):
    to_fp8(folder, suffix="_scale")
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    for engine in (None, "transformers"):
        with pytest.raises(ModelError, match="with ModelOpt FP8"):
            await open_model(str(folder), ModelOptions(engine, "cpu"), lambda progress: None)


def test_shards_are_those_that_the_index_names(tiny_engine, folder, tmp_path):
    expected, weights = tiny_engine("llama3"), load_file(folder / WEIGHTS)
    files = {name: f"layers-{name.split('.')[2]}" if "layers" in name else "rest/outside" for name in weights}
    files = {name: f"{file}.safetensors" for name, file in files.items()}
    (folder / "rest").mkdir()
    for file in set(files.values()):
        save_file({name: weights[name].clone() for name in weights if files[name] == file}, folder / file)
    save_file({name: value * 0 for name, value in weights.items()}, folder / "consolidated.safetensors")
    (folder / WEIGHTS).unlink()
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": files}))
    source = folder if expected.name == "transformers" else make_gguf(folder, tmp_path / "m.gguf")
    engine = type(expected)(source, "cpu")
    assert runs_as(engine, expected.logits(TOKENS, len(TOKENS)))
    engine.close()
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": "../other/model.safetensors"}}))
    with pytest.raises(ModelError, match="outside the model's folder"):
        TransformersEngine(folder, "cpu")


async def test_a_models_own_sampling_settings_are_its_defaults(tiny_engine, folder, tmp_path):
    edit_json(folder / "generation_config.json", temperature=0.6, top_k=20, repetition_penalty=1.05, top_p=7)
    is_llama = tiny_engine("llama3").name == "llama.cpp"
    source = make_gguf(folder, tmp_path / "m.gguf") if is_llama else folder
    options = ModelOptions("llama" if is_llama else "transformers", "cpu")
    model = await open_model(str(source), options, lambda progress: None)
    await model.close()
    assert model.info.defaults == {"temperature": 0.6, "top_k": 20, "repeat_penalty": 1.05}


def test_a_sampling_setting_that_makes_no_sense_is_left_out():
    odd = {"temperature": "hot", "top_p": float("nan"), "min_p": None, "repetition_penalty": 0, "top_k": -1}
    assert own_sampling(odd) == {"top_k": 0}
    assert own_sampling({"general.sampling.top_k": float("inf"), "general.sampling.temp": 1}) == {
        "temperature": 1
    }
