import json
from base64 import b64encode

import openai
import pytest
from starlette.responses import Response

from tests.support.files import BLUE, RED, flag, saved
from tests.support.servers import listening
from tuichat import answer, listen, say, user
from tuichat.journal.history import History
from tuichat.language import images
from tuichat.testing import ScriptedModel


def address(content):
    return f"data:image/png;base64,{b64encode(content).decode()}"


def showing(*urls, text="Look"):
    parts = [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}} for url in urls]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts]}


RED_FLAG, BLUE_FLAG = (address(saved(flag(colour, colour))) for colour in (RED, BLUE))


async def painter():
    seen = []
    while True:
        message = yield listen()
        seen += [picture.pixels().getpixel((0, 0)) for picture in message.images]
        yield say(json.dumps(seen) if message == "Tell" else "Noted.")


async def test_chats_that_differ_only_in_a_picture_are_apart_and_outlast_a_restart(served):
    bot = await served(painter)
    assert [await bot.reply(showing(url)) for url in (RED_FLAG, BLUE_FLAG)] == ["Noted."] * 2
    bot = await served(painter)
    for url, colour in ((RED_FLAG, RED), (BLUE_FLAG, BLUE)):
        assert json.loads(await bot.reply(showing(url), "Noted.", "Tell")) == [list(colour)]
    assert await bot.reply("Look", "Noted.", "Tell") == "[]"


async def test_the_model_gets_the_pictures_of_a_history_that_is_carried_over(served):
    bot = await served("chat", {"answer": "Yes"})
    await bot.reply(showing(RED_FLAG, text=""), "A flag", showing(BLUE_FLAG))
    assert [one.pixels().getpixel((0, 0)) for one in bot.model.requests[0].prompt.images] == [RED, BLUE]


async def test_no_url_is_fetched_and_no_file_is_read(served, tmp_path):
    fetched, file = [], tmp_path / "flag.png"
    file.write_bytes(saved(flag()))

    async def site(scope, receive, send):
        fetched.append(scope["path"])
        await Response(file.read_bytes())(scope, receive, send)

    bot = await served(painter)
    async with listening(site) as url:
        for place in (
            f"{url}/flag.png",
            f"{url}/;base64,AAAA",
            str(file),
            file.as_uri(),
            f"data:,{file}",
            "",
        ):
            with pytest.raises(openai.BadRequestError, match="fetches no URL and reads no file"):
                await bot.reply(showing(place))
    assert fetched == []


@pytest.mark.parametrize(
    ("urls", "cause"),
    [
        ([RED_FLAG[:-40]], "damaged"),
        ([RED_FLAG + "é"], "base64"),
        ([address(b"%PDF-1.4")], "no PNG, JPEG"),
        ([address(saved(flag(size=(101, 100))))], "10,000 pixels"),
        ([address(saved(flag(size=(2, height)))) for height in range(1, 22)], "20 pictures"),
    ],
)
async def test_a_bad_picture_is_refused_by_cause_and_the_chat_goes_on(served, monkeypatch, urls, cause):
    monkeypatch.setattr(images, "PIXEL_LIMIT", 10_000)
    bot = await served(painter)
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        await bot.reply(showing(*urls))
    assert caught.value.code == "invalid_image"
    assert await bot.reply(showing(*urls), "Error", "Tell") == "[]"


async def test_a_picture_may_be_larger_than_the_text_of_a_body(served):
    assert await (await served(painter)).reply(showing(address(saved(flag()) + bytes(4_000_000)))) == "Noted."


@pytest.mark.parametrize("add", [True, False])
async def test_a_model_that_cannot_see_gives_a_400(served, add):
    async def bot():
        message = yield listen(add=add)
        yield user(message)
        yield answer()

    blind = await served(bot, ScriptedModel({"answer": "A cat"}, sees=False))
    with pytest.raises(openai.BadRequestError) as caught:
        await blind.reply(showing(RED_FLAG))
    assert caught.value.code == "model_cannot_see"


async def test_a_picture_is_stored_once_and_goes_with_the_last_chat_that_has_it(served):
    bot = await served(painter)
    await bot.reply(showing(RED_FLAG), user="ann")
    await bot.reply(showing(RED_FLAG, BLUE_FLAG), user="bo")
    counts = []
    with History() as history:
        for found in history.search(served=True):
            history.writable(found.id)
            counts += bot.ledger.database.rows("SELECT count(*) FROM pictures")[0]
            history.delete(found.id)
    assert counts == [2, 1] and b"PNG" not in bot.ledger.database.path.read_bytes()
