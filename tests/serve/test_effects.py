"""Within a conversation, an effect that the client may not know of does not run again."""

import asyncio
from contextlib import suppress

import openai
import pytest

from tests.support.servers import until
from tuichat import Chat, Denied, ToolError, hole, listen, say, tool
from tuichat.testing import ScriptedModel

ANN = {"user": "ann"}
NAMED = [ANN, {"extra_headers": {"X-Conversation-Id": "7"}}]


class Shop:
    """`pay X` pays for X. Its script catches every error that it can."""

    def __init__(self, timeout=30):
        self.paid, self.gate, self.fails = [], None, False

        @tool(confirm=False, timeout=timeout)
        async def pay(what: str) -> int:
            self.paid.append(what)
            if self.gate:
                await self.gate.wait()
            if what == "declined":
                raise ToolError("The card was declined.")
            return len(self.paid)

        async def bot():
            while True:
                words = (yield listen()).split()
                for what in words[words.index("pay") + 1 :] if "pay" in words else ():
                    try:
                        yield say(f"Receipt {await pay((yield hole('what')) if what == 'some' else what)}.")
                    except Exception as error:
                        yield say(f"Not paid. {error}")
                if self.fails and "pay" in words:
                    self.fails = False
                    raise ValueError
                yield say("OK")

        self.pay, self.bot = pay, bot


async def conflict(request):
    with pytest.raises(openai.ConflictError) as caught:
        await request
    assert caught.value.code == "effect_conflict"
    return caught.value.message


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("history", [(), ("Hi", "OK"), ("Hi", "unknown")])
async def test_a_request_that_is_sent_again_gets_the_recorded_result(served, history, name):
    shop = Shop()
    bots = [await served(shop.bot), await served(shop.bot)]
    await bots[0].reply("Hi", **name)
    tries = await asyncio.gather(*(bot.reply(*history, "pay tea", **name) for bot in bots * 3))
    assert (tries, shop.paid) == (["Receipt 1.\nOK"] * 6, ["tea"])
    bot = bots[0]
    assert await bot.reply(*history, "pay cake", **name) == "Receipt 2.\nOK"
    assert await bot.reply(*history, "pay tea", user="another") == "Receipt 3.\nOK"
    assert await bot.reply(*history, "pay tea", tries[0], "pay tea", **name) == "Receipt 4.\nOK"


@pytest.mark.parametrize("keep", [0, 30])
async def test_a_try_waits_for_the_result_of_one_that_is_running(served, keep):
    shop = Shop()
    shop.gate, bot = asyncio.Event(), await served(shop.bot, keep=keep)
    tries = asyncio.gather(*(bot.reply("pay tea", **ANN) for _ in range(2)))
    await until(lambda: len(bot.ledger.database.rows("SELECT 1 FROM requests")) == 2 and shop.paid)
    assert await bot.reply("Hi", **ANN) == "OK"
    shop.gate.set()
    assert (await tries, shop.paid) == (["Receipt 1.\nOK"] * 2, ["tea"])


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("start", [[], ["Hi", "OK"]])
@pytest.mark.parametrize(
    "kept",
    [
        [],
        ["pay tea", "Error: 500"],
        ["pay tea", ""],
        ["pay tea", "Error: 500", "Hello?", "OK"],
        ["Hello?", "OK"],
    ],
)
async def test_a_turn_that_paid_and_failed_pays_once(served, start, kept, name):
    shop = Shop()
    bot = await served(shop.bot)
    await bot.reply("Hi", **name)
    shop.fails = True
    with pytest.raises(openai.InternalServerError):
        await bot.reply(*start, "pay tea", **name)
    if "Hello?" in kept:
        await bot.reply(*start, *kept[:-1], **name)
    history = [*start, *kept, "pay tea"]
    assert (await bot.reply(*history, **name), shop.paid) == ("Receipt 1.\nOK", ["tea"])
    assert bot.journal != "carried-over"
    assert await bot.reply(*history, "Receipt 1.\nOK", "pay tea", **name) == "Receipt 2.\nOK"


async def test_an_effect_that_was_told_of_binds_no_later_chat(served):
    shop = Shop()
    bot, shop.fails = await served(shop.bot), True
    with pytest.raises(openai.InternalServerError):
        await bot.reply("pay tea", **ANN)
    assert await bot.reply("pay tea", **ANN) == "Receipt 1.\nOK"
    assert await bot.reply("Please pay tea", **ANN) == "Receipt 2.\nOK"


@pytest.mark.parametrize("seen", ["", "Rec", "Error: the proxy timed out"])
async def test_a_reply_that_was_lost_on_its_way_does_not_free_its_effect(served, seen):
    shop = Shop()
    bot = await served(shop.bot)
    await bot.reply("pay tea", **ANN)
    assert await bot.reply("pay tea", seen, "pay tea", **ANN) == "Receipt 1.\nOK"
    assert shop.paid == ["tea"]


async def test_each_of_two_like_calls_gets_its_own_result_and_a_failure_comes_again(served):
    shop = Shop()
    bot = await served(shop.bot)
    for _ in range(3):
        reply = await bot.reply("pay tea tea declined", **ANN)
        assert reply == "Receipt 1.\nReceipt 2.\nNot paid. The card was declined.\nOK"
    assert len(shop.paid) == 3


