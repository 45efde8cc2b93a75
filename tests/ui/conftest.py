import pytest

from tests.support.screen import SCRIPT


@pytest.fixture
def bot(tmp_path):
    path = tmp_path / "my bot.py"
    path.write_text(SCRIPT)
    return path
