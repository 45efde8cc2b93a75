"""Queries to a MediaWiki's API, within a deadline and at the pace that the site asks for."""

import asyncio
import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import quote, urlsplit

from tuichat.language.errors import ToolError
from tuichat.tools.cleaning import one_line, web_address
from tuichat.tools.errors import Offline, Throttled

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


class _Busy(Exception):
    def __init__(self, cause: str, seconds: float | None) -> None:
        self.cause = cause
        self.seconds = seconds  # that the site asks us to wait


class Client:
    """Owns the time before which each site is not to be asked again."""

    def __init__(self) -> None:
        self._not_before: dict[Site, float] = {}

    async def query(self, site: Site, **parameters: str | int) -> dict[str, Any]:
        """The result of `action=query`. If the site says how long to wait, it waits, and asks once more."""
        for _ in range(2):
            wait = self._not_before.get(site, 0) - time.monotonic()
            if wait > LONGEST_WAIT:
                raise _throttled(site, f"for another {wait:.0f} seconds")
            await asyncio.sleep(max(wait, 0))
            try:
                return await asyncio.to_thread(_query, site, parameters)
            except _Busy as busy:
                cause = busy.cause
                self._not_before[site] = time.monotonic() + (busy.seconds or 0)
                if busy.seconds is None:
                    break
        raise _throttled(site, cause)


def _query(site: Site, parameters: dict[str, str | int]) -> dict[str, Any]:
    body, wait = _get(site, {"action": "query", "format": "json", **parameters})
    try:
        reply = json.loads(body)
        error = dict(reply.get("error", {}))
        if not error:
            return dict(reply["query"])
    except (ValueError, AttributeError, KeyError, TypeError):
        raise ToolError(f"{site.host} has no MediaWiki API at that URL. It ends in api.php.") from None
    if error.get("code") in _BUSY:
        raise _Busy(error["code"], wait)
    raise ToolError(f"{site.host} refused the request: {one_line(str(error.get('info')), 200)}")


def _get(site: Site, parameters: dict[str, str | int]) -> tuple[bytes, float | None]:
    """The reply's body and its Retry-After."""
    import requests

    late = Offline(f"{site.host} gave no answer within {DEADLINE:g} seconds. Try again later.")
    body, headers = bytearray(), {"User-Agent": site.user_agent}
    deadline = time.monotonic() + DEADLINE
    try:
        with requests.get(
            site.api_url, parameters, headers=headers, timeout=DEADLINE, stream=True
        ) as response:
            wait = _seconds(response.headers.get("Retry-After", ""))
            _check_status(site, response.status_code, wait)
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
    return bytes(body), wait


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


def _check_status(site: Site, status: int, wait: float | None) -> None:
    if status in (403, 429) or (status == 503 and wait is not None):
        raise _Busy(f"HTTP {status}", wait)
    if status >= 500:
        raise Offline(f"{site.host} is out of service (HTTP {status}). Try again later.")
    if status != 200:
        raise ToolError(f"{site.host} has no MediaWiki API at that URL (HTTP {status}). It ends in api.php.")


def _throttled(site: Site, cause: str) -> Throttled:
    advice = "" if site.contact else ", or put your email address in TUICHAT_WIKIPEDIA_CONTACT"
    return Throttled(f"{site.host} has throttled this client ({cause}). Wait a while{advice}.")
