import pytest

from tuichat import Chat, ScriptError
from tuichat.testing import ScriptedModel
from tuichat.tools import encoder

RULE = "Staff get 25 days of paid holiday a year."


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "leave.md").write_text("# Leave\n\nAsk first.\n" + RULE.replace("paid ", "paid\n"))
    return tmp_path / "notes"


def open_chat(folder, quotation=f'{RULE}" and'):
    model = ScriptedModel({"quote": quotation, "answer": "25 days."})
    return Chat("docs", model, parameters={"folder": str(folder)})


async def test_an_answer_cites_file_and_line(folder, monkeypatch):
    async with open_chat(folder) as chat:
        assert await chat.send("How much holiday?") == f"25 days.\n\n> {RULE}\n\nleave.md:4"
        monkeypatch.setattr(encoder, "embed", None)
        assert await chat.reload() is None  # replay needs no encoder


async def test_a_quotation_cannot_be_invented(folder):
    async with open_chat(folder, "Staff get 90 days of paid holiday a year.") as chat:
        reply = await chat.send("How much holiday?")
    quotation = chat.last.holes["quote"]
    assert quotation.startswith("Staff get 25")
    assert quotation in RULE
    assert f"> {quotation}\n" in reply


async def test_a_document_too_short_to_quote_from_is_quoted_whole(folder):
    (folder / "leave.md").write_text("Holiday: 25")
    async with open_chat(folder) as chat:
        assert (await chat.send("How much holiday?")).endswith("> Holiday: 25\n\nleave.md:1")


async def test_it_does_not_answer_without_a_passage(folder):
    async with open_chat(folder) as chat:
        assert "found nothing" in await chat.send("Who painted the Mona Lisa?")
    assert chat.last.holes == {}


async def test_an_unreadable_file_is_named_once(folder):
    (folder / "old.txt").write_bytes("café".encode("utf-16"))
    async with open_chat(folder) as chat:
        assert "old.txt (not UTF-8" in await chat.send("How much holiday?")
        assert "old.txt" not in await chat.send("How much holiday?")


async def test_a_missing_folder_is_told_and_the_chat_goes_on(folder):
    async with open_chat(folder.with_name("later")) as chat:
        assert "no folder at" in await chat.send("How much holiday?")
        folder.rename(folder.with_name("later"))
        assert "leave.md:4" in await chat.send("How much holiday?")


@pytest.mark.parametrize("parameters", [{}, {"folder": ""}])
async def test_the_current_folder_is_never_read_unasked(folder, monkeypatch, parameters):
    monkeypatch.chdir(folder)
    with pytest.raises(ScriptError, match="folder"):
        async with Chat("docs", ScriptedModel({}), parameters=parameters):
            pass
