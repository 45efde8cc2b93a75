"""A terminal workshop for scripted chatbots. Everything a bot needs is imported from here."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuichat.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Lazy, so that the screen draws before numpy, pydantic and llguidance have loaded.
    if name == "__all__" or not name.startswith("_"):
        if name.isidentifier() and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        api = import_module(f"{__name__}.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
