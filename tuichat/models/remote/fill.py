"""Fills a hole on a server: goes down the list of its encodings, and asks under each at most once.

It moves on when the server refuses an encoding, or when one that is only a trial gives no value. A prompt
with tools is tried with the server's `tools` first, and then in tuichat's form. Whatever else is wrong with a
reply is for the runtime, which alone tries a value again.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tuichat.decoding.prompt.roles import alternate
from tuichat.decoding.stops import Stops
from tuichat.language.generation import OVERRIDE_TEXT, Fill, Override, Prompt, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes.calls import CallShape
from tuichat.models.remote import numbers
from tuichat.models.remote.body import CompletionRequest, sampling_of
from tuichat.models.remote.calls import call_on_server
from tuichat.models.remote.completions import Endpoint
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.constraints import Encoding, encodings, gap_of
from tuichat.models.remote.prefill import phrased, with_instruction
from tuichat.models.remote.probes import Probes
from tuichat.models.remote.repair import Repaired, out_of_tokens, overrides_in, repair
from tuichat.models.remote.stream import CompletionResult
from tuichat.models.remote.text import StreamedText
from tuichat.models.remote.tokenizer import estimate_text

_SPARE_TOKENS = 12  # for the JSON around a value, or to see that a bare one has ended
_NUMBER_TOKENS = 24  # for the rest of a number


class _Called(Exception):
    """The model made a call in a hole that takes none."""


class _Written(NamedTuple):
    encoding: Encoding
    streamed: StreamedText
    reply: CompletionResult
    repaired: Repaired


class RemoteFill:
    """Owns one hole's requests to a server, with their notes and usage."""

    def __init__(
        self, endpoint: Endpoint, probes: Probes, request: Request, on_span: Callable[[Span], None]
    ) -> None:
        self._endpoint = endpoint
        self._probes = probes
        self._request = request
        self._on_span = on_span
        self._streamed: StreamedText | None = None  # the latest reply's
        self._overruled: Override | None = None  # what the model wrote in a trial that gave no value
        self._notes: list[str] = []
        self._usage = Usage()

    async def run(self) -> Fill:
        request, prompt = self._request, replace(self._request.prompt, tools=())
        if (native := await self._probes.with_tools(request.prompt)).tools:
            try:
                fill = await self._with_tools(replace(request, prompt=alternate(native)))
                if not (fill.format and fill.misfit):
                    return fill
                self._notes.append(f"The model was asked again in tuichat's form, since {fill.misfit}")
            except _Called:
                prompt = with_instruction(prompt, "Reply in words, and call no function.")
            except BadRequest as refusal:
                if self._streamed and self._streamed.text:
                    raise
                self._notes.append(
                    f"The server refused the tools, so it got tuichat's form: {refusal.reason}"
                )
        fill = await self._down_the_list(replace(request, prompt=alternate(prompt)))
        return replace(fill, format="tuichat") if isinstance(request.shape, CallShape) else fill

    async def _with_tools(self, request: Request) -> Fill:
        if not isinstance(request.shape, CallShape):
            return await self._down_the_list(request)
        closer = await self._probes.closer(request.think)
        fill = await call_on_server(self._endpoint, request, request.shape, closer, self._on_span)
        self._usage = fill.usage
        return fill

    async def _down_the_list(self, request: Request) -> Fill:
        self._request, probes, dialect = request, self._probes, self._endpoint.dialect
        opening = request.prompt.opening
        may_continue = bool(opening.strip()) and not request.must_think  # a thought comes first
        continues = not opening or (may_continue and await probes.continues())
        listed, refused = encodings(dialect, request, continues), set()
        while encoding := await asyncio.to_thread(next, listed, None):  # a large grammar takes a while
            notation = encoding.notation
            if notation in refused or (notation and not await probes.enforces(notation)):
                continue
            try:
                written = await self._write(encoding)
            except BadRequest as refusal:
                if not notation or request.prompt.tools or (self._streamed and self._streamed.text):
                    raise
                refused.add(notation)
                self._notes.append(f"The server refused the shape as {notation}: {refusal.reason}")
                continue
            restate = written.repaired.restate
            if written.repaired.fits or not encoding.is_trial or (restate and not await probes.continues()):
                return self._result(written)
            self._overruled = Override("", written.streamed.text.strip()[:OVERRIDE_TEXT], None)
            if restate:  # the next encoding has the model say what its own words meant
                self._request = replace(request, prompt=replace(request.prompt, opening=opening + restate))
                listed = (one for one in encodings(dialect, self._request, True) if not one.is_trial)
                continues = True
        if not request.shape.is_free_text:
            self._notes.append("The server does not enforce this shape, so it was described and then checked")
        return self._result(await self._write(Encoding(continues=continues)))

    async def _write(self, encoding: Encoding) -> _Written:
        prompt, streamed, reply = await self._ask(encoding)
        doubted = numbers.doubted(reply, self._request.prompt) if encoding.ends_numbers else []
        if doubted and (whole := await self._with_whole_numbers(reply.text, prompt, doubted)) != reply.text:
            self._notes.append("The schema ended a number early, so the model was asked without it")
            streamed.text = whole
        repaired = await asyncio.to_thread(_read, self._request, encoding, streamed, reply)
        return _Written(encoding, streamed, reply, repaired)

    def _result(self, written: _Written) -> Fill:
        request, (encoding, streamed, reply, repaired) = self._request, written
        if repaired.ending == "cut" and not request.may_cut:
            raise out_of_tokens(request)
        is_enforced = encoding.notation and not request.shape.is_free_text
        spans = (Span(streamed.thought, "thought"), Span(repaired.written), Span(repaired.closing, "forced"))
        logprobs = _logprobs(reply) if request.scored else []
        overrides = [self._overruled] if self._overruled else []
        if repaired.dropped:
            overrides.append(Override(repaired.written, repaired.dropped, None))
        if not overrides and self._shows_overrides(encoding) and not reply.thought:
            overrides += overrides_in(request.shape, reply.logprobs, gap_of(request.prompt.opening))
        return Fill(
            repaired.written + repaired.closing,
            repaired.ending,
            reply.sent,
            self._usage,
            f"{self._endpoint.dialect.name}'s {encoding.notation}" if is_enforced else "check",
            tuple(span for span in spans if span.text),
            notes=tuple(dict.fromkeys((*reply.notes, *self._notes))),
            overrides=tuple(overrides),
            thought_cut=reply.thought_cut,
            misfit=repaired.misfit or _too_short(request, encoding, streamed, reply),
            logprob=sum(logprobs) if logprobs else None,
            sampled=len(logprobs),
        )

    def _shows_overrides(self, encoding: Encoding) -> bool:
        """Would the logprobs show where the mask forbade what the model wanted?"""
        masks_value = encoding.notation and not (encoding.unwrap or self._request.shape.is_free_text)
        return bool(masks_value) and self._endpoint.dialect.has_raw_logprobs

    async def _ask(self, encoding: Encoding) -> tuple[Prompt, StreamedText, CompletionResult]:
        request, dialect = self._request, self._endpoint.dialect
        prompt, preamble = phrased(request, encoding)
        if request.prompt.opening.strip() and not encoding.continues:
            self._notes.append("The model was asked in words to go on with its open message")
        budget = request.max_tokens + _SPARE_TOKENS * bool(encoding.unwrap or request.shape.reader)
        # A stop phrase is looked for in the value, not in the JSON around it.
        outer = replace(request, stop=(), stop_at=()) if encoding.unwrap else request
        streamed = self._streamed = StreamedText(outer, preamble, budget, self._on_span, encoding.is_trial)
        needs_logprobs = request.scored or (dialect.has_raw_logprobs and encoding.ends_numbers)
        may_begin_in_thought = not (prompt.opening or encoding.fields)
        ask = CompletionRequest(
            prompt,
            budget + (estimate_text(preamble.repeats[0]) if preamble.repeats else 0),
            sampling_of(request, dialect),
            encoding.fields,
            # Once a shape is complete, min_tokens would leave the server no legal token.
            min_tokens=request.min_tokens if request.shape.is_free_text else 0,
            logprobs=1 if self._shows_overrides(encoding) else 0 if needs_logprobs else None,
            closer=await self._probes.closer(request.think) if may_begin_in_thought else "",
        )
        reply = await self._endpoint.complete(ask, streamed.add)
        self._usage = self._usage.then(reply.usage)
        if prompt.tools and (reply.is_swallowed or (reply.calls and not reply.text.strip())):
            raise _Called
        streamed.finish(at_limit=reply.finish == "length")
        return prompt, streamed, reply

    async def _with_whole_numbers(self, text: str, prompt: Prompt, doubted: list[re.Match[str]]) -> str:
        """`text`, with the numbers that a schema may have ended as the model writes them with none."""
        if not await self._probes.continues():
            free = (await self._ask(Encoding()))[1].text
            longer = "|".join(number[1] + numbers.rest_of(number[1]) for number in doubted)
            return free if re.search(rf'(?:^|":)\s*"?-?(?:{longer})', free) else text
        whole, at = "", 0
        for number in doubted:
            whole, at = whole + text[at : number.end()], number.end()
            begun = replace(prompt, opening=prompt.opening + whole, think=None)
            rest = await self._endpoint.complete(CompletionRequest(begun, _NUMBER_TOKENS, {"temperature": 0}))
            self._usage = self._usage.then(rest.usage)
            if rest.finish == "length" and re.fullmatch("[0-9,.]+", rest.text):
                return whole + rest.text  # which is no value, since the number has not ended
            if found := re.match(numbers.rest_of(number[1]), rest.text):
                whole += found[0]
        return whole + text[at:]


