"""Served chats in the history: their list, their copies and their end."""

import asyncio
import json
import time
from contextlib import suppress

import openai
import pytest
from click.testing import CliRunner

from tests.support.kernel import kernel
from tests.support.servers import until
from tuichat import Chat, Denied, listen, say
from tuichat.cli.main import tuichat
from tuichat.cli.options import bot_and_conversation
from tuichat.evaluation.cases import cases_path
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.kernel import messages
from tuichat.language.events import HoleStarted, Rebuilt
from tuichat.serve.ledger import DAY
from tuichat.testing import ScriptedModel

SHOP = """
    from pathlib import Path

    @tool(confirm=False)
    def pay(drink: str) -> str:
        with Path(__file__).with_name("paid").open("a") as file:
            file.write(drink)
        return "Paid"

    async def bot():
        while True:
            text = yield listen()
            drink = yield hole("drink", choice("tea", "milk"), train=True)
            if text == "long":
                yield answer(max_tokens=1)
            if text == "fail":
                raise ValueError
            yield say(f"{await pay(drink)} for {await caller()}." if text == "buy" else drink)
"""


def listed(*arguments):
    return CliRunner().invoke(tuichat, ["history", *arguments]).output.splitlines()


def age(bot, days, title="%"):
    query = "UPDATE conversations SET updated = ? WHERE title LIKE ?"
    bot.ledger.database.rows(query, time.time() - days * DAY, title)


async def test_they_have_a_list_of_their_own_with_the_troubled_first(served, script):
    path = script(SHOP)
    bot = await served(path, {"drink": ["tea", "juice", "tea", "tea", "tea", "tea"], "answer": "One two"})
    for message in ("fail", "odd", "long", "older", "newer"):
        with suppress(openai.InternalServerError):
            await bot.reply(message)
    endings = [line.split(maxsplit=4)[-1] for line in listed("--served")]
    assert endings == ["fail  (error)", "odd  (overridden)", "long  (cut)", "newer", "older"]
    assert len(listed("--served", "OLDER")) == 1 and listed() == listed("older") == []
    assert bot_and_conversation(str(path), True, None)[1] is bot_and_conversation(None, True, None)[1] is None


async def test_a_chat_that_failed_before_its_first_message_is_listed_and_opens(served, script):
    path = script("async def bot():\n    yield say(str(1 / 0))\n    yield listen()")
    with pytest.raises(openai.InternalServerError):
        await (await served(path)).reply("Hi")
    [line] = listed("--served")
    async with kernel(script(SHOP)) as screen:
        opened = await screen.do(messages.Open(conversation=line.split()[0]))
    assert line.endswith("(error)") and "copy of the served chat" in opened.warnings[-1]


async def test_a_copy_runs_no_effect_and_leaves_the_customers_chat_as_it_was(served, script):
    path = script(SHOP)
    bot = await served(path, {"drink": "tea"})
    history = await bot.talk("buy", user="ann")
    with History() as store:
        [found] = store.search(served=True)
        before = export(store, found.id, "json")
        id = found.id
        for _ in range(2):  # and again when the copy is resumed by its own id
            options = {"resume": id, "approve": lambda question: "always", "on_event": lambda event: None}
            async with Chat(path, ScriptedModel({"drink": "tea"}), **options) as copy:
                hole = copy.all_turns[1].record_id(0)
                assert await copy.redo(copy.all_turns[1].id) == "Paid for ann."
                assert "buy" in copy.details(hole).prompt and copy.details(hole).tokens
                with pytest.raises(Denied, match="copy of a served chat"):
                    await copy.set_hole(hole, "milk")
                id = copy.id
        assert id == store.writable(found.id) != found.id
        assert export(store, found.id, "json") == before
        assert (store.search(), store.search(served=True)) == ([], [found])
        assert path.with_name("paid").read_text() == "tea"
        assert await bot.reply(*history, "more", user="ann") == "tea"
        assert len(store.read(store.writable(found.id)).turns) == 3
        store.delete(found.id)
        assert not store.has(id)


