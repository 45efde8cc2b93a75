import asyncio
import threading

import pytest

from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model, pull
from tuichat.models.store import download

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
