import pytest

from tests.support.scripts import Events, write_bot


@pytest.fixture
def events():
    return Events()


@pytest.fixture
def script(tmp_path):
    return lambda source, name="bot.py": write_bot(tmp_path / "bots" / name, source)
