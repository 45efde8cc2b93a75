import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.scripts import edit
from tuichat import Chat, ModelError, evaluate, hole, train
from tuichat.engines.cpu_share import CpuShare
from tuichat.evaluation.cases import CaseError, cases_in
from tuichat.evaluation.rows import Row
from tuichat.language.events import Progress
from tuichat.language.generation import ModelOptions
from tuichat.models.adapter import Training, find_adapter
from tuichat.models.pool import ModelPool
from tuichat.testing import ScriptedModel
from tuichat.training import holdout, run, trainer


def wrong():
    return ScriptedModel({"kind": "status", "mood": "calm"})


async def trained(shop, base, model=None, **options):
    options = {"epochs": 16, "engine": "transformers", "device": "cpu"} | options
    return await train(shop, model=model or wrong(), base=base, **options)


async def reply(shop, events=None, **options):
    on_event = (events if events is not None else []).append
    async with Chat(shop, wrong(), engine="transformers", on_event=on_event, **options) as chat:
        return await chat.send("It broke")


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def beside(shop):
    return sorted(file.name for file in shop.parent.iterdir() if file.name != "__pycache__")


def relabel(shop, old, new):
    cases = shop.with_suffix(".cases.jsonl")
    cases.write_text(cases.read_text().replace(old, new))


async def test_a_better_model_is_kept_and_fills_the_hole_from_then_on(shop, base, fits, events):
    assert (await evaluate(shop, model=wrong())).passed == 0
    report = await trained(shop, base, on_event=events.append)
    figures = {
        key: report.as_json()[key] for key in ("kept", "trained_on", "held_out", "before", "after", "p")
    }
    assert figures == {"kept": True, "trained_on": 9, "held_out": 3, "before": 0, "after": 1, "p": 0.25}
    assert ("could be chance" in repr(report), len(fits[0]), events.warnings) == (True, 9, [])
    assert any("loss" in event.text and "left" in event.text for event in events.of(Progress))
    folder = shop.with_suffix(".adapter")
    assert beside(shop) == ["shop.adapter", "shop.cases.jsonl", "shop.py"]
    assert sorted(files_of(folder)) == ["adapter_config.json", "adapter_model.safetensors", "training.json"]
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    assert (await reply(shop, events), await reply(shop, trained=False)) == ("refund", "status")
    assert events.warnings == []

    after = await evaluate(shop, model=wrong(), engine="transformers", against="untrained")
    assert (len(after.fixed), after.models) == (12, {"kind": ["shop.adapter"]})
    assert [case["trained_on"] for case in after.as_json()["cases"]].count(True) == 9
    assert repr(after).index("3 of 3 passed") < repr(after).index("9 of 9")


def test_peft_itself_loads_the_folder(adapter):
    import peft

    model = peft.AutoPeftModelForCausalLM.from_pretrained(adapter)
    assert any(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


async def test_a_model_that_is_no_better_is_not_kept(shop, base, fits):
    report = await trained(shop, base, ScriptedModel({"kind": "refund"}), epochs=1)
    assert (report.kept, report.before, beside(shop)) == (False, 1, ["shop.cases.jsonl", "shop.py"])
    assert "no better" in repr(report)


@pytest.mark.usefixtures("trained_shop")
async def test_a_new_adapter_must_beat_the_old_and_replaces_it_in_open_chats_and_the_cache(shop, base, fits):
    model, folder = wrong(), shop.with_suffix(".adapter")
    held, old = find_adapter(folder).training.held_out, files_of(folder)
    assert not (await trained(shop, base, seed=1, epochs=1)).kept
    assert files_of(folder) == old
    async with Chat(shop, model, engine="transformers") as chat:
        assert await chat.send("Order 1 broke") == "refund"
        relabel(shop, "refund", "status")
        assert (await evaluate(shop, model=model, engine="transformers")).passed == 0
        assert (await trained(shop, base, seed=2)).kept
        assert await chat.send("Order 1 broke") == "status"
    assert (await evaluate(shop, model=model, engine="transformers")).passed == 12
    assert sorted(find_adapter(folder).training.held_out) == sorted(held)


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("Sort the messages.", "Sort the messages. Be fair.", "prompt"),
        ("Kind: ", "Sort: ", "prompt"),
        ("yield listen()", "yield user('Mail: ' + (yield listen(add=False)))", "prompt"),
        ("yield listen()", "yield listen(); yield user(' Be fair.')", "prompt"),
        ('"refund", "status"', '"refund", "status", "other"', "shape"),
    ],
)
@pytest.mark.usefixtures("trained_shop")
async def test_a_hole_that_has_changed_gives_a_warning(shop, events, old, new, changed):
    edit(shop, old, new)
    await reply(shop, events)
    assert [text.partition(" since")[0] for text in events.warnings] == [f"The {changed} of 'kind' changed"]


