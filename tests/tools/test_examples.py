import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from tuichat import Chat, ToolError, evaluate
from tuichat.evaluation.cases import Case, read_cases
from tuichat.evaluation.pinning import case_from, pin
from tuichat.evaluation.turns import CaseTurn
from tuichat.testing import ScriptedModel
from tuichat.threads import Job
from tuichat.tools import examples
from tuichat.tools.retrieval import few_shot

BOT = """
    from tuichat.tools import examples

    async def bot():
        while True:
            near = await examples((yield listen()), count=2)
            yield say(" ".join(one.holes["intent"] for one in near) or "nothing")
"""
CASES = {"Where is my parcel?": "status", "I want my money back": "refund", "What a fine day": "other"}


async def test_a_pin_changes_the_next_like_message_and_no_earlier_one(script):
    bot = script(BOT)
    async with Chat(bot, ScriptedModel({})) as chat:
        assert await chat.send("Has my package shipped?") == "nothing"
        for message, intent in CASES.items():
            pin(bot, Case((CaseTurn(message, {"intent": intent}),)))
        assert (await chat.send("Has my package shipped?")).split()[1:] == ["status"]
        pin(bot, Case((CaseTurn("where is my parcel", {"intent": "tracking"}),)))
        assert (await chat.send("Has my package shipped?")).split()[1:] == ["tracking"]
        assert await chat.reload() is None and chat.turns[1].reply == "nothing"
        assert "results" not in json.dumps((await case_from(chat, chat.turns[-1].id, calls=True)).as_json())


async def test_a_case_gets_neither_itself_nor_its_duplicate(script):
    source = """
        from tuichat.tools import examples

        async def bot():
            while True:
                message = yield listen()
                own = "status" if "parcel" in message else "refund" if "money" in message else "other"
                yield hole("intent", choice(own))
                yield say(" ".join(one.holes["intent"] for one in await examples(message, count=2)))
    """
    bot = script(source)
    rows = [{"input": message, "holes": {"intent": intent}} for message, intent in CASES.items()]
    rows += [{"input": ["Hi", "  WHERE is my parcel!!"], "holes": {"intent": "status"}}]
    bot.with_name("bot.cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = await evaluate(bot, model=ScriptedModel({"intent": "-"}), against=script(source, "copy.py"))
    assert {case.status for case in report.cases} == {"pass"}
    for case, row in zip(report.cases, rows, strict=True):
        assert set(case.reply.split()) == set(CASES.values()) - {row["holes"]["intent"]}


async def test_a_table_gives_its_columns(tmp_path):
    table = tmp_path / "train.csv"
    table.write_text("text,label,reply\nWhere is my parcel?,status,Soon\nWhat a fine day,other,\n")
    far, near = await examples("Track my package", cases=table, input="text")
    assert (near.input, near.holes, near.reply) == ("Where is my parcel?", {"label": "status"}, "Soon")
    assert far.reply is None
    with pytest.raises(ToolError, match="no column is named 'input'"):
        await examples("Hi", cases=table)


async def test_only_true_duplicates_are_dropped_and_none_is_mixed_with_another(tmp_path):
    inputs = ["12*3?", "12/3?", "12-3?", "-1.5", "1,5", "C#", "C", ["Book it", "yes"], ["Cancel it", "yes"]]
    rows = [{"input": one, "holes": {f"hole{index}": index}} for index, one in enumerate(inputs)]
    path = tmp_path / "cases.jsonl"
    path.write_text("\n".join(map(json.dumps, [{"input": " 12*3", "holes": {"old": 0}}, *rows])))
    found = await examples("yes", 20, path)
    assert sorted((one.holes for one in found), key=str) == [row["holes"] for row in rows]


def test_the_nearest_cases_are_those_of_a_full_sort(tmp_path, monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(3 * few_shot.BLOCK + 5, 8)).astype(np.float32)
    monkeypatch.setattr(few_shot, "indexed", lambda *arguments: vectors)
    path = tmp_path / "cases.csv"
    path.write_text("input,n\n" + "".join(f"{number},1\n" for number in range(len(vectors))))
    library = few_shot._Library(read_cases(path), path)
    for place, vector in enumerate(vectors):
        found = [int(one.case.input) for one in islice(library.by_likeness(str(place), Job()), 4)]
        assert found == list(np.argsort(-(vectors @ vector))[:4])


def dialogue(name, time):
    first = {
        "input": f"A table at the {name}",
        "holes": {"slot": name},
        "given": {"answer": f"When at the {name}?"},
    }
    return {
        "turns": [
            first,
            {"input": "Yes"},
            {"input": f"At {time}", "holes": {"slot": {"one_of": [time, "x"]}}},
        ]
    }


async def test_every_turn_that_expects_is_an_example_but_not_for_its_own_dialogue(script):
    bot = script("""
        from tuichat.tools import examples

        async def bot():
            while True:
                near = await examples((yield listen()), 9)
                yield hole("slot")
                yield say(" ".join(sorted(one.holes["slot"] for one in near)))
    """)
    rows = [dialogue("Anchor", "noon"), dialogue("Bell", "six"), dialogue("Crown", "ten")]
    path = bot.with_name("bot.cases.jsonl")
    path.write_text("\n".join(map(json.dumps, rows)))
    model = ScriptedModel({"slot": "-"})
    report = await evaluate(bot, model=model)
    assert {turn.reply for turn in report.cases[0].turns} == {"Bell Crown six ten"}
    anchor, bell, _ = read_cases(path)
    for case, replies in [(anchor, {"Bell six"}), (replace(bell, turns=bell.turns[:1]), {""})]:
        (result,) = (await evaluate(bot, [case], model, examples=[bell])).cases
        assert {turn.reply for turn in result.turns} == replies


async def test_an_example_has_the_reply_that_came_before_it(tmp_path):
    asked = [("How many?", "guests"), ("At what time?", "time")]
    turns = [
        [{"input": "Hi", "given": {"answer": ask}}, {"input": "Six", "holes": {"slot": slot}}]
        for ask, slot in asked
    ]
    path = tmp_path / "cases.jsonl"
    path.write_text("\n".join(json.dumps({"turns": one}) for one in turns))
    assert {(one.previous_reply, one.holes["slot"]) for one in await examples("Six", cases=path)} == set(
        asked
    )
