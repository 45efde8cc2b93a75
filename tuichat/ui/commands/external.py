"""Hands the script, or the file of cases, to the user's own editor."""

import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from textual.app import App

from tuichat.ui.state.session import Session
from tuichat.ui.widgets.editor import Editor

_TAKE_A_LINE = {"vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak"}  # as +N


def edit_outside(app: App[None], session: Session, editor: Editor) -> bool:
    """Whether the text came back changed. It goes out as a copy, so saving keeps all its usual checks."""
    before = editor.source
    _hand_over(
        app,
        session,
        "the script",
        lambda command: editor.change_source(_edited(command, session.bot.name, before)),
    )
    return editor.source != before


def edit_file(app: App[None], session: Session, path: Path, line: int) -> None:
    def edit(command: list[str]) -> None:
        takes_line = any(Path(program).name in _TAKE_A_LINE for program in command[:1])
        subprocess.run([*command, *[f"+{line}"] * takes_line, str(path)], check=False)

    _hand_over(app, session, path.name, edit)


def _hand_over(app: App[None], session: Session, what: str, edit: Callable[[list[str]], None]) -> None:
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    failure = None
    with app.suspend():
        # An exception that left `suspend` would leave the screen undrawn.
        try:
            edit(shlex.split(command))
        except subprocess.CalledProcessError as error:
            failure = f"{command} ended with status {error.returncode}, so {what} is as it was."
        except (OSError, ValueError) as error:
            failure = f"{command} could not edit {what}: {error}. Set $EDITOR to your editor."
    if failure:
        session.note(failure, "error")


def _edited(command: list[str], name: str, source: str) -> str:
    with TemporaryDirectory(prefix="tuichat-") as folder:
        copy = Path(folder, name)
        copy.write_text(source, encoding="utf-8")
        ended = subprocess.run([*command, str(copy)], check=False)
        # The status is negative after a hang-up. What the editor saved still counts.
        if ended.returncode > 0:
            ended.check_returncode()
        return copy.read_text(encoding="utf-8-sig")