def _read(request: Request, encoding: Encoding, streamed: StreamedText, reply: CompletionResult) -> Repaired:
    text, ending = streamed.text, streamed.ending
    if request.shape.is_free_text:
        return Repaired(text, ending)
    if reply.lacked_room:
        return Repaired(text, "model", misfit="a thought took the tokens that were meant for it")
    if encoding.unwrap:
        text, is_cut = encoding.unwrap(text, ending == "cut")
        ending = "cut" if is_cut else "model"
        if (end := Stops(request.stop, request.stop_at).find(text)) is not None:
            text, ending = text[:end], "stop"
    spent = streamed.pieces if reply.thought else max(streamed.pieces, reply.generated_tokens)
    return repair(request, text, ending, spent, encoding.is_masked)


def _too_short(
    request: Request, encoding: Encoding, streamed: StreamedText, reply: CompletionResult
) -> str | None:
    """Why free text is too short, if it is. A shape overrides `min_tokens`, as under a local mask."""
    if not request.shape.is_free_text:
        return None
    if not (encoding.continues or reply.text.strip()):  # it had at least its last words to write
        return "it gave an empty reply, and the server cannot go on with an open message"
    is_counted = reply.finish == "stop" and not reply.thought and reply.generated_tokens > request.min_tokens
    if streamed.is_long_enough or is_counted or streamed.ending == "cut":
        return None
    return f"it is shorter than min_tokens ({request.min_tokens}), and the server cannot be kept from ending"


def _logprobs(reply: CompletionResult) -> list[float]:
    """Empty where the server gave none, or where those of a thought may be among them."""
    with suppress(LookupError, TypeError, ValueError):
        return [] if reply.thought else [float(token["logprob"]) for token in reply.logprobs]
    return []
