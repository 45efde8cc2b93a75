"""Takes secrets out of text from a server: values that the user marked, and tokens.

A token is too long and random to be ordinary text, so hiding it changes no other data.
"""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote

from tuichat.tools.cleaning import plain

MARK = "[secret]"
MIN_TOKEN = 20  # characters
MIN_SWITCHES = 3  # random text has one at two characters in five, and a name has hardly any
MIN_UNBROKEN = 24  # characters with no separator, which is longer than words are

_LOGIN = re.compile(r"https?://([^\s/:@]*:[^\s/]+)@", re.IGNORECASE)
_RUN = re.compile(r"[\w+/~-]+(?:\.[\w+/~-]+)*", re.ASCII)  # the alphabets of hex, base64 and JWTs
_STRETCH = re.compile(r"[A-Za-z0-9!#$%^&*]{4,}")  # shorter ones, such as k8s or 30B, are common in names
# A switch is a change between a letter and a digit or a sign, or to a capital that begins no word.
_SWITCH = re.compile(r"[A-Za-z](?=[^A-Za-z])|[^A-Za-z](?=[A-Za-z])|[a-z](?=[A-Z](?![a-z]{2}))")
_CAMEL_CASE = re.compile(r"[a-z]{0,15}([A-Z][a-z]{1,15})+\d*")


class Redactor:
    def __init__(self, marked: Iterable[str], tokens: Iterable[str]) -> None:
        self.tokens = set(tokens)
        forms = {form for secret in {*marked, *self.tokens} for form in _encodings(secret) if form.strip()}
        self._secrets = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))) or "(?!)")

    def __call__(self, text: str) -> str:
        """Also makes it plain, which could otherwise join the halves of a secret."""
        return self._secrets.sub(MARK, plain(text))


def tokens_in(value: str) -> set[str]:
    """Those that a setting is or holds, as in `Bearer TOKEN`, `--key=TOKEN` or a URL."""
    logins = map(unquote, _LOGIN.findall(value))
    found = {b64encode(login.encode()).decode() for login in logins}  # as HTTP sends a URL's login
    for word in [] if _is_path(value) else value.split():
        # In a URL's path a slash separates, while elsewhere it may be base64's.
        place, _, query = word.partition("?")
        in_url = map(unquote, re.split("[/:@]", place) + re.split("[&=#]", query))
        for part in in_url if "://" in word else [word]:
            runs = _RUN.findall(part)
            if not any(_is_path(run) and _is_random(run) for run in runs):
                found.update(filter(_is_random, [part, *runs, *_STRETCH.findall(part)]))
    return found


def _is_path(text: str) -> bool:
    return text.startswith(("/", "~")) and os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _is_random(text: str) -> bool:
    stretches = _STRETCH.findall(text)
    if any(len(one) >= MIN_UNBROKEN and not _CAMEL_CASE.fullmatch(one) for one in stretches):
        return True
    return len(text) >= MIN_TOKEN and sum(len(_SWITCH.findall(one)) for one in stretches) >= MIN_SWITCHES


def _encodings(secret: str) -> set[str]:
    """As it stands, and as it is written in JSON, a traceback, a URL or base64."""
    secret = plain(secret)
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    encoded = b64encode(secret.encode()).decode() if len(secret) > 3 else ""  # or it is in ordinary words
    in_urls = (quote(secret, safe=""), quote_plus(secret))
    return {secret, *(text[1:-1] for text in quoted), *in_urls, encoded, encoded.rstrip("=")}
