import asyncio
from types import SimpleNamespace

import pytest

from tests.support.scripts import edit
from tuichat import Chat, ModelError, TuichatError, answer, evaluate, hole, listen
from tuichat.evaluation.cases import CaseError, find_cases, read_cases
from tuichat.evaluation.conversations import WINDOW, in_order
from tuichat.evaluation.gate import Gate
from tuichat.evaluation.pinning import case_from, pin
from tuichat.evaluation.run import Evaluation
from tuichat.evaluation.statistics import wilson
from tuichat.language.events import HoleEnded
from tuichat.models.pool import ModelPool
from tuichat.testing import ScriptedModel


def model(intent="status", **options):
    return ScriptedModel({"intent": intent, "order": "1001"}, **options)


async def test_each_kind_of_expectation_passes_and_fails(shop):
    lookup = {"name": "lookup", "arguments": {"order": 1001}}
    right = [
        {"holes": {"intent": "Status", "order": "1,001"}},
        {"reply": "Friday"},
        {"reply": {"contains": "rid", "regex": "^F"}},
        {"calls": [lookup]},
        {"calls": [{"name": "lookup"}]},
        {},
    ]
    wrong = [
        {"holes": {"order": 1002}},
        {"holes": {"colour": None}},
        {"reply": "friday"},
        {"reply": {"regex": "^rid"}},
        {"calls": []},
        {"calls": [lookup, lookup]},
        {"calls": [{"name": "lookup", "arguments": {"order": 7}}]},
    ]
    report = await evaluate(shop, [{"input": ["Hi", "Where?"], **case} for case in right + wrong], model())
    assert [case.passed for case in report.cases] == [True] * len(right) + [False] * len(wrong)
    assert report.accuracy == {"intent": (1, 1), "order": (1, 2), "colour": (0, 1)}
    assert "order: expected 1002, got 1001" in repr(report) and "'colour' never ran" in repr(report)


async def test_no_effect_runs_and_a_kept_result_stands_in(shop):
    call = {"name": "refund", "arguments": {"order": 1001}}
    cases = [
        {"input": "a"},
        {"input": "b", "calls": [call]},
        {"input": "c", "reply": "kept", "results": [{**call, "result": "kept"}]},
        {"input": "d", "results": [{"name": "refund", "arguments": {"order": 5}, "result": "kept"}]},
    ]
    report = await evaluate(shop, cases, model("refund"))
    assert [case.passed for case in report.cases] == [False, True, True, False]
    assert report.cases[0].calls == [call] and "has effects" in report.cases[0].error
    stubbed = await evaluate(shop, cases[:1], model("refund"), tools={"refund": lambda order: "stub"})
    assert stubbed.cases[0].reply == "stub"
    edit(shop, 'return Path(__file__).with_name("stock.txt").read_text()', "return refund(order)")
    assert "has effects" in (await evaluate(shop, cases[:1], model())).cases[0].error
    assert not shop.with_name("refunded").exists()


async def test_a_run_is_compared_with_the_last_even_after_lines_move(shop, write_cases):
    cases = [{"input": "a", "reply": "Friday"}, {"id": "x", "input": "b", "reply": "Monday"}, {"input": "c"}]
    write_cases(*cases)
    first = await evaluate(shop, model=model())
    assert (first.passed, first.fixed, first.p) == (2, [], None)
    shop.with_name("stock.txt").write_text("Monday")
    write_cases({"input": "new"}, *cases)
    second = await evaluate(shop, model=model())
    assert [case.status for case in second.cases] == ["pass", "broken", "fixed", "changed"]
    assert (second.fixed, second.broken, second.p) == (["x"], [2], 1)
    assert "could be chance" in repr(second)


async def test_two_scripts_are_compared_by_the_exact_test(shop, script):
    other = script(shop.read_text().replace("say(await", "say('No' or await"), "old.py")
    cases = [{"input": f"Order {number}", "reply": "Friday"} for number in range(6)]
    report = await evaluate(shop, cases, model(), against=other)
    assert (report.fixed, report.p) == ([1, 2, 3, 4, 5, 6], 2 / 64)
    assert "better, by more than chance" in repr(report)


def test_the_wilson_interval():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe 1998, table I
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(20, 20)[1] == 1


async def test_repeats_differ_from_each_other_and_not_from_run_to_run(script):
    bot = script("""
        async def bot():
            yield listen()
            yield hole("word")
            yield say(str((await rng()).random() < 0.5))
    """)
    cases, scripted = [{"input": "a", "reply": "True"}], ScriptedModel({"word": "one"})
    first, second = [await evaluate(bot, cases, scripted, repeat=12, fresh=True) for _ in range(2)]
    assert (first.flaky, first.passed) == ([1], 0) and first.cases[0].passes == second.cases[0].passes
    seeds = [request.sampling.seed for request in scripted.requests]
    assert len(set(seeds)) == 12 and seeds[:12] == seeds[12:]


