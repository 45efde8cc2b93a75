from tuichat import Chat, evaluate
from tuichat.evaluation.pinning import hole_values
from tuichat.testing import ScriptedModel

BOT = """
    async def sample():
        yield hole("word")
        yield done(max((odds := (yield distribution("kind", ["x", "y"]))), key=odds.get))

    async def bot():
        yield listen()
        yield say((yield best(sample, n=2, key="yx".index)))
"""


def model():
    return ScriptedModel({"word": ["a", "b"], "kind": ["x", "y"]})


async def test_samples_are_cached_each_for_itself(script):
    path, scripted = script(BOT), model()
    cases = [{"input": "Hi", "holes": {"word": "a"}, "reply": "x"}]
    assert (await evaluate(path, cases, scripted)).passed == 1
    asked = len(scripted.prompts)
    assert (await evaluate(path, cases, scripted)).passed == 1
    assert len(scripted.prompts) == asked == 4


async def test_a_pinned_turn_has_the_winners_holes(script):
    async with Chat(script(BOT), model()) as chat:
        await chat.send("Hi")
        turn = chat.turns[-1]
        assert hole_values(turn, await chat.values(turn.id)) == {"word": "a", "kind": "x"}
