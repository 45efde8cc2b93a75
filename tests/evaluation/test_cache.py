import os
import stat
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from datetime import datetime

import pytest

from tests.support.scripts import edit
from tuichat import choice, evaluate, quote
from tuichat.evaluation import cache
from tuichat.evaluation.cache import HoleCache
from tuichat.evaluation.cached import date_format
from tuichat.language.generation import Message, ModelOptions, Prompt, Sampling
from tuichat.language.request import BranchPlace, Request
from tuichat.models import pool
from tuichat.models.store.identity import identify
from tuichat.testing import ScriptedModel
from tuichat.testing.toy import CHATML

CASES = [{"input": ["Hi", f"Order {number}"]} for number in range(3)]
TEXTS = {"intent": "status", "order": "1001"}


async def test_only_the_holes_that_an_edit_changed_run_again(shop):
    model = ScriptedModel(TEXTS)

    async def filled(**options):
        del model.requests[:]
        passes = model.forward_passes
        report = await evaluate(shop, [{"input": f"Order {number}"} for number in range(3)], model, **options)
        assert report.passed == 3 and bool(report.forward_passes) == (model.forward_passes > passes)
        return sorted(request.name for request in model.requests)

    assert await filled() == ["intent"] * 3 + ["order"] * 3
    assert await filled() == []
    edit(shop, "Order: ", "Number: ")
    assert await filled() == ["order"] * 3
    assert len(await filled(fresh=True)) == len(await filled(temperature=0.1)) == 6
    other = await evaluate(shop, CASES, ScriptedModel({"intent": "other"}))
    assert other.cases[0].holes == {"intent": "other"}


async def test_an_edit_that_leaves_the_mask_alone_fills_the_hole_again(script):
    bot = script("""
        @tool(read_only=True)
        def look() -> None: ...

        async def bot():
            yield listen()
            yield hole("call", call(look, optional=True))
    """)
    model = ScriptedModel({"call": "null"})
    await evaluate(bot, [{"input": "Hi"}], model)
    edit(bot, "optional", "may_talk")
    await evaluate(bot, [{"input": "Hi"}], model)
    assert [request.shape.may_talk for request in model.requests] == [False, True]


def test_a_new_field_of_a_request_is_in_its_key():
    @dataclass(frozen=True)
    class Later(Request):
        novelty: int = 0

    one, other = (Later(Prompt(()), "name", choice("a"), novelty=number) for number in (1, 2))
    assert one.fingerprint("") != other.fingerprint("")


async def test_votes_distributions_and_failed_holes_are_cached_too(script):
    bot = script("""
        async def bot():
            yield listen()
            yield vote(hole("number", int), n=9)
            yield distribution("kind", ["a", "b"])
            yield hole("numbers", list[int], max_tokens=3)
    """)
    model = ScriptedModel({"number": "7", "kind": "b", "numbers": "[1, 2, 3, 4]"}, delay=0.001)
    cases = [{"input": "a", "holes": {"number": 7, "kind": "b"}}]
    first = await evaluate(bot, cases, model)
    asked = len(model.prompts)
    second = await evaluate(bot, cases, model)
    assert len(model.prompts) == asked and not second.cases[0].failures
    assert second.cases[0].error == first.cases[0].error and "3 tokens" in first.cases[0].error


async def test_further_calls_and_a_reply_in_place_of_one_are_cached_too(script):
    bot = script("""
        @tool(read_only=True)
        def look(at: str) -> str:
            return at

        async def bot():
            yield listen()
            while chosen := (yield hole("call", call(look, may_talk=True))):
                yield result(await chosen.run())
            yield answer()
    """)
    calls = [f'{{"function": "look", "arguments": {{"at": "{one}"}}}}' for one in "ab"]
    model = ScriptedModel({"call": ["\n".join(calls), "Seen."]})
    cases = [
        {
            "input": "a",
            "reply": "Seen.",
            "calls": [{"name": "look", "arguments": {"at": one}} for one in "ab"],
        }
    ]
    for _ in range(2):
        assert (await evaluate(bot, cases, model)).cases[0].passed
        assert len(model.requests) == 2


