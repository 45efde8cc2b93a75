import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import gguf
import pytest

from tests.support.checkpoints import edit_json, make_checkpoint
from tuichat import paths
from tuichat.engines import hardware, llama_library
from tuichat.engines.llama import LlamaEngine
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model, pull
from tuichat.models.store.convert import cache, verify, vocabulary, worker, writer
from tuichat.threads import Job

pytest.importorskip("llama_cpp")
pytestmark = pytest.mark.usefixtures("hub")

TOKENS = list(range(100, 140))
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 4.0, "original_max_position_embeddings": 128}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.5,
    "logits_scaling": 2,
}
GRANITE_4 = GRANITE | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "shared_intermediate_size": 128,
    "position_embedding_type": "rope",
}
FAMILIES = {
    "granite": ("granite", "llama3", GRANITE),
    "granite 4.0": ("granitemoehybrid", "llama3", GRANITE_4),
    "smollm3": ("smollm3", "llama3", {"num_hidden_layers": 4}),  # every fourth has no positions
    "qwen3": ("qwen3", "qwen", {"head_dim": 64, "tie_word_embeddings": True}),
    "qwen2 with yarn": ("qwen2", "qwen", {"rope_parameters": YARN, "dtype": "float16"}),
    "llama 3": ("llama", "llama3", {"rope_parameters": LLAMA3, "shard": True}),
    "llama 2": (
        "llama",
        "spm",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
    ),
    "odd sizes": (
        "llama",
        "spm-first",
        {"intermediate_size": 100, "attention_bias": True, "dtype": "float32"},
    ),
}


@pytest.fixture
def conversions(monkeypatch):
    """Runs the converter in this process, where torch is already loaded, and lists its runs."""
    runs = []

    def in_child(module, task, job):
        runs.append(task)
        return worker.convert(task, job.report)

    monkeypatch.setattr(cache, "in_child", in_child)
    monkeypatch.setattr("tuichat.engines.gguf_trial._try_loading", lambda path: None)
    return runs


async def info(folder, **options):
    model = await open_model(str(folder), ModelOptions(**options), lambda progress: None)
    await model.close()
    return model.info


