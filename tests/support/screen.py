"""Drives the app without a terminal or a kernel."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events as keyboard

from tests.support.scripts import Events
from tuichat.kernel.dispatcher import Dispatcher
from tuichat.kernel.messages import Busy, Idle, Launch, Opened
from tuichat.language import events
from tuichat.language.generation import Span
from tuichat.ui.app import TuichatApp

SCRIPT = '''"""Says little."""
from tuichat import answer, listen

async def bot():
    while True:
        yield listen()
        yield answer()
'''


class FakeKernel:
    def __init__(self, launch, on_event):
        self.emit = on_event
        self.commands = []
        self.started = asyncio.Event()
        self.closed = False

    async def start(self):
        self.started.set()

    def send(self, command):
        self.commands.append(command)

    async def close(self):
        self.closed = True


class InnerKernel:
    """The real kernel's logic, in this process, so that `Launch.model` can be a scripted model."""

    def __init__(self, launch, on_event):
        self._dispatcher = Dispatcher(launch, self._emit, lambda: None)
        self._on_event = on_event
        self.events = Events()
        self.started = asyncio.Event()

    def _emit(self, event):
        self.events.append(event)
        asyncio.get_running_loop().call_soon(self._on_event, event)

    async def start(self):
        self._serving = asyncio.create_task(self._dispatcher.serve())
        self.started.set()

    def send(self, command):
        asyncio.get_running_loop().call_soon(self._dispatcher.receive, command)

    async def close(self):
        self._on_event = lambda event: None
        self._dispatcher.receive(None)
        await self._serving


def turn(id, message, reply, **ending):
    """The events of a plain turn. Its hole is `<id>/answer`."""
    hole = f"{id}/answer"
    start = {name: ending.pop(name) for name in ("branches", "previous_reply") if name in ending}
    return [
        events.TurnStarted(id, message, **start),
        events.TextAdded("user", message, 6),
        events.HoleStarted(hole, "answer", "str", True, 7),
        events.Shown(reply),
        events.HoleEnded(hole, "answer", reply, (Span(reply),), "model", 0.5, "mask"),
        events.TurnEnded(id, ending.pop("status", "done"), reply, **ending),
    ]


class User:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot
        self.kernel = app.session.client
        self.composer = app.bench.chat.composer
        self.editor = app.bench.script.editor

    async def settle(self):
        """Lets layout and painting run until the screen stops changing."""
        before = None
        while before != (now := self.screen):
            before = now
            await self.pilot.pause(0)
            self.app.sync()
            await self.pilot.pause(0)

    async def emit(self, *happened):
        for event in happened:
            self.kernel.emit(event)
        await self.settle()

    async def work(self, *happened):
        await self.emit(Busy(), *happened, Idle())

    async def press(self, *keys):
        """All in one burst, as a slow link delivers them."""
        for key in keys:
            self.app.post_message(keyboard.Key(key, key if len(key) == 1 else None))
        await self.settle()

    async def until(self, condition):
        """Waits for a function to hold, or for words on the screen."""
        holds = condition if callable(condition) else lambda: condition in self.words
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline, f"It never happened. The screen shows:\n{self.screen}"
            await asyncio.sleep(0.02)
        await self.settle()

    async def do(self, *keys):
        """Presses keys that give a real kernel work, and waits for its end."""
        done = len(self.kernel.events.of(Idle))
        await self.press(*keys)
        await self.until(lambda: len(self.kernel.events.of(Idle)) > done and not self.app.session.busy)

    async def say(self, message):
        await self.paste(message)
        await self.do("enter")

    async def paste(self, text):
        self.app.post_message(keyboard.Paste(text))
        await self.settle()

    def sent(self, kind):
        return [command for command in self.kernel.commands if isinstance(command, kind)]

    @property
    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    @property
    def chat(self):
        return "\n".join("".join(piece.text for piece in row) for row in self.app.bench.chat.view.rows)

    @property
    def words(self):
        """The screen's text, however it was wrapped."""
        return " ".join(self.screen.translate(dict.fromkeys(map(ord, "│┃▐▌"))).split())


@asynccontextmanager
async def using(bot, size=(160, 40), conversation="c1"):
    app = TuichatApp(Launch(str(bot), conversation), FakeKernel)
    async with app.run_test(size=size) as pilot:
        await app.session.client.started.wait()
        user = User(app, pilot)
        await user.work(Opened(conversation, str(bot)), events.Rebuilt(()))
        yield user


@asynccontextmanager
async def running(bot, model, size=(80, 24)):
    """The app on a real kernel."""
    app = TuichatApp(Launch(str(bot), model=model), InnerKernel)
    async with app.run_test(size=size) as pilot:
        await app.session.client.started.wait()
        user = User(app, pilot)
        await user.until(lambda: user.kernel.events.of(Idle) and app.session.cases.path)
        yield user
