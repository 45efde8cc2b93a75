import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.cli.scripted_main import open_scripted
from tests.support.scripts import write_bot
from tuichat.cli.main import tuichat
from tuichat.models import pool

MODEL = ("-m", json.dumps({"answer": ["one", "two\x1b]0;title\x07"], "mood": ["happy"], "size": ["7"]}))

ECHO = """
    import asyncio

    @tool
    def mail() -> str:
        return "sent"

    async def bot(prefix: str = ""):
        while True:
            text = yield listen()
            print("a print")
            if text.isdigit():
                await asyncio.sleep(0.05 / int(text))
                yield hole("size", int)
            yield say(await mail() if text == "mail" else prefix + repr(text))
"""


def run(*arguments, stdin=None):
    return CliRunner().invoke(
        tuichat, [str(argument) for argument in arguments], stdin, catch_exceptions=False
    )


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(pool, "open_model", open_scripted)


@pytest.fixture
def echo(tmp_path, scripted):
    return write_bot(tmp_path / "echo.py", ECHO)


def test_run_prints_one_reply_for_each_message_with_no_escape_sequence(scripted):
    result = run("run", "chat", "a", "b", *MODEL)
    assert (result.exit_code, result.stdout) == (0, "one\ntwo]0;title\n")


@pytest.mark.parametrize("stdin", ["é\nb\n".encode(), " \r\né\r\nb \r\n  \r\n".encode("utf-8-sig")])
def test_stdin_is_one_message_however_it_was_saved(echo, stdin):
    result = run("run", echo, "--set", "prefix=>=", *MODEL, stdin=stdin)
    assert (result.stdout, result.stderr) == (">='é\\nb'\n", "a print\n")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_stdin_in_another_encoding_is_refused(echo, encoding):
    result = run("run", echo, *MODEL, stdin="café au lait".encode(encoding))
    assert result.exit_code == 1 and "not UTF-8" in result.stderr


def test_what_a_script_prints_cannot_act_on_the_terminal(scripted, tmp_path):
    source = """
        import sys

        async def bot():
            print("\\x1b]0;é\\x07")
            print("\\x1b[2J", file=sys.stderr)
            sys.stdout.buffer.write(b"\\xc2")
            sys.stdout.buffer.write(b"\\x9b1m")
            yield say("Hi")
    """
    result = run("run", write_bot(tmp_path / "loud.py", source), *MODEL)
    assert (result.stdout, result.stderr) == ("Hi\n", "]0;é\n[2J\n1m")


def test_a_piped_constrained_reply_keeps_what_its_shape_demands(scripted):
    assert run("gen", "Hi", "--regex", r"a,b\r\nc", *MODEL).stdout_bytes == b"a,b\r\nc\n"


def test_output_is_utf8_in_any_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    path = tmp_path / "café.py"
    assert str(path).encode() in subprocess.check_output([sys.executable, "-m", "tuichat", "new", path])


def test_events_are_json_lines_with_the_turns_counts(scripted):
    events = [json.loads(line) for line in run("run", "chat", "a", "--events", *MODEL).stdout.splitlines()]
    assert "".join(event["text"] for event in events if event["type"] == "shown") == "one"
    assert events[-1]["type"] == "turn_ended"
    counts = ("prompt_tokens", "evaluated_tokens", "generated_tokens", "forward_passes", "seconds")
    assert all(events[-1][name] > 0 for name in counts)


def test_an_effect_needs_yes(echo):
    refused = run("run", echo, "mail", *MODEL)
    assert (refused.exit_code, refused.stdout) == (1, "") and "needs --yes" in refused.stderr
    assert run("run", echo, "mail", "--yes", *MODEL).stdout == "sent\n"


