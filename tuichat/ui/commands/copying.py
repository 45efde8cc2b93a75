"""Gets text out of the app: to the terminal's clipboard by OSC 52, or to a file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from textual.app import App

from tuichat.terminal import printable
from tuichat.ui.dialogs.picker import Picker, PickerItem
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.layout.markdown import code_blocks
from tuichat.ui.state.session import Session


def copy(app: App[None], session: Session, text: str, what: str) -> None:
    if not text:
        session.flash("There is nothing to copy.")
        return
    app.copy_to_clipboard(printable(text))
    # No terminal says whether it took the text, and tmux by default does not.
    hint = " tmux needs: set -g set-clipboard on" if "TMUX" in os.environ else ""
    session.flash(f"Sent {what} to the terminal's clipboard.{hint}", "success")


def copy_code(app: App[None], session: Session, reply: str) -> None:
    if items := _code_items(reply, lambda code: copy(app, session, code, "the code")):
        _pick(app, session, "Copy a code block", items)
    else:
        session.flash("This reply has no code block.")


def save_to_file(app: App[None], session: Session, reply: str) -> None:
    def ask_where(text: str, name: str = "code.txt") -> None:
        write = partial(_write_new, session, printable(text))
        app.push_screen(TextDialog(session, "Write to a file", "The path of a new file:", name, write))

    whole = PickerItem("The whole reply", "", partial(ask_where, reply, "reply.md"))
    _pick(app, session, "Write to a file", [whole, *_code_items(reply, ask_where)])


def _code_items(reply: str, take: Callable[[str], None]) -> list[PickerItem]:
    return [
        PickerItem(f"Code block {number}", code.strip().partition("\n")[0], partial(take, code))
        for number, code in enumerate(code_blocks(reply), 1)
    ]


def _pick(app: App[None], session: Session, title: str, items: list[PickerItem]) -> None:
    if len(items) == 1:
        items[0].take()
    else:
        app.push_screen(Picker(session, title, lambda _: items))


def typed_path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip())).absolute()  # noqa: PTH111  (Path's raises for "~nobody")


def _write_new(session: Session, text: str, name: str) -> str | None:
    path = typed_path(name)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        return f"{error.strerror}: {path}. Give another path."
    session.flash(f"Wrote {path}.", "success")
    return None
