from dataclasses import replace

import pytest

from tests.support.screen import running, turn, using
from tuichat import Chat, assistant, done, hole, listen, parallel, vote
from tuichat.kernel.messages import Asked, Busy, Inspect, Inspected, Pick, Printed, SetHole
from tuichat.language import events
from tuichat.language.generation import Alternative, ModelInfo, Override, Share, Span, Token
from tuichat.testing import ScriptedModel

SPANS = (Span("hm", "thought"), Span("ra"), Span("dar", "forced"))
WORK = (
    events.TurnStarted("t", "Who?"),
    events.TextAdded("assistant", "I look for '", 5),
    events.HoleStarted("h", "term", "regex('[a-z]+')", False, 5),
    events.HoleEnded("h", "term", "radar", SPANS, "stop", 0.25, "mask"),
    events.TextAdded("assistant", "'."),
    events.AsideStarted(),
    events.HoleStarted("d", "mood", "choice", False, 6),
    events.HoleEnded("d", "mood", "calm", (), "scored", 0.1, "mask", {"calm": 0.75, "sad": 0.25}),
    events.AsideEnded(),
    events.ToolStarted("c", "look", {"term": "radar"}, 7),
    events.ToolEnded("c", "look", "long " * 60 + "END", 0.4),
    Printed("debug"),
    Printed(" 1\n"),
    events.Notice("System text was folded."),
    events.TurnsDropped(3),
)


async def test_the_trace_marks_a_hole_where_the_mask_overrode_the_model(bot):
    override = Override('{"size": ', "null", 0.0002)
    ended = events.HoleEnded(
        "h", "form", "7", (), "shape", 0.1, "mask", overrides=(override,), thought_cut=True
    )
    async with using(bot, (100, 40)) as user:
        await user.emit(Busy(), WORK[0], events.HoleStarted("h", "form", "Form", False), ended)
        await user.press("f4")
        assert "⟦form: 7 ✂ thought cut ⚠ overridden⟧" in user.words
        assert "the model wanted 'null' after" in user.words


async def test_the_trace_shows_the_hidden_work(bot):
    async with using(bot, (100, 40)) as user:
        await user.emit(Busy(), *WORK)
        assert "radar" not in user.screen
        await user.press("f4")
        for text in (
            "asst I look for '⟦term: ‹thought: hm› radar⟧'.",
            "aside ▸ mood: calm",
            'tool look(term="radar") 0.4s',
            "print debug 1",
            "System text was folded.",
            "oldest 3 turns",
        ):
            assert text in user.words
        assert "END" not in user.screen
        await user.press("enter")
        assert "END" in user.screen
        await user.press("escape", "up", "right")
        assert "┆ asst ⟦mood: calm⟧" in user.words and "75.0%" in user.words
        await user.press("down", "left")
        assert "75.0%" not in user.words
        await user.press("f2")
        assert "7▶" in user.screen


async def test_the_inspector(bot):
    odds = (Alternative("Who", 0.6, True), Alternative("ra", 0.2, False))
    tokens = (Token("x", 0.9), Token("ra", 0.2, False, odds), Token("dar", None, True))
    async with using(bot, (80, 24)) as user:
        await user.work(*WORK)
        await user.press("f4", "up", "up", "enter")
        assert user.sent(Inspect) == [Inspect("h")]
        await user.emit(Inspected("h", "<|im_start|>user\nWho?", tokens))
        assert "token 2 of 3" in user.screen
        await user.press("home", "n")
        for text in (
            "regex('[a-z]+')",
            "a stop phrase ended it · 0.25s · enforced by mask",
            "<|im_start|>user",
        ):
            assert text in user.screen
        assert "60.0% ✗ forbidden" in user.screen and "20.0% ✓ taken" in user.screen
        await user.press("right")
        assert "token 3 of 3" in user.screen and "The shape allowed only this" in user.screen
        await user.press("s", *"sonar", "enter")
        assert user.sent(SetHole) == [SetHole("h", "sonar")]


async def test_the_inspector_says_what_a_spelling_was_read_as(bot):
    tokens = (Token('"Not', 0.9), Token(' specified"', 0.2, read_as="null"), Token(",", 0.9))
    async with using(bot, (80, 24)) as user:
        await user.work(*WORK[:4])
        await user.press("ctrl+l")
        await user.emit(Inspected("h", "Who?", tokens))
        assert '"Not specified" → null ,' in user.words and "2 of 3 · read as 'null'" in user.words


async def test_a_hole_leads_to_its_line(bot):
    async with using(bot, (80, 24)) as user:
        await user.work(*turn("t", "a", "b"))
        await user.press("ctrl+l", "g")
        assert user.editor.has_focus and user.editor.cursor_location == (6, 8)
        assert "yield answer()" in user.screen


async def test_a_click_selects_a_hole(bot):
    async with using(bot) as user:
        await user.work(*turn("1", "a", "b"), *turn("2", "c", "d"))
        await user.pilot.click("TraceView", offset=(12, 2))
        await user.press("enter")
        assert user.sent(Inspect) == [Inspect("1/answer")]


