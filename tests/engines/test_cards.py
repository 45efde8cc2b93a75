"""The engines on made-up cards. Nothing here runs on a GPU; test_gpu.py does, where there is one."""

import ctypes
import re
from types import SimpleNamespace

import gguf
import pytest
import torch
from click.testing import CliRunner

from tests.engines.test_checkpoints import with_images
from tests.support.architectures import GGUFS, random_checkpoint, random_gguf
from tuichat import Chat
from tuichat.cli.main import tuichat
from tuichat.engines import devices, hardware, llama, llama_library, nvidia, transformers
from tuichat.engines.gguf_header import read_header
from tuichat.engines.llama_sizes import gguf_sizes
from tuichat.engines.placement import Card, Placement
from tuichat.engines.transformers_loading import load_config, load_model, load_skeleton
from tuichat.engines.transformers_sizes import ModuleLayout
from tuichat.language.errors import ModelError

GB = 10**9
BOX = {
    b"0000:17:00.0": (80 * GB, 3 * GB),
    b"0000:65:00.0": (24 * GB, 23 * GB),
    b"0000:CA:00.0": (80 * GB, 79 * GB),
}


@pytest.fixture
def driver(monkeypatch):
    """Installs a driver for the BOX, on which CUDA shows these cards, in this order."""

    def install(visible=(0, 1, 2), version=13000, error=0, size=None):
        addresses, handles = list(BOX), {address: place + 1 for place, address in enumerate(BOX)}

        def writes(value):
            return lambda out, *given: setattr(
                out.contents, "value", value(*(getattr(x, "value", x) for x in given))
            )

        def memory(handle, out):
            out[:2] = BOX[addresses[handle.value - 1]]

        library = SimpleNamespace(
            cuInit=lambda flags: error or (0 if visible else 100),
            cuDriverGetVersion=writes(lambda: version),
            cuDeviceGetCount=writes(lambda: len(visible)),
            cuDeviceGet=writes(lambda index: visible[index]),
            cuDeviceTotalMem_v2=writes(lambda card: size or BOX[addresses[card]][0]),
            cuDeviceGetAttribute=writes(lambda attribute, card: 0),
            cuDeviceGetPCIBusId=lambda out, length, card: setattr(out, "value", addresses[card.value]),
            nvmlInit_v2=int,
            nvmlShutdown=int,
            nvmlDeviceGetHandleByPciBusId_v2=lambda address, out: writes(handles.get)(out, address),
            nvmlDeviceGetMemoryInfo=memory,
        )
        monkeypatch.setattr(nvidia, "_library", lambda name: library)

    monkeypatch.setattr(hardware.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(hardware.platform, "libc_ver", lambda: ("glibc", "2.35"))
    monkeypatch.setattr(hardware, "_torch_build", lambda toolkit: 13 if toolkit == "cuda" else 0)
    monkeypatch.setattr(llama_library, "gpus", dict)
    monkeypatch.setattr(transformers, "usable_gpus", list)
    return install


def test_cards_are_numbered_as_cuda_shows_them(driver, monkeypatch):
    driver(visible=(2, 0))
    assert nvidia.cards() == [Card("cuda:0", 79 * GB, 80 * GB), Card("cuda:1", 3 * GB, 80 * GB)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    with pytest.raises(ModelError, match=r"sees no cuda:2.*CUDA_VISIBLE_DEVICES=2,0, numbered from 0"):
        hardware.pick_device("cuda:2", hardware.torch_gpus(), "transformers", "")
    driver(visible=(0,), size=10 * GB)  # a slice, of a card that others have filled
    assert nvidia.cards() == [Card("cuda:0", 10 * GB, 10 * GB)]


def test_torch_is_not_counted_on_where_the_driver_is_too_old(driver):
    driver(version=12040)
    assert hardware.torch_gpus() == []
    driver(version=13020)
    assert hardware.torch_gpus() == ["cuda:0", "cuda:1", "cuda:2"]


@pytest.mark.parametrize(
    ("built", "card", "runs"),
    [
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", (7, 0), False),
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", (8, 9), True),
        ("sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", (12, 1), True),
        ("sm_50 sm_60 sm_70 sm_80 sm_90a", (12, 0), False),
        ("sm_80 sm_90 compute_90", (12, 0), True),
        ("gfx90a gfx1100", (11, 0), True),
    ],
)
def test_a_card_counts_only_if_torch_has_kernels_for_it(monkeypatch, built, card, runs):
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: card)
    assert transformers._is_built_for(0) is runs


@pytest.mark.parametrize(
    ("family", "card", "dtype"),
    [
        *((family, 7, torch.bfloat16) for family in ("gemma2", "gemma3_text", "glm4", "glm4_moe")),
        ("llama", 7, torch.float16),
        ("llama", 8, torch.bfloat16),
    ],
)
def test_a_family_that_overflows_float16_never_gets_it(monkeypatch, family, card, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda name: (card, 0))
    assert transformers._dtype(["cuda:0"], 10**9, family) == dtype


def test_any_other_overflow_of_float16_is_named(tiny, monkeypatch):
    monkeypatch.setattr(transformers, "_dtype", lambda *_: torch.float16)
    engine = transformers.TransformersEngine(tiny("llama3"), "cpu")
    engine.logits([5, 6])
    for weights in engine._model.model.layers[0].mlp.parameters():
        weights *= 1000
    with pytest.raises(ModelError, match="overflow float16"):
        engine.logits([5, 6])


def test_attention_never_runs_on_cudnn(tiny):
    torch.backends.cuda.enable_cudnn_sdp(True)
    load_model(tiny("llama3"), load_config(tiny("llama3")), torch.bfloat16)  # as the trainer does too
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_an_old_glibc_is_blamed_and_not_the_driver(driver, monkeypatch):
    driver()
    monkeypatch.setattr(hardware.platform, "libc_ver", lambda: ("glibc", "2.34"))
    assert "this system has 2.34" in llama_library.gpu_fix() and "driver" not in llama_library.gpu_fix()


def said(tiny_engine, tiny, *options):
    """What `tuichat gen` prints beside its answer."""
    is_llama = tiny_engine("llama3").name == "llama.cpp"
    source = tiny("llama3").with_suffix(".gguf") if is_llama else tiny("llama3")
    engine = "llama" if is_llama else "transformers"
    arguments = ["gen", "Hi", "-m", str(source), "--engine", engine, "--max-tokens", "1", *options]
    result = CliRunner().invoke(tuichat, arguments)
    assert result.exit_code == 0, result.output
    return engine, result.stderr


def test_an_unused_gpu_is_said_with_the_command_that_mends_it(
    driver, tiny_engine, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("TUICHAT_INSTALL", str(tmp_path / "install"))
    driver(version=12040)
    engine, text = said(tiny_engine, tiny)
    by_pip = {
        "llama": "-DGGML_(CUDA|METAL)=on pip install",
        "transformers": r"only 12\.4.*pip install.*cu126",
    }
    assert re.search(f"runs on the CPU, though this machine has a GPU.*{by_pip[engine]}", text)
    (tmp_path / "install").mkdir()
    assert re.search(f"`make .*{'llama' if engine == 'llama' else 'gpu'}", said(tiny_engine, tiny)[1])
    assert "GPU" not in said(tiny_engine, tiny, "--device", "cpu")[1]
    driver(error=803)
    assert "its driver does not start (CUDA error 803)" in said(tiny_engine, tiny)[1]
    driver(visible=())
    assert "GPU" not in said(tiny_engine, tiny)[1]


async def test_a_program_is_warned_of_an_unused_gpu(driver, tiny):
    driver(version=12040)
    with pytest.warns(RuntimeWarning, match="though this machine has a GPU"):
        async with Chat("chat", tiny("llama3"), engine="transformers", max_tokens=1) as chat:
            await chat.send("Hi")


def test_a_gpu_with_no_room_is_said():
    cards = [Card("cuda:0", GB // 2, 24 * GB)]
    [note] = devices.placement_notes(Placement(8192, ("cpu",), 0, 1.0), cards, None, "")
    assert "runs on the CPU" in note and "0.5 GB free on cuda:0" in note
    [note] = devices.placement_notes(Placement(8192, ("cpu", "cuda:0"), 2, 0.5), cards, None, "")
    assert "Part of it is in main memory" in note


@pytest.mark.parametrize("design", GGUFS)
def test_a_ggufs_cache_is_as_large_as_llama_cpp_makes_it(design, tiny, tmp_path):
    library, log = pytest.importorskip("llama_cpp"), []
    path = random_gguf(tmp_path / "m.gguf", design, tiny("llama3"), context=65536)
    llama_library.library()
    callback = type(llama_library._LOG_CALLBACK)(
        lambda level, text, _: log.append(text.decode(errors="replace"))
    )
    library.llama_log_set(callback, None)
    try:
        llama.LlamaEngine(path, "cpu", 65536).close()
    finally:
        library.llama_log_set(llama_library._LOG_CALLBACK, None)
    made = sum(map(float, re.findall(r"KV buffer size = +([\d.]+) MiB", "".join(log)))) * 2**20
    sizes = gguf_sizes(path, read_header(path), 32)
    assert sizes.total(65536) - sizes.total(0) == pytest.approx(made, rel=0.02)
    assert sizes.total(0) == pytest.approx(path.stat().st_size, rel=0.2)
    assert (len(sizes.layers), sizes.trained) == (3, 65536)


def test_a_split_gguf_has_the_size_of_all_its_parts(tiny, tmp_path):
    pytest.importorskip("llama_cpp")
    whole = random_gguf(tmp_path / "whole.gguf", "llama", tiny("llama3"))
    reader, writer = (
        gguf.GGUFReader(whole),
        gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=8),
    )
    for key, value in read_header(whole).metadata.items():
        if type(value) is int and key.startswith("llama."):
            writer.add_uint32(key, value)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    first = tmp_path / "m-00001-of-00003.gguf"
    assert gguf_sizes(first, read_header(first), 0) == gguf_sizes(whole, read_header(whole), 0)


def test_llama_cpp_is_told_each_cards_layers_and_whose_experts_stay_behind():
    options = pytest.importorskip("llama_cpp").llama_model_default_params()
    placement = Placement(8192, ("cpu", "cuda:2", "cuda:2", "cuda:2", "cuda:0"), 2, 0.5)
    held = llama._place(options, placement, [llama_library.Gpu(72), llama_library.Gpu(70)])
    assert (ctypes.c_void_p * 3).from_address(options.devices)[:] == [72, 70, None]
    assert (options.n_gpu_layers, options.tensor_split[:3]) == (4, [3, 1, 0])
    pattern, buffer, end = (ctypes.c_void_p * 3).from_address(options.tensor_buft_overrides)
    names = [
        "blk.1.ffn_up_exps.weight",
        "blk.1.ffn_up.weight",
        "blk.2.ffn_up_exps.weight",
        "blk.10.ffn_up_exps",
    ]
    assert [name for name in names if re.search(ctypes.string_at(pattern).decode(), name)] == names[:1]
    assert (buffer, end, bool(held)) == (llama_library.cpu_buffer_type(), None, True)


@pytest.mark.parametrize("design", ["llama", "qwen3.5", "gemma, shared keys", "qwen3_vl"])
def test_a_checkpoints_sizes_and_device_map_cover_all_of_it(design, tmp_path):
    from accelerate.utils import check_device_map

    folder = with_images(tmp_path, design) if design == "qwen3_vl" else random_checkpoint(tmp_path, design)
    config = load_config(folder)
    sees = design == "qwen3_vl"
    layout = ModuleLayout(load_skeleton(folder, config, sees))
    model = load_model(folder, config, torch.bfloat16, sees=sees)
    sizes = layout.sizes(2, 0, may_offload=True, on_card=True)
    assert sizes.total(0) == sum(weights.nbytes for weights in model.parameters())
    cache = model(torch.tensor([[5, 6, 7]]), use_cache=True).cache
    held = sum(2 * layer.keys.nbytes for layer in cache.layers if getattr(layer, "keys", None) is not None)
    assert sizes.total(3) - sizes.total(0) == 3 * held
    count = len(sizes.layers)
    places = layout.device_map(Placement(512, ("cuda:1",) * (count - 1) + ("cuda:0",), 1, 0.3))
    check_device_map(model, places)
    assert not any(name.startswith(f"{other}.") for name in places for other in places)
    assert [name.rpartition("layers.")[2] for name in places if places[name] == "cpu"] == ["0"]
    assert places["lm_head"] == "cuda:0"
