"""An option comes from the hole, then the chat or the command line, then the model's entry and files."""

import pytest

from tuichat import Chat, distribution, hole, listen
from tuichat.language.generation import Sampling, parse_think
from tuichat.testing import ScriptedModel


async def test_each_setting_comes_from_the_nearest_place_that_has_it():
    async def bot():
        yield listen()
        yield hole("x", temperature=0.1, think=0)
        yield hole("x")
        yield distribution("x", ["a", "b"])

    model = ScriptedModel({"x": "a"})
    model.set_defaults({"temperature": 0.4, "top_p": 0.4, "top_k": 4, "min_p": 0.4, "think": True})
    model.set_defaults({"temperature": 0.3, "top_p": 0.3, "top_k": 3, "min_p": None, "think": "low"})
    async with Chat(bot, model, temperature=0.2, top_p=0.2) as chat:
        await chat.send("Go")
    own, inherited = model.requests
    assert (own.sampling, inherited.sampling.temperature) == (Sampling(0.1, 0.2, 3, 0.4), 0.2)
    assert own.given == ("temperature", "top_p", "top_k", "min_p")
    assert own.think is False and inherited.think == model.prompts[-1].think == "low"


@pytest.mark.parametrize(("chosen", "penalties"), [(None, [1.1, 1]), (1.3, [1.3, 1.3])])
async def test_a_models_own_repeat_penalty_spares_values(chosen, penalties):
    async def bot():
        yield listen()
        yield hole("x")
        yield hole("x", int)

    model = ScriptedModel({"x": "404"})
    model.set_defaults({"repeat_penalty": 1.1})
    async with Chat(bot, model, repeat_penalty=chosen) as chat:
        await chat.send("Go")
    assert [request.sampling.repeat_penalty for request in model.requests] == penalties


async def test_what_nobody_set_is_not_given():
    model = ScriptedModel({"answer": "Hello."})
    async with Chat("chat", model) as chat:
        await chat.send("Hi")
    assert (model.requests[0].given, model.requests[0].think) == ((), None)


@pytest.mark.parametrize("think", ["off", "max", -1, 1.5, ["low"]])
def test_a_bad_think_is_refused_where_it_is_written(think):
    for write in (lambda: hole("x", think=think), lambda: Chat("chat", think=think)):
        with pytest.raises(ValueError, match="think must be False, True, 'low', 'medium', 'high' or a whole"):
            write()


def test_think_as_it_is_typed():
    assert [repr(parse_think(text)) for text in ("off", "0", "On", "low", "1")] == [
        "False",
        "False",
        "True",
        "'low'",
        "1",
    ]
