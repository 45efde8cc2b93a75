import asyncio
import gc
import os
from contextlib import suppress

import pytest

from tests.support.scripts import edit
from tuichat import Chat, ConstraintError, Denied, ScriptError, ToolError
from tuichat.journal.records import foreign_turns
from tuichat.language.events import HoleStarted, Rebuilt, TextAdded, TurnStarted
from tuichat.runtime.transcript import Transcript
from tuichat.testing import ScriptedModel

COUNTER = """
    @tool(read_only=True)
    def look(word: str) -> str:
        return word.upper()

    async def bot():
        yield system("Old rules.")
        count = 0
        while True:
            yield listen()
            count += 1
            term = yield assistant("About ", hole("term", stop="."), ".")
            yield result(await look(term))
            yield say(f"#{count}")
            yield answer()
"""


@pytest.fixture
def model():
    return ScriptedModel({"term": ["owls"], "topic": ["bats"], "answer": ["one", "two", "three", "four"]})


async def test_reload_takes_hidden_text_from_the_script_and_visible_text_from_the_journal(script, model):
    path = script(COUNTER)
    async with Chat(path, model) as chat:
        await chat.send("a")
        edit(path, "Old rules", "New rules")
        edit(path, "#{count}", "No. {count}")
        passes = model.forward_passes
        assert await chat.reload() is None
        assert model.forward_passes == passes
        assert await chat.send("b") == "No. 2\ntwo"
        assert "New rules" in chat.last.prompt and "#1one" in chat.last.prompt


def test_a_model_does_not_keep_earlier_runs_of_the_script_alive(script, model):
    def transcripts():
        gc.collect()
        return sum(type(thing) is Transcript for thing in gc.get_objects())

    async def send_and_reload():
        async with Chat(script(COUNTER), model) as chat:
            for _ in range(5):
                await chat.send("a")
                await chat.reload()

    before = transcripts()
    asyncio.run(send_and_reload())  # the loop's cancelled timers go with it
    assert transcripts() <= before + 1  # the run that asked for the last hole


async def test_a_hole_renamed_at_turn_200_carries_over_with_no_generation_or_tool_call(script, model, events):
    path, looked = script(COUNTER), []
    tools = {"look": lambda word: looked.append(word) or "found"}
    async with Chat(path, model, tools=tools, on_event=events.append) as chat:
        for number in range(200):
            await chat.send(f"m{number}")
        edit(path, '"term"', '"topic"')
        passes = model.forward_passes
        assert await chat.reload() == "in turn 1, the hole 'topic' has no record"
        assert (model.forward_passes, len(looked)) == (passes, 200)
        assert "variables were reset" in events.warnings[-1]
        assert await chat.send("again") == "#1\nfour"
        assert "m199" in chat.last.prompt and "About owls" not in chat.last.prompt
        assert await chat.reload() is None
        assert await chat.send("more") == "#2\nfour"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('hole("term", stop=".")', 'hole("term", choice("x"))', "no longer fits"),
        ('stop="."', 'stop="w"', "stop phrase"),
        ('stop="."', "check=lambda term: not term", "check"),
        ("look(term)", "look(term + 's')", "this call to look has no record"),
        ("word: str) -> str", "word: str) -> int", "return annotation"),
        ("yield answer()", "pass", "the answer is no longer reached"),
        ('yield say(f"#{count}")', "pass", "say(...) is no longer reached"),
        ("    count = 0\n", "    count = 0\n    yield listen()\n", "no longer reached"),
        ("yield answer()", "yield answer(); return", "already returned"),
    ],
)
async def test_replay_stops_where_script_and_journal_disagree(script, model, events, old, new, reason):
    path = script(COUNTER)
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send("a")
        await chat.send("b")
        edit(path, old, new)
        assert reason in await chat.reload()
        assert reason in events.warnings[-1]


