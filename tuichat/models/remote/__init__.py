"""Models on a server that speaks OpenAI's chat API."""

import asyncio
from importlib import import_module

from tuichat.language.generation import ModelOptions
from tuichat.models.base import Model
from tuichat.models.store.catalogue import RemoteEntry


async def open_remote(name: str, entry: RemoteEntry, options: ModelOptions) -> Model:
    """Finds out what kind of server it is, and generates nothing."""
    await asyncio.to_thread(import_module, "openai")  # slow enough to stall the event loop
    from tuichat.models.remote.connection import Connection
    from tuichat.models.remote.discovery import discover
    from tuichat.models.remote.model import RemoteModel

    connection = Connection(name, entry)
    try:
        return RemoteModel(name, connection, await discover(connection, entry, options.context))
    except BaseException:
        await connection.close()
        raise
