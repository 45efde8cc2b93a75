"""The tools' results that a case keeps, and how they stand in for the tools."""

import random
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from tuichat.evaluation.cells import Ambiguous
from tuichat.evaluation.turns import Json
from tuichat.evaluation.values import plain, same_arguments
from tuichat.journal.records import Failure, ToolRecord, Turn
from tuichat.language.errors import Denied, ToolError
from tuichat.language.tools import LISTING, Tool
from tuichat.runtime.builtin_tools import caller, now, random_seed
from tuichat.runtime.tool_json import result_value

EXAMPLES = "examples"  # never kept: its result follows the file of cases
HOUSEKEEPING = (now.name, caller.name, random_seed.name, EXAMPLES, LISTING)  # no part of a turn's `calls`
PLAINEST: tuple[Any, ...] = ("", [], {}, True, None)  # results that say no more than that an effect ran


def results_in(turns: Iterable[Turn], private: bool = False) -> list[Json]:
    """Of the finished calls, as a case keeps them. Secrets and excluded fields are kept if `private`."""
    records = (record for turn in turns for record in turn.records if isinstance(record, ToolRecord))
    calls = (call for call in records if call.finished and call.name != EXAMPLES and not _refused(call))
    return [_kept(call, private) for call in calls]


def _refused(call: ToolRecord) -> bool:
    """Was it denied only because no result was kept for it?"""
    return call.withheld and call.failure is not None and Denied.__name__ in call.failure.types


def _kept(call: ToolRecord, private: bool) -> Json:
    kept: Json = {"name": call.name, "arguments": call.arguments}
    if call.exact and (private or not call.exact["private"]):
        return kept | {"result": call.result, "exact": call.exact}
    if not call.failure:
        return kept | {"result": call.result}
    own = call.failure.types[: call.failure.types.index(ToolError.__name__)]
    return kept | {"error": call.failure.message} | ({"types": list(own)} if own else {})


class KeptResults:
    """A `Chat.stand_in` under which no effect runs.

    Results for the same call are given in order, and then the last again. `stubs` names the tools that the
    caller has replaced. With a `seed`, `rng()` follows it.
    """

    def __init__(self, results: Sequence[Json], stubs: Collection[str] = (), seed: int | None = None) -> None:
        self._sources = [results]  # a call's result comes from the first that has one
        self._used: set[int] = set()  # the ids of results
        self._stubs = stubs
        self._chance = None if seed is None else random.Random(seed)
        self._presumes = False
        self.refusals: list[str] = []  # the message of each `Denied` that it raised
        self.presumed: dict[str, Any] = {}  # the result that it made up for each effect

    def during(self, *sources: Sequence[Json], presumes: bool = False) -> "KeptResults":
        """A copy for one run of a turn, which goes on from what this one has given.

        If it `presumes`, an effect with no result gives the plainest value that its annotation allows.
        """
        other = copy(self)
        other._sources, other._used, other._chance = list(sources), set(self._used), copy(self._chance)
        other._presumes, other.presumed = presumes, {}
        return other

    def __call__(self, tool: Tool, call: ToolRecord) -> ToolRecord | None:
        found = ([kept for kept in source if _fits(kept, tool, call)] for source in self._sources)
        if tool.name != EXAMPLES and (fitting := next(filter(None, found), None)):
            kept = next((one for one in fitting if id(one) not in self._used), fitting[-1])
            self._used.add(id(kept))
            types = (*map(str, kept.get("types", ())), ToolError.__name__)
            failure = Failure(types, str(kept["error"])) if kept.get("error") is not None else None
            result, exact = kept.get("result"), kept.get("exact")
            return replace(call, finished=True, result=result, exact=exact, failure=failure)
        if tool.name in self._stubs:
            return None
        if tool is random_seed and self._chance:
            return replace(call, finished=True, result=self._chance.getrandbits(48))
        if tool.read_only:
            return None
        for result in PLAINEST if self._presumes else ():
            if _fits({"name": tool.name, "result": result}, tool, call):
                self.presumed[tool.name] = result
                return replace(call, finished=True, result=result)
        self.refusals.append(f"{tool.name} did not run: it has effects, and no result is kept for this call.")
        raise Denied(self.refusals[-1])


def _fits(kept: Json, tool: Tool, call: ToolRecord) -> bool:
    """Is it for the same arguments, and still what the tool may return?

    Defaults need not be written, and one with no `arguments` is for any.
    """
    if kept["name"] != tool.name or not ("result" in kept or "error" in kept):
        return False
    written = kept.get("arguments", call.arguments)
    others = {name: value for name, value in call.arguments.items() if name not in written}
    with suppress(ValueError, Ambiguous):
        if kept.get("error") is None:
            result_value(tool, kept.get("result"), kept.get("exact"))
        return same_arguments(written, call.arguments) and all(
            value in ([], {}, plain(tool.parameter(name).default)) for name, value in others.items()
        )
    return False