def kept():
    return sorted(
        path.suffix or path.name for path in paths.cache_folder().glob("converted/*/*") if path.name != "lock"
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_passes_the_check(family, tmp_path, conversions):
    model_type, words, settings = FAMILIES[family]
    folder = make_checkpoint(tmp_path / "model", model_type, words, **settings)
    assert cache.converted(folder, "m", Job()).read_bytes().startswith(b"GGUF")


@pytest.mark.parametrize(
    ("family", "kind"), [("llama 3", "BF16"), ("granite 4.0", "BF16"), ("qwen2 with yarn", "F16")]
)
def test_at_16_bits_the_weights_are_the_checkpoints_own(family, kind, tmp_path, conversions):
    from safetensors.torch import load_file

    model_type, words, settings = FAMILIES[family]
    folder = make_checkpoint(tmp_path / "model", model_type, words, **settings)
    written = {one.name: one for one in gguf.GGUFReader(cache.converted(folder, "m", Job(), bits=16)).tensors}
    assert {one.tensor_type.name for one in written.values()} == {"F32", kind}
    stored = {name: one for file in folder.glob("*.safetensors") for name, one in load_file(file).items()}
    values = written["blk.1.attn_v.weight"]
    expected = stored["model.layers.1.self_attn.v_proj.weight"].float().numpy()
    assert (gguf.dequantize(values.data, values.tensor_type) == expected).all()


@pytest.fixture
def llama_gpu(monkeypatch):
    """Both engines report a GPU. It has no room, so models load on the CPU."""
    monkeypatch.setattr(hardware, "torch_gpus", lambda: ["cuda:0"])
    monkeypatch.setattr(llama_library, "gpus", lambda: {"cuda:0": None})
    monkeypatch.setattr(llama_library, "cards", list)


async def test_a_checkpoint_that_came_during_the_compile_moves_to_llama_cpp(
    checkpoint, conversions, llama_gpu, write_catalogue, hub, monkeypatch
):
    write_catalogue(f"[models.a]\ngguf = 'me/a/a.gguf'\ntransformers = '{checkpoint}'")
    with monkeypatch.context() as compiling:
        compiling.setattr(llama_library, "installed", bool)
        compiling.setattr(llama_library, "gpus", dict)
        assert (await info("a")).engine == "transformers"
    assert (await info("a")).converted and (await info("a", device="cpu")).converted
    assert (await info("a")).converted
    assert (await info("a", engine="transformers")).engine == "transformers"
    assert ([task["bits"] for task in conversions], hub.requests) == ([16, 8], [])


async def test_at_16_bits_a_wrong_conversion_is_caught_and_the_gguf_is_offered(
    checkpoint, conversions, llama_gpu, write_catalogue, monkeypatch
):
    write_catalogue(f"[models.a]\ngguf = 'me/a/a.gguf'\ntransformers = '{checkpoint}'")
    monkeypatch.setattr(
        gguf.GGUFWriter,
        "add_layer_norm_rms_eps",
        lambda self, _: self.add_float32("qwen2.attention.layer_norm_rms_epsilon", 9),
    )
    opened = await info("a")
    assert opened.engine == "transformers" and "logits differ" in opened.notes[0]
    assert "`tuichat models pull a` fetches its GGUF" in opened.notes[1]


def with_lora(base, target, **settings):
    """Returns the logits of the model with it."""
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    settings = {
        "r": 4,
        "lora_alpha": 6,
        "target_modules": "all-linear",
        "init_lora_weights": False,
    } | settings
    config = peft.LoraConfig(**settings)
    tuned = peft.get_peft_model(model, config)
    tuned.save_pretrained(target)
    with torch.no_grad():
        return tuned(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.filterwarnings("ignore::UserWarning:peft")  # of a LoRA on a tied layer
@pytest.mark.parametrize(
    ("family", "settings", "place"),
    [
        ("llama 3", {}, "lora"),
        ("granite 4.0", {"use_rslora": True}, "lora"),
        ("qwen3", {}, "model"),
        ("qwen3", {"target_modules": ["lm_head", "v_proj"], "alpha_pattern": {"v_proj": 9}}, "lora"),
    ],
)
async def test_a_lora_is_merged_in(family, settings, place, tmp_path, conversions):
    model_type, words, sizes = FAMILIES[family]
    base = make_checkpoint(tmp_path / "model", model_type, words, **sizes)
    with closing(LlamaEngine(cache.converted(base, "base", Job()), "cpu")) as plain:
        before = plain.logits(TOKENS, len(TOKENS))
    expected = with_lora(base, tmp_path / place, **settings)
    model = await open_model(str(tmp_path / place), ModelOptions(), lambda progress: None)
    assert model.info.converted
    after = model.engine.logits(TOKENS, len(TOKENS))
    assert verify.distance(after, expected)[0] < verify.MOST_ERROR < verify.distance(before, expected)[0]
    await model.close()


async def test_an_adapter_that_is_no_plain_lora_stays_on_transformers(checkpoint, tmp_path, conversions):
    with_lora(checkpoint, tmp_path / "lora", use_dora=True)
    opened = await info(tmp_path / "lora")
    assert (opened.engine, "is a DoRA" in opened.notes[0]) == ("transformers", True)


async def test_a_conversion_follows_its_adapter_until_that_changes(checkpoint, tmp_path, conversions):
    first, second = tmp_path / "first", tmp_path / "second"
    with_lora(checkpoint, first)
    await info(first)
    cache.move_conversion(first, first.rename(second))
    assert ((await info(second)).converted, len(conversions)) == (True, 1)
    with_lora(checkpoint, second)
    assert ((await info(second)).converted, len(conversions), kept()) == (True, 2, [".gguf"])
    cache.move_conversion(second, None)
    assert kept() == []


def forget_interleaving(monkeypatch):
    monkeypatch.setattr(writer, "_interleaved", lambda tensor, head: tensor)


def forget_rope_scaling(monkeypatch):
    factors = writer._rope_factors
    monkeypatch.setattr(writer, "_rope_factors", lambda model: factors(model) ** 0)


def forget_merges(monkeypatch):
    add_merges = vocabulary.gguf.GGUFWriter.add_token_merges
    monkeypatch.setattr("gguf.GGUFWriter.add_token_merges", lambda self, merges: add_merges(self, merges[:3]))
    monkeypatch.setattr(vocabulary, "_splitter", lambda step: "gpt-2")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (forget_interleaving, "logits differ"),
        (forget_rope_scaling, "logits differ"),
        (forget_merges, "other tokens"),
    ],
)
async def test_a_wrong_conversion_is_caught_explained_and_remembered(
    fault, message, tmp_path, conversions, monkeypatch
):
    folder = make_checkpoint(tmp_path / "model", rope_parameters=LLAMA3)
    fault(monkeypatch)
    opened = await info(folder)
    assert (opened.engine, opened.converted) == ("transformers", False)
    assert message in opened.notes[0]
    with pytest.raises(ModelError, match=message):
        await info(folder, engine="llama")
    assert (len(conversions), kept()) == (1, [".refused"])


