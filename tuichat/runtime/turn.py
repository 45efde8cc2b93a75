"""One run of a script over one turn: where each result comes from, and where it goes.

Invariants:
- Only a `TurnRun` writes a `Turn`, and a replay writes nothing.
- Every hole, `say`, tool call and fork goes through `resolve`.
- After `fail`, the turn cannot succeed, whatever the script catches.
"""

import asyncio
import hashlib
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Generic, NoReturn, TypeVar, cast

from tuichat.bots.script import Script, line_of, place, script_error
from tuichat.journal.records import ForkRecord, HoleRecord, Key, Record, SayRecord, Setup, ToolRecord, Turn
from tuichat.journal.tree import Journal
from tuichat.language.errors import ConstraintError, ScriptError, TuichatError
from tuichat.language.events import Event, Notice, Shown
from tuichat.language.generation import Fill
from tuichat.language.images import Picture
from tuichat.runtime import trace
from tuichat.runtime.ordering import ResultQueue
from tuichat.text import as_text

R = TypeVar("R", HoleRecord, SayRecord, ToolRecord, ForkRecord)

SAVE_SECONDS = 0.25  # between saves of a reply that is streaming
EAGER_SAVES = 16  # says and answers in a turn that are each saved at once


# What a hole's record takes from its `Fill`.
_FILL_FIELDS = (
    "text", "ending", "enforced_by", "probabilities", "overrides", "thought_cut", "logprob", "sampled",
    "format", "further",
)  # fmt: skip


class Mode(Enum):
    LIVE = auto()  # uses the given records while they fit, then the model and the tools
    REUSE = auto()  # the same, but diverges where it would need the model or a tool
    REPLAY = auto()  # only reads the turn's own records


class Diverged(BaseException):
    """The script and the journal disagree. Not an `Exception`, so that scripts do not catch it."""


@dataclass(frozen=True)
class Raised:
    """An error on its way to the script."""

    error: Exception


class Misfit(Exception):
    """A text or a record is no value for the step. The message says why."""


@dataclass
class Outcome:
    """What a turn did, as `Chat.last` gives it."""

    _turn: Turn = field(default_factory=lambda: Turn(None, None), repr=False)
    holes: dict[str, Any] = field(default_factory=dict)  # each name's last value
    prompt: str = ""  # of the last hole, exactly as the model got it

    @property
    def calls(self) -> list[ToolRecord]:
        return [record for record in self._turn.records if isinstance(record, ToolRecord)]

    @property
    def cut(self) -> bool:
        """Did the token budget end one of its holes or thoughts?"""
        return bool(self._turn.cuts)

    @property
    def overridden(self) -> list[str]:
        """The names of the holes whose value the mask chose against the model."""
        return list(self._turn.overridden)


@dataclass(frozen=True)
class Resolved(Generic[R]):
    """A step's place in its turn. Unless it is `known`, the caller gets its result and updates the record."""

    index: int
    id: str
    record: R
    known: bool
    value: Any = None


