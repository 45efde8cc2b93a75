import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.scripts import edit
from tuichat import Chat, HistoryError, answer, hole, listen, say, system, tool
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.journal.records import SayRecord
from tuichat.journal.store import Store
from tuichat.language.events import Shown
from tuichat.runtime import turn as turn_module
from tuichat.testing import ScriptedModel


def stored_turns(id):
    """As another process would find them now."""
    with History() as history:
        journal = history.read(id)
    return journal.path(journal.head)


async def test_each_turn_records_its_script_helpers_grammars_model_and_options(script):
    helper = script("WORD = 'old'", "helper.py")
    helper.with_name("word.gbnf").write_text('root ::= "x"')
    path = script("""
        from pathlib import Path
        from helper import WORD
        async def bot(size: int = 1):
            while True:
                yield listen()
                yield say(WORD + (yield hole("term", grammar(Path("word.gbnf")))))
    """)
    model = ScriptedModel({"term": "x"})
    async with Chat(path, model, history=True, temperature=0.1, parameters={"size": "2"}) as chat:
        await chat.send("a")
        edit(helper, "old", "new")
        await chat.reload()
        await chat.send("b")
    for file in path.parent.iterdir():
        file.unlink()
    async with Chat(path, model, resume=chat.id, temperature=0.9, approve=lambda question: True) as chat:
        assert await chat.send("c") == "newx"
    with History() as history:
        document = json.loads(export(history, chat.id, "json"))
    setups = [document["setups"][turn["setup"]] for turn in document["turns"][1:]]
    assert ["old" in setup["files"][str(helper)] for setup in setups] == [True, False, False]
    assert [setup["options"]["temperature"] for setup in setups] == [0.1, 0.1, 0.9]
    assert all(len(setup["files"]) == 3 and setup["parameters"] == {"size": 2} for setup in setups)
    assert document["turns"][1]["records"][0]["model"] == "scripted"


async def test_a_record_of_another_branch_is_stored_and_is_not_the_scripts_own():
    async def bot():
        yield listen()
        yield say("own")
        yield listen()

    async with Chat(bot, ScriptedModel({})) as chat:
        await chat.send("a")
        past = [chat.turns[0], replace(chat.turns[1], records=[SayRecord("own", True, branch=(0, 2))])]
    async with Chat(bot, ScriptedModel({}), past=past, history=True, on_event=print) as chat:
        assert "say(...) has no record" in chat.turns[-1].carried_over
    assert stored_turns(chat.id)[1].records[0].branch == (0, 2)


async def test_an_answer_with_no_listen_is_kept_and_a_bare_greeting_is_not():
    async def poet():
        yield answer()

    async def greeter():
        yield say("Hello")
        yield listen()

    for bot in (poet, greeter):
        async with Chat(bot, ScriptedModel({"answer": "A poem"}), history=True):
            pass
    with History() as history:
        assert [found.title for found in history.search()] == ["A poem"]


async def test_all_that_was_shown_is_saved_before_a_slow_tool_starts():
    seen = []

    @tool(read_only=True)
    async def slow() -> None:
        with History() as history:
            seen.extend([stored_turns(chat.id)[-1].reply, len(history.search("two three"))])

    async def bot():
        yield listen()
        yield answer()
        await slow()
        yield say("three")
        await slow()

    async with Chat(bot, ScriptedModel({"answer": "one two"}), history=True) as chat:
        await chat.send("a")
    assert seen == ["one two", 0, "one two\nthree", 1]
    assert stored_turns(chat.id)[-1].reply == "one two\nthree"


async def test_a_stream_is_saved_while_it_runs(monkeypatch):
    async def bot():
        yield listen()
        yield answer()

    monkeypatch.setattr(turn_module, "SAVE_SECONDS", 0)
    shown = asyncio.Event()
    model = ScriptedModel({"answer": "slow " * 500}, delay=0.02)
    async with Chat(
        bot, model, history=True, on_event=lambda e: isinstance(e, Shown) and shown.set()
    ) as chat:
        turn = asyncio.create_task(chat.send("a"))
        await shown.wait()
        await asyncio.sleep(0.001)
        assert stored_turns(chat.id)[-1].reply.startswith("slow") and not turn.done()
        turn.cancel()
        await asyncio.wait([turn])


async def test_what_a_turn_writes_grows_linearly_with_its_effects_and_its_reply():
    effect = tool(lambda number: None, name="effect", confirm=False)

    async def bot():
        while True:
            for number in range(int((yield listen()))):
                await effect(number)
                yield say("x" * 100)

    written = []
    async with Chat(bot, ScriptedModel({}), history=True) as chat:
        connection = chat._journal.writer._database._connection
        connection.execute("PRAGMA synchronous = OFF")
        for count in ("25", "100"):
            statements = []
            connection.set_trace_callback(statements.append)
            await chat.send(count)
            written.append(sum(map(len, statements)))
    assert written[1] < 4.2 * written[0]


async def test_prompts_share_their_prefixes_across_resumes_and_come_back_exact(home):
    async def bot():
        yield system("é\0🦉" * 500)
        while True:
            yield listen()
            yield hole("thought")

    id, prompts, model = None, [], ScriptedModel({"thought": "hm"})
    for number in range(12):
        async with Chat(bot, model, history=True, resume=id) as chat:
            await chat.send(str(number) * 300)
            id, prompts = chat.id, [*prompts, chat.last.prompt]
            assert [chat.details(turn.record_id(0)).prompt for turn in chat.turns[1:]] == prompts
    with closing(sqlite3.connect(home / "history.sqlite3")) as connection:
        blocks = "".join(text for (text,) in connection.execute("SELECT text FROM prompts"))
        [(tails,)] = connection.execute("SELECT sum(length(body)) FROM details")
    assert len(blocks) + tails < 1.5 * len(prompts[-1])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE turns SET body = '{'",
        "UPDATE turns SET body = 7",
        """UPDATE turns SET body = '{"parent": 1}'""",
        "UPDATE turns SET body = json_set(body, '$.parent', id)",
        "DELETE FROM turns WHERE position = 1",
        "UPDATE records SET body = '[]'",
        "UPDATE records SET turn = 'gone'",
        "UPDATE conversations SET head = 'gone'",
        "UPDATE conversations SET approved = '5', updated = 'never', title = x'41'",
        "UPDATE blobs SET body = 'null'",
        "DELETE FROM blobs",
        "UPDATE details SET body = x'00'",
        "UPDATE details SET prefix = x'00'",
    ],
)
async def test_a_damaged_row_gives_one_clear_line_and_can_be_deleted(home, damage):
    async def bot():
        yield listen()
        yield hole("thought")

    async with Chat(bot, ScriptedModel({"thought": "hm"}), history=True) as chat:
        await chat.send("a")
        key = chat.turns[-1].records[0].details
    with closing(sqlite3.connect(home / "history.sqlite3")) as connection, connection:
        connection.execute(damage)
    with History() as history:
        with pytest.raises(
            HistoryError, match=rf"\AConversation {chat.id} is damaged.*--delete {chat.id}.*\Z"
        ):
            history.read(chat.id)
            Store(history._database, chat.id).details(key)
        [found] = history.search("a")
        assert isinstance(found.title, str) and isinstance(found.updated, float)
        history.delete(chat.id)
        assert history.search() == []