async def test_a_turn_that_is_sent_again_may_not_have_another_effect(served):
    shop = Shop()
    bot = await served(shop.bot, {"what": ["tea", "cake", "milk", "tea"]})
    await bot.reply("pay some", **ANN)
    assert "another" in await conflict(bot.reply("pay some", **ANN))
    await conflict(bot.reply("pay some", "Error", "pay some", **ANN))
    assert (await bot.reply("pay some", **ANN), shop.paid) == ("Receipt 1.\nOK", ["tea"])


@pytest.mark.parametrize("name", [{}, {"user": ""}, {"prompt_cache_key": "shared"}])
async def test_a_nameless_request_never_gets_a_recorded_result(served, name):
    shop = Shop()
    bot = await served(shop.bot)
    history = await bot.talk("pay tea", **name)
    assert "stranger" in await conflict(bot.reply("pay tea", **name))
    assert await bot.reply(*history, "pay tea", **name) == "Receipt 2.\nOK"


async def test_an_effect_whose_client_left_may_have_happened(served):
    shop = Shop()
    shop.gate, bot = asyncio.Event(), await served(shop.bot)
    request = asyncio.create_task(bot.reply("pay tea", **ANN))
    await until(lambda: shop.paid)
    request.cancel()
    for resent in (["pay tea"], ["pay tea", {"role": "user", "content": "pay tea"}], ["Do pay tea"]):
        assert "may have happened" in await conflict(bot.reply(*resent, **ANN))
    assert shop.paid == ["tea"]


async def test_an_effect_that_timed_out_has_no_result(served):
    shop = Shop(timeout=0.01)
    shop.gate, bot = asyncio.Event(), await served(shop.bot)
    assert (await bot.reply("pay tea", **ANN)).startswith("Not paid.")
    await conflict(bot.reply("pay tea", **ANN))


@pytest.mark.parametrize("read_only", [False, True])
async def test_an_effect_inside_another_tool_runs_once(served, read_only):
    shop = Shop()

    @tool(confirm=False, read_only=read_only)
    async def check_out(note: str) -> int:
        with suppress(Exception):
            return await shop.pay("tea")
        return 0

    async def till():
        note = yield listen()
        yield say(f"Receipt {await check_out(note)}.")
        if shop.fails:
            raise ValueError

    bot, shop.fails = await served(till), True
    with pytest.raises(openai.InternalServerError):
        await bot.reply("a", **ANN)
    shop.fails = False
    await conflict(bot.reply("a", "Error", "b", **ANN))
    assert (await bot.reply("a", **ANN), shop.paid) == ("Receipt 1.", ["tea"])


async def test_an_effect_that_no_record_would_hold_is_refused(served):
    shop = Shop()

    async def outer():
        message = yield listen()
        async with Chat(shop.bot, ScriptedModel({})) as inner:
            yield say(await inner.send(message))

    assert "inside a tool" in await (await served(outer)).reply("pay tea", **ANN)
    assert shop.paid == []


@pytest.mark.parametrize("texts", [["pay tea"], [], ["Hi", "unknown", "pay tea"]])
async def test_an_openings_effect_runs_once_and_does_not_bar_the_first_turns(served, texts):
    shop, tries = Shop(), []

    async def clerk():
        ticket = await shop.pay("ticket")
        tries.append(ticket)
        yield say(f"Ticket {1 // (len(tries) > 1) * ticket}.")
        yield shop.bot()

    bot = await served(clerk)
    with pytest.raises(openai.InternalServerError):
        await bot.reply(*texts, **ANN)
    assert await bot.reply(*texts, **ANN) == await bot.reply(*texts, **ANN)
    assert (set(tries), shop.paid) == ({1}, ["ticket", "tea"][: 1 + bool(texts)])


async def test_a_tool_that_needs_approval_is_refused_also_beside_a_repeat(served):
    shop = Shop()

    @tool
    def erase() -> str:
        return "Erased."

    async def eraser():
        yield listen()
        await shop.pay("tea")
        try:
            yield say(await erase())
        except Denied:
            yield say("Not allowed.")

    bot = await served(eraser)
    assert [await bot.reply("Erase", **ANN) for _ in range(2)] == ["Not allowed."] * 2


async def test_a_full_disk_gives_a_503_and_starts_no_effect_that_is_not_stored(served):
    shop = Shop()
    bot = await served(shop.bot)
    database, outcomes = bot.ledger.database, set()
    for room in range(0, 40, 2):  # in pages; it moves the point in a turn at which the disk fills
        message, before = f"pay {room:02}" + "x" * 9_000, len(shop.paid)
        database.rows(f"PRAGMA max_page_count = {database.rows('PRAGMA page_count')[0][0] + room}")
        try:
            await bot.reply(message, **ANN)
        except openai.InternalServerError as error:
            assert (error.status_code, error.code) == (503, "history_failed")
            outcomes.add(len(shop.paid) - before)
        database.rows("PRAGMA max_page_count = 1000000")
        with suppress(openai.ConflictError):
            await bot.reply(message, **ANN)
        assert len(shop.paid) == before + 1
    assert outcomes == {0, 1}


async def test_a_message_that_is_typed_again_is_its_first_request_sent_again(served):
    shop = Shop()
    bot = await served(shop.bot, {"what": ["tea", "cake"]})
    await bot.reply("Hi", **ANN)
    await bot.reply("Hi", "OK", "pay some", "Error: connection refused", "pay some", **ANN)
    await conflict(bot.reply("Hi", "OK", "pay some", **ANN))
    assert shop.paid == ["tea"]
