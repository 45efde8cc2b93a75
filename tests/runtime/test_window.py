import pytest

from tuichat import Chat, ContextError, answer, hole, listen, system
from tuichat.language.events import TurnsDropped
from tuichat.testing import ScriptedModel


async def plain():
    yield system("Be brief.")
    while True:
        yield listen()
        yield answer(max_tokens=40)


async def test_old_turns_leave_a_full_context_and_a_long_message_is_refused(events):
    model = ScriptedModel({"answer": ["ok"]}, context=256)
    async with Chat(plain, model, on_event=events.append) as chat:
        for number in range(40):
            await chat.send(f"m{number}")
        prompt = chat.last.prompt
        assert "Be brief." in prompt and "m39" in prompt and "m0" not in prompt
        assert 1 < len(events.of(TurnsDropped)) < 15  # to half the window, so not on every turn
        for size in (1000, 1_000_000):
            with pytest.raises(ContextError, match="message"):
                await chat.send("x" * size)
        assert len(chat.turns) == 41
        await chat.redo()
        assert chat.last.prompt == prompt


async def test_a_holes_own_model_keeps_its_own_window_for_many_turns(events):
    main = ScriptedModel({"answer": ["ok"]})
    small = ScriptedModel({"mood": ["calm"]}, name="small", context=512)

    async def bot():
        while True:
            yield listen()
            yield hole("mood", max_tokens=4, model=small)
            yield answer()

    async with Chat(bot, main, on_event=events.append) as chat:
        for number in range(60):
            await chat.send(f"m{number}")
    starts = {prompt.messages[0].text for prompt in small.prompts}
    assert 2 < len(starts) < 20  # each new start costs the model its cache
    assert main.prompts[-1].messages[0].text == "m0" and not events.of(TurnsDropped)


async def test_dropped_turns_are_back_in_a_larger_context(events):
    small, large = (ScriptedModel({"answer": ["ok"]}, context=context) for context in (256, 8192))
    async with Chat(plain, small, history=True, on_event=events.append) as chat:
        for number in range(20):
            await chat.send(f"m{number}.")
        assert "m0." not in chat.last.prompt and "no longer sees the oldest" in events.warnings[0]
    async with Chat(plain, large, resume=chat.id) as resumed:
        await resumed.send("again")
        assert "m0." in resumed.last.prompt
        await resumed.reload()
        await resumed.send("once more")
        assert "m0." in resumed.last.prompt


async def test_a_long_document_stays_whole_while_it_fits_then_loses_its_middle_and_at_last_goes(events):
    async def bot():
        while True:
            yield listen()
            yield answer()

    document = "START " + "x" * 7000 + " END"  # a token for each character
    async with Chat(bot, ScriptedModel({"answer": ["ok"]}, context=8192), on_event=events.append) as chat:
        await chat.send(document)
        await chat.send("What does it say?" * 15)
        assert document in chat.last.prompt and events.warnings == []
        await chat.send("And then?" * 60)
        prompt = chat.last.prompt
        assert "START" in prompt and "END" in prompt and "[...]" in prompt and prompt.count("x") > 5600
        assert "does not see the middle" in events.warnings[-1]
        for _ in range(4):
            await chat.send("And then?" * 60)
        assert "START" not in chat.last.prompt and "What does it say?" in chat.last.prompt
        assert "no longer sees the oldest turn" in events.warnings[-1]


async def test_a_long_system_text_leaves_room_for_recent_turns():
    async def bot():
        yield system("x" * 600)
        while True:
            yield listen()
            yield answer(max_tokens=20)

    async with Chat(bot, ScriptedModel({"answer": ["ok"]}, context=1024), on_event=print) as chat:
        await chat.send("m0.")
        for number in range(1, 30):
            await chat.send(f"m{number}.")
            assert f"m{number - 1}." in chat.last.prompt