async def voted():
    """The events of a real turn: a vote in which one sample fails and the last is not needed."""

    async def sample():
        yield assistant("Working: ", hole("working"))
        yield done(int((yield parallel(hole("number")))[0]))

    async def voter():
        yield listen()
        yield vote(sample, n=7)

    heard = []
    model = ScriptedModel({"working": list("abcdefg"), "number": ["6", "24", "x", "6", "6", "6", "1"]})
    async with Chat(voter, model, on_event=heard.append) as chat:
        await chat.send("How many?")
    return heard


async def test_branches_are_folded_and_one_can_be_inspected_or_picked(bot):
    heard = await voted()
    fork = next(event.fork for event in heard if isinstance(event, events.ForkStarted))
    async with using(bot, (80, 24)) as user:
        await user.work(*heard)
        await user.press("f4")
        assert "vote ▸ ✓ 6 67% · 24 17% · 1 failed · 1 unused" in user.words and "Working" not in user.words
        await user.press("p")
        assert "select one of its samples" in user.words
        await user.press("enter", "down", "down", "right")
        for text in (
            "▸ #1: 6 67% ✓ won",
            "▾ #2: 24 17%",
            "Working: ⟦working: b⟧",
            "all ▸ '24'",
            "▸ #3: ✗ ValueError",
        ):
            assert text in user.words
        assert "p pick as winner" in user.words and "⟦working: a⟧" not in user.words
        await user.press("down", "enter")
        [inspected] = user.sent(Inspect)
        assert user.app.session.timeline.holes[inspected.hole].end.text == "b"
        await user.press("escape", "left", "down", "p")
        assert "Working" not in user.words and "cannot win" in user.words
        await user.press("up", "right", "down", "down", "p")
        assert user.sent(Pick) == [Pick(events.branch_id(fork, 1))]


async def test_a_vote_shows_its_progress_and_the_winner_has_the_last_hole(bot):
    heard = await voted()
    winner = next(event.branch for event in heard if isinstance(event, events.HoleStarted))
    first_end = next(index for index, event in enumerate(heard) if isinstance(event, events.BranchEnded))
    async with using(bot, (80, 24)) as user:
        await user.emit(Busy(), *heard[:first_end])
        assert "vote: 0 of 7 done…" in user.words
        await user.emit(*heard[first_end:])
        await user.press("ctrl+l")
        timeline = user.app.session.timeline
        assert timeline.fold_at(user.sent(Inspect)[0].hole).fork.start.branch == winner


async def test_long_text_is_folded_and_its_holes_stay_in_sight(bot):
    text = "START " + "filler " * 50 + "MIDDLE " + "filler " * 50 + "so it is "
    async with using(bot, (80, 24)) as user:
        await user.work(WORK[0], events.TextAdded("assistant", text), *WORK[2:4])
        await user.press("f4")
        assert "▸ START" in user.words and "so it is ⟦term:" in user.words and "MIDDLE" not in user.words
        await user.press("right")
        assert "MIDDLE" in user.words
        await user.press("up", "enter")
        assert "MIDDLE" not in user.words and "more characters" in user.words


async def test_an_aside_is_open_while_it_runs_and_stays_open_with_an_error(bot):
    failed = events.ToolEnded("c", "look", None, 0.1, "look failed")
    async with using(bot, (80, 24)) as user:
        await user.emit(Busy(), WORK[0], *WORK[5:8])
        await user.press("f4")
        assert "⟦mood: calm⟧" in user.words
        await user.emit(WORK[8], events.AsideStarted(), WORK[9], failed, events.AsideEnded())
        assert "⟦mood: calm⟧" not in user.words and "look failed" in user.words


async def test_a_choice_has_bars_and_is_set_from_a_list(bot):
    options = ("card lost", "card fee", "top up", "top off")
    tokens = (
        Token("card", 0.01, shares=(Share(options[:2], 0.8, True), Share(options[2:], 0.2, False))),
        Token(" lost", 0.5, shares=(Share(options[:1], 0.6, True), Share(options[1:2], 0.4, False))),
    )
    started = events.HoleStarted("h", "intent", "choice", False, 5, options)
    async with using(bot, (80, 24)) as user:
        await user.work(
            WORK[0], started, events.HoleEnded("h", "intent", "card lost", (), "shape", 1, "mask")
        )
        await user.press("ctrl+l")
        await user.emit(Inspected("h", "Who?", tokens))
        for text in ("48.0% ✓ taken", "32.0%", "0–20%", "token 2 of 2"):
            assert text in user.words
        assert "more options" not in user.words
        await user.press("s")
        await user.press(*"top", "down", "enter")
        assert user.sent(SetHole) == [SetHole("h", "top off")]


