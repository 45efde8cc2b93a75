"""The app's side of an install that goes on behind it."""

import asyncio

import pytest

from scripts.install.packages import DOING
from scripts.install.pip import Pip
from tests.support.checkpoints import make_checkpoint, make_gguf
from tests.support.screen import SCRIPT, using
from tuichat import ModelError, ToolError, installation
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import open_model
from tuichat.threads import Job
from tuichat.tools.retrieval import encoder
from tuichat.ui import app


@pytest.fixture
def installing():
    installation.folder().mkdir()
    installation.set_unfinished(DOING)
    pip = Pip.if_free("packages")
    with pip.lock:
        yield pip


async def test_a_local_model_waits_and_says_for_what(installing, tmp_path):
    (model := tmp_path / "empty.gguf").touch()
    reports = asyncio.Queue()
    opening = asyncio.create_task(open_model(str(model), ModelOptions(), reports.put_nowait))
    assert (await reports.get()).text == DOING and not opening.done()
    installation.set_unfinished(None)
    installing.lock.close()
    with pytest.raises(ModelError, match=r"empty\.gguf|llama\.cpp is not installed"):
        await opening


@pytest.mark.parametrize(("state", "cause"), [(DOING, "was interrupted"), ("No room.", "No room")])
async def test_an_install_that_ended_early_is_an_error_with_its_remedy(installing, state, cause, tmp_path):
    installation.set_unfinished(state)
    installing.lock.close()
    with pytest.raises(ModelError, match=rf"(?s){cause}.*`make .*run"):
        await open_model(str(make_checkpoint(tmp_path / "model")), ModelOptions(), lambda progress: None)
    with pytest.raises(ToolError, match=cause):
        encoder.embed(["text"], Job())


async def test_a_gguf_runs_where_torch_could_not_be_installed(installing, tmp_path):
    pytest.importorskip("llama_cpp")
    file = make_gguf(make_checkpoint(tmp_path / "model"), tmp_path / "model.gguf")
    installation.set_unfinished("No matching distribution found for torch.")
    installing.lock.close()
    model = await open_model(str(file), ModelOptions(), lambda progress: None)
    await model.close()
    assert model.info.engine == "llama.cpp"


def test_there_is_one_install_at_a_time(installing):
    assert Pip.if_free("packages") is None


async def test_the_app_tells_of_the_compile_s_start_and_end(installing, tmp_path, monkeypatch):
    monkeypatch.setattr(app, "_NEWS_SECONDS", 0.02)
    (bot := tmp_path / "bot.py").write_text(SCRIPT)
    with Pip.if_free("llama").lock as lock:
        async with using(bot) as user:
            installation.post_news("Compiling.", "note")
            await user.until("· Compiling.")
            installation.post_news("It is ready.", "success")
            lock.close()
            await user.until("✓ It is ready.")
    assert installation.take_news() is None
