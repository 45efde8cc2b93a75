import sys
from pathlib import Path

import pytest

from tests.support.scripts import edit, write_bot
from tuichat import Chat, ScriptError, keep
from tuichat.bots.resolve import find_bot, list_bots
from tuichat.testing import ScriptedModel


async def greeting(bot, **options):
    async with Chat(bot, ScriptedModel({}), **options) as chat:
        return chat.greeting


async def test_a_bot_named_like_a_package_still_imports_the_package(script, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    path = script("import colorsys\nasync def bot(): yield say(colorsys.rgb_to_hsv.__name__)", "colorsys.py")
    assert await greeting(path) == "rgb_to_hsv"


async def test_helpers_of_one_name_in_two_folders_stay_apart(script):
    for folder in "ab":
        script(f"WORD = {folder!r}", f"{folder}/words.py")
        path = script("from words import WORD\nasync def bot(): yield say(WORD)", f"{folder}/bot.py")
        assert await greeting(path) == folder
        assert not list(path.parent.glob("__pycache__"))


async def test_an_error_in_a_helper_names_both_files(script):
    script("\n1 / 0", "broken_helper.py")
    with pytest.raises(
        ScriptError, match=r"bot.py, line 2: ZeroDivisionError.*\(in broken_helper.py, line 2\)"
    ):
        await greeting(script("import broken_helper"))


async def test_a_file_as_windows_saves_it_runs_and_is_described(home):
    path = home / "bots" / "Café bot.PY"
    path.parent.mkdir(parents=True)
    source = '"""Dit é."""\nfrom tuichat import say\n\nasync def bot():\n    yield say("""é\nè""")\n'
    path.write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    assert await greeting("Café bot") == await greeting(str(path)) == "é\nè"
    assert ("Café bot", "Dit é.") in [(bot.name, bot.description) for bot in list_bots()]


@pytest.mark.parametrize(
    ("source", "cause"),
    [("x = 1", "defines no bot"), ("async def bot(): pass", "line 2: bot must be an async generator")],
)
async def test_a_file_without_a_bot_says_so(script, source, cause):
    with pytest.raises(ScriptError, match=cause):
        await greeting(script(source))


def test_a_name_is_never_looked_up_in_the_current_folder(tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    write_bot(tmp_path / "chat.py", "")
    assert find_bot("chat").parent != tmp_path
    own = write_bot(home / "bots" / "chat.py", "")
    assert find_bot("chat") == own
    with pytest.raises(ScriptError, match="Did you mean 'reflect'"):
        find_bot("reflekt")


async def test_parameters_are_typed(script):
    path = script("""
        from pathlib import Path
        async def bot(count: int, loud: bool = False, tags: list[str] = [], folder: Path | None = None, n=1):
            yield say(repr((count, loud, tags, folder, n)))
    """)
    given = {"count": "3", "loud": "yes", "tags": '["a"]', "folder": "notes", "n": "2"}
    assert await greeting(path, parameters=given) == repr((3, True, ["a"], Path.cwd() / "notes", 2))
    for wrong, cause in [
        ({}, "--set count="),
        ({"count": "x"}, "'x' is no value"),
        ({"cont": "1"}, "'cont'"),
    ]:
        with pytest.raises(ScriptError, match=cause):
            await greeting(path, parameters=wrong)


async def test_keep_holds_an_object_until_its_loader_changes(script):
    path = script("""
        import uuid
        def load(): return f"a{uuid.uuid4()}"
        async def bot():
            while True:
                yield listen()
                yield say(keep(load))
    """)
    async with Chat(path, ScriptedModel({})) as chat:
        first = await chat.send("go")
        edit(path, "import uuid", "import uuid\n\n")
        await chat.reload()
        assert await chat.send("go") == first
        edit(path, 'f"a', 'f"b')
        await chat.reload()
        assert (await chat.send("go")).startswith("b")


def test_keep_tells_lambdas_closures_and_arguments_apart():
    def loader(value):
        return lambda: [value]

    assert [keep(lambda: 1), keep(lambda: 2), keep(loader(3)), keep(loader(4))] == [1, 2, [3], [4]]
    assert keep(loader(3)) is keep(loader(3))
    assert (keep(list, "a"), keep(list, "b")) == (["a"], ["b"])
