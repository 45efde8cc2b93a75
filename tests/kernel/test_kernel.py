import os
import stat

import pytest

from tests.support.kernel import kernel
from tests.support.scripts import edit, write_bot
from tuichat.kernel import client
from tuichat.kernel import messages as m
from tuichat.language.events import HoleStarted, Rebuilt, Shown, TurnEnded, TurnStarted

BOT = """
    import os, re, time
    from tuichat.testing import ScriptedModel
    from wording import PREFIX

    @tool
    def mail(to: str) -> str:
        return "sent"

    async def bot():
        count = 0
        while True:
            text = yield listen()
            count += 1
            print("heard", text)
            while text == "spin":
                pass
            while text == "stubborn":
                try:
                    time.sleep(100)
                except BaseException:
                    pass
            if text == "crash":
                os.abort()
            if text == "mail":
                yield say(await mail("you"))
            if text == "long":
                yield answer(model=ScriptedModel({"answer": ["word " * 900]}, delay=0.02))
            if text == "hole":
                yield hole("word", model=ScriptedModel({"word": ["owl"]}))
            yield say(f"{PREFIX}{count}")
"""


@pytest.fixture
def bot(tmp_path):
    (tmp_path / "wording.py").write_text("PREFIX = '#'")
    return write_bot(tmp_path / "bot.py", BOT)


def reply(events):
    return events.of(TurnEnded)[-1].reply


def replies_on_record(events):
    return [(e.status, e.reply) for e in events.of(Rebuilt)[-1].events if isinstance(e, TurnEnded)][1:]


async def test_what_a_replay_prints_stays_with_its_own_turn(bot):
    async with kernel(bot) as screen:
        await screen.do(m.Send("one"))
        await screen.do(m.Send("two"))
        events = await screen.do(m.Redo())
    assert m.Printed("heard one\n") in events.of(Rebuilt)[-1].events
    assert events.of(m.Printed) == [m.Printed("heard two\n")]


async def test_saves_reload_and_redo_and_a_broken_one_changes_nothing(bot):
    async with kernel(bot) as screen:
        events = await screen.do(m.Send("hi"))
        assert (reply(events), events.of(m.Printed)) == ("#1", [m.Printed("heard hi\n")])

        (bot.parent / "wording.tmp").write_text("PREFIX = '*'")
        (bot.parent / "wording.tmp").replace(bot.parent / "wording.py")
        events = await screen.until(m.Idle)
        assert (events.of(TurnStarted)[-1].previous_reply, reply(events)) == ("#1", "*1")

        edit(bot, "count += 1", "count +=")
        events = await screen.until(m.Idle)
        assert events.of(m.ScriptFailed)[0].line == 14
        assert events.of(m.ScriptRead)
        assert reply(await screen.do(m.Send("hi"))) == "*2"

        edit(bot, "count +=", "count += 5")
        assert reply(await screen.do(m.Reload())) == "*10"
        assert not (await screen.do(m.Reload())).of(m.ScriptLoaded)
        assert "missing.gguf" in screen.events.of(m.ModelFailed)[0].error


async def test_a_bot_that_starts_broken_runs_once_it_is_mended(bot):
    edit(bot, "count = 0", "count =")
    async with kernel(bot) as screen:
        assert screen.events.of(m.ScriptFailed)[0].line == 11
        assert (await screen.do(m.Send("keep me"))).of(m.Refused)[0].unsent == "keep me"
        edit(bot, "count =", "count = 0")
        await screen.until(m.ScriptLoaded)
        await screen.until(m.Idle)
        assert reply(await screen.do(m.Send("hi"))) == "#1"


async def test_a_turn_whose_tool_raised_is_redone_once_the_tool_is_mended(tmp_path):
    source = """
        @tool(read_only=True)
        def price() -> float:
            return 1 / 0

        async def bot():
            yield listen()
            yield say(str(await price()))
    """
    bot = write_bot(tmp_path / "bot.py", source)
    async with kernel(bot) as screen:
        assert "ZeroDivisionError" in (await screen.do(m.Send("hi"))).of(TurnEnded)[-1].error
        edit(bot, "1 / 0", "1 / 2")
        assert reply(await screen.do(m.Reload())) == "0.5"


async def test_stop_ends_a_spinning_script_and_gives_back_what_waited(bot):
    async with kernel(bot) as screen:
        await screen.do(m.Send("hi"))
        await screen.do(m.Send("spin"), until=TurnStarted)
        screen.client.send(m.Send("waiting"))
        events = await screen.do(m.Stop(), until=m.Refused)
        assert events[-1].unsent == "waiting"
        screen.client.send(m.Send("hi"))
        while screen.events.of(TurnEnded)[-1].reply != "#2":
            await screen.until(TurnEnded)
        assert not screen.events.of(m.KernelDied)


