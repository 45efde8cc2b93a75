"""Clients that send, fail, leave, retry, regenerate and edit at random. SERVE_SEEDS sets how many runs."""

import asyncio
import json
import os
import random
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count

from tuichat import Denied, ToolError, listen, now, rng, say, tool
from tuichat.bots.script import load_script
from tuichat.models.pool import ModelPool
from tuichat.serve.memory import Memory
from tuichat.serve.reply import Reply
from tuichat.serve.request import read_request
from tuichat.serve.service import Service
from tuichat.testing import ScriptedModel


@dataclass
class Client:
    name: str | None
    history: tuple = ()  # of messages and replies
    failed: bool = False


@dataclass
class State:
    """What the script's variables must be after a history."""

    heard: list = field(default_factory=list)
    paid: set = field(default_factory=set)  # at least these


class Shop:
    """A served bot whose replies all look alike, whatever happened, and what really happened."""

    def __init__(self, chance):
        self.chance = chance
        self.effects = []
        self.states = {}
        self.hanging = asyncio.Event()
        self.is_calm = False
        self.running = None
        model = ModelPool(ScriptedModel({}))
        self.service = Service(load_script(self.bot()), model, {}, {}, Memory(10**8), lambda text: None)

    async def trouble(self):
        luck = 1 if self.is_calm else self.chance.random()
        if luck < 0.06:
            raise OSError("The line is down.")
        if luck < 0.12:
            self.hanging.set()
            await asyncio.Event().wait()

    def bot(self):
        has_opening_effect, catches = self.chance.random() < 0.5, self.chance.random() < 0.5

        @tool(read_only=True)
        async def look() -> None:
            await self.trouble()

        @tool(confirm=False)
        async def pay(what: str) -> str:
            self.effects.append((self.running.name, what))
            await self.trouble()
            return what

        @tool(confirm=False)
        async def register() -> None:
            self.effects.append((self.running.name, f"opening for {self.running.history[0]}"))

        @tool
        async def erase() -> None:
            self.effects.append("unapproved")

        async def bot():
            heard, paid = [], []
            await rng()
            if has_opening_effect:
                with suppress(Denied):
                    await register()
            await look()
            yield say("Welcome.")
            while True:
                message = yield listen()
                if message.startswith("tell"):
                    yield say(json.dumps([heard, paid]))
                    continue
                heard.append(message)
                await now()
                await look()
                yield say("Working.")
                with suppress(Denied):
                    await erase()
                with suppress(*[Denied] * catches):
                    paid.append(await pay(message))
                await look()

        return bot

    async def send(self, client, history, message):
        """The client keeps what it was shown, or only part of it if the turn did not finish."""
        texts = [*history, message]
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        request = read_request(json.dumps({"messages": messages, "user": client.name}).encode())
        reply, before = Reply((), lambda text: None, lambda text: None), len(self.effects)
        self.running = Client(client.name, tuple(texts))
        self.hanging.clear()
        turn = asyncio.create_task(self.service.answer(request, reply))
        leaving = asyncio.create_task(self.hanging.wait())
        await asyncio.wait([turn, leaving], return_when=asyncio.FIRST_COMPLETED)
        turn.cancel(), leaving.cancel()
        client.failed = True
        with suppress(ToolError, asyncio.CancelledError):
            await turn
            client.failed = False
        assert reply.journal != "carried-over"
        shown = reply.text[: self.chance.choice([0, 4, None])] if client.failed else reply.text
        client.history = (*texts, shown)
        if not client.failed and not message.startswith("tell"):
            old = self.state(client.name, history)
            new = self.states.setdefault((client.name, client.history), State())
            new.heard = [*old.heard, message]
            new.paid |= old.paid | {what for _, what in self.effects[before:] if what == message}
        return shown

    def state(self, name, history):
        known = (self.states.get((name, history[:length])) for length in range(len(history), 0, -2))
        return next(filter(None, known), State())

    async def check(self, client, message):
        expected, self.is_calm = self.state(client.name, client.history), True
        told = await self.send(deepcopy(client), client.history, message)
        self.is_calm = False
        heard, paid = json.loads(told.removeprefix("Welcome.\n"))
        assert heard == expected.heard
        assert set(paid) >= expected.paid
        assert "unapproved" not in self.effects
        assert [effect for effect, times in Counter(self.effects).items() if times > 1] == []


async def run(seed):
    chance, numbers = random.Random(seed), count()
    shop = Shop(chance)
    clients = [Client(None), Client(None), Client("Ann")]
    for _ in range(25):
        client, new = chance.choice(clients), f"buy {next(numbers)}"
        history = client.history
        match chance.choice(["send", "send", "again", "again", "type again", "edit", "twin"]):
            case "again" if history:  # a retry or a regenerate
                await shop.send(client, history[:-2], history[-2])
            case "type again" if client.failed and (client.name, history) not in shop.states:
                await shop.send(client, history, history[-2])
            case "edit" if history:
                await shop.send(client, history[: chance.randrange(0, len(history), 2)], new)
            case "twin" if history and not client.name:  # another guest opens with the same words
                clients.append(client := Client(None))
                await shop.send(client, (), history[0])
            case _:
                await shop.send(client, history, new)
        await shop.check(client, f"tell {next(numbers)}")
    return len(shop.effects)


async def test_no_effect_runs_unapproved_or_twice_and_variables_are_kept():
    seeds = int(os.environ.get("SERVE_SEEDS", "8"))
    effects = 0
    for seed in [*range(seeds), 29, 198, 267]:  # those three reach rare orders of retries
        try:
            effects += await run(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert effects > 5 * seeds
