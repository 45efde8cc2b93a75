"""How a request finds its journal."""

import asyncio
from itertools import count

import openai
import pytest

from tests.support.scripts import edit
from tests.support.servers import until
from tuichat import answer, caller, hole, listen, say, system, tool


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
    tries = await asyncio.gather(*(bot.reply("Buy", user="ann") for _ in range(2)), return_exceptions=True)
    assert tries.count("Paying.") == 1
    assert (await bot.reply("Buy", "Paying.", "Thanks", user="ann"), paid) == ("Paid already.", [5])


async def test_a_conversation_that_had_moved_on_keeps_its_own(served):
    bot = await served(keeper, {"secret": ["first", "second"]})
    history = await bot.talk("Hi", "Tell")
    await bot.reply("Hi")
    assert await bot.reply(*history, "Again") == "first"


@pytest.mark.parametrize(
    "field",
    [
        *("user", "safety_identifier", "prompt_cache_key"),
        *("X-Conversation-Id", "X-OpenWebUI-Chat-Id", "X-OpenWebUI-User-Id"),
    ],
)
async def test_clients_that_name_themselves_keep_theirs(served, field):
    def naming(name):
        return {"extra_headers" if field.startswith("X-") else "extra_body": {field: name}}

    bot = await served(keeper, {"secret": ["first", "second"]})
    for name in "ab":
        await bot.reply("Hi", **naming(name))
    assert [await bot.reply("Hi", "Noted.", "Tell", **naming(name)) for name in "ba"] == ["second", "first"]
    for stranger in ({}, naming("c"), naming("a") | {"user": "c"} if field != "user" else {"user": "a "}):
        assert await bot.reply("Hi", "Noted.", "Tell", **stranger) == "Noted."
        assert bot.journal == "carried-over"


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
    await until(lambda: len(bot.lines) == 2)
    with pytest.raises(openai.InternalServerError):
        await bot.reply(*history, "wait", "Turn", "fail")
    assert await bot.reply(*history, "wait", "Turn", "fail", {"role": "user", "content": "b"}) == "Turn 2"


async def test_with_keep_0_nothing_is_written_and_the_least_recently_used_is_forgotten(served, home):
    bot = await served(counter, keep=0, memory=300_000)
    old, busy = await bot.talk("old"), await bot.talk("busy")
    for number in range(12):
        await bot.reply(f"other {number} " + "x" * 5_000)
        assert await bot.reply(*busy, "b") == "2: café  busy+b\n"
    assert await bot.reply(*old, "b") == "1: café  b\n"
    assert not home.exists()


async def test_a_chat_is_not_forgotten_while_its_turn_runs(served):
    gate, heard = asyncio.Event(), []

    async def slow():
        heard.append((yield listen()))
        await gate.wait()
        yield say("Done")

    bot = await served(slow, keep=0, memory=1)
    replies = asyncio.gather(bot.reply("a"), bot.reply("b"))
    await until(lambda: len(heard) == 2)
    gate.set()
    assert await replies == ["Done", "Done"]


async def test_a_restart_between_the_question_and_the_yes_books(served):
    booked = []

    @tool(confirm=False)
    async def book(place: str) -> None:
        booked.append(place)

    async def host():
        yield listen()
        place = yield hole("place")
        yield say("Shall I book it?")
        yield listen()
        await book(place)
        yield say("Booked.")

    history = await (await served(host, {"place": "The Anchor"})).talk("A table at the Anchor")
    assert (await (await served(host)).reply(*history, "Yes"), booked) == ("Booked.", ["The Anchor"])


@pytest.mark.parametrize("lost", [["b", "Error: connection refused"], ["b", "429", "c", "Try again"]])
async def test_a_request_that_never_arrived_costs_no_variables(served, lost):
    bot = await served(counter)
    history = await bot.talk("a")
    assert await bot.reply(*history, *lost, "d") == "2: café  a+d\n"


@pytest.mark.parametrize("edited", [2, 3])
async def test_an_edit_of_an_earlier_message_or_reply_carries_over(served, edited):
    bot = await served(counter)
    history = await bot.talk("a", "b")
    history[edited] = "edited"
    assert (await bot.reply(*history, "c"), bot.journal) == ("1: café  c\n", "carried-over")


async def test_an_edit_carries_over_though_a_newer_chat_began_alike(served):
    bot = await served(counter)
    history = await bot.talk("a", "b", "c")
    await bot.talk("a")
    history[2] = "edited"
    assert (await bot.reply(*history, "d"), bot.journal) == ("1: café  d\n", "carried-over")


@pytest.mark.parametrize(("keep", "messages"), [(0, "ab"), (30, "abcde")])
async def test_a_chat_that_is_gone_is_carried_over_though_a_strangers_began_alike(served, keep, messages):
    history = await (await served(counter, keep=0)).talk(*messages)
    bot = await served(counter, keep=keep)
    await bot.talk("a")
    assert (await bot.reply(*history, "f"), bot.journal) == ("1: café  f\n", "carried-over")


COUNTER = """
    async def bot():
        count = 0
        while True:
            text = yield listen()
            count += 1
            yield say(f"#{count}")
"""


@pytest.mark.parametrize(
    ("old", "new", "reply", "journal"),
    [
        ("#", "No. ", "No. 3", "continued"),
        ("count += 1", "count += 1; yield say('So.')", "So.\n#1", "carried-over"),
        ("count += 1", "count += int(text)", "#7", "carried-over"),
    ],
)
async def test_a_chat_outlasts_an_edit_of_the_script(served, script, old, new, reply, journal):
    path = script(COUNTER)
    history = await (await served(path)).talk("a", "b")
    edit(path, old, new)
    bot = await served(path)
    assert (await bot.reply(*history, "7"), bot.journal) == (reply, journal)


async def test_a_chat_outlasts_a_parameter_that_makes_its_replay_raise(served, script):
    path = script(
        COUNTER.replace("bot()", "bot(adds: bool = False)").replace("1", "int(text) if adds else 1")
    )
    history = await (await served(path)).talk("a")
    bot = await served(path, parameters={"adds": "true"})
    assert (await bot.reply(*history, "7"), bot.journal) == ("#7", "carried-over")


async def test_two_bots_on_one_history_share_no_chat(served, script):
    history = await (await served(script(COUNTER))).talk("a", user="ann")
    other = await served(script(COUNTER, "other/bot.py"))
    assert await other.reply(*history, "b", user="ann") == "#1"


async def test_nameless_chats_that_began_alike_are_stored_apart(served):
    bot = await served(counter)
    history = await bot.talk("Hi")
    for message in ("mine", "yours", "mine"):
        assert await bot.reply(*history, message) == f"2: café  Hi+{message}\n"
    await until(lambda: len(bot.lines) == 4)
    first, mine, yours, again = (line["conversation"] for line in bot.lines)
    assert first == mine == again != yours


async def test_caller_is_the_requests_user(served):
    async def greeter():
        name = await caller()
        while True:
            yield listen()
            yield say(f"{name}, {await caller()}")

    bot = await served(greeter)
    talks = await asyncio.gather(*(bot.talk("a", "b", user=name) for name in ("ann", "bo", None)))
    assert [talk[-1] for talk in talks] == ["ann, ann", "bo, bo", "None, None"]
    assert await caller() is None