@pytest.mark.parametrize("fault", ["stubborn", "crash"])
async def test_a_dead_kernel_comes_back_with_the_conversation_whole(bot, fault, monkeypatch):
    monkeypatch.setattr(client, "KILL_AFTER", 0.4)
    async with kernel(bot) as screen:
        await screen.do(m.Send("hi"))
        screen.client.send(m.Send(fault))
        if fault == "stubborn":
            await screen.until(TurnStarted)
            screen.client.send(m.Stop())
        died = (await screen.until(m.KernelDied))[-1]
        assert ("would not stop" if fault == "stubborn" else "crashed") in died.reason
        await screen.until(m.Opened)
        assert replies_on_record(await screen.until(m.Idle)) == [("done", "#1"), ("stopped", "")]
        assert reply(await screen.do(m.Send("hi"))) == "#2"


async def test_the_settings_outlive_a_crash(tmp_path):
    source = """
        import os

        async def bot(word, mark):
            while (yield listen()) != "crash":
                yield say(word + mark)
            os.abort()
    """

    async def settings_after(command):
        events = await screen.do(command)
        if events.of(m.KernelDied):
            await screen.until(m.Idle)
        return reply(await screen.do(m.Send("hi"))), screen.events.of(m.Form)[-1].options

    launch = {"parameters": {"word": "old", "mark": "!"}, "defaults": {"seed": 1}}
    async with kernel(write_bot(tmp_path / "bot.py", source), **launch) as screen:
        old = await settings_after(m.Configure({}, {}))
        first = screen.events.of(m.Opened)[-1].conversation
        await screen.do(m.Open())
        new = await settings_after(m.Configure({"word": "new"}, {"think": "off"}))
        assert (old, new) == (("old!", {"seed": 1}), ("new!", {"seed": 1, "think": False}))
        await screen.do(m.Open(conversation=first))
        assert await settings_after(m.Send("crash")) == old
        assert await settings_after(m.Open()) == new


async def test_closing_keeps_the_partial_reply_and_ends_the_process(bot):
    async with kernel(bot) as screen:
        await screen.do(m.Send("long"), until=Shown)
        pid, conversation = screen.client.pid, screen.events.of(m.Opened)[0].conversation
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    async with kernel(bot, conversation=conversation) as screen:
        [(status, partial)] = replies_on_record(screen.events)
        assert status == "stopped" and partial.startswith("word")


async def test_approvals_and_the_inspector(bot):
    async with kernel(bot) as screen:
        asked = (await screen.do(m.Send("mail"), until=m.Asked))[-1]
        assert (asked.approval.name, asked.approval.arguments) == ("mail", {"to": "you"})
        assert reply(await screen.do(m.Answer(asked.question, "once"))) == "sent\n#1"
        hole = (await screen.do(m.Send("hole"))).of(HoleStarted)[0]
        inspected = (await screen.do(m.Inspect(hole.hole), until=m.Inspected))[-1]
        assert (hole.line, inspected.tokens[0].text) == (30, "owl")
        assert "hole" in inspected.prompt


async def test_conversations_are_listed_exported_resumed_and_deleted(bot, tmp_path):
    async def titles():
        events = await screen.do(m.ListConversations(), until=m.ConversationsListed)
        return [row.title for row in events[-1].conversations]

    async with kernel(bot) as screen:
        await screen.do(m.Send("first"))
        first = screen.events.of(m.Opened)[0].conversation
        await screen.do(m.Open(str(bot)))
        await screen.do(m.Send("second"))
        assert await titles() == ["second", "first"]
        target = tmp_path / "out.md"
        await screen.do(m.Export(first, "markdown", str(target)), until=m.Reported)
        assert "first" in target.read_text() and stat.S_IMODE(target.stat().st_mode) == 0o600
        assert "exists" in (await screen.do(m.Export(first, "json", str(target)), until=m.Refused))[-1].error
        assert replies_on_record(await screen.do(m.Open(conversation=first))) == [("done", "#1")]
        await screen.do(m.Delete(first))
        assert await titles() == ["second"]


async def test_the_kernel_imports_nothing_from_the_current_folder(bot, tmp_path, monkeypatch):
    stranger = tmp_path / "stranger"
    stranger.mkdir()
    for name in ("numpy", "pickle", "tuichat", "sitecustomize", "wording", "llama_cpp"):
        (stranger / f"{name}.py").write_text("open('ran', 'w')")
    (stranger / "models.toml").write_text("not toml")
    monkeypatch.chdir(stranger)
    async with kernel(bot) as screen:
        assert reply(await screen.do(m.Send("hi"))) == "#1"
        await screen.do(m.ListModels(), until=m.ModelsListed)
    assert not (stranger / "ran").exists()
