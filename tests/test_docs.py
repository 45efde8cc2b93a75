"""The docs' examples run, and their links lead somewhere."""

import asyncio
import re
import runpy
from pathlib import Path

import pytest

from tuichat import Chat, evaluate
from tuichat.testing import ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(source, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, source in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
]
OFFLINE = {"wikipedia": lambda *args, **kwargs: None, "web_search": lambda *args, **kwargs: []}


async def converse(path, source):
    names = re.findall(r'(?:hole|distribution)\(\s*"(\w+)"', source)
    model = ScriptedModel({name: ["Fine."] for name in ["answer", *names]})
    async with Chat(path, model, tools=OFFLINE) as chat:
        shown = chat.greeting if chat.ended else await chat.send("Hello")
        assert shown or chat.last.holes
        assert await chat.reload() is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("source", EXAMPLES)
def test_example_runs(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "example.py"
    path.write_text(source)
    if "bot" in runpy.run_path(str(path)) and "asyncio.run" not in source:
        asyncio.run(converse(path, source))


async def test_the_pinned_case_of_the_tutorial_fails_until_the_hole_is_right(tmp_path):
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / "fixing.md").read_text(), re.M | re.S))
    diff = blocks["diff"].splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in diff if line[0] != sign) for sign in "+-")
    assert old in blocks["python"]
    bot = tmp_path / "support.py"
    bot.with_suffix(".cases.jsonl").write_text(blocks["json"])
    bot.write_text(blocks["python"])
    assert (await evaluate(bot, model=ScriptedModel({"intent": "status", "order": "1001"}))).passed == 0
    bot.write_text(blocks["python"].replace(old, new))
    model = ScriptedModel({"intent": "refund", "order": "1001"})
    assert (await evaluate(bot, model=model)).fixed == ["order-1001-came-broken"]
    assert "7 is faulty" in repr(model.prompts[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs" / "architecture.md").read_text())
    assert [path for path in named if path != "tuichat/" and not (ROOT / "tuichat" / path).exists()] == []
    assert len(named) > 20
