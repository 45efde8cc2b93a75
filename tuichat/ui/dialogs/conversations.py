"""The history: search, resume, rename, export and delete."""

import os
import re
import time
from functools import partial
from pathlib import Path

from textual.app import App

from tuichat.kernel.messages import Command, Delete, Export, ListConversations, Open, Rename
from tuichat.language.events import ConversationListing
from tuichat.ui.commands.copying import typed_path
from tuichat.ui.dialogs.listing import Listing
from tuichat.ui.dialogs.picker import Picker, PickerItem, ask
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.layout.rows import Fragment, Row, fit
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session


class Matches(Listing):
    """During a search, each conversation has a second row: the text that matches."""

    def _excerpts(self) -> list[str]:
        listed = self.dialog.session.conversations
        excerpts = [found.excerpt for found in listed.conversations] if listed else []
        return excerpts if any(excerpts) and len(excerpts) == self.dialog.count() else []

    def natural_height(self, width: int) -> int:
        height = super().natural_height(width)
        return 2 * max(1, min(height, (self.app.size.height - 10) // 2)) if self._excerpts() else height

    def draw(self, width: int, height: int) -> list[Row]:
        if not (excerpts := self._excerpts()):
            return super().draw(width, height)
        words = "|".join(map(re.escape, self.dialog.field.text.split())) or "$"
        rows = []
        for row in super().draw(width, max(1, height // 2)):
            target = row[0].target
            pieces = re.split(f"({words})", excerpts[int(target or 0)], flags=re.IGNORECASE)
            highlighted = (
                Fragment(text, "warning strong" if n % 2 else "muted") for n, text in enumerate(pieces)
            )
            rows += [row, fit([Fragment("     ", target=target), *highlighted], width - 1)]
        return rows


class Conversations(Picker):
    KEY_SCOPES = ("history", *Picker.KEY_SCOPES)

    def __init__(self, session: Session) -> None:
        super().__init__(
            session, "Conversations", lambda _: self._items, "Search titles and messages", "Looking…"
        )
        self.listing = Matches(self)
        self._listed: tuple[ConversationListing, ...] = ()
        self._items: list[PickerItem] = []
        session.conversations = None
        session.send(ListConversations())

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        return [(label("send"), "resume"), *((label(name), name) for name in ("rename", "export", "delete"))]

    def sync(self) -> None:
        listed = self.session.conversations
        if listed:
            self.empty = "Nothing matches." if listed.query else "There are no saved conversations yet."
        if listed and listed.conversations is not self._listed:
            self._listed = listed.conversations
            self._items = [self._item(conversation) for conversation in self._listed]
        super().sync()

    def _item(self, conversation: ConversationListing) -> PickerItem:
        resume = partial(self.session.send, Open(conversation=conversation.id))
        tag = "open now" if conversation.id == self.session.conversation else _age(conversation.updated)
        return PickerItem(conversation.title or "(untitled)", Path(conversation.bot).stem, resume, tag)

    def on_text_area_changed(self) -> None:
        self.session.send(ListConversations(self.field.text))

    def _change(self, command: Command) -> None:
        self.session.send(command)
        self.session.send(ListConversations(self.field.text))

    def action_rename(self) -> None:
        if self._listed:
            selected = self._listed[self.position()]

            def rename(title: str) -> str | None:
                if not title.strip():
                    return "A title cannot be empty."
                self._change(Rename(selected.id, " ".join(title.split())))
                return None

            self.app.push_screen(TextDialog(self.session, "Rename", "The new title:", selected.title, rename))

    def action_export(self) -> None:
        if self._listed:
            export(self.app, self.session, self._listed[self.position()].id)

    def action_delete(self) -> None:
        if self._listed:
            selected = self._listed[self.position()]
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