async def test_a_new_listen_does_not_take_the_old_first_question_unnoticed(script, model):
    path = script("""
        async def bot():
            while True:
                yield listen()
                yield answer()
    """)
    async with Chat(path, model, on_event=lambda event: None) as chat:
        await chat.send("What is an owl?")
        edit(path, "    while", "    name = yield listen()\n    yield answer()\n    while")
        assert "a different listen()" in await chat.reload()


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
async def test_a_script_cannot_hide_a_divergence(script, model, caught):
    path = script(f"""
        async def bot():
            while True:
                yield listen()
                try:
                    pass
                except {caught}:
                    pass
    """)
    async with Chat(path, model, on_event=lambda event: None) as chat:
        await chat.send("a")
        edit(path, "try:\n            pass", "try:\n            await now()")
        assert "now has no record" in await chat.reload()


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [("count = 0", "count = ", 8), ("count += 1", "count += missing", 11), ("count = 0", "1 / 0", 8)],
)
@pytest.mark.parametrize("redo", [False, True])
async def test_a_broken_save_leaves_the_old_bot_running(script, model, old, new, line, redo):
    path = script(COUNTER)
    async with Chat(path, model) as chat:
        await chat.send("a")
        edit(path, old, new)
        with pytest.raises(ScriptError) as caught:
            await chat.reload(redo=redo)
        assert caught.value.line == line
        assert await chat.send("b") == "#2\ntwo"


@pytest.mark.parametrize("fault", ["1 / 0", "'no number'"])
@pytest.mark.parametrize("caught", [False, True])
async def test_a_save_that_mends_a_tool_redoes_the_turn_with_the_new_code(script, model, fault, caught):
    path = script(f"""
        @tool(read_only=True)
        def look() -> str:
            return {fault}

        async def bot():
            while True:
                yield listen()
                try:
                    yield say(str(int(await look())))
                except {"ToolError" if caught else "()"}:
                    yield say("failed")
    """)
    async with Chat(path, model) as chat:
        with suppress(ToolError, ScriptError):
            await chat.send("a")
        edit(path, fault, "'42'")
        edit(path, "except ToolError" if caught else "except ()", "except KeyError")
        await chat.reload(redo=True)
        assert (chat.turns[-1].message, chat.turns[-1].reply) == ("a", "42")


async def test_an_opening_that_needs_the_model_waits_for_the_next_message(script, model):
    path = script(COUNTER)
    async with Chat(path, model, on_event=lambda event: None) as chat:
        await chat.send("a")
        edit(path, "count = 0", "count = len((yield hole('topic')))")
        passes = model.forward_passes
        await chat.reload()
        assert model.forward_passes == passes
        assert await chat.send("b") == "#5\ntwo"
        assert "#1\none" in chat.last.prompt


async def test_carrying_over_keeps_out_what_the_script_kept_out(script, model):
    path = script("""
        async def bot():
            while True:
                text = yield listen(add=False)
                yield user("(removed)" if "secret" in text else text)
                yield say("aside", add=False)
                yield answer()
    """)
    async with Chat(path, model, past=foreign_turns([("old secret", "sure")]), on_event=print) as chat:
        await chat.send("the secret")
        await chat.send("harmless")
        edit(path, "yield answer()", "yield hole('term'); yield answer()")
        assert await chat.reload()
        await chat.send("last")
        assert "harmless" in chat.last.prompt
        assert "secret" not in chat.last.prompt and "aside" not in chat.last.prompt


async def test_after_an_effect_a_carry_over_asks_first(script, model):
    path = script(COUNTER.replace("read_only=True", "confirm=False"))
    answers = [False, True]
    async with Chat(path, model, approve=lambda question: answers.pop(0), on_event=print) as chat:
        await chat.send("a")
        edit(path, '"term"', '"topic"')
        with pytest.raises(Denied):
            await chat.reload()
        assert await chat.send("b") == "#2\ntwo"
        assert await chat.reload()


