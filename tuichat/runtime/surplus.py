"""What a model wrote in a call hole beyond its value. Later holes take that, so it is not written twice.

It is either further calls, for the turn's next call holes, or the reply that the model chose over a call.
"""

import json
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from tuichat.journal.records import HoleRecord
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Fill, FillEvent, Span, ToolCall, Usage
from tuichat.language.options import HoleOptions
from tuichat.language.request import BranchPlace, Request
from tuichat.language.shapes.calls import CallShape
from tuichat.models.base import Model

# The options of a hole that decide what the model writes, and not just where it ends.
_STYLE = ("temperature", "top_p", "top_k", "min_p", "repeat_penalty", "seed", "think", "min_tokens")


@dataclass(frozen=True)
class Surplus:
    record: HoleRecord  # of the call hole
    options: HoleOptions  # its own
    places: tuple[BranchPlace, ...]
    # Its fill, if that called nothing and nothing has been added since. A record that was only read has none.
    declined: Fill | None = None
    made: tuple[ToolCall, ...] = ()  # the turn's calls so far

    async def fill(self, model: Model, request: Request, own: HoleOptions) -> AsyncGenerator[FillEvent]:
        """As `model.fill`, for a hole whose own options are `own`."""
        known = {place.fork for place in self.places}
        entered = [place for place in request.places if place.fork not in known]
        is_author = self.record.model in (model.info.name, "")  # a call that was corrected by hand has none
        # Each branch of a `parallel` has a task of its own, and each sample is to write its own reply.
        may_take = is_author and all(place.is_sample for place in entered)
        if may_take and (found := waiting_call(self.record, request)):
            yield found if found.format == "tuichat" else await _revised(found, self.made, model, request)
            return
        said, size = await self._reply(model, request, own) if is_author and not entered else ("", 0)
        if self.declined and said and (self.declined.ending == "model" or size == request.max_tokens):
            yield replace(self.declined, text=said, spans=(Span(said),), usage=Usage(), format="", notes=())
            return
        if said:  # the call hole's budget cut the reply, so the model goes on from there
            yield Span(said)
            prompt = replace(request.prompt, opening=request.prompt.opening + said)
            request = replace(request, prompt=prompt, max_tokens=request.max_tokens - size)
        async with aclosing(model.fill(request)) as events:
            async for event in events:
                if said and isinstance(event, Fill):
                    event = replace(event, text=said + event.text, spans=(Span(said), *event.spans))
                yield event

    async def _reply(self, model: Model, request: Request, own: HoleOptions) -> tuple[str, int]:
        """The words that the hole would begin with, if it wrote them again, and how many tokens they take."""
        said = self.declined.said.lstrip() if self.declined else ""
        is_same = all(value == self.options.get(name) for name, value in own.items() if name in _STYLE)
        if not (said and is_same and request.shape.is_free_text) or request.rejected:
            return "", 0
        if any(phrase in said for phrase in request.stop + request.stop_at):
            return "", 0
        longer = replace(request.prompt, opening=request.prompt.opening + said)
        size = await model.count(longer) - await model.count(request.prompt)
        has_room = size < request.max_tokens or (size == request.max_tokens and request.may_cut)
        return (said, size) if has_room else ("", 0)


def waiting_call(record: HoleRecord, request: Request) -> Fill | None:
    """The first of a record's further calls that the hole can take. The others wait on."""
    waiting = [text for text in record.further if text not in request.rejected]
    for at, text in enumerate(waiting if isinstance(request.shape, CallShape) else ()):
        with suppress(ConstraintError):
            request.shape.parse(text)
            rest = (*waiting[:at], *waiting[at + 1 :])
            return Fill(text, "model", "", Usage(), record.enforced_by, format=record.format, further=rest)
    return None


async def _revised(waiting: Fill, made: Iterable[ToolCall], model: Model, request: Request) -> Fill:
    """The call that the model makes now that it has seen a result, or else the one that is `waiting`.

    A small model writes "get the order, then track its parcel" as two calls at once, and makes up the parcel.
    So a new call takes the place of a waiting one to the same tool.
    """
    try:
        async with aclosing(model.fill(request)) as events:
            [fresh] = [event async for event in events if isinstance(event, Fill)]
        fresh = replace(fresh, text=request.shape.normalize(fresh.text))  # a server's may be anything
    except ConstraintError:
        return waiting
    old = [None, *({"function": call.name, "arguments": json.loads(call.arguments)} for call in made)]
    if fresh.misfit or json.loads(fresh.text) in old:
        return replace(waiting, usage=fresh.usage)
    further = [text for text in fresh.further if json.loads(text) not in old]
    rest, notes = [waiting.text, *waiting.further], list(fresh.notes)
    for call in map(json.loads, (fresh.text, *further)):
        if equal := [text for text in rest if json.loads(text) == call]:
            rest.remove(equal[0])
        elif same_tool := [text for text in rest if json.loads(text)["function"] == call["function"]]:
            rest.remove(same_tool[0])
            notes.append(f"Having seen a result, the model wrote another call in place of {same_tool[0]}")
    return replace(fresh, further=(*further, *rest), notes=tuple(notes))