async def test_weights_load_only_for_a_new_hole_or_a_new_file(shop, tmp_path, monkeypatch):
    weights, loads = tmp_path / "model.gguf", []
    weights.write_text("status")

    async def open_model(name, options, on_progress):
        loads.append(model := ScriptedModel({**TEXTS, "intent": weights.read_text()}))
        model.identity = identify(name, options)
        return model

    monkeypatch.setattr(pool, "open_model", open_model)
    reports = [await evaluate(shop, CASES, weights) for _ in range(2)]
    assert len(loads) == 1 and reports[1].cases[0].reply == "Friday"
    weights.write_text("other")
    assert (await evaluate(shop, CASES, weights)).cases[0].reply == "Hello."
    assert identify(str(weights), ModelOptions(context=512)) != loads[-1].identity


def test_the_key_has_all_that_decides_a_value():
    words = [f"word {number}" for number in range(20)]
    prompt = Prompt((Message("user", "Hi"),), date=datetime(2025, 1, 1))
    request = Request(prompt, "name", choice(*words))
    long = "word " * 100
    changes = [
        *({"prompt": replace(prompt, **{name: "x"})} for name in ("opening", "thought")),
        {"prompt": replace(prompt, messages=(Message("system", "Hi"),))},
        {"prompt": replace(prompt, date=datetime(2025, 1, 2))},
        *(
            {"shape": shape}
            for shape in (choice(*words[:-1]), quote(long + "a" + long), quote(long + "b" + long))
        ),
        *({"sampling": replace(Sampling(), **{one.name: 0.5})} for one in fields(Sampling)),
        *({name: ("x",)} for name in ("stop", "stop_at", "rejected")),
        *({name: 7} for name in ("max_tokens", "min_tokens", "sample")),
        {"on_limit": "raise"},
        {"given": ("top_p",)},
        *({"prompt": replace(prompt, think=think)} for think in (False, True, 1, "low")),
        {"places": (BranchPlace("fork", True, 1, 2),)},
    ]
    dated = date_format(ScriptedModel({}, template="{{ strftime_now('%d %b') }}" + CHATML))
    found = {replace(request, **change).fingerprint(dated) for change in [{}, *changes]}
    assert len(found) == len(changes) + 1
    later = replace(request, prompt=replace(prompt, date=datetime(2025, 1, 1, 12), chat="another"))
    assert later.fingerprint(dated) in found and date_format(ScriptedModel({})) == ""


@pytest.mark.slow
def test_a_key_is_the_same_in_another_process():
    source = """if True:
        import datetime, typing, pydantic
        from tuichat import *
        from tuichat.language.generation import Prompt
        from tuichat.language.request import Request
        from tuichat.language.shapes import as_shape

        class Node(pydantic.BaseModel):
            kind: typing.Literal["a", "b", "c"] | None = None
            name: typing.Annotated[str, words(1, 3)]
            when: datetime.datetime
            more: list["Node"] = []

        lark = 'start: (A | B | "x")+\\nA: /[a-c]+/\\nB: /[b-d]+/\\n%ignore " "'
        for shape in (Node, bool | None, grammar(lark), regex(r"\\bx(?=y)\\w+") & ~contains("z")):
            print(Request(Prompt(()), "name", as_shape(shape)).fingerprint(""))
    """
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", source], env={**os.environ, "PYTHONHASHSEED": seed}, stdout=-1
        )
        for seed in "12"
    ]
    first, second = (run.communicate()[0].splitlines() for run in runs)
    assert first == second and len(set(first)) == 4


def test_the_file_is_private_bounded_and_shared(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200_000)
    one, other = HoleCache(pytest.fail), HoleCache(pytest.fail)
    for number in range(200):
        (one if number % 2 else other).write(bytes([number]), value := os.urandom(5000).hex())
    assert other.read(bytes([199]), str) == value and one.read(bytes([0]), str) is None
    assert one.path.stat().st_size < 250_000
    assert [stat.S_IMODE(path.stat().st_mode) for path in (one.path, one.path.parent)] == [0o600, 0o700]


async def test_a_damaged_cache_is_replaced_and_an_unusable_one_is_passed_by(shop):
    model, path = ScriptedModel(TEXTS), HoleCache(pytest.fail).path
    path.parent.mkdir(parents=True)
    path.write_bytes(b"no database" * 1000)
    assert [bool((await evaluate(shop, CASES, model)).forward_passes) for _ in range(2)] == [True, False]
    path.unlink()
    path.mkdir()
    with pytest.warns(RuntimeWarning, match="cannot be used"):
        assert (await evaluate(shop, CASES, model)).passed == 3