async def test_a_finally_block_sends_no_mail(script, model):
    path = script("""
        from pathlib import Path

        @tool(confirm=False)
        def send_mail() -> None:
            Path(__file__).with_name("sent").touch()

        async def inner():
            try:
                while True:
                    yield say(str(1 / len((yield listen()))))
            except GeneratorExit:
                await send_mail()

        async def bot():
            try:
                yield inner()
            except GeneratorExit:
                await send_mail()
    """)
    async with Chat(path, model) as chat:
        await chat.send("a")
        await chat.reload()
        await chat.redo()
    assert not path.with_name("sent").exists()


async def test_chance_outside_a_tool_is_warned_of_and_rng_is_not(script, model, events):
    path = script("""
        import random
        async def bot():
            yield system(f"{(await rng()).random()} {await now()}")
            yield listen()
    """)
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.reload()
        assert events.warnings == []
    edit(path, "(await rng())", "random")
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.reload()
        assert "different hidden text" in events.warnings[0]


async def test_redo_and_edit_branch_and_the_old_branch_stays(script, model, events):
    async with Chat(script(COUNTER), model, on_event=events.append) as chat:
        await chat.send("a")
        await chat.send("b")
        first, second = chat.turns[1:]
        assert await chat.redo() == "#2\nthree"
        assert events.of(TurnStarted)[-1].previous_reply == "#2\ntwo"
        assert events.of(TurnStarted)[-1].branches == (second.id, chat.turns[-1].id)
        assert await chat.redo(first.id, "edited") == "#1\nfour"
        assert [turn.message for turn in chat.turns] == [None, "edited"]
        await chat.switch(first.id)
        assert [turn.reply for turn in chat.turns[1:]] == ["#1\none", "#2\nthree"]
        assert await chat.send("c") == "#3\nfour"


async def test_a_save_redoes_the_last_turn_beside_the_old_even_across_a_carry_over(script, model, events):
    path = script(COUNTER)
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send("a")
        await chat.send("b")
        old = chat.turns[-1]
        edit(path, '"term"', '"topic"')
        edit(path, "Old rules", "New rules")
        await chat.reload(redo=True)
        assert chat.last.holes["topic"] == "bats"
        assert events.of(TurnStarted)[-1].branches == (old.id, chat.turns[-1].id)
        await chat.reload()
        texts = [event.text for event in events.of(Rebuilt)[-1].events if isinstance(event, TextAdded)]
        assert "New rules." in texts


async def test_a_hole_set_by_hand_goes_on_from_there(script, model, events):
    path = script(COUNTER.replace('stop="."', 'regex("[a-z]+")'))
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send("a")
        hole = events.of(HoleStarted)[0].hole
        before = chat.turns
        with pytest.raises(ConstraintError, match="no value for the hole 'term': '42' does not fit"):
            await chat.set_hole(hole, "42")
        assert chat.turns == before
        assert await chat.set_hole(hole, "newts") == "#1\ntwo"
        assert "About newts." in chat.last.prompt and "NEWTS" in chat.last.prompt
        assert await chat.reload() is None


async def test_every_save_takes_effect_in_helpers_and_grammars_too(script, model):
    helper = script("WORD = 'aa'", "parts/helper.py")
    grammar = helper.parent.parent / "word.gbnf"
    grammar.write_text('root ::= "x"')
    path = script("""
        from pathlib import Path
        from parts.helper import WORD
        async def bot():
            while True:
                yield listen()
                yield say(WORD + "1" + (yield hole("term", grammar(Path("word.gbnf")))))
    """)
    async with Chat(path, model, on_event=print) as chat:
        assert await chat.send("go") == "aa1x"
        for file, old, new, expected in [
            (helper, "aa", "bb", "bb1x"),
            (helper, "bb", "cc", "cc1x"),
            (path, '"1"', '"2"', "cc2x"),
            (grammar, "x", "y", "cc2y"),
        ]:
            before = file.stat()
            edit(file, old, new)
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
            await chat.reload()
            assert await chat.send("go") == expected
        edit(grammar, '"y"', '"y')
        with pytest.raises(ScriptError, match="line 1"):
            await chat.reload()
        assert await chat.send("go") == "cc2y"
