import json

import pytest

from tests.cli.scripted_main import open_scripted
from tests.cli.test_commands import run
from tuichat.cli.console import Console
from tuichat.models import pool

BOT = """
    @tool
    def mail(to: str) -> str:
        return f"Sent to {to}"

    async def bot():
        message = yield listen()
        yield hole("size", int)
        yield say(await mail(message))
"""
SEVEN, NINE = (("-m", json.dumps({"size": size})) for size in "79")


@pytest.fixture
def bot(script, monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "open_model", open_scripted)
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    return script(BOT)


def test_printed_rows_pass_fields_through_and_are_cases(bot):
    table = "Tickets\n\nid;Text;label;reply\n7;Ann, hi;x;old\n8;;y;\n9;Bob;z;\n"
    result = run("run", bot, "--each", "--input", "text", "--yes", *SEVEN, stdin=table)
    first, empty, _ = rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert (first["id"], first["label"], first["given_reply"]) == ("7", "x", "old")
    assert (first["input"], first["calls"]) == ("Ann, hi", [{"name": "mail", "arguments": {"to": "Ann, hi"}}])
    assert (result.exit_code, empty["error"]) == (1, "Line 5: 'text' is empty.")
    bot.with_name("bot.cases.jsonl").write_text("\n".join(map(json.dumps, rows[::2])))

    report = json.loads(run("eval", bot, "--json", "--min", 1, *SEVEN).stdout)
    assert (report["passed"], report["total"], report["p"]) == (2, 2, None) and report["forward_passes"]
    assert report["interval"] == pytest.approx([0.3424, 1], abs=1e-4)
    expected = {"id": "9", "passed": True, "holes": {"size": 7}, "reply": "Sent to Bob", "error": None}
    assert {key: report["cases"][1][key] for key in expected} == expected

    result = run("eval", bot, *NINE)
    assert (
        result.exit_code == 0
        and "2 times  size: 9 for 7" in result.stdout
        and "Broken: 7, 9" in result.stdout
    )
    assert run("eval", bot, "--min", 0.1, *NINE).exit_code == 1


def test_two_models_and_a_score(bot, tmp_path, monkeypatch):
    monkeypatch.setattr("tuichat.models.store.catalogue.Catalogue.entry", lambda self, name: None)
    (tmp_path / "score.py").write_text("def score(case, output):\n    return output.holes['size'] < 8")
    (tmp_path / "cases.txt").write_text('\n{"input": "a\\u001b[2J", "calls": [{"name": "mail"}]}')
    arguments = ("eval", bot, tmp_path / "cases.txt", "--score", tmp_path / "score.py")
    assert json.loads(run(*arguments, "--json", *SEVEN, *NINE).stdout)["fixed"] == [2]
    shown = run(*arguments, *NINE, *SEVEN).stdout
    assert "BROKEN 2" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 1, "bot.cases.jsonl"),
        (["missing.csv"], 1, "missing.csv"),
        (["--min", "90"], 2, "such as 0.9"),
        (["--min", "nan"], 2, "such as 0.9"),
        (["-m", "a", "-m", "b", "-m", "c"], 2, "at most twice"),
        (["--set", "a=b"], 2, "no parameter 'a'"),
    ],
)
def test_bad_input_is_told_before_a_model_loads(bot, arguments, status, cause):
    result = run("eval", bot, *arguments)
    assert (result.exit_code, result.stdout) == (status, "") and cause in result.stderr


def test_some_cases_run_alone_and_the_last_whole_run_stays(bot):
    rows = [
        {"id": size, "input": "a", "holes": {"size": size}, "calls": [{"name": "mail"}]} for size in (7, 8, 9)
    ]
    bot.with_name("bot.cases.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def statuses(*arguments):
        return {
            case["id"]: case["status"]
            for case in json.loads(run("eval", bot, "--json", *arguments).stdout)["cases"]
        }

    assert "no whole run" in run("eval", bot, "--failed", *SEVEN).stderr
    assert "No case has the id '6'" in run("eval", bot, "--only", 6).stderr
    assert statuses(*SEVEN) == {7: "pass", 8: "fail", 9: "fail"}
    for _ in range(2):
        assert statuses("--failed", *NINE) == {8: "fail", 9: "fixed"}
    assert statuses("--only", 7, "--only", 9, *NINE) == {7: "broken", 9: "fixed"}
    bot.with_name("bot.score.py").write_text("def score(case, output):\n    return False")
    assert statuses("--only", 7, *SEVEN) == {7: "broken"}


def test_a_failure_is_printed_before_the_run_ends(bot, monkeypatch):
    lines = [json.dumps({"input": text, "holes": {"size": 1}}) for text in "ab"]
    bot.with_name("bot.cases.jsonl").write_text("\n".join(lines))
    printed = []
    monkeypatch.setattr(Console, "write", lambda console, text: printed.append(text))
    monkeypatch.setattr(Console, "progress", lambda console, event: printed.append(event.done))
    run("eval", bot, *SEVEN)
    assert printed[0].startswith('FAILED 1: "a"') and printed[1] == 1