async def test_it_converts_once_until_the_checkpoint_changes(checkpoint, tmp_path, conversions):
    folder = shutil.copytree(checkpoint, tmp_path / "my model")
    assert (await info(folder, engine="transformers")).engine == "transformers"
    assert conversions == []
    assert (await info(folder)).converted
    assert (await info(folder, engine="llama")).converted
    assert len(conversions) == 1
    edit_json(folder / "config.json", max_position_embeddings=256)
    assert (await info(folder)).context == 256
    assert (len(conversions), kept()) == (2, [".gguf"])
    os.truncate(cache.gguf_path(folder), 5000)
    assert (await info(folder)).converted
    assert len(conversions) == 3


async def test_a_full_disk_is_not_held_against_the_checkpoint(checkpoint, conversions, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer.os, "fsync", full)
    assert "No space left" in (await info(checkpoint)).notes[0]
    assert kept() == []


async def test_another_family_stays_on_transformers(tmp_path, conversions):
    opened = await info(make_checkpoint(tmp_path / "model", "mistral"))
    assert (opened.engine, conversions) == ("transformers", [])
    assert "this is mistral" in opened.notes[0]


async def test_cancelling_ends_the_converter(checkpoint):
    task = asyncio.create_task(pull(str(checkpoint), ModelOptions(), lambda progress: task.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await task
    while any(thread.name == "tuichat-job" for thread in threading.enumerate()):
        await asyncio.sleep(0.01)
    assert kept() == []


START = """
import asyncio, json, sys
from tuichat.models.store import resolve
from tuichat.models.loader import ModelOptions, open_model

resolve.READING_SPEED_PARAMETERS = 10
stages = []
note = lambda progress: progress.finished and stages.append(progress.text.split()[0])
model = asyncio.run(open_model(None, ModelOptions(device="cpu"), note))
print(json.dumps([model.info.converted, model.info.notes, "torch" in sys.modules, stages]))
"""


def test_a_convertible_default_runs_on_llama_and_never_imports_torch(checkpoint, write_catalogue, tmp_path):
    write_catalogue(f"default = ['big']\n[models.big]\ntransformers = '{checkpoint}'")
    for name in ("numpy", "torch", "llama_cpp"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the current folder')")
    for stages in (["Converting", "Checking", "Loading"], ["Loading"]):
        run = subprocess.run(
            [sys.executable, "-P", "-c", START], capture_output=True, text=True, cwd=tmp_path
        )
        assert run.stderr == ""
        assert json.loads(run.stdout) == [True, [], False, stages]