@pytest.mark.usefixtures("trained_shop")
async def test_a_hole_that_was_never_trained_or_has_its_own_model_is_left_alone(shop):
    edit(shop, "yield say(kind)", 'yield say(kind + (yield hole("mood", choice("calm", "mad"), train=True)))')
    assert await reply(shop) == "refundcalm"
    edit(shop, '"status"), train=True', '"status"), train=True, model=ScriptedModel({"kind": "status"})')
    edit(shop, "async def", "from tuichat.testing import ScriptedModel\nasync def")
    assert await reply(shop) == "statuscalm"


@pytest.mark.parametrize("fault", ["full disk", "cancelled", "killed between the renames"])
@pytest.mark.usefixtures("trained_shop")
async def test_the_old_adapter_outlives_a_run_that_fails(shop, base, fits, monkeypatch, fault):
    folder = shop.with_suffix(".adapter")
    old = files_of(folder)
    relabel(shop, "refund", "status")
    task = asyncio.ensure_future(trained(shop, base))
    rename = Path.rename

    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        if fault == "full disk":
            patch.setattr(trainer, "save", fail)
        elif fault == "cancelled":
            patch.setattr(run, "in_child", lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))
        else:
            patch.setattr(Path, "rename", lambda path, to: fail() if to == folder else rename(path, to))
        with pytest.raises((ModelError, OSError, asyncio.CancelledError)):
            await task
    assert (files_of(find_adapter(folder).folder), await reply(shop)) == (old, "refund")
    if not folder.exists():
        assert (await trained(shop, base)).kept
    assert beside(shop) == ["shop.adapter", "shop.cases.jsonl", "shop.py"]


async def test_a_trained_model_that_does_not_load_is_an_error_and_no_verdict(shop, base, fits, monkeypatch):
    monkeypatch.setattr(trainer, "save", lambda *_: b"damaged")
    with pytest.raises(ModelError, match=r"shop\.adapter"):
        await trained(shop, base, epochs=1)
    assert beside(shop) == ["shop.cases.jsonl", "shop.py"]


def counted(method, threads):
    return lambda *arguments: threads.add(trainer.torch.get_num_threads()) or method(*arguments)


async def test_a_seed_gives_the_same_files_however_busy_the_machine_is(shop, base, fits, monkeypatch):
    folder, threads, runs = shop.with_suffix(".adapter"), set(), []
    monkeypatch.setattr(trainer.Trainer, "_backward", counted(trainer.Trainer._backward, threads))
    for free_cores in (1, 2):
        share = type("Share", (CpuShare,), {"__enter__": lambda _, free=free_cores: free})
        monkeypatch.setattr(trainer, "CpuShare", share)
        await trained(shop, base, seed=5)
        runs.append(files_of(folder))
        shutil.rmtree(folder)
    assert (runs[0] == runs[1], len(threads)) == (True, 1)


async def test_no_text_of_a_case_is_on_disk_while_it_trains(shop, base, fits, monkeypatch):
    left = []
    monkeypatch.setattr(trainer.Trainer, "fit", lambda *_: left.append([*shop.parent.glob(".*.new/*")]))
    await trained(shop, base)
    assert left == [[]]


