"""The `wikipedia` package, set up soundly for one site.

The package keeps its settings and a cache that never empties in module globals, sets no timeout and ignores
HTTP status. So each lookup gets a private copy of its module, whose one request function is ours.
"""

import json
import os
import re
import time
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import module_from_spec
from typing import Any
from urllib.parse import quote, urlsplit

from tuichat.language.errors import ToolError
from tuichat.tools.cleaning import one_line, web_address
from tuichat.tools.errors import Offline, Throttled

DEADLINE = 20.0  # seconds for all the requests of one lookup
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


def open_package(site: Site) -> Any:
    """The package's functions, for `site` and for the next `DEADLINE` seconds."""
    spec: Any = import_module("wikipedia.wikipedia").__spec__
    package: Any = module_from_spec(spec)
    spec.loader.exec_module(package)
    package._wiki_request = partial(_query, site, time.monotonic() + DEADLINE)
    package.BeautifulSoup = partial(package.BeautifulSoup, features="html.parser")  # or it warns
    return package


def _query(site: Site, deadline: float, parameters: dict[str, Any]) -> Any:
    parameters = {"action": "query", "format": "json", **parameters}
    reply = _answer(site, _get(site, deadline, parameters))
    if reply["query"].get("search") == [] and "srwhat" not in parameters:
        # Unlike Wikipedia, a stock MediaWiki searches only titles unless told otherwise.
        return _query(site, deadline, {**parameters, "srwhat": "text"})
    return reply


def _get(site: Site, deadline: float, parameters: dict[str, Any]) -> bytes:
    import requests

    late = Offline(f"{site.host} gave no answer within {DEADLINE:g} seconds. Try again later.")
    body, headers = bytearray(), {"User-Agent": site.user_agent}
    timeout = max(deadline - time.monotonic(), 0.01)
    try:
        with requests.get(
            site.api_url, parameters, headers=headers, timeout=timeout, stream=True
        ) as response:
            _check_status(site, response.status_code)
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
    return bytes(body)


def _check_status(site: Site, status: int) -> None:
    if status in (403, 429):
        raise _throttled(site, f"HTTP {status}")
    if status >= 500:
        raise Offline(f"{site.host} is out of service (HTTP {status}). Try again later.")
    if status != 200:
        raise ToolError(f"{site.host} has no MediaWiki API at that URL (HTTP {status}). It ends in api.php.")


def _throttled(site: Site, cause: str) -> Throttled:
    advice = "" if site.contact else ", or put your email address in TUICHAT_WIKIPEDIA_CONTACT"
    return Throttled(f"{site.host} has throttled this client ({cause}). Wait a minute{advice}.")


def _answer(site: Site, body: bytes) -> Any:
    try:
        reply = json.loads(body)
        error = reply.get("error")
    except (ValueError, AttributeError):
        raise ToolError(f"{site.host} has no MediaWiki API at that URL. It ends in api.php.") from None
    if error and error.get("code") in _BUSY:
        raise _throttled(site, error["code"])
    if error or "query" not in reply:
        raise ToolError(f"{site.host} refused the request: {one_line(str((error or {}).get('info')), 200)}")
    return reply
