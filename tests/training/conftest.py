import json

import pytest

from tests.support.checkpoints import make_checkpoint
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


@pytest.fixture
def fits(monkeypatch):
    """Runs the trainer in this process, where torch is already loaded, and lists the samples of each run."""
    runs = []

    def in_child(module, task, job):
        with open(task["samples"]) as samples:  # noqa: PTH123
            runs.append(json.load(samples))
        return trainer.work(task, job.report)

    monkeypatch.setattr(run, "in_child", in_child)
    return runs


@pytest.fixture
def shop(script):
    """A bot with twelve cases, all of them refunds."""
    path = script(SHOP, "shop.py")
    cases = [{"id": n, "input": f"Order {n} broke", "holes": {"kind": "refund"}} for n in range(1, 13)]
    path.with_suffix(".cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    return path
