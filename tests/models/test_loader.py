import asyncio
import subprocess
import sys
import threading

import pytest

from tuichat.engines import hardware, llama_library
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model, pull
from tuichat.models.store import resolve
from tuichat.models.store.backends import backends
from tuichat.models.store.catalogue import LocalEntry
from tuichat.models.store.listing import list_models
from tuichat.models.store.sources import HubSource
from tuichat.threads import in_thread

pytestmark = pytest.mark.usefixtures("hub")


async def info(name=None, **options):
    model = await open_model(name, ModelOptions(**options), lambda progress: None)
    await model.close()
    return model.info


@pytest.mark.parametrize(
    ("llama", "torch", "options", "expected"),
    [
        ("cpu", "cpu", {}, ["gguf", "converted", "transformers"]),
        ("cpu", "gpu", {}, ["transformers", "gguf"]),
        ("gpu", "gpu", {}, ["gguf", "converted", "transformers"]),
        ("gpu", "cpu", {}, ["gguf", "converted", "transformers"]),
        ("cpu", "gpu", {"device": "cpu"}, ["gguf", "converted", "transformers"]),
        ("cpu", "gpu", {"engine": "llama"}, ["gguf", "converted"]),
        ("gpu", "cpu", {"engine": "transformers"}, ["transformers"]),
    ],
)
def test_the_fastest_engine_comes_first(monkeypatch, llama, torch, options, expected):
    monkeypatch.setattr(llama_library, "installed", lambda: True)
    monkeypatch.setattr(llama_library, "gpus", lambda: {"cuda:0": None} if llama == "gpu" else {})
    monkeypatch.setattr(hardware, "torch_gpus", lambda: ["cuda:0"] if torch == "gpu" else [])
    entry = LocalEntry(HubSource("a/b", "c.gguf"), HubSource("a/d"))
    assert [backend.kind for backend in backends(entry, ModelOptions(**options))] == expected


async def test_a_gguf_by_its_file_or_its_folder(tiny_gguf):
    opened = await info(str(tiny_gguf), context=100)
    assert (opened.engine, opened.context, opened.converted) == ("llama.cpp", 100, False)
    assert (await info(str(tiny_gguf.parent))).engine == "llama.cpp"
    with pytest.raises(ModelError, match=r"only llama\.cpp runs"):
        await info(str(tiny_gguf), engine="transformers")


async def test_an_entry_sets_what_the_command_line_leaves_open(tiny_gguf, write_catalogue):
    write_catalogue(
        f"[models.a]\ngguf = '{tiny_gguf}'\ncontext = 99\ndevice = 'cuda:7'\ntop_k = 3\nthink = false"
    )
    with pytest.raises(ModelError, match="cuda:7"):
        await info("a")
    opened = await info("a", device="cpu")
    assert (opened.context, opened.defaults) == (99, {"top_k": 3, "think": False})
    assert (await info("a", device="cpu", context=64)).context == 64


async def test_a_gguf_without_llama_says_how_to_install_it(no_llama, tmp_path):
    (tmp_path / "m.gguf").touch()
    with pytest.raises(ModelError, match="pip install llama-cpp-python"):
        await info(str(tmp_path / "m.gguf"))


async def test_a_missing_gpu_is_refused_before_any_download(hub, no_llama):
    with pytest.raises(ModelError, match="cannot use cuda:1"):
        await info("smollm2-360m", device="cuda:1")
    assert hub.requests == []


async def test_the_default_is_the_first_that_can_be_had_at_reading_speed(hub, no_llama, checkpoint):
    hub.add("HuggingFaceTB/SmolLM2-1.7B-Instruct", checkpoint, parameters=1_700_000_000)
    hub.add("HuggingFaceTB/SmolLM2-360M-Instruct", checkpoint, parameters=360_000_000)
    first = await info()
    assert first.name == "smollm2-360m"
    assert "granite-3b" in first.notes[0] and "no repository" in first.notes[0]
    assert "smollm2-1.7b" in first.notes[1] and "1.7B parameters it is too slow" in first.notes[1]
    assert not any("1.7B-Instruct/resolve" in path for _, path in hub.requests)

    hub.requests.clear()
    again = await info()
    assert again.name == "smollm2-360m"
    assert "tuichat models pull granite-3b" in again.notes[0]
    listings = {listing.name: (listing.ready, listing.default) for listing in list_models(ModelOptions())}
    assert (listings["smollm2-360m"], listings["granite-3b"]) == ((True, True), (False, False))
    assert hub.requests == []
    with pytest.raises(ModelError, match="no repository ibm-granite"):  # a named model is never swapped
        await info("granite-3b")


async def test_the_users_own_order_is_tried_once_then_remembered(hub, no_llama, checkpoint, write_catalogue):
    write_catalogue(
        f"default = ['far', 'near']\n[models.far]\ntransformers = 'me/far'\n"
        f"[models.near]\ntransformers = '{checkpoint}'"
    )
    assert "no repository me/far" in (await info()).notes[0]
    hub.requests.clear()
    assert (await info()).name == "near"
    assert hub.requests == []


async def test_a_slow_default_is_better_than_none(no_llama, checkpoint, write_catalogue, monkeypatch):
    monkeypatch.setattr(resolve, "READING_SPEED_PARAMETERS", 10)
    write_catalogue(f"default = ['big']\n[models.big]\ntransformers = '{checkpoint}'")
    assert (await info()).notes == ("Nothing here runs at reading speed, so big will be slow.",)


async def test_a_damaged_default_is_reported_not_replaced(hub, tiny_gguf, write_catalogue, home):
    write_catalogue("default = ['bad', 'smollm2-360m']\n[models.bad]\ngguf = 'bad.gguf'")
    (home / "bad.gguf").write_bytes(b"junk")
    with pytest.raises(ModelError, match="is damaged"):
        await info()
    assert hub.requests == []


async def test_a_url_entry_is_opened_as_a_remote_model(hub, write_catalogue, monkeypatch):
    async def open_remote(name, entry, options):
        raise ModelError(f"{name} at {entry.url}")

    monkeypatch.setattr("tuichat.models.remote.open_remote", open_remote)
    write_catalogue(f"[models.far]\nurl = '{hub.url}/v1'\nmodel = 'm'")
    with pytest.raises(ModelError, match=f"far at {hub.url}/v1"):
        await info("far")
    with pytest.raises(ModelError, match="nothing to download"):
        await pull("far", ModelOptions(), print)


async def test_cancelling_does_not_wait_and_a_late_result_is_freed():
    release, freed = threading.Event(), threading.Event()
    task = asyncio.create_task(in_thread(lambda job: release.wait(), print, lambda result: freed.set()))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert all(thread.daemon for thread in threading.enumerate() if thread.name == "tuichat-job")
    assert not freed.is_set()
    release.set()
    assert freed.wait(60)


def test_a_model_that_is_left_open_is_freed_before_the_libraries_go(tiny_gguf):
    """On Metal, ggml asserts in its own exit handler if a model is still there. Python's run before it."""
    program = f"""
import asyncio, llama_cpp
from tuichat import Chat
free = llama_cpp.llama_model_free
llama_cpp.llama_model_free = lambda model: print("freed") or free(model)
async def main():
    await chat.__aenter__()
    await chat.send("Hi")
    print("left open")
chat = Chat("chat", {str(tiny_gguf)!r}, max_tokens=1)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "left open\nfreed\n"), done.stderr
