"""For whoever runs the server: its health, its log, reloads and its end."""

import asyncio
import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import openai
import pytest

from tests.support.scripts import edit
from tests.support.servers import until
from tuichat import answer, hole, listen
from tuichat.cli.options import bot_and_conversation
from tuichat.language.errors import ModelError
from tuichat.models import adapter, pool
from tuichat.serve import completion, server, service
from tuichat.serve.app import build_app
from tuichat.testing import ScriptedModel

HELLO = {"messages": [{"role": "user", "content": "Hi"}]}


async def test_health_needs_no_key_and_tells_only_whether_the_model_has_loaded(served):
    bot = await served("chat")
    async with httpx2.AsyncClient(trust_env=False, base_url=str(bot.client.base_url.join("/"))) as client:
        loaded = await client.get("/health")
        bot.service.ready.clear()
        loading = await client.get("/health")
    assert (loaded.status_code, loaded.json()) == (200, {"status": "ok"})
    assert (loading.status_code, loading.json(), bot.lines) == (503, {"status": "loading"}, [])


async def test_each_request_has_one_line_with_no_text(served):
    async def fragile():
        while (text := (yield listen())) != "SECRET":
            yield answer()
        raise ValueError(text)

    bot = await served(fragile, {"answer": "SECRET reply"})
    usage = (await bot.create("SECRET first", user="SECRET name")).usage
    with pytest.raises(openai.InternalServerError):
        await bot.reply("SECRET first", "SECRET reply", "SECRET", user="SECRET name", stream=True)
    with pytest.raises(openai.BadRequestError):
        await bot.reply("SECRET", n=2)
    await until(lambda: len(bot.lines) == 3)
    done, failed, refused = bot.lines
    assert [line["status"] for line in bot.lines] == [200, 500, 400] and "SECRET" not in str(bot.lines)
    assert done["conversation"] == failed["conversation"] != refused["conversation"]
    assert (done["prompt_tokens"], done["completion_tokens"]) == (
        usage.prompt_tokens,
        usage.completion_tokens,
    )
    assert done["seconds"] > 0 and refused["total_tokens"] == 0


async def test_comments_keep_a_stream_alive_while_holes_are_hidden(served, monkeypatch):
    monkeypatch.setattr(completion, "KEEP_ALIVE_SECONDS", 0.01)
    gate, lines = asyncio.Event(), []

    async def pondering():
        yield listen()
        yield hole("plan", check=lambda text: gate.wait())
        yield answer()

    bot = await served(pondering, {"plan": "Go", "answer": "Done"})
    create = bot.client.chat.completions.with_streaming_response.create
    async with create(model="any", stream=True, **HELLO) as response:
        async for line in response.iter_lines():
            lines.append(line)
            if sum(one.startswith(":") for one in lines) == 3:
                gate.set()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "Done"


@asynccontextmanager
async def following(bot, monkeypatch):
    """Gives a function that waits for the next reload, and returns what was said of it."""
    monkeypatch.setattr(service, "POLL_SECONDS", 0.01)

    async def reloaded():
        await until(lambda: bot.log)
        return bot.log.pop()

    task = asyncio.create_task(bot.service.follow_saves())
    try:
        yield reloaded
    finally:
        task.cancel()


async def test_a_reload_follows_the_script_and_its_helpers_unless_they_are_broken(
    served, script, monkeypatch
):
    helper = script("WORD = 'old'", "helper.py")
    path = script("""
        from helper import WORD
        async def bot():
            count = 0
            while True:
                yield listen()
                count += 1
                yield say(f"{WORD} {count}")
    """)
    bot = await served(path)
    history = await bot.talk("a")
    async with following(bot, monkeypatch) as reloaded:
        for file, old, new, told, reply in [
            (helper, "old", "new", "reloaded bot", "new 2"),
            (helper, "'new'", "'newer", "helper.py, line 2", "new 2"),
            (helper, "'newer", "'newest'", "reloaded bot", "newest 2"),
            (path, "count = 0", "count = zero", "NameError", "newest 2"),
            (path, "bot()", "bot(zero: int)", "needs a value for 'zero'", "newest 2"),
            (path, "zero: int", "zero: int = 10", "reloaded bot", "newest 12"),
        ]:
            edit(file, old, new)
            assert told in await reloaded()
            assert await bot.reply(*history, "b") == reply


RELEASE = """
    @tool(confirm=False)
    def pay() -> int:
        return NUMBER
    async def bot():
        yield say((first := (yield listen())))
        yield listen()
        yield say(f"{first}, receipt {await pay()}, from release NUMBER")
"""


