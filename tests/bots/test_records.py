"""The bots that write JSON."""

import json
import re

from tuichat import Chat
from tuichat.testing import ScriptedModel

ARTICLE = {"title": 'On "Trees"', "slug": "on-trees", "body": "Trees give shade. " * 20}


async def test_an_article_is_json_and_nothing_else():
    async with Chat("article", ScriptedModel({"answer": json.dumps(ARTICLE)})) as chat:
        assert chat.greeting == ""
        assert json.loads(await chat.send("trees")) == ARTICLE


async def test_a_bad_slug_and_a_spent_budget_still_give_an_article():
    endless = json.dumps(ARTICLE | {"slug": "On Trees!", "body": "Trees give shade. " * 500})
    async with Chat("article", ScriptedModel({"answer": endless}), max_tokens=400) as chat:
        article = json.loads(await chat.send("trees"))
    assert article["title"] == ARTICLE["title"]
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", article["slug"])
    assert article["body"]


async def test_each_ticket_gets_a_record_of_its_own():
    script = {
        "summary": ["Charged twice\nmore", "App crashes"],
        "category": ["billing", "bug"],
        "urgency": "high",
    }
    async with Chat("triage", ScriptedModel(script)) as chat:
        assert chat.greeting == ""
        first = json.loads(await chat.send("I paid twice"))
        likelihoods = chat.last.holes["category"]
        second = json.loads(await chat.send("It crashes"))
    confidence = round(likelihoods["billing"], 2)
    assert first == {
        "summary": "Charged twice",
        "category": "billing",
        "urgency": "high",
        "confidence": confidence,
    }
    assert second["category"] == "bug"
    assert "paid twice" not in chat.last.prompt


async def test_solve_gives_the_commonest_number_with_its_working():
    script = {"working": ["Wrong.", "600 * 2.\nAnswer: 7", "Twice 600."], "number": ["60", "1,200", "1200.0"]}
    model = ScriptedModel(script)
    async with Chat("solve", model, parameters={"tries": 3}) as chat:
        assert await chat.send("Two boxes of 600?") == "600 * 2.\n\n1,200, by 67% of the tries."
        await chat.send("And three?")
    assert model.prompts[-1].messages[-2].text == "Working: 600 * 2.\nAnswer: 1200"
