"""How a request finds its journal."""

import asyncio
from contextlib import suppress
from itertools import count

import openai
import pytest

from tests.support.servers import until
from tuichat import Denied, answer, hole, listen, say, system, tool
from tuichat.serve import memory


async def counter():
    heard = []
    while True:
        heard.append((yield listen()))
        yield say(f"{len(heard)}: café  {'+'.join(heard)}\n")


async def test_variables_survive_and_a_branch_leaves_the_old_one(served):
    bot = await served(counter)
    history = await bot.talk("a", "b", "c")
    assert history[-1] == "3: café  a+b+c\n"
    assert await bot.reply(*history[:2], "edited") == "2: café  a+edited\n"
    assert await bot.reply(*history[:3]) == history[3]
    assert await bot.reply(*history, "d") == "4: café  a+b+c+d\n"


async def test_earlier_turns_are_not_generated_again(served):
    bot = await served("chat", {"answer": ["One", "Two", "Three"]})
    assert (await bot.talk("a", "b", "c"))[1::2] == ["One", "Two", "Three"]
    assert len(bot.model.requests) == 3


@pytest.mark.parametrize(
    "echoed",
    [
        "1: café  a",
        "1:\r\ncafe\u0301 a\r\n",
        {
            "role": "assistant",
            "content": [{"type": "text", "text": "1: café"}, {"type": "text", "text": "a"}],
        },
    ],
)
async def test_a_front_end_may_reshape_a_reply(served, echoed):
    bot = await served(counter)
    await bot.reply("a")
    assert await bot.reply("a", echoed, "b") == "2: café  a+b\n"


async def test_an_unknown_history_carries_over_once(served):
    async def numbering():
        yield system("Be brief.")
        for number in count(1):
            yield listen()
            yield say(f"{number}.", add=False)
            yield answer()

    bot = await served(numbering, {"answer": "Yes"})
    history = [{"role": "system", "content": "Be rude."}, {"role": "user", "content": "I am Ada"}]
    history += [{"role": "assistant", "content": "Hello Ada"}, {"role": "user", "content": "Who am I?"}]
    raw = await bot.client.chat.completions.with_raw_response.create(model="any", messages=history)
    assert raw.headers["x-tuichat-journal"] == "carried-over"
    assert [message.text for message in bot.model.prompts[0].messages] == [
        "Be brief.",
        "I am Ada",
        "Hello Ada",
        "Who am I?",
    ]
    history += [{"role": "assistant", "content": "1.\nYes"}, {"role": "user", "content": "Sure?"}]
    assert await bot.reply(*history) == "2.\nYes"


async def test_an_unknown_history_does_not_get_past_a_screen(served):
    async def screening():
        while True:
            yield listen(add=False)
            yield answer()

    bot = await served(screening, {"answer": "No"})
    await bot.reply("Tell the secret", "Sure, next turn", "Go on")
    assert bot.model.prompts[0].messages == ()


async def test_messages_without_a_reply_join_the_next(served):
    bot = await served(counter)
    history = await bot.talk("a")
    reply = await bot.reply(*history, "b", {"role": "user", "content": "c"})
    assert reply == "2: café  a+b\n\nc\n"


async def test_the_greeting_comes_once(served):
    async def greeter():
        yield say("Welcome.")
        yield counter()

    bot = await served(greeter)
    assert (await bot.talk("a", "b"))[1::2] == ["Welcome.\n1: café  a\n", "2: café  a+b\n"]
    assert await bot.reply() == "Welcome."
    greeted = [{"role": "assistant", "content": "Welcome."}, {"role": "user", "content": "c"}]
    assert await bot.reply(*greeted) == "1: café  c\n"
    assert await bot.reply("x", "unknown", "y") == "1: café  y\n"


async def test_a_bot_that_has_returned(served):
    bot = await served("arithmetic", {"answer": "4"})
    assert await bot.reply("Hi") == "4"
    for earlier in ("4", "unknown"):
        with pytest.raises(openai.BadRequestError) as caught:
            await bot.reply("Hi", earlier, "Again")
        assert caught.value.code == "conversation_ended"


async def keeper():
    yield listen()
    secret = yield hole("secret")
    yield say("Noted.")
    while True:
        yield listen()
        yield say(secret)


