import asyncio
import re
import subprocess
import sys

from textual.events import AppBlur

from tests.support.screen import running, turn, using
from tuichat import paths
from tuichat.kernel import messages, model_loader
from tuichat.language import events
from tuichat.language.generation import ModelListing
from tuichat.models import pool
from tuichat.testing import ScriptedModel
from tuichat.ui.keys import ACTIONS


def shown(user):
    return [name for name, pane in user.app.bench.panes.all.items() if pane.region.width]


async def test_panes_hide_zoom_and_become_tabs(bot):
    async with using(bot) as user:
        assert shown(user) == ["script", "chat", "trace"]
        await user.press("f4", "f9")
        assert shown(user) == ["script", "chat"]
        await user.press("f4", "f5")
        assert shown(user) == ["trace"]
        await user.press("f5")
        assert shown(user) == ["script", "chat", "trace"]
        await user.pilot.resize_terminal(80, 24)
        await user.press("tab")
        assert shown(user) == ["script"] and "F3 Chat" in user.screen


async def test_choosing_bots_and_models(bot):
    listed = messages.ModelsListed(
        (ModelListing("big", "a/b", False, True), ModelListing("tiny", "c", True, False))
    )
    async with using(bot, (80, 24)) as user:
        await user.press("f6", *"reflect", "enter", "f6", *"./absent.py", "enter", "ctrl+n", "f7")
        await user.emit(listed)
        assert "default, to download" in user.screen
        await user.press(*"tin", "enter", "f7", *"~/my.gguf", "enter")
        assert "There is no bot file" in user.screen
        assert user.sent(messages.Open | messages.SwitchModel) == [
            messages.Open(str(paths.SHIPPED_BOTS / "reflect.py")),
            messages.Open(str(bot)),
            messages.SwitchModel("tiny"),
            messages.SwitchModel("~/my.gguf"),
        ]


async def test_the_history(bot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = tuple(events.ConversationListing(id, f"About {id}", str(bot), 0) for id in ("x", "y"))
    async with using(bot, (80, 24)) as user:
        await user.press("f8", *"abo")
        assert user.sent(messages.ListConversations)[-1].query == "abo"
        await user.emit(messages.ConversationsListed("abo", rows))
        await user.press("down", "ctrl+r", *"New", "enter", "ctrl+e", *"out.JSON", "enter")
        await user.press("ctrl+d", "enter", "ctrl+d", "down", "enter", "up", "enter")
        assert [c for c in user.kernel.commands if not isinstance(c, messages.ListConversations)] == [
            messages.Rename("y", "New"),
            messages.Export("y", "json", str(tmp_path / "out.JSON")),
            messages.Delete("y"),
            messages.Open(conversation="x"),
        ]


async def test_a_theme_from_the_palette_is_remembered(bot):
    async with using(bot) as user:
        await user.press("ctrl+p", *"theme", "enter", *"textual-light", "enter")
    async with using(bot) as user:
        assert user.app.theme == "textual-light"


async def test_remapped_keys_act_and_show(bot, home):
    home.mkdir()
    (home / "settings.toml").write_text('[keys]\nredo = "f10"\nhelpp = "f11"')
    async with using(bot, (80, 24)) as user:
        assert "Did you mean 'help'?" in user.words
        await user.press("ctrl+r", "f10", "f1")
        assert user.sent(messages.Redo) == [messages.Redo()]
        assert "F10 Redo the last turn" in user.words


async def test_every_command_in_the_palette_has_an_owner_and_a_tiny_screen_survives(bot):
    async with using(bot, (20, 6)) as user:
        owners = [handler for _, handler in user.app.bench.route()]
        for action in ACTIONS:
            if action.scope in {"app", "chat", "trace"}:
                assert any(f"action_{action.name}" in vars(type(owner)) for owner in owners), action.name
        await user.work(*turn("1", "hello there", "| a | b |\n|-|-|\n| 1 | 2 |"))
        for key in ("f1", "f2", "f4", "f6", "f8", "ctrl+l"):
            await user.press(key)
            await user.press("escape")
        assert user.composer.has_focus


def test_the_screen_imports_nothing_heavy():
    code = "import sys, tuichat.ui.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pydantic", "llguidance", "torch", "tuichat.api"} & set(loaded.split())


async def test_the_pane_in_use_is_the_wide_one_and_the_script_keeps_its_place(bot):
    bot.write_text("".join(f"            x{n} = [" + "word, " * 15 + "]\n" for n in range(100)))
    async with using(bot, (160, 45)) as user:
        panes = user.app.bench.panes.all
        assert panes["chat"].region.width >= 80 and user.editor.wrapped_document.height == 101
        await user.press("f4")
        assert panes["trace"].region.width >= 80
        await user.press("alt+g", *"60", "enter")
        assert panes["script"].region.width >= 80 and user.editor.wrapped_document.height == 201
        user.app.post_message(AppBlur())
        await user.settle()
        assert "x59 =" in user.screen and panes["script"].region.width >= 80
        top = re.search(r"x\d+", user.screen)[0]
        await user.press("f3")
        assert abs(int(re.search(r"x(\d+)", user.screen)[1]) - int(top[1:])) <= 1
        await user.press("f2")
        assert "x59 =" in user.screen


async def test_the_list_of_models_completes_paths(bot, tmp_path):
    (folder := tmp_path / "my models").mkdir()
    for name in ("a.gguf", "b.GGUF", "notes.txt"):
        (folder / name).touch()
    async with using(bot, (80, 24)) as user:
        await user.press("f7")
        await user.paste(f"{tmp_path}/my m")
        await user.press("tab")
        assert "a.gguf b.GGUF" in user.words and "notes" not in user.words
        await user.press("b", "tab", "enter")
        assert user.sent(messages.SwitchModel) == [messages.SwitchModel(str(folder / "b.GGUF"))]


async def test_the_list_of_models_starts_with_those_lately_used(bot, monkeypatch):
    monkeypatch.setattr(pool, "open_model", lambda *args: asyncio.sleep(0, ScriptedModel({})))
    monkeypatch.setattr(model_loader, "list_models", lambda options: [ModelListing("listed", "a/b", True)])
    for name in ("/models/old.gguf", "http://me:secret@localhost/v1"):
        async with running(bot, name) as user:
            await user.until(lambda: user.app.session.status.model)
    async with running(bot, ScriptedModel({})) as user:
        await user.press("f7")
        await user.until("listed")
        assert re.search("localhost/v1 used lately old.gguf /models/old.gguf used lately listed", user.words)
        assert "secret" not in user.words
