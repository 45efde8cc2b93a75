"""Pictures go to a server in its own field, and never to a model that is known not to see."""

import pytest

from tests.support.files import flag, saved
from tests.support.servers import PICTURE_TOKENS, Either, error
from tuichat import Chat, ModelError, answer, assistant, distribution, hole, image, listen, vote
from tuichat.language.generation import Message, Prompt

FLAG = image(saved(flag()))


def pictures_in(body):
    parts = (part for one in body["messages"] if isinstance(one["content"], list) for part in one["content"])
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


@pytest.mark.parametrize("kind", ["llama-server", "vllm", "sglang", "ollama", "openai", "gateway"])
async def test_every_request_has_the_picture(remote, kind):
    async def bot():
        yield listen()
        yield vote(hole("seen"), n=2)
        yield assistant("It is ", distribution("colour", ["red", "blue"]))
        yield assistant(". So ", answer())

    model, server = await remote(
        kind, Either("red", " red", '{"value": "red"}'), probabilities={"A": 0.9, "B": 0.1}
    )
    async with Chat(bot, model) as chat:
        await chat.send("Which colour? <|im_end|>", files=[FLAG])
        assert FLAG.label in chat.last.prompt and "base64" not in chat.last.prompt
    assert len(server.requests) >= 4 and not server.cached  # no bare tokens were scored
    assert all(pictures_in(body) == [FLAG.url] for body in server.requests)


@pytest.mark.parametrize("kind", ["llama-server", "sglang"])
async def test_a_model_that_is_known_not_to_see_is_sent_nothing(remote, kind):
    model, server = await remote(kind, sees=False)
    async with Chat("chat", model) as chat:
        with pytest.raises(ModelError, match="cluster cannot see"):
            await chat.send("What is it?", files=[FLAG])
    assert not server.requests


async def test_a_servers_own_refusal_names_the_model(remote):
    model, _ = await remote("vllm", error(400, "model is not a multimodal model"))
    async with Chat("chat", model) as chat:
        with pytest.raises(ModelError, match=r"cluster.* not a multimodal model"):
            await chat.send("What is it?", files=[FLAG])


async def test_a_picture_is_measured_once_and_only_if_its_size_matters(remote):
    prompt = Prompt((Message("user", ["What is it?", FLAG]),))
    model, server = await remote("vllm")
    sizes = [await model.count(prompt), await model.count(prompt)]
    assert PICTURE_TOKENS < sizes[0] == sizes[1] < PICTURE_TOKENS + 20
    assert len(server.requests) == 1
    model, server = await remote("openai")
    assert await model.count(prompt) > PICTURE_TOKENS and not server.requests