async def test_a_score_gets_values_and_its_failures_are_the_cases_own(shop):
    async def score(case, output):
        assert case.input != "assert", "not that one"
        return {"big": output.holes["order"] > case.fields["least"], "half": 0.5}[case.input]

    cases = [{"input": text, "least": least} for text, least in [("big", 5), ("big", 5000)]]
    cases += [{"input": text, "least": 0} for text in ("assert", "half", "other")]
    report = await evaluate(shop, cases, model(), score=score)
    assert [case.passed for case in report.cases] == [True, False, False, False, False]
    assert all(text in repr(report) for text in ("not that one", "not True or False", "KeyError"))


async def test_a_table_s_columns_are_holes(shop):
    table = shop.with_name("labels.csv")
    table.write_text('text,Intent,order,notes\nWhere?,other,,fine\nWhere?,other,"1,001",\n')
    report = await evaluate(shop, table, model("other"), input="text")
    assert [(case.id, case.passed) for case in report.cases] == [(2, True), (3, False)]
    assert report.unchecked == ("notes",) and "'order' never ran" in repr(report)
    table.write_text("input,category\nWhere?,status\n")
    with pytest.raises(CaseError, match=r"No column \(category\)"):
        await evaluate(shop, table, "no-such-model")


async def test_labels_under_another_name_do_not_pass_unnoticed(shop):
    with pytest.raises(CaseError, match=r"No column \(label\)"):
        await evaluate(shop, [{"text": "a", "label": "status"}], model(), input="text")
    with pytest.raises(CaseError, match=r"No column \(target\)"):
        await evaluate(shop, [{"input": "a", "target": "status"}], "no-such-model")
    cases = [{"input": "a", "label": "status"}, {"input": "b", "intent": "status"}]
    assert (await evaluate(shop, cases, model())).unchecked == ("label",)
    edit(shop, 'hole("intent"', 'hole("intent".lower()')  # so only a run shows the names
    with pytest.raises(CaseError, match=r"No column \(target\) .* \(intent, order\)"):
        await evaluate(shop, [{"input": "a", "target": "status"}], model())


async def test_the_report_names_every_model_that_filled_a_hole():
    small = ScriptedModel({"kind": "a"}, name="small")

    async def bot():
        yield listen()
        yield hole("kind", model=small)
        yield answer()

    report = await evaluate(bot, [{"input": "Hi", "kind": "a"}], ScriptedModel({"answer": "Hi"}, name="big"))
    assert report.as_json()["models"] == {"kind": ["small"], "answer": ["big"]}
    assert "on small and big." in repr(report) and "1 of 1  by small" in repr(report)


async def test_a_value_that_the_mask_chose_is_told_of_also_from_the_cache(shop):
    scripted = model(["other", "Sorry, no idea"])
    for _ in range(2):
        report = await evaluate(shop, [{"input": "a"}, {"input": "b"}], scripted)
        assert [case["overridden"] for case in report.as_json()["cases"]] == [[], ["intent"]]
        assert report.as_json()["overridden"] == [2] and "against the model: 2 (intent)." in repr(report)


async def test_only_a_trained_bot_has_unseen_cases_or_an_untrained_rival(shop):
    assert (await evaluate(shop, [{"input": "a"}], model())).as_json()["unseen"] is None
    with pytest.raises(TuichatError, match="no trained model"):
        await evaluate(shop, [{"input": "a"}], "no-such-model", against="untrained")


async def test_a_duplicate_or_a_sequel_of_a_learnt_case_counts_as_trained_on(shop, write_cases, monkeypatch):
    learnt, *_ = read_cases(
        write_cases(*({"input": one} for one in ("Hi you", "HI, you!", ["Hi you", "b"], "b")))
    )
    adapter = SimpleNamespace(training=SimpleNamespace(trained_on=[learnt.digest]))
    monkeypatch.setattr("tuichat.evaluation.run.adapter_of", lambda bot, defaults: adapter)
    printed = (await evaluate(shop, model=model())).as_json()
    assert [case["trained_on"] for case in printed["cases"]] == [True, True, True, False]
    assert printed["unseen"] == {"passed": 1, "total": 1, "turns_passed": 0, "turns_total": 0}


async def test_a_model_that_cannot_load_is_one_error(shop):
    with pytest.raises(ModelError, match="no-such-model"):
        await evaluate(shop, [{"input": "a"}], "no-such-model")


