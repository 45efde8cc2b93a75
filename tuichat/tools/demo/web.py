"""Web and image search, through ddgs, and the errors of any tool that uses the web."""

from dataclasses import dataclass

from tuichat.language.errors import ToolError
from tuichat.language.tools import tool
from tuichat.tools.cleaning import one_line, web_address

RESULTS = 4
TIMEOUT = 45.0  # seconds; ddgs tries its engines a few at a time, for five seconds each
MAX_QUERY = 300  # characters
MAX_TITLE = 100
MAX_SNIPPET = 250


class Offline(ToolError):
    """The service cannot be reached, or gave no answer in time."""


class Throttled(ToolError):
    """The service turned the request away. It may take one later."""


@dataclass(frozen=True)
class Page:
    title: str
    url: str
    snippet: str


@dataclass(frozen=True)
class Image:
    title: str
    url: str


@tool(read_only=True, timeout=TIMEOUT)
def web_search(query: str) -> list[Page]:
    """Searches the web for news, prices and other facts that change."""
    return [
        Page(one_line(hit["title"], MAX_TITLE), hit["href"], one_line(hit["body"], MAX_SNIPPET))
        for hit in _search("text", query, "href")
    ]


@tool(read_only=True, timeout=TIMEOUT)
def image_search(query: str) -> list[Image]:
    """Finds images, photos and pictures."""
    return [
        Image(one_line(hit["title"], MAX_TITLE), hit["image"]) for hit in _search("images", query, "image")
    ]


def _search(category: str, query: str, address: str) -> list[dict[str, str]]:
    """The hits whose field `address` is a web address. There is at least one."""
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    if not (query := one_line(query, MAX_QUERY)):
        raise ToolError("There is nothing to search for: the query is empty.")
    try:
        found = getattr(DDGS(), category)(query, max_results=RESULTS)
    except DDGSException as error:
        if "No results found" not in str(error):
            raise _failure(error) from None
        found = []
    hits = [{field: str(value or "") for field, value in hit.items()} for hit in found]
    if usable := [hit for hit in hits if web_address(hit[address])]:
        return usable[:RESULTS]
    # ddgs takes a refusal for an empty page, so an empty list would often be untrue.
    raise ToolError("The search gave no results, or was throttled. Try other words, or wait a minute.")


def _failure(error: Exception) -> ToolError:
    """ddgs hands on the last engine's error. One with no cause came from reading a page that arrived."""
    from ddgs.exceptions import DDGSException, TimeoutException

    last = error.args[0]
    if isinstance(error, TimeoutException) or (isinstance(last, DDGSException) and last.__cause__):
        return Offline("No search engine could be reached: you may be offline. Check the network.")
    return Throttled("The search engines have throttled this client. Wait a minute.")
