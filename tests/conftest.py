import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.scripts import Events, write_bot

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.llama_source",
    "tests.support.mcp",
    "tests.support.weights",
    "tests.support.vision",
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's own settings, bots or history, or the news of their install."""
    folder = tmp_path / "home"
    monkeypatch.setenv("TUICHAT_HOME", str(folder))
    monkeypatch.setenv("TUICHAT_INSTALL", str(tmp_path / "install"))
    return folder


@pytest.fixture(scope="session", autouse=True)
def cache(request):
    """Converted models are kept between runs, apart from the user's own."""
    os.environ.setdefault("TUICHAT_CACHE", str(request.config.cache.mkdir("tuichat")))
    return Path(os.environ["TUICHAT_CACHE"])


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def script(tmp_path):
    return lambda source, name="bot.py": write_bot(tmp_path / "bots" / name, source)
