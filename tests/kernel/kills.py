"""Kills one kernel after another at a random moment, and checks the history each time.

    python tests/kernel/kills.py FOLDER KILLS

Each kernel is forked from this process, which has its imports done, so a kill costs only the turns before it.
"""

import os
import random
import signal
import socket
import sqlite3
import sys
import threading
import traceback
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from tuichat.journal.history import History
from tuichat.kernel import messages, process, wire
from tuichat.language.events import Notice, Rebuilt, Shown, ToolStarted, TurnEnded, TurnStarted
from tuichat.models import pool
from tuichat.testing import ScriptedModel

KILLS_A_CONVERSATION = 10

BOT = """
import asyncio
from pathlib import Path
from tuichat import Denied, answer, hole, listen, now, say, tool

@tool(confirm=False)
async def record(text: str) -> None:
    with Path(__file__).with_name("effects").open("a") as file:
        file.write(text + "\\n")
    await asyncio.sleep(0.02)

@tool(read_only=True)
async def pause() -> None:
    await asyncio.sleep(0.004)

async def bot():
    count = 0
    while True:
        text = yield listen()
        count += 1
        yield hole("plan")
        yield answer()
        yield say("Wait.")
        await asyncio.gather(pause(), now())
        try:
            await record(text)
        except Denied:
            pass
        await pause()
        yield say(str(count))
"""


async def open_model(name, options, on_progress):
    return ScriptedModel({"plan": "Go on", "answer": "Well then."})


def fork_kernel():
    """Gives its pid, its socket and the pipe that its watchdog reads."""
    ours, theirs = socket.socketpair()
    stdin, lifeline = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setsid()
            os.dup2(stdin, 0)
            os.close(lifeline)
            ours.close()
            process.main(theirs.detach())
        finally:
            traceback.print_exc()
            os._exit(1)
    theirs.close()
    os.close(stdin)
    return pid, ours, lifeline


class Conversation:
    """Plays the screen: it sends a message again if its turn was killed, and now and then redoes a turn."""

    def __init__(self, bot, number, chance, seen):
        self.bot, self.number, self.chance, self.seen = bot, number, chance, seen
        self.id = None
        self.finished = {}  # each turn's reply
        self.shown = {}  # what each turn had shown when a tool began

    def run_until_killed(self):
        pid, connection, lifeline = fork_kernel()
        # Counted in events, so that on a busy machine the kills still fall all over a resume and two turns.
        events_left = self.chance.randrange(50)
        killer = threading.Timer(self.chance.uniform(0, 0.04), os.killpg, [pid, signal.SIGKILL])
        connection.settimeout(60)
        connection.sendall(wire.frame(messages.Launch(str(self.bot), self.id)))
        self.count, self.turn = 0, None
        with connection, connection.makefile("rb") as stream, suppress(EOFError, ConnectionError):
            while True:
                for event in wire.read(stream):
                    events_left -= bool(self.finished)  # a conversation is stored from its first message on
                    if events_left < 0 and killer.ident is None:
                        killer.start()
                    if command := self.react(event):
                        with suppress(ConnectionError):
                            connection.sendall(wire.frame(command))
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        killer.join()
        os.close(lifeline)

    def react(self, event):
        match event:
            case messages.Opened(conversation):
                self.id = conversation
            case Rebuilt(events):
                self.count = sum(
                    isinstance(one, TurnEnded) and one.status == "done" and bool(one.reply) for one in events
                )
            case TurnStarted(turn, str()):
                self.turn, self.text = turn, ""
            case Shown(text):
                self.text += text
            case ToolStarted():
                self.shown[self.turn] = self.text
            case TurnEnded(self.turn):
                self.count += 1
                assert (event.status, event.reply) == ("done", f"Well then.\nWait.\n{self.count}"), event
                self.finished[event.turn] = event.reply
            case messages.Asked(question):
                self.seen["effects held back"] += 1
                return messages.Answer(question, "deny")
            case messages.Idle() if self.turn and self.chance.random() < 0.2:
                return messages.Redo()
            case messages.Idle():
                return messages.Send(f"{self.number}.{self.count}")
            case messages.Refused() | messages.ScriptFailed() | messages.ModelFailed() | Notice(warning=True):
                raise AssertionError(event)
        return None

    def check(self):
        with History() as history:
            turns = history.read(self.id).turns
        for id, reply in self.finished.items():
            assert (turns[id].status, turns[id].reply) == ("done", reply)
        for id, text in self.shown.items():
            assert turns[id].reply.startswith(text), (turns[id], text)
        effects = self.bot.with_name("effects").read_text().split()
        assert len(effects) == len(set(effects))
        on_record = {effect.arguments["text"] for turn in turns.values() for effect in turn.effects}
        assert {effect for effect in effects if effect.startswith(f"{self.number}.")} <= on_record
        return turns.values()


def main(folder, kills):
    os.environ["TUICHAT_HOME"] = str(folder / "home")
    pool.open_model = open_model
    process.BATCH_SECONDS = 0.002
    bot = folder / "bot.py"
    bot.write_text(BOT)
    __import__("tuichat.api")
    chance, seen = random.Random(0), Counter()
    for number in range(kills // KILLS_A_CONVERSATION):
        conversation = Conversation(bot, number, chance, seen)
        for _ in range(KILLS_A_CONVERSATION):
            conversation.run_until_killed()
            turns = conversation.check()
            seen["kills"] += 1
        seen.update(f"turns {turn.status}" for turn in turns if turn.message)
        seen["effects with no result"] += sum(not one.finished for turn in turns for one in turn.effects)
    with closing(sqlite3.connect(folder / "home" / "history.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    seen["effects"] = len((folder / "effects").read_text().split())
    print(*(f"{name}: {count}" for name, count in sorted(seen.items())), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]))
