"""Runs a script's tool calls: approved, recorded, traced, and on replay only read.

An effect is saved before it starts. A script gets the recorded form of a result or a failure, live and
replayed alike, so that it cannot tell the two apart.
"""

import asyncio
import inspect
import json
import sys
import time
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tuichat.journal.records import Failure, ToolRecord
from tuichat.language.errors import Denied, ToolError
from tuichat.language.events import Approval, Progress, ToolStarted
from tuichat.language.scope import current_scope, in_scope
from tuichat.language.tools import Tool, ToolTimeout
from tuichat.runtime import trace
from tuichat.runtime.config import Config
from tuichat.runtime.turn import Misfit, Resolved, TurnRun


class ToolHost:
    """Takes the tool calls of one turn. With no `run`, or once that is over, tools are disabled."""

    def __init__(self, config: Config, run: TurnRun | None) -> None:
        self._config = config
        self._run = run

    def call(self, tool: Tool, arguments: inspect.BoundArguments) -> Coroutine[Any, Any, Any]:
        frame: FrameType | None = sys._getframe()
        file = self._run and str(self._run.script.path)
        while frame and frame.f_code.co_filename != file:
            frame = frame.f_back
        return self._call(tool, arguments, frame.f_lineno if frame else None)

    def report(self, progress: Progress) -> None:
        """Outside a tool there is nothing to report on."""

    async def _call(self, tool: Tool, arguments: inspect.BoundArguments, line: int | None) -> Any:
        run = self._run
        if run is None or run.is_over:
            raise ToolError(f"{tool.name} did not run: tools run only during the turn that calls them.")
        step = await run.resolve(ToolRecord(tool.name, as_json(arguments)), partial(_check_record, tool))
        run.emit(ToolStarted(step.id, tool.name, step.record.arguments, line))
        try:
            if not step.known:
                await _LiveCall(self._config, run, step).run(tool, arguments)
        finally:
            record = run.record(step)
            if not run.is_over:
                run.emit(trace.tool_ended(step.id, record))
        if record.failure:
            raise record.failure.error(run.script.namespace)
        return _value(tool, record.result)


class _LiveCall:
    """One outermost call, and the host of any tools that it calls in turn."""

    def __init__(self, config: Config, run: TurnRun, step: Resolved[ToolRecord]) -> None:
        self._config = config
        self._run = run
        self._step = step
        self._loop = asyncio.get_running_loop()
        self._reported = False
        self._is_over = False

    async def run(self, tool: Tool, arguments: inspect.BoundArguments) -> None:
        run, step = self._run, self._step
        tool.returns  # noqa: B018  # a result that cannot be recorded is refused before anything happens
        started = time.perf_counter()
        try:
            await self._permit(tool, step.record.arguments)
            started = time.perf_counter()
            with in_scope(replace(current_scope(), host=self)):
                value = await tool.run(arguments, self._config.stubs.get(tool.name))
            run.update(step, finished=True, result=_recordable(tool, value))
        except ToolError as error:
            run.update(step, finished=True, failure=Failure.of(error))
        finally:
            self._is_over = True
            run.update(step, seconds=time.perf_counter() - started)
            if self._reported:
                run.emit(Progress("", finished=True))
        if run.record(step).effect:
            run.save()

    async def _permit(self, tool: Tool, arguments: dict[str, Any]) -> None:
        """Returns once an effect is approved and saved."""
        if tool.read_only:
            return
        run = self._run
        approved = run.journal.setup.approved
        caution = self._caution(ToolRecord(tool.name, arguments))
        if caution or (tool.confirm and tool.name not in approved):
            verdict = await self._config.ask(Approval(tool.name, arguments, caution))
            if verdict == "deny":
                raise Denied(f"{tool.name} was not approved. {caution or ''}".strip())
            if verdict == "always" and tool.name not in approved:
                approved.append(tool.name)
        if self._is_over or run.is_over:
            raise ToolError(f"{tool.name} did not run: its turn is over.")
        before = run.record(self._step).effect
        run.update(self._step, effect=True)
        try:
            run.save()
        except Exception:
            run.update(self._step, effect=before)
            raise

    def _caution(self, call: ToolRecord) -> str | None:
        journal = self._run.journal
        earlier = journal.effects_at_risk(self._run.turn)
        earlier += [effect for effect in journal.abandoned_effects() if effect.key == call.key]
        for effect in earlier:
            if not effect.finished or (effect.failure and ToolTimeout.__name__ in effect.failure.types):
                return f"An earlier call to {effect.name} gave no result: it may have happened."
        return f"An earlier try at this turn already ran {earlier[-1].name}." if earlier else None

    async def call(self, tool: Tool, arguments: inspect.BoundArguments) -> Any:
        # A sync tool may have started a loop of its own, but approvals and the journal live on this one.
        permit = asyncio.run_coroutine_threadsafe(self._permit(tool, as_json(arguments)), self._loop)
        await asyncio.wrap_future(permit)
        return await tool.run(arguments, self._config.stubs.get(tool.name))

    def report(self, progress: Progress) -> None:
        if not self._is_over:
            self._reported = True
            self._loop.call_soon_threadsafe(lambda: None if self._is_over else self._run.emit(progress))


def as_json(arguments: inspect.BoundArguments) -> dict[str, Any]:
    # An object's repr may hold its address, which no replay would match.
    plain: dict[str, Any] = to_jsonable_python(
        dict(arguments.arguments), bytes_mode="base64", fallback=lambda value: f"<{type(value).__name__}>"
    )
    return plain


def _recordable(tool: Tool, value: Any) -> Any:
    try:
        valid = tool.returns.validate_python(value, from_attributes=True)
        recorded = tool.returns.dump_python(valid, mode="json", by_alias=True)
        _value(tool, recorded)
    except (ValidationError, PydanticSerializationError, UnicodeError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ToolError(f"{tool.name} returned what does not fit its return annotation: {reason}") from None
    return recorded


def _value(tool: Tool, recorded: Any) -> Any:
    return tool.returns.validate_json(json.dumps(recorded))


async def _check_record(tool: Tool, record: ToolRecord) -> None:
    if not record.finished:
        raise Misfit("it gave no result")
    try:
        if not record.failure:
            _value(tool, record.result)
    except ValidationError:
        raise Misfit("its return annotation has changed") from None
