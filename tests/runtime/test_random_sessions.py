"""Random sends, stops, kills, failures, concurrent tools, branches, reloads, redos and resumes.

After each, the script still has its variables, and no effect has run unapproved or twice.
TUICHAT_SESSIONS sets how many seeds are run.
"""

import asyncio
import os
import random
import shutil
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.scripts import Events
from tuichat import Chat, ScriptError, ToolError
from tuichat.journal.records import ForkRecord, HoleRecord
from tuichat.language.events import branch_id
from tuichat.testing import ScriptedModel

BOT = """
    import asyncio
    from contextlib import suppress

    class Busy(ToolError): ...

    @tool(read_only=True)
    async def look(key: str, tags: set[str] = {"a", "b", "c"}) -> int: ...

    @tool
    async def pay(key: str) -> int: ...

    @tool(confirm=False)
    async def note(key: str) -> int: ...

    @tool(read_only=True)
    async def nested(key: str) -> int:
        return await pay(key + "a") + await note(key + "b") + await pay(key + "c")

    @tool(read_only=True)
    async def busy(key: str) -> int:
        await look(key)
        raise Busy(key)

    async def chain(key):
        return await look(key), await note(key)

    async def act(kind, key):
        calls = lambda: [look(key), chain(key + "1"), pay(key + "2"), look(key + "3")]
        match kind:
            case "gather":
                return await asyncio.gather(*calls())
            case "all":
                return await asyncio.gather(*calls(), busy(key), return_exceptions=True)
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(call) for call in calls()]
                return [task.result() for task in tasks]
            case "race":
                tasks = [asyncio.create_task(call) for call in calls()]
                done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in pending:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                return [task in done for task in tasks]
            case "timeout":
                return await asyncio.wait_for(note(key + " hang"), 0.002)
        return await globals()[kind](key)

    async def sample(key, log):
        log.append(await look(key))
        log.append((yield hole("word")))
        yield done(int(log[-1]))

    async def nested_vote(key, log):
        yield done((yield vote(lambda: sample(key, log), n=3)).value + await look(key))

    def fork(kind, key, log):
        one = lambda: sample(key, log)
        match kind:
            case "vote":
                return vote(one, n=5)
            case "best":
                return best(lambda: nested_vote(key, log), n=2, key=abs)
            case "parallel":
                return parallel(one(), aside(nested_vote(key, log), fresh=True), one())

    async def bot():
        seen = [await note("opening") if await look("opening") % 2 else None]
        while True:
            kind, key, ending = (yield listen()).split()
            log = []  # which the branches share
            try:
                outcome = (yield step) if (step := fork(kind, key, log)) else await act(kind, key)
            except Busy:
                outcome = "busy"
            except Exception as error:
                outcome = getattr(error, "exceptions", error)
            with suppress(ValueError):
                outcome = outcome, log, (yield hole("word", check=int))
            yield user(str(hash(repr(outcome))))
            if ending == "crash":
                await busy(key)
            seen.append(hash((key, repr(outcome))) % 1000)
            yield say(" ".join(map(str, seen)) + " ", add=False)
"""
KINDS = ["look", "pay", "note", "nested", "busy", "gather", "all", "group", "race", "timeout"]
KINDS += ["vote", "best", "parallel"]


class World:
    """The tools' other side, and the user who is asked. It judges each effect as it happens."""

    def __init__(self, chance):
        self.chance, self.faults = chance, []
        self.ran, self.approved, self.cautioned, self.always = Counter(), Counter(), Counter(), set()

    async def pause(self):
        for _ in range(self.chance.choice([0, 0, 1, 5, 40])):
            await asyncio.sleep(0)

    async def approve(self, question):
        if question.kind != "tool":
            self.faults.append(question)
            return False
        await self.pause()
        verdict = self.chance.choices(["once", "deny", "always"], [12, 6, 1])[0]
        if verdict != "deny":
            self.approved[question.arguments["key"]] += 1
            self.cautioned[question.arguments["key"]] += bool(question.caution)
            self.always |= {question.name} if verdict == "always" else set()
        return verdict

    def stub(self, name):
        async def run(key, tags=None):
            if name != "look":
                self.ran[key] += 1
                if name == "pay" and name not in self.always and self.ran[key] > self.approved[key]:
                    self.faults.append(f"{key} ran unapproved")
                if self.ran[key] > 1 + self.cautioned[key]:
                    self.faults.append(f"{key} ran twice")
            await (asyncio.Event().wait() if key.endswith("hang") else self.pause())
            if key != "opening" and self.chance.random() < 0.15:
                raise ToolError(f"{key} failed")
            return self.chance.randrange(100)

        return run


