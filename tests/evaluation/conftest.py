import json

import pytest

SHOP = """
    from pathlib import Path

    @tool(read_only=True)
    def lookup(order: int, verbose: bool = False) -> str:
        return Path(__file__).with_name("stock.txt").read_text()

    @tool(confirm=False)
    def refund(order: int) -> str:
        Path(__file__).with_name("refunded").touch()
        return "done"

    async def bot():
        while True:
            message = yield listen()
            intent = yield assistant("Intent: ", hole("intent", choice("status", "refund", "other")))
            if intent == "other":
                yield say("Hello.")
                continue
            order = yield assistant("\\nOrder: ", hole("order", int))
            yield say(await (lookup if intent == "status" else refund)(order))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def shop(script):
    path = script(SHOP, "shop.py")
    path.with_name("stock.txt").write_text("Friday")
    return path


@pytest.fixture
def write_cases(shop):
    def write(*cases):
        path = shop.with_name("shop.cases.jsonl")
        path.write_text("".join(json.dumps(case) + "\n" for case in cases))
        return path

    return write