async def test_a_folder_that_may_not_be_written_or_read_is_named(trained_shop, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write anywhere
    with pytest.raises(ModelError, match=r"Cannot write .*/shop\.adapter: its folder is read-only"):
        await trained(trained_shop, "no such base")
    monkeypatch.setattr("tuichat.models.adapter._read", refuse)
    with pytest.raises(Exception, match=r"Only its owner may read .*shop\.adapter"):
        await reply(trained_shop)


async def test_a_trained_model_keeps_no_cache_for_a_case_that_has_ended(trained_shop):
    models = ModelPool(wrong(), ModelOptions("transformers"))
    await evaluate(trained_shop, model=models)
    model = await models.get(find_adapter(trained_shop.with_suffix(".adapter")))
    assert len(model._scheduler.cache.ended) == 12
    await models.close()


async def test_two_runs_do_not_train_one_bot_at_once(shop, base):
    with run._workplace(shop.with_suffix(".adapter")), pytest.raises(ModelError, match="Another process"):
        await trained(shop, base)


async def test_a_damaged_adapter_is_named(shop):
    shop.with_suffix(".adapter").mkdir()
    with pytest.raises(Exception, match=r"shop\.adapter has no readable training\.json"):
        await reply(shop)
    assert await reply(shop, trained=False) == "status"


async def test_bad_cases_are_refused_before_any_base_is_looked_for(shop):
    rows = [{"input": f"Order {n % 7}!", "holes": {"kind": "refund"}} for n in range(30)]
    with pytest.raises(CaseError, match="Too few cases to train on: 7 different ones"):
        await train(shop, rows, wrong(), base="no such base")
    relabel(shop, '5 broke", "holes": {"kind": "refund', '5 broke", "holes": {"kind": "repair')
    with pytest.raises(CaseError, match=r"shop\.cases\.jsonl, line 5.*'kind' does not fit"):
        await train(shop, model=wrong(), base="no such base")
    edit(shop, ", train=True", "")
    with pytest.raises(CaseError, match="nothing to train"):
        await train(shop, rows, wrong(), base="no such base")
    with pytest.raises(TypeError, match="write train=True"):
        hole("kind", trained=True)


async def test_no_effect_runs_and_no_held_out_case_is_an_example(shop, base, fits, tmp_path):
    numbers = "' '.join(one.input[6:-6] for one in await examples((yield listen()), 20))"
    edit(shop, "yield listen()", f"yield user({numbers})")
    edit(shop, "async def", f"from tuichat.tools import examples\n{PAY}\nasync def")
    edit(shop, "        yield say(kind)", f"        await pay({str(tmp_path / 'paid')!r})")
    relabel(shop, '"holes"', '"calls": [{"name": "pay"}], "holes"')
    report = await trained(shop, base, epochs=1)
    from tokenizers import Tokenizer

    texts = [Tokenizer.from_file(str(base / "tokenizer.json")).decode(case[0][0]) for case in fits[0]]
    seen = {word for text in texts for word in text.replace("broke", " ").split() if word.isdecimal()}
    assert seen == {str(n) for n in range(1, 13)} - {str(case.id) for case in report.later.cases}
    assert not (tmp_path / "paid").exists()


PAY = '''
@tool(confirm=False)
def pay(path: str) -> None:
    """Pays."""
    open(path, "w").close()
'''


@pytest.mark.parametrize("seed", range(20))
def test_no_duplicate_is_on_both_sides_and_the_latest_case_is_learnt(seed):
    inputs = [[f"Order {n}", "Yes"] for n in range(20)] + [[f"order  {n}!", "yes"] for n in range(20)]
    inputs += [[f"Order {n}"] for n in range(20)] + [["The latest"]]
    cases = cases_in([Row(line, {"input": one}) for line, one in enumerate(inputs, 1)], "input", "cases")
    learnt, held = holdout.split(cases, None, seed)
    assert (len(held), len(learnt), cases[-1] in learnt) == (15, 46, True)
    assert not {case.gist[0] for case in learnt} & {case.gist[0] for case in held}
    earlier = Training("base", {}, [case.digest for case in learnt], [case.digest for case in held])
    assert holdout.split(cases, earlier, seed + 1) == (learnt, held)


@pytest.mark.parametrize("seed", range(10))
def test_a_start_that_a_learnt_dialogue_has_is_not_held_out(seed):
    inputs = [["Hi"], *([word, f"Order {n}"] for n, word in enumerate(["Hi"] * 7 + ["Help"])), ["Help"]]
    cases = cases_in([Row(line, {"input": one}) for line, one in enumerate(inputs, 1)], "input", "cases")
    learnt, held = holdout.split(cases, None, seed)
    assert (len(held), cases[0] in learnt, cases[-1] in learnt) == (2, True, True)


@pytest.mark.slow
def test_the_command_teaches_real_weights_a_code_that_they_cannot_guess(script, model_folder, tmp_path):
    bot = script("""
        async def bot():
            yield listen()
            yield say((yield hole("desk", choice("north", "south"), train=True, temperature=0)))
    """)
    things = ["lamp", "chair", "kettle", "clock", "radio", "table", "phone", "bicycle"]
    rows = [f"My {thing} came broken,south\nWhen will my {thing} arrive?,north\n" for thing in things]
    rows += [f"The {thing} is cracked,south\nWhere is my {thing}?,north\n" for thing in things]
    (cases := tmp_path / "desk.csv").write_text("text,desk\n" + "".join(rows))

    def tuichat(*words, **options):
        command = [sys.executable, "-m", "tuichat", *map(str, words), "-m", model_folder]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done

    done = tuichat("train", bot, cases, "--input", "text", "--base", model_folder, "--epochs", 3, "--json")
    report = json.loads(done.stdout)
    assert (report["kept"], report["after"], "tuichat:" in done.stderr) == (True, 1, False), done.stderr

    def desks(*words):
        rows = tuichat("run", bot, "--each", *words, input="My vase came broken\nWhere is my vase?\n").stdout
        return [json.loads(row)["reply"] for row in rows.splitlines()]

    assert desks() == ["south", "north"] != desks("--untrained")
