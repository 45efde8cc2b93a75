"""The tools behind the shipped bots. Each loads its library on first use, so importing them is quick."""

from tuichat.tools.dates import date_note, days_named
from tuichat.tools.documents import Findings, search_folder
from tuichat.tools.encyclopedia import Article, wikipedia, wikipedia_at
from tuichat.tools.errors import Offline, Throttled
from tuichat.tools.few_shot import Example, examples
from tuichat.tools.ics import Clock, create_event
from tuichat.tools.mcp_client import mcp
from tuichat.tools.passages import Passage
from tuichat.tools.screening import Resemblance, resemblance
from tuichat.tools.web import Image, Page, image_search, web_search

__all__ = [
    "Article", "Clock", "Example", "Findings", "Image", "Offline", "Page", "Passage", "Resemblance",
    "Throttled", "create_event", "date_note", "days_named", "examples", "image_search", "mcp", "resemblance",
    "search_folder", "web_search", "wikipedia", "wikipedia_at",
]  # fmt: skip
