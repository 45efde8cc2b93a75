import random

import gguf
import numpy as np
import pytest

from tests.support.checkpoints import make_gguf
from tuichat.engines import hardware, llama_library
from tuichat.engines.base import Feed
from tuichat.engines.gguf_header import read_header
from tuichat.engines.llama import LlamaEngine
from tuichat.engines.placement import Card
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model

pytest.importorskip("llama_cpp")


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    return make_gguf(tiny("qwen"), tmp_path_factory.mktemp("gguf") / "whole.gguf").read_bytes()


def with_value(data, key, value):
    at = data.index(key) + len(key) + 4
    return data[:at] + value.to_bytes(4, "little") + data[at + 4 :]


DAMAGE = {
    "empty": lambda data: b"",
    "a web page": lambda data: b"<html>404</html>",
    "cut in the header": lambda data: data[:2000],
    "cut in the weights": lambda data: data[:-5000],
    "noise": lambda data: data[:8] + random.Random(0).randbytes(len(data)),
    "unknown architecture": lambda data: data.replace(b"qwen3", b"qwen9"),
    "absurd depth": lambda data: with_value(data, b"block_count", 4_000_000_000),
    "no heads": lambda data: with_value(data, b"head_count_kv", 0),
    "weights that are not numbers": lambda data: data[:-60_000] + b"\xff" * 60_000,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_gives_one_clear_error(whole, kind, tmp_path, capfd):
    path = tmp_path / "my model.gguf"
    path.write_bytes(DAMAGE[kind](whole))
    with pytest.raises(ModelError, match=r"cannot run .*my model\.gguf.*damaged.*ollama:NAME") as caught:
        LlamaEngine(path, "cpu")
    assert "\n" not in str(caught.value)
    assert "delete" not in str(caught.value).lower()  # it may be another program's file
    assert capfd.readouterr() == ("", "")


def test_the_header_tells_each_tensors_size_and_a_cut_in_the_last(whole, tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(whole)
    header, reader = read_header(path), gguf.GGUFReader(path)
    assert header.tensors == {tensor.name: -(-tensor.n_bytes // 32) * 32 for tensor in reader.tensors}
    assert (header.metadata["qwen3.block_count"], header.metadata["tokenizer.ggml.tokens"]) == (2, 384)
    (tmp_path / "cut.gguf").write_bytes(whole[:-40])
    with pytest.raises(ModelError, match="cut short"):
        read_header(tmp_path / "cut.gguf")


async def test_an_adapter_as_a_gguf_is_never_passed_over_in_silence(whole, tmp_path):
    (tmp_path / "m.gguf").write_bytes(whole)
    writer = gguf.GGUFWriter(tmp_path / "my-lora.gguf", "qwen3")
    writer.add_type("adapter")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(ModelError, match=r"is a LoRA adapter, not a model.*llama-export-lora"):
        LlamaEngine(tmp_path / "my-lora.gguf", "cpu")
    model = await open_model(str(tmp_path), ModelOptions(device="cpu"), lambda progress: None)
    await model.close()
    assert "my-lora.gguf is not applied" in model.info.notes[0]


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "m.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="git lfs pull"):
        LlamaEngine(tmp_path / "m.gguf", "cpu")


def test_user_defined_tokens_stay_text(tiny, tmp_path, monkeypatch):
    """Published GGUFs flag <think> as user-defined, which llama.cpp matches in any text."""
    from tuichat.models.store.convert import vocabulary

    real = vocabulary._token_types

    def as_published(words, texts):
        return [
            4 if text == "<think>" else kind for text, kind in zip(texts, real(words, texts), strict=True)
        ]

    monkeypatch.setattr(vocabulary, "_token_types", as_published)
    engine = LlamaEngine(make_gguf(tiny("spm"), tmp_path / "m.gguf"), "cpu")
    think = engine.control_tokens["<think>"]
    assert think in engine._words.tokenizer.native("a<think>b")
    tokens = engine.tokenize(["a<think>b"])
    assert think not in tokens
    assert b"".join(engine.vocabulary.tokens[token] for token in tokens) == b" a<think>b"
    engine.close()


def test_a_cache_that_refuses_to_rewind_is_emptied(whole, tmp_path, monkeypatch):
    (tmp_path / "m.gguf").write_bytes(whole)
    engine = LlamaEngine(tmp_path / "m.gguf", "cpu")
    expected, slot = engine.logits([5, 6, 7, 9]), engine.new()
    engine.step([Feed(slot, [5, 6, 7, 8], 0)])
    monkeypatch.setattr(llama_library.library(), "llama_memory_seq_rm", lambda *arguments: False)
    engine.truncate(slot, 3)
    assert slot.tokens == []
    assert np.array_equal(engine.step([Feed(slot, [5, 6, 7, 9], 1)])[0], expected)
    engine.close()


def test_a_slot_that_lies_idle_leaves_the_cells_and_comes_back_unchanged(whole, tmp_path):
    (tmp_path / "m.gguf").write_bytes(whole)
    engine = LlamaEngine(tmp_path / "m.gguf", "cpu")
    engine._switch_attention()  # under flash attention idle cells cost nothing
    engine.cache.can_switch = False
    idle, busy = engine.new(), engine.new()
    for token in range(10):
        engine.step([Feed(idle, [token] * 30, 0)])
    for token in range(100):
        engine.step([Feed(busy, [token], 0)])
    assert (engine.cache.is_swapped(idle), engine.cache.is_swapped(busy)) == (True, False)
    for slot in (busy, idle):
        [logits] = engine.step([Feed(slot, [7], 1)])
        assert (logits - engine.logits(slot.tokens)).std() < 0.05 * logits.std()
    engine.close()


def test_a_context_too_large_for_memory_says_what_to_try(whole, tmp_path, monkeypatch):
    def fail(*arguments):
        llama_library._log(
            4, b"ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory", None
        )

    (tmp_path / "m.gguf").write_bytes(whole)
    monkeypatch.setattr(llama_library.library(), "llama_init_from_model", fail)
    with pytest.raises(ModelError, match=r"Out of memory on cpu.*--context 256"):
        LlamaEngine(tmp_path / "m.gguf", "cpu")


def test_a_cpu_build_on_a_gpu_machine_says_how_to_rebuild(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_library, "gpus", dict)
    monkeypatch.setattr(hardware, "installed_cards", lambda: [Card("cuda:0", 10**10, 10**10)])
    with pytest.raises(ModelError, match=r"built without GPU support.*CMAKE_ARGS=-DGGML_"):
        LlamaEngine(tmp_path / "m.gguf", "cuda")


def test_the_device_api_is_reachable():
    import ctypes

    count = llama_library._ggml("dev_count", ctypes.c_size_t)
    handle = llama_library._ggml("dev_get", ctypes.c_void_p, ctypes.c_size_t(count - 1))
    assert llama_library._ggml("dev_name", ctypes.c_char_p, ctypes.c_void_p(handle)) == b"CPU"
    used, total = llama_library.Gpu(handle).memory()
    assert 0 <= used < total
    names = ["CUDA1", "ROCm0", "MTL0", "Metal", "Vulkan0"]
    assert [*map(llama_library.device_name, names)] == ["cuda:1", "cuda:0", "mps", "mps", "vulkan:0"]
