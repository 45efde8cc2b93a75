"""Opens the form of settings: when asked, and when the bot lacks a parameter."""

from textual.app import App

from tuichat.kernel.messages import Form, FormAnswered
from tuichat.language.events import Event
from tuichat.ui.dialogs.form import FormDialog
from tuichat.ui.state.session import Session


class Configuring:
    def __init__(self, app: App[None], session: Session) -> None:
        self.app = app
        self.session = session
        self._form: Form | None = None
        session.listeners.append(self._hear)

    def action_settings(self) -> None:
        if self._form is None:
            self.session.flash("The bot is still loading.")
        elif not any(isinstance(screen, FormDialog) for screen in self.app.screen_stack):
            self.app.push_screen(FormDialog(self.session, self._form))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Form):
            self._form = event
            if event.is_needed:
                self.session.flashed = None  # the chat has the reason, and the footer is for the form's keys
                self.action_settings()
        elif isinstance(event, FormAnswered):
            self.session.flash(
                event.error or "The settings are applied.", "error" if event.error else "success"
            )