async def test_a_tool_that_waits_for_approval_says_so(bot):
    async with using(bot, (200, 40)) as user:
        await user.emit(Busy(), WORK[0], WORK[9], Asked(1, events.Approval("look", {"term": "radar"})))
        assert "look waits for your approval" in user.chat and "calling" not in user.screen
        assert 'look(term="radar") waits for approval' in user.words
        await user.press("ctrl+o")
        assert "calling look" in user.chat and "waits" not in user.screen


FAILING = """from tuichat import listen, tool

def find(key):
    return {}[key]

@tool(read_only=True)
def look(key: str):
    return find(key)

async def bot():
    while True:
        await look((yield listen()))
"""


async def test_a_tools_exception_shows_its_traceback_and_marks_its_line(bot):
    bot.write_text(FAILING)
    async with running(bot, ScriptedModel({}), (200, 30)) as user:
        await user.say("a")
        [ended] = user.kernel.events.of(events.ToolEnded)
        assert ended.traceback == (
            events.Frame(bot.name, 8, "look", "return find(key)", True),
            events.Frame(bot.name, 4, "find", "return {}[key]", True),
        )
        assert "line 4, in find" in user.screen and user.editor.signs == {4: "error", 12: "error"}
        assert user.screen.count("KeyError") == 1 and "the turn failed here" in user.screen
        await user.press("f4", "f5")
        assert user.screen.count("KeyError") == 1 and "failed here" not in user.screen
        await user.press("f5", "g")
        assert user.editor.cursor_location == (3, 4)
        await user.press("enter")
        assert user.editor.signs == {12: "error"}


async def test_a_folded_aside_shows_its_values_before_its_tools_and_despite_a_long_one(bot):
    def filled(name, text):
        return events.HoleStarted(name, name, "str", False), events.HoleEnded(
            name, name, text, (), "model", 1, "mask"
        )

    steps = (*WORK[9:11], *filled("why", "because " * 200), *filled("slots", '{\n  "time": "noon"\n}'))
    async with using(bot, (50, 24)) as user:
        await user.work(WORK[0], WORK[5], *steps, WORK[8])
        await user.press("f4")
        assert "aside ▸ why: because" in user.words and 'slots: { "time": "noon" } · look()' in user.words


async def test_a_tools_result_shows_once_whether_or_not_it_joins_the_prompt(script):
    source = """
        @tool(read_only=True)
        def look(key: str) -> object:
            return {"record": {"é": ["marker"]}}.get(key, "a marker")

        async def bot():
            while True:
                key = yield listen()
                found = await look(key)
                if key != "kept out":
                    yield result(found)
                del found
    """
    async with running(script(source), ScriptedModel({}), (80, 40)) as user:
        for count, message in enumerate(["text", "record", "kept out"], 1):
            await user.say(message)
            await user.press("f4")
            assert user.words.count("marker") == count


async def test_each_turn_shows_the_variables_that_it_changed_and_enter_shows_all(script):
    source = """
        async def bot():
            state, tone = {}, "\\x1b[2J[b]dry"
            while True:
                state["last"] = yield listen()
    """
    async with running(script(source), ScriptedModel({}), (80, 40)) as user:
        for message in ("one", "two", "two"):
            await user.say(message)
        await user.do("ctrl+s")
        await user.press("f4")
        assert "user one vars ▸ state = {'last': 'one'} ── turn 2" in user.words
        assert "vars ▸ none changed" in user.words
        await user.press("up", "up", "enter")
        assert r"after this turn state = {'last': 'one'} tone = '\x1b[2J[b]dry'" in user.words


async def test_the_trace_names_a_holes_model_unless_it_is_the_chats(bot):
    async with using(bot, (80, 24)) as user:
        await user.emit(events.ModelReady(ModelInfo("/models/big.gguf", "llama.cpp", "cpu", 2048)))
        own, trained = (
            replace(WORK[3], model="/models/big.gguf"),
            replace(WORK[7], model="/bots/shop.adapter"),
        )
        await user.work(*WORK[:3], own, *WORK[5:7], trained, WORK[8])
        await user.press("f4")
        assert "radar⟧" in user.words and "mood: calm by shop.adapter" in user.words
        assert user.screen.splitlines()[-1].startswith(" big.gguf · llama.cpp")
        await user.press("right")
        assert "⟦mood: calm by shop.adapter⟧" in user.words


@pytest.mark.parametrize("lines", [2, 200])
async def test_the_inspector_is_as_tall_as_what_it_shows(bot, lines):
    async with using(bot, (160, 45)) as user:
        await user.work(*WORK[:4])
        await user.press("ctrl+l")
        await user.emit(Inspected("h", "prompt\n" * lines + "last line", (Token("radar", 0.5),)))
        await user.until(lambda: "last line" in user.screen and "token 1 of 1" in user.screen)
        inside = [
            row.strip(" │")
            for row in user.app.screen.frame.region.line_range
            for row in [user.screen.split("\n")[row][26:134]]
        ]
        assert inside.count("") == 0 and (len(inside) == 45) == (lines == 200)
