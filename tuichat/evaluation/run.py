"""Runs a bot on its cases.

Invariants:
- No effect runs. A call gets a kept result, or a stub's, or is read-only, or is denied.
- Every case is read and checked before a model loads.
- Only a run that reached its end becomes the last run.
"""

import json
import time
import warnings
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack

from tuichat.bots.parameters import arguments_for, check_names
from tuichat.bots.resolve import bot_today
from tuichat.bots.script import Bot, load_script
from tuichat.evaluation import judging
from tuichat.evaluation.cache import HoleCache, digest
from tuichat.evaluation.cached import CachedPool
from tuichat.evaluation.cases import Case, CaseError, Cases, cases_path, find_cases, load_cases, score_path
from tuichat.evaluation.conversations import Output, in_order, listed
from tuichat.evaluation.dialogue import Dialogue
from tuichat.evaluation.gate import Gate
from tuichat.evaluation.judging import HoleNames, Score, TurnResult, judged
from tuichat.evaluation.kept import KeptResults
from tuichat.evaluation.presets import PresetHole, Take
from tuichat.evaluation.report import Report
from tuichat.evaluation.results import Baseline, Mark, Result, last_run, remember, total_usage
from tuichat.evaluation.trial import ListedCases, under_test
from tuichat.evaluation.turns import CaseTurn
from tuichat.evaluation.values import plain
from tuichat.language.errors import TuichatError
from tuichat.language.events import Event, Notice, Progress
from tuichat.language.generation import ModelOptions
from tuichat.language.options import DefaultOptions, checked_defaults
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool, pool_for
from tuichat.runtime.chat import Chat
from tuichat.runtime.config import adapter_of

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    column: str = "input"
    repeat: int = 1
    score: Score | None = None
    fresh: bool = False  # reads nothing that an earlier run cached
    parameters: Mapping[str, Any] = field(default_factory=dict)
    tools: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # stubs, as `Chat` takes them
    defaults: DefaultOptions = field(default_factory=DefaultOptions)
    examples: Sequence[Case] | None = None  # that `examples()` draws on, in place of the bot's own cases
    only: Collection[str] = ()  # runs the cases with these ids
    failed: bool = False  # runs those that failed in the last run


