"""One run of training: rehearse the cases, hold some out, fit a LoRA, judge it, and keep it if it is better.

Invariants:
- No effect runs, and every expectation is checked against its shape before the base is fetched.
- Nothing of a held-out case reaches a sample, not even through `examples()`.
- The bot's adapter changes only at the very end, to one that did better on the held-out cases.
"""

import json
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack

from tuichat import paths
from tuichat.bots.resolve import beside
from tuichat.bots.script import Bot
from tuichat.engines.readiness import wait_for_engines
from tuichat.evaluation.cases import Case, CaseError, Cases
from tuichat.evaluation.presets import PresetHole
from tuichat.evaluation.report import Report
from tuichat.evaluation.run import Evaluation, Settings
from tuichat.language.errors import ConstraintError, ContextError, ModelError
from tuichat.language.events import Event, Notice, Progress
from tuichat.language.generation import ModelOptions
from tuichat.language.options import DefaultOptions
from tuichat.masks.errors import MaskError
from tuichat.models.adapter import SUFFIX, Training, find_adapter, install
from tuichat.models.base import Model
from tuichat.models.pool import ModelName, ModelPool, pool_for
from tuichat.models.store.child import ChildDied, in_child
from tuichat.models.store.convert.cache import move_conversion
from tuichat.runtime.config import adapter_of
from tuichat.threads import in_thread
from tuichat.training import holdout
from tuichat.training.outcome import TrainingReport
from tuichat.training.packing import Sample, largest_pass, usual_epochs
from tuichat.training.recipe import DEFAULT_BASE, Pass, Recipe, fitted, prepare

T = TypeVar("T")


class TrainingRun:
    """Making it loads the script and reads the cases, and raises if it must."""

    def __init__(
        self, bot: Bot, cases: Cases, models: ModelPool, settings: Settings, on_event: Callable[[Event], None]
    ) -> None:
        self._models, self._settings, self._on_event = models, settings, on_event
        self._warned: set[str] = set()
        self._whole = Evaluation(bot, cases, models, settings, self._tell)
        self._folder = beside(self._whole.script.path, SUFFIX)
        for case in self._whole.cases:
            for index, turn in enumerate(case.turns):
                if name := next((file.name for file in turn.files if file.images), None):
                    raise CaseError(
                        f"{case.place(index)}: it has {name}, and train=True takes no pictures yet."
                    )

    async def run(self, base: str, epochs: int | None, frees_models: bool) -> TrainingReport:
        """With `frees_models`, the chat's model leaves its memory to the trainer, and then loads again."""
        if epochs is not None and epochs < 1:
            raise ValueError(f"epochs must be a whole number from 1, not {epochs!r}")
        started, options = time.perf_counter(), self._models.options
        seed = self._settings.defaults.get("seed")
        with _workplace(self._folder) as new:
            earlier = adapter_of(self._whole.script.path, self._settings.defaults)
            learnt, held = holdout.split(
                await self._teaching_cases(), earlier.training if earlier else None, seed or 0
            )
            unseen = {case.gist for case in held}
            others = [case for case in self._whole.cases if case.gist not in unseen]
            self._settings = replace(self._settings, examples=others)
            if frees_models:
                await self._models.close()
            await in_thread(wait_for_engines, self._tell)
            recipe = await in_thread(partial(prepare, base, options), self._tell)
            from tuichat.training.student import Student, samples_of, trained_holes  # it imports torch

            student = Student(Path(recipe.folder), recipe.base)
            lessons = await self._rehearsed(learnt, student.lesson, "Making samples:")
            samples = [samples_of(case) for case in lessons]
            tokens, labels = largest_pass(samples)
            recipe = replace(recipe, epochs=epochs or usual_epochs(samples), seed=seed)
            recipe = fitted(recipe, Pass(tokens, labels * student.vocabulary_size), options)
            before = await self._judged(held, "Held-out cases, as the bot was:")
            if frees_models:
                await self._models.close()
            await self._fit(recipe, samples, new)
            digests = ([case.digest for case in side] for side in (learnt, held))
            Training(recipe.base, trained_holes(learnt, lessons), *digests).write(new)
            self._settings = replace(
                self._settings, defaults={**self._settings.defaults, "trained": str(new)}
            )
            await self._models.get(find_adapter(new))  # if it cannot load, that is no verdict on it
            after = await self._judged(held, "Held-out cases, trained:")
            seconds = time.perf_counter() - started
            report = TrainingReport(
                self._folder, recipe.base, len(learnt), before, after.against(before), seconds
            )
            if report.kept:
                install(new, self._folder)
                move_conversion(new, self._folder)
        return report

    async def _teaching_cases(self) -> list[Case]:
        """Those that expect a value of a hole with `train=True`."""

        async def note(hole: PresetHole) -> bool:
            return True

        cases = self._whole.cases
        found = await self._rehearsed(cases, note, "Checking the cases:")
        if not any(found):
            raise CaseError(
                f"There is nothing to train: no case expects the whole value of a hole with train=True in "
                f"{self._whole.script.path.name}. Mark one, as in hole('intent', Intent, train=True)."
            )
        return [case for case, holes in zip(cases, found, strict=True) if holes]

    async def _rehearsed(
        self, cases: Sequence[Case], take: Callable[[PresetHole], Awaitable[T]], title: str
    ) -> list[list[T]]:
        """For each case, what `take` gives for each hole that it teaches."""

        async def if_taught(hole: PresetHole) -> T | None:
            try:
                return await take(hole) if hole.is_expected and hole.step.is_trainable else None
            except (ConstraintError, ContextError, MaskError) as error:
                problem = f"{hole.step.name!r} cannot be learnt: {str(error).rstrip('.')}."
                raise CaseError(f"{case.place(hole.turn)}: {problem}") from None

        evaluation, found = self._evaluation(cases), []
        for done, case in enumerate(cases, 1):
            found.append([one for one in await evaluation.rehearse(case, if_taught) if one is not None])
            self._tell(Progress(title, done, len(cases), finished=done == len(cases)))
        return found

    async def _judged(self, cases: Sequence[Case], title: str) -> Report:
        counts = iter(range(1, len(cases) + 1))
        report = await self._evaluation(cases).run(
            lambda _: self._tell(Progress(title, next(counts), len(cases)))
        )
        self._tell(Progress(title, finished=True))
        return report

    def _evaluation(self, cases: Sequence[Case]) -> Evaluation:
        return Evaluation(self._whole.script, cases, self._models, self._settings, self._tell)

    async def _fit(self, recipe: Recipe, samples: list[list[Sample]], new: Path) -> None:
        (file := new / "samples").write_text(json.dumps(samples), encoding="utf-8")
        task = {"recipe": asdict(recipe), "samples": str(file), "target": str(new)}
        try:
            failure = await in_thread(partial(in_child, "tuichat.training.trainer", task), self._tell)
        except ChildDied as error:
            failure = f"{error}, perhaps for lack of memory"
        if failure:
            raise ModelError(f"Training failed: {failure}. The bot is as it was.")

    def _tell(self, event: Event) -> None:
        """The cases run several times, and each warning is told once."""
        if isinstance(event, Notice):
            if event.text in self._warned:
                return
            self._warned.add(event.text)
        self._on_event(event)


