import asyncio
import json
import shutil
import threading

import pytest

from tests.support.checkpoints import edit_json
from tuichat.engines import hardware
from tuichat.engines.checkpoint import INDEX
from tuichat.engines.placement import Card
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model, pull
from tuichat.models.store import download
from tuichat.models.store.catalogue import load_catalogue
from tuichat.models.store.resolve import Resolver
from tuichat.threads import Job

GB = 10**9
PLAIN = ModelOptions(engine="transformers")
FILES = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors": bytes(4_000_000)}


def ignore(progress):
    pass


async def test_only_needed_files_are_fetched_once_with_progress(hub, checkpoint, capfd):
    hub.add("me/tiny", checkpoint)
    needed = dict(hub.repos["me/tiny"])
    hub.repos["me/tiny"] |= {"pytorch_model.bin": b"x", "onnx/model.onnx": b"x", "own.py": b"x"}
    seen = []
    folder = await pull(
        "me/tiny", PLAIN, lambda progress: seen.append((progress, threading.current_thread()))
    )
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == needed
    assert sorted(hub.downloaded) == sorted(needed)
    assert {thread for _, thread in seen} == {threading.current_thread()}
    counted = [progress for progress, _ in seen if progress.total]
    assert [progress.done for progress in counted] == sorted(progress.done for progress in counted)
    assert (counted[-1].done, counted[-1].unit) == (sum(map(len, needed.values())), "bytes")
    assert seen[-1][0].finished

    hub.requests.clear()
    model = await open_model("me/tiny", PLAIN, ignore)
    await model.close()
    assert (model.info.name, model.info.engine, hub.requests) == ("me/tiny", "transformers", [])
    assert capfd.readouterr() == ("", "")


async def test_a_named_card_is_judged_only_by_what_is_known_of_it(hub, checkpoint, monkeypatch):
    hub.add("me/tiny", checkpoint)
    monkeypatch.setattr(hardware, "torch_gpus", lambda: ["cuda:0"])
    monkeypatch.setattr(hardware, "installed_cards", lambda: [Card("cuda:0", 8 * GB, 8 * GB)])
    with pytest.raises(ModelError, match="sees no cuda:1, only cuda:0"):
        await pull("me/tiny", ModelOptions("transformers", "cuda:1"), ignore)
    assert not hub.downloaded
    monkeypatch.setattr(hardware, "installed_cards", list)  # as with AMD's driver
    assert await pull("me/tiny", ModelOptions("transformers", "cuda"), ignore)


async def test_a_repository_of_ggufs_gives_one_file(hub, tiny_gguf):
    hub.add("me/tiny-GGUF", {"t-f16.gguf": b"x", "t-Q4_K_M.gguf": tiny_gguf.read_bytes(), "README.md": b"x"})
    model = await open_model("me/tiny-GGUF", ModelOptions(), ignore)
    await model.close()
    assert (model.info.engine, model.info.converted, hub.downloaded) == (
        "llama.cpp",
        False,
        ["t-Q4_K_M.gguf"],
    )
    hub.requests.clear()
    assert (await pull("me/tiny-GGUF/t-Q4_K_M.gguf", ModelOptions(), ignore)).name == "t-Q4_K_M.gguf"
    assert hub.requests == []
    with pytest.raises(ModelError, match=r"has no t-Q3\.gguf\. It has t-Q4_K_M\.gguf, t-f16\.gguf"):
        await pull("me/tiny-GGUF/t-Q3.gguf", ModelOptions(), ignore)


@pytest.fixture
def quick(monkeypatch):
    """Downloads in this process."""
    monkeypatch.setattr(download, "in_child", lambda module, task, job: download._download(task, job.report))
    for name in ("DOWNLOAD_CHUNK_SIZE", "HF_HUB_ETAG_TIMEOUT"):  # it sets these
        monkeypatch.setattr(download.constants, name, getattr(download.constants, name))


@pytest.fixture
def llama():
    pytest.importorskip("llama_cpp")


