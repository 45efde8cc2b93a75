"""A spent budget cuts whole text and says so. It never makes a value up, unless the hole asks for that."""

import json
from dataclasses import dataclass

import pytest

from tests.support.templates import TEMPLATES
from tuichat import Chat, ConstraintError, answer, choice, hole, listen, regex, sentences
from tuichat.testing import ScriptedModel


@dataclass
class Invoice:
    items: list[int]
    total: int
    paid: bool


INVOICE = json.dumps({"items": list(range(400)), "total": 1250, "paid": False})


async def last_of(step, text, defaults=None, **model):
    async def bot():
        yield listen()
        yield step()

    async with Chat(bot, ScriptedModel({"x": text, "answer": text}, **model), **defaults or {}) as chat:
        await chat.send("Go")
        return chat.last


async def test_a_long_record_fits_the_default_budget():
    last = await last_of(lambda: hole("x", Invoice), INVOICE)
    assert (last.holes["x"], last.cut) == (Invoice(list(range(400)), 1250, False), False)


@pytest.mark.parametrize("defaults", [{}, {"on_limit": "cut"}])
@pytest.mark.parametrize(
    ("shape", "text", "budget"),
    [
        (Invoice, INVOICE, 100),
        (int, "123456", 3),
        (choice("no", "no way"), "no way", 1),
        (regex(r"\d{6}"), "123456", 3),
        (sentences(1, 2), "One two three four.", 2),
    ],
    ids=["record", "number", "choice", "regex", "sentences"],
)
async def test_an_unfinished_value_raises(shape, text, budget, defaults):
    with pytest.raises(ConstraintError, match=f"not finished in {budget} tokens"):
        await last_of(lambda: hole("x", shape), text, defaults | {"max_tokens": budget})


async def test_a_hole_can_ask_for_an_ending():
    last = await last_of(lambda: hole("x", Invoice, max_tokens=100, on_limit="cut"), INVOICE)
    assert (last.holes["x"].items[:3], last.cut) == ([0, 1, 2], True)


@pytest.mark.parametrize(("shape", "value"), [(str, "One two. Three"), (sentences(1, 2), "One two.")])
async def test_text_is_cut_where_it_is_whole(shape, value):
    last = await last_of(lambda: hole("x", shape, max_tokens=4), "One two. Three four five.")
    assert (last.holes["x"], last.cut) == (value, True)


async def test_a_cut_thought_is_told():
    last = await last_of(
        answer, "Hi", {"think": 20}, template=TEMPLATES["opens a thought"], thought="on " * 30
    )
    assert (last.holes["answer"], last.cut) == ("Hi", True)
