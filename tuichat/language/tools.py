"""Tools: typed functions that touch the world, and the way from a call to the running bot."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cached_property, update_wrapper
from typing import Any, Protocol, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter

from tuichat.language.errors import ScriptError, ToolError
from tuichat.language.events import Progress

DEFAULT_TIMEOUT = 30.0


class Host(Protocol):
    """Traces, records and approves calls for the running bot."""

    def call(self, tool: "Tool", arguments: inspect.BoundArguments) -> Coroutine[Any, Any, Any]: ...

    def report(self, progress: Progress) -> None: ...


host: ContextVar[Host | None] = ContextVar("host", default=None)


class Tool:
    """What `@tool` makes of a function. Outside a bot, awaiting it just runs it."""

    def __init__(self, function: Callable[..., Any], read_only: bool, confirm: bool, timeout: float) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name: str = function.__name__
        self.description = inspect.getdoc(function) or ""
        self.signature = inspect.signature(function)
        self.read_only = read_only
        self.confirm = confirm and not read_only
        self.timeout = timeout

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def returns(self) -> TypeAdapter[Any]:
        try:
            return TypeAdapter(self.hints.get("return", Any))
        except (PydanticUserError, NameError) as error:
            raise ScriptError(
                f"The result of {self.name} cannot be recorded: annotate it with JSON-like types, "
                "a dataclass or a Pydantic model."
            ) from error

    def __call__(self, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        arguments = self.signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        running = host.get()
        return running.call(self, arguments) if running else self.run(arguments)

    async def run(self, arguments: inspect.BoundArguments, stub: Callable[..., Any] | None = None) -> Any:
        """The function itself, or a stub for it, within the timeout. Any failure is a `ToolError`."""
        function = stub or self.function
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                if inspect.iscoroutinefunction(function) or isinstance(function, Tool):
                    return await function(*arguments.args, **arguments.kwargs)
                value = await _in_thread(lambda: function(*arguments.args, **arguments.kwargs))
                return await value if inspect.isawaitable(value) else value
        except ToolError:
            raise
        except Exception as error:
            if deadline.expired():
                raise ToolTimeout(f"{self.name} gave no result within {self.timeout:g} seconds") from None
            raise ToolError(f"{self.name} failed: {type(error).__name__}: {error}") from error


class ToolTimeout(ToolError):
    """The tool ran out of time. If it has effects, they may still have happened."""


async def _in_thread(work: Callable[[], Any]) -> Any:
    # Not asyncio.to_thread: a tool that hangs must not keep the process from exiting.
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except (StopIteration, SystemExit) as error:  # asyncio cannot carry these as a failure
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(future)


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, read_only: bool = False, confirm: bool = True, timeout: float = DEFAULT_TIMEOUT
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    read_only: bool = False,
    confirm: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Marks a typed function, sync or async, that touches the world."""

    def mark(marked: Callable[..., Any]) -> Tool:
        return Tool(marked, read_only, confirm, timeout)

    return mark(function) if function else mark


def progress(text: str, done: int | None = None, total: int | None = None) -> None:
    """Tells the user how far a slow tool has come. It is cleared when the tool ends."""
    if running := host.get():
        running.report(Progress(text, done, total))


@dataclass(frozen=True)
class Call:
    """The value of a `call(...)` hole: a tool that the model chose, not yet run."""

    name: str
    arguments: dict[str, Any]
    tool: Tool = field(repr=False, compare=False)

    async def run(self) -> Any:
        return await self.tool(**self.arguments)
