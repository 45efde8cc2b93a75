"""A server that `-m` names, with no entry."""

import pytest

from tests.support.servers import StandIn, listening
from tuichat import Chat, ModelError

BOT = """
import os
from tuichat import answer, listen

async def bot():
    while True:
        yield listen()
        yield answer(model=os.environ.get("HOLE_MODEL"))
"""


def saved(home):
    return b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())


@pytest.mark.parametrize("kind", ["vllm", "ollama"])
async def test_it_answers_and_gets_no_key_that_was_meant_for_another(kind, script, write_keys, monkeypatch):
    server = StandIn(kind)
    async with listening(server.app()) as url:
        monkeypatch.setenv("OLLAMA_HOST", url.removeprefix("http://").removesuffix("/v1"))
        async with Chat(script(BOT), model="ollama:model" if kind == "ollama" else url) as chat:
            assert await chat.send("Hi") == "Hello."
    assert server.requests[0]["model"] == "model"
    assert "secret" not in str(server.headers)


@pytest.fixture
def write_keys(home, monkeypatch):
    home.mkdir()
    (home / "models.toml").write_text("[models.model]\nurl = 'http://box/v1'\napi_key_env = 'OPENAI_API_KEY'")
    for name in ("OPENAI_API_KEY", "OLLAMA_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "secret")


async def test_credentials_in_a_url_are_neither_saved_nor_shown(script, home, events, monkeypatch):
    async with listening(StandIn("vllm").app()) as url:
        monkeypatch.setenv("HOLE_MODEL", f"{url}?key=secret2")
        async with Chat(
            script(BOT), model=f"{url}?key=secret#model", history=True, on_event=events.append
        ) as chat:
            assert await chat.send("Hi") == "Hello."
            monkeypatch.setenv("HOLE_MODEL", url.replace("//", "//me:secret3@"))
            with pytest.raises(ModelError, match="keep passwords out"):
                await chat.send("Hi")
    assert f"{url}#model".encode() in saved(home)
    assert b"secret" not in saved(home)
    assert url in str(events) and "secret" not in str(events)
