import json

import pytest

from tests.cli.scripted_main import open_scripted
from tests.cli.test_commands import run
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
