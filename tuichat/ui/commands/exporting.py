"""Asks where a conversation should be exported to."""

import os

from textual.app import App

from tuichat.kernel.messages import Export
from tuichat.ui.commands.copying import typed_path
from tuichat.ui.dialogs.prompt import PromptDialog
from tuichat.ui.state.session import Session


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
    app.push_screen(PromptDialog(session, "Export", about, f"tuichat-{conversation[:12]}.md", write))
