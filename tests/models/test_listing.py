import json
import shutil
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from tests.support.checkpoints import edit_json, stub_gguf
from tests.support.real_servers import CHATML, OLLAMA, ollama
from tuichat.cli.models import models
from tuichat.engines import hardware
from tuichat.engines.placement import Card
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import load_catalogue
from tuichat.models.store.installed import installed_models
from tuichat.models.store.listing import list_models
from tuichat.models.store.resolve import Resolver

pytestmark = pytest.mark.usefixtures("hub")
WEIGHTS = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:1"}
CPU = ModelOptions(device="cpu")


def snapshot(repo, commit="a" * 40):
    """The last one made is the main branch."""
    home = Path(constants.HF_HUB_CACHE, "models--" + repo.replace("/", "--"))
    (home / "refs").mkdir(parents=True, exist_ok=True)
    (home / "refs/main").write_text(commit)
    return home / "snapshots" / commit


def write_ollama_store(store, manifests):
    stub_gguf(store / "blobs/sha256-1", chats=False)
    (folder := store / "manifests/registry.ollama.ai/library/m").mkdir(parents=True)
    for tag, text in manifests.items():
        (folder / tag).write_text(text)


def cut(path, keep=-100):
    path.write_bytes(path.read_bytes()[:keep])


def names():
    return [model.name for model in installed_models()]


def test_each_cached_chat_model_is_listed_by_a_name_that_finds_it(hub, checkpoint):
    pytest.importorskip("llama_cpp")
    for name in ("M-Q2_K", "M-Q4_K_M"):
        stub_gguf(snapshot("me/M", "b" * 40) / f"{name}.gguf")
    folder = snapshot("me/M")
    for name in ("M-Q4_K_M", "M-UD-Q4_K_M", "M-Q8_0-00001-of-00002", "M-Q8_0-00002-of-00002"):
        stub_gguf(folder / f"{name}.gguf")
    shutil.copytree(checkpoint, snapshot("me/plain"))
    assert names() == [
        "me/M:Q4_K_M",
        "me/M/M-UD-Q4_K_M.gguf",
        "me/M:Q8_0",
        f"hf.co/me/M/blob/{'b' * 40}/M-Q2_K.gguf",
        "me/plain",
    ]
    for model in installed_models():
        assert Resolver("", CPU).ready(load_catalogue(CPU).entry(model.name)).on_disk() == model.path
    sizes = {listing.name: listing.size for listing in list_models(CPU)}
    assert sizes["me/M:Q8_0"] == 2 * sizes["me/M:Q4_K_M"] == 2 * (folder / "M-Q4_K_M.gguf").stat().st_size
    assert hub.requests == []


def test_what_cannot_chat_is_left_out_and_breaks_nothing(checkpoint):
    folder = snapshot("me/M")
    stub_gguf(folder / "embed.gguf", "qwen3", qwen3__pooling_type=3)
    stub_gguf(folder / "encoder.gguf", "bert", bert__attention__causal=False)
    stub_gguf(folder / "vision.gguf", "clip", general__type="mmproj")
    stub_gguf(folder / "lora.gguf", general__type="adapter")
    stub_gguf(folder / "base.gguf", chats=False)
    stub_gguf(folder / "dflash-M.gguf")
    stub_gguf(folder / "half-00001-of-00002.gguf")
    stub_gguf(folder / "\x1b[2Jodd\n.gguf")
    for keep in (0, 3, 30, 200, -1500, -100):
        cut(stub_gguf(folder / f"cut{keep}.gguf"), keep)
    (folder / "dangling.gguf").symlink_to("nowhere")
    (folder / "folder.gguf").mkdir()
    kinds = ("embedder", "classifier", "base", "awq", "partial", "cut", "damaged", "odd", "unreferenced")
    of = {kind: shutil.copytree(checkpoint, snapshot(f"me/{kind}")) for kind in kinds}
    (of["embedder"] / "modules.json").write_text("[]")
    edit_json(of["classifier"] / "config.json", architectures=["Qwen2ForSequenceClassification"])
    (of["base"] / "chat_template.jinja").unlink()
    edit_json(of["awq"] / "config.json", quantization_config={"quant_method": "awq"})
    next(of["partial"].glob("*.safetensors")).unlink()
    cut(next(of["cut"].glob("*.safetensors")))
    (of["damaged"] / "config.json").write_bytes(b"\xff{")
    edit_json(of["odd"] / "config.json", architectures=[7])
    (of["unreferenced"].parents[1] / "refs/main").write_bytes(b"\xff\0")
    shutil.rmtree(of["unreferenced"])
    stub_gguf(snapshot("me/whole") / "m.gguf")
    assert names() == ["me/whole/m.gguf"]
    cut(snapshot("me/whole") / "m.gguf")
    assert names() == []


