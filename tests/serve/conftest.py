from contextlib import AsyncExitStack

import openai
import pytest

from tests.support.servers import listening
from tuichat.bots.script import load_script
from tuichat.models.pool import ModelPool
from tuichat.serve.app import build_app
from tuichat.serve.memory import Memory
from tuichat.serve.service import Service
from tuichat.testing import ScriptedModel

KEY = "the-key"


class Served:
    """A bot on loopback, and the official client."""

    def __init__(self, client, model, memory, log):
        self.client, self.model, self.memory, self.log = client, model, memory, log

    async def create(self, *texts, **options):
        """`texts` alternate between the user and the assistant, unless they are messages already."""
        roles = ("user", "assistant")
        messages = [
            text if isinstance(text, dict) else {"role": roles[number % 2], "content": text}
            for number, text in enumerate(texts)
        ]
        return await self.client.chat.completions.create(model="any", messages=messages, **options)

    async def reply(self, *texts, **options):
        return (await self.create(*texts, **options)).choices[0].message.content

    async def talk(self, *messages, **options):
        """Gives the whole history."""
        history = []
        for message in messages:
            history += [message, await self.reply(*history, message, **options)]
        return history


@pytest.fixture
async def served():
    async with AsyncExitStack() as stack:

        async def start(bot, model=None, queue=32, memory=10**8, **defaults):
            model = model if isinstance(model, ScriptedModel) else ScriptedModel(model or {})
            memory, log = Memory(memory), []
            service = Service(load_script(bot), ModelPool(model), {}, defaults, memory, log.append)
            stack.push_async_callback(model.close)
            url = await stack.enter_async_context(listening(build_app(service, KEY, queue)))
            http = openai.DefaultAsyncHttpxClient(trust_env=False)
            client = openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, http_client=http)
            return Served(await stack.enter_async_context(client), model, memory, log)

        yield start
