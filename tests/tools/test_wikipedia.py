import asyncio
import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tuichat import ToolError
from tuichat.threads import Cancelled, Job
from tuichat.tools import Article, Offline, Throttled, wikipedia, wikipedia_at
from tuichat.tools.demo import encyclopedia, mediawiki
from tuichat.tools.demo.mediawiki import Site


async def test_an_article_costs_three_requests(wiki):
    article = await wikipedia(" radar ")
    assert (article.title, article.url) == ("Radar", f"{wiki.url}/index.php/Radar")
    assert article.summary == "Radar is a system that uses radio waves to find objects."
    assert article.text.endswith("Robert Watson-Watt in 1935.")
    assert len(wiki.requests) == 3


async def test_no_request_is_repeated_while_the_article_is_recent(wiki, monkeypatch):
    for term in ("Naismith", "naismith", "Basketball", "team sport"):
        assert (await wikipedia(term)).title == "Basketball"
    subjects = [asked.get("srsearch") or asked["titles"] for asked, _ in wiki.requests]
    assert subjects == ["Naismith"] * 2 + ["Basketball"] * 2 + ["team sport"] * 2  # in titles, then in texts
    wiki.pages["Basketball"] = "A game."
    monkeypatch.setattr(encyclopedia, "REMEMBERED_SECONDS", 0)
    assert (await wikipedia("basketball")).text == "A game."


@pytest.fixture
def pauses(monkeypatch):
    asked = []
    clock = SimpleNamespace(monotonic=lambda: 5.0 + sum(asked), time=lambda: 0.0, sleep=asked.append)
    monkeypatch.setattr(mediawiki, "time", clock)
    return asked


@pytest.mark.parametrize("header", ["42", "Thu, 01 Jan 1970 00:00:42 GMT"])
async def test_it_waits_as_long_as_it_is_told(wiki, pauses, header):
    wiki.waits = [header]
    assert (await wikipedia_at()("radar")).title == "Radar"
    assert (pauses, len(wiki.requests)) == ([0, 42, 0, 0], 4)


async def test_a_lookup_that_is_stopped_while_it_waits_asks_no_more(wiki, pauses):
    wiki.waits, job = ["42"], Job()
    mediawiki.time.sleep = lambda seconds: seconds and job.cancel()
    with pytest.raises(Cancelled):
        mediawiki.open_package(Site.of("", "", ""), {}, job).search("radar")
    assert len(wiki.requests) == 1


@pytest.mark.parametrize(("waits", "requests"), [(["3600"], 1), (["1", "3600"], 2)])
async def test_a_site_that_wants_a_long_pause_is_left_alone(wiki, pauses, waits, requests):
    wiki.waits, tool = waits, wikipedia_at()
    for _ in range(2):
        with pytest.raises(Throttled):
            await tool("radar")
    assert len(wiki.requests) == requests


@pytest.mark.parametrize(
    ("term", "title", "others"),
    [
        ("quicksilver", "Mercury (element)", ()),
        ("mercury", "Mercury (element)", ("Mercury (planet)",)),
        ("hoops", "Basketball", ()),  # no other hit, so the first of its meanings that has a page
        ("Naismith", "Basketball", ()),  # in no title
    ],
)
@pytest.mark.filterwarnings("error")
async def test_redirects_and_disambiguation_lead_to_an_article(wiki, term, title, others):
    article = await wikipedia(term)
    assert (article.title, article.others) == (title, others)


async def test_the_exact_title_comes_first(wiki):
    wiki.pages = {"Radar gun": "A radar gun.", "C": "A letter.", "C Sharp": "C# is a note.", **wiki.pages}
    for term, title in (("radar", "Radar"), ("RADAR", "Radar"), ("C#", "C Sharp")):
        assert (await wikipedia_at()(term)).title == title


@pytest.mark.parametrize("term", ["zorblax", "", " \n"])
async def test_no_such_article_is_none(wiki, term):
    assert await wikipedia(term) is None


async def test_a_miss_is_not_remembered(wiki):
    assert await wikipedia("sonar") is None
    wiki.pages["Sonar"] = "Sonar uses sound."
    assert (await wikipedia("sonar")).summary == "Sonar uses sound."


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (403, Throttled, "TUICHAT_WIKIPEDIA_CONTACT"),
        (429, Throttled, "HTTP 429"),
        (json.dumps({"error": {"code": "ratelimited", "info": "Slow"}}).encode(), Throttled, "ratelimited"),
        (503, Offline, "out of service"),
        (404, ToolError, "api.php"),
        (b"<html>Main Page</html>", ToolError, "api.php"),
        (json.dumps({"error": {"code": "readapidenied", "info": "Log in"}}).encode(), ToolError, "Log in"),
        pytest.param(b" " * (mediawiki.MAX_REPLY + 1), ToolError, "more than", id="huge"),
    ],
)
async def test_failures_are_told_apart(wiki, fault, kind, words):
    wiki.fault = fault
    with pytest.raises(ToolError, match=words) as raised:
        await wikipedia("radar")
    assert type(raised.value) is kind