def test_lm_studios_folder_wherever_its_settings_put_it(tmp_path):
    usual = stub_gguf(Path.home() / ".lmstudio/models/me/M-GGUF/M [bold].gguf")
    stub_gguf(usual.with_name("downloading_N.gguf.part"))
    stub_gguf(usual.with_name("mmproj-M.gguf"))
    (Path.home() / ".lmstudio/settings.json").write_text("{")
    assert names() == [str(usual)]
    moved = stub_gguf(tmp_path / "disk/me/N/N.gguf")
    (Path.home() / ".lmstudio-home-pointer").write_text(f"{tmp_path}\n")
    (tmp_path / "settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "disk")}))
    assert names() == [str(usual), str(moved)]


def test_ollamas_damaged_and_cloud_manifests_are_left_out(tmp_path):
    manifests = {
        "whole": json.dumps({"layers": [WEIGHTS]}),
        "cloud": '{"layers": null}',
        "pulling": json.dumps({"layers": [WEIGHTS | {"digest": "sha256:2"}]}),
        "odd": '{"layers": [{"digest": 1}, 2]}',
        "cut": '{"layers": [',
    }
    write_ollama_store(tmp_path / "ollama", manifests)
    assert names() == ["ollama:m:whole"]


@pytest.mark.slow
@pytest.mark.skipif(not OLLAMA, reason="ollama is not on the PATH")
def test_a_store_that_ollama_wrote_is_listed_as_ollama_lists_it(tmp_path, monkeypatch):
    chat = stub_gguf(tmp_path / "chat.gguf", chats=False)
    embedder = stub_gguf(tmp_path / "embed.gguf", "bert", chats=False, bert__pooling_type=1)
    files = {"tiny": chat, "me/other:q8": chat, "hf.co/me/M-GGUF:Q4_K_M": chat, "embed": embedder}
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    with ollama(tmp_path, {name: (file, CHATML, 64) for name, file in files.items()}) as url:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url}/models") as answer:
            own = {f"ollama:{card['id']}" for card in json.load(answer)["data"]}
    assert len(own) == 4
    assert set(names()) == own - {"ollama:embed:latest"}


def test_ollamas_models_may_fit_a_card_that_our_engines_cannot_use(tmp_path, monkeypatch, no_llama):
    write_ollama_store(tmp_path / "ollama", {"whole": json.dumps({"layers": [WEIGHTS]})})
    monkeypatch.setattr(hardware, "installed_cards", lambda: [Card("cuda:0", 0, 8 * 10**9)])
    assert {listing.name: listing.fit for listing in list_models(CPU)}["ollama:m:whole"] == "gpu"


def test_the_command_shows_sizes_and_fit_with_ready_models_first(monkeypatch, write_catalogue):
    pytest.importorskip("llama_cpp")
    monkeypatch.setattr(hardware, "total_memory", lambda: 8 * 10**9)
    write_catalogue("[models.far]\nurl = 'http://box/v1?key=secret'")
    stub_gguf(snapshot("ggml-org/SmolLM3-3B-GGUF") / "SmolLM3-Q4_K_M.gguf")
    stub_gguf(snapshot("me/M") / "M-Q8_0.gguf")
    monkeypatch.setattr("tuichat.engines.llama_library.cards", list)
    rows = [" ".join(line.split()) for line in CliRunner().invoke(models).output.splitlines()]
    assert rows[:3] == [
        "smollm3-3b ready 0.1 GB fits CPU ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf",
        "far ready http://box/v1",
        "me/M:Q8_0 ready 0.1 GB fits CPU Hugging Face cache",
    ]
    assert any(row.startswith("qwen3.5-4b to fetch 2.7 GB fits CPU") for row in rows)
    assert any(row.startswith("gpt-oss-20b to fetch 12.1 GB too large") for row in rows)


def test_a_gguf_is_listed_as_needing_llama_where_that_is_missing(no_llama):
    stub_gguf(snapshot("me/M") / "M-Q8_0.gguf")
    found = {listing.name: (listing.ready, listing.fit) for listing in list_models(CPU)}
    assert (found["me/M:Q8_0"], found["gpt-oss-20b"]) == ((True, "no engine"), (False, "no engine"))
    assert found["smollm2-135m"] == (False, "cpu")
