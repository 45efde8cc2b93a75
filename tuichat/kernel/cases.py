"""Runs the bot's cases in the background, and tells the screen how each went.

Invariants:
- A run never uses the model while the chat needs it.
- A run that nobody asked for never loads the main model, and never has a remote one fill a hole.
- Only the newest run sends events.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

from tuichat.bots.saves import POLL_SECONDS, watch
from tuichat.bots.script import load_file
from tuichat.evaluation.cases import Case, CaseError, cases_path, find_cases, read_cases, score_path
from tuichat.evaluation.dialogue import hold
from tuichat.evaluation.gate import Gate
from tuichat.evaluation.judging import TurnResult
from tuichat.evaluation.results import Result, problems, shown
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.evaluation.trial import under_test
from tuichat.evaluation.turns import CaseTurn
from tuichat.kernel import messages
from tuichat.kernel.messages import CasesRun
from tuichat.kernel.model_loader import described
from tuichat.kernel.workspace import Workspace
from tuichat.language.attachments import as_message
from tuichat.language.errors import ModelError, TuichatError
from tuichat.language.events import Event, ModelReady, Notice
from tuichat.language.scope import BotFiles
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool
from tuichat.runtime.chat import Chat

MOST_UNASKED = 200  # cases in a run that a save starts
LEAVE_SECONDS = 2.0  # for a cancelled run to let go of the model

_REMOTE = "A remote model may cost money, so the cases run only when you ask."
_NO_MODEL = "The cases run once the model has loaded."

Wish = Literal["list", "run if cheap", "run"]


class CaseRunner:
    """Owns the background run of the open bot's cases, and what is known of their file."""

    def __init__(self, workspace: Workspace, pool: ModelPool, emit: Callable[[Event], None]) -> None:
        self.gate = Gate()  # closed while the chat needs the model
        self._workspace = workspace
        self._pool = pool
        self._emit = emit
        self._tasks: set[asyncio.Task[None]] = set()  # the newest, and cancelled ones that have yet to end
        self._bot: Path | None = None
        self._stamp: object = None  # of the file, when it was last read
        self._version: str | None = None  # of the script, at that time
        self._listed: tuple[Path, list[Case]] | None = None
        self._opened: tuple[Chat, Case] | None = None  # a chat, and the case that it is
        self._by_training: dict[str | int, str] = {}  # what training said of held-out cases, by id
        self._is_wanted = False  # a run was started or held for this bot, so a new model starts another

    def hear(self, event: Event) -> None:
        match event:
            case messages.ScriptLoaded(reloaded=True):
                self.run()
            case messages.ScriptLoaded() if self._is_wanted and self._version != self._live_version():
                self.run()
            case messages.Opened(bot=bot) if Path(bot) != self._bot:
                self._start("list")
            case ModelReady() if self._is_wanted and not self._running():
                self.run()

    def run(self, asked: bool = False) -> None:
        self._start("run" if asked else "run if cheap")

    def run_trained(self, bot: Path, fixed: list[str | int], broken: list[str | int]) -> None:
        if bot == self._workspace.bot:
            self._by_training = dict.fromkeys(fixed, "fixed") | dict.fromkeys(broken, "broken")
            self.run(asked=True)

    def run_if_wanted(self) -> None:
        if self._is_wanted:
            self.run()

    def stop(self, state: messages.RunState = "stopped", remark: str = "") -> None:
        if task := self._running():
            task.cancel()
            self._emit(CasesRun(state, remark))

    async def leave_model(self) -> None:
        self.stop()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=LEAVE_SECONDS)

    async def watch(self) -> NoReturn:
        """Notices a save of the cases or their score by size and time: a file may be too long to read."""
        await watch(self._unseen, self.run, 2 * POLL_SECONDS)

    def _unseen(self) -> object:
        stamp = self._bot and _stamp(self._bot)
        return stamp != self._stamp and [stamp]

    async def open(self, id: str | int) -> None:
        await self._workspace.open_chat()
        evaluation = await self._evaluation(self._pool, Gate(), lambda event: None)
        case = next((case for case in evaluation.cases if case.id == id), None)
        if case is None:
            raise CaseError(f"The file no longer has a case {id!r}.")
        turns: list[TurnResult] = []
        conversation = await evaluation.save_conversation(case, turns.append)
        with under_test(case):
            await self._workspace.open(self._workspace.bot, conversation)
        chat = await self._workspace.open_chat()
        self._opened = chat, case
        # A save redoes its last turn, and must not turn a test into a real effect.
        hold(chat, case)
        hole = next((check.hole for check in turns[-1].failures if check.kind == "hole"), None)
        self._emit(messages.CaseOpened(id, tuple(problems(turns[-1])), hole))

    @property
    def opened(self) -> Case | None:
        """The case that the open conversation is."""
        return self._opened[1] if self._opened and self._opened[0] is self._workspace.chat else None

    def around(self, command: messages.Command) -> AbstractContextManager[None]:
        """While the open conversation is a case, every command on it runs as that case's test does."""
        leaves = isinstance(command, messages.Open | messages.Delete)
        return under_test(self.opened) if self.opened and not leaves else nullcontext()

    def _running(self) -> asyncio.Task[None] | None:
        return next((task for task in self._tasks if not (task.done() or task.cancelling())), None)

    def _live_version(self) -> str | None:
        return self._workspace.chat.script.digest if self._workspace.chat else None

    def _start(self, wish: Wish) -> None:
        if running := self._running():
            running.cancel()
        bot = self._bot = self._workspace.bot
        self._stamp, self._version, self._is_wanted = _stamp(bot), self._live_version(), wish != "list"
        self._tasks.add(task := asyncio.create_task(self._attempt(bot, wish)))
        task.add_done_callback(self._tasks.discard)

    async def _attempt(self, bot: Path, wish: Wish) -> None:
        try:
            cases = await self._list(bot)
            if not cases or wish == "list":
                ending = CasesRun("new")
            elif wish == "run if cheap" and (reason := self._why_not(cases)):
                ending = CasesRun("held", reason)
            else:
                ending = await self._check_all(asked=wish == "run")
        except Exception as error:
            ending = CasesRun("failed", described(error))
        self._emit(ending)

    async def _list(self, bot: Path) -> list[Case]:
        found = find_cases(bot)
        try:
            cases = await asyncio.to_thread(read_cases, found) if found else []
        except CaseError as error:
            self._listed = None
            self._emit(messages.CasesListed(str(found), problem=str(error)))
            return []
        self._send_list(found or cases_path(bot), cases)
        return cases

    def _send_list(self, path: Path, cases: list[Case]) -> None:
        if (path, cases) != self._listed:
            self._listed = path, cases
            self._emit(messages.CasesListed(str(path), tuple(map(_listing, cases))))

    def _why_not(self, cases: Sequence[Case]) -> str | None:
        if len(cases) > MOST_UNASKED:
            return f"There are more than {MOST_UNASKED} cases, so they run only when you ask."
        return _NO_MODEL if not self._pool.ready else _REMOTE if _is_remote(self._pool.ready) else None

    async def _check_all(self, asked: bool) -> CasesRun:
        self._emit(CasesRun("running"))
        await self.gate.run(partial(asyncio.sleep, 0))  # the save's own redo comes first
        pool = self._pool if asked else _LocalPool(self._pool, partial(self.stop, "held", _REMOTE))
        # A server has room for both, and a request that was cut short would be paid for twice.
        gate = Gate() if _is_remote(await pool.get()) else self.gate
        warnings: list[str] = []
        evaluation = await self._evaluation(
            pool, gate, lambda event: warnings.append(event.text) if isinstance(event, Notice) else None
        )
        assert evaluation.path
        self._send_list(evaluation.path, evaluation.cases)  # in case it has changed since
        index = 0
        async with aclosing(evaluation.results()) as results:
            async for result in results:
                checked = _checked(index, result)
                # With no run before this one, only training knows how the case went then.
                change: messages.CaseStatus = "fixed" if result.passed else "broken"
                if self._by_training.pop(result.id, None) == change and not result.before:
                    checked = replace(checked, status=change)
                self._emit(checked)
                index += 1
        return CasesRun("done", "\n".join(warnings))

    async def _evaluation(self, pool: ModelPool, gate: Gate, on_event: Callable[[Event], None]) -> Evaluation:
        if self._workspace.chat is None:
            raise TuichatError("The script does not load, so its cases cannot run.")
        # The version that the chat runs, loaded again so that the two share no globals.
        live = self._workspace.chat.script
        script = load_file(live.path, BotFiles(live.files.folder, dict(live.files.read)), live)
        parameters = self._workspace.parameters(live.path)
        settings = Settings(parameters=parameters, defaults=self._workspace.defaults)
        return await asyncio.to_thread(Evaluation, script, None, pool, settings, on_event, gate)


