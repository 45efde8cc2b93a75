from tests.support.screen import turn, using
from tuichat import Chat, assistant, done, hole, listen, parallel, vote
from tuichat.kernel.messages import Busy, Inspect, Inspected, Pick, Printed, SetHole
from tuichat.language import events
from tuichat.language.generation import Alternative, Override, Span, Token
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
            "┆ ⟦mood: calm⟧",
            "75.0%",
            'tool look(term="radar") 0.4s',
            "print debug 1",
            "System text was folded.",
            "oldest 3 turns",
        ):
            assert text in user.words
        assert "END" not in user.screen
        await user.press("enter")
        assert "END" in user.screen
        await user.press("escape", "f2")
        assert "7▶" in user.screen


async def test_the_inspector(bot):
    odds = (Alternative("Who", 0.6, True), Alternative("ra", 0.2, False))
    tokens = (Token("x", 0.9), Token("ra", 0.2, False, odds), Token("dar", None, True))
    async with using(bot, (80, 24)) as user:
        await user.work(*WORK)
        await user.press("f4", "up", "up", "enter")
        assert user.sent(Inspect) == [Inspect("h")]
        await user.emit(Inspected("h", "<|im_start|>user\nWho?", tokens))
        await user.press("n")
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