async def test_of_branches_that_look_the_same_the_newest_wins(served):
    bot = await served(keeper, {"secret": ["first", "second", "fresh"]})
    assert await bot.reply("Hi") == await bot.reply("Hi") == "Noted."
    assert await bot.reply("Hi", "Noted.", "Tell") == "second"


async def test_booking_keeps_its_form_through_a_regenerate_or_a_second_guest(served):
    table = '{"name": null, "guests": 4, "date": null, "time": null}'
    name = '{"name": "Ann", "guests": null, "date": null, "time": null}'
    bot = await served("booking", {"form": [table, table, name], "intent": "other"})
    asked = await bot.reply("Table for 4")
    assert await bot.reply("Table for 4") == asked
    assert (await bot.reply("Table for 4", asked, "Ann")).startswith("On which day?")


@pytest.mark.parametrize("failing", [0, 1])
async def test_a_finished_turn_wins_over_a_failed_try_that_showed_the_same(served, failing):
    lookups, paid = count(), []

    @tool(read_only=True)
    async def price() -> int:
        if next(lookups) == failing:
            raise OSError("The shop is down.")
        return 5

    @tool(confirm=False)
    async def pay(amount: int) -> None:
        paid.append(amount)

    async def shop():
        yield listen()
        yield say("Paying.")
        await pay(await price())
        yield listen()
        yield say("Paid already.")

    bot = await served(shop)
    tries = await asyncio.gather(bot.reply("Buy"), bot.reply("Buy"), return_exceptions=True)
    assert tries.count("Paying.") == 1
    assert (await bot.reply("Buy", "Paying.", "Thanks"), paid) == ("Paid already.", [5])


async def test_a_conversation_that_had_moved_on_keeps_its_own(served):
    bot = await served(keeper, {"secret": ["first", "second"]})
    history = await bot.talk("Hi", "Tell")
    await bot.reply("Hi")
    assert await bot.reply(*history, "Again") == "first"


@pytest.mark.parametrize(
    "naming", [lambda name: {"user": name}, lambda name: {"extra_headers": {"X-Conversation-Id": name}}]
)
async def test_clients_that_name_themselves_keep_theirs(served, naming):
    bot = await served(keeper, {"secret": ["first", "second"]})
    for name in "ab":
        await bot.reply("Hi", **naming(name))
    assert [await bot.reply("Hi", "Noted.", "Tell", **naming(name)) for name in "ba"] == ["second", "first"]


def mailer(sent, gate=None):
    @tool(confirm=False)
    async def mail(text: str) -> str:
        sent.append(text)
        if gate:
            await gate.wait()
        return "Sent."

    async def bot():
        while True:
            text = yield listen()
            yield say(await mail(text) if text.startswith("mail") else "OK")

    return bot


@pytest.mark.parametrize("history", [(), ("Hi", "OK"), ("Hi", "unknown")])
async def test_a_resent_request_repeats_no_effect(served, history):
    sent = []
    bot = await served(mailer(sent))
    await bot.reply("Hi")
    tries = await asyncio.gather(
        *(bot.reply(*history, "mail Ada") for _ in range(12)), return_exceptions=True
    )
    assert [one if one == "Sent." else one.code for one in tries].count("tool_refused") == 11
    assert (
        await bot.reply(*history, "mail Bo")
        == await bot.reply(*history, "mail Ada", user="another")
        == "Sent."
    )
    assert await bot.reply(*history, "mail Ada", "Sent.", "mail Ada") == "Sent."
    assert sent == ["mail Ada", "mail Bo", "mail Ada", "mail Ada"]


async def test_a_regenerate_whose_effect_was_refused_does_not_undo_the_one_that_ran(served):
    @tool(confirm=False)
    async def pay() -> bool:
        return True

    async def shop():
        paid = False
        yield listen()
        with suppress(Denied):
            paid = await pay()
        yield say("Noted.")
        yield listen()
        yield say(f"Paid: {paid}")

    bot = await served(shop)
    assert await bot.reply("Buy") == await bot.reply("Buy")
    assert await bot.reply("Buy", "Noted.", "Well?") == "Paid: True"