class _LocalPool(ModelPool):
    """The chat's models, but for remote ones, which a hole may name."""

    def __init__(self, pool: ModelPool, on_remote: Callable[[], None]) -> None:
        super().__init__(pool.ready, pool.options)
        self._pool = pool
        self._on_remote = on_remote

    async def get(self, model: ModelName | Model | None = None) -> Model:
        found = await self._pool.get(model)
        if _is_remote(found):
            self._on_remote()
            raise ModelError(_REMOTE)
        return found


def _is_remote(model: Model) -> bool:
    return model.info.engine == "remote"


def _stamp(bot: Path) -> object:
    with suppress(OSError):
        if path := find_cases(bot):
            found = (one.stat() for one in (path, score_path(bot)) if one.exists())
            return path, [(status.st_ino, status.st_size, status.st_mtime_ns) for status in found]
    return None


def written_calls(calls: Sequence[dict[str, Any]]) -> str:
    def written(call: dict[str, Any]) -> str:
        arguments = (f"{name}={shown(value)}" for name, value in call.get("arguments", {}).items())
        return f"{call['name']}({', '.join(arguments)})"

    return ", ".join(map(written, calls))


def _listing(case: Case) -> messages.CaseListing:
    said = tuple(map(_said, case.turns))
    expected = tuple("; ".join(_expected(turn)) for turn in case.turns)
    return messages.CaseListing(case.id, case.line, said, expected)


def _said(turn: CaseTurn) -> str:
    if turn.input is None:
        return "(no message)"
    return " ".join(filter(None, [as_message(turn.input).words, *(f"@{file.name}" for file in turn.files)]))


def _expected(turn: CaseTurn) -> Iterator[str]:
    yield from (f"{name} = {shown(value)}" for name, value in turn.holes.items())
    if turn.calls is not None:
        yield f"calls {written_calls(turn.calls) or 'no tool'}"
    if turn.reply is not None:
        yield f"reply = {shown(turn.reply)}"


def _checked(index: int, result: Result) -> messages.CaseChecked:
    turn = result.turns[-1 if result.failed_turn is None else result.failed_turn]
    why = tuple((number, text) for number, one in enumerate(result.turns, 1) for text in problems(one))
    passed = tuple(one.passed if one.checks else None for one in result.turns)
    return messages.CaseChecked(index, result.status, why, _got(turn), passed)


def _got(turn: TurnResult) -> dict[str, str]:
    """A hole that is the whole reply is given once."""
    got = {name: shown(value) for name, value in turn.holes.items() if value != turn.reply}
    if turn.calls:
        got["calls"] = written_calls(turn.calls)
    return got if turn.reply is None else got | {"reply": shown(turn.reply)}