async def test_a_tag_or_a_url_fetches_that_file_of_that_branch(hub, quick, llama):
    hub.add("me/M", {"M-Q4_K_M.gguf": b"four", "M-Q8_0.gguf": b"eight", "mtp-M-Q8_0.gguf": b"draft"})
    hub.add("me/M@v2", {"M-Q8_0.gguf": b"other"})
    names = {"hf.co/me/M:q8_0": b"eight", "https://huggingface.co/me/M/blob/v2/M-Q8_0.gguf": b"other"}
    for _ in range(2):
        hub.requests.clear()
        assert {name: (await pull(name, ModelOptions(), ignore)).read_bytes() for name in names} == names
    assert hub.requests == []
    with pytest.raises(ModelError, match=r"me/M has no Q5_K_M\. It has Q4_K_M, Q8_0\.$"):
        await pull("me/M:Q5_K_M", ModelOptions(), ignore)


@pytest.mark.parametrize(("gone", "taken"), [("old-Q8_0", "new.q8_0"), ("old-Q6_K", "new-UD-Q4_K_XL")])
async def test_an_entrys_renamed_file_falls_back(hub, quick, tiny_gguf, write_catalogue, gone, taken):
    hub.add("me/M", dict.fromkeys(["new.q8_0.gguf", "new-UD-Q4_K_XL.gguf"], tiny_gguf.read_bytes()))
    write_catalogue(f"[models.m]\ngguf = 'me/M/{gone}.gguf'")
    assert (await pull("m", ModelOptions(), ignore)).stem == taken
    hub.requests.clear()
    model = await open_model("m", ModelOptions(device="cpu"), ignore)
    await model.close()
    assert model.info.notes == (f"me/M has no {gone}.gguf, so this is its {taken}.gguf.",)
    assert hub.requests == []
    with pytest.raises(ModelError, match=f"has no {gone}"):  # a file that -m names is never swapped
        await pull(f"me/M/{gone}.gguf", ModelOptions(), ignore)


async def test_shards_are_those_that_the_index_names(hub, quick, checkpoint):
    hub.add("me/M", checkpoint)
    files = hub.repos["me/M"]
    for number, name in enumerate(sorted(name for name in files if name.endswith(".safetensors"))):
        files[f"layers-{number}.safetensors"] = files.pop(name)
        files[INDEX] = files[INDEX].replace(name.encode(), f"layers-{number}.safetensors".encode())
    needed = sorted(files)
    hub.add("me/holed", {name: data for name, data in files.items() if name != "layers-0.safetensors"})
    files["model-00001-of-00001.safetensors"] = b"left from an older upload"
    await pull("me/M", PLAIN, ignore)
    assert sorted(hub.downloaded) == needed
    with pytest.raises(ModelError, match=r"lacks layers-0\.safetensors"):
        await pull("me/holed", PLAIN, ignore)


@pytest.mark.parametrize(
    ("name", "content", "method"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, "ModelOpt FP8"),
        ("config.json", {"text_config": {"quantization_config": {"quant_method": "awq"}}}, "awq"),
    ],
)
async def test_a_quantised_checkpoint_is_refused_before_its_weights(hub, quick, name, content, method):
    hub.add("me/M", FILES | {name: json.dumps(content).encode()})
    with pytest.raises(ModelError, match=f"^me/M is quantised with {method}, .*GGUF[^.]*\\.$"):
        await open_model("me/M", ModelOptions(), ignore)
    assert all(name.endswith(".json") for name in hub.downloaded)


async def test_what_cannot_fit_is_refused_with_one_that_would(hub, quick, llama, monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda: 8 * GB)
    cpu = ModelOptions(device="cpu")
    hub.sizes = {
        "M-Q4_K_M.gguf": 9 * GB,
        "M-Q3_K_M.gguf": 5 * GB,
        "M-Q2_K.gguf": GB,
        "model.safetensors": 40 * GB,
    }
    hub.add("me/M-GGUF", dict.fromkeys(list(hub.sizes)[:3], b"x"))
    hub.add("me/M", FILES | {"config.json": b'{"model_type": "llama"}'})
    with pytest.raises(ModelError, match=r"9\.0 GB.*8\.0 GB of main memory.*-m me/M-GGUF:Q3_K_M \(5\.0 GB\)"):
        await open_model("me/M-GGUF", cpu, ignore)
    with pytest.raises(ModelError, match=r"^me/M is 40\.0 GB[^(]*-m qwen3\.5-9b \(5\.7 GB\) would fit\.$"):
        await pull("me/M", cpu, ignore)
    assert hub.downloaded == ["config.json"]
    assert (await pull("me/M-GGUF", cpu, ignore, must_fit=False)).name == "M-Q4_K_M.gguf"