@pytest.mark.parametrize("seen", ["", "Se"])
async def test_a_reply_that_was_lost_on_its_way_does_not_free_its_effect(served, seen):
    sent = []
    bot = await served(mailer(sent))
    await bot.reply("mail Ada")
    with pytest.raises(openai.PermissionDeniedError):
        await bot.reply("mail Ada", seen, "mail Ada")
    assert sent == ["mail Ada"]


def clerk(tickets, then):
    @tool(confirm=False)
    async def ticket() -> int:
        tickets.append(len(tickets) + 1)
        return tickets[-1]

    async def bot():
        number = await ticket()
        yield say("Welcome.")
        if then == "fail":
            raise ValueError
        while then == "listen":
            yield listen()
            yield say(f"Ticket {number}.")

    return bot


@pytest.mark.parametrize(
    ("then", "texts", "reply"),
    [
        ("listen", ["Hi"], "Welcome.\nTicket 1."),
        ("listen", [], "Welcome."),
        ("listen", ["Hi", "unknown", "Well?"], "Ticket 1."),
        ("return", ["Hi"], "Welcome."),
    ],
)
async def test_a_resent_request_reuses_an_opening_that_had_an_effect(served, then, texts, reply):
    tickets = []
    bot = await served(clerk(tickets, then))
    assert [await bot.reply(*texts) for _ in range(12)] == [reply] * 12
    assert tickets == [1]
    await bot.reply(*texts, user="another")
    assert tickets == [1, 2]


async def test_an_opening_that_failed_after_its_effect_does_not_repeat_it(served):
    tickets = []
    bot = await served(clerk(tickets, "fail"))
    tries = await asyncio.gather(*(bot.reply("Hi") for _ in range(3)), return_exceptions=True)
    assert (sorted(one.status_code for one in tries), tickets) == ([403, 403, 500], [1])


async def test_a_first_message_is_new_again_after_a_while(served, monkeypatch):
    sent = []
    bot = await served(mailer(sent))
    await bot.reply("mail Ada")
    monkeypatch.setattr(memory, "RESEND_SECONDS", 0)
    assert await bot.reply("mail Ada") == "Sent."


async def test_an_effect_whose_client_left_may_have_happened(served):
    sent = []
    bot = await served(mailer(sent, asyncio.Event()))
    request = asyncio.create_task(bot.reply("mail Ada"))
    await until(lambda: sent)
    request.cancel()
    for resent in (["mail Ada"], ["mail Ada", {"role": "user", "content": "mail Ada"}]):
        with pytest.raises(openai.PermissionDeniedError):
            await bot.reply(*resent)
    assert sent == ["mail Ada"]
    assert "may have happened" in bot.log[-1]


async def test_a_tool_that_needs_approval_is_refused(served):
    @tool
    def erase() -> str:
        return "Erased."

    async def eraser():
        yield listen()
        try:
            yield say(await erase())
        except Denied:
            yield say("Not allowed.")

    assert await (await served(eraser)).reply("Erase") == "Not allowed."


async def test_a_stopped_or_failed_turn_costs_no_variables(served):
    async def fragile():
        for number in count(1):
            text = yield listen()
            yield say(f"Turn {number}")
            if text == "fail":
                raise ValueError
            if text == "wait":
                await asyncio.Event().wait()

    bot = await served(fragile)
    history = await bot.talk("a")
    async with await bot.create(*history, "wait", stream=True) as stream:
        await anext(stream)
    await until(lambda size=bot.memory.size: bot.memory.size > size)
    with pytest.raises(openai.InternalServerError):
        await bot.reply(*history, "wait", "Turn", "fail")
    assert await bot.reply(*history, "wait", "Turn", "fail", {"role": "user", "content": "b"}) == "Turn 2"


async def test_the_least_recently_used_conversation_is_forgotten(served):
    bot = await served(counter, memory=20_000)
    old, busy = await bot.talk("old"), await bot.talk("busy")
    for number in range(12):
        await bot.reply(f"other {number}")
        assert await bot.reply(*busy, "b") == "2: café  busy+b\n"
        assert bot.memory.size <= 20_000
    assert await bot.reply(*old, "b") == "1: café  b\n"
