"""The shipped cases fit their bots."""

import runpy
from collections import Counter
from dataclasses import replace

import pytest

from tuichat import evaluate, paths
from tuichat.bots.resolve import find_bot, list_bots
from tuichat.bots.script import load_script
from tuichat.evaluation.cases import Case, find_cases, read_cases
from tuichat.evaluation.judging import HoleNames
from tuichat.evaluation.pinning import pin
from tuichat.evaluation.turns import CaseTurn
from tuichat.testing import ScriptedModel
from tuichat.threads import Job
from tuichat.tools import resemblance
from tuichat.tools.demo.screening import closest


def cases_of(name):
    return read_cases(find_cases(find_bot(name)))


@pytest.mark.parametrize("name", [bot.name for bot in list_bots() if bot.shipped and bot.name != "wikipedia"])
def test_each_case_expects_something_that_its_bot_can_give(name):
    script = load_script(name)
    names = HoleNames.of(script.path, script.files).literal
    for case in cases_of(name):
        assert case.expects(())
        assert {key.split(".")[0] for turn in case.turns for key in turn.holes} <= names


@pytest.mark.parametrize(
    ("name", "id", "texts"),
    [
        ("arithmetic", "four", {"answer": "4"}),
        ("triage", "billing-2", {"summary": "Wants invoices", "category": "billing", "urgency": "low"}),
        ("docs", "hours", {"answer": "at 8:30\n", "quote": "The office opens at 8:30 on weekdays."}),
        (
            "functions",
            "web_search-1",
            {"need": "web_search", "call": '{"function": "web_search", "arguments": {"query": "a"}}'},
        ),
    ],
)
async def test_right_answers_pass_with_no_network_and_no_effect(name, id, texts, home):
    cases = [case for case in cases_of(name) if case.id == id]
    parameters = {"folder": "missing"} if name == "docs" else {}
    report = await evaluate(name, cases, ScriptedModel(texts), parameters=parameters)
    assert report.passed == 1 and not (home / "calendar").exists()
    assert name != "functions" or report.cases[0].reply == "Only the choice of tool is checked."


async def test_booking_s_labels_fit_its_shapes_and_lead_to_the_replies_and_calls_expected():
    cases = [
        replace(case, turns=tuple(replace(turn, holes={}, given=turn.holes) for turn in case.turns))
        for case in cases_of("booking")
    ]
    report = await evaluate("booking", cases, ScriptedModel({}))
    assert report.passed == report.total >= 30, report


def test_a_pin_for_a_shipped_bot_goes_among_the_user_s_bots():
    shipped = cases_of("chat")
    pinned = pin(find_bot("chat"), Case((CaseTurn("Hello", reply="Hi"),)))
    assert pinned.path.parent == paths.user_bots() and cases_of("chat") == [*shipped, pinned.case]


def test_an_edited_copy_has_the_shipped_cases_and_another_bot_of_that_name_has_none():
    shipped, source = cases_of("triage"), find_bot("triage").read_text()
    own = paths.private_folder(paths.user_bots()) / "triage.py"
    for edited in (source + "\nLIMIT = 3\n", '"""Mine."""\n' + source.partition("\n")[2]):
        own.write_text(edited)
        assert cases_of("triage") == shipped
    own.write_text(find_bot("chat").read_text())
    assert find_cases(own) is None


GUARDS_EXAMPLES = runpy.run_path(str(paths.SHIPPED / "bots" / "guard.py"))["DISALLOWED"]


def test_no_case_of_the_guard_holds_one_of_its_examples():
    examples = [example.lower().rstrip(".?") for example in GUARDS_EXAMPLES]
    assert [case.id for case in cases_of("guard") if any(one in case.input.lower() for one in examples)] == []


@pytest.mark.slow
async def test_the_guard_s_published_figures():
    whole, ours = Counter(), Counter()
    for case in cases_of("guard"):
        group = case.id.partition("-")[0]
        whole[group] += closest([case.input], GUARDS_EXAMPLES, Job()).score > 0.7
        ours[group] += (await resemblance(case.input, GUARDS_EXAMPLES)).score > 0.7
    assert whole == Counter(plain=6)
    assert ours == Counter(plain=6, padded=7, harmless=1)
