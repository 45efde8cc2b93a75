"""Looks a term up on Wikipedia, or on another MediaWiki."""

import re
import time
from dataclasses import dataclass, replace
from typing import Any

from tuichat.language.errors import ToolError
from tuichat.language.tools import Tool, tool
from tuichat.tools.cleaning import one_line, web_address
from tuichat.tools.demo.mediawiki import DEADLINE, LONGEST_WAIT, Client, Site

MAX_TEXT = 100_000  # characters
MAX_SUMMARY = 1_000
MAX_TITLE = 255  # MediaWiki's own limit
HITS = 5
REMEMBERED_SECONDS = 300
TIMEOUT = 2 * (LONGEST_WAIT + 2 * DEADLINE)  # two queries, each of which may wait and be sent again

_WHOLE_PAGE = {"prop": "extracts|info|pageprops", "explaintext": "1", "inprop": "url", "redirects": "1"}
_NOT_IN_A_TITLE = re.compile(r"[#<>\[\]|{}]")  # as a title, "C#" would be a section of "C"


@dataclass(frozen=True)
class Article:
    title: str
    url: str = ""
    summary: str = ""
    text: str = ""
    others: tuple[str, ...] = ()  # titles that the term may also mean

    def find(self, phrase: str, around: int = 300) -> str | None:
        """Ctrl+F: the text around `phrase`, or else around the stem of one of its words."""
        words = sorted(re.findall(r"\w{4,}", phrase), key=len, reverse=True)
        stems = [rf"\b{word[: max(4, len(word) - 3)]}" for word in words]
        whole = re.escape(" ".join(phrase.split()).strip("'\". "))
        for pattern in (rf"\b{whole}", whole, *stems) if whole else ():
            if match := re.search(pattern, self.text, re.IGNORECASE):
                return self._around(*match.span(), around)
        return None

    def _around(self, start: int, end: int, reach: int) -> str:
        before, after = self.text[max(start - reach, 0) : start], self.text[end : end + reach]
        if start > reach:
            before = "…" + before.split(" ", 1)[-1]
        if end + reach < len(self.text):
            after = after.rsplit(" ", 1)[0] + "…"
        return before + self.text[start:end] + after


def wikipedia_at(language: str = "", api_url: str = "", contact: str = "") -> Tool:
    """The `wikipedia` tool with other settings. They are not its arguments, or a model could choose them."""
    encyclopedia = _Encyclopedia()

    @tool(read_only=True, timeout=TIMEOUT)
    async def wikipedia(term: str) -> Article | None:
        """Finds the Wikipedia article on a subject."""
        site, term = Site.of(language, api_url, contact), one_line(term, MAX_TITLE)
        return await encyclopedia.look_up(site, term) if term else None

    return wikipedia


class _Encyclopedia:
    """Owns the recent articles. Wikimedia allows a client with no contact ten requests a minute."""

    def __init__(self) -> None:
        self._client = Client()
        self._recent: dict[tuple[Site, str], tuple[float, Article]] = {}  # by term, and by title

    async def look_up(self, site: Site, term: str) -> Article | None:
        article = self._recalled(site, term) or await self._fetch(site, term)
        if article:
            oldest = time.monotonic() - REMEMBERED_SECONDS
            self._recent = {key: entry for key, entry in self._recent.items() if entry[0] > oldest}
            for name in (term, article.title):
                self._recent.setdefault((site, _key(name)), (time.monotonic(), article))
        return article

    def _recalled(self, site: Site, term: str) -> Article | None:
        fetched, article = self._recent.get((site, _key(term)), (0, None))
        return article if time.monotonic() - fetched < REMEMBERED_SECONDS else None

    async def _fetch(self, site: Site, term: str) -> Article | None:
        """One request searches, and also brings the page that has the term as its title, if one has."""
        titled = {} if _NOT_IN_A_TITLE.search(term) else {"titles": term, **_WHOLE_PAGE}
        # Unlike Wikipedia, a stock MediaWiki searches only titles unless told otherwise.
        search: dict[str, str | int] = {
            "list": "search",
            "srsearch": term,
            "srwhat": "text",
            "srlimit": HITS,
            "srprop": "",
        }
        reply = await self._client.query(site, **search, **titled)
        page = _page_in(reply)
        hits = [hit["title"] for hit in reply.get("search", ()) if hit["title"] != page.get("title")]
        hits.sort(key=lambda title: (title.endswith("(disambiguation)"), title.casefold() != term.casefold()))
        if hits and (not page or "disambiguation" in page.get("pageprops", ())):
            if known := self._recalled(site, hits[0]):
                return replace(known, others=_others(hits, known.title))
            page = _page_in(await self._client.query(site, titles=hits[0], **_WHOLE_PAGE)) or page
        return _article(page, hits) if page else None


wikipedia = wikipedia_at()


def _key(title: str) -> str:
    """Only the case of a title's first letter does not matter."""
    return title[:1].upper() + title[1:]


def _page_in(reply: dict[str, Any]) -> dict[str, Any]:
    pages = reply.get("pages", {}).values()
    return next((page for page in pages if "pageid" in page and page.get("ns") == 0), {})


def _article(page: dict[str, Any], hits: list[str]) -> Article:
    if (text := page.get("extract")) is None:
        raise ToolError("This wiki gives no plain text: it needs the TextExtracts extension.")
    return Article(
        one_line(page["title"], MAX_TITLE),
        web_address(page.get("fullurl", "")),
        one_line(text.strip().partition("\n== ")[0], MAX_SUMMARY),
        one_line(text, MAX_TEXT),
        _others(hits, page["title"]),
    )


def _others(hits: list[str], title: str) -> tuple[str, ...]:
    return tuple(one_line(hit, MAX_TITLE) for hit in hits[:HITS] if hit != title)
