"""Steps a script from one `listen` to the next.

A interpreter is one run of a script. It does the same live and on replay; only its `TurnRun` differs. After
`advance` has raised, the run is over and the interpreter must be closed.
"""

import asyncio
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zlib import crc32

from tuichat.bots.parameters import arguments_for
from tuichat.bots.script import Script, place
from tuichat.journal.records import SayRecord, Turn
from tuichat.language import steps
from tuichat.language.errors import ScriptError
from tuichat.language.events import AsideEnded, AsideStarted, Notice, TextAdded
from tuichat.language.scope import bot_files, setting
from tuichat.language.tools import host
from tuichat.runtime.calls import ToolHost
from tuichat.runtime.carry_over import insert_conversation
from tuichat.runtime.config import Config
from tuichat.runtime.holes import HoleFiller
from tuichat.runtime.transcript import Mark, Part, Transcript
from tuichat.runtime.turn import TurnRun, current_take

MAX_STEPS = 100_000  # in one turn
MAX_DEPTH = 1_000
CLOSE_SECONDS = 2.0


@dataclass
class _Frame:
    generator: steps.Steps
    aside: Mark | None = None


class Interpreter:
    def __init__(self, script: Script, config: Config) -> None:
        self.script = script
        self.transcript = Transcript(datetime.fromtimestamp(config.journal.setup.created))
        self.listening: steps.Listen | None = None
        self.listen_number: int | None = None
        self._config = config
        self._tools = ToolHost(config, str(script.path))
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

    async def advance(self, take: TurnRun, carried: Sequence[Turn] = ()) -> None:
        """Runs the take's turn. After an opening, the `carried` turns join the prompt."""
        message = take.turn.message
        self.transcript.chat = self.transcript.chat or take.turn.id
        if message is not None:
            self.transcript.start_turn()
            if self.listening and self.listening.add:
                self._add(take, Part("user", message, heard=True))
        self.listening = self.listen_number = None
        with self._serving(take):
            await self._run(take, message)
        if carried and self.listening:
            insert_conversation(self.transcript, carried, self.listening, take)

    @contextmanager
    def _serving(self, take: TurnRun | None) -> Iterator[None]:
        self._tools.take = take
        try:
            with (
                setting(host, self._tools),
                setting(current_take, take),
                setting(bot_files, self.script.files),
                setting(steps.on_unused, self._report_unused),
            ):
                yield
        finally:
            self._tools.take = None

    async def _run(self, take: TurnRun, value: Any) -> None:
        task = asyncio.current_task()
        cancellations = task.cancelling() if task else 0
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
                step = _Raised(raised)
            take.raise_if_fatal()
            if task and task.cancelling() > cancellations:  # the script swallowed a Stop
                raise asyncio.CancelledError
            try:
                value, error = await self._perform(step, take), None
            except Exception as raised:
                take.raise_if_fatal()
                if not self._stack:
                    raise
                value, error = None, raised
            if self.listening or not self._stack:
                return
        problem = f"the bot took {MAX_STEPS:,} steps without a listen()"
        raise ScriptError(
            f"{place(self.script.path, self._line())}: {problem}", str(self.script.path), self._line()
        )

    async def _perform(self, step: object, take: TurnRun) -> Any:
        if isinstance(step, steps.Step):
            step.origin.use()
        match step:
            case steps.Text(role, text):
                self._add(take, Part(role, text), hidden=True)
            case steps.Assistant(before, hole, after):
                self._add(take, Part("assistant", before), hidden=True)
                value = await self._perform(hole, take) if hole else None
                self._add(take, Part("assistant", after), hidden=True)
                return value
            case steps.Hole():
                return await HoleFiller(self._config, take, self.transcript, self._line()).fill(step)
            case steps.Distribution():
                return await HoleFiller(self._config, take, self.transcript, self._line()).score(step)
            case steps.Say():
                self._say(step, take)
            case steps.EndMessage():
                self.transcript.add(Part("end"))
            case steps.Listen():
                site = (step.origin.file, step.origin.line)
                self.listening, self.listen_number = step, self._listens.setdefault(site, len(self._listens))
            case steps.Aside(generator):
                self._enter(_Frame(generator, self.transcript.mark()))
                take.emit(AsideStarted())
            case steps.Done(value):
                await self._leave(take)
                return value
            case _Raised(error):
                await self._leave(take)
                raise error
            case _ if inspect.isasyncgen(step):
                self._enter(_Frame(step))
            case _:
                raise _not_a_step(step)
        return None

    def _add(self, take: TurnRun, part: Part, hidden: bool = False) -> None:
        if part.role == "end" or not (part.text or part.heard or part.role == "result"):
            return
        self.transcript.add(part)
        take.emit(TextAdded(part.role, part.text, self._line()))
        if hidden:
            take.hidden.update(f"{part.role}\0{part.text}\0".encode())

    def _say(self, step: steps.Say, take: TurnRun) -> None:
        record = SayRecord(step.text, step.add)
        if take.peek(record):
            _, record = take.use(record)
        else:
            take.need_live(record)
            take.append(record)
        if step.add:
            self._add(take, Part("assistant", record.text))
        take.start_part()
        take.show(record.text)

    def _enter(self, frame: _Frame) -> None:
        if len(self._stack) >= MAX_DEPTH:
            raise RecursionError(f"generators are nested more than {MAX_DEPTH:,} deep")
        self._stack.append(frame)

    async def _leave(self, take: TurnRun) -> None:
        frame = self._stack.pop()
        try:
            await frame.generator.aclose()
        finally:
            if frame.aside:
                self.transcript.rewind(frame.aside)
                take.emit(AsideEnded())

    def _line(self) -> int | None:
        """The line of the bot's own file that is running."""
        for frame in reversed(self._stack):
            running = getattr(frame.generator, "ag_frame", None)
            if running and running.f_code.co_filename == str(self.script.path):
                return int(running.f_lineno)
        return None

    def _report_unused(self, name: str, file: str, line: int) -> None:
        take = self._tools.take
        if take and take.mode != "replay" and (file, line) not in self._unused:
            self._unused.add((file, line))
            text = f"{place(Path(file), line)}: {name}(...) was built but never yielded, so it did nothing."
            take.emit(Notice(text, warning=True, line=line if file == str(self.script.path) else None))

    async def close(self) -> None:
        """Runs the script's `finally` blocks, with tools disabled."""
        self.listening = None
        with self._serving(None):
            while self._stack:
                with suppress(Exception, SystemExit):
                    async with asyncio.timeout(CLOSE_SECONDS):
                        await self._stack.pop().generator.aclose()


@dataclass(frozen=True)
class _Raised:
    """A generator's error, on its way to the generator that ran it."""

    error: Exception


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
