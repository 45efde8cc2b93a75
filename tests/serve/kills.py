"""Clients send, fail, leave, retry, regenerate and edit at random, on two servers that share a history.
The servers are killed, and their script is edited."""

import asyncio
import http.client
import json
import multiprocessing
import os
import random
import signal
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tests.support.scripts import write_bot
from tuichat.bots.script import load_script
from tuichat.models.pool import ModelPool
from tuichat.serve.app import build_app
from tuichat.serve.ledger import Ledger
from tuichat.serve.server import bind, serve_on
from tuichat.serve.service import Service
from tuichat.testing import ScriptedModel

# Its replies all look alike, whatever happened. A new WORD replays, and a new SHAPE carries a chat over.
BOT = """
    import json
    from contextlib import suppress
    from tests.serve.kills import happen, trouble

    @tool(read_only=True)
    async def look(shape: int) -> None:
        await trouble()

    @tool(confirm=False)
    async def pay(what: str) -> str:
        await trouble()
        happen(what)
        await trouble()
        return what

    @tool(confirm=False)
    async def register() -> None:
        happen("register")

    @tool
    async def erase() -> None:
        happen("unapproved")

    async def bot():
        paid = []
        await rng()
        if await caller() == "Bo":
            await register()
        yield say("Welcome.")
        while True:
            message = yield listen()
            await look(SHAPE)
            if message.startswith("tell"):
                yield say(json.dumps(paid))
                continue
            yield say("WORD")
            with suppress(Denied):
                await erase()
            paid.append(await pay(message))
            await look(SHAPE)
"""
ERROR_TEXTS = ["Wor", "Error: 500", "Welcome.\nWork\n\nNetwork error", "⚠ The model did not answer."]

plan = {}  # in a server: what is to befall the request that it has


def happen(what):
    with Path(plan["effects"]).open("a") as file:
        file.write(json.dumps([plan["name"], what, plan["message"]]) + "\n")


def is_due(kind):
    plan[kind] = plan.get(kind, 0) - 1
    return plan[kind] == 0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


async def trouble():
    if is_due("fail"):
        raise OSError("The line is down.")
    if is_due("kill in tool"):
        die()
    if is_due("leave"):
        plan["pipe"].send("hanging")
        await asyncio.Event().wait()


def run_server(path, home, listener, pipe):
    async def main():
        ledger = Ledger(path, 30, 0)
        ledger.database.rows("PRAGMA synchronous = OFF")  # a kill loses nothing that the system has
        ledger.database._connection.set_trace_callback(lambda text: is_due("kill in history") and die())
        service = Service(load_script(path), ModelPool(ScriptedModel({})), {}, {}, ledger, lambda text: None)
        await service.start()
        app = build_app(service, "key", 0, lambda line: None)

        async def planned(scope, receive, send):
            plan.update(json.loads(dict(scope["headers"])[b"plan"]), pipe=pipe)
            await app(scope, receive, send)
            if any(kind.startswith("kill") and plan[kind] > 0 for kind in plan):
                die()
            plan.clear()
            pipe.send("done")

        await serve_on(listener, planned)

    os.environ["TUICHAT_HOME"] = str(home)
    asyncio.run(main())


class Server:
    """Each start is a fork of this process, which has done the imports."""

    def __init__(self, path, home):
        self.arguments = path, home
        self.start()

    def start(self):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        with bind("127.0.0.1", 0) as listener, theirs:
            self.port = listener.getsockname()[1]
            self.process = context.Process(target=run_server, args=(*self.arguments, listener, theirs))
            self.process.start()

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def ask(self, body, headers):
        """The status and the text, or None where no response came."""
        result = None
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", "/v1/chat/completions", body.encode(), headers)
            with suppress(EOFError):
                if self.pipe.recv() == "hanging":
                    connection.close()
                    return self.pipe.recv() and None
            with suppress(OSError, http.client.HTTPException):
                response = connection.getresponse()
                result = response.status, response.read().decode()
        return result


@dataclass
class Client:
    user: str | None
    conversation: str = ""
    history: tuple = ()  # of messages and replies
    unanswered: list = field(default_factory=list)  # messages that it never got an answer to


