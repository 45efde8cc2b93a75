"""Performs the steps that a script, or one of its branches, yields in a turn."""

import asyncio
import inspect
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NoReturn

from tuichat.journal.records import SayRecord
from tuichat.language import steps
from tuichat.language.events import AsideEnded, AsideStarted, TextAdded
from tuichat.language.generation import Role, ToolResult, plain_text
from tuichat.language.images import Picture
from tuichat.language.scope import current_scope, in_scope
from tuichat.runtime.branch import Branch
from tuichat.runtime.calls import ToolHost
from tuichat.runtime.fork import Fork
from tuichat.runtime.holes import HoleFiller
from tuichat.runtime.transcript import Entry
from tuichat.runtime.turn import Raised

MAX_STEPS = 100_000  # in one turn


class Stepper:
    """Owns no state: it drives the stack of `branch`."""

    def __init__(self, host: ToolHost, branch: Branch) -> None:
        self._host = host
        self._run = host.run
        self._branch = branch
        self._stack = branch.stack

    async def run(self, value: Any = None) -> Any:
        """Returns the `Listen` that it stops at, or else what the outermost generator gave to `done`."""
        with in_scope(replace(current_scope(), call_tool=partial(self._host.call, self._branch))):
            return await self._step(value)

    async def _step(self, value: Any) -> Any:
        error: Exception | None = None
        for count in range(1, MAX_STEPS):
            if count % 256 == 0:
                await asyncio.sleep(0)  # a script that never waits must still be stoppable
            generator = self._stack.generator
            try:
                step = await (generator.athrow(error) if error else generator.asend(value))
            except StopAsyncIteration:
                step = steps.done()
            except Exception as raised:
                step = Raised(raised)
            if isinstance(step, steps.Step):
                step.origin.use()
            self._raise_if_over()
            try:
                value, error = await self._perform(step), None
            except Exception as raised:
                self._raise_if_over()
                if not self._stack:
                    raise
                value, error = None, raised
            except asyncio.CancelledError:
                self._raise_if_over()
                self._refuse("a timeout or a task group cancelled a step; only awaits can be cancelled")
            if isinstance(step, steps.Listen) or not self._stack:
                return value
        return self._refuse(f"the bot took {MAX_STEPS:,} steps without a listen()")

    def _raise_if_over(self) -> None:
        self._run.raise_if_fatal()
        if self._branch.is_over:
            raise asyncio.CancelledError

    def _refuse(self, problem: str) -> NoReturn:
        self._run.refuse(problem, self._stack.line())

    async def _perform(self, step: object) -> Any:
        if self._branch.path and (name := steps.visible_name(step)):
            self._refuse(f"a branch cannot {name}(): return a value with done(), and {name}() after it")
        match step:
            case steps.HiddenText(role, (ToolResult() as result, *pictures)):
                self.add(Entry(role, (result,)), hidden=True)
                self.add(Entry(role, tuple(pictures)), hidden=True)  # no format has them in a tool's message
            case steps.HiddenText(role, parts):
                self.add(Entry(role, parts), hidden=True)
            case steps.Assistant(before, hole, after):
                self.add(Entry("assistant", (before,)), hidden=True)
                value = await self._perform(hole) if hole else None
                self.add(Entry("assistant", (after,)), hidden=True)
                return value
            case steps.Hole():
                return await self._filler().fill(step)
            case steps.Distribution():
                return await self._filler().score(step)
            case steps.Say():
                await self._say(step)
            case steps.EndMessage():
                self._stack.window.transcript.add(Entry("end"))
            case steps.Listen():
                return step
            case steps.Aside():
                self._stack.push(step)
                self._run.emit(AsideStarted(step.fresh, branch=self._branch.id))
            case steps.Branches():
                return await Fork(self._run, self._branch, step, self._run_branch).run()
            case steps.Done(value):
                await self._leave()
                return value
            case Raised(error):
                await self._leave()
                raise error
            case _ if inspect.isasyncgen(step):
                self._stack.push(step)
            case _:
                raise _not_a_step(step)
        return None

    def add(self, entry: Entry, hidden: bool = False) -> None:
        if entry.role == "end" or not (any(entry.parts) or entry.heard):
            return
        self._stack.window.transcript.add(entry)
        self._run.prompted_images.update(part for part in entry.parts if isinstance(part, Picture))
        role: Role | Literal["result"] = "result" if entry.result else entry.role
        named = (part.label if isinstance(part, Picture) else part for part in entry.parts)
        text = entry.result.value if entry.result else plain_text(named)
        self._run.emit(TextAdded(role, text, self._stack.line(), branch=self._branch.id))
        if hidden:
            self._branch.hidden.update(f"{role}\0{text}\0".encode())

    def _filler(self) -> HoleFiller:
        return HoleFiller(self._host.config, self._run, self._branch, self._stack.window, self._stack.line())

    async def _say(self, step: steps.Say) -> None:
        text = (await self._run.resolve(SayRecord(step.text, step.add))).record.text
        if step.add:
            self.add(Entry("assistant", (text,)))
        self._run.show(text)

    async def _run_branch(self, branch: Branch) -> Any:
        return await Stepper(self._host, branch).run()

    async def _leave(self) -> None:
        if self._stack.is_aside:
            self._run.emit(AsideEnded(branch=self._branch.id))
        await self._stack.pop()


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
