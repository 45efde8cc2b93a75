import json
from itertools import pairwise
from pathlib import Path

from tuichat import Chat
from tuichat.testing import ScriptedModel
from tuichat.tools import Example

BOT = Path(__file__).parents[2] / "benchmarks" / "dialogues" / "restaurant.py"
SCRIPT = {"intent": "find", "slots": ['{"city": "Napa"}', "{}"], "answer": "Which food?"}


async def test_without_examples_the_prompt_only_grows():
    prompts = []
    async with Chat(BOT, ScriptedModel(SCRIPT)) as chat:
        for message in ("A place in Napa", "Any", "Thanks"):
            assert await chat.send(message) == "Which food?"
            prompts.append(chat.last.prompt)
    assert all(later.startswith(earlier) for earlier, later in pairwise(prompts))
    assert '{"city": "Napa"}' in prompts[-1]


async def test_an_example_and_the_turn_each_come_with_the_reply_before():
    example = Example("Thai", {"intent": "find", "slots": {"cuisine": "Thai"}}, None, "What kind?")
    model, tools = ScriptedModel(SCRIPT), {"examples": lambda *_, **__: [example]}
    async with Chat(BOT, model, parameters={"count": 1}, tools=tools) as chat:
        await chat.send("A place in Napa")
        await chat.send("Any")
    _, asked, shown, turn, *_ = (message.text for message in model.prompts[-2].messages)
    assert (asked, turn) == ("Assistant: What kind?\nUser: Thai", "Assistant: Which food?\nUser: Any")
    assert shown.endswith(json.dumps(example.holes["slots"]))
