"""Runs a script's tool calls: approved, recorded, traced, and on replay only read.

Invariants:
- An effect is saved before it starts.
- A script gets the recorded form of a result or a failure, live and replayed alike.
- A call ends with a result, with a failure, cancelled by the script, or after its turn. Each is recorded, and
  ends the same way on replay.
- A task can call tools only during the turn, and the branch, that started it.
- No effect runs in a branch, however deep in other tools it is.
- The effects of a chat that the bot opens pass through here too, so a stand-in withholds them.
- The journal and approvals are touched only on the turn's own event loop.
"""

import asyncio
import inspect
import math
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

from tuichat.bots.script import place, tool_frames
from tuichat.journal.records import Failure, ToolRecord
from tuichat.language.errors import Denied, ToolError
from tuichat.language.events import Notice, Progress, ToolStarted
from tuichat.language.scope import current_scope, in_scope
from tuichat.language.tools import SchemaTool, Tool, effect_runner
from tuichat.runtime import trace
from tuichat.runtime.approval import Approvals
from tuichat.runtime.branch import Branch
from tuichat.runtime.changes import CallWatch
from tuichat.runtime.config import Config
from tuichat.runtime.stack import Stack
from tuichat.runtime.tool_json import fits_format_1, recorded_arguments, recorded_result, result_value
from tuichat.runtime.turn import Misfit, Mode, Resolved, TurnRun

GRACE_SECONDS = 1.0  # how much longer than it first took a replay waits for the script to cancel a call
BLOCKED_SECONDS = 3.0  # how long a call from a thread waits for an event loop that does not turn


class NoResult(ToolError):
    """A call outlived its turn, and the process ended before it did."""