async def test_the_app_opens_a_copy_at_its_worst_turn_and_pins_a_correction(served, script):
    path = script(SHOP.replace('if text == "fail"', 'if (text, drink) == ("fail", "tea")'))
    bot = await served(path, {"drink": "tea"})
    history = await bot.talk("buy", user="ann")
    with pytest.raises(openai.InternalServerError):
        await bot.reply(*history, "fail", user="ann")
    await bot.reply(*history, "Hello?", user="ann")
    async with kernel(path) as screen:
        listing = messages.ListConversations("", served=True)
        [found] = (await screen.do(listing, messages.ConversationsListed))[-1].conversations
        opened = await screen.do(messages.Open(conversation=found.id))
        assert found.trouble == "error" and "copy of the served chat" in opened.warnings[-1]
        hole = [event for event in opened.of(Rebuilt)[-1].events if isinstance(event, HoleStarted)][-1].hole
        assert (await screen.do(messages.Inspect(hole), messages.Inspected))[-1].tokens
        turn = (await screen.do(messages.SetHole(hole, "milk"))).of(HoleStarted)[-1].hole.partition(".")[0]
        await screen.do(messages.PinTurn(turn, ("drink",), False, False))
        assert not (await screen.do(messages.Open(conversation=found.id))).of(messages.Refused)
        assert (await screen.do(messages.Delete(found.id))).of(messages.Opened)
    first, last = json.loads(cases_path(path).read_text())["turns"]
    assert (first["results"][0]["result"], last["input"], last["holes"]) == (
        "Paid",
        "fail",
        {"drink": "milk"},
    )
    assert path.with_name("paid").read_text() == "tea" and listed("--served") == []


async def test_a_copy_knows_its_caller_on_a_path_that_the_customer_never_took(served, script):
    path = script(SHOP.replace("else drink", "else str(drink == 'milk' and await caller())"))
    await (await served(path, {"drink": "tea"})).reply("Hi", user="ann")
    id = listed("--served")[0].split()[0]
    async with Chat(path, ScriptedModel({}), resume=id, on_event=lambda event: None) as copy:
        assert await copy.set_hole(copy.turns[1].record_id(0), "milk") == "ann"


async def echo():
    while True:
        yield say((yield listen()))


async def test_no_byte_of_an_old_chat_is_left(served, home):
    bot = await served(echo)
    # It misses the old copy of a row that has moved between pages, so nothing may rest on it.
    bot.ledger.database.rows("PRAGMA secure_delete = OFF")
    for number in range(10):
        await bot.reply(f"{'Gone' if number % 2 else 'Kept'} {number} " * 100)
    with History() as history:
        history.writable(history.search("gone 7", served=True)[0].id)
    age(bot, 30.1, "Gone%")
    age(bot, 29.9, "Kept%")
    assert len(listed("--served")) == 5
    deleting = asyncio.create_task(bot.ledger.delete_old(bot.log.append))
    await asyncio.sleep(0)
    deleting.cancel()
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file()).lower()
    assert b"kept 8" in stored and b"gone" not in stored


async def test_a_shorter_keep_holds_for_this_bots_earlier_chats_alone(served, script):
    mine, other = script(SHOP), await served(echo)
    await (await served(mine, {"drink": "tea"})).reply("mine")
    await other.reply("other")
    async with Chat(mine, ScriptedModel({"drink": "tea"}), history=True) as chat:
        await chat.send("own")
    age(other, 2)
    deleting = asyncio.create_task((await served(mine, keep=1)).ledger.delete_old(print))
    await asyncio.sleep(0)
    deleting.cancel()
    assert other.ledger.database.rows("SELECT title FROM conversations ORDER BY 1") == [("other",), ("own",)]


async def test_with_no_server_left_any_listing_deletes_old_chats(served):
    bot = await served(echo)
    await bot.reply("Forgotten")
    age(bot, 34)
    assert listed() == [] and b"Forgotten" not in bot.ledger.database.path.read_bytes()


async def test_a_chat_that_is_deleted_during_a_turn_stays_deleted(served):
    gate = asyncio.Event()

    async def slow():
        text = yield listen()
        await gate.wait()
        yield say(text)

    bot = await served(slow)
    request = asyncio.create_task(bot.reply("Private"))
    await until(lambda: listed("--served"))
    listed("--delete", listed("--served")[0].split()[0])
    gate.set()
    with pytest.raises(openai.InternalServerError):
        await request
    assert "has been deleted" in bot.log[-1] and b"Private" not in bot.ledger.database.path.read_bytes()
