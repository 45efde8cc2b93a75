import pytest

from tuichat import Chat, ScriptError
from tuichat.testing import ScriptedModel
from tuichat.tools import Findings, Passage
from tuichat.tools.retrieval import encoder
from tuichat.ui.layout.markdown import markdown_rows

RULE = "Staff get 25 days of paid holiday a year."


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "leave.md").write_text("# Leave\n\nAsk first.\n" + RULE.replace("paid ", "paid\n"))
    return tmp_path / "notes"


def open_chat(folder, quotation=RULE, answer="25 days\n"):
    model = ScriptedModel({"quote": quotation, "answer": answer})
    return Chat("docs", model, parameters={"folder": str(folder)})


async def test_an_answer_cites_file_and_line(folder, monkeypatch):
    async with open_chat(folder) as chat:
        assert await chat.send("How much holiday?") == f"25 days\n\n> {RULE}\n\nleave.md:4"
        monkeypatch.setattr(encoder, "embed", None)
        assert await chat.reload() is None  # replay needs no encoder


async def test_neither_the_answer_nor_its_quotation_can_be_invented(folder):
    async with open_chat(folder, RULE.replace("25", "90"), "Staff get 90 days\n") as chat:
        reply = await chat.send("How much holiday?")
    answer = chat.last.holes["answer"]
    assert answer.startswith("Staff get") and answer in RULE
    assert reply == f"{answer}\n\n> {RULE}\n\nleave.md:4"


async def test_the_quotation_is_a_sentence_that_has_the_answer(folder):
    async with open_chat(folder, "Ask first.") as chat:
        assert f"> {RULE}" in await chat.send("How much holiday?")


async def test_a_document_too_short_to_quote_from_is_quoted_whole(folder):
    (folder / "leave.md").write_text("Holiday: 25")
    async with open_chat(folder, "Holiday: 25", "25\n") as chat:
        assert (await chat.send("How much holiday?")).endswith("> Holiday: 25\n\nleave.md:1")


async def test_it_does_not_answer_without_a_passage(folder):
    async with open_chat(folder) as chat:
        assert "found nothing" in await chat.send("Who painted the Mona Lisa?")
    assert chat.last.holes == {}


async def reply_from(passage, question, answer):
    model = ScriptedModel({"quote": passage.text, "answer": answer})
    tools = {"search_folder": lambda *_, **__: Findings([passage])}
    async with Chat("docs", model, parameters={"folder": "notes"}, tools=tools) as chat:
        return await chat.send(question)


async def test_the_model_may_say_that_the_passages_have_no_answer():
    passage = Passage("travel.md", 1, "Our branch is in Santiago, the capital of Chile.")
    reply = await reply_from(passage, "What is the capital of Peru?", "The documents do not say.")
    assert reply == "I found nothing about that in the documents."


@pytest.mark.parametrize(
    "text",
    [
        "Add __init__.py and *.a.* to the root",
        "Run `make` in the root, or ``a`b``",
        'At "lock held" go to the root',
        r"So the root is \\host\*share, see [a](b) or ~~c~~",
        "- the root is here",
    ],
)
async def test_a_quotation_is_verbatim_in_the_reply_and_on_the_screen(text):
    reply = await reply_from(Passage("_my_notes_.md", 1, text), "Where?", "the root\n")
    screen = ["".join(piece.text for piece in row) for row in markdown_rows(reply, 100)]
    assert text in reply and f"▎ {text}" in screen and "_my_notes_.md:1" in screen


async def test_a_row_is_read_with_its_columns_and_cited_whole(folder):
    rows = "".join(f"| app{number} | {8400 + number} |\n" for number in range(60))
    (folder / "ports.md").write_text(f"| Service | Port |\n|---|---|\n{rows}")
    async with open_chat(folder, "Service: app57; Port: 8457", "8457\n") as chat:
        reply = await chat.send("Which port has app57?")
    assert reply == "8457\n\n> | app57 | 8457 |\n\nports.md:60 (Service | Port)"
    assert "Service: app57; Port: 8457" in chat.last.prompt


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