@pytest.mark.parametrize("is_inside", [False, True])
async def test_chats_and_effects_follow_a_link_to_a_new_release(served, script, monkeypatch, is_inside):
    def deploy(number):
        path = script(RELEASE.replace("NUMBER", number), f"{number}/shop.py")
        current = path.parents[1] / "current"
        current.unlink(missing_ok=True)
        current.symlink_to(number)
        monkeypatch.chdir(current if is_inside else current.parent)
        monkeypatch.setenv("PWD", str(current) if is_inside else "/")
        return path

    deploy("1")
    old = await served(name := "shop.py" if is_inside else "current/shop.py")
    history = await old.talk("Tea", "Yes", user="ann")
    async with following(old, monkeypatch) as reloaded:
        path = deploy("2")
        assert await reloaded() == "reloaded shop"
    assert bot_and_conversation(None, False, old.lines[0]["conversation"])[0] == path
    for bot in (old, await served(name)):
        assert await bot.reply(*history[:-1], user="ann") == "Tea, receipt 1, from release 2"


async def test_the_adapter_changes_only_by_a_reload_that_works(served, script, monkeypatch):
    async def open_model(name, options, on_event):
        if (word := Path(name, "weights").read_text()) == "broken":
            raise ModelError("The weights are damaged.")
        return ScriptedModel({"answer": word})

    def train(word):
        folder.mkdir(exist_ok=True)
        (folder / "weights").write_text(word)
        adapter.Training("base", {"answer": adapter.TrainedHole([], "", "", "", "")}, [], []).write(folder)

    monkeypatch.setattr(pool, "open_model", open_model)
    path = script("async def bot():\n    yield listen()\n    yield answer(train=True)")
    folder = path.with_suffix(".adapter")
    train("first")
    bot = await served(path, {"answer": "untrained"})
    train("second")
    assert await bot.reply("Hi") == "first"
    async with following(bot, monkeypatch) as reloaded:
        assert ("reloaded" in await reloaded(), await bot.reply("Hi")) == (True, "second")
        train("broken")
        assert ("damaged" in await reloaded(), await bot.reply("Hi")) == (True, "second")
        (folder / adapter.RECORD).write_text("{")
        assert (adapter.RECORD in await reloaded(), await bot.reply("Hi")) == (True, "second")
        train("third")
        assert ("reloaded" in await reloaded(), await bot.reply("Hi")) == (True, "third")


async def test_a_turn_that_outlasts_the_grace_is_stopped(served, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.01)
    ending, lines = asyncio.Event(), []

    async def endless():
        yield listen()
        ending.set()
        await asyncio.Event().wait()

    app = build_app((await served(endless)).service, "key", 0, lines.append)
    with server.bind("127.0.0.1", 0) as listener:
        url, serving = server.url_of(listener), asyncio.create_task(server.serve_on(listener, app, ending))
        async with httpx2.AsyncClient(trust_env=False, headers={"authorization": "Bearer key"}) as client:
            with pytest.raises(httpx2.TransportError):
                await client.post(f"{url}/chat/completions", json=HELLO, timeout=30)
        await serving
    assert json.loads(lines[0])["status"] == 499


async def test_sigterm_lets_a_running_turn_finish_even_inside_the_script(script):
    path = script("""
        import asyncio, signal
        async def bot():
            if (text := (yield listen())) != "Hi":
                raise ValueError(text)
            signal.raise_signal(signal.SIGTERM)
            await asyncio.sleep(0.5)
            yield say("Finished")
    """)
    main = Path(__file__).parents[1] / "cli" / "scripted_main.py"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, main, "serve", path, "--port", "0", "--reload", "--keep", "0", "-m", "{}"),
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, "TUICHAT_API_KEY": "key"},
    )
    try:
        url = re.search(r"http://\S+", (await process.stderr.readline()).decode())[0]
        async with httpx2.AsyncClient(trust_env=False, headers={"authorization": "Bearer key"}) as client:
            quoted = {"messages": [{"role": "user", "content": 'Note\n{"status": 204}\nthat'}]}
            await client.post(f"{url}/chat/completions", json=quoted, timeout=60)
            response = await client.post(f"{url}/chat/completions", json=HELLO, timeout=60)
        assert response.json()["choices"][0]["message"]["content"] == "Finished"
        told = (await process.stderr.read()).decode()
        lines = [json.loads(line) for line in told.splitlines() if not line.startswith("tuichat: ")]
        assert "in memory only" in told and [line["status"] for line in lines] == [500, 200]
        assert await process.wait() == 128 + signal.SIGTERM
    finally:
        if process.returncode is None:
            process.kill()
