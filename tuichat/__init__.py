"""A terminal workshop for scripted chatbots. Everything a bot needs is imported from here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuichat.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Lazy, so that the screen draws before numpy, pydantic and llguidance have loaded.
    if name in {"api", "paths", "terminal"} or (name.startswith("_") and name != "__all__"):
        raise AttributeError(name)
    api = import_module("tuichat.api")
    if name != "__all__" and name not in api.__all__:
        raise AttributeError(f"module 'tuichat' has no attribute {name!r}")
    return getattr(api, name)
