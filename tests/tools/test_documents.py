import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuichat import ToolError
from tuichat.tools import Passage, search_folder
from tuichat.tools.demo import passages
from tuichat.tools.retrieval import encoder

HANDBOOK = """# Leave

Staff get 25 days of paid
holiday a year.

# Food

The café serves lunch until two.
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "my notes"
    (folder / "office").mkdir(parents=True)
    (folder / "office" / "handbook.md").write_text(HANDBOOK)
    (folder / "printer.txt").write_text("Hold the green button to restart the printer.")
    return folder


@pytest.fixture
def embedded(monkeypatch):
    """Every text that reaches the encoder."""
    texts, embed = [], encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda batch, work: texts.extend(batch) or embed(batch, work))
    return texts


async def best(folder, question):
    return (await search_folder(folder, question)).passages[0]


async def test_a_passage_is_found_by_meaning(folder):
    passage = await best(folder, "How much vacation do I get?")
    assert (passage.file, passage.line_of("25 days of paid holiday")) == ("office/handbook.md", 3)
    assert (await search_folder(folder, "Who painted the Mona Lisa?")).passages == []


async def test_the_index_follows_changes_and_embeds_only_those(folder, embedded):
    await best(folder, "holiday")
    assert len(embedded) == 4
    handbook = folder / "office" / "handbook.md"
    before = handbook.stat()
    handbook.write_text(HANDBOOK.replace("25", "30"))
    os.utime(handbook, ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "printer.txt").unlink()
    assert "30 days" in (await best(folder, "holiday")).text
    assert len(embedded) == 4 + 2
    assert all(found.file != "printer.txt" for found in (await search_folder(folder, "printer")).passages)
    assert len(embedded) == 4 + 2 + 1


async def test_the_index_is_private_holds_no_text_and_mends_itself(folder, tmp_path):
    await best(folder, "holiday")
    (index,) = (tmp_path / "cache").rglob("*.sqlite3")
    assert index.stat().st_mode & 0o077 == index.parent.stat().st_mode & 0o077 == 0
    assert b"holiday" not in index.read_bytes()
    index.write_bytes(b"damaged" * 1000)
    assert "25 days" in (await best(folder, "holiday")).text


@pytest.mark.parametrize(
    "saved",
    [
        HANDBOOK.encode("utf-8-sig"),
        HANDBOOK.replace("\n", "\r\n").encode(),
        HANDBOOK.replace("\n", "\r").encode(),
        unicodedata.normalize("NFD", HANDBOOK).encode(),
        HANDBOOK.replace("lunch", "\x1b[1mlunch\x1b[0m").encode(),
    ],
    ids=["bom", "crlf", "cr", "nfd", "escapes"],
)
async def test_files_as_people_save_them(folder, saved):
    (folder / "office" / "handbook.md").unlink()
    (folder / "Hand book.MD").write_bytes(saved)
    expected = Passage("Hand book.MD", 6, "# Food\n\nThe café serves lunch until two.", "Food")
    assert await best(folder, "When is lunch?") == expected


async def test_what_is_not_read(folder, tmp_path, embedded):
    (tmp_path / "outside.md").write_text("unwanted")
    (folder / "link.md").symlink_to(tmp_path / "outside.md")
    (folder / "old.txt").write_bytes("unwanted café".encode("cp1252"))
    os.mkfifo(folder / "pipe.txt")
    for name in (".private.md", ".git/notes.md", "node_modules/readme.md", "code.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("unwanted")
    found = await search_folder(folder, "holiday")
    assert found.skipped == ("link.md (a link out of the folder)", "old.txt (not UTF-8: save it as UTF-8)")
    assert embedded
    assert "unwanted" not in "".join(embedded)


async def test_a_wrong_folder_is_refused_before_any_embedding(folder, tmp_path, monkeypatch, embedded):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ToolError, match="no folder at"):
        await search_folder(tmp_path / "missing", "holiday")
    with pytest.raises(ToolError, match="has no text"):
        await search_folder(tmp_path / "empty", "holiday")
    monkeypatch.setattr(passages, "MAX_BYTES", 50)
    with pytest.raises(ToolError, match="smaller folder"):
        await search_folder(folder, "holiday")
    assert embedded == []


@pytest.mark.parametrize(
    "table",
    ["| Plan | Cost |\n|:--|--:|\n| a \\| b | 5 |\n| c | |", "Plan | Cost\n--- | ---\na \\| b | 5\nc |\n"],
)
def test_each_row_of_a_table_is_a_passage_with_its_columns(table):
    found = passages.split("file", f"# Prices\n\nAs of May:\n{table}\nAll net.")
    assert [(passage.line, passage.labelled) for passage in found][:3] == [
        (1, "# Prices As of May:"),
        (6, "Plan: a | b; Cost: 5"),
        (7, "Plan: c"),
    ]


@given(
    st.lists(
        st.sampled_from(
            [" ", "\n", " | ", "\n| |\n|-|\n|", "\n\n", ". ", "\n# Title\n", "\u2028", " " * 150]
        ),
        max_size=200,
    )
)
def test_every_word_is_in_one_passage_at_its_line(gaps):
    text = "".join(f"w{number}x{gap}" for number, gap in enumerate(gaps))
    found = list(passages.split("file", text))
    assert all(len(passage.text) <= passages.MAX_PASSAGE for passage in found)
    for number in range(len(gaps)):
        word = f"w{number}x"
        lines = [passage.line_of(word) for passage in found if word in passage.text]
        assert lines == [text.count("\n", 0, text.index(word)) + 1]
