"""Carries out the screen's commands on saved conversations."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.kernel import messages
from tuichat.language.errors import HistoryError
from tuichat.language.events import Event


def carry_out(command: messages.HistoryCommand, emit: Callable[[Event], None]) -> None:
    with History() as history:
        match command:
            case messages.ListConversations(query):
                emit(messages.ConversationsListed(query, tuple(history.search(query))))
            case messages.Rename(conversation, title):
                history.rename(conversation, title)
            case messages.Delete(conversation):
                history.delete(conversation)
            case messages.Export(conversation, format, path):
                emit(_write_new(Path(path).expanduser().absolute(), export(history, conversation, format)))


def is_saved(conversation: str) -> bool:
    with History() as history:
        return any(row.id == conversation for row in history.search())


def _write_new(path: Path, text: str) -> messages.Done:
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(text)
    except OSError as error:
        raise HistoryError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    return messages.Done(f"Exported to {path}.")
