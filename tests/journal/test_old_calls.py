"""A tool call that format 1 recorded is found again, though its arguments are now written otherwise."""

from dataclasses import replace
from decimal import Decimal

import pytest

from tuichat import Chat, Denied, listen, say, tool
from tuichat.testing import ScriptedModel


@tool
def pay(amount: Decimal, tags: set[str]) -> str:
    return "paid"


async def bot():
    yield listen()
    receipt = await pay(Decimal("2.50"), {"a", "b", "c"})
    yield listen()
    yield say(receipt)


async def resumed_with(arguments):
    async with Chat(bot, model=ScriptedModel({}), approve=lambda approval: True) as chat:
        await chat.send("Pay")
    opening, turn = chat.turns
    old = replace(turn, setup=None, records=[replace(turn.records[0], arguments=arguments)])
    async with Chat(bot, model=ScriptedModel({}), past=[opening, old]) as chat:
        return await chat.send("And?")


@pytest.mark.parametrize("tags", ["cab", "bca"])
async def test_a_set_in_any_order_and_a_decimal_through_a_float(tags):
    assert await resumed_with({"amount": "2.5", "tags": list(tags)}) == "paid"


async def test_other_arguments_are_another_call():
    with pytest.raises(Denied, match="has no record"):
        await resumed_with({"amount": "25", "tags": list("abc")})
