"""The context window: which of the transcript's turns a model sees.

When the context is full, old turns are dropped down to about half of it, so that the KV cache stays good for
many turns. A long turn, such as a pasted document, is not dropped while little has followed it: it is kept
whole if it fits, and otherwise loses its middle.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from copy import copy

from tuichat.language.attachments import UserMessage
from tuichat.language.errors import ContextError, ModelError
from tuichat.language.events import Event, Notice, TurnsDropped
from tuichat.language.generation import ModelInfo, Prompt, Think
from tuichat.language.images import Picture
from tuichat.models.base import Model
from tuichat.runtime.transcript import Transcript
from tuichat.runtime.turn import TurnRun

MESSAGE_LIMIT = 200_000  # characters; raised for a model whose context could hold more
CHARACTERS_A_TOKEN = 8  # more than any real text has
REPLY_SHARE = 16  # a message with files must leave a sixteenth of the context for the reply
CLIP_STEPS = 16  # a long text is shortened by sixteenths, so that the prompt stays the same for a few turns


class Window:
    """Owns the count of dropped turns, for the chat's model and for each model that a hole names."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.dropped = 0  # for the chat's model
        self.context = 0  # the size for which they were dropped
        self._dropped_for: dict[ModelInfo, int] = {}
        self._fitting = asyncio.Lock()  # shared with its forks, so that branches reach the model in order

    def fresh(self) -> "Window":
        window = Window(self.transcript.fresh())
        window._fitting = self._fitting
        return window

    def fork(self) -> "Window":
        window = copy(self)
        window.transcript, window._dropped_for = self.transcript.fork(), dict(self._dropped_for)
        return window

    def join(self, fork: "Window", keeps_text: bool) -> None:
        """Turns that a fork had to drop stay dropped, so that the KV cache stays good."""
        if fork.dropped:
            self.dropped, self.context = max(fork.dropped, self.dropped_in(fork.context)), fork.context
        self._dropped_for |= fork._dropped_for
        if keeps_text:
            self.transcript.catch_up(fork.transcript)

    def dropped_in(self, context: int) -> int:
        """Turns that were dropped from a context of another size come back."""
        return self.dropped if context == self.context else 0

    async def prompt(
        self, model: Model, option: object, budget: int, think: Think | None, run: TurnRun, line: int | None
    ) -> Prompt:
        """What fits beside `budget` new tokens. `option` is the hole's `model`. A loss is reported."""
        info = model.info
        async with self._fitting:
            before = self.dropped if option is None else max(self.dropped, self._dropped_for.get(info, 0))
            least = self.dropped_in(info.context) if option is None else before
            await need_sight(model, self.transcript.images(least), run.emit)
            dropped, clip = await self._fit(model, budget, think, least)
        if option is None:
            self.dropped, self.context = dropped, info.context
            if dropped and dropped != before:
                run.emit(TurnsDropped(dropped))
        elif dropped > before:
            self._dropped_for[info] = dropped
        full = f"The context of {info.name} is full ({info.context:,} tokens)"
        if dropped > before:
            oldest = "turn" if dropped == 1 else f"{dropped} turns"
            run.notify(Notice(f"{full}: it no longer sees the oldest {oldest}.", option is None, line))
        elif dropped < before:
            run.notify(Notice(f"{info.name} has room for turns that had been dropped.", line=line))
        if clip:
            run.notify(Notice(f"{full}: it does not see the middle of a long earlier text.", True, line))
        return self.transcript.prompt(dropped, model=option, clip=clip, think=think)

    async def _fit(
        self, model: Model, budget: int, think: Think | None, dropped: int
    ) -> tuple[int, int | None]:
        """How many turns to drop, and the length to which the texts of the oldest one left are clipped."""
        transcript, context = self.transcript, model.info.context

        async def fits(tokens: int, dropped: int, clip: int | None = None) -> bool:
            return await model.count(transcript.prompt(dropped, clip=clip, think=think)) <= tokens

        limit, most = context - min(budget, context // 4), transcript.past_turns
        if dropped >= most or await fits(limit, dropped):
            return dropped, None
        least = await model.count(transcript.prompt(most, think=think))
        target = max(context // 2, (least + limit) // 2)
        dropped = await _first(dropped + 1, most, lambda count: fits(target, count))
        if not await fits((least + target) // 2, dropped):
            return dropped, None
        # So little is left that the last turn dropped was a long one.
        if await fits(context - min(budget, context // 16), dropped - 1):
            return dropped - 1, None
        step = transcript.longest_part(dropped - 1) // CLIP_STEPS
        cut = await _first(1, CLIP_STEPS, lambda cut: fits(limit, dropped - 1, step * (CLIP_STEPS - cut)))
        return (dropped - 1, step * (CLIP_STEPS - cut)) if step and cut < CLIP_STEPS else (dropped, None)


async def check_message(
    message: UserMessage, model: Model | None, transcript: Transcript | None, emit: Callable[[Event], None]
) -> None:
    """Refuses what the model cannot take, before it becomes a turn. `transcript` is the one it would join."""
    context = model.info.context if model else 0
    limit = max(MESSAGE_LIMIT, context * CHARACTERS_A_TOKEN)
    names = ", ".join(file.name for file in message.files)
    subject = f"The message with {names}" if names else "The message"
    if len(message) > limit:
        raise ContextError(f"{subject} has {len(message):,} characters; the limit is {limit:,}.")
    if model and transcript:
        await need_sight(model, message.images, emit)
        size = await model.count(transcript.smallest_prompt(message))
        if size >= context - (context // REPLY_SHARE if names else 0):
            raise ContextError(
                f"{subject} is too long: with the bot's own text it takes {size:,} tokens, and the "
                f"context of {model.info.name} holds {context:,}, the reply included. Shorten it, or raise "
                "--context."
            )


class CannotSee(ModelError):
    """The model, or a hole, takes no pictures."""


async def need_sight(model: Model, images: Sequence[Picture], emit: Callable[[Event], None]) -> None:
    """A picture is never left out, since the model would answer as if it had seen it."""
    if images and model.info.sees:
        await model.prepare_sight(emit)
    if images and not model.info.sees:
        names = ", ".join(dict.fromkeys(image.name for image in images))
        why = model.info.why_blind or "Choose a model that can."
        raise CannotSee(f"{model.info.name} cannot see pictures, so it cannot be given {names}. {why}")


async def _first(low: int, high: int, holds: Callable[[int], Awaitable[bool]]) -> int:
    """The least number from `low` for which `holds` is true, or `high` if none below it is."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(middle) else (middle + 1, high)
    return low
