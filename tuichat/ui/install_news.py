"""Tells of the install that `make run` left going behind the app."""

import asyncio

from tuichat import installation
from tuichat.ui.state.session import Session

_POLL_SECONDS = 1


async def follow_install(session: Session) -> None:
    """Ends with the install."""
    is_running = True
    while is_running:
        await asyncio.sleep(_POLL_SECONDS)
        is_running = installation.is_held("llama")  # first: the last news comes before the lock ends
        if news := installation.take_news():
            text, kind = news
            if kind == "success" and session.status.model:
                text += f" {session.keys.label('models')} loads a model on it."
            session.note(text, kind)
