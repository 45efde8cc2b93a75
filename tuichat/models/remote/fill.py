"""Fills a hole on a server, under the best constraint encoding that it enforces."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict, replace

from tuichat.decoding.prompt.roles import alternate
from tuichat.decoding.stops import Stops
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Fill, Sampling, Span, Usage
from tuichat.language.request import Request
from tuichat.models.remote import numbers, prefill
from tuichat.models.remote.completions import CompletionRequest, Endpoint
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.constraints import UNENFORCED, EncodedConstraint, encode_constraint
from tuichat.models.remote.dialects import OLLAMA, Json
from tuichat.models.remote.probes import Probes
from tuichat.models.remote.repair import Repaired, out_of_tokens, repair
from tuichat.models.remote.stream import CompletionResult
from tuichat.models.remote.text import StreamedText
from tuichat.models.remote.tokenizer import estimate_text

SHORT_TRIES = 3
_SPARE_TOKENS = 12  # for the JSON around a value, or to see that a bare one has ended

_SEEDS_A_SAMPLE = 1009  # more than a hole has rejections, so that no two samples share a seed


class RemoteFill:
    """Owns one hole's requests to a server, with their notes and usage."""

    def __init__(
        self, endpoint: Endpoint, probes: Probes, request: Request, on_span: Callable[[Span], None]
    ) -> None:
        self._endpoint = endpoint
        self._probes = probes
        self._request = replace(request, prompt=alternate(request.prompt))
        self._on_span = on_span
        self._asked = request.prompt  # as it was last sent
        self._streamed: StreamedText | None = None
        self._notes: list[str] = []
        self._usage = Usage()

    async def run(self) -> Fill:
        try:
            return await self._run()
        except BadRequest:
            if not self._request.scored or (self._streamed and self._streamed.text):
                raise
        self._request, self._notes = replace(self._request, scored=False), []  # it may be the logprobs
        return await self._run()

    async def _run(self) -> Fill:
        opening = self._request.prompt.opening
        may_continue = bool(opening.strip()) and not self._request.must_think  # a thought comes first
        continues = not opening or (may_continue and await self._probes.continues())
        async with aclosing(self._encodings(continues)) as encodings:
            async for encoded in encodings:
                try:
                    return await self._fill(encoded, continues)
                except BadRequest as refusal:
                    if self._streamed and self._streamed.text:
                        raise
                    self._notes.append(
                        f"The server refused the shape as {encoded.notation}: {refusal.reason}"
                    )
        return await self._fill(UNENFORCED, continues)

    async def _encodings(self, continues: bool) -> AsyncGenerator[EncodedConstraint]:
        request, dialect = self._request, self._endpoint.dialect
        if request.shape.is_free_text and not continues:
            return  # the model is to repeat its last words first, which no constraint allows for
        gap = prefill.gap_of(request.prompt.opening) if continues else ""
        notations = list(dialect.notations)
        if dialect.masks_thought and request.think and not (continues and request.prompt.opening):
            notations.reverse()  # a schema leaves the thought free
        for notation in notations:
            encoded = await asyncio.to_thread(encode_constraint, notation, dialect, request, gap, continues)
            if encoded and await self._probes.enforces(notation):
                # Asked to end its sentence inside JSON, a small model often gives a wrong value.
                is_free_first = (
                    dialect is OLLAMA and continues and request.prompt.opening and request.shape.reader
                )
                yield replace(UNENFORCED, fallback=encoded) if is_free_first else encoded
        if not request.shape.is_free_text:
            self._notes.append("The server does not enforce this shape, so it was described and then checked")

    async def _fill(self, encoded: EncodedConstraint, continues: bool) -> Fill:
        request, continues = self._request, continues and (encoded.is_masked or not encoded.notation)
        for _ in range(SHORT_TRIES):
            streamed, reply = await self._write(request, encoded, continues)
            if self._may_end_numbers(encoded) and (starts := numbers.doubted(reply, request.prompt)):
                free = await self._without_schema(request, reply, starts)
                whole = numbers.completed(starts, streamed.text, free)
                if whole != streamed.text:
                    self._notes.append("The schema ended a number early, so the model was asked without it")
                streamed.text = whole or free
            repaired = await self._repair(streamed, reply, encoded)
            if encoded.fallback and not repaired.fits:
                return await self._fill(encoded.fallback, continues)
            if repaired.ending == "cut" and not request.may_cut:
                raise out_of_tokens(request)
            # A model that was asked in words to go on has at least its last words to write.
            is_silent = not (continues or reply.text.strip())
            is_done = _is_long_enough(request, streamed, reply) or repaired.ending in ("cut", "shape")
            if is_done and not (is_silent and request.shape.is_free_text):
                return self._result(streamed, reply, repaired, encoded)
            request = replace(request, rejected=(*request.rejected, streamed.text))
        if is_silent:
            raise ConstraintError(
                f"The hole {request.name!r} got an empty reply in {SHORT_TRIES} tries: "
                f"{self._endpoint.connection.where} cannot go on with an open message."
            )
        raise ConstraintError(
            f"The hole {request.name!r} got fewer than its min_tokens ({request.min_tokens}) in "
            f"{SHORT_TRIES} tries: {self._endpoint.connection.where} cannot be kept from ending."
        )

    def _may_end_numbers(self, encoded: EncodedConstraint) -> bool:
        shape = self._request.shape
        return encoded.notation == "JSON Schema" and (shape.is_number or bool(shape.constraint.json_schema))

    async def _without_schema(self, request: Request, masked: CompletionResult, starts: set[str]) -> str:
        """The reply once more, with no mask: from the first of `starts` on, if the server can go on there."""
        if not await self._probes.continues():
            return (await self._write(request, UNENFORCED, continues=False))[0].text
        written = numbers.up_to(starts, masked.text)
        prompt = replace(self._asked, opening=self._asked.opening + written, think=None)
        budget = len(masked.text) - len(written) + _SPARE_TOKENS
        reply = await self._endpoint.complete(CompletionRequest(prompt, budget, {"temperature": 0}))
        self._usage = self._usage.then(reply.usage)
        return written + reply.text

    async def _write(
        self, request: Request, encoded: EncodedConstraint, continues: bool
    ) -> tuple[StreamedText, CompletionResult]:
        asked = prefill.continued(request, encoded) if continues else prefill.instructed(request, encoded)
        self._asked = asked.prompt
        self._notes += asked.notes
        budget = request.max_tokens + _SPARE_TOKENS * bool(encoded.unwrap or request.shape.reader)
        # A stop phrase is looked for in the value, not in the JSON around it.
        outer = replace(request, stop=(), stop_at=()) if encoded.unwrap else request
        streamed = self._streamed = StreamedText(
            outer, asked.preamble, budget, self._on_span, bool(encoded.fallback)
        )
        repeated = estimate_text(asked.preamble.repeats[0]) if asked.preamble.is_new_message else 0
        # Only for free text: once a shape is complete, min_tokens would leave the server no legal token.
        has_least = (
            request.min_tokens and self._endpoint.dialect.has_min_tokens and request.shape.is_free_text
        )
        extras: Json = {"min_tokens": request.min_tokens} if has_least else {}
        if request.scored or (self._endpoint.dialect is OLLAMA and self._may_end_numbers(encoded)):
            extras["logprobs"] = True
        is_bare = not (asked.prompt.opening or encoded.fields)  # else the reply cannot begin in a thought
        closer = await self._probes.closer(request.think) if is_bare else ""
        sampling = _sampling(request)
        if not request.shape.is_free_text and "repeat_penalty" in self._endpoint.dialect.sampling:
            sampling.setdefault("repeat_penalty", 1.0)  # the model's own would change a copied value
        ask = CompletionRequest(asked.prompt, budget + repeated, sampling, encoded.fields, extras, closer)
        reply = await self._endpoint.complete(ask, streamed.add)
        self._usage = self._usage.then(reply.usage)
        streamed.finish(at_limit=reply.finish == "length")
        return streamed, reply

    async def _repair(
        self, streamed: StreamedText, reply: CompletionResult, encoded: EncodedConstraint
    ) -> Repaired:
        request, text, ending = self._request, streamed.text, streamed.ending
        if request.shape.is_free_text:
            return Repaired(streamed.text, ending)
        if encoded.unwrap:
            text, is_cut = encoded.unwrap(text, ending == "cut")
            ending = "cut" if is_cut else "model"
            if (end := Stops(request.stop, request.stop_at).find(text)) is not None:
                text, ending = text[:end], "stop"
        spent = streamed.pieces if reply.thought else max(streamed.pieces, reply.generated_tokens)
        return await asyncio.to_thread(repair, request, text, ending, spent, encoded.is_masked)

    def _result(
        self, streamed: StreamedText, reply: CompletionResult, repaired: Repaired, encoded: EncodedConstraint
    ) -> Fill:
        spans = (Span(streamed.thought, "thought"), Span(repaired.written), Span(repaired.closing, "forced"))
        enforced = encoded.notation and not self._request.shape.is_free_text
        logprobs = _logprobs(reply) if self._request.scored else []
        return Fill(
            repaired.written + repaired.closing,
            repaired.ending,
            reply.sent,
            self._usage,
            f"{self._endpoint.dialect.name}'s {encoded.notation}" if enforced else "check",
            tuple(span for span in spans if span.text),
            notes=tuple(dict.fromkeys((*reply.notes, *self._notes))),
            thought_cut=reply.thought_cut,
            misfit=repaired.misfit,
            logprob=sum(logprobs) if logprobs else None,
            sampled=len(logprobs),
        )


def _logprobs(reply: CompletionResult) -> list[float]:
    """Empty where the server gave none, or where those of a thought may be among them."""
    with suppress(LookupError, TypeError, ValueError):
        return [] if reply.thought else [float(token["logprob"]) for token in reply.logprobs]
    return []


def _is_long_enough(request: Request, streamed: StreamedText, reply: CompletionResult) -> bool:
    """A shape overrides `min_tokens`, as it does under a local mask."""
    counted = reply.finish == "stop" and not reply.thought and reply.generated_tokens > request.min_tokens
    return streamed.is_long_enough or counted or not request.shape.is_free_text


def _sampling(request: Request) -> Json:
    """Only what was set: the rest is the server's to choose, and many models refuse some of it."""
    usual, own, warmed = asdict(Sampling()), asdict(request.sampling), asdict(request.warmed)
    chosen = {name: warmed[name] for name in own if name in request.given or own[name] != usual[name]}
    if "seed" in chosen:
        chosen["seed"] += len(request.rejected) + _SEEDS_A_SAMPLE * request.sample
    return chosen
