"""The app: it joins the kernel to the main screen, paces the frames, and ends cleanly."""

import asyncio
import gc
import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType

from textual import events
from textual.app import App

from tuichat import installation
from tuichat.kernel.client import KernelClient
from tuichat.kernel.messages import Launch
from tuichat.terminal import printable
from tuichat.ui.autosave import Autosave
from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.driver import TerminalDriver
from tuichat.ui.files.settings import COLOURLESS_THEME, DEFAULT_THEME, read_keymap, remembered_theme
from tuichat.ui.keys import own_scopes, press
from tuichat.ui.state.session import ClientFactory, Session
from tuichat.ui.widgets.text_box import TextBox
from tuichat.ui.workbench import Workbench

# Seconds between the frames that events ask for. The screen shares its cores with the model.
_FRAME = 0.125
_NEWS_SECONDS = 1  # between looks at how far the install has come
_EXIT_SECONDS = 15  # from SIGHUP or SIGTERM until the process ends, even if it is blocked


class TuichatApp(App[None], inherit_bindings=False):
    """Owns the terminal, the order of keys and the timing of frames."""

    TITLE = "tuichat"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, launch: Launch, connect: ClientFactory = KernelClient) -> None:
        super().__init__(driver_class=TerminalDriver, ansi_color=True if "NO_COLOR" in os.environ else None)
        keys, problems = read_keymap()
        self.session = Session(launch, connect, keys, self._ask_for_frame)
        self.farewell = ""
        self.autosave: Autosave | None = None
        self._frame: asyncio.TimerHandle | None = None
        self._last_frame = 0.0
        self.animation_level = "none"
        self.register_theme(DEFAULT_THEME)
        chosen = COLOURLESS_THEME if self.no_color else remembered_theme()
        self.theme = chosen if chosen in self.available_themes else DEFAULT_THEME.name
        for problem in problems:
            self.session.note(problem, "warning")

    def get_default_screen(self) -> Workbench:
        self.bench = Workbench(self.session)
        return self.bench

    async def on_ready(self) -> None:
        """The first frame is on the screen, so the slower things can begin."""
        self.autosave = Autosave(self.bench)
        self.autosave.restore()
        await self.session.client.start()
        self.run_worker(_follow_install(self.session))
        self.bench.script.editor.colour_syntax()
        self.theme_changed_signal.subscribe(self, lambda _: self.bench.script.editor.colour_syntax())
        self.sync()

    async def on_unmount(self) -> None:
        self.session.listeners.clear()
        if self.autosave:
            self.farewell = self.autosave.close()
        await self.session.client.close()

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key | events.Paste):
            await super().on_event(event)
            return
        self.app_focus = True
        if isinstance(self.screen, Dialog):
            await self.screen.ready.wait()
        had_flash, self.session.flashed = self.session.flashed, None
        if await self._take(event) or had_flash:
            self.sync()
        if self.autosave:
            self.autosave.keep_soon()

    async def _take(self, event: events.Key | events.Paste) -> bool:
        """Handles a key or a paste. Returns whether it ran an action, after which the screen must sync."""
        screen, focused = self.screen, self.focused
        if isinstance(event, events.Key):
            chain = focused.ancestors_with_self[:-1] if focused else [screen]
            route = self.bench.route() if screen is self.bench else own_scopes(chain)
            if press(self.session.keys, route, event):
                return True
            if isinstance(focused, TextBox):
                await focused.press(event)
        elif isinstance(focused, TextBox):
            focused.paste(event.text)
        elif screen is self.bench:
            self.bench.chat.composer.paste(event.text)
            self.bench.panes.go("chat")
        return False

    def _ask_for_frame(self) -> None:
        if self.autosave and not self._frame:
            delay = max(0.005, self._last_frame + _FRAME - time.monotonic())
            self._frame = asyncio.get_running_loop().call_later(delay, self.call_next, self.sync)

    def sync(self) -> None:
        if self._frame:
            self._frame.cancel()
        self._frame, self._last_frame = None, time.monotonic()
        for screen in self.screen_stack:
            if isinstance(screen, Workbench | Dialog) and screen.is_mounted and self.is_running:
                screen.sync()


def run(launch: Launch, connect: ClientFactory = KernelClient) -> int:
    """Runs the app in this terminal, and returns the exit status."""
    return asyncio.run(_run(TuichatApp(launch, connect)))


async def _run(app: TuichatApp) -> int:
    loop, received = asyncio.get_running_loop(), list[int]()

    def leave(number: int, _: FrameType | None) -> None:
        # Not through the loop, which a stalled terminal can hold up for good.
        if not received:
            received.append(number)
            signal.alarm(_EXIT_SECONDS)
            loop.call_soon_threadsafe(app.exit)
            if app.autosave:
                app.autosave.keep()

    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, leave)
    gc.freeze()  # Keeps the garbage collector from scanning the objects that imports made.
    await app.run_async()
    if app.farewell:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), printable(app.farewell + "\n").encode())
    return 128 + received[0] if received else app.return_code or 0


async def _follow_install(session: Session) -> None:
    """Tells of the install that `make run` left going behind the app, until it ends."""
    is_running = True
    while is_running:
        await asyncio.sleep(_NEWS_SECONDS)
        is_running = installation.is_held("llama")  # first: the last news comes before the lock ends
        if news := installation.take_news():
            text, kind = news
            if kind == "success" and session.status.model:
                text += f" {session.keys.label('models')} loads a model on it."
            session.note(text, kind)
