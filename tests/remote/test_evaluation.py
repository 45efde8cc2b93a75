from tests.support.servers import StandIn, listening
from tuichat import evaluate


async def test_a_server_is_asked_once_for_each_hole(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    server, cases = StandIn("openai", ["Paris."]), [{"input": text, "reply": "Paris."} for text in "abc"]
    async with listening(server.app()) as url:
        home.mkdir()
        asked = []
        for name in ("model", "model", "another"):
            (home / "models.toml").write_text(f'[models.cluster]\nurl = "{url}"\nmodel = "{name}"')
            assert (await evaluate("chat", cases, "cluster")).passed == 3
            asked.append(len(server.requests))
    assert asked == [3, 3, 6]
