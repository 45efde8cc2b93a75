from types import SimpleNamespace

from tuichat import Chat
from tuichat.models import pool
from tuichat.runtime import holes, turn
from tuichat.testing import ScriptedModel
from tuichat.ui.state.status import Status


async def test_the_wait_for_a_download_is_no_part_of_the_speed(monkeypatch):
    clock, status = SimpleNamespace(now=0.0), Status()

    def tick():
        clock.now += 1
        return clock.now

    async def download(*arguments):
        clock.now += 600
        return ScriptedModel({"answer": "Hello there, and welcome."})

    for module in (holes, turn):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=tick))
    monkeypatch.setattr(pool, "open_model", download)
    async with Chat("chat", "a-model", on_event=status.apply) as chat:
        await chat.send("Hi")
    assert clock.now > 600
    assert status.speed > 1