class ToolHost:
    """Owns the tool calls of one turn."""

    def __init__(self, config: Config, run: TurnRun) -> None:
        self.config = config
        self.run = run
        self.approvals = Approvals(config, run)
        self.stand_in = config.stand_in()  # for good: what a rerun starts may outlive the rerun
        self.loop = asyncio.get_running_loop()
        self._run_effect = effect_runner()
        self._queue = run.results
        self._running: dict[int, Resolved[ToolRecord]] = {}
        self._is_finishing = False

    def call(self, branch: Branch, tool: Tool, arguments: inspect.BoundArguments) -> Coroutine[Any, Any, Any]:
        """Not async, since the script's line is known only now: a task may be what awaits the call."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename != str(self.run.script.path):
            frame = frame.f_back
        call = partial(self._call, tool, arguments, branch, frame.f_lineno if frame else None)
        return self.on_own_loop(tool, call, copy_context())

    async def on_own_loop(self, tool: Tool, work: Callable[[], Awaitable[Any]], context: Context) -> Any:
        """Awaits `work` on the turn's event loop. A thread that the loop itself waits for is refused."""
        if asyncio.get_running_loop() is self.loop:
            return await work()
        is_wanted, has_turned = True, threading.Event()

        async def if_wanted() -> Any:
            return await work() if is_wanted else None

        result = asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, if_wanted(), self.loop))
        try:
            while True:
                has_turned.clear()
                self.loop.call_soon_threadsafe(has_turned.set)
                await asyncio.wait([result], timeout=min(tool.timeout, BLOCKED_SECONDS))
                if result.done():
                    return result.result()
                if not has_turned.is_set():
                    raise ToolError(
                        f"{tool.name} was called on a thread while the bot blocked the event loop. "
                        "Await the thread with asyncio.to_thread, or the calls with asyncio.gather."
                    )
        finally:
            is_wanted = False
            result.cancel()

    async def run_tool(self, tool: Tool, arguments: inspect.BoundArguments) -> Any:
        """Runs a call that this chat has permitted."""
        stub = self.config.stubs.get(tool.name)
        return await (
            tool.run(arguments, stub) if stub or tool.read_only else self._run_effect(tool, arguments)
        )

    async def call_unrecorded(self, tool: Tool, arguments: inspect.BoundArguments) -> Any:
        """An effect of a chat that the script opened outside any tool, and so opens again on replay."""
        if self.stand_in or self.run.mode is not Mode.LIVE:
            raise Denied(f"{tool.name} did not run: no effect does in a case, a rerun or a replay.")
        if self.config.effects:
            raise Denied(f"{tool.name} did not run: on a server, open a chat that has effects inside a tool.")
        return await self._run_effect(tool, arguments)

    async def finish(self) -> None:
        """The script has reached its `listen`. Calls that are still running go on, and are marked as late."""
        self._is_finishing = True
        if self.run.mode is not Mode.REPLAY:
            for step in self._running.values():
                self.run.update(step, late=True)
        elif self._running or self.run.has_unread(ToolRecord):
            # A replayed hole takes no time, so tasks that ran beside it live may still have calls to make.
            await self._queue.drain()

    async def _call(
        self, tool: Tool, arguments: inspect.BoundArguments, branch: Branch, line: int | None
    ) -> Any:
        run, wanted = self.run, self._wanted(tool, arguments, branch)
        if branch.is_over or run.over.is_set() or (self._is_finishing and not run.has_record(wanted)):
            raise ToolError(f"{tool.name} did not run: tools run only during the turn that calls them.")
        # Whether a server's tool only reads is in mcp.json, which a replay does without.
        if not (isinstance(tool, SchemaTool) and run.has_record(wanted)):
            _refuse_effect_in_branch(run, tool, wanted, line)
        tool.returns  # noqa: B018  # a result that cannot be recorded is refused before anything happens
        step = await run.resolve(wanted, partial(_check_record, tool), branch.is_spare)
        run.emit(ToolStarted(step.id, tool.name, wanted.arguments, line, branch=branch.id))
        self._running[step.index] = step
        cancelled = False
        try:
            if step.known:
                await self._replay_ending(step.record)
            else:
                await _LiveCall(self, step, line).run(tool, arguments, branch.stack)
                await self._queue.join(math.inf)
        except asyncio.CancelledError:
            cancelled = True
            raise
        finally:
            del self._running[step.index]
            self._end(step, cancelled)
        record = run.record(step)
        if record.failure:
            raise record.failure.error(run.script.namespace)
        if not record.finished:
            raise NoResult(f"{tool.name} gave no result.")
        return result_value(tool, record.result, record.exact)

    def _wanted(self, tool: Tool, arguments: inspect.BoundArguments, branch: Branch) -> ToolRecord:
        wanted = ToolRecord(tool.name, recorded_arguments(arguments), branch=branch.path)
        run = self.run
        if run.mode is Mode.REPLAY and run.turn.setup is None and not (branch.path or run.has_record(wanted)):
            for old in run.outcome.calls:
                if old.name == tool.name and run.has_record(old) and fits_format_1(arguments, old.arguments):
                    return ToolRecord(old.name, old.arguments)
        return wanted

    async def _replay_ending(self, record: ToolRecord) -> None:
        """Waits for the call's place among the others, or else for what ended it: the script, or the turn."""
        if record.finished and not (record.cancelled or record.late):
            # The turn's last call need not wait for others.
            if record.branch or len(self._running) > 1 or self.run.has_unread(ToolRecord):
                await self._queue.join(record.order)
            return
        run = self.run
        in_turn = record.cancelled and not record.late
        try:
            async with asyncio.timeout(max(run.turn.seconds, record.seconds) + GRACE_SECONDS):
                await (self._queue.join(record.order, held=True) if in_turn else run.over.wait())
        except TimeoutError:
            if run.mode is not Mode.LIVE:
                run.diverge(f"{record.label} no longer fits its record: it gave no result in its turn")

    def _end(self, step: Resolved[ToolRecord], cancelled: bool) -> None:
        run, late = self.run, self.run.over.is_set()
        if run.mode is not Mode.REPLAY:
            run.update(step, cancelled=cancelled, late=late, order=next(self._queue.endings))
            if late:
                run.try_save()
        if not late:
            run.emit(trace.tool_ended(step.id, run.record(step)))


