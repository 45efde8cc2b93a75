"""A call hole on a server that takes `tools`. The server writes the call in the model's own format."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from tuichat.language.generation import NO_CALL, Fill, Span
from tuichat.language.request import Request
from tuichat.language.shapes.calls import CallShape
from tuichat.models.remote import numbers
from tuichat.models.remote.body import CompletionRequest, sampling_of
from tuichat.models.remote.completions import Endpoint
from tuichat.models.remote.prefill import closed, not_accepted, with_instruction
from tuichat.models.remote.repair import out_of_tokens, repair

# Tokens before a required call. llama-server lets a model talk on, and only keeps it from ending.
_MOST_SAID = 64


async def call_on_server(
    endpoint: Endpoint, request: Request, shape: CallShape, closer: str, on_span: Callable[[Span], None]
) -> Fill:
    """Not every server holds a model to `tool_choice` or to a schema. Then the fill has a `misfit`."""
    spans: list[Span] = []
    said, is_optional = count(1), shape.optional and NO_CALL not in request.rejected

    def listen(span: Span) -> bool:
        spans.append(span if span.kind == "thought" else Span(span.text, "said"))
        on_span(spans[-1])
        return not is_optional and span.kind != "thought" and next(said) > _MOST_SAID

    # No server parses a call that goes on from an open message.
    task = "Go on: call a function" + ", if one is needed" * is_optional
    lines = [f"{task}."] * bool(request.prompt.opening.strip()) + not_accepted(request)
    prompt = with_instruction(closed(replace(request.prompt, tools=shape.specs)), *lines)
    choice = {"tool_choice": "auto" if is_optional else "required", "parallel_tool_calls": True}
    sampling = sampling_of(request, endpoint.dialect)
    reply = await endpoint.complete(
        CompletionRequest(prompt, request.max_tokens, sampling, choice, closer=closer), listen
    )
    is_cut = reply.finish == "length"
    written = [
        f'{{"function": {json.dumps(call.name)}, "arguments": {call.arguments.strip() or "{}"}}}'
        for call in reply.calls
        if not is_cut or _is_whole(call.arguments)
    ]
    if is_cut and not written and reply.calls:
        raise out_of_tokens(request)
    if not written and shape.accepts(reply.text.strip()):  # as the script's own examples may have taught it
        written, spans = [reply.text.strip()], [span for span in spans if span.kind == "thought"]
    first, *further = [
        await asyncio.to_thread(repair, request, text, "model", 0, False) for text in written or [NO_CALL]
    ]
    misfit = None if first.fits and not reply.is_swallowed else "it made no call that fits"
    if numbers.doubted(replace(reply, text="".join(written)), prompt):
        misfit = "the server may have ended a number early"
    left_out = (
        f"A further call does not fit, and was left out: {one.written}" for one in further if not one.fits
    )
    return Fill(
        first.written,
        "cut" if is_cut and not written else "model",
        reply.sent,
        reply.usage,
        "check",
        (*spans, Span(first.written)),
        notes=(*reply.notes, *left_out),
        thought_cut=reply.thought_cut,
        misfit=misfit,
        format="server",
        further=tuple(shape.normalize(call.written) for call in further if call.fits),
    )


def _is_whole(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False