class Evaluation:
    """Owns one run of a bot on cases. Making it loads the script and reads the cases, and raises if it must.

    `on_event` gets warnings, each once, and the progress of slow tools. A chat that shares `models` takes the
    model back by closing `gate`.
    """

    def __init__(
        self,
        bot: Bot,
        cases: Cases,
        models: ModelPool,
        settings: Settings | None = None,
        on_event: Callable[[Event], None] | None = None,
        gate: Gate | None = None,
    ) -> None:
        self._settings = settings = settings or Settings()
        self._examples = None if settings.examples is None else ListedCases(tuple(settings.examples))
        if settings.repeat < 1:
            raise ValueError(f"repeat must be a whole number from 1, not {settings.repeat!r}")
        checked_defaults(settings.defaults)
        self.script = load_script(bot)
        check_names(self.script, settings.parameters)
        arguments_for(self.script, settings.parameters)
        self.path, self.cases = load_cases(cases, self.script.path, settings.column)
        self._names = HoleNames.of(self.script.path, self.script.files)
        is_file, self._score = self.script.source is not None, settings.score
        if is_file and self._names.is_complete:  # a function's helpers are unknown, and may have any hole
            self._check_given()
        if is_file and not self._score and (own_score := score_path(self.script.path)).is_file():
            self._score = judging.score_in(own_score)
        if self._names.is_complete and not any(case.expects(self._names.literal) for case in self.cases):
            self._refuse_unchecked(())
        adapter = adapter_of(self.script.path, settings.defaults)
        self._learnt = set(adapter.training.trained_on) if adapter else None
        self._models = CachedPool(models, HoleCache(self._warn, settings.fresh), gate or Gate())
        self._on_event = on_event
        self._warned: set[str] = set()
        self._original: Path | None = None
        # A shipped bot's cases move when the first is pinned, so its own go by where they are pinned.
        where = cases_path(self.script.path) if self.path == find_cases(self.script.path) else self.path
        self._subject = (bot_today(self.script.path), where.resolve()) if where and is_file else None
        self.baseline = last_run(*self._subject) if self._subject else None
        self.report: Report | None = None  # once `results` has ended
        self._by_key = _by_key(self.cases)
        if settings.only or settings.failed:
            self._by_key, self._subject = self._chosen(settings.only, settings.failed, self.baseline), None
            self.cases = list(self._by_key.values())

    def with_another(self, bot: Bot | None, models: ModelPool) -> "Evaluation":
        """A run of the same cases, to compare with: by another bot or "untrained", or on other models."""
        settings = replace(self._settings, score=self._score, only=(), failed=False)
        if bot == "untrained":
            if self._learnt is None:
                raise TuichatError(f"This run of {self.script.path.name} has no trained model to leave out.")
            bot, settings = None, replace(settings, defaults={**settings.defaults, "trained": False})
        other = Evaluation(bot or self.script, self.cases, models, settings, self._on_event)
        other._original, other._by_key, other._score = self.script.path, self._by_key, self._score
        return other

    def _chosen(self, ids: Collection[str], failed: bool, last: Baseline | None) -> dict[str, Case]:
        if unknown := set(ids) - {str(case.id) for case in self.cases}:
            raise CaseError(f"No case has the id {' or '.join(map(repr, sorted(unknown)))}.")
        if failed and last is None:
            raise CaseError("These cases have had no whole run yet, so none is known to have failed.")
        keys = {key for key, mark in last.marks.items() if not mark.passed} if failed and last else set()
        return {key: case for key, case in self._by_key.items() if str(case.id) in ids or key in keys}

    def _check_given(self) -> None:
        """A misspelt name would leave the hole to the model. Any bot may be given an answer."""
        names = self._names.literal
        for case in self.cases:
            for index, turn in enumerate(case.turns):
                for name in sorted(turn.given.keys() - names - {"answer"}):
                    has = f"{self.script.path.name} has no such hole, but {', '.join(sorted(names))}"
                    raise CaseError(f"{case.place(index)}: {name!r} is given. {has}.")

    def _refuse_unchecked(self, results: Sequence[Result]) -> None:
        """For a run that checks nothing: labels under other names would pass whatever the bot did."""
        if unchecked := self._unchecked(results):
            names = sorted({name for result in results for name in result.holes} or self._names.literal)
            raise CaseError(
                f"No column ({', '.join(unchecked)}) is named as a hole of {self.script.path.name} "
                f"({', '.join(names) or 'it has none'}), so nothing would be checked. Rename one."
            )

    async def results(self) -> AsyncGenerator[Result]:
        """In the order of the cases. Closing the generator, or cancelling its task, stops the run."""
        started, results = time.perf_counter(), []
        main = await self._models.get()
        async with aclosing(in_order(self._in_turn(), self._result, main.concurrency)) as stream:
            async for result in stream:
                results.append(result)
                yield result
        if not (self._settings.only or self._settings.failed or any(result.checks for result in results)):
            self._refuse_unchecked(results)
        used = dict.fromkeys(model for result in results for _, model in result.models) or [main.info.name]
        label = f"{self.script.path.name} on {' and '.join(Path(model).name for model in used)}"
        baseline = f"the last run ({self.baseline.label})" if self.baseline else None
        seconds = time.perf_counter() - started
        self.report = Report(label, results, seconds, baseline, self._unchecked(results))
        if self._subject:
            try:
                remember(*self._subject, self.report.as_baseline())
            except OSError as error:
                self._warn(f"This run cannot be kept for the next to compare with: {error}")

    async def run(self, on_result: Callable[[Result], None] | None = None) -> Report:
        async with aclosing(self.results()) as results:
            async for result in results:
                if on_result:
                    on_result(result)
        assert self.report
        return self.report

    async def save_conversation(
        self, case: Case, on_turn: Callable[[TurnResult], None] = lambda turn: None
    ) -> str:
        """Runs the case into the history, up to the first turn that fails. Returns the id to resume."""
        with under_test(case):
            dialogue = self._dialogue(case, history=True)
            async with aclosing(dialogue.turns()) as turns:
                async for _, turn in turns:
                    on_turn(turn)
                    if not turn.passed:
                        break
        return dialogue.chat.id

    async def rehearse(self, case: Case, take: Callable[[PresetHole], Awaitable[T]]) -> list[T]:
        """Runs the case with its values set, and returns what `take` gave for each hole that was set.

        A turn may run more than once, and only its last run counts. The model fills the other holes.
        A value that does not fit, or a turn that fails, raises `CaseError`.
        """
        with under_test(case, examples=self._examples):
            dialogue = self._dialogue(case, take=take)
            async for _ in dialogue.turns():
                pass
        return dialogue.taken

    async def _in_turn(self) -> AsyncGenerator[str]:
        for key in self._by_key:
            yield key

    async def _result(self, key: str) -> Result:
        case = self._by_key[key]
        tries = [await self._try(case, key, number) for number in range(self._settings.repeat)]
        return replace(
            next((one for one in tries if not one.passed), tries[0]),
            usage=total_usage([one.usage for one in tries]),
            tries=len(tries),
            passes=sum(one.passed for one in tries),
            before=self.baseline.marks.get(key) if self.baseline else None,
            trained_on=None if self._learnt is None else not self._learnt.isdisjoint(case.digests),
        )

    async def _try(self, case: Case, key: str, number: int) -> Result:
        with under_test(case, self._original, self._examples):
            played = [pair async for pair in self._dialogue(case, number).turns()]
        if failure := (await self._models.get()).failure:
            raise failure
        turns, (output, last) = [turn for _, turn in played], played[-1]
        if self._score and len(turns) == len(case.turns) and (last.passed or not last.error):
            check = await judging.scored(self._score, case, output)
            turns[-1] = replace(last, passed=last.passed and check.passed, checks=(*last.checks, check))
        for index in range(len(turns), len(case.turns)):
            turns.append(judged(case.turn(index, self._names.literal), Output(), {}))
        watched = [one for one, turn in played[:-1] if turn.checks] + [output]
        mark = Mark(all(turn.passed for turn in turns), digest(*map(_as_text, watched)).hex()[:16])
        used = tuple(dict.fromkeys(pair for one in watched for pair in one.models))
        cut = any(one.cut for one in watched)
        return Result(case.id, key, mark, tuple(turns), cut, output.usage, models=used)

    def _dialogue(
        self, case: Case, number: int = 0, history: bool = False, take: Take | None = None
    ) -> Dialogue:
        settings = self._settings
        defaults = settings.defaults.copy()
        # Each case gets its own seed, or all would draw the same random numbers.
        own = int.from_bytes(digest(case.identity)[:3])
        seed = defaults["seed"] = number + (own if (given := defaults.get("seed")) is None else given)
        chat = Chat(
            self.script,
            self._models,
            parameters=settings.parameters,
            approve=lambda approval: approval.kind == "tool" and approval.name in settings.tools,
            tools=settings.tools,
            on_event=self._forward,
            history=history,
            **defaults,
        )
        kept = KeptResults((), settings.tools, seed)
        return Dialogue(chat, case, sorted(self._names.literal), kept, self._warn, take)

    def _unchecked(self, results: Sequence[Result]) -> tuple[str, ...]:
        """The fields that name no hole, where they may have been meant to."""
        bare = (case for case in self.cases if case.in_table or not case.expects(()))
        keys = {} if self._score else dict.fromkeys(key for case in bare for key in case.fields)
        names = self._names.literal.union(*(turn.holes for result in results for turn in result.turns))
        return tuple(key for key in keys if not Case((CaseTurn(None),), fields={key: "-"}).expected(names))

    def _forward(self, event: Event) -> None:
        if isinstance(event, Notice) and event.warning:
            self._warn(event.text)
        elif isinstance(event, Progress) and self._on_event:
            self._on_event(event)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            if self._on_event:
                self._on_event(Notice(text, warning=True))
            else:
                warnings.warn(text, RuntimeWarning, stacklevel=1)