class _LiveCall:
    """One outermost call, and the host of any tools that it calls in turn."""

    def __init__(self, host: ToolHost, step: Resolved[ToolRecord], line: int | None) -> None:
        self._host = host
        self._line = line
        self._run = host.run
        self._step = step
        self._scope = replace(
            current_scope(),
            call_tool=self.call,
            call_inner_effect=partial(self.call, is_approved=True),  # by the inner chat
            on_progress=self.report,
            record_image=None,
        )
        self._reported = False
        self._is_over = False

    async def run(self, tool: Tool, arguments: inspect.BoundArguments, stack: Stack) -> None:
        run, step = self._run, self._step
        started = time.perf_counter()
        try:
            if kept := self._stand_in(tool, step.record) or await self._repeat(tool):
                run.update(step, finished=True, result=kept.result, exact=kept.exact, failure=kept.failure)
                return
            await self._permit(tool, step.record)
            started = time.perf_counter()
            watch = CallWatch(tool, arguments, run.script, stack.frames())
            try:
                with in_scope(self._scope):
                    value = await self._host.run_tool(tool, arguments)
            finally:
                self._tell_of_changes(tool, watch)
            result, exact = recorded_result(tool, value)
            run.update(step, finished=True, result=result, exact=exact)
        except ToolError as error:
            frames = tool_frames(error, run.script.path)
            run.update(step, finished=True, failure=Failure.of(error), traceback=frames)
        finally:
            self._is_over = True
            run.update(step, seconds=time.perf_counter() - started)
            if self._reported:
                run.emit(Progress("", finished=True))
        if run.record(step).effect:
            run.save()

    def _tell_of_changes(self, tool: Tool, watch: CallWatch) -> None:
        run = self._run
        if not run.over.is_set() and (names := watch.changed()):
            text = (
                f"{place(run.script.path, self._line)}: {', '.join(names)} changed while {tool.name} ran. "
                "What a tool changes is lost after a failed turn, a reload or a resume: "
                "return the new value instead."
            )
            run.notify(Notice(text, warning=True, line=self._line))

    def _stand_in(self, tool: Tool, call: ToolRecord) -> ToolRecord | None:
        """A kept result, if the chat has one. Marks an effect that is answered or refused as withheld."""
        if not self._host.stand_in:
            return None
        is_withheld = not tool.read_only
        try:
            kept = self._host.stand_in(tool, call)
            is_withheld &= kept is not None
            return kept
        finally:
            if is_withheld:
                inside = self._run.record(self._step).withheld_inside
                if call is not self._step.record:
                    inside += ((call.name, call.arguments),)
                self._run.update(self._step, withheld=True, withheld_inside=inside)

    async def _repeat(self, tool: Tool) -> ToolRecord | None:
        """The earlier effect that this call is a repeat of, on a server."""
        run, step, rule = self._run, self._step, self._host.config.effects
        if not rule:
            return None
        with run.failing():
            earlier = await rule.recorded(run.turn, step.index, step.record, not tool.read_only)
        if earlier:
            run.update(step, effect=True)
        return earlier

    async def _permit(self, tool: Tool, call: ToolRecord, is_approved: bool = False) -> None:
        """Returns once the call may run and, if it is an effect, is saved as one."""
        run, step = self._run, self._step
        self._refuse_if_over(tool)
        _refuse_effect_in_branch(run, tool, step.record, self._line)
        await self._host.approvals.require(tool, call, step.record, is_approved)
        if not tool.read_only and (rule := self._host.config.effects):
            with run.failing():
                await rule.begin(run.turn, step.index, call, step.record)
        self._refuse_if_over(tool)
        if not tool.read_only and not run.record(step).effect:
            run.update(step, effect=True)
            try:
                run.save()
            except Exception:
                run.update(step, effect=False)
                raise

    def _refuse_if_over(self, tool: Tool) -> None:
        if not tool.read_only and (self._is_over or self._run.over.is_set() or self._run.has_failed):
            raise ToolError(f"{tool.name} did not run: its turn is over.")

    async def call(self, tool: Tool, arguments: inspect.BoundArguments, is_approved: bool = False) -> Any:
        """A call from inside this one, on any thread."""
        host = self._host
        call = ToolRecord(tool.name, recorded_arguments(arguments))
        if kept := self._stand_in(tool, call):
            if kept.failure:
                raise kept.failure.error(self._run.script.namespace)
            return result_value(tool, kept.result, kept.exact)
        if not tool.read_only:
            await host.on_own_loop(tool, partial(self._permit, tool, call, is_approved), copy_context())
        elif host.config.stubs:
            host.loop.call_soon_threadsafe(host.approvals.check_stubs, tool)
        with in_scope(current_scope() if current_scope().call_tool else self._scope):  # a pool's has none
            return await host.run_tool(tool, arguments)

    def report(self, progress: Progress) -> None:
        if not self._is_over:
            self._reported = True
            self._host.loop.call_soon_threadsafe(lambda: None if self._is_over else self._run.emit(progress))


def _refuse_effect_in_branch(run: TurnRun, tool: Tool, outermost: ToolRecord, line: int | None) -> None:
    if outermost.branch and not tool.read_only:
        hint = "call it after the branches, or mark it @tool(read_only=True) if it only reads"
        run.refuse(f"a branch cannot call {tool.name}, which has effects: {hint}", line)


async def _check_record(tool: Tool, record: ToolRecord) -> None:
    try:
        if record.finished and not record.failure:
            result_value(tool, record.result, record.exact)
    except ValueError:
        raise Misfit("its return annotation has changed") from None