async def test_an_adapter_comes_with_its_base(hub, quick, checkpoint, tmp_path):
    def adapter(base):
        config = {"peft_type": "LORA", "base_model_name_or_path": base}
        return {"adapter_config.json": json.dumps(config).encode(), "adapter_model.safetensors": b"x"}

    def resolved(name):
        return Resolver(name, ModelOptions()).resolve(load_catalogue(PLAIN).entry(name), Job())

    hub.add("me/base", checkpoint)
    hub.add("me/lora", adapter("me/base") | {"optimizer.pt": b"x"})
    found = resolved("me/lora")
    assert sorted(hub.downloaded) == sorted([*hub.repos["me/base"], *adapter("")])
    assert (found.backend.kind, found.path) == ("transformers", await pull("me/base", PLAIN, ignore))
    assert sorted(file.name for file in found.adapter.iterdir()) == sorted(adapter(""))

    hub.add("me/both", hub.repos["me/base"] | adapter("me/base"))
    both = resolved("me/both")
    assert (both.adapter, sorted(file.name for file in both.path.iterdir())) == (
        None,
        sorted(hub.repos["me/both"]),
    )

    with pytest.raises(ModelError, match="me--lora"):  # the engine gets it, and finds it damaged
        await open_model("me/lora", PLAIN, ignore)

    own = shutil.copytree(found.adapter, tmp_path / "own")
    hub.requests.clear()
    assert (resolved(str(own)).path, resolved("me/lora"), hub.requests) == (found.path, found, [])
    edit_json(own / "adapter_config.json", base_model_name_or_path="/workspace/gone")
    with pytest.raises(ModelError, match="/workspace/gone, is not on this machine"):
        resolved(str(own))


async def test_cancelling_stops_a_stalled_download_and_leaves_no_part(hub, tmp_path):
    def parts():
        return list((tmp_path / "downloads").rglob("*.incomplete"))

    hub.add("me/big", FILES)
    hub.stalls = "model.safetensors"
    task = asyncio.create_task(pull("me/big", PLAIN, ignore))
    while hub.stalls not in hub.downloaded:
        assert not task.done()
        await asyncio.sleep(0.01)
    assert parts()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(hub.client_left.wait, 60)
    while any(thread.name == "tuichat-job" for thread in threading.enumerate()):
        await asyncio.sleep(0.01)
    assert not parts()
    assert download.cached(download.HubSource("me/big"), gguf=False) is None


async def test_missing_gated_pickled_and_offline_are_told_apart(hub):
    hub.add("me/gated", FILES)
    hub.gated.add("me/gated")
    hub.add("me/pickled", {"config.json": b"{}", "pytorch_model.bin": b"x"})
    for name, message in [("lost", "no repository me/lost"), ("gated", "is gated"), ("pickled", "Pickled")]:
        with pytest.raises(ModelError, match=message):
            await open_model(f"me/{name}", PLAIN, ignore)
    assert hub.downloaded == []
    hub.stop()
    with pytest.raises(ModelError, match="No network"):
        await open_model("me/lost", PLAIN, ignore)


async def test_a_hub_that_never_answers_is_asked_once(hub, monkeypatch):
    monkeypatch.setattr(download, "HUB_TIMEOUT", 0.5)
    hub.silent = True
    with pytest.raises(ModelError, match=r"granite-3b, smollm2-1\.7b, smollm2-360m: No network"):
        await open_model(None, PLAIN, ignore)
    assert len([path for _, path in hub.requests if path.startswith("/api/models")]) <= 1
