import json
from contextlib import AsyncExitStack

import openai
import pytest

from tests.support.servers import listening
from tuichat.bots.resolve import with_links
from tuichat.bots.script import load_script
from tuichat.models.pool import ModelPool
from tuichat.serve.app import build_app
from tuichat.serve.ledger import Ledger
from tuichat.serve.service import Service
from tuichat.testing import ScriptedModel

KEY = "the-key"


class Served:
    """A bot on loopback, and the official client."""

    def __init__(self, client, model, service, ledger, log, lines):
        self.client, self.model, self.service, self.ledger = client, model, service, ledger
        self.log, self.lines = log, lines

    async def create(self, *texts, **options):
        """`texts` alternate between the user and the assistant, unless they are messages already."""
        roles = ("user", "assistant")
        messages = [
            text if isinstance(text, dict) else {"role": roles[number % 2], "content": text}
            for number, text in enumerate(texts)
        ]
        create = self.client.chat.completions.with_raw_response.create
        response = await create(model="any", messages=messages, **options)
        self.journal = response.headers.get("x-tuichat-journal")
        return response.parse()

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

        async def start(bot, model=None, queue=32, keep=30, memory=10**8, parameters=(), **defaults):
            """Each server of a test shares one history with the others, and nothing else."""
            model = model if isinstance(model, ScriptedModel) else ScriptedModel(model or {})
            script, log, lines = load_script(bot), [], []
            path = script.path if callable(bot) else with_links(str(bot))
            ledger = stack.enter_context(Ledger(path, keep, memory))
            ledger.database.rows("PRAGMA synchronous = OFF")
            service = Service(script, ModelPool(model), dict(parameters), defaults, ledger, log.append)
            await service.start()
            stack.push_async_callback(model.close)
            app = build_app(service, KEY, queue, lambda line: lines.append(json.loads(line)))
            url = await stack.enter_async_context(listening(app))
            http = openai.DefaultAsyncHttpxClient(trust_env=False)
            client = openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, http_client=http)
            return Served(await stack.enter_async_context(client), model, service, ledger, log, lines)

        yield start
