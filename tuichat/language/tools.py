"""Tools: typed functions that touch the world, and the way from a call to the running bot."""

import asyncio
import inspect
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, update_wrapper
from typing import Any, ClassVar, NoReturn, TypedDict, TypeVar, Unpack, overload
from weakref import WeakSet

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from tuichat.language import callables
from tuichat.language.errors import ScriptError, ToolError
from tuichat.language.events import Progress
from tuichat.language.scope import ToolCaller, current_scope, may_be_a_bot
from tuichat.threads import in_thread

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
LISTING = "mcp_tools"  # the name of the tool whose result a server's tools are made from


class Tool:
    """What `@tool` makes of a function. Outside a bot, awaiting it just runs it."""

    instances: ClassVar[WeakSet["Tool"]] = WeakSet()  # to tell a stub's misspelt name from a real one

    def __init__(self, function: Any, name: str, read_only: bool, confirm: bool, timeout: float) -> None:
        update_wrapper(self, function, updated=["__dict__"] if inspect.isfunction(function) else [])
        self.function = function
        self.name = self.__name__ = name
        self.description = self.__doc__ = callables.description_of(function)
        self.signature = self.__signature__ = callables.parameters_of(function)
        self.read_only = read_only
        self.confirm = confirm and not read_only
        self.timeout = timeout
        self.is_unbound = False  # a method that has yet to be given its `self`
        self.approval_key = name  # what an "always" is remembered under
        Tool.instances.add(self)

    def __repr__(self) -> str:
        return self.name

    def __set_name__(self, owner: type, name: str) -> None:
        if callables.is_method_of(self.function, owner) and not isinstance(self.function, staticmethod):
            self.is_unbound = True

    def __get__(self, instance: Any, owner: type | None = None) -> "Tool":
        if not self.is_unbound or (instance is None and not isinstance(self.function, classmethod)):
            return self
        return _BoundTool(self, self.function.__get__(instance, owner))

    @cached_property
    def hints(self) -> dict[str, Any]:
        return callables.hints_of(self.function)

    @property
    def parameter_names(self) -> list[str]:
        return list(self.signature.parameters)

    def parameter(self, name: str) -> FieldInfo:
        """The type, constraints and default of a parameter."""
        return callables.field_of(self.signature.parameters[name], self.hints.get(name, Any))

    @cached_property
    def returns(self) -> TypeAdapter[Any]:
        try:
            return TypeAdapter(self.hints.get("return", Any))
        except (PydanticUserError, NameError) as error:
            raise ScriptError(
                f"The result of {self.name} cannot be recorded: annotate it with JSON-like types, "
                "a dataclass or a Pydantic model."
            ) from error

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        arguments = self._bind(*args, **kwargs)
        if call_tool := current_scope().call_tool:
            return call_tool(self, arguments)
        return self._call_unhosted(arguments, effect_runner())

    async def _call_unhosted(self, arguments: inspect.BoundArguments, run_effect: ToolCaller) -> Any:
        """The call was made outside a turn, but one may be what awaits it."""
        if call_tool := current_scope().call_tool:
            return await call_tool(self, arguments)
        run_effect = effect_runner() if run_effect is _run else run_effect
        return await (_run if self.read_only else run_effect)(self, arguments)

    def _bind(self, /, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        """With every default but a `default_factory`'s, which may differ on replay and so waits for `run`."""
        bound = self.signature.bind_partial(*args, **kwargs)
        given = set(bound.arguments)
        bound.apply_defaults()
        for name in self.signature.parameters:
            if name not in given and isinstance(bound.arguments.get(name, FieldInfo()), FieldInfo):
                declared = self.parameter(name)
                if declared.is_required():
                    raise TypeError(f"{self.name}() is missing a required argument: {name!r}")
                bound.arguments[name] = declared.get_default()
                if declared.default_factory:
                    del bound.arguments[name]
        return bound

    def _completed(self, arguments: inspect.BoundArguments) -> inspect.BoundArguments:
        values = dict(arguments.arguments)
        for name in self.signature.parameters:
            if name not in values:
                values[name] = self.parameter(name).get_default(
                    call_default_factory=True, validated_data=values
                )
        return inspect.BoundArguments(self.signature, OrderedDict(values))

    async def run(self, arguments: inspect.BoundArguments, stub: Callable[..., Any] | None = None) -> Any:
        """The function itself, or a stub for it, within the timeout. Any failure is a `ToolError`."""
        function, task = stub or self.function, asyncio.current_task()
        cancellations = task.cancelling() if task else 0
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                arguments = self._completed(arguments)
                if inspect.iscoroutinefunction(function) or isinstance(function, Tool):
                    return await function(*arguments.args, **arguments.kwargs)
                value = await in_thread(lambda job: function(*arguments.args, **arguments.kwargs))
                return await value if inspect.isawaitable(value) else value
        except ToolError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling() > cancellations:
                raise  # the call was cancelled, rather than something that the tool awaited
            if deadline.expired():
                raise ToolTimeout(f"{self.name} gave no result within {self.timeout:g} seconds") from None
            raise ToolError(f"{self.name} failed: {type(error).__name__}: {error}") from error


def effect_runner() -> ToolCaller:
    """Who has the last word on an effect that starts here: the bot that opened this chat, if one did."""
    return current_scope().call_inner_effect or (_refuse if may_be_a_bot() else _run)


async def _run(tool: Tool, arguments: inspect.BoundArguments) -> Any:
    return await tool.run(arguments)


async def _refuse(tool: Tool, arguments: inspect.BoundArguments) -> NoReturn:
    raise ToolError(
        f"{tool.name} did not run: code outside a turn, or on a plain thread, cannot ask for approval. "
        "Call it during a turn, and start threads with asyncio.to_thread."
    )


class _BoundTool(Tool):
    """A method of one object. Like Python's own, it is made at each use and equals the others."""

    def __init__(self, unbound: Tool, method: Callable[..., Any]) -> None:
        vars(self).update(vars(unbound), function=method, __wrapped__=method, is_unbound=False)
        self.signature = self.__signature__ = inspect.signature(method)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BoundTool) and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.function)