class TurnRun:
    """Owns a turn while a script runs it: its records, its reply and its status."""

    def __init__(
        self,
        script: Script,
        journal: Journal,
        turn: Turn,
        mode: Mode,
        emit: Callable[[Event], None],
        given: Sequence[Record],
    ) -> None:
        self.script = script
        self.journal = journal
        self.turn = turn
        self.mode = mode
        self.emit = emit
        self.outcome = Outcome(turn)
        self.over = asyncio.Event()  # set once the script has stopped running this turn
        self.results = ResultQueue()
        self.hidden = hashlib.sha256()  # of hidden text, which a replay compares
        self.branches = 0  # how many it has started
        self.is_seeded = False  # a hole has had a seed, so the turn should be repeatable
        self._task: asyncio.Task[BaseException | None] | None = None
        self._unread: dict[Key, deque[tuple[int, Any]]] = defaultdict(deque)
        for index, record in enumerate(given):
            self._unread[record.key].append((index, record))
        self.prompted_images: set[Picture] = set()  # those that joined a prompt, in an aside or a branch too
        self._unread_images = list(turn.images)
        self._notices: set[str] = set()
        self._fatal: BaseException | None = None
        self._changed: set[int] = set()  # the indexes of records that are not saved as they stand
        self._saved_length = 0  # of the reply
        self._pieces = 0  # says and answers shown
        self._timer: asyncio.TimerHandle | None = None

    async def resolve(
        self, wanted: R, read: Callable[[R], Awaitable[Any]] | None = None, is_spare: bool = False
    ) -> Resolved[R]:
        """Takes the next record with the key of `wanted`, or else adds `wanted` to the turn.

        `read` is the policy for this kind of record: it returns a record's value, or raises `Misfit`.
        In a spare branch, a step with no fitting record waits to be stopped.
        """
        self.raise_if_fatal()
        if waiting := self._unread.get(wanted.key):
            index, record = waiting.popleft()
            # A value that was just set by hand has not been checked yet. If it is wrong, the user is told.
            by_hand = isinstance(record, HoleRecord) and record.ending == "set" and not record.enforced_by
            try:
                value = await read(record) if read else None
            except Misfit as misfit:
                if self.mode is Mode.REPLAY and not is_spare:
                    self.diverge(f"{wanted.label} no longer fits its record: {misfit}")
                if by_hand:
                    self.fail(ConstraintError(f"That is no value for {wanted.label}: {misfit}"))
            else:
                if self.mode is Mode.REPLAY:
                    return Resolved(index, self.turn.record_id(index), record, True, value)
                return self._append(replace(record, enforced_by="check") if by_hand else record, True, value)
        if is_spare:
            await asyncio.Event().wait()
        if self.mode is Mode.REPLAY or (self.mode is Mode.REUSE and not isinstance(wanted, SayRecord)):
            self.diverge(f"{wanted.label} has no record")
        return self._append(wanted, False)

    def record_image(self, name: str, read: Callable[[], Picture]) -> Picture:
        """A replay gets the picture that the turn read under that name, whatever has become of its file."""
        if self.mode is not Mode.REPLAY:
            self.turn.images.append(read())
            return self.turn.images[-1]
        names = [image.name for image in self._unread_images]
        return self._unread_images.pop(names.index(name)) if name in names else read()

    def has_record(self, wanted: Record) -> bool:
        return bool(self._unread.get(wanted.key))

    def has_unread(self, kind: type[Record]) -> bool:
        return any(waiting and isinstance(waiting[0][1], kind) for waiting in self._unread.values())

    def _append(self, record: R, known: bool, value: Any = None) -> Resolved[R]:
        index = len(self.turn.records)
        self.turn.records.append(record)
        self._changed.add(index)
        return Resolved(index, self.turn.record_id(index), record, known, value)

    def record(self, step: Resolved[R]) -> R:
        """The step's record as it stands now."""
        return cast(R, self.turn.records[step.index])

    def update(self, step: Resolved[R], **changes: Any) -> None:
        self.turn.records[step.index] = replace(self.turn.records[step.index], **changes)
        self._changed.add(step.index)

    def add_fill(self, step: Resolved[HoleRecord], fill: Fill, model: str) -> None:
        self.update(step, model=model, **{name: getattr(fill, name) for name in _FILL_FIELDS})
        self.turn.usage = self.turn.usage.then(fill.usage)

    @property
    def hidden_digest(self) -> str:
        return self.hidden.hexdigest()[:16]

    def notify(self, notice: Notice) -> None:
        """Emits a notice, once in a turn."""
        if notice.text not in self._notices:
            self._notices.add(notice.text)
            self.emit(notice)

    def show(self, text: str, continues: bool = False, streaming: bool = False) -> None:
        """Adds to the reply, on a new line unless the text `continues` what was shown last.

        Text is saved before it is shown. A save waits for the disk, so a stream is saved a few times a
        second, and a long run of `say`s as soon as the script waits.
        """
        if self.mode is Mode.REPLAY or self.turn.carried_over:
            return
        text = "\n" + text if text and self.turn.reply and not continues else text
        self.turn.reply += text
        self._pieces += not streaming
        try:
            if not streaming and self._pieces <= EAGER_SAVES:
                self.save()
            elif not self._timer:
                delay = SAVE_SECONDS if streaming else 0
                self._timer = asyncio.get_running_loop().call_later(delay, self.try_save)
        finally:
            if text:
                self.emit(Shown(text))

    def save(self) -> None:
        """Writes what has changed since the last save. If that fails, so does the turn."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with self.failing():
            self.journal.save(self.turn, self._changed, self.turn.reply[self._saved_length :])
        self._changed, self._saved_length = set(), len(self.turn.reply)

    def try_save(self) -> None:
        """`save`, for callers that cannot raise. A failure still ends the turn, if that is running."""
        with suppress(Exception, asyncio.CancelledError, Diverged):
            self.save()

    def diverge(self, reason: str) -> NoReturn:
        self.fail(Diverged(reason))

    def refuse(self, problem: str, line: int | None) -> NoReturn:
        """Fails the turn for something that the script must not do."""
        self.fail(ScriptError(f"{place(self.script.path, line)}: {problem}", str(self.script.path), line))

    def fail(self, error: BaseException) -> NoReturn:
        """Raises `error` now, and again whenever the script hands control back."""
        if self._task and not self._fatal and self._task is not asyncio.current_task():
            self._task.cancel()  # the script may be waiting for the task that is failing here
        self._fatal = self._fatal or error
        raise self._fatal

    @contextmanager
    def failing(self) -> Iterator[None]:
        """An error inside fails the turn."""
        try:
            yield
        except Exception as error:
            self.fail(error)

    @property
    def has_failed(self) -> bool:
        return self._fatal is not None

    def raise_if_fatal(self) -> None:
        if self._fatal:
            raise self._fatal

    async def supervise(self, script: Callable[[], Awaitable[None]], context: Context) -> None:
        """Runs the script in a task of its own, so that only a cancellation from the caller is a Stop.

        A `TaskGroup` or a timeout in the script cancels the script's task too, and is none.
        """

        async def guarded() -> BaseException | None:
            try:
                await script()
            except BaseException as error:  # a task would let SystemExit end the event loop
                return error
            finally:
                self.over.set()
            return None

        task = self._task = asyncio.create_task(guarded(), context=context)
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as stop:
                self._fatal = stop
                task.cancel()
        self.over.set()
        error = None if task.cancelled() else task.result()
        if self._fatal and not isinstance(error, KeyboardInterrupt | type(self._fatal)):
            raise self._fatal
        if error and not (self._fatal or isinstance(error, Exception | KeyboardInterrupt)):
            raise script_error(error, self.script.path) from error
        if error:
            raise error

    def complete(self, digest: str, listen: int | None, prompted: bool, dropped: int, context: int) -> None:
        """The script has reached a `listen`, or returned. A replay checks here that it missed nothing."""
        turn = self.turn
        if self.mode is not Mode.REPLAY:
            turn.script, turn.hidden = digest, self.hidden_digest
            turn.dropped, turn.context = dropped, context
            turn.listen, turn.ended, turn.prompted = listen, listen is None, prompted
            return
        for _, record in (entry for waiting in self._unread.values() for entry in waiting):
            if record.is_binding:
                self.diverge(f"{record.label} is no longer reached")
        if None not in (turn.listen, listen) and turn.listen != listen:
            self.diverge("the script reaches a different listen()")

    @contextmanager
    def recording(self, setup: Callable[[], Setup], previous_reply: str | None) -> Iterator[None]:
        """Wraps a turn that is in the journal. However it ends, its status is set, saved and announced."""
        turn, started, line = self.turn, time.perf_counter(), None
        self.emit(trace.turn_started(self.journal, turn, previous_reply))
        try:
            try:
                yield
            finally:
                turn.setup = setup()  # it may have read more files, or loaded the model
            turn.status, turn.seconds = "done", time.perf_counter() - started
            self.save()
        except BaseException as error:
            turn.seconds, turn.ended = time.perf_counter() - started, False
            line = line_of(error, self.script.path)
            reported = self._abandon(error)
            self.try_save()  # a turn still stored as running opens as stopped
            if reported is error:
                raise
            if reported:
                raise reported from error
        finally:
            self.emit(trace.turn_ended(turn, line))

    def _abandon(self, error: BaseException) -> BaseException | None:
        """Sets the turn's status, and returns what the caller is to be told."""
        if isinstance(error, Diverged):
            self.turn.status = "waiting"
            return None
        if not isinstance(error, Exception):
            self.turn.status = "stopped"
            return error
        if isinstance(error, ScriptError) or not isinstance(error, TuichatError):
            error = script_error(error, self.script.path)
        self.turn.status, self.turn.error = "failed", as_text(str(error))
        return error
