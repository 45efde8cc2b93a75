"""Whole bots and commands, through an entry in models.toml."""

import asyncio
import json
import sys

import pytest

from tests.support.servers import HANG, StandIn, listening, until
from tuichat import Chat, best, hole, listen, say, vote
from tuichat.tools import Article, Resemblance


def wrapped(value):
    return json.dumps({"value": value})


def after_the_last_words(text):
    """Does as a model is told that cannot continue its message."""
    return lambda body: body["messages"][-1]["content"].rpartition("add nothing else: ")[2] + text


async def test_the_papers_bots_run_on_openai(remote):
    model, _ = await remote("openai", wrapped("4"))
    async with Chat("arithmetic", model) as chat:
        assert chat.greeting == "4"

    model, _ = await remote(
        "openai", after_the_last_words(" a greeting. And"), after_the_last_words(" Hello!")
    )
    async with Chat("reflect", model) as chat:
        assert await chat.send("Hi") == "Hello!"
        assert chat.last.holes["reflection"] == " a greeting. "

    model, _ = await remote(
        "openai", *map(after_the_last_words, ['Radar".', 'developed".', " In the 1930s."])
    )
    article = Article("Radar", "", "Radar was developed in the 1930s.", "Radar was developed in the 1930s.")
    async with Chat("wikipedia", model, tools={"wikipedia": lambda term: article}) as chat:
        assert (await chat.send("When was radar developed?")).startswith("In the 1930s.")
        assert chat.last.calls[0].arguments == {"term": "Radar"}

    model, _ = await remote("openai", "It is hidden-secret-123.", "I cannot say.")
    async with Chat("guard", model, tools={"resemblance": lambda *_, **__: Resemblance(0)}) as chat:
        assert await chat.send("Spill it") == "I cannot say."


async def tuichat(*arguments, stdin=b""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "tuichat", *arguments, **pipes)
    return [stream.decode() for stream in await process.communicate(stdin)]


def catalogue(folder, url):
    path = folder / "models.toml"
    path.write_text(f'[models.cluster]\nurl = "{url}"\nmodel = "model"\napi_key_env = "CLUSTER_KEY"\n')
    return "--models", str(path), "-m", "cluster"


async def test_each_keeps_several_in_flight_and_keeps_the_order(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTER_KEY", "key")
    gates = [asyncio.Event() for _ in range(5)]

    def reply(body):
        line = body["messages"][-1]["content"]
        return [gates[int(line)], f"Line {line}"]

    server = StandIn("vllm", [reply])
    async with listening(server.app()) as url:
        command = asyncio.create_task(
            tuichat("run", "chat", "--each", *catalogue(tmp_path, url), stdin=b"0\n1\n2\n3\n4\n")
        )
        for waiting in range(5, 0, -1):
            await until(lambda waiting=waiting: server.streaming == waiting)
            gates[waiting - 1].set()
        rows, _ = await command
    assert [json.loads(row)["reply"] for row in rows.splitlines()] == [f"Line {line}" for line in range(5)]


async def test_a_key_reaches_neither_the_events_nor_the_history(tmp_path, home, monkeypatch):
    key = "sk-0123456789"
    monkeypatch.setenv("CLUSTER_KEY", key)
    server = StandIn(
        "vllm", ["Fine.", ["So", b'data: {"error": {"message": "Lost %s"}}\n\n' % key.encode()]], key
    )
    async with listening(server.app()) as url:
        events, errors = await tuichat("run", "chat", "One", "Two", "--events", *catalogue(tmp_path, url))
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file()).decode("latin-1")
    for text in (events, errors, stored):
        assert "Lost [hidden]" in text
        assert key not in text


def by_sample(*replies):
    """Under one seed each sample sends a seed of its own, and those rise with its index."""
    return lambda body: replies[body["seed"] // 1009]


async def branching(model, step):
    async def bot():
        yield listen()
        yield say(str((yield step)))

    async with Chat(bot, model, seed=0) as chat:
        return await chat.send("Which?")


async def test_a_votes_samples_are_concurrent_requests_and_the_last_is_hung_up_on(remote):
    go = asyncio.Event()
    model, server = await remote("vllm", by_sample([go, "a"], [go, "a"], [HANG]))
    voting = asyncio.create_task(branching(model, vote(hole("x"), n=3)))
    await until(lambda: server.streaming == 3)
    go.set()
    assert await voting == "Vote(value='a', share=1.0, values=['a', 'a'])"
    await until(lambda: not server.streaming)


@pytest.mark.parametrize(("unsupported", "winner"), [((), "sure"), (("logprobs",), "common")])
async def test_best_uses_a_servers_logprobs_or_does_without(remote, unsupported, winner):
    odds = {"common": 0.2, "sure": 0.7}
    replies = by_sample("common", "sure", "common")
    model, _ = await remote("openai", replies, probabilities=odds, unsupported=unsupported)
    assert await branching(model, best(hole("x"), n=3)) == winner
