"""Runs a script from one `listen` to the next.

It does the same live and on replay; only its `TurnRun` differs. If `advance` raises, it has closed itself.
"""

import inspect
from contextvars import copy_context
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from zlib import crc32

from tuichat.bots.parameters import arguments_for
from tuichat.bots.script import Script, place
from tuichat.journal.records import HoleRecord, SayRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.language import steps
from tuichat.language.attachments import as_message
from tuichat.language.errors import ScriptError
from tuichat.language.events import Notice
from tuichat.language.scope import current_scope, in_scope
from tuichat.runtime.branch import Branch
from tuichat.runtime.builtin_tools import request_user
from tuichat.runtime.calls import ToolHost
from tuichat.runtime.config import Config
from tuichat.runtime.stack import Stack
from tuichat.runtime.stepper import Stepper
from tuichat.runtime.transcript import Entry, Transcript
from tuichat.runtime.turn import Mode, TurnRun
from tuichat.runtime.variables import Variables
from tuichat.runtime.window import Window


class Interpreter:
    """Owns one run of a script, from its first line: its stack of generators and its transcript."""

    def __init__(self, script: Script, config: Config, journal: Journal) -> None:
        self.script = script
        self.listening: steps.Listen | None = None
        self._config = config
        self._context = copy_context()  # the script's context variables, the same for all of its turns
        if journal.setup.caller:
            self._context.run(request_user.set, journal.setup.caller)
        self._listens: dict[tuple[str, int], int] = {}
        self._unused: set[tuple[str, int]] = set()
        self._variables = Variables(script)
        arguments = arguments_for(script, config.parameters)
        self.digest = f"{script.digest}{crc32(repr(arguments).encode()):x}"
        generator = script.function(**arguments)
        if not inspect.isasyncgen(generator):
            if inspect.iscoroutine(generator):
                generator.close()
            raise ScriptError("A bot must be an async generator: `async def bot():` with at least one yield.")
        self._stack = Stack(script, generator, Window(Transcript(datetime.fromtimestamp(journal.created))))

    @property
    def window(self) -> Window:
        """The conversation's, or that of the fresh aside which the script is in."""
        return self._stack.window

    @property
    def transcript(self) -> Transcript:
        return self.window.transcript

    async def advance(self, run: TurnRun) -> None:
        """Runs one turn: gives the script the message, and steps it to its next `listen`."""
        try:
            host = ToolHost(self._config, run)  # here, in the scope of whoever sent the message
            await run.supervise(partial(self._run_turn, run, host), self._context)
        except BaseException:
            await self.close()
            raise

    async def _run_turn(self, run: TurnRun, host: ToolHost) -> None:
        message = None if run.turn.message is None else as_message(run.turn.message)
        listening, self.listening = self.listening, None
        self.transcript.chat = self.transcript.chat or run.turn.id
        stepper = Stepper(host, Branch(self._stack, run.outcome, hidden=run.hidden))
        if message is not None:
            if listening is None:
                run.diverge("the bot has already returned")
            self._stack.start_turn()
            if listening.add:
                stepper.add(Entry("user", message.parts, heard=True))
        on_unused = None if run.mode is Mode.REPLAY else self._report_unused
        scope = replace(self.script.namespace.scope, call_inner_effect=host.call_unrecorded)
        with in_scope(replace(scope, emit=run.emit, on_unused=on_unused, record_image=run.record_image)):
            reached = await stepper.run(message)
        self.listening = reached if self._stack else None
        await host.finish()
        if message and run.outcome.holes and run.mode is Mode.LIVE:
            for name in (image.name for image in message.images if image not in run.prompted_images):
                run.notify(Notice(f"No model saw {name}: the bot did not give it to user().", warning=True))
        prompted = message is not None and (run.turn.prompted or self.transcript.quotes(message))
        run.complete(self.digest, self._listen_number(), prompted, self.window.dropped, self.window.context)
        if self.listening and self._config.variables:
            run.emit(self._variables.read(self._stack.frames()))
        if message is None and self.listening:
            _insert_conversation(self.transcript, self.listening, run)

    def _listen_number(self) -> int | None:
        """Which of the script's `listen`s it waits at, counted by first use."""
        if self.listening is None:
            return None
        site = (self.listening.origin.file, self.listening.origin.line)
        return self._listens.setdefault(site, len(self._listens))

    def _report_unused(self, name: str, file: str, line: int) -> None:
        scope = current_scope()
        if scope.emit and scope.on_unused == self._report_unused and (file, line) not in self._unused:
            self._unused.add((file, line))
            text = f"{place(Path(file), line)}: {name}(...) was built but never yielded, so it did nothing."
            scope.emit(Notice(text, warning=True, line=line if file == str(self.script.path) else None))

    async def close(self) -> None:
        self.listening = None
        await self._stack.close()


def _insert_conversation(transcript: Transcript, first: steps.Listen, run: TurnRun) -> None:
    """Puts the visible chat into the prompt of a script that has begun again, but for `add=False` text."""
    turns = run.journal.path(run.turn.parent)
    if not first.add and any(turn.foreign for turn in turns):
        run.emit(Notice("This bot screens what it hears, so messages that it never saw stay out."))
        turns = [turn for turn in turns if not turn.foreign]
    greets_again = bool(_said(run.turn))
    for turn in turns:
        if turn.status != "done" or turn.carried_over or (turn.is_opening and greets_again):
            continue
        said = _said(turn)
        if turn.is_opening and not said:
            continue
        transcript.start_turn()
        if turn.message is not None and turn.prompted:
            transcript.add(Entry("user", as_message(turn.message).parts, heard=True))
        transcript.add(Entry("assistant", (said,)))
        transcript.add(Entry("end"))


def _said(turn: Turn) -> str:
    return "\n".join(
        record.text
        for record in turn.records
        if (isinstance(record, SayRecord) and record.add)
        or (isinstance(record, HoleRecord) and record.visible and record.succeeded)
    )
