"""The steps that a bot yields."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Unpack

from pydantic import BaseModel
from pydantic_core import to_json

from tuichat.language.attachments import UserMessage
from tuichat.language.events import ForkKind
from tuichat.language.generation import Part, Role, ToolResult
from tuichat.language.images import Picture
from tuichat.language.options import HoleOptions, checked_options
from tuichat.language.scope import current_scope
from tuichat.language.shapes import Shape, as_shape
from tuichat.language.shapes.calls import with_tool_lists
from tuichat.text import as_text

Steps = AsyncGenerator[Any, Any]

MAX_SAMPLES = 1_000


class Origin:
    """Where a step was built, and whether it has been used."""

    def __init__(self) -> None:
        frame = sys._getframe(2)  # past the dataclass's own __init__
        self.name = frame.f_code.co_name
        while frame.f_back and frame.f_code.co_filename == __file__:
            self.name, frame = frame.f_code.co_name, frame.f_back
        self.file, self.line = frame.f_code.co_filename, frame.f_lineno
        self._report = current_scope().on_unused

    def use(self) -> None:
        self._report = None

    def __del__(self) -> None:
        if self._report:
            self._report(self.name, self.file, self.line)


@dataclass(frozen=True)
class Step:
    origin: Origin = field(default_factory=Origin, kw_only=True, repr=False, compare=False)


@dataclass(frozen=True)
class HiddenText(Step):
    role: Role
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Hole(Step):
    name: str
    shape: Shape[Any]
    options: HoleOptions
    visible: bool = False

    @property
    def is_trainable(self) -> bool:
        return self.options.get("train", False) and "model" not in self.options


@dataclass(frozen=True)
class Distribution(Step):
    name: str
    options: tuple[str, ...]
    is_trainable: bool = False


@dataclass(frozen=True)
class Assistant(Step):
    before: str
    hole: Hole | Distribution | None
    after: str


@dataclass(frozen=True)
class Say(Step):
    text: str
    add: bool


@dataclass(frozen=True)
class Listen(Step):
    add: bool


@dataclass(frozen=True)
class EndMessage(Step):
    pass


@dataclass(frozen=True)
class Aside(Step):
    steps: Steps
    fresh: bool = False


@dataclass(frozen=True)
class Branches(Step):
    """`given` has each branch of a `parallel`, or else the one to sample `count` times."""

    kind: ForkKind
    given: tuple[Any, ...]
    count: int
    key: Callable[[Any], Any] | None = None

    def make(self, count: int) -> Sequence[Step | Steps]:
        if self.kind == "parallel":
            return self.given
        (sampled,) = self.given
        if not callable(sampled):
            return [sampled] * count
        return _distinct(self.kind, [_branch(self.kind, sampled()) for _ in range(count)])


@dataclass(frozen=True)
class Vote:
    """What `vote` returns. `share` is of the samples that were counted, failed ones included."""

    value: Any
    share: float
    values: list[Any]  # of the counted samples that gave one, in order


@dataclass(frozen=True)
class Done(Step):
    value: Any


def _text(step: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{step}() takes text, not {type(text).__name__}: use str(...) or an f-string")
    return as_text(text)


def system(text: str) -> HiddenText:
    """Adds hidden text with the system's role."""
    return HiddenText("system", with_tool_lists(_text("system", text)))


def user(text: str | Picture, *more: str | Picture) -> HiddenText:
    """Adds hidden text and pictures with the user's role. A message from `listen` keeps its pictures."""
    parts: list[Part] = []
    for one in (text, *more):
        parts += one.images if isinstance(one, UserMessage) else ()
        parts += [one] if isinstance(one, Picture) else with_tool_lists(_text("user", one))
    return HiddenText("user", tuple(parts))


def assistant(*parts: str | Hole | Distribution) -> Assistant:
    """Adds hidden text with the model's role, and fills the one hole among `parts`, if any."""
    holes = [(index, part) for index, part in enumerate(parts) if isinstance(part, Hole | Distribution)]
    for _, part in holes:
        part.origin.use()
    if len(holes) > 1:
        raise TypeError(f"assistant() takes one hole, not {len(holes)}: yield one assistant(...) for each")
    index, found = holes[0] if holes else (len(parts), None)
    before, after = (
        "".join(_text("assistant", part) for part in side) for side in (parts[:index], parts[index + 1 :])
    )
    if isinstance(found, Hole):
        shape = found.shape.in_line if before.rpartition("\n")[2].strip() else found.shape
        found = replace(found, shape=shape.before(after))
    return Assistant(before, found, after)


def hole(name: str, shape: Any = str, **options: Unpack[HoleOptions]) -> Hole:
    """Has the model write a hidden value."""
    if not isinstance(name, str):
        raise TypeError(f"hole() takes a name first, as in hole('count', int), not {name!r}")
    fitted = as_shape(shape)
    return Hole(name, fitted, checked_options(options, fitted))


def answer(shape: Any = str, **options: Unpack[HoleOptions]) -> Hole:
    """Has the model write a value that streams to the user."""
    fitted = as_shape(shape)
    return Hole("answer", fitted, checked_options(options, fitted), visible=True)


def say(text: str, add: bool = True) -> Say:
    """Shows fixed text to the user; `add=False` keeps it out of the prompt."""
    return Say(_text("say", text), add)


def listen(add: bool = True) -> Listen:
    """Ends the turn and waits for the user; `add=False` keeps their message out of the prompt."""
    return Listen(add)