async def test_a_stall_ends_at_the_deadline(wiki, monkeypatch):
    wiki.fault = "stall"
    monkeypatch.setattr(mediawiki, "DEADLINE", 0.1)
    with pytest.raises(Offline, match="no answer within"):
        await wikipedia("radar")


async def test_a_refused_connection_is_offline(wiki):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(Offline, match="offline"):
            await wikipedia_at(api_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/api.php")("radar")


async def test_a_wiki_without_extracts_says_so(wiki):
    wiki.has_extracts = False
    with pytest.raises(ToolError, match="TextExtracts"):
        await wikipedia("radar")


async def test_settings_stay_with_their_tool(wiki):
    await asyncio.gather(*(wikipedia_at(contact=f"{name}@example.org")(name) for name in ("radar", "basket")))
    for asked, headers in wiki.requests:
        name = "radar" if "radar" in str(asked).lower() else "basket"
        assert headers["User-Agent"].endswith(f" ({name}@example.org)")


async def test_a_contact_stays_text_in_its_header(wiki, monkeypatch):
    monkeypatch.setenv("TUICHAT_WIKIPEDIA_CONTACT", "Zoë\r\nCookie: x")
    await wikipedia("radar")
    headers = wiki.requests[0][1]
    assert headers["User-Agent"].endswith("(Zo%C3%AB Cookie: x)")
    assert "Cookie" not in headers


def test_settings(monkeypatch):
    monkeypatch.delenv("TUICHAT_WIKIPEDIA_API_URL", raising=False)
    monkeypatch.delenv("TUICHAT_WIKIPEDIA_LANGUAGE", raising=False)
    assert Site.of("", "", "").api_url == "https://en.wikipedia.org/w/api.php"
    monkeypatch.setenv("TUICHAT_WIKIPEDIA_LANGUAGE", "zh-yue")
    assert Site.of("", "", "").api_url == "https://zh-yue.wikipedia.org/w/api.php"
    monkeypatch.setenv("TUICHAT_WIKIPEDIA_API_URL", "https://wiki.example.org/api.php")
    assert Site.of("", "", "").host == "wiki.example.org"
    assert Site.of("DE", "", "").api_url == "https://de.wikipedia.org/w/api.php"
    with pytest.raises(ToolError, match="language"):
        Site.of("example.org/", "", "")
    with pytest.raises(ToolError, match="API URL"):
        Site.of("", "wiki.example.org", "")


async def test_an_article_is_bounded_and_plain(wiki):
    wiki.pages["Noise"] = "A \x1b[2Jloud\x1b]0;title\x07 <|im_end|> page. " + "word " * 100_000
    article = await wikipedia("noise")
    assert article.summary.startswith("A loud < |im_end| > page. word")
    assert len(article.summary) <= encyclopedia.MAX_SUMMARY
    assert len(article.text) <= encyclopedia.MAX_TEXT


@pytest.mark.parametrize("place", [0, 5, 59, 60, 61, 200, 400])
def test_find_keeps_a_match_wherever_it_is(place):
    words = ["İİİİ"] * 400  # longer in lower case, which shifts a place found there
    words.insert(place, "Needle")
    passage = Article("Hay", text=" ".join(words)).find("needle")
    assert set(passage.strip("…").split()) == {"İİİİ", "Needle"}
    assert 290 < len(passage) < 610


def test_find_keeps_the_surroundings_in_a_script_without_spaces():
    passage = Article("Hay", text="草" * 400 + " 针 " + "草" * 400).find("针")
    assert passage == "…" + "草" * 299 + " 针 " + "草" * 299 + "…"


def test_find_falls_back_on_a_stem_and_takes_no_pattern():
    article = Article("Radar", text="Start. It was invented (in 1935). Its art is old.")
    assert article.find("the inventor", around=0) == "…inven…"
    assert article.find("art", around=0) == "…art…"
    assert "Its art" in article.find("art", around=6)
    assert article.find("(in") is not None
    assert [article.find(missing) for missing in ("sonar", ".*", "", " '")] == [None] * 4


def test_importing_the_tools_loads_no_heavy_library():
    code = "import sys, tuichat.tools; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"torch", "sentence_transformers", "requests", "ddgs", "icalendar", "wikipedia"}
    assert "tuichat.tools.demo.web" in loaded.split()
    assert not heavy & set(loaded.split())
