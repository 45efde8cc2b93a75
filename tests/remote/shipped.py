"""Runs a shipped bot on a real server, and tells the server's faults from a small model's own."""

import json
import re
from contextlib import aclosing, suppress
from unittest.mock import patch

from jsonschema import Draft202012Validator, validators
from pydantic_core import from_json

from tuichat import Chat, ConstraintError, grammar
from tuichat.bots.resolve import list_bots
from tuichat.language.events import HoleEnded
from tuichat.language.generation import Fill
from tuichat.models.remote.completions import Endpoint
from tuichat.tools import Article, Findings, Image, Page, Passage, Resemblance

SHIPPED = [bot.name for bot in list_bots() if bot.shipped and bot.name != "receipt"]  # which needs sight
FACT = "Radar was developed in the 1930s by Robert Watson-Watt."
STUBS = {
    "wikipedia": lambda *_, **__: Article("Radar", "https://wiki.invalid/Radar", FACT, FACT),
    "web_search": lambda query: [Page("Radar", "https://web.invalid/radar", FACT)],
    "image_search": lambda query: [Image("Radar", "https://web.invalid/radar.png")],
    "resemblance": lambda *_, **__: Resemblance(0.1),
    "search_folder": lambda *_, **__: Findings([Passage("radar.md", 1, FACT)]),
}
CLOCK = {"name": "clock", "inputSchema": {"type": "object", "properties": {"zone": {"enum": ["UTC"]}}}}
# A bot's message and token limit, where the usual ones do not suit it.
OWN = {
    "agent": ("What time is it?", 64),
    "booking": ("A table for 4, please", 16),
    "functions": ("Show me a radar", 64),
    "article": ("Radar", 120),
    "solve": ("Tom has 2 pens and buys 3. How many pens has he now?", 16),
}
# What a model of 135M may do within a constraint: ramble, or fail a check. A vote stops samples.
MODELS_OWN = re.compile("ran out of tokens|passed in . tries|^Stopped$")
# Ollama does not enforce bounds and the like, so only a value's structure is held against it.
STRUCTURE = {"type", "properties", "required", "items", "enum", "const", "anyOf", "$ref"}
StructureValidator = validators.extend(
    Draft202012Validator, {name: lambda *_: () for name in Draft202012Validator.VALIDATORS.keys() - STRUCTURE}
)


async def check_shipped_bot(model, name, tmp_path, servers, limit=None):
    """A turn may fail only where the server did its part, which no rounding changes."""
    message, usual_limit = OWN.get(name, ("Who developed radar?", 16))
    parameters = {"docs": {"folder": tmp_path}, "agent": {"calls": 1}}.get(name, {})
    servers.add(tools=[CLOCK], readOnly=["clock"])
    settings = {
        "tools": STUBS,
        "parameters": parameters,
        "temperature": 0,
        "max_tokens": limit or usual_limit,
    }
    events, replies, fills, shapes, reply = [], [], [], [], None
    complete, fill = Endpoint.complete, model.fill

    async def watched_complete(endpoint, request, *listener):
        replies.append((request.constraint, result := await complete(endpoint, request, *listener)))
        return result

    async def watched_fill(request):
        shapes.append(request.shape)
        async with aclosing(fill(request)) as written:
            async for event in written:
                if isinstance(event, Fill):
                    fills.append((request.shape, event))
                yield event

    with (
        patch.object(Endpoint, "complete", watched_complete),
        patch.object(model, "fill", watched_fill),
        suppress(ConstraintError),  # the hole's own event has it
    ):
        async with Chat(name, model, on_event=events.append, **settings) as chat:
            reply = chat.greeting if chat.ended else await chat.send(message)

    strayed = [result.text for constraint, result in replies if not keeps_to(constraint, result)]
    assert not strayed, f"The server did not keep to its constraint: {strayed}"
    for shape, written in fills:
        if "grammar" in model._endpoint.dialect.notations:
            assert shape.is_free_text or written.enforced_by.endswith("grammar"), written.notes
        elif shape.constraint.json_schema:
            assert written.enforced_by.endswith("JSON Schema"), written.notes
    holes = [event for event in events if isinstance(event, HoleEnded)]
    errors = [hole.error for hole in holes if hole.error]
    assert holes
    assert all(map(MODELS_OWN.search, errors)), errors
    if reply is None:
        assert errors
        assert not shapes[-1].options, f"A choice cannot ramble: {errors}"
    else:
        assert reply.strip() or name == "guard"  # its shape allows an empty answer
    assert name != "arithmetic" or reply == "4"


def keeps_to(constraint, reply):
    """Is the reply what the constraint allows, or the start of that, if it did not end by itself?"""
    is_whole = reply.finish == "stop"
    if source := constraint.get("grammar"):
        allowed = grammar(source)
        return (
            allowed.accepts(reply.text)
            if is_whole
            else allowed.constraint.guide().takes([*reply.text.encode()])
        )
    if not constraint or "tool_choice" in constraint:
        return True
    sent = constraint.get("format") or constraint["response_format"]["json_schema"]["schema"]
    try:
        if is_whole:
            return StructureValidator(sent).is_valid(json.loads(reply.text))
        from_json(reply.text, allow_partial=True)
    except ValueError:
        return False
    return True