def test_continue_history_and_export(echo):
    run("run", echo, "first", "--set", "prefix=>", *MODEL)
    assert run("run", echo, "second", "-c").stdout == ">'second'\n"
    [row] = run("history", "SECOND").stdout.splitlines()
    id = row.split()[0]
    assert run("export", id).stdout.count("## You") == 2
    assert len(json.loads(run("export", id, "--format", "json").stdout)["turns"]) == 3
    run("history", "--rename", id, "Renamed")
    assert "Renamed" in run("history").stdout
    run("history", "--delete", id)
    assert run("history").stdout == ""


def test_each_keeps_the_order_goes_on_after_a_failure_and_saves_nothing(echo):
    result = run("run", echo, "--each", *MODEL, stdin=b"\xef\xbb\xbf1\r\n\r\n0\r\n9\r\ncaf\xe9\r\nlast")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    first = {"input": "1", "reply": "'1'", "holes": {"size": 7}, "calls": [], "cut": False, "error": None}
    assert {key: rows[0][key] for key in first} == first and rows[0]["tokens"]["generated"] > 0
    assert [row["reply"] for row in rows] == ["'1'", None, "'9'", None, "'last'"]
    assert "ZeroDivisionError" in rows[1]["error"] and "not UTF-8" in rows[3]["error"]
    assert result.exit_code == 1 and "2 of 5 lines failed" in result.stderr
    assert run("history").stdout == ""


def test_a_script_that_raises_cancelled_error_fails_only_its_own_row(scripted, tmp_path):
    source = """
        import asyncio

        async def bot():
            if (yield listen()) == "b":
                raise asyncio.CancelledError
            yield say("OK")
    """
    result = run("run", write_bot(tmp_path / "bot.py", source), "--each", *MODEL, stdin="a\nb\nc\n")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.exit_code, [row["reply"] for row in rows]) == (1, ["OK", None, "OK"])
    assert "CancelledError" in rows[1]["error"]


def test_run_tells_when_text_leaves_the_context(scripted):
    model = ("-m", json.dumps({"answer": "Yes", "context": 1024}))
    assert run("run", "chat", "Short", "And?", *model).stderr == ""
    result = run("run", "chat", "x" * 500, "y" * 500, "And?", *model)
    assert (result.stdout, "context" in result.stderr) == ("Yes\n" * 3, True)


def test_gen_constrains_its_reply(scripted, tmp_path):
    schema = tmp_path / "a schema.JSON"
    schema.write_text('{"const": {"ok": true}}', encoding="utf-8-sig")
    assert run("gen", "Pick", "--choice", "only", "--choice", "no", *MODEL).stdout == "only\n"
    assert run("gen", "--regex", "o[a-z]{2}", *MODEL, stdin="Count").stdout == "one\n"
    assert json.loads(run("gen", "Go", "--schema", schema, *MODEL).stdout) == {"ok": True}
    json.loads(run("gen", "Go", "--grammar", "json.gbnf", *MODEL).stdout)


def test_gen_makes_up_no_ending_and_tells_of_a_cut(scripted, tmp_path):
    (tmp_path / "list.json").write_text('{"type": "array"}')
    endless = ("-m", json.dumps({"answer": "[1, 2, 3, 4, 5, 6]"}), "--max-tokens", 6)
    result = run("gen", "Go", "--schema", tmp_path / "list.json", *endless)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "not finished in 6 tokens" in result.stderr
    result = run("gen", "Go", *endless)
    assert (result.exit_code, result.stdout) == (0, "[1, 2,\n")
    assert "the reply was cut" in result.stderr


def test_run_and_its_rows_tell_of_a_hidden_cut(scripted, tmp_path):
    source = """
        async def bot():
            limit = int((yield listen()))
            yield hole("plan", max_tokens=limit)
            yield say("Done.")
    """
    arguments = ("run", write_bot(tmp_path / "plan.py", source), "-m", json.dumps({"plan": "one two three"}))
    assert "the hole 'plan' was cut" in run(*arguments, "2").stderr
    rows = run(*arguments, "--each", stdin="2\n9\n").stdout.splitlines()
    assert [json.loads(row)["cut"] for row in rows] == [True, False]


