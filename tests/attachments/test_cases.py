"""Cases with files: read, run, cached, pinned and found as examples."""

import json

import numpy as np
import pytest

from tests.support.files import BLUE, RED, flag, pdf, saved
from tuichat import Chat, evaluate, image, paths, train
from tuichat.bots.resolve import find_bot
from tuichat.evaluation.cases import CaseError, find_cases, read_cases
from tuichat.evaluation.pinning import case_from, pin
from tuichat.testing import ScriptedModel
from tuichat.tools.retrieval import encoder, few_shot

PICTURES = {"red.png": saved(flag()), "blue.jpg": saved(flag(BLUE, RED), "JPEG", comment="home")}
RED_FLAG, BLUE_FLAG = map(image, PICTURES.values())
BOT = """
    async def bot():
        while True:
            yield listen()
            yield say((yield hole("colour", choice("red", "blue"))))
"""


@pytest.fixture
def bot(script, tmp_path, monkeypatch):
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    path = script(BOT, "flags.py")
    for name, content in PICTURES.items():
        path.with_name(name).write_bytes(content)
    return path


def write(bot, *rows):
    path = bot.with_name("flags.cases.jsonl")
    path.write_text("".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows))
    return path


def colour_cases(bot):
    return write(bot, *({"input": "?", "files": [name], "holes": {"colour": name[:-4]}} for name in PICTURES))


@pytest.mark.parametrize(
    "rows",
    [
        [{"files": ["red.png"]}],
        [{"input": "", "files": "red.png"}],
        [{"turns": [{"files": ["red.png"]}]}],
        ["input,files,colour", ",red.png,red"],
        ["input,files", ',"[""red.png""]"'],
    ],
)
def test_paths_start_from_the_file_of_cases(bot, rows):
    [case] = read_cases(write(bot, *rows))
    assert case.input.images == (RED_FLAG,)


def test_a_column_that_names_no_picture_is_the_user_s_and_a_bad_file_names_its_line(bot):
    assert read_cases(write(bot, "input,files", "How many?,3"))[0].fields == {"files": "3"}
    with pytest.raises(CaseError, match=r"line 2, turn 1: gone\.png cannot be attached: No such file"):
        read_cases(write(bot, {"input": "a"}, {"turns": [{"input": "a", "files": ["gone.png"]}]}))


async def test_the_cache_knows_a_picture_by_its_content(bot):
    colour_cases(bot)
    model = ScriptedModel({"colour": ["red", "blue"]})
    for _ in range(2):
        assert (await evaluate(bot, model=model, seed=1)).passed == 2
    assert [prompt.images for prompt in model.prompts] == [(RED_FLAG,), (BLUE_FLAG,)]
    bot.with_name("red.png").write_bytes(saved(flag(BLUE, BLUE)))
    assert (await evaluate(bot, model=model, seed=1)).passed == 1 and len(model.prompts) == 3


async def test_training_names_a_case_with_a_picture(bot):
    colour_cases(bot)
    with pytest.raises(CaseError, match=r"line 1, turn 1: it has red\.png, and train=True takes no pictures"):
        await train(bot, model=ScriptedModel({}, sees=False))


async def test_a_pin_keeps_a_copy_and_another_picture_is_another_case(bot):
    bot.with_name("scan.pdf").write_bytes(pdf("Flags", None))
    model, sent = ScriptedModel({"colour": "red"}), []
    for name, change in [*((name, "added") for name in (*PICTURES, "scan.pdf")), ("blue.jpg", "unchanged")]:
        async with Chat(bot, model) as chat:
            await chat.send("Which?", files=[bot.with_name(name)])
            await chat.send("Sure?")
            sent.append(model.prompts[-1].messages)
            assert pin(bot, await case_from(chat, chat.turns[-1].id, ["colour"])).change == change
    for name in (*PICTURES, "scan.pdf"):
        bot.with_name(name).unlink()
    model = ScriptedModel({"colour": "red"})
    assert (await evaluate(bot, model=model)).passed == 3
    assert {prompt.messages for prompt in model.prompts} >= set(sent)
    copies = [file.read_bytes() for file in bot.with_name("flags.files").iterdir()]
    assert len(copies) == 3 and not any(b"home" in copy for copy in copies)


async def test_a_pinned_message_has_the_words_and_the_files_that_were_sent(script, tmp_path):
    bot = script("""
        async def bot():
            message = yield listen()
            yield say(f"{message.words} {message.files[0].name} {len(message.images)} {message}")
    """)
    (bill := tmp_path / "bill.pdf").write_bytes(pdf("Total 5", None, None))
    async with Chat(bot, ScriptedModel({})) as chat:
        assert (await chat.send("Pay", files=[bill])).startswith(f"Pay {bill} 2 Attached")
        case = await case_from(chat, chat.turns[-1].id, reply=True)
    bill.unlink()
    assert [pin(bot, case).change for _ in range(2)] == ["added", "unchanged"]
    assert (await evaluate(bot, model=ScriptedModel({}))).passed == 1


@pytest.mark.parametrize("argument", ["message", "message.images[0]", "{'pages': message.images}"])
async def test_a_kept_result_is_for_a_call_with_the_same_picture(bot, script, argument):
    path = script(f"""
        @tool(confirm=False)
        def upload(what) -> str:
            return "sent"

        async def bot():
            message = yield listen()
            yield say(await upload({argument}))
    """)
    async with Chat(path, ScriptedModel({})) as chat:
        await chat.send("", files=[bot.with_name("red.png")])
        case = pin(path, await case_from(chat, chat.turns[-1].id, reply=True, calls=True)).case
    other = case.as_json() | {"id": "other", "files": [str(bot.with_name("blue.jpg"))]}
    report = await evaluate(path, [case, other], ScriptedModel({}))
    assert [one["passed"] for one in report.as_json()["cases"]] == [True, False]
    assert "base64" not in json.dumps(case.as_json())


async def test_a_pin_for_a_shipped_bot_brings_its_pictures_along():
    bot = find_bot("receipt")
    shipped = read_cases(find_cases(bot))
    model = ScriptedModel({"receipt": '{"shop": "A", "date": "2026-01-02", "total": 1.50}'})
    async with Chat(bot, model) as chat:
        await chat.send("", files=[RED_FLAG])
        pinned = pin(bot, await case_from(chat, chat.turns[-1].id, ["receipt"]))
    assert pinned.path.parent == paths.user_bots() and read_cases(pinned.path) == [*shipped, pinned.case]


async def test_an_example_has_its_own_picture_and_is_never_the_case_itself(bot, monkeypatch):
    monkeypatch.setattr(few_shot, "indexed", lambda path, texts, *more: np.ones((len(texts), 1), np.float32))
    monkeypatch.setattr(encoder, "embed", lambda texts, job: np.ones((1, 1), np.float32))
    shots = """for one in await examples((yield listen())):
            yield user(one.input)
            yield assistant(one.holes["colour"])"""
    bot.write_text("from tuichat.tools import examples\n" + bot.read_text().replace("yield listen()", shots))
    colour_cases(bot)
    model = ScriptedModel({"colour": "red"})
    await evaluate(bot, model=model)
    shown = {(prompt.images, prompt.opening) for prompt in model.prompts}
    assert shown == {((RED_FLAG, BLUE_FLAG), "blue"), ((BLUE_FLAG, RED_FLAG), "red")}