class SchemaTool(Tool):
    """A server's tool. Its parameters are a JSON Schema's properties, whose names need not be Python's.

    `function` takes them as `**arguments`. The schema refers only to its own `$defs`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        server: str,
        name: str,
        description: str,
        schema: dict[str, Any],
        read_only: bool,
        timeout: float,
    ) -> None:
        super().__init__(function, name, read_only, True, timeout)
        self.description = self.__doc__ = description
        self.server, self.schema = server, schema
        self.approval_key = f"{server}/{name}"

    def qualified(self) -> "SchemaTool":
        """The same tool, with its server in its name."""
        other = copy(self)
        other.name = other.__name__ = f"{self.server}_{self.name}"
        Tool.instances.add(other)
        return other

    @property
    def parameter_names(self) -> list[str]:
        return list(self.schema.get("properties", ()))

    def parameter(self, name: str) -> FieldInfo:
        declared = self.schema.get("properties", {}).get(name)
        return FieldInfo(default=declared.get("default") if isinstance(declared, dict) else None)

    def _bind(self, /, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
        """Each argument under its own name, which is how calls are recorded and shown."""
        placed = dict(zip(self.parameter_names, args, strict=False))
        if len(placed) < len(args) or placed.keys() & kwargs:
            raise TypeError(f"{self.name}() got too many positional arguments")
        return inspect.BoundArguments(self.signature, OrderedDict(placed | kwargs))

    def _completed(self, arguments: inspect.BoundArguments) -> inspect.BoundArguments:
        return inspect.BoundArguments(self.signature, OrderedDict(arguments=arguments.arguments))


def told_apart(tools: Sequence[T]) -> list[T | SchemaTool]:
    """A server's tool that has the name of another among them is `qualified`."""
    counts = Counter(one.name for one in {one for one in tools if isinstance(one, Tool)})
    return [one.qualified() if isinstance(one, SchemaTool) and counts[one.name] > 1 else one for one in tools]


class ToolTimeout(ToolError):
    """The tool ran out of time. If it has effects, they may still have happened."""


class _ToolOptions(TypedDict, total=False):
    name: str | None
    read_only: bool
    confirm: bool
    timeout: float


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[_ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[_ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    read_only: bool = False,
    confirm: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Marks a typed function, method, partial or callable object, sync or async, that touches the world."""

    def mark(marked: Callable[..., Any]) -> Tool:
        if not callable(marked) and not isinstance(marked, classmethod):
            raise ScriptError(f"tool() takes a function, not {marked!r}: give its options by name")
        return Tool(marked, name or callables.name_of(marked), read_only, confirm, timeout)

    return mark if function is None else mark(function)


def progress(text: str, done: int | None = None, total: int | None = None) -> None:
    """Tells the user how far a slow tool has come. It is cleared when the tool ends."""
    if on_progress := current_scope().on_progress:
        on_progress(Progress(text, done, total))


@dataclass(frozen=True)
class Call:
    """The value of a `call(...)` hole: a tool that the model chose, not yet run."""

    name: str
    arguments: dict[str, Any]
    tool: Tool = field(repr=False, compare=False)

    async def run(self) -> Any:
        return await self.tool(**self.arguments)
