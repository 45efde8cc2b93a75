import gc
import sys
import threading
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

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


def test_keep_tells_defaults_partials_and_changed_captures_apart():
    assert [keep(lambda n=n: n * 2) for n in (1, 2, 3, True)] == [2, 4, 6, 2]
    assert [keep(lambda *, n=n: repr(n)) for n in (1, 1.0)] == ["1", "1.0"]
    assert keep(partial(list, "ab")) is keep(partial(list, "ab")) != keep(partial(list, "cd"))
    items, totals = [], []
    for number in (1, 2):
        items.append(number)
        totals.append(keep(lambda: sum(items)))
    assert totals == [1, 3]


def test_keep_runs_a_loader_that_counts_its_loads_once():
    loads = []
    for _ in range(3):
        keep(lambda: loads.append(1))
    assert loads == [1]


def test_keep_refuses_a_capture_that_it_cannot_compare():
    holder = SimpleNamespace(lock=threading.Lock())
    with pytest.raises(TypeError, match="cannot tell when this SimpleNamespace changes"):
        keep(lambda: holder.lock)


async def test_keep_sees_a_loop_variable_at_the_top_level(script):
    path = script("""
        found = []
        for n in (1, 2):
            found.append(keep(lambda: n * 2))
        async def bot(): yield say(repr(found))
    """)
    assert await greeting(path) == "[2, 4]"


@pytest.mark.parametrize(
    "statement",
    [
        "from prompts import WORD",
        "import importlib; WORD = importlib.import_module('prompts').WORD",
        "from parts import inner; WORD = inner.WORD",
        "import parts.inner; WORD = parts.inner.WORD",
    ],
)
async def test_two_open_bots_each_have_their_own_helpers(script, statement):
    async with AsyncExitStack() as stack:
        chats = []
        for folder in "ab":
            script(f"WORD = {folder!r}", f"{folder}/prompts.py")
            script("from prompts import WORD", f"{folder}/parts/deep.py")
            script("from .deep import WORD", f"{folder}/parts/inner.py")
            source = f"async def bot():\n    yield listen()\n    {statement}\n    yield say(WORD)"
            chat = Chat(script(source, f"{folder}/bot.py"), ScriptedModel({}))
            chats.append(await stack.enter_async_context(chat))
        assert [await chat.send("go") for chat in chats] == ["a", "b"]
    assert "prompts" not in sys.modules


OWN_ERROR = """
    import helper

    class Busy(ToolError): ...

    @tool(read_only=True)
    def ask(which: str) -> None:
        raise (Busy if which == "own" else helper.Busy)("later")

    async def bot():
        while True:
            try:
                await ask((yield listen()))
            except Busy:
                yield say("own")
            except helper.Busy:
                yield say("helper's")
"""


async def test_a_broken_save_leaves_the_old_bot_its_error_classes(script):
    script("class Busy(ToolError): ...", "helper.py")
    path = script(OWN_ERROR)
    async with Chat(path, ScriptedModel({})) as chat, Chat(path, ScriptedModel({})) as twin:
        edit(path, "async def bot", "1 / 0\nasync def bot")
        with pytest.raises(ScriptError) as kept_alive:
            await chat.reload()
        for one in (chat, twin):
            assert [await one.send("own"), await one.send("other")] == ["own", "helper's"]
    assert kept_alive.value.line == 10


async def test_a_version_that_is_no_longer_used_leaves_no_module_behind(script):
    def loaded():
        gc.collect()
        return sum(name.startswith("tuichat_bot_") for name in sys.modules)

    script("class Busy(ToolError): ...", "helper.py")
    async with Chat(script(OWN_ERROR), ScriptedModel({})) as chat:
        before = loaded()
        for _ in range(5):
            await chat.reload()
        assert loaded() <= before


@pytest.mark.filterwarnings("ignore:.*fork")
async def test_a_kept_process_pool_and_an_old_pickle_work_after_a_reload(script):
    script("class Box: ...\ndef double(number): return number * 2", "helper.py")
    path = script("""
        import multiprocessing, pickle
        from concurrent.futures import ProcessPoolExecutor
        import helper

        pool = keep(lambda: ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
        saved = keep(lambda: pickle.dumps(helper.Box()))

        @tool(read_only=True)
        def work(text: str) -> list[int | bool]:
            found = [pool.submit(helper.double, 2).result(), type(pickle.loads(saved)) is helper.Box]
            if text == "last":
                pool.shutdown()
            return found

        async def bot():
            while True:
                yield say(str(await work((yield listen()))))
    """)
    async with Chat(path, ScriptedModel({})) as chat:
        assert await chat.send("first") == "[4, True]"
        await chat.reload()
        gc.collect()
        assert await chat.send("last") == "[4, True]"
