"""Fills a hole in the best form that the server takes."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from tuichat.decoding.roles import alternate
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Fill, Sampling, Span
from tuichat.language.request import Request
from tuichat.models.remote import framing
from tuichat.models.remote.connection import Refused
from tuichat.models.remote.draft import Draft, end_at_stop
from tuichat.models.remote.endpoint import Ask, Endpoint, Reply
from tuichat.models.remote.forms import UNENFORCED, Form, form_in
from tuichat.models.remote.probes import Probes
from tuichat.models.remote.settling import Settled, out_of_tokens, settle
from tuichat.models.remote.tokens import estimate_text

SHORT_TRIES = 3
_WRAPPER_TOKENS = 12


class Filling:
    def __init__(
        self, endpoint: Endpoint, probes: Probes, request: Request, on_span: Callable[[Span], None]
    ) -> None:
        self._endpoint = endpoint
        self._probes = probes
        self._request = replace(request, prompt=alternate(request.prompt))
        self._on_span = on_span
        self._draft: Draft | None = None
        self._notes: list[str] = []

    async def run(self) -> Fill:
        opening = self._request.prompt.opening
        continues = not opening or (bool(opening.strip()) and await self._probes.continues())
        async with aclosing(self._forms(continues)) as forms:
            async for form in forms:
                try:
                    return await self._fill(form, continues and form.notation != "JSON Schema")
                except Refused as refusal:
                    if self._draft and self._draft.text:
                        raise
                    self._notes.append(f"The server refused the shape as {form.notation}: {refusal.reason}")
        return await self._fill(UNENFORCED, continues)

    async def _forms(self, continues: bool) -> AsyncGenerator[Form]:
        request, dialect = self._request, self._endpoint.dialect
        if request.shape.is_free_text and not continues:
            return  # the model is to repeat its last words first, which no form allows for
        gap = framing.gap_of(request.prompt.opening) if continues else ""
        for notation in dialect.notations:
            form = await asyncio.to_thread(form_in, notation, dialect, request, gap)
            if form and await self._probes.enforces(notation):
                yield form
        if not request.shape.is_free_text:
            self._notes.append("The server does not enforce this shape, so it was described and then checked")

    async def _fill(self, form: Form, continues: bool) -> Fill:
        request = self._request
        for _ in range(SHORT_TRIES):
            draft, reply = await self._write(request, form, continues)
            settled = await self._settle(draft, reply, form)
            if settled.ending == "cut" and not request.may_cut:
                raise out_of_tokens(request)
            if _is_long_enough(request, draft, reply) or settled.ending in ("cut", "shape"):
                return self._result(draft, reply, settled, form)
            request = replace(request, rejected=(*request.rejected, draft.text))
        raise ConstraintError(
            f"The hole {request.name!r} got fewer than its min_tokens ({request.min_tokens}) in "
            f"{SHORT_TRIES} tries: {self._endpoint.connection.where} cannot be kept from ending."
        )

    async def _write(self, request: Request, form: Form, continues: bool) -> tuple[Draft, Reply]:
        framed = (
            framing.continued(request, form, self._probes.echoes)
            if continues
            else framing.instructed(request, form)
        )
        self._notes += framed.notes
        budget = request.max_tokens + _WRAPPER_TOKENS * bool(form.unwrap)
        # A stop phrase is looked for in the value, not in the JSON around it.
        heard = replace(request, stop=(), stop_at=()) if form.unwrap else request
        draft = self._draft = Draft(heard, framed.lead, budget, self._on_span)
        repeated = estimate_text(framed.lead.repeats[0]) if framed.lead.is_new_message else 0
        # With a shape, a server that may not end could be left with no token at all.
        has_least = (
            request.min_tokens and self._endpoint.dialect.has_min_tokens and request.shape.is_free_text
        )
        extras = {"min_tokens": request.min_tokens} if has_least else {}
        ask = Ask(framed.prompt, budget + repeated, _sampling(request), form.fields, extras)
        reply = await self._endpoint.ask(ask, draft.hear)
        draft.finish(at_limit=reply.finish == "length")
        return draft, reply

    async def _settle(self, draft: Draft, reply: Reply, form: Form) -> Settled:
        request, texts, ending = self._request, [draft.text], draft.ending
        if request.shape.is_free_text:
            return Settled(draft.text, ending)
        if form.unwrap:
            texts = form.unwrap(draft.text)
            if (stopped := end_at_stop(texts[0], request)) is not None:
                texts, ending = [stopped], "stop"
        spent = draft.pieces if reply.thought else max(draft.pieces, reply.generated_tokens)
        return await asyncio.to_thread(settle, request, texts, ending, spent, form.is_masked)

    def _result(self, draft: Draft, reply: Reply, settled: Settled, form: Form) -> Fill:
        spans = (Span(draft.thought, "thought"), Span(settled.written), Span(settled.closing, "forced"))
        enforced = form.notation and not self._request.shape.is_free_text
        return Fill(
            settled.written + settled.closing,
            settled.ending,
            reply.sent,
            reply.usage,
            f"{self._endpoint.dialect.name}'s {form.notation}" if enforced else "check",
            tuple(span for span in spans if span.text),
            notes=tuple(dict.fromkeys((*reply.notes, *self._notes))),
        )


def _is_long_enough(request: Request, draft: Draft, reply: Reply) -> bool:
    """A shape has the last word on length, as it has under a local mask."""
    counted = reply.finish == "stop" and not reply.thought and reply.generated_tokens > request.min_tokens
    return draft.is_long_enough or counted or not request.shape.is_free_text


def _sampling(request: Request) -> Sampling:
    seed = request.sampling.seed
    return replace(request.warmed, seed=None if seed is None else seed + len(request.rejected))
