"""The text of Pydantic's stock types that JSON Schema has no format for, or too wide a one."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple
from zoneinfo import available_timezones

from tuichat.masks.expressions import (
    NOTHING,
    Expression,
    Text,
    both,
    chain,
    either,
    negated,
    optional,
    repeat,
)
from tuichat.masks.json.formats import FORMATS
from tuichat.masks.numbers import integers
from tuichat.masks.regex import whole_match

_V4, _V6 = FORMATS["ipv4"], FORMATS["ipv6"]
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]+)?"
_LETTER = "A-Za-z_\u00c0-\u1fff\u3040-\ud7a3"
_HOST = rf"(?:[0-9{_LETTER}-]+\.)*(?:[0-9]+[{_LETTER}]|[{_LETTER}])[0-9{_LETTER}-]*\.?|{_V4}|\[{_V6}\]"
_PATH = r'[^\x00-\x20\x7f"\\]*'
_USER = r"(?:[A-Za-z0-9._~%!$&'()*+;=:-]+@)?"
_WEB = "(?ai:https?|wss?|ftp)"  # the schemes for which the URL standard wants a host


class Stock(NamedTuple):
    build: Callable[[], Expression]
    wording: str


def _regex(pattern: str, wording: str) -> Stock:
    return Stock(lambda: whole_match(pattern), wording)


def _uuid(version: int) -> Stock:
    digit = "[0-9A-Fa-f]"
    pattern = f"{digit}{{8}}-{digit}{{4}}-{version}{digit}{{3}}-[89ABab]{digit}{{3}}-{digit}{{12}}"
    return _regex(pattern, f"UUID of version {version}")


def _base64(signs: str) -> Stock:
    digit = f"[A-Za-z0-9{signs}]"
    return _regex(f"(?:{digit}{{4}})*(?:{digit}{{2}}==|{digit}{{3}}=)?", "base64 string")


def _with_prefix(version: str) -> Expression:
    """That a network has no host bits set is left to Pydantic's check."""
    if version == "any":
        return either(_with_prefix("4"), _with_prefix("6"))
    address, bits = (_V4, 32) if version == "4" else (_V6, 128)
    return chain(whole_match(address), optional(chain(Text("/"), integers(0, bits))))


@cache
def _zones() -> Expression:
    return either(*map(Text, sorted(available_timezones())))


BY_FORMAT = {
    **{f"uuid{version}": _uuid(version) for version in range(1, 9)},
    "ipvanyaddress": _regex(f"{_V4}|{_V6}", "IP address"),
    **{
        f"ipv{version}{kind}": Stock(partial(_with_prefix, version), f"{name} {noun}/prefix")
        for version, name in (("4", "IPv4"), ("6", "IPv6"), ("any", "IP"))
        for kind, noun in (("interface", "address"), ("network", "network"))
    },
    "base64": _base64("+/"),
    "base64url": _base64("_-"),
    "name-email": _regex(f"(?:[\\w' -]+ )?<{FORMATS['email']}>|{FORMATS['email']}", "Name <email>"),
    "fraction": _regex(f"-?(?:{_NUMBER}|[0-9]{{1,18}}/[1-9][0-9]{{0,17}})", "fraction as n/m in quotes"),
    "zoneinfo": Stock(_zones, "time zone as Area/City"),
}
BY_CLASS = {
    "ByteSize": _regex(f"{_NUMBER}(?: ?(?ai:(?:[kmgtpe]i?)?b(?:it)?))?", "size with a unit such as MB"),
    "PaymentCardNumber": _regex("[0-9]{12,19}", "card number, digits only"),
}


def url(schema: Mapping[str, Any]) -> Stock:
    schemes = tuple(schema.get("allowed_schemes") or ())
    starts = " or ".join(f"{scheme}://" for scheme in schemes)
    return Stock(
        lambda: _urls(schemes, schema["type"] == "multi-host-url", bool(schema.get("host_required"))),
        f"URL that starts with {starts}" if schemes else "URL",
    )


@cache
def _urls(schemes: tuple[str, ...], many_hosts: bool, needs_host: bool) -> Expression:
    """Letters outside ASCII may stand as they are, since Pydantic encodes them."""
    scheme = whole_match("|".join(map(re.escape, schemes)) or "[A-Za-z][A-Za-z0-9+.-]*")
    place = chain(whole_match(f"{_USER}(?:{_HOST})"), optional(chain(Text(":"), integers(0, 65_535))))
    place = chain(place, repeat(chain(Text(","), place))) if many_hosts else place
    file = whole_match("(?ai:file)")
    hosted = chain(both(scheme, negated(file)), Text("://"), place, whole_match(f"(?:[/?#]{_PATH})?"))
    # Such as file:///etc/hosts and mailto:ann@example.org.
    hostless = whole_match(f":///{_PATH}" + ("" if schemes else f"|:[A-Za-z0-9+]{_PATH}"))
    local = NOTHING if needs_host or many_hosts else chain(both(scheme, negated(whole_match(_WEB))), hostless)
    return either(hosted, local)
