import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.screen import running, using
from tests.support.scripts import edit
from tuichat import evaluate, paths
from tuichat.kernel import cases as runner
from tuichat.kernel import messages
from tuichat.testing import ScriptedModel
from tuichat.tools.retrieval import encoder

SHOP = """
    from pathlib import Path

    @tool(read_only=True)
    def lookup(order: int) -> str:
        return Path(__file__).with_name("stock.txt").read_text()

    @tool(confirm=False)
    def refund(order: int) -> str:
        with Path(__file__).with_name("refunds").open("a") as file:
            print(order, file=file)
        return "refunded"

    async def bot():
        while True:
            message = yield listen()
            if message == "hi":
                yield say("Hello.")
                continue
            intent = yield assistant("Intent: ", hole("intent", choice("status", "refund")))
            order = int(message.split()[-1])
            yield say("It is " + await (lookup if intent == "status" else refund)(order))
"""


@pytest.fixture
def shop(script, tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)
    path = script(SHOP, "shop.py")
    path.with_name("stock.txt").write_text("due Friday")
    return path


def write_cases(shop, *cases):
    shop.with_name("shop.cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))


def saved_cases(shop):
    return [json.loads(line) for line in shop.with_name("shop.cases.jsonl").read_text().splitlines()]


def model(intent="status", **options):
    return ScriptedModel({"intent": intent}, **options)


async def save(user, shop, old, new):
    edit(shop, old, new)
    await user.do("ctrl+s")


async def test_a_corrected_turn_is_pinned_fails_and_is_fixed(shop):
    async with running(shop, model()) as user:
        await user.say("hi")
        await user.say("money back for 7")
        await user.do("ctrl+l", "s", *"refund", "enter")
        await user.do("ctrl+down")
        assert '[x] intent = "refund" set by hand [ ] calls refund(order=7)' in user.words
        await user.do("down", "space", "enter")
        call = {"name": "refund", "arguments": {"order": 7}}
        last = {"input": "money back for 7", "holes": {"intent": "refund"}, "calls": [call]}
        first = {"input": "hi", "given": {"answer": "Hello."}}
        assert saved_cases(shop) == [
            {"id": "money-back-for-7", "turns": [first, last | {"results": [call | {"result": "refunded"}]}]}
        ]
        assert "now holds this chat: 2 messages and 1 tool result" in user.words
        await user.until("0/1")
        await save(user, shop, '"status", "refund"', '"refund"')
        await user.until("1/1, 1 fixed")
        assert shop.with_name("refunds").read_text() == "7\n"


async def test_an_earlier_turn_is_pinned_by_words_of_its_reply_and_only_once(shop):
    async with running(shop, model()) as user:
        await user.say("where is 7")
        await user.say("hi")
        for _ in range(2):
            await user.press("f3", "shift+tab", "home")
            await user.do("p")
            assert '[x] intent = "status" [x] calls lookup(order=7) [ ] the reply is' in user.words
            await user.press("space", "down", "space", "down", "space", "down", "space")
            await user.do(*"Friday", "enter", "enter")
        [case] = saved_cases(shop)
        assert case.keys() == {"id", "input", "reply", "results"}
        assert (case["input"], case["reply"]) == ("where is 7", {"contains": "Friday"})
        assert "pinned already" in user.words


async def test_a_rerun_shows_old_against_new_and_neither_it_nor_a_later_save_runs_an_effect(shop):
    async with running(shop, model("refund"), (80, 40)) as user:
        for message in ("hi", "refund 7", "refund 8"):
            await user.say(message)
        await save(user, shop, '"It is "', '"Now "')
        await user.do("f2", "ctrl+b")
        assert "Bot Hello. ‹ 2/2 › the same as before" in user.words
        assert user.words.count("Was It is refunded Bot Now refunded") == 2
        assert "Reran 3 messages: 2 replies changed" in user.words
        await user.press("f4")
        assert "refund(order=8) not run" in user.words
        await save(user, shop, '"Now "', '"Then "')
        await user.press("f3", "ctrl+r")
        await user.until("A case or a rerun withheld refund")
        await user.do("ctrl+d")
        assert shop.with_name("refunds").read_text() == "7\n8\n"


async def test_a_rerun_refuses_a_new_effect_goes_on_and_finds_results_on_older_branches(shop):
    async with running(shop, model("refund"), (80, 40)) as user:
        await user.say("refund 7")
        await user.say("hi")
        await save(user, shop, "if message == ", "if message == 'x' or message == ")
        edit(shop, "[-1])", "[-1]) + (Path(__file__).with_name('stock.txt').read_text() == 'off')")
        await user.do("ctrl+s")
        shop.with_name("stock.txt").write_text("off")
        await user.do("ctrl+b")
        assert "refund did not run" in user.words and "Reran 2 messages: 1 reply changed" in user.words
        shop.with_name("stock.txt").write_text("on")
        await user.do("ctrl+b")
        assert "Bot It is refunded" in user.words
        assert shop.with_name("refunds").read_text() == "7\n"


async def test_the_list_says_why_and_opens_a_case_in_the_debugger(shop):
    write_cases(
        shop,
        {"id": "greets", "input": "hi"},
        {"input": "where is 7", "reply": {"contains": "It is"}},
        {"id": "back", "input": "[b]money[/b] \x1b[2J 9", "holes": {"intent": "refund"}},
    )
    async with running(shop, model()) as user:
        assert "cases" not in user.screen.splitlines()[-1]
        await user.press("f10")
        await user.until("2/3")
        assert '✗ fail back [b]money[/b] [2J 9 intent: expected "refund"' in user.words
        edit(shop, "It is ", "It's ")
        edit(shop, "Hello.", "Hi.")
        await user.until("1/3, 1 broken, 1 changed")
        assert '~ changed greets hi reply: was "Hello.", now "Hi."' in user.words
        await user.press("tab")
        assert "line 2" in user.words and "Got intent" in user.words
        await user.do(*"fail money", "enter")
        assert 'This is the case back. No effect runs in it. intent: expected "refund"' in user.words
        await user.press("ctrl+l")
        await user.until(lambda: user.app.session.latest(messages.Inspected))
        inspected = user.app.session.latest(messages.Inspected)
        assert inspected.prompt.endswith("Intent: ") and inspected.tokens


async def test_a_save_redoes_an_opened_case_with_no_effect(shop):
    write_cases(shop, {"input": "refund 7", "results": [{"name": "refund", "result": "kept"}]})
    async with running(shop, model("refund")) as user:
        await user.do("f10", "enter")
        await save(user, shop, '"It is "', '"Now "')
        assert "Case, with no effects" in user.words and "Was It is kept Bot Now kept" in user.words
        assert not shop.with_name("refunds").exists()
        await user.do("ctrl+n")
        await user.say("refund 8")
        assert "F3 Chat" in user.words and shop.with_name("refunds").read_text() == "8\n"


async def test_eval_and_the_app_share_one_cached_value(shop):
    write_cases(shop, {"input": "where is 7", "holes": {"intent": "status"}})
    fickle = model(["status", "refund", "refund"])
    assert (await evaluate(shop, model=fickle)).passed == 1
    async with running(shop, fickle) as user:
        await user.press("f10")
        await user.until("1/1")
        await user.do("enter")
        await user.press("ctrl+l")
        await user.until("token 1 of")
    assert (await evaluate(shop, model=fickle)).passed == 1 and len(fickle.requests) == 1


async def test_an_opened_case_is_never_its_own_example(script, shop, monkeypatch):
    monkeypatch.setattr(encoder, "embed", lambda texts, job: np.ones((len(texts), 384), np.float32))
    source = """
        from tuichat.tools import examples

        async def bot():
            while True:
                near = await examples((yield listen()))
                yield say("Like " + " and ".join(sorted(one.input for one in near)) + ".")
    """
    script(source, "shop.py")
    write_cases(shop, {"input": "own", "reply": "x"}, {"input": "other", "reply": "y"})
    async with running(shop, model()) as user:
        await user.do("f10", "enter")
        assert "Bot Like other." in user.words
        await save(user, shop, '"Like "', '"As "')
        assert "Bot As other." in user.words
        for key in ("ctrl+r", "ctrl+b"):
            await user.do(key)
            assert "Bot As other." in user.words
        await user.do("ctrl+n")
        await user.say("own")
        assert "Bot As other and own." in user.words


TABLE = """
    from dataclasses import dataclass

    @dataclass
    class Slots:
        time: str

    async def read():
        slots = yield assistant("Slots: ", hole("slots", Slots))
        yield assistant(" Mood: ", hole("mood", choice("calm", "cross")))
        yield done(slots)

    async def bot():
        while True:
            yield listen()
            slots = yield aside(read())
            yield answer()
"""


def table_model():
    return ScriptedModel({"slots": '{"time": "noon"}', "mood": "calm", "answer": "Its own words."})


def turn_at(message, time):
    return {"input": message, "holes": {"slots": {"time": time}}, "given": {"answer": f"At {time}?"}}


async def test_seven_keys_go_from_a_failed_run_to_the_wrong_hole_a_correction_and_a_pin(script, shop):
    script(TABLE, "shop.py")
    turns = [turn_at("A table", "noon"), turn_at("No, at one", "one"), turn_at("Thanks", "noon")]
    write_cases(shop, {"id": "fine", "turns": turns[:1]}, {"id": "mind", "turns": turns})
    async with running(shop, table_model(), (120, 40)) as user:
        await user.press(*"/run the cases", "enter")
        await user.until("1/2")
        await user.press("f10")
        assert '▸ ✗ fail mind A table turn 2: slots.time: expected "one", got "noon"' in user.words
        assert (
            "3 of 4 turns right" in user.words
            and "Turn 1 ✓ A table Turn 2 ✗ No, at one ✗ slots.time" in user.words
        )
        await user.do("enter")
        assert "At noon?" in user.chat and "No, at one" in user.chat and "Thanks" not in user.chat
        assert user.app.session.timeline.holes[user.app.bench.trace.view.selected].start.name == "slots"
        await user.press("ctrl+l")
        assert "⟦slots⟧" in user.words and 'slots.time: expected "one", got "noon"' in user.words
        await user.press("s")
        await user.paste('{"time": "at one"}')
        await user.do("enter")
        await user.do("ctrl+down")
        await user.do("enter")
        assert "Updated the case mind" in user.chat
    turns[1]["holes"]["slots"]["time"] = "at one"
    assert saved_cases(shop)[1:] == [{"id": "mind", "turns": turns}]


async def test_the_trace_of_an_opened_case_starts_on_its_wrong_hole_which_has_only_its_own_faults(
    script, shop
):
    script(TABLE, "shop.py")
    write_cases(shop, {"input": "Hi", "holes": {"slots": {"time": "one"}, "mood": "cross"}})
    async with running(shop, table_model()) as user:
        await user.do("f10", "enter")
        await user.press("f4")
        await user.press("enter")
        assert "⟦slots⟧" in user.words
        assert user.app.screen.hole.problems == ('slots.time: expected "one", got "noon"',)


async def test_a_pin_keeps_earlier_corrections_and_a_later_pin_extends_its_case(script, shop):
    script(TABLE, "shop.py")
    async with running(shop, table_model(), (120, 40)) as user:
        await user.say("one")
        await user.do("f4", "up", "up", "right", "down", "down", "s", *"cross", "enter")
        for message in ("two", "three"):
            await user.say(message)
            await user.do("ctrl+down")
            assert "earlier turns must hold too: mood." in user.words
            await user.do("enter")
    [case] = saved_cases(shop)
    assert [turn["input"] for turn in case["turns"]] == ["one", "two", "three"]
    assert case["turns"][0] == {
        "input": "one",
        "holes": {"mood": "cross"},
        "given": {"answer": "Its own words."},
    }


async def test_the_score_beside_the_script_judges_and_its_save_runs_the_cases(shop):
    write_cases(shop, {"input": "hi"})
    async with running(shop, model()) as user:
        await user.press("f10")
        await user.until("1/1")
        shop.with_name("shop.score.py").write_text("def score(case, output):\n    return False\n")
        await user.until("0/1, 1 broken")
        await user.do("enter")
        assert "No effect runs in it. score:" in user.words


async def test_cases_run_while_the_chat_waits_for_an_approval(shop):
    edit(shop, "confirm=False", "confirm=True")
    write_cases(shop, {"input": "refund 8", "calls": [{"name": "refund"}]})
    async with running(shop, model("refund")) as user:
        await user.press(*"refund 7", "enter")
        await user.until("Run refund?")
        await user.press("f10", "escape")
        await user.until("1/1")
        assert "Run refund?" in user.words


async def test_a_bad_file_names_its_line_and_the_chat_goes_on(shop):
    shop.with_name("shop.cases.jsonl").write_text('{"input": "hi"}\n{"input": "hi", "holes": 3}\n')
    async with running(shop, model()) as user:
        await user.say("hi")
        assert "Hello." in user.words and "bad case file" in user.words
        await user.press("f10", "enter", "tab", "down", "end")
        assert "shop.cases.jsonl, line 2: 'holes' must be an object" in user.words
        write_cases(shop, {"input": "hi"})
        await user.until("1/1")


@pytest.mark.parametrize("costly", ["many", "remote", "named remote"])
async def test_a_costly_run_waits_to_be_asked_for(shop, monkeypatch, costly):
    main = used = model()
    if costly == "many":
        monkeypatch.setattr(runner, "MOST_UNASKED", 1)
    elif costly == "named remote":
        used = model()
        monkeypatch.setattr(paths, "named", used, raising=False)
        edit(shop, '"refund")', '"refund"), model=__import__("tuichat.paths").paths.named')
    if costly != "many":
        used.info = replace(used.info, engine="remote")
    write_cases(shop, {"input": "where is 7"}, {"input": "where is 8"})
    async with running(shop, main) as user:
        await save(user, shop, "Hello.", "Hi.")
        await user.press("f10")
        await user.until("only when you ask")
        assert not used.requests and "2 cases, not run" in user.words
        await user.press("ctrl+r")
        await user.until("2/2")
        edit(shop, "Intent: ", "Wish: ")
        await user.until("2 cases, not run")
        assert len(used.requests) == 2


async def test_the_chat_goes_first_and_a_run_can_be_stopped(shop):
    edit(
        shop,
        "            intent =".removeprefix("    "),
        '        if "slow" in message:\n            yield hole("long")\n        intent =',
    )
    write_cases(shop, {"input": "slow 1"})
    slow = ScriptedModel({"intent": "status", "long": "word " * 3000}, delay=0.02)
    async with running(shop, slow) as user:
        await user.press("f10", "escape")
        await user.until(lambda: slow.requests)
        await user.say("where is 7")
        assert "It is due Friday" in user.words and "checking 0 of 1" in user.words
        await user.until(lambda: [request.name for request in slow.requests] == ["long", "intent", "long"])
        await user.press("f10", "ctrl+r")
        await user.until("1 case, stopped")


async def test_thousands_of_cases_can_be_searched_on_a_tiny_screen(bot):
    listed = tuple(messages.CaseListing(n + 1, n + 1, (f"message {n}",), ()) for n in range(5000))
    results = [messages.CaseChecked(n, "broken" if n == 4321 else "pass", (), {}) for n in range(5000)]
    async with using(bot, (20, 6)) as user:
        await user.emit(messages.CasesListed("a.jsonl", listed), messages.CasesRun("running"))
        await user.emit(*results, messages.CasesRun("done"))
        await user.press("f10", "pagedown", "home")
        await user.pilot.resize_terminal(80, 24)
        await user.press(*"fail")
        assert "4,999/5,000, 1 broken" in user.words and "message 0" not in user.words
        await user.press("enter")
        assert user.sent(messages.OpenCase) == [messages.OpenCase(4322)]


async def test_a_new_bot_is_started_from_the_list_of_bots(bot):
    async with using(bot, (80, 24)) as user:
        for _ in range(2):
            await user.press("f6", *"helpdesk", "pagedown", "enter", "enter")
        assert user.sent(messages.Open) == [messages.Open(str(paths.user_bots() / "helpdesk.py"))]
        assert "Cannot write" in user.words
