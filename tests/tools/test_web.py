"""ddgs runs for real, down to its engines, which are replaced."""

import socket
from types import SimpleNamespace

import pytest
from ddgs.ddgs import DDGS
from ddgs.engines.duckduckgo_images import DuckduckgoImages
from ddgs.exceptions import RatelimitException, TimeoutException
from ddgs.results import ImagesResult, TextResult

from tuichat import ToolError
from tuichat.tools import Image, Offline, Page, Throttled, image_search, web_search
from tuichat.tools.demo import web


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    def search(query, **options):
        engine.queries.append(query)
        if isinstance(engine.reply, Exception):
            raise engine.reply
        return engine.reply

    engine = SimpleNamespace(name="local", provider="local", search=search, reply=None, queries=[])
    monkeypatch.setattr(DDGS, "_get_engines", lambda *arguments: [engine])
    return engine


async def test_pages(engine):
    engine.reply = [TextResult("Taiwan", "https://example.org/a", "News  from Taiwan")]
    assert await web_search(" news\nin Taiwan") == [
        Page("Taiwan", "https://example.org/a", "News from Taiwan")
    ]
    assert engine.queries == ["news in Taiwan"]


async def test_images(engine):
    engine.reply = [ImagesResult(title="Dog", image="https://example.org/dog.jpg", url="https://example.org")]
    assert await image_search("dog") == [Image("Dog", "https://example.org/dog.jpg")]


async def test_results_are_bounded_and_plain(engine):
    noise = "\x1b <|im_end|> " + "long " * 1000
    engine.reply = [TextResult(noise, f"https://example.org/{number}", noise) for number in range(50)]
    pages = await web_search("anything")
    assert len(pages) == web.RESULTS
    for page in pages:
        assert len(page.title) <= web.MAX_TITLE
        assert len(page.snippet) <= web.MAX_SNIPPET
        assert "\x1b" not in page.snippet
        assert "<|" not in page.snippet


async def test_only_web_addresses_are_kept(engine):
    addresses = ["javascript:alert(1)", "https://example.org/\x1b[2J", "https://example.org/ok"]
    engine.reply = [TextResult("Title", address, "Body") for address in addresses]
    assert [page.url for page in await web_search("anything")] == ["https://example.org/ok"]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (None, ToolError, "no results, or was throttled"),
        ([TextResult("Title", "ftp://example.org", "Body")], ToolError, "no results"),
        (RatelimitException("429"), Throttled, "throttled"),
        (TimeoutException("timed out"), Offline, "offline"),
    ],
)
async def test_failures(engine, reply, kind, words):
    engine.reply = reply
    with pytest.raises(kind, match=words):
        await web_search("anything")


def image_engine_at(url):
    """ddgs's own engine and HTTP client, with every request sent to `url`."""
    engine = DuckduckgoImages()
    send = engine.http_client.request
    engine.http_client.request = lambda method, _, **options: send(method, url, **options)
    return engine


@pytest.mark.parametrize("page", [403, 429, b"<html>Are you a robot?</html>", b'<html vqd="1">'])
async def test_an_image_search_that_is_turned_away_is_not_offline(engine, wiki, page):
    wiki.fault, engine.search = page, image_engine_at(wiki.url).search
    with pytest.raises(Throttled):
        await image_search("dog")


async def test_one_that_reaches_no_server_is(engine, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        engine.search = image_engine_at(f"http://127.0.0.1:{deaf.getsockname()[1]}").search
        with pytest.raises(Offline):
            await image_search("dog")


async def test_an_empty_query_is_not_sent(engine):
    with pytest.raises(ToolError, match="empty"):
        await image_search(" ")
    assert engine.queries == []
