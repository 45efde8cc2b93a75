"""Drives the app without a terminal or a kernel."""

import asyncio
from contextlib import asynccontextmanager

from textual import events as keyboard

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
