"""The pickers for bots, models, conversations and themes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tuichat.bots.resolve import BotListing, find_bot, list_bots
from tuichat.bots.scaffold import create_bot, is_path
from tuichat.kernel.messages import ListModels, ModelsListed, Open, SwitchModel
from tuichat.language.errors import ScriptError, TuichatError
from tuichat.language.generation import ModelListing
from tuichat.ui.commands.copying import typed_path
from tuichat.ui.dialogs.base import Commands
from tuichat.ui.dialogs.conversations import Conversations, export
from tuichat.ui.dialogs.picker import Picker, PickerItem, matching
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.files.mentions import paths_from
from tuichat.ui.files.settings import remember_theme
from tuichat.ui.layout.status import model_label

_MOST_PATHS = 100


class Pickers(Commands):
    def action_new_conversation(self) -> None:
        self.session.send(Open(bot=str(self.session.bot)))

    def action_conversations(self) -> None:
        self.app.push_screen(Conversations(self.session))

    def action_export_current(self) -> None:
        if self.session.conversation:
            export(self.app, self.session, self.session.conversation)

    def action_bots(self) -> None:
        known = [self._bot(bot) for bot in list_bots()]

        def offer(query: str) -> list[PickerItem]:
            path = query.strip()
            typed = PickerItem(path, "open this file", partial(self._open_bot, path))
            new = PickerItem("New bot…", "start one of your own", partial(self.action_new_bot, path))
            return [*([typed] if is_path(path) else matching(known, query)), new]

        self.app.push_screen(Picker(self.session, "Bots", offer, "Search, or type the path of a .py file"))

    def action_new_bot(self, name: str = "") -> None:
        def create(name: str) -> str | None:
            try:
                path = create_bot(" ".join(name.split()))
            except (ValueError, RuntimeError) as error:
                return f"That is no name for a bot: {error}."
            except TuichatError as error:
                return str(error)
            self._open_bot(str(path))
            return None

        about = "Its name among your own bots, or a path that ends in .py:"
        self.app.push_screen(TextDialog(self.session, "New bot", about, name, create))

    def _bot(self, bot: BotListing) -> PickerItem:
        tag = "open now" if bot.path == self.session.bot else "" if bot.shipped else "yours"
        return PickerItem(bot.name, bot.description, partial(self._open_bot, str(bot.path)), tag)

    def _open_bot(self, path: str) -> None:
        try:
            self.session.send(Open(bot=str(find_bot(path))))
        except (ScriptError, OSError, RuntimeError) as error:
            self.session.note(str(error), "error")

    def action_models(self) -> None:
        self.session.send(ListModels())
        hint = "Search, or type a path, owner/repo:Q4_K_M, a URL or ollama:NAME"
        self.app.push_screen(Picker(self.session, "Models", self._models, hint, empty="Looking…"))

    def _models(self, query: str) -> list[PickerItem]:
        """Those lately used come first. What was typed comes last, unless it is on disk."""
        listed, name = self.session.latest(ModelsListed) or ModelsListed(()), query.strip()
        known = {one: ModelListing(one, one, ready=True) for one in listed.recent}
        known |= {model.name: model for model in listed.models}
        found = matching([self._model(model, model.name in listed.recent) for model in known.values()], query)
        if not name or name in known:
            return found
        endings = (".gguf", "/") if "/" in name else (".gguf",)
        paths = [path for path in paths_from(name) if path.lower().endswith(endings) and path != name]
        found += (
            PickerItem(Path(path).name + "/" * path.endswith("/"), "", self._switch(path), path=path)
            for path in paths[:_MOST_PATHS]
        )
        typed = PickerItem(name, "load this name or path", self._switch(name))
        return [typed, *found] if "/" in name and os.path.exists(typed_path(name)) else [*found, typed]  # noqa: PTH110

    def _model(self, model: ModelListing, is_recent: bool) -> PickerItem:
        loaded = self.session.status.model
        states = {
            "in use": loaded and loaded.name == model.name,
            "used lately": is_recent,
            "to download": not model.ready,
        }
        state = next((words for words, holds in states.items() if holds), "")
        state = ", ".join(filter(None, ("default" * model.default, state)))
        tag = f"{state} {model.size_text:>8}  {model.fit_text:9}".lstrip()
        label = model_label(model.name) if Path(model.name).is_absolute() else model.name
        return PickerItem(label, model.source * (model.source != label), self._switch(model.name), tag)

    def _switch(self, name: str) -> Callable[[], None]:
        return partial(self.session.send, SwitchModel(name))

    def action_themes(self) -> None:
        themes = [
            PickerItem(
                name,
                "dark" if theme.dark else "light",
                partial(self._use_theme, name),
                "in use" * (name == self.app.theme),
            )
            for name, theme in sorted(self.app.available_themes.items())
        ]
        self.app.push_screen(Picker(self.session, "Themes", partial(matching, themes), "Search"))

    def _use_theme(self, name: str) -> None:
        if self.app.no_color:
            self.session.flash("NO_COLOR is set, so this theme is for when it is not.")
        else:
            self.app.theme = name
        try:
            remember_theme(name)
        except OSError as error:
            self.session.note(f"The theme cannot be remembered: {error}", "warning")
