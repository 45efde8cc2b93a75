"""Steps a script from one `listen` to the next.

It does the same live and on replay; only its `TurnRun` differs. If `advance` raises, it has closed itself.
"""

import asyncio
import inspect
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

from tuichat.bots.parameters import arguments_for
from tuichat.bots.script import Script, place
from tuichat.journal.records import SayRecord
from tuichat.journal.tree import Journal
from tuichat.language import steps
from tuichat.language.errors import ScriptError
from tuichat.language.events import AsideEnded, AsideStarted, Notice, TextAdded
from tuichat.language.scope import current_scope, in_scope
from tuichat.runtime.calls import NoTools, ToolHost
from tuichat.runtime.carry_over import insert_conversation
from tuichat.runtime.config import Config
from tuichat.runtime.holes import HoleFiller
from tuichat.runtime.transcript import Mark, Part, Transcript
from tuichat.runtime.turn import Mode, Raised, TurnRun
from tuichat.runtime.window import Window

MAX_STEPS = 100_000  # in one turn
MAX_DEPTH = 1_000
CLOSE_SECONDS = 2.0


@dataclass
class _Frame:
    generator: steps.Steps
    aside: Mark | None = None


class Interpreter:
    """Owns one run of a script, from its first line: its stack of generators and its transcript."""

    def __init__(self, script: Script, config: Config, journal: Journal) -> None:
        self.script = script
        self.transcript = Transcript(datetime.fromtimestamp(journal.created))
        self.window = Window(self.transcript)
        self.listening: steps.Listen | None = None
        self._config = config
        self._context = copy_context()  # the script's context variables, the same for all of its turns
        self._listens: dict[tuple[str, int], int] = {}
        self._unused: set[tuple[str, int]] = set()
        arguments = arguments_for(script, config.parameters)
        self.digest = f"{script.digest}{crc32(repr(arguments).encode()):x}"
        generator = script.function(**arguments)
        if not inspect.isasyncgen(generator):
            if inspect.iscoroutine(generator):
                generator.close()
            raise ScriptError("A bot must be an async generator: `async def bot():` with at least one yield.")
        self._stack = [_Frame(generator)]

    async def advance(self, run: TurnRun) -> None:
        """Runs one turn: gives the script the message, and steps it to its next `listen`."""
        try:
            await run.supervise(partial(self._run_turn, run), self._context)
        except BaseException:
            await self.close()
            raise

    async def _run_turn(self, run: TurnRun) -> None:
        message, listening, self.listening = run.turn.message, self.listening, None
        self.transcript.chat = self.transcript.chat or run.turn.id
        if message is not None:
            if listening is None:
                run.diverge("the bot has already returned")
            self.transcript.start_turn()
            if listening.add:
                self._add(run, Part("user", message, heard=True))
        host = ToolHost(self._config, run)
        on_unused = None if run.mode is Mode.REPLAY else self._report_unused
        with in_scope(replace(self.script.namespace.scope, host=host, emit=run.emit, on_unused=on_unused)):
            await self._step_to_listen(run, message)
        await host.finish()
        prompted = message is not None and (run.turn.prompted or self.transcript.quotes(message))
        run.complete(self.digest, self._listen_number(), prompted, self.window.dropped, self.window.context)
        if message is None and self.listening:
            insert_conversation(self.transcript, self.listening, run)

    def _listen_number(self) -> int | None:
        """Which of the script's `listen`s it waits at, counted by first use."""
        if self.listening is None:
            return None
        site = (self.listening.origin.file, self.listening.origin.line)
        return self._listens.setdefault(site, len(self._listens))

    async def _step_to_listen(self, run: TurnRun, value: Any) -> None:
        error: Exception | None = None
        for count in range(1, MAX_STEPS):
            if count % 256 == 0:
                await asyncio.sleep(0)  # a script that never waits must still be stoppable
            generator = self._stack[-1].generator
            try:
                step = await (generator.athrow(error) if error else generator.asend(value))
            except StopAsyncIteration:
                step = steps.done()
            except Exception as raised:
                step = Raised(raised)
            run.raise_if_fatal()
            try:
                value, error = await self._perform(step, run), None
            except Exception as raised:
                run.raise_if_fatal()
                if not self._stack:
                    raise
                value, error = None, raised
            except asyncio.CancelledError:
                run.raise_if_fatal()
                raise self._error(
                    "a timeout or a task group cancelled a step; only awaits can be cancelled"
                ) from None
            if self.listening or not self._stack:
                return
        raise self._error(f"the bot took {MAX_STEPS:,} steps without a listen()")

    def _error(self, problem: str) -> ScriptError:
        path, line = self.script.path, self._line()
        return ScriptError(f"{place(path, line)}: {problem}", str(path), line)

    async def _perform(self, step: object, run: TurnRun) -> Any:
        if isinstance(step, steps.Step):
            step.origin.use()
        match step:
            case steps.Text(role, text):
                self._add(run, Part(role, text), hidden=True)
            case steps.Assistant(before, hole, after):
                self._add(run, Part("assistant", before), hidden=True)
                value = await self._perform(hole, run) if hole else None
                self._add(run, Part("assistant", after), hidden=True)
                return value
            case steps.Hole():
                return await HoleFiller(self._config, run, self.window, self._line()).fill(step)
            case steps.Distribution():
                return await HoleFiller(self._config, run, self.window, self._line()).score(step)
            case steps.Say():
                await self._say(step, run)
            case steps.EndMessage():
                self.transcript.add(Part("end"))
            case steps.Listen():
                self.listening = step
            case steps.Aside(generator):
                self._enter(_Frame(generator, self.transcript.mark()))
                run.emit(AsideStarted())
            case steps.Done(value):
                await self._leave(run)
                return value
            case Raised(error):
                await self._leave(run)
                raise error
            case _ if inspect.isasyncgen(step):
                self._enter(_Frame(step))
            case _:
                raise _not_a_step(step)
        return None

    def _add(self, run: TurnRun, part: Part, hidden: bool = False) -> None:
        if part.role == "end" or not (part.text or part.heard or part.role == "result"):
            return
        self.transcript.add(part)
        run.emit(TextAdded(part.role, part.text, self._line()))
        if hidden:
            run.add_hidden(part)

    async def _say(self, step: steps.Say, run: TurnRun) -> None:
        text = (await run.resolve(SayRecord(step.text, step.add))).record.text
        if step.add:
            self._add(run, Part("assistant", text))
        run.show(text)

    def _enter(self, frame: _Frame) -> None:
        if len(self._stack) >= MAX_DEPTH:
            raise RecursionError(f"generators are nested more than {MAX_DEPTH:,} deep")
        self._stack.append(frame)

    async def _leave(self, run: TurnRun) -> None:
        frame = self._stack.pop()
        try:
            await frame.generator.aclose()
        finally:
            if frame.aside:
                self.transcript.rewind(frame.aside)
                run.emit(AsideEnded())

    def _line(self) -> int | None:
        """The line of the bot's own file that is running."""
        for frame in reversed(self._stack):
            running = getattr(frame.generator, "ag_frame", None)
            if running and running.f_code.co_filename == str(self.script.path):
                return int(running.f_lineno)
        return None

    def _report_unused(self, name: str, file: str, line: int) -> None:
        scope = current_scope()
        if scope.emit and scope.on_unused == self._report_unused and (file, line) not in self._unused:
            self._unused.add((file, line))
            text = f"{place(Path(file), line)}: {name}(...) was built but never yielded, so it did nothing."
            scope.emit(Notice(text, warning=True, line=line if file == str(self.script.path) else None))

    async def close(self) -> None:
        """Runs the script's `finally` blocks, with tools disabled."""
        self.listening = None
        with in_scope(replace(self.script.namespace.scope, host=NoTools())):
            while self._stack:
                with suppress(Exception, SystemExit):
                    async with asyncio.timeout(CLOSE_SECONDS):
                        await self._stack.pop().generator.aclose()


def _not_a_step(value: object) -> TypeError:
    if isinstance(value, str):
        hint = "wrap text in say(), system(), user() or assistant()"
    elif inspect.iscoroutine(value):
        value.close()
        hint = "a tool is awaited, not yielded"
    elif inspect.isgenerator(value):
        hint = "a nested generator must be `async def`"
    elif callable(value):
        hint = f"call it, as in {getattr(value, '__name__', 'step')}()"
    else:
        hint = "yield one step at a time, such as say(), listen() or answer()"
    return TypeError(f"the bot yielded {repr(value)[:80]}, which is not a step: {hint}")
