"""The `wikipedia` package, set up for one site, within a deadline and at the pace that the site asks for.

The package keeps its settings and a cache that never empties in module globals, uses plain http, sets no
timeout and ignores HTTP status. So each lookup gets a private copy of its module, whose requests we send.
"""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import module_from_spec
from typing import Any
from urllib.parse import quote, urlsplit

from tuichat.language.errors import ToolError
from tuichat.threads import Job
from tuichat.tools.cleaning import one_line, web_address
from tuichat.tools.demo.web import Offline, Throttled

DEADLINE = 10.0  # seconds for one request
LONGEST_WAIT = 60.0  # Wikimedia counts requests by the minute
MAX_REPLY = 5_000_000  # bytes

_BUSY = ("ratelimited", "maxlag", "cirrussearch-too-busy-error")


@dataclass(frozen=True)
class Site:
    api_url: str
    contact: str

    @classmethod
    def of(cls, language: str, api_url: str, contact: str) -> "Site":
        """What is given wins over the environment, and a URL over a language."""
        if not (language or api_url):
            language = os.environ.get("TUICHAT_WIKIPEDIA_LANGUAGE") or "en"
            api_url = os.environ.get("TUICHAT_WIKIPEDIA_API_URL", "")
        if api_url and not web_address(api_url):
            raise ToolError(f"{api_url!r} is no API URL: give one like https://wiki.example.org/w/api.php.")
        if not api_url and not re.fullmatch(r"[A-Za-z]{2,12}(-[A-Za-z]+)*", language):
            raise ToolError(f"{language!r} is no Wikipedia language: give a code such as en or de.")
        return cls(
            api_url or f"https://{language.lower()}.wikipedia.org/w/api.php",
            contact or os.environ.get("TUICHAT_WIKIPEDIA_CONTACT", ""),
        )

    @property
    def host(self) -> str:
        return urlsplit(self.api_url).netloc.rpartition("@")[2]

    @property
    def user_agent(self) -> str:
        contact = quote(one_line(self.contact, 200), safe=" @:/;,+=?&#%")
        return f"tuichat/{version('tuichat')}" + (f" ({contact})" if contact else "")


def open_package(site: Site, not_before: dict[Site, float], job: Job) -> Any:
    """The package's functions. `not_before` keeps, between lookups, when each site may be asked again."""
    spec: Any = import_module("wikipedia.wikipedia").__spec__
    package: Any = module_from_spec(spec)
    spec.loader.exec_module(package)
    package.BeautifulSoup = partial(package.BeautifulSoup, features="html.parser")  # or it warns

    def request(parameters: dict[str, Any], may_retry: bool = True) -> Any:
        if (wait := not_before.get(site, 0) - time.monotonic()) > LONGEST_WAIT:
            raise _throttled(site, f"for another {wait:.0f} seconds")
        time.sleep(max(wait, 0))
        job.check()
        status, retry_after, body = _get(site, {"action": "query", "format": "json", **parameters})
        try:
            reply = _reply(site, status, body)
        except (Throttled, Offline):
            if retry_after is None:
                raise
            not_before[site] = time.monotonic() + retry_after
            if not may_retry:
                raise
            return request(parameters, may_retry=False)
        if reply["query"].get("search") == [] and "srwhat" not in parameters:
            # Unlike Wikipedia, a stock MediaWiki searches only titles unless told otherwise.
            return request(parameters | {"srwhat": "text"})
        return reply

    package._wiki_request = request
    return package


def _get(site: Site, parameters: dict[str, Any]) -> tuple[int, float | None, bytes]:
    """The reply's status, Retry-After and body."""
    import requests

    late = Offline(f"{site.host} gave no answer within {DEADLINE:g} seconds. Try again later.")
    body, headers = bytearray(), {"User-Agent": site.user_agent}
    deadline = time.monotonic() + DEADLINE
    try:
        with requests.get(
            site.api_url, parameters, headers=headers, timeout=DEADLINE, stream=True
        ) as response:
            for chunk in response.iter_content(1 << 14):
                body += chunk
                if len(body) > MAX_REPLY:
                    raise ToolError(f"{site.host} sent more than {MAX_REPLY:,} bytes, which is no article.")
                if time.monotonic() > deadline:
                    raise late
    except requests.exceptions.SSLError:
        raise Offline(
            f"No secure connection to {site.host}: check its certificate, or your proxy's."
        ) from None
    except requests.RequestException:
        if time.monotonic() >= deadline:
            raise late from None
        raise Offline(f"{site.host} cannot be reached: you may be offline. Check the network.") from None
    return response.status_code, _seconds(response.headers.get("Retry-After", "")), bytes(body)


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


def _reply(site: Site, status: int, body: bytes) -> Any:
    if status in (403, 429):
        raise _throttled(site, f"HTTP {status}")
    if status >= 500:
        raise Offline(f"{site.host} is out of service (HTTP {status}). Try again later.")
    with suppress(ValueError):
        match reply := json.loads(body):
            case {"error": {"code": code}} if code in _BUSY:
                raise _throttled(site, code)
            case {"error": {"info": str(reason)}}:
                raise ToolError(f"{site.host} refused the request: {one_line(reason, 200)}")
            case {"query": dict()}:
                return reply
    raise ToolError(f"{site.host} has no MediaWiki API at that URL (HTTP {status}). It ends in api.php.")


def _throttled(site: Site, cause: str) -> Throttled:
    advice = "" if site.contact else ", or put your email address in TUICHAT_WIKIPEDIA_CONTACT"
    return Throttled(f"{site.host} has throttled this client ({cause}). Wait a while{advice}.")
