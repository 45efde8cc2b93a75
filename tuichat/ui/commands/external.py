"""Hands the script to the user's own editor."""

import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from textual.app import App

from tuichat.ui.state.session import Session
from tuichat.ui.widgets.editor import Editor


def edit_outside(app: App[None], session: Session, editor: Editor) -> bool:
    """Whether the text came back changed. It goes out as a copy, so saving keeps all its usual checks."""
    command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    before, failure = editor.source, None
    with app.suspend():
        # An exception that left `suspend` would leave the screen undrawn.
        try:
            editor.change_source(_edited(shlex.split(command), session.bot.name, before))
        except subprocess.CalledProcessError as error:
            failure = f"{command} ended with status {error.returncode}, so the script is as it was."
        except (OSError, ValueError) as error:
            failure = f"{command} could not edit the script: {error}. Set $EDITOR to your editor."
    if failure:
        session.note(failure, "error")
    return editor.source != before


def _edited(command: list[str], name: str, source: str) -> str:
    with TemporaryDirectory(prefix="tuichat-") as folder:
        copy = Path(folder, name)
        copy.write_text(source, encoding="utf-8")
        ended = subprocess.run([*command, str(copy)], check=False)
        if (
            ended.returncode > 0
        ):  # The status is negative after a hang-up. What the editor saved still counts.
            ended.check_returncode()
        return copy.read_text(encoding="utf-8-sig")
