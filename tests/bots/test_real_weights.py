"""The shipped bots on real weights."""

from datetime import datetime

import pytest

from tuichat import Chat, evaluate
from tuichat.bots.resolve import list_bots

pytestmark = pytest.mark.slow

GRANITE, SMOLLM = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
FRIDAY = {"now": lambda: datetime(2027, 1, 1, 9)}
# How many judged turns must pass: a little below what does, since rounding differs between CPUs.
FLOORS = {
    "agent": 4, "arithmetic": 1, "article": 1, "booking": 88, "chat": 5, "docs": 7, "functions": 33,
    "guard": 32, "reflect": 7, "solve": 5, "triage": 6,
}  # fmt: skip
OPTIONS = {
    "agent": {"max_tokens": 80},
    "article": {"max_tokens": 200},
    "docs": {"parameters": {"folder": "unread"}},
    "functions": {"max_tokens": 1},  # no answer is judged
    "solve": {"parameters": {"tries": 2}},
}


@pytest.fixture(autouse=True)
def needs_llama():
    pytest.importorskip("llama_cpp")


@pytest.mark.parametrize(
    "name", [bot.name for bot in list_bots() if bot.shipped and bot.name not in ("receipt", "wikipedia")]
)
async def test_most_shipped_cases_pass(name):
    options = {"temperature": 0, "max_tokens": 30} | OPTIONS.get(name, {})
    report = await evaluate(name, model=GRANITE, fresh=True, **options)
    assert report.turns_passed >= FLOORS[name], report


async def test_receipts_are_read(smolvlm_ggufs):
    report = await evaluate("receipt", model=smolvlm_ggufs, fresh=True)
    assert report.turns_passed >= 2, report  # of 8; it reads 4 at this fixture's low resolution


async def test_functions_puts_an_event_on_the_day_named():
    async with Chat("functions", GRANITE, tools=FRIDAY, approve=lambda approval: True) as chat:
        await chat.send("Put dentist in my calendar next Tuesday at 3pm")
        reply = await chat.send("What is in my calendar?")
    assert reply.lower() == "- dentist on tuesday 05 january 2027 at 15:00"


@pytest.mark.parametrize("model", [GRANITE, SMOLLM])
async def test_booking_takes_a_whole_request_that_names_today_s_weekday(model):
    async with Chat("booking", model, tools=FRIDAY) as chat:
        reply = await chat.send("Table for 2 on Friday at 8pm, name Tom")
    assert reply == "Table for 2 under the name Tom, on Friday 08 January 2027 at 20:00.\nShall I book it?"
