import stat
from pathlib import Path

import pytest

from tuichat.ui.files.script import ScriptFile
from tuichat.ui.files.settings import read_keymap
from tuichat.ui.files.unsaved import Unsaved
from tuichat.ui.keys import ACTIONS, Keymap


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_save_keeps_the_form_of_the_file(tmp_path, bom, newline):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_bytes(bom + b"a" + newline)
    real.chmod(0o750)
    link.symlink_to(real)
    file = ScriptFile(link)
    file.read()
    assert file.text == "a\n"
    file.write("é\nb\n")
    assert real.read_bytes() == bom + "é".encode() + newline + b"b" + newline
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o750
    assert not file.changed_on_disk()


def test_a_failed_save_leaves_the_file_whole(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "bot.py"
    path.write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ScriptFile(path).write("new")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_instances_never_take_each_others_unsaved_text(home):
    bot, first, second, third = Path("/bots/a.py"), Unsaved("draft"), Unsaved("draft"), Unsaved("draft")
    first.keep(bot, "one", "c1")
    second.keep(bot, "two", "c2")
    assert third.take(bot) is None
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.glob("unsaved/*")} == {0o600}
    first.release()
    second.release()
    assert third.take(Path("/bots/b.py")) is None
    assert third.take(bot, prefer="c1") == ("one", "c1")
    assert first.take(bot, prefer="c1") == ("two", "c2")
    first.forget()
    third.forget()
    assert not list(home.glob("unsaved/*"))


def settings(home, data):
    home.mkdir()
    (home / "settings.toml").write_bytes(data)
    return read_keymap()


def test_keys_can_be_remapped_and_swapped(home):
    keys, problems = settings(home, b'\xef\xbb\xbf[keys]\r\nredo = "Ctrl+S"\r\nsave = ["ctrl+r", "f10"]\r\n')
    assert problems == []
    assert [keys.action("app", key) for key in ("ctrl+s", "ctrl+r", "f10")] == ["redo", "save", "save"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[keys]\nredoo = "f10"', "Did you mean 'redo'?"),
        (b'[keys]\nredo = "control-r"', "is no key"),
        (b"[keys]\nredo = 5", "a key in quotes"),
        (b'[keys]\nredo = "r"', "needed for typing"),
        (b'[keys]\nredo = "ctrl+m"', "as enter"),
        (b'[keys]\nredo = "ctrl+s"', "which save has"),
        (b'[keys]\napprove = "y"', "needed for typing"),
        (b'[keys]\napprove = "enter"', "which send has"),
        (b'[key]\nredo = "f10"', "no setting named 'key'"),
        (b"keys = 3", "must be a table"),
        (b"[keys", "TOML"),
        (b"\xff\xfe[", "UTF-8"),
    ],
)
def test_a_bad_setting_is_named_and_left_out(home, data, message):
    keys, [problem] = settings(home, data)
    assert message in problem and "settings.toml" in problem
    assert keys.action("app", "ctrl+r") == "redo"


def test_the_default_keys_obey_the_rules_for_remapped_ones():
    assert Keymap({action.name: action.keys.split() for action in ACTIONS}).problems == []


def test_a_setting_that_worked_before_the_cases_had_keys_still_does():
    keys = Keymap({"redo": "f10", "approve": "ctrl+b"})
    assert keys.problems == []
    assert (keys.action("app", "f10"), keys.labels("cases"), keys.labels("rerun")) == ("redo", [], ["F11"])


def test_the_manual_lists_every_action():
    manual = (Path(__file__).parents[2] / "docs" / "keys.md").read_text()
    assert [action.name for action in ACTIONS if f"`{action.name}`" not in manual] == []


def test_a_key_that_answers_a_question_does_nothing_else_on_the_main_screen():
    answers = {key for action in ACTIONS if action.scope == "question" for key in action.keys.split()}
    scopes = ("app", "input", "chat", "trace", "editor", "find", "view")
    assert not [key for key in answers for scope in scopes if Keymap({}).action(scope, key)]