def result(value: Any) -> HiddenText:
    """Adds a tool's output as data. Anything but text is written as JSON, and its pictures follow that."""
    if isinstance(value, str):
        return HiddenText("user", (ToolResult(as_text(value)),))
    text, pictures = to_json(value, fallback=str).decode(), list[Picture]()
    for picture in _pictures(value) if '"data:image/' in text else ():
        if (written := to_json(picture).decode()) in text:  # its field may be excluded
            pictures.append(picture)
            text = text.replace(written, f'"[picture {len(pictures)}]"')
    return HiddenText("user", (ToolResult(text), *pictures))


def _pictures(value: Any) -> Iterator[Picture]:
    if isinstance(value, Picture):
        yield value
    elif isinstance(value, BaseModel):
        yield from _pictures(dict(value))
    elif is_dataclass(value):
        yield from _pictures([getattr(value, one.name) for one in fields(value)])
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pictures(item)


def end_message() -> EndMessage:
    """Closes the open message, so that the next text starts a new one."""
    return EndMessage()


def distribution(name: str, options: Iterable[str], *, train: bool = False) -> Distribution:
    """Scores each whole option, writes the likeliest and returns `{option: probability}`."""
    listed: Sequence[str] = () if isinstance(options, str) else tuple(dict.fromkeys(options))
    if not listed or not all(isinstance(option, str) and option for option in listed):
        raise ValueError(f"distribution() takes a list of non-empty texts as options, not {options!r}")
    return Distribution(name, tuple(listed), train)


def aside(generator: Steps, fresh: bool = False) -> Aside:
    """Runs an async generator, then drops its text from the prompt. With `fresh`, it sees no other text."""
    if not inspect.isasyncgen(generator):
        raise TypeError(f"aside() takes an async generator, as in aside(plan()), not {generator!r}")
    return Aside(generator, fresh)


def parallel(*branches: Step | Steps) -> Branches:
    """Runs each branch as an aside on the prompt so far, all at once. Returns their values, in order."""
    given = _distinct("parallel", [_branch("parallel", branch) for branch in branches])
    return Branches("parallel", tuple(given), len(given))


def vote(branch: Step | Callable[[], Step | Steps], n: int = 5) -> Branches:
    """Samples a branch up to `n` times, and returns a `Vote` for its commonest value."""
    return _samples("vote", branch, n, None)


def best(
    branch: Step | Callable[[], Step | Steps], n: int = 4, key: Callable[[Any], Any] | None = None
) -> Branches:
    """Samples a branch `n` times, and returns the value with the highest `key`; by default the likeliest."""
    return _samples("best", branch, n, key)


def _samples(kind: ForkKind, branch: object, n: object, key: Callable[[Any], Any] | None) -> Branches:
    if not callable(branch) and _generators(_branch(kind, branch)):
        raise TypeError(
            f"{kind}() needs a new generator for each sample: give it a function that makes one, "
            f"as in {kind}(solve) or {kind}(lambda: solve(question))"
        )
    if not isinstance(n, int) or not 1 <= n <= MAX_SAMPLES:
        raise ValueError(f"n must be a whole number from 1 to {MAX_SAMPLES:,}, not {n!r}")
    if key is not None and not callable(key):
        raise TypeError(f"key must be a function of the value, not {key!r}")
    return Branches(kind, (branch,), n, key)


def _branch(kind: ForkKind, branch: object) -> Step | Steps:
    if inspect.isasyncgen(branch):
        return branch
    if isinstance(branch, Step):
        branch.origin.use()
    if name := visible_name(branch):
        raise TypeError(f"a branch cannot {name}(): return a value from {kind}(), and {name}() after it")
    if isinstance(branch, Hole | Distribution | Aside | Branches) or (
        isinstance(branch, Assistant) and branch.hole
    ):
        return branch
    hint = ""
    if inspect.iscoroutine(branch):
        branch.close()
        hint = ": it has no yield"
    elif callable(branch):
        hint = f": call it, as in {getattr(branch, '__name__', 'branch')}()"
    elif kind == "parallel" and isinstance(branch, Iterable) and not isinstance(branch, str):
        hint = ": unpack them, as in parallel(*branches)"
    wanted = "a step that holds a hole, or an async generator"
    raise TypeError(f"a branch of {kind}() is {wanted}, not {repr(branch)[:80]}{hint}")


def _generators(branch: object) -> list[Steps]:
    """Those in it, each of which can run only once."""
    if isinstance(branch, Branches):
        return [generator for inner in branch.given for generator in _generators(inner)]
    branch = branch.steps if isinstance(branch, Aside) else branch
    return [branch] if inspect.isasyncgen(branch) else []


def _distinct(kind: ForkKind, branches: list[Step | Steps]) -> list[Step | Steps]:
    generators = [generator for branch in branches for generator in _generators(branch)]
    if len(set(generators)) < len(generators):
        raise TypeError(f"{kind}() got one generator twice: make a new one for each branch")
    return branches


def visible_name(step: object) -> str | None:
    """The name of a step that involves the user, which a branch must not."""
    match step:
        case Say():
            return "say"
        case Listen():
            return "listen"
        case Hole(visible=True) | Assistant(hole=Hole(visible=True)):
            return "answer"
    return None


def done(value: Any = None) -> Done:
    """Ends a nested generator; the `yield` that ran it returns `value`."""
    return Done(value)