def _by_key(cases: Sequence[Case]) -> dict[str, Case]:
    """A case's key pairs it with its result in another run."""
    seen: Counter[object] = Counter()
    keyed = {}
    for case in cases:
        seen[case.name, case.identity] += 1
        keyed[digest(case.name, case.identity, seen[case.name, case.identity]).hex()[:20]] = case
    return keyed


def _as_text(output: Output) -> str:
    holes = {name: plain(value) for name, value in judging.settled(output.last, output.holes).items()}
    return json.dumps([output.reply, holes, listed(output.calls)], sort_keys=True)


async def evaluate(
    bot: Bot,
    cases: Cases = None,
    model: ModelName | Model | ModelPool | None = None,
    *,
    against: Bot | None = None,
    input: str = "input",
    repeat: int = 1,
    score: Score | None = None,
    fresh: bool = False,
    examples: Sequence[Case] | None = None,
    parameters: Mapping[str, Any] | None = None,
    tools: Mapping[str, Callable[..., Any]] | None = None,
    on_result: Callable[[Result], None] | None = None,
    on_event: Callable[[Event], None] | None = None,
    engine: Literal["llama", "transformers"] | None = None,
    device: str | None = None,
    context: int | None = None,
    **defaults: Unpack[DefaultOptions],
) -> Report:
    """Runs the bot on the cases, and compares that with its last run on them, or with the bot `against`."""
    settings = Settings(input, repeat, score, fresh, parameters or {}, tools or {}, defaults, examples)
    options = ModelOptions(engine, device, context)
    async with pool_for(model, options, on_event or (lambda _: None)) as models:
        own = Evaluation(bot, cases, models, settings, on_event)
        other = own.with_another(against, models) if against else None
        report = await own.run(on_result)
        return report.against(await other.run()) if other else report
