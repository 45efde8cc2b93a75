import asyncio
import json
import shutil
from pathlib import Path

import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.scripts import write_bot
from tuichat.testing import ScriptedModel
from tuichat.training import run, trainer

SHOP = """
async def bot():
    yield system("Sort the messages.")
    while True:
        yield listen()
        kind = yield assistant("Kind: ", hole("kind", choice("refund", "status"), train=True))
        yield say(kind)
"""


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("base"), "llama", "qwen", dtype="float32")


def train_in_process(monkeypatch):
    """Here torch is already loaded. Returns a list that gets the samples of each run."""
    runs = []

    def in_child(module, task, job):
        runs.append(json.loads(Path(task["samples"]).read_text()))
        return trainer.work(task, job.report)

    monkeypatch.setattr(run, "in_child", in_child)
    return runs


def write_shop(folder):
    """A bot with twelve cases, all of them refunds."""
    path = write_bot(folder / "bots" / "shop.py", SHOP)
    cases = [{"id": n, "input": f"Order {n} broke", "holes": {"kind": "refund"}} for n in range(1, 13)]
    path.with_suffix(".cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    return path


@pytest.fixture
def fits(monkeypatch):
    return train_in_process(monkeypatch)


@pytest.fixture
def shop(tmp_path):
    return write_shop(tmp_path)


@pytest.fixture(scope="session")
def adapter(base, tmp_path_factory):
    bot, model = write_shop(tmp_path_factory.mktemp("trained")), ScriptedModel({"kind": "status"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUICHAT_HOME", str(bot.parent / "home"))
        train_in_process(patch)
        asyncio.run(run.train(bot, model=model, base=base, epochs=16, engine="transformers", device="cpu"))
    return bot.with_suffix(".adapter")


@pytest.fixture
def trained_shop(shop, adapter):
    shutil.copytree(adapter, shop.with_suffix(".adapter"))
    return shop