async def test_a_pinned_turn_keeps_its_results_and_what_was_set_by_hand(shop, events):
    async with Chat(shop, model(["other", "status"]), approve=lambda _: True, on_event=events.append) as chat:
        await chat.send("Hi")
        await chat.send("Money back, please")
        await chat.set_hole(events.of(HoleEnded)[-2].hole, "refund")
        turn = chat.turns[-1].id
        assert (await case_from(chat, turn)).turns[-1].holes == {"intent": "refund"}
        pinned = pin(shop, await case_from(chat, turn, ["intent", "order"], reply=True, calls=True))
    path, case = pinned.path, pinned.case
    assert read_cases(path) == [case] and (case.id, case.turns[-1].holes["order"]) == (
        "money-back-please",
        1001,
    )
    assert path.stat().st_mode & 0o777 == 0o600
    shop.with_name("refunded").unlink()
    assert (await evaluate(shop, model=model(["other", "refund"]))).passed == 1
    assert not shop.with_name("refunded").exists()


@pytest.mark.parametrize(
    "content",
    [
        b'{"input": "a"}',
        b'\xef\xbb\xbf{"input": "a"}\r\n\r\n',
        b'{"id": "b", "input": "a"}\n{"input": bad',
        b"",
    ],
)
def test_pinning_only_appends(shop, write_cases, content):
    (case,) = read_cases(write_cases({"input": "b\u2028é", "holes": {"n": 1}}))
    path = find_cases(shop)
    path.write_bytes(content)
    pinned = pin(shop, case).case
    assert pin(shop, case).case == pinned
    after = path.read_bytes()
    assert after.startswith(content) and after.endswith(b"}\r\n" if b"\r" in content else b"}\n")
    path.write_bytes(after.replace(b"bad", b'"mended"}'))
    assert read_cases(path)[-1] == pinned and pinned.messages == case.messages


async def test_a_case_opens_as_a_conversation_with_its_details(shop, write_cases):
    write_cases({"input": "Where?"})
    scripted = model(["status", "other"])
    await evaluate(shop, model=scripted)
    evaluation = Evaluation(shop, None, ModelPool(scripted))
    async with Chat(shop, scripted, resume=await evaluation.save_conversation(evaluation.cases[0])) as chat:
        details = chat.details(chat.turns[-1].record_id(0))
        assert chat.turns[-1].reply == "Friday" and "Where?" in details.prompt and details.tokens
    assert (await evaluate(shop, model=scripted)).cases[0].reply == "Friday" and len(scripted.requests) == 2


async def test_a_chat_takes_the_model_back_and_a_stopped_run_is_no_last_run(shop, write_cases):
    write_cases({"input": "a", "holes": {"intent": "status"}})
    scripted, gate = model(delay=0.02), Gate()
    pool = ModelPool(scripted)

    async def started():
        count = len(scripted.requests)
        task = asyncio.create_task(Evaluation(shop, None, pool, gate=gate).run())
        while len(scripted.requests) == count:
            await asyncio.sleep(0.001)
        return task

    stopped = await started()
    stopped.cancel()
    await asyncio.wait([stopped])
    running = await started()
    gate.close()
    count = len(scripted.requests)
    async with Chat(shop, pool) as chat:
        await chat.send("live")
    assert {one.prompt.messages[-1].text for one in scripted.requests[count:]} == {"live"}
    gate.open()
    report = await running
    assert (report.passed, report.p) == (1, None)


async def test_a_slow_item_idles_no_other_and_the_window_is_bounded():
    worked, release = [], asyncio.Event()

    async def items():
        for number in range(3 * WINDOW):
            yield number

    async def work(number):
        worked.append(number)
        if number == 0:
            await release.wait()
        return number

    async def collect():
        return [number async for number in in_order(items(), work, 2)]

    collecting = asyncio.create_task(collect())
    for _ in range(10 * WINDOW):
        await asyncio.sleep(0)
    assert len(worked) == WINDOW + 2
    release.set()
    assert await collecting == list(range(3 * WINDOW))


async def test_an_effect_refused_inside_a_read_only_tool_is_among_the_calls(script):
    bot = script("""
        @tool
        def send(to: str) -> None: ...

        @tool(read_only=True)
        async def look() -> None:
            await send("a")

        async def bot():
            yield listen()
            await look()
    """)
    calls = [{"name": "look", "arguments": {}}, {"name": "send", "arguments": {"to": "a"}}]
    cases = [{"input": "Hi", "calls": calls}, {"input": "Hi", "calls": calls[:1]}]
    report = await evaluate(bot, cases, ScriptedModel({}))
    assert [case.passed for case in report.cases] == [True, False] and report.cases[0].calls == calls
