"""ddgs runs for real, down to its engines, which are replaced."""

from types import SimpleNamespace

import pytest
from ddgs.ddgs import DDGS
from ddgs.exceptions import DDGSException, RatelimitException, TimeoutException
from ddgs.results import ImagesResult, TextResult

from tuichat import ToolError
from tuichat.tools import Image, Offline, Page, image_search, web, web_search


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
        (RatelimitException("429"), ToolError, "throttled"),
        (DDGSException("ConnectError"), Offline, "offline"),
        (TimeoutException("timed out"), Offline, "offline"),
    ],
)
async def test_failures(engine, reply, kind, words):
    engine.reply = reply
    with pytest.raises(kind, match=words):
        await web_search("anything")


async def test_an_empty_query_is_not_sent(engine):
    with pytest.raises(ToolError, match="empty"):
        await image_search(" ")
    assert engine.queries == []
