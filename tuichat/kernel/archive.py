"""Answers the screen's questions about saved conversations."""

import os
from pathlib import Path

from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.kernel import messages
from tuichat.language.errors import HistoryError


def listed(query: str) -> messages.ConversationsListed:
    with History() as history:
        found = history.search(query)
    rows = (messages.ConversationListing(row.id, row.title, row.bot, row.updated) for row in found)
    return messages.ConversationsListed(query, tuple(rows))


def rename(command: messages.Rename) -> None:
    with History() as history:
        history.rename(command.conversation, command.title)


def delete(command: messages.Delete) -> None:
    with History() as history:
        history.delete(command.conversation)


def exported(command: messages.Export) -> messages.Exported:
    with History() as history:
        text = export(history, command.conversation, command.format)
    path = Path(command.path).expanduser().absolute()
    try:
        with open(
            path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.write(text)
    except OSError as error:
        raise HistoryError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    return messages.Exported(str(path))
