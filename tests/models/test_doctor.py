import os

import pytest
from click.testing import CliRunner

from tuichat.cli.doctor import doctor
from tuichat.engines import hardware
from tuichat.engines.placement import Card

GOOD = {
    "TERM": "xterm-256color",
    "COLUMNS": "100",
    "LINES": "30",
    "TMUX": None,
    "NO_COLOR": None,
    "COLORTERM": None,
}

pytestmark = pytest.mark.usefixtures("hub")


def run(**environment):
    return CliRunner().invoke(doctor, env=GOOD | environment)


def test_it_reports_without_the_network(hub, home):
    result = run()
    assert result.exit_code == 0
    for expected in (
        "llama.cpp",
        "with torch",
        "granite-3b, not downloaded",
        str(home),
        "ok  size",
        "ok  colours",
    ):
        assert expected in result.output
    assert hub.requests == []


def test_each_problem_has_its_fix(no_llama, tmp_path, monkeypatch, write_catalogue):
    tmux = tmp_path / "tmux"
    tmux.write_text('#!/bin/sh\ncase "$3" in set-clipboard) echo external;; *) echo 500;; esac')
    tmux.chmod(0o755)
    monkeypatch.setattr("locale.getencoding", lambda: "ISO-8859-1")
    monkeypatch.setattr(hardware, "installed_cards", lambda: [Card("cuda:0", 10**10, 10**10)])
    monkeypatch.setattr("tuichat.engines.transformers.usable_gpus", list)
    write_catalogue("[models.far]\nurl = 'http://localhost/v1'\nmodel = 'm'\napi_key_env = 'FAR_KEY'")
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    output = run(TERM="screen", COLUMNS="60", TMUX="x", PATH=path, TUICHAT_CACHE=str(tmux / "cache")).output
    fixes = "\n".join(line for line in output.splitlines() if "Fix:" in line)
    for expected in (
        "pip install llama-cpp-python",
        "--force-reinstall torch",
        "export FAR_KEY",
        "set TUICHAT_CACHE to a folder",
        "tmux-256color",
        "80x24",
        "C.UTF-8",
        "set-clipboard on",
        "escape-time 10",
    ):
        assert expected in fixes


def test_a_broken_catalogue_fails_after_the_other_checks(write_catalogue):
    write_catalogue("[models.a]\nguff = 'a.gguf'")
    result = run()
    assert result.exit_code == 1
    assert "did you mean 'gguf'" in result.output
    assert "Terminal" in result.output
