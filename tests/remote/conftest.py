from contextlib import AsyncExitStack

import pytest

from tests.support.servers import StandIn, listening
from tuichat.language.generation import ModelOptions
from tuichat.models.remote import connection, open_remote
from tuichat.models.remote.dialects import UNKNOWN
from tuichat.models.store.catalogue import RemoteEntry


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_PAUSES", (0.001, 0.001))


@pytest.fixture
async def remote():
    """Starts a stand-in that gives `replies`, and opens a model on it. Gives both."""
    async with AsyncExitStack() as stack:

        async def start(kind, *replies, entry=(), query="", **settings):
            if kind == "gateway":  # it does not tell its context, and has the one that is assumed
                settings.setdefault("context", UNKNOWN.context)
            server = StandIn(kind, list(replies or ["Hello."]), **settings)
            url = await stack.enter_async_context(listening(server.app()))
            named = RemoteEntry(**{"url": url + query, "model": "model", **dict(entry)})
            model = await open_remote("cluster", named, ModelOptions())
            stack.push_async_callback(model.close)
            return model, server

        yield start
