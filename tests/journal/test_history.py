import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.scripts import edit
from tuichat import Chat, ConstraintError, HistoryError, ScriptError, answer, listen
from tuichat.journal import locks
from tuichat.journal.database import Database
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.language.events import HoleStarted
from tuichat.testing import ScriptedModel

BOT = """
    @tool(confirm=False)
    def log(text: str) -> int:
        return len(text)

    async def bot(step: int = 1):
        count = 0
        while True:
            text = yield listen()
            count += step
            if text.startswith("log"):
                await log(text)
            yield hole("thought")
            yield say(f"#{count}")
"""


@pytest.fixture
def model():
    return ScriptedModel({"thought": ["private"]})


async def saved(path, model, *messages, **options):
    async with Chat(path, model, history=True, **options) as chat:
        for message in messages:
            await chat.send(message)
        return chat.id


async def test_the_library_saves_nothing_unless_asked(script, model, home):
    async with Chat(script(BOT), model) as chat:
        await chat.send("a")
    assert not home.exists()


async def test_resume_restores_variables_options_parameters_and_the_inspector(script, model, events, home):
    path = script(BOT)
    options = {"parameters": {"step": "10"}, "temperature": 0.25, "inspect": True, "on_event": events.append}
    id = await saved(path, model, "é\x00🦉", "log it", **options)
    passes = model.forward_passes
    async with Chat(path, model, resume=id[:6]) as chat:
        assert model.forward_passes == passes
        details = chat.details(events.of(HoleStarted)[0].hole)
        assert "🦉" in details.prompt and details.tokens[0].text == "private"
        assert await chat.send("c") == "#30"
    assert model.requests[-1].sampling.temperature == 0.25
    assert [file for file in (home, *home.rglob("*")) if file.stat().st_mode & 0o077] == []


async def test_resume_offers_the_stored_script_when_the_file_is_broken_or_gone(script, model):
    path = script(BOT)
    id = await saved(path, model, "a")
    for spoil in (lambda: edit(path, "count += step", "count += missing"), path.unlink):
        spoil()
        with pytest.raises(ScriptError):
            await saved(path, model, resume=id)
        async with Chat(path, model, resume=id, approve=lambda ask: ask.kind == "stored_script") as chat:
            assert await chat.redo() == "#1"


async def test_one_writer_for_each_conversation(script, model, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 0)
    path = script(BOT)
    async with Chat(path, model, history=True) as chat:
        await chat.send("mine")
        await saved(path, model, "another")
        with pytest.raises(HistoryError, match=r"open in another tuichat \(process \d+"):
            await saved(path, model, resume=chat.id)
        with History() as history, pytest.raises(HistoryError, match="open in another"):
            history.delete(chat.id)
    await saved(path, model, "free now", resume=chat.id)


async def test_search_rename_export_and_delete(script, model, home):
    path = script(BOT)
    owls = await saved(path, model, "Die Straße\nof ÉCOLE owls", "100% \x1b[2J")
    bats = await saved(path, model, "bats")
    await saved(path, model)
    with History() as history:

        def found(query):
            return [row.id for row in history.search(query)]

        assert (found(""), found("école STRASSE"), found("%"), found("'; --")) == (
            [bats, owls],
            [owls],
            [owls],
            [],
        )
        assert history.latest(path) == bats
        history.rename(owls, "Night  birds")
        assert found("night") == [owls]
        markdown = export(history, owls, "markdown")
        assert markdown.startswith("# Night birds\n\n## You\n\nDie Straße\nof ÉCOLE owls\n\n## bot\n\n#1")
        assert "private" not in markdown and "\x1b" not in markdown
        assert json.loads(export(history, owls, "json"))["turns"][1]["records"][0]["text"] == "private"
        history.delete(owls)
        assert found("") == [bats]
    assert b"owls" not in (home / "history.sqlite3").read_bytes()


@pytest.mark.parametrize("damage", ["newer", "garbage"])
def test_a_newer_or_damaged_store_is_refused_untouched(home, damage):
    Database().close()
    store = home / "history.sqlite3"
    if damage == "newer":
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("PRAGMA user_version = 99")
    else:
        store.write_bytes(b"not a database" * 100)
    before = store.read_bytes()
    with pytest.raises(HistoryError, match="has format 99" if damage == "newer" else "Move the file away"):
        History()
    assert store.read_bytes() == before


@pytest.mark.parametrize("room", [0, 12, 24, 36])
async def test_a_full_disk_gives_a_clear_error_and_spoils_nothing(script, model, room):
    """`room`, in pages, moves the point in a turn at which the disk fills."""
    path, logged = script(BOT), []
    options = {"tools": {"log": lambda text: logged.append(text) or 0}, "approve": lambda ask: True}
    async with Chat(path, model, history=True, **options) as chat:
        await chat.send("a")
        database = chat._journal.writer._database
        [(pages,)] = database.rows("PRAGMA page_count")
        database.rows(f"PRAGMA max_page_count = {pages + room}")
        with pytest.raises(HistoryError, match="disk is full"):
            for number in range(5):
                await chat.send(f"log {number} " + "x" * 12_000)
        finished = sum(turn.status == "done" for turn in chat.turns)
        database.rows("PRAGMA max_page_count = 1000000")
        assert await chat.send("b") == f"#{finished}"
    with History() as history:
        assert len(
            [effect for turn in history.read(chat.id).turns.values() for effect in turn.effects]
        ) == len(logged)
    async with Chat(path, model, resume=chat.id) as resumed:
        assert await resumed.send("c") == f"#{finished + 1}"


async def test_format_1_opens_whole(script, model, home):
    home.mkdir()
    with closing(sqlite3.connect(home / "history.sqlite3")) as connection:
        connection.executescript((Path(__file__).parent / "format-1.sql").read_text())
    with History() as history:
        [listing] = history.search("owls")
    async with Chat(script(BOT), model, resume=listing.id) as chat:
        assert [(turn.message, turn.reply) for turn in chat.turns[1:]] == [("owls", "#2"), ("log it", "#4")]
        assert chat.details(chat.turns[1].record_id(0)).tokens[0].text == "private"
        assert await chat.send("more") == "#6"


async def test_a_hole_that_failed_keeps_its_prompt_and_tokens_for_the_inspector():
    async def bot():
        yield listen()
        yield answer(max_tokens=2, on_limit="raise")

    model = ScriptedModel({"answer": "One two three four"})
    async with Chat(bot, model, history=True, inspect=True) as chat:
        with pytest.raises(ConstraintError):
            await chat.send("Count")
        details = chat.details(chat.turns[-1].record_id(0))
    assert "Count" in details.prompt
    assert [token.text for token in details.tokens] == ["One", " two"]
