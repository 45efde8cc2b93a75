"""The nested generators of a script or of one branch, with the prompt that they write to."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FrameType
from typing import NoReturn

from tuichat.bots.script import Script
from tuichat.language.errors import ToolError
from tuichat.language.scope import in_scope
from tuichat.language.steps import Aside, Steps
from tuichat.language.tools import Tool
from tuichat.runtime.transcript import Mark
from tuichat.runtime.window import Window

MAX_DEPTH = 1_000
CLOSE_SECONDS = 2.0


@dataclass(frozen=True)
class _Frame:
    generator: Steps
    aside: Mark | None = None  # where its text starts
    is_fresh: bool = False


class Stack:
    """Owns the running generators. Those of a branch have a `parent`: the stack that forked."""

    def __init__(
        self, script: Script, generator: Steps, window: Window, parent: "Stack | None" = None
    ) -> None:
        self._script = script
        self._frames = [_Frame(generator)]
        self._windows = [window]  # and one more for each fresh aside
        self._parent = parent

    def __bool__(self) -> bool:
        return bool(self._frames)

    @property
    def generator(self) -> Steps:
        return self._frames[-1].generator

    @property
    def window(self) -> Window:
        return self._windows[-1]

    @property
    def is_aside(self) -> bool:
        return self._frames[-1].aside is not None

    def fork(self, generator: Steps) -> "Stack":
        return Stack(self._script, generator, self.window.fork(), self)

    def start_turn(self) -> None:
        for window in self._windows:
            window.transcript.start_turn()

    def push(self, step: Steps | Aside) -> None:
        if len(self._frames) >= MAX_DEPTH:
            raise RecursionError(f"generators are nested more than {MAX_DEPTH:,} deep")
        if not isinstance(step, Aside):
            self._frames.append(_Frame(step))
            return
        if step.fresh:
            self._windows.append(self.window.fresh())
        self._frames.append(_Frame(step.steps, self.window.transcript.mark(), step.fresh))

    async def pop(self) -> None:
        frame = self._frames.pop()
        if frame.is_fresh:
            self._windows.pop()
        elif frame.aside:
            self.window.transcript.rewind(frame.aside)
        await frame.generator.aclose()

    def frames(self) -> list[FrameType]:
        """Those of its generators and its parent's, the outermost first."""
        own = [found for frame in self._frames if (found := getattr(frame.generator, "ag_frame", None))]
        return self._parent.frames() + own if self._parent else own

    def line(self) -> int | None:
        """The line of the bot's own file that is running."""
        for frame in reversed(self._frames):
            running = getattr(frame.generator, "ag_frame", None)
            if running and running.f_code.co_filename == str(self._script.path):
                return int(running.f_lineno)
        return self._parent.line() if self._parent else None

    async def close(self) -> None:
        """Runs the script's `finally` blocks, with tools disabled."""
        with in_scope(replace(self._script.namespace.scope, call_tool=_refuse_tool)):
            while self._frames:
                with suppress(Exception, SystemExit):
                    async with asyncio.timeout(CLOSE_SECONDS):
                        await self._frames.pop().generator.aclose()


async def _refuse_tool(tool: Tool, arguments: object) -> NoReturn:
    raise ToolError(f"{tool.name} did not run: tools run only during a turn.")
