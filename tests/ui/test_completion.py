import pytest

import tuichat
from tests.support.screen import SCRIPT, running
from tuichat import tools
from tuichat.kernel.messages import NamesListed
from tuichat.kernel.names import public_names
from tuichat.testing import ScriptedModel
from tuichat.ui.layout.completion import help_lines
from tuichat.ui.state.completion import help_at, import_edit

NAMES = public_names()
HEAD = "import tuichat\nfrom tuichat import assistant, hole, say, vote as poll\n"


def at_bar(text, head=HEAD):
    source = head + text
    return help_at(source.replace("|", ""), source.index("|"), NAMES)


def test_every_public_name_is_described():
    assert [name.name for name in NAMES] == [*tuichat.__all__, *tools.__all__]
    hole = next(name for name in NAMES if name.name == "hole")
    assert hole.parameters == ("name", "shape=str", "**options")
    assert {"shape", "stop", "temperature"} <= set(hole.keywords) and hole.summary == tuichat.hole.__doc__


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("yield as|", ["assistant", "aside"]),
        ("yield po|", ["poll"]),
        ("tuichat.vo|", ["tuichat.vote"]),
        ("hole('a, b', top|", ["top_p=", "top_k="]),
        ("hole('a',\n top_p=1, top|)", ["top_k="]),
        ("hole('a', seed=top|", []),
        ("from tuichat.tools import wikipedia_|", ["wikipedia_at"]),
        ("from tuichat import (\n  wiki|", []),
        ("'as|", []),
        ("'''\nas|\n'''", []),
        ("x  # as|", []),
        ("x.as|", []),
        ("def as|", []),
        ("as|k", []),
        ("aside = 1\nasi|", []),
    ],
)
def test_what_is_offered(text, offered):
    assert [candidate.text for candidate in at_bar(text).candidates] == offered


@pytest.mark.parametrize(
    ("text", "signature", "current"),
    [
        ("assistant('a', hole(|", "hole(name, shape=str, **options)", "name"),
        ("hole('(,\\'', [1, 2|", "hole(name, shape=str, **options)", "shape=str"),
        ("hole('a', stop=|", "hole(name, shape=str, **options)", "**options"),
        ("assistant('a', hole('b'), '|')", "assistant(*parts)", "*parts"),
        ("poll(n=3|)", "vote(branch, n=5)", "n=5"),
        ("say(str(|", "", None),
        ("say('a')|", "", None),
        ("def best(x): ...\nbest(|", "", None),
    ],
)
def test_the_signature_marks_the_argument_at_the_cursor(text, signature, current):
    row = help_lines(at_bar(text), "Tab", 60)[0]
    assert "".join(piece.text for piece in row).strip() == signature
    assert next((piece.text for piece in row if "strong" in piece.style), None) == current


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("from tuichat import hole, words  # ok\n", "from tuichat import hole, vote, words  # ok\n"),
        (
            "from tuichat import (\n  hole,\n)\n",
            "from tuichat import vote\nfrom tuichat import (\n  hole,\n)\n",
        ),
        ('"""A\nfrom b"""\ndef f(): ...\n', '"""A\nfrom b"""\nfrom tuichat import vote\ndef f(): ...\n'),
        ("from tuichat import *\n", "from tuichat import *\n"),
    ],
)
def test_a_completed_name_is_imported(before, after):
    [candidate] = at_bar("vot|", before).candidates
    start, end, text = import_edit(before + "vote", candidate, NAMES) or (0, 0, "")
    assert before[:start] + text + before[end:] == after


async def test_tab_completes_with_the_kernels_names_and_else_indents(bot):
    async with running(bot, ScriptedModel({})) as user:
        await user.press("f2", "ctrl+end")
        await user.until(lambda: user.app.session.latest(NamesListed))
        await user.press("tab", "tab", *"yield ho")
        assert "Tab hole" in user.screen
        await user.press("tab", *'("a", temp', "tab")
        assert "hole(name, shape=str, **options)" in user.screen
        imported = SCRIPT.replace("answer, listen", "answer, hole, listen")
        assert user.editor.source == imported + '        yield hole("a", temperature='
