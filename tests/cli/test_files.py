"""`-f` on `run` and `gen`, and the rest of what `gen` takes."""

import json
import os
from pathlib import Path

import pytest

from tests.cli.test_commands import run
from tests.support.files import flag, pdf, saved
from tuichat import image
from tuichat.language.attachments import TEXT_LIMIT
from tuichat.models import pool
from tuichat.testing import ScriptedModel

ATTACHED = "Attached file: a b.py\n```py\né = 1\n# @other.txt\n```"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    scripted = ScriptedModel({"answer": "7"}, context=512)

    async def open_model(*arguments):
        return scripted

    monkeypatch.setattr(pool, "open_model", open_model)
    monkeypatch.chdir(tmp_path)
    Path("a b.py").write_text("é = 1\n# @other.txt\n", encoding="utf-8")
    Path("other.txt").write_text("other")
    return scripted


def texts(model, role):
    return [message.text for message in model.prompts[-1].messages if message.role == role]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_a_file_joins_the_first_message_however_it_was_saved(model, encoding, newline):
    Path("a b.py").write_text("é = 1\n# @other.txt\n", encoding=encoding, newline=newline)
    assert run("run", "chat", "-f", "a b.py", "Why?", "@other.txt").exit_code == 0
    assert texts(model, "user") == [f"{ATTACHED}\n\nWhy?", "@other.txt"]
    assert run("history").stdout.endswith("  Why?\n")


@pytest.mark.parametrize("command", [("gen",), ("run", "chat")])
@pytest.mark.parametrize(
    ("content", "part"),
    [(saved(flag()), image(saved(flag()))), (pdf("One"), "Attached file: scan\n```\nOne\n```")],
    ids=["picture", "pdf"],
)
def test_a_picture_or_a_pdf_is_a_message_by_itself(model, command, content, part):
    Path("scan").write_bytes(content)
    assert run(*command, "-f", "scan").stdout == "7\n" and model.prompts[0].messages[-1].parts == (part,)


def test_a_row_attaches_nothing(model):
    assert run("run", "chat", "--each", stdin="@other.txt\n").exit_code == 0
    assert texts(model, "user") == ["@other.txt"]
    assert run("run", "chat", "--each", "-f", "other.txt", stdin="a\n").exit_code == 2


@pytest.mark.parametrize("command", [("gen",), ("run", "chat")])
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "a folder"),
        (os.mkfifo, "a device or a pipe"),
        (lambda path: path.write_bytes(b"\x89PNG\r\n"), "damaged"),
        (lambda path: path.write_bytes(b"PK\3\4\x89"), "binary"),
        (lambda path: path.write_text("text", encoding="utf-16-le"), "UTF-8"),
        (lambda path: path.write_text("x" * (TEXT_LIMIT + 1)), "4,000,000 bytes"),
        (lambda path: path.write_text("word " * 2000), "too long"),
    ],
)
def test_a_bad_file_is_refused_by_name(model, command, make, reason):
    make(Path("bad.one"))
    result = run(*command, "Why?", "-f", "other.txt", "-f", "bad.one")
    assert result.exit_code == 1 and "bad.one" in result.stderr and reason in result.stderr
    assert not model.prompts and not run("history").stdout


def test_gen_takes_words_files_a_system_prompt_and_a_schema_as_text(model):
    schema = json.dumps({"type": "integer"})
    result = run("gen", "how", "many", "-f", "a b.py", "--system", "Count.", "--schema", schema, stdin="?")
    assert result.stdout == "7\n"
    assert texts(model, "system") + texts(model, "user") == ["Count.", f"{ATTACHED}\n\nhow many\n\n?"]
    assert "it is not JSON" in run("gen", "a", "--schema", "{type: integer}").stderr


def test_a_search_of_the_history_prints_what_matched():
    run("run", "chat", "Hello", "Straße " * 20 + "an OWL\nflew by" + " far" * 20)
    [found] = run("history", "owl").stdout.splitlines()
    assert "Hello  “…Straße Straße an OWL flew by far" in found and found.endswith("…”")
