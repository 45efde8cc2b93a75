"""A picture reaches the model, in its place, and is kept."""

import json
import sqlite3

import pytest

from tests.support.files import BLUE, RED, flag, saved
from tuichat import Chat, ContextError, HistoryError, ModelError, image
from tuichat.journal.export import export
from tuichat.journal.history import History
from tuichat.language.events import TextAdded, TurnsDropped
from tuichat.language.generation import ToolResult
from tuichat.runtime.window import CannotSee
from tuichat.testing import ScriptedModel

FLAG, OTHER = image(saved(flag())), image(saved(flag(BLUE, RED)))
SCREENS = """
    async def bot():
        while True:
            message = yield listen(add=False)
            if "keep" in message:
                yield user("Look: ", message)
            yield user("Well?")
            yield answer()
"""


@pytest.fixture
def photo(tmp_path):
    (path := tmp_path / "photo.png").write_bytes(saved(flag()))
    return path


@pytest.fixture
def model():
    return ScriptedModel({"answer": "ok"})


def said(model):
    return [message.parts for message in model.prompts[-1].messages if message.role == "user"]


async def test_a_picture_stands_before_its_words(model, photo, events):
    async with Chat("chat", model, on_event=events.append) as chat:
        await chat.send("Why?", files=[photo])
        await chat.send("", files=[OTHER])
    assert said(model) == [(FLAG, "Why?"), (OTHER,)]
    assert "photo.png, 64×32" in next(one.text for one in events.of(TextAdded) if one.role == "user")
    assert "photo" not in chat.last.prompt


@pytest.mark.parametrize(("words", "seen"), [("keep", (FLAG,)), ("", ())])
async def test_a_screened_picture_stays_out_also_when_the_chat_is_carried_over(
    script, model, events, words, seen
):
    path = script(SCREENS)
    async with Chat(path, model, on_event=events.append) as chat:
        await chat.send(words, files=[FLAG])
        assert said(model) == [("Look: ", FLAG, "keepWell?") if seen else ("Well?",)]
        assert events.warnings == (
            [] if seen else ["No model saw picture: the bot did not give it to user()."]
        )
        path.write_text(path.read_text().replace("yield answer()", "yield answer(); yield say('!')"))
        assert await chat.reload()
        await chat.send("next")
    assert model.prompts[-1].images == seen


async def test_it_is_stored_once_and_outlives_its_file(model, photo, home):
    ids = []
    for _ in range(2):
        async with Chat("chat", model, history=True) as chat:
            await chat.send("Why?", files=[photo])
            await chat.send("", files=[photo])
            ids.append(chat.id)
    photo.unlink()
    async with Chat("chat", model, resume=chat.id) as chat:
        await chat.redo()
        assert said(model) == [(FLAG, "Why?"), (FLAG,)]
        await chat.redo_all()
        assert said(model) == [(FLAG, "Why?"), (FLAG,)]
    file = home / "history.sqlite3"
    assert file.read_bytes().count(FLAG.data) == 1 and FLAG.url.encode() not in file.read_bytes()
    with History() as history:
        assert export(history, chat.id, "markdown").count(FLAG.url) == 1
        turns = json.loads(export(history, chat.id, "json"))["turns"]
        assert (turns[1]["message"], turns[1]["files"][0]["images"][0]["url"]) == ("Why?", FLAG.url)
        history.delete(ids[1])
        assert history.read(ids[0]).last_turn().message.images[0].data == FLAG.data
        history.delete(ids[0])
    assert FLAG.data not in file.read_bytes()


async def test_text_names_no_stored_picture_and_a_lost_one_is_reported(model, home):
    texts = [f"data:image/png;base64,#{FLAG.digest}", OTHER.url, "data:image/png;base64,A"]
    async with Chat("chat", model, history=True) as owner, Chat("chat", model, history=True) as other:
        await owner.send("", files=[FLAG])
        for text in texts:
            await other.send(text)
    with History() as history:
        assert [turn.message for turn in history.read(other.id).turns.values()][1:] == texts
        with sqlite3.connect(home / "history.sqlite3") as connection:
            connection.execute("DELETE FROM pictures")
        connection.close()
        with pytest.raises(HistoryError, match="a picture is missing"):
            history.read(owner.id)


@pytest.mark.parametrize(
    ("returns", "value", "text"),
    [
        ("-> Picture", "image('../photo.png')", '"[picture 1]"'),
        ("", "image('../photo.png')", '"[picture 1]"'),
        ("", "{'shots': [image('../photo.png')]}", '{"shots":["[picture 1]"]}'),
        ("-> Shot", "Shot(at=1, seen=image('../photo.png'))", '{"at":1,"seen":"[picture 1]"}'),
    ],
)
async def test_a_tool_s_picture_follows_its_result_and_is_replayed(
    script, model, photo, returns, value, text
):
    path = script(f"""
        from pydantic import BaseModel

        class Shot(BaseModel):
            at: int
            seen: Picture

        @tool(read_only=True)
        def camera() {returns}:
            return {value}

        async def bot():
            yield listen()
            yield result(await camera())
            while True:
                yield answer()
                yield listen()
    """)
    async with Chat(path, model, history=True) as chat:
        await chat.send("Look")
    photo.unlink()
    async with Chat(path, model, resume=chat.id) as chat:
        await chat.send("Again")
    assert said(model) == [("Look",), (ToolResult(text),), (FLAG,), ("Again",)]


async def test_a_replay_has_the_pictures_that_the_script_read(script, model, photo):
    path = script("""
        async def bot():
            while True:
                if (yield listen()) == "Look":
                    yield user("This: ", image("../photo.png"))
                yield answer()
    """)
    async with Chat(path, model, history=True) as chat:
        await chat.send("Look")
        photo.write_bytes(OTHER.data)
        await chat.send("Look")
    photo.unlink()
    async with Chat(path, model, resume=chat.id) as chat:
        await chat.send("Well?")
    assert said(model) == [("LookThis: ", FLAG), ("LookThis: ", OTHER), ("Well?",)]


async def test_a_model_that_cannot_see_is_refused_by_name(script, photo):
    model = ScriptedModel({"answer": "ok"}, name="mole", sees=False)
    async with Chat("chat", model) as chat:
        with pytest.raises(ModelError, match=r"mole cannot see pictures.*photo\.png"):
            await chat.send("Why?", files=[photo])
        assert len(chat.turns) == 1 and await chat.send("Hi") == "ok"
    async with Chat(script(SCREENS), model) as chat:
        with pytest.raises(ModelError, match=r"mole cannot see pictures.*photo\.png"):
            await chat.send("keep", files=[photo])
    assert len(model.prompts) == 1


async def test_a_hole_to_train_takes_no_picture(script, model, photo):
    path = script("async def bot():\n    yield listen()\n    yield answer(train=True)\n")
    async with Chat(path, model) as chat:
        with pytest.raises(CannotSee, match=r"train=True.*photo\.png"):
            await chat.send("Why?", files=[photo])
    assert not model.prompts


async def test_pictures_fill_the_context(events):
    model = ScriptedModel({"answer": "ok"}, context=512)
    pictures = [saved(flag((level, 0, 0))) for level in range(8)]
    async with Chat("chat", model, on_event=events.append) as chat:
        with pytest.raises(ContextError, match="too long"):
            await chat.send("", files=pictures)
        for picture in pictures:
            await chat.send("", files=[picture])
    seen = model.prompts[-1].images
    assert events.of(TurnsDropped) and len(seen) < 8 and seen[-1] == image(pictures[-1])
