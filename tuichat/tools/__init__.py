"""Tools for bots to import. Each loads its library on first use, so importing them is quick."""

from tuichat.tools.demo.dates import date_note, days_named, numbers_named, times_named
from tuichat.tools.demo.documents import Findings, search_folder
from tuichat.tools.demo.encyclopedia import Article, wikipedia, wikipedia_at
from tuichat.tools.demo.ics import CalendarEvent, Clock, cancel_event, change_event, create_event, list_events
from tuichat.tools.demo.passages import Passage
from tuichat.tools.demo.screening import Resemblance, resemblance
from tuichat.tools.demo.web import Image, Offline, Page, Throttled, image_search, web_search
from tuichat.tools.mcp_client import mcp
from tuichat.tools.retrieval.few_shot import Example, examples

__all__ = [
    "Article", "CalendarEvent", "Clock", "Example", "Findings", "Image", "Offline", "Page", "Passage",
    "Resemblance", "Throttled", "cancel_event", "change_event", "create_event", "date_note", "days_named",
    "examples", "image_search", "list_events", "mcp", "numbers_named", "resemblance", "search_folder",
    "times_named", "web_search", "wikipedia", "wikipedia_at",
]  # fmt: skip
