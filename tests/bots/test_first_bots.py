from tuichat import Chat
from tuichat.testing import ScriptedModel


async def test_chat_remembers():
    async with Chat("chat", ScriptedModel({"answer": ["Hello.", "Ana."]})) as chat:
        assert await chat.send("I am Ana") == "Hello."
        assert await chat.send("Who am I?") == "Ana."
    assert "I am Ana" in chat.last.prompt


async def test_reflect_hides_one_sentence():
    model = ScriptedModel({"reflection": " 2 * 1.5 = 3. And more.", "answer": "Hello."})
    async with Chat("reflect", model) as chat:
        assert await chat.send("Hi") == "Hello."
    assert chat.last.holes["reflection"] == " 2 * 1.5 = 3. "
    assert "= 3." in chat.last.prompt


async def test_arithmetic_can_only_answer_with_an_integer():
    async with Chat("arithmetic", ScriptedModel({"answer": "4. That was easy"})) as chat:
        assert (chat.greeting, chat.last.holes, chat.ended) == ("4", {"answer": 4}, True)