@contextmanager
def _workplace(adapter: Path) -> Iterator[Path]:
    """A private folder beside the adapter, for one run at a time. What a killed run left there goes."""
    from filelock import FileLock, Timeout  # every bot imports this module

    if adapter.parent.exists() and not os.access(adapter.parent, os.W_OK):
        raise ModelError(f"Cannot write {adapter}: its folder is read-only. Train a copy of the bot.")
    new, lock = adapter.with_name(f".{adapter.name}.new"), paths.marker("training", adapter)
    try:
        with FileLock(paths.private_folder(lock.parent) / lock.name, blocking=False):
            shutil.rmtree(new, ignore_errors=True)
            try:
                yield paths.private_folder(new)
            finally:
                shutil.rmtree(new, ignore_errors=True)
                move_conversion(new, None)
    except Timeout:
        raise ModelError(f"Another process is training {adapter.name}. Wait for it, or stop it.") from None


async def train(
    bot: Bot,
    cases: Cases = None,
    model: ModelName | Model | ModelPool | None = None,
    *,
    base: ModelName = DEFAULT_BASE,
    epochs: int | None = None,
    input: str = "input",
    parameters: Mapping[str, Any] | None = None,
    tools: Mapping[str, Callable[..., Any]] | None = None,
    on_event: Callable[[Event], None] = lambda event: None,
    engine: Literal["llama", "transformers"] | None = None,
    device: str | None = None,
    context: int | None = None,
    **defaults: Unpack[DefaultOptions],
) -> TrainingReport:
    """Fine-tunes `base` on the holes that have `train=True`, and keeps that if it beats the bot as it is."""
    settings = Settings(input, parameters=parameters or {}, tools=tools or {}, defaults=defaults)
    async with pool_for(model, ModelOptions(engine, device, context), on_event) as models:
        run = TrainingRun(bot, cases, models, settings, on_event)
        return await run.run(os.fspath(base), epochs, frees_models=models is not model)
