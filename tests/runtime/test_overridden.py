"""A value that the mask chose against the model is told of wherever values go."""

from tuichat import Chat, choice, hole, listen, vote
from tuichat.language.events import HoleStarted, TurnEnded
from tuichat.testing import ScriptedModel

DRINK = choice("tea", "milk")


async def test_the_last_turn_names_its_overridden_holes_until_they_are_set_by_hand(events):
    async def bot():
        while True:
            yield listen()
            yield hole("first", DRINK)
            yield hole("second", DRINK)

    async with Chat(bot, ScriptedModel({"first": "tea", "second": "juice"}), on_event=events.append) as chat:
        await chat.send("Hi")
        assert (chat.last.overridden, events.of(TurnEnded)[-1].overridden) == (["second"], ("second",))
        await chat.set_hole(events.of(HoleStarted)[-1].hole, "tea")
        assert (chat.last.overridden, events.of(TurnEnded)[-1].overridden) == ([], ())


async def test_a_sample_that_lost_does_not_count():
    async def bot():
        while True:
            yield listen()
            yield vote(hole("drink", DRINK), n=3)

    model = ScriptedModel({"drink": ["milk", "tonic", "milk", "tonic"]})
    async with Chat(bot, model) as chat:
        await chat.send("Hi")
        assert chat.last.overridden == [] and chat.turns[-1].records[2].overrides
        await chat.send("Hi")
        assert chat.last.overridden == ["drink"]
