from tests.support.screen import SCRIPT, using
from tuichat import paths
from tuichat.kernel.messages import Opened, Reload, ScriptFailed, ScriptLoaded, ScriptRead


async def change_on_disk(user, bot, source):
    bot.write_text(source)
    await user.work(ScriptRead(str(bot)), ScriptLoaded(str(bot), True))


async def test_saving_reloads_and_an_error_shows_at_its_line(bot):
    async with using(bot) as user:
        await user.press("f2", "#")
        assert "my bot.py ●" in user.screen
        await user.press("!", "ctrl+s")
        assert bot.read_text() == "#!" + SCRIPT and user.sent(Reload) == [Reload()]
        await user.work(ScriptFailed("invalid syntax", 4))
        assert "4✗ async def" in user.screen and "my bot.py ✗" in user.screen
        await user.work(ScriptLoaded(str(bot), True))
        assert "4✗" not in user.screen


async def test_odd_characters_survive_a_save_and_never_reach_the_screen(bot):
    source = "a = '\x1b[2J\u2028\x85'\n\x0c\n"
    bot.write_text(source)
    async with using(bot) as user:
        await user.press("f2", "#", "ctrl+s")
        assert bot.read_text() == "#" + source and "\x1b" not in user.screen


async def test_a_file_that_is_not_utf8_is_never_saved_over(bot):
    bot.write_bytes(b"# caf\xe9\n")
    async with using(bot) as user:
        await user.press("f2", "x", "ctrl+s")
        assert "cannot be read as UTF-8" in user.screen and bot.read_bytes() == b"# caf\xe9\n"


async def test_a_change_on_disk_and_unsaved_edits_never_overwrite_each_other(bot):
    async with using(bot) as user:
        await change_on_disk(user, bot, "one\n")
        assert user.editor.source == "one\n"
        await user.press("f2", "#")
        await change_on_disk(user, bot, "two\n")
        assert user.editor.source == "#one\n" and "changed on disk" in user.screen
        await user.press("ctrl+s", "enter")
        assert (user.editor.source, bot.read_text()) == ("#one\n", "two\n")
        await user.press("ctrl+s", "down", "enter")
        assert user.editor.source == "two\n"
        await user.press("ctrl+z")
        bot.write_text("unannounced\n")
        await user.press("ctrl+s")
        assert bot.read_text() == "unannounced\n"
        await user.press("down", "down", "enter")
        assert bot.read_text() == "#one\n"


async def test_a_shipped_bot_is_saved_as_the_users_own_copy():
    shipped, own = paths.SHIPPED_BOTS / "chat.py", paths.user_bots() / "chat.py"
    original = shipped.read_text()
    async with using(shipped) as user:
        await user.press("f2", "#", "ctrl+s")
        assert own.read_text() == "#" + original and user.sent(Reload) == [Reload(str(own))]
        await user.work(Opened("c2", str(shipped)))
        await user.press("!", "ctrl+s")
        assert "You already have a different chat.py" in user.screen
        await user.press("down", "enter")
        assert own.with_name("chat_2.py").read_text() == "!" + original
    assert (own.read_text(), shipped.read_text()) == ("#" + original, original)


async def test_switching_bots_and_quitting_lose_nothing(bot):
    other = bot.with_name("other.py")
    other.write_text("pass\n")
    async with using(bot) as user:
        await user.press(*"sent", "enter", *"draft", "f2", "#")
        await user.work(Opened("c2", str(other)))
        assert user.editor.source == "pass\n"
        await user.work(Opened("c3", str(bot)))
        assert user.editor.source == "#" + SCRIPT
    assert user.kernel.closed and "unsaved edits" in user.app.farewell
    bot.write_text("meanwhile\n")
    async with using(bot) as user:
        assert (user.editor.source, user.composer.text) == ("#" + SCRIPT, "sent\ndraft")
        assert "changed on disk" in user.screen


async def test_find_and_indentation(bot):
    async with using(bot, (80, 24)) as user:
        await user.press("ctrl+f", *"yield", "enter")
        assert user.editor.selection == ((6, 8), (6, 13)) and "2/2 found" in user.screen
        await user.press(
            "escape", "end", "enter", *"if x:", "enter", "y", "enter", "backspace", "z", "shift+tab"
        )
        assert user.editor.source.endswith("answer()\n        if x:\n            y\n    z\n")
        assert "Find" not in user.screen


async def test_comments_toggle_and_a_line_is_gone_to(bot):
    async with using(bot, (80, 24)) as user:
        await user.press("alt+g", *"x", "enter")
        assert "from 1 to 8" in user.screen
        await user.press("backspace", "5", "enter")
        assert user.editor.has_focus and user.editor.cursor_location == (4, 4)
        await user.press("shift+down", "ctrl+underscore")
        assert "    # while True:\n    #     yield listen()\n        yield answer()" in user.editor.source
        await user.press("ctrl+slash")
        assert user.editor.source == SCRIPT
        await user.press("ctrl+end", "up", "end", "ctrl+underscore", "!")
        assert user.editor.source.endswith("        # yield answer()!\n")
        await user.press("ctrl+z", "ctrl+z")
        assert user.editor.source == SCRIPT


async def test_a_script_that_does_not_load_says_so_once(bot):
    for size, key in (((160, 40), "f3"), ((80, 24), "f3"), ((80, 24), "f2")):
        async with using(bot, size) as user:
            await user.press(key)
            await user.work(ScriptFailed("invalid syntax", 4))
            assert user.screen.count("invalid syntax") == 1