class World:
    def __init__(self, chance, folder):
        self.chance, self.folder = chance, folder
        self.effects = folder / "effects"
        self.word, self.shape, self.counts = 0, 0, Counter()
        self.paid = {}  # by client and history: each message that was answered, with the script's shape then
        self.answered = set()
        self.write_bot()
        self.effects.touch()
        self.servers = [Server(folder / "bot.py", folder / "home") for _ in range(2)]

    def write_bot(self):
        source = BOT.replace("WORD", "Working" + "." * self.word).replace("SHAPE", str(self.shape))
        write_bot(self.folder / "bot.py", source)

    def deploy(self):
        self.word += 1
        self.shape += self.chance.random() < 0.3
        self.counts["edits"] += 1
        self.write_bot()
        for server in self.servers:
            server.stop()
            server.start()

    def ask(self, client, texts, fate):
        server = self.chance.choice(self.servers)
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        about = {"name": client.user, "message": texts[-1], "effects": str(self.effects)}
        headers = {"Authorization": "Bearer key", "X-Conversation-Id": client.conversation}
        body = json.dumps({"messages": messages, "user": client.user})
        status, text = server.ask(body, headers | {"plan": json.dumps(about | fate)}) or (None, "")
        if any(kind.startswith("kill") for kind in fate):
            server.stop()
            assert server.process.exitcode == -signal.SIGKILL
            server.start()
            self.counts["kills"] += 1
        self.counts[status] += 1
        assert status in ((200, 409, 500, None) if fate else (200, 409, 500)), text
        return status, json.loads(text)["choices"][0]["message"]["content"] if status == 200 else None

    def send(self, client, history, message):
        chance, before = self.chance, self.expected(client, history)
        in_tool, in_history = chance.randint(1, 4), chance.randint(1, 90)
        fates = [{"fail": in_tool}, {"leave": in_tool}, {"kill in tool": in_tool}, None]
        fate = chance.choice([*fates, *[{"kill in history": in_history}] * 3, *[{}] * 6])
        status, reply = (None, None) if fate is None else self.ask(client, [*history, message], fate)
        # A message that never arrived and has no reply would join the next one.
        client.history = (*history, message, reply or chance.choice(ERROR_TEXTS + [""] * bool(status)))
        if reply is not None:
            self.paid[client.user, client.history] = [*before, (message, self.shape)]
            self.answered |= {message, (client.user, history, message)}
        elif (history or client.user) and chance.random() < 0.3:
            client.history = history  # it drops a message that failed
        elif not status and (client.user, history, message) in self.answered:
            # The server may know only of the try that it answered, and takes the error for an edited reply.
            self.paid.setdefault((client.user, client.history), [(one, None) for one, _ in before])
        client.unanswered = [one for one in [*client.unanswered, message] if one not in self.answered]

    def expected(self, client, history):
        known = (self.paid.get((client.user, history[:length])) for length in range(len(history), 0, -2))
        return next(filter(None, known), [])

    def check(self, client, message):
        """No effect ran twice or unapproved, and the script knows of every answered turn, and of no other."""
        effects = [json.loads(line) for line in self.effects.read_text().splitlines()]
        assert [effect for effect, times in Counter(map(tuple, effects)).items() if times > 1] == []
        assert "unapproved" not in [what for _, what, _ in effects]
        expected = self.expected(client, client.history)
        status, told = self.ask(client, [*client.history, message], {})
        if status == 409 and not expected:  # a kill left its opening's effect without a result
            return
        paid, messages = json.loads(told.removeprefix("Welcome.\n")), [one for one, _ in expected]
        assert paid == messages[len(messages) - len(paid) :]
        assert len(paid) >= sum(shape == self.shape for _, shape in expected)
        assert all([client.user, one, one] in effects for one in paid)


def play(world, numbers):
    chance, clients = world.chance, [Client(None), Client(None), Client("Ann"), Client("Bo", "chat 1")]
    for _ in range(40):
        client, new = chance.choice(clients), f"buy {next(numbers)}"
        history = client.history
        match chance.choice(["send", "send", "again", "again", "type again", "type again", "edit", "twin"]):
            case "again" if history:  # a retry or a regenerate
                world.send(client, history[:-2], history[-2])
            case "type again" if client.unanswered:
                world.send(client, history, chance.choice(client.unanswered))
            case "edit" if history:
                length = chance.randrange(0, len(history), 2)
                client.unanswered *= bool(length or client.conversation)  # else it is another conversation
                world.send(client, history[:length], new)
            case "twin" if not client.user and world.paid.get((None, history[:2])):
                clients.append(client := Client(None, history=history[:2]))  # a guest who began alike
            case _:
                world.send(client, history, new)
        if chance.random() < 0.04:
            world.deploy()
        world.check(client, f"tell {next(numbers)}")


def run(folder, kills):
    counts, seeds = Counter(), count()
    while counts["kills"] < int(kills):
        seed = next(seeds)
        world = World(random.Random(seed), Path(folder, str(seed)))
        try:
            play(world, count())
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            for server in world.servers:
                server.stop()
        counts += world.counts + Counter(effects=len(world.effects.read_text().splitlines()))
    return counts
