import json
import os
import signal
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from tuichat import Chat, Denied, HistoryError
from tuichat.journal.database import FORMAT_VERSION, Database
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.testing import ScriptedModel

FORMAT_1 = (Path(__file__).parent / "format-1-branches.sql").read_text()
FORMAT_2 = (Path(__file__).parent / "format-2.sql").read_text()


@pytest.fixture
def store(home):
    home.mkdir()
    sql(home / "history.sqlite3", FORMAT_1)
    return home / "history.sqlite3"


def sql(path, statements):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statements)


def rows(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.iterdump(), *connection.execute("PRAGMA user_version")]


def holds(new, old):
    """Is every value of `old` in `new`, in its place?"""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


async def test_format_1_keeps_every_value_and_goes_on(store, events):
    [(id, head, setup)] = rows(store, "SELECT id, head, setup FROM conversations")
    turns = [json.loads(body) for (body,) in rows(store, "SELECT body FROM turns ORDER BY position")]
    details = {
        key: json.loads(zlib.decompress(body)) for _, key, body in rows(store, "SELECT * FROM details")
    }
    turns[-1]["status"] = "stopped"  # it was killed
    with History() as history:
        assert holds(
            json.loads(export(history, id, "json")), {**json.loads(setup), "head": head, "turns": turns}
        )
    questions = []

    def approve(question):
        questions.append(question)
        return question.kind == "stored_script"

    model = ScriptedModel({"topic": "moths"})
    async with Chat("bot.py", model, resume=id, approve=approve, on_event=events.append) as chat:
        for turn in turns:
            for index, record in enumerate(turn["records"]):
                if record["kind"] == "hole":
                    found, stored = chat.details(f"{turn['id']}.{index}"), details[record["details"]]
                    assert (found.prompt, len(found.tokens)) == (stored["prompt"], len(stored["tokens"]))
        assert await chat.send("more") == "#25"
        with pytest.raises(Denied, match="may have happened"):
            await chat.send("pay hang")
        await chat.switch(turns[1]["id"])
        assert await chat.send("on the other branch") == "#2"
    assert events.warnings == [] and [question.kind for question in questions] == ["stored_script", "tool"]


async def test_format_2_keeps_every_row_and_goes_on(store, events):
    store.unlink()
    sql(store, FORMAT_2)
    tables = [name for (name,) in rows(store, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    before = {table: rows(store, f"SELECT * FROM {table}") for table in tables}
    with History() as history:
        [listing] = history.search("uno")
        assert history.search(served=True) == []
    for table, old in before.items():
        assert [row[: len(old[0])] for row in rows(store, f"SELECT * FROM {table}")] == old
    options = {"approve": lambda question: question.kind == "stored_script", "on_event": events.append}
    async with Chat("bot.py", ScriptedModel({"topic": "moths"}), resume=listing.id, **options) as chat:
        details = chat.details(chat.turns[1].record_id(0))
        assert (details.prompt.count("Count."), details.tokens[0].text.strip()) == (90, "owls")
        assert await chat.send("more") == "#6"
        with pytest.raises(Denied, match="may have happened"):
            await chat.send("pay hang")
    assert events.warnings == []


@pytest.mark.parametrize("old", [FORMAT_1, FORMAT_2], ids=["1", "2"])
def test_a_migrated_store_has_the_tables_of_a_new_one(store, old):
    def columns():
        Database().close()
        query = "SELECT t.name, c.* FROM sqlite_master t LEFT JOIN pragma_table_info(t.name) c ORDER BY 1, 2"
        return rows(store, query)

    store.unlink()
    sql(store, old)
    migrated = columns()
    store.unlink()
    assert columns() == migrated


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_statement_of_the_migration_loses_nothing(store):
    before, connect = dump(store), sqlite3.connect

    def migrate_until(statement):
        seen = []

        def count(text):
            seen.append(text)
            if len(seen) == statement:
                os.kill(os.getpid(), signal.SIGKILL)

        def traced(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.execute(
                "PRAGMA cache_size = 1"
            )  # so that changed pages reach the file before the commit
            connection.set_trace_callback(count)
            return connection

        sqlite3.connect = traced
        Database()

    states = []
    for statement in range(1, 500):
        if not (child := os.fork()):
            try:
                migrate_until(statement)
            finally:
                os._exit(0)
        was_killed = os.waitpid(child, 0)[1] == signal.SIGKILL
        states.append(dump(store))
        if not was_killed or states[-1] != before:
            break
    assert len(states) > 30 and states[-1][-1] == (FORMAT_VERSION,)
    with History() as history:
        assert len(history.read(history.search()[0].id).turns) == 7


@pytest.mark.parametrize(
    "damage", ["turns SET body = '{' WHERE position = 3", "conversations SET setup = x'ff00'"]
)
def test_a_damaged_conversation_does_not_stop_the_migration_of_others(store, damage):
    [(damaged,)] = rows(store, "SELECT id FROM conversations")
    sql(store, f"UPDATE {damage}; UPDATE turns SET position = position + 100;")
    other = (Path(__file__).parent / "format-1.sql").read_text()
    sql(store, other.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS"))
    with History() as history:
        assert len(history.read("1d1f352f6b").turns) == 3
        with pytest.raises(HistoryError, match="is damaged"):
            history.read(damaged)


def test_an_older_tuichat_that_is_still_running_cannot_write(store):
    Database().close()
    with pytest.raises(sqlite3.OperationalError, match="columns"):
        sql(store, "INSERT INTO conversations VALUES ('a', 'bot', NULL, 0, NULL, '{}')")