def test_a_new_bot_is_listed_and_runs_and_is_never_overwritten(scripted):
    assert run("new", "mine").exit_code == 0
    assert "(yours)" in run("bots").stdout
    assert run("run", "mine", "Hi", *MODEL).stdout == "one\n"
    assert run("new", "mine").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "reflekt", "hi"], 1, "Did you mean 'reflect'"),
        (["reflekt"], 1, "Did you mean 'reflect'"),
        (["run", "chat", "hi", "-m", "no-such-model"], 1, "no-such-model"),
        (["run", "chat", "hi", "--set", "a=b"], 2, "no parameter 'a'"),
        (["run", "chat", "hi", "--set", "a"], 2, "name=value"),
        (["run", "chat", "hi", "--each"], 2, "--each"),
        (["run", "chat", "hi", "--temperature", "nan"], 2, "--temperature"),
        (["gen", "hi", "--temperature", "inf"], 2, "--temperature"),
        (["gen", "hi", "--think", "-1"], 2, "off, on, low, medium, high or a number of tokens"),
        (["gen", "hi", "--regex", "a", "--choice", "b"], 2, "only one"),
        (["gen", "hi", "--regex", r"(a)\1", "-m", "no-such-model"], 1, "reference"),
        (["gen", "hi", "--grammar", "missing.gbnf"], 1, "missing.gbnf"),
        (["export", "nothing"], 1, "no conversation 'nothing'"),
        ([], 2, "needs a terminal"),
    ],
)
def test_bad_input_gets_one_clear_message(arguments, status, cause):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert cause in result.stderr


def test_version_and_completion():
    assert run("--version").stdout.startswith("tuichat 0.")
    assert "_TUICHAT_COMPLETE" in run("completion", "zsh").stdout
    for words in ("tuichat ref", "tuichat run ref"):
        shell = {
            "_TUICHAT_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert CliRunner().invoke(tuichat, prog_name="tuichat", env=shell).stdout == "plain,reflect\n"


@pytest.mark.parametrize("mode", [["hi"], ["--each"]])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGPIPE])
def test_ctrl_c_and_a_closed_pipe_end_quietly(ending, mode):
    model = json.dumps({"answer": ["word " * (500 if mode == ["hi"] else 2)], "delay": 0.01})
    command = [
        sys.executable,
        Path(__file__).with_name("scripted_main.py"),
        "run",
        "chat",
        *mode,
        "-m",
        model,
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(b"line\n" * 200)
        process.stdin.flush()
        process.stdout.read(1)
        process.send_signal(ending) if ending == signal.SIGINT else process.stdout.close()
        assert process.wait(30) == 128 + ending
        assert [line for line in process.stderr if not line.startswith(b"Lines done")] == []


@pytest.mark.parametrize("engine", ["llama", "transformers"])
def test_arithmetic_gives_4_on_real_weights(engine, request):
    model = request.getfixturevalue("gguf_path" if engine == "llama" else "model_folder")
    result = run("run", "arithmetic", "-m", model, "--engine", engine)
    assert (result.exit_code, result.stdout) == (0, "4\n")


def test_run_and_gen_tell_of_an_overridden_value(echo):
    juice = ("-m", json.dumps({"answer": "juice", "size": "many"}))
    assert "'answer' was overridden" in run("gen", "Hi", "--choice", "tea", "--choice", "milk", *juice).stderr
    assert "overridden" not in run("run", echo, "1", *MODEL).stderr
    result = run("run", echo, "1", "--events", *juice)
    assert json.loads(result.stdout.splitlines()[-1])["overridden"] == ["size"]
    assert "'size' was overridden" in result.stderr
    result = run("run", echo, "--each", *juice, stdin="1\na\n")
    assert [json.loads(row)["overridden"] for row in result.stdout.splitlines()] == [["size"], []]
    assert "1 of 2 rows have an overridden value" in result.stderr