class Session:
    def __init__(self, seed, path, store):
        self.chance, self.path, self.store = random.Random(seed), path, store
        self.world, self.events = World(random.Random(-seed - 1)), Events()
        self.model = ScriptedModel({"word": [self.chance.choice(["1", "2", "no"]) for _ in range(200)]})
        self.chat, self.sent, self.finished = None, 0, {}

    async def open(self, id=None):
        stubs = {name: self.world.stub(name) for name in ("look", "pay", "note")}
        options = {"tools": stubs, "approve": self.world.approve, "on_event": self.events.append}
        self.chat = Chat(self.path, self.model, history=True, resume=id, **options)
        await self.chat.open()
        self.chat._journal.writer._database.rows("PRAGMA synchronous = OFF")  # no power is lost here
        with suppress(ToolError):
            await self.chat.start()

    async def send(self):
        last = self.chat.turns[-1]
        if last.message and last.status != "done" and self.chance.random() < 0.5:
            return await self.chat.send(last.message)
        self.sent += 1
        ending = "crash" if self.chance.random() < 0.1 else "well"
        return await self.chat.send(f"{self.chance.choice(KINDS)} k{self.sent}- {ending}")

    async def reload(self):
        self.path.write_text(self.path.read_text() + self.chance.choice(["", "#\n"]))
        assert await self.chat.reload(redo=self.chance.random() < 0.5) is None

    async def broken_save(self):
        source = self.path.read_text()
        self.path.write_text(source + "1 / 0")
        with pytest.raises(ScriptError):
            try:
                await self.chat.reload()
            finally:
                self.path.write_text(source)

    async def redo(self):
        await self.chat.redo(self.chance.choice(self.chat.turns[-3:]).id)

    async def set_hole(self):
        turn = self.chance.choice(self.chat.turns[-3:])
        holes = [index for index, record in enumerate(turn.records) if isinstance(record, HoleRecord)]
        if holes:
            await self.chat.set_hole(turn.record_id(self.chance.choice(holes)), "7")

    async def pick(self):
        samples = [
            branch_id(turn.record_id(index), number)
            for turn in self.chat.turns[-5:]
            for index, record in enumerate(turn.records)
            if isinstance(record, ForkRecord) and record.step != "parallel"
            for number, result in enumerate(record.results)
            if not result.error
        ]
        if samples:
            await self.chat.pick(self.chance.choice(samples))

    async def switch(self):
        await self.chat.switch(self.chance.choice(list(self.chat._journal.turns)))

    async def step(self):
        actions = [self.send, self.reload, self.broken_save, self.redo, self.set_hole, self.pick, self.switch]
        task = asyncio.create_task(self.chance.choices(actions, [12, 2, 1, 3, 2, 2, 1])[0]())
        then = self.chance.choices(["wait", "resume", "stop", "kill"], [10, 1, 2, 2])[0]
        if then in ("stop", "kill"):
            effects = self.world.ran.total() if self.chance.random() < 0.5 else None
            for _ in range(self.chance.randrange(120)):
                await asyncio.sleep(0)
                if effects is not None and self.world.ran.total() > effects:
                    break  # in the middle of an effect
            task.cancel()
        turns = self.chat._journal.turns.values()
        self.finished |= {turn.id: turn.reply for turn in turns if turn.status == "done"}
        is_listed = any(turn.message for turn in turns)
        if then == "kill":  # nothing that is saved from here on counts
            shutil.copy(self.store, self.store.with_name("killed"))
            for other in asyncio.all_tasks() - {asyncio.current_task()}:
                other.cancel()
        await asyncio.wait([task], timeout=30)
        if not (task.cancelled() and then in ("stop", "kill")):
            try:
                task.result()
            except ToolError:  # only an opening, or a message that asks for it, lets one through
                assert (self.chat.turns[-1].message or "crash").endswith("crash")
        if then in ("kill", "resume") and is_listed:
            await self.chat.close()
            if then == "kill":
                self.store.with_name("killed").replace(self.store)
            await self.open(self.chat.id)

    def check(self):
        assert self.world.faults == [] and self.events.warnings == []
        turns = self.chat._journal.turns
        assert self.finished.items() <= {id: turn.reply for id, turn in turns.items()}.items()
        replies = [turn.reply for turn in self.chat.turns if turn.status == "done" and turn.message]
        for number, reply in enumerate(replies):
            assert len(reply.split()) == number + 2 and (not number or reply.startswith(replies[number - 1]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TUICHAT_SESSIONS", 4))))
async def test_a_script_keeps_its_variables_and_no_effect_runs_unapproved_or_twice(seed, script, home):
    session = Session(seed, script(BOT), home / "history.sqlite3")
    await session.open()
    try:
        for _ in range(30):
            await session.step()
            session.check()
    finally:
        await session.chat.close()
    assert len(session.finished) > 1
