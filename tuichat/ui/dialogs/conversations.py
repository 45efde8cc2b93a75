"""The history: search, resume, rename, export and delete."""

import os
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from textual.app import App

from tuichat.kernel.messages import (
    Command,
    ConversationsListed,
    Delete,
    Export,
    ListConversations,
    Open,
    Rename,
)
from tuichat.language.events import ConversationListing
from tuichat.ui.commands.copying import typed_path
from tuichat.ui.dialogs.listing import ListDialog
from tuichat.ui.dialogs.picker import PickerItem, ask
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.layout.rows import Fragment, Row, fit, spread
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session


class Conversations(ListDialog[ConversationListing]):
    """During a search, each conversation has a second row: the text that matches."""

    KEY_SCOPES = ("history", *ListDialog.KEY_SCOPES)

    def __init__(self, session: Session) -> None:
        super().__init__(session, "Conversations", "Search titles and messages")
        self.empty = "Looking…"
        self._served = False
        session.request(ListConversations(), ConversationsListed)

    def hints(self) -> list[Hint]:
        send, other = ("open a copy", "your own") if self._served else ("resume", "served chats")
        return [("send", send), ("served", other), *((name, name) for name in ("rename", "export", "delete"))]

    def items(self) -> Sequence[ConversationListing]:
        if listed := self.session.latest(ConversationsListed):
            none = "There are no served chats." if self._served else "There are no saved conversations yet."
            self.empty = "Nothing matches." if listed.query else none
        return listed.conversations if listed else ()

    def item_height(self) -> int:
        return 1 + any(item.excerpt for item in self.items())

    def item_rows(self, item: ConversationListing, style: str, width: int) -> list[Row]:
        age = "open now" if item.id == self.session.conversation else _age(item.updated)
        tags = [Fragment(f"  {item.trouble}", "warning")] if self._served and item.trouble else []
        tags.append(Fragment(f"  {Path(item.bot).stem} · {age} ", "muted"))
        words = "|".join(map(re.escape, self.field.text.split())) or "$"
        pieces = re.split(f"({words})", f"  {item.excerpt}", flags=re.IGNORECASE)
        excerpt = (Fragment(text, "warning strong" if n % 2 else "muted") for n, text in enumerate(pieces))
        rows = [spread([Fragment(item.title or "(untitled)", style)], tags, width), fit(excerpt, width - 1)]
        return rows[: self.item_height()]

    def action_send(self) -> None:
        if selected := self.current():
            self.close()
            self.session.send(Open(conversation=selected.id))

    def on_text_area_changed(self) -> None:
        self._index = 0
        self.session.send(ListConversations(self.field.text, self._served))

    def action_served(self) -> None:
        self._served = not self._served
        self.on_text_area_changed()

    def _change(self, command: Command) -> None:
        self.session.send(command)
        self.session.send(ListConversations(self.field.text, self._served))

    def action_rename(self) -> None:
        if selected := self.current():

            def rename(title: str) -> str | None:
                if not title.strip():
                    return "A title cannot be empty."
                self._change(Rename(selected.id, " ".join(title.split())))
                return None

            self.app.push_screen(TextDialog(self.session, "Rename", "The new title:", selected.title, rename))

    def action_export(self) -> None:
        if selected := self.current():
            export(self.app, self.session, selected.id)

    def action_delete(self) -> None:
        if selected := self.current():
            delete = PickerItem(
                "Delete it", "with all its branches, for good", partial(self._change, Delete(selected.id))
            )
            ask(self.app, self.session, f"Delete “{selected.title}”?", delete)


def _age(moment: float) -> str:
    minutes = int(time.time() - moment) // 60
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return (
        f"{minutes // 60} h ago" if minutes < 24 * 60 else time.strftime("%Y-%m-%d", time.localtime(moment))
    )


def export(app: App[None], session: Session, conversation: str) -> None:
    def write(name: str) -> str | None:
        path = typed_path(name)
        if os.path.lexists(path):
            return f"{path} exists already. Give another path."
        session.send(
            Export(conversation, "json" if path.suffix.lower() == ".json" else "markdown", str(path))
        )
        return None

    about = "The path of a new file. One that ends in .json gets JSON; any other gets Markdown."
    app.push_screen(TextDialog(session, "Export", about, f"tuichat-{conversation[:12]}.md", write))
