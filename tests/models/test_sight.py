"""Which models see, and where their projectors and processors come from."""

import shutil

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.seeing import FAMILIES, noise, seeing_checkpoint
from tuichat.engines import llama_library
from tuichat.language.errors import ModelError
from tuichat.language.generation import Message, ModelOptions, Prompt
from tuichat.models.loader import open_model, pull
from tuichat.models.store.hub_cache import snapshot
from tuichat.models.store.identity import identify
from tuichat.models.store.sources import HubSource, projector_files
from tuichat.runtime.window import CannotSee, need_sight

pytestmark = pytest.mark.usefixtures("hub")

PROMPT = Prompt((Message("user", [noise(0, FAMILIES["qwen3.5"].size), "What?"]),))


def ignore(progress):
    pass


@pytest.fixture
async def opened():
    models = []

    async def open_one(name):
        models.append(await open_model(str(name), ModelOptions(), ignore))
        return models[-1]

    yield open_one
    for model in models:
        await model.close()


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_checkpoint(tmp_path_factory.mktemp("seeing"), "qwen3.5")


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("mmproj-F32 mmproj-BF16 mmproj-F16 a-Q8_0", "mmproj-F16"),
        ("mmproj-model-f16", "mmproj-model-f16"),
        ("a-UD-Q5_K_XL a-F16-00001-of-00002 a-F16-00002-of-00002 mmproj-F16", "mmproj-F16"),
        ("b-Q4_K_M mmproj-b-f16 a.mmproj-f32", "a.mmproj-f32"),
        ("b-Q4_K_M mmproj-b-f16", None),
        ("b-Q4_K_M mmproj-F16", None),
        ("", None),
    ],
)
def test_a_gguf_takes_no_projector_that_may_be_another_models(others, expected):
    names = [f"{name}.gguf" for name in ("a-Q4_K_M", *others.split())]
    assert projector_files(names[0], names, is_one_model=False)[:1] == [f"{expected}.gguf"] * bool(expected)


async def test_a_repositorys_projector_is_fetched_at_the_first_picture(hub, tiny_gguf, opened):
    hub.add(
        "a/b", {"b-Q4_K_M.gguf": tiny_gguf.read_bytes(), "mmproj-F16.gguf": b"1", "mmproj-F32.gguf": b"2"}
    )
    model, reports = await opened("a/b"), []
    assert model.info.sees and hub.downloaded == ["b-Q4_K_M.gguf"]
    await model.prepare_sight(reports.append)
    assert hub.downloaded[1:] == ["mmproj-F16.gguf"]
    assert (reports[-1].text, reports[-1].finished) == ("Downloading mmproj-F16.gguf", True)
    hub.requests.clear()
    await (again := await opened("a/b")).prepare_sight(ignore)
    assert again.info.sees and not hub.requests
    with pytest.raises(ModelError, match=r"mmproj-F16\.gguf \(it does not start as a GGUF"):
        await again.count(PROMPT)


async def test_the_projector_is_of_the_models_own_commit(hub, tiny_gguf, opened):
    hub.add("a/b", {"b.gguf": tiny_gguf.read_bytes(), "mmproj.gguf": b"new"})
    model, folder = await opened("a/b"), snapshot(HubSource("a/b"))
    hub.add(f"a/b@{folder.name}", {"mmproj.gguf": b"old"})
    await model.prepare_sight(ignore)
    assert [file.read_bytes() for file in folder.parent.glob("*/mmproj.gguf")] == [b"old"]


async def test_pull_fetches_the_projector_too(hub, tiny_gguf):
    hub.add("a/b", {"b.gguf": tiny_gguf.read_bytes(), "mmproj.gguf": b"1"})
    await pull("a/b", ModelOptions(), ignore)
    assert hub.downloaded == ["b.gguf", "mmproj.gguf"]


async def test_a_repository_with_no_projector_is_known_not_to_see(hub, tiny_gguf, opened, tmp_path):
    hub.add("a/b", {"b.gguf": tiny_gguf.read_bytes()})
    assert not (await opened("a/b")).info.sees
    shutil.rmtree(tmp_path / "cache")  # as if another program had fetched it
    model = await opened("a/b")
    with pytest.raises(
        CannotSee, match=f"a/b cannot see pictures, so it cannot be given {PROMPT.images[0].name}"
    ):
        await need_sight(model, PROMPT.images, ignore)
    assert not model.info.sees and not (await opened("a/b")).info.sees


async def test_a_folder_sees_once_it_has_a_projector(tiny_gguf, tmp_path, opened, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    shutil.copy(tiny_gguf, folder)
    blind = await opened(folder)
    assert not blind.info.sees and "mmproj" in blind.info.why_blind
    with pytest.raises(ModelError, match="cannot see"):
        await blind.count(PROMPT)
    shutil.copy(tiny_gguf, folder / "mmproj.gguf")
    model = await opened(folder)
    assert model.info.sees
    assert identify(str(folder), ModelOptions()) not in blind.identity
    with pytest.raises(ModelError, match=r"cannot run .*mmproj\.gguf"):
        await model.count(PROMPT)

    def missing():
        raise ModelError("Build it again.")

    monkeypatch.setattr(llama_library, "mtmd", missing)
    info = (await opened(folder)).info
    assert (info.sees, info.why_blind) == (False, "Build it again.")


async def test_a_checkpoint_that_sees_is_not_converted_and_gets_its_processor(hub, seeing, opened):
    hub.add("a/b", seeing)
    model = await opened("a/b")
    assert (model.info.engine, model.info.sees) == ("transformers", True)
    size = await model.count(PROMPT)
    for file in snapshot(HubSource("a/b")).glob("*processor_config.json"):
        file.unlink()  # as an earlier release left it
    await (model := await opened("a/b")).prepare_sight(ignore)
    assert await model.count(PROMPT) == size > 42


async def test_an_adapter_for_the_text_alone_still_runs(seeing, tmp_path, opened):
    import peft
    import transformers

    for auto, sees in [("AutoModelForCausalLM", False), ("AutoModelForImageTextToText", True)]:
        base = getattr(transformers, auto).from_pretrained(seeing)
        peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path / auto)
        assert (await opened(tmp_path / auto)).info.sees is sees


async def test_a_checkpoint_of_text_does_not_see(tmp_path, opened):
    assert not (await opened(make_checkpoint(tmp_path / "text", "gemma3_text", head_dim=32))).info.sees
