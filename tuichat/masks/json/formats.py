"""The string formats of JSON Schema, as regexes. The mask and the final check share them."""

_YEAR = "(?:[0-9]{3}[1-9]|[0-9]{2}[1-9]0|[0-9][1-9]00|[1-9]000)"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_CLOCK = rf"{_MINUTE}:[0-5][0-9](?:\.[0-9]+)?"
ISO_CLOCK = rf"{_MINUTE}(?::[0-5][0-9](?:\.[0-9]+)?)?"  # its seconds may be left out
ZONE = f"(?:[Zz]|[+-]{_MINUTE})"

_HOURS = "T(?:[0-9]+H(?:[0-9]+M(?:[0-9]+S)?)?|[0-9]+M(?:[0-9]+S)?|[0-9]+S)"
_DAYS = "(?:[0-9]+Y(?:[0-9]+M(?:[0-9]+D)?)?|[0-9]+M(?:[0-9]+D)?|[0-9]+D)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_HEX = "[0-9A-Fa-f]"
_WIDE = "\u00a0-\U0010ffff"
_ESCAPE = f"%{_HEX}{{2}}"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"
_VARIABLE = rf"(?:[A-Za-z0-9_]|{_ESCAPE})(?:\.?(?:[A-Za-z0-9_]|{_ESCAPE}))*(?::[1-9][0-9]{{0,3}}|\*)?"
_EXPANSION = rf"\{{[+#./;?&=,!@|]?{_VARIABLE}(?:,{_VARIABLE})*\}}"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    last_two = f"(?:{group}:{group}|{_IPV4})"
    afters = [f"(?:{group}:){{{count}}}{last_two}" for count in range(5, -1, -1)] + [group, ""]
    befores = [""] + [f"(?:(?:{group}:){{0,{count}}}{group})?" for count in range(7)]
    shortened = (f"{before}::{after}" for before, after in zip(befores, afters, strict=True))
    return f"(?:(?:{group}:){{6}}{last_two}|{'|'.join(shortened)})"


def _host(wide: str) -> str:
    label = f"[A-Za-z0-9{wide}](?:[A-Za-z0-9{wide}-]{{0,61}}[A-Za-z0-9{wide}])?"
    return rf"{label}(?:\.{label})*"


def _email(wide: str) -> str:
    atom = f"[A-Za-z0-9!#$%&'*+/=?^_`{{|}}~{wide}-]+"
    quoted = rf'"(?:[ !#-\[\]-~{wide}]|\\[ -~])*"'
    return rf"(?:{atom}(?:\.{atom})*|{quoted})@(?:{_host(wide)}|\[(?:{_IPV4}|IPv6:{_ipv6()})\])"


def _uri(wide: str, relative: bool) -> str:
    def of(more: str) -> str:
        return f"(?:[A-Za-z0-9._~!$&'()*+,;={wide}{more}-]|{_ESCAPE})"

    path = f"(?:/{of(':@')}*)*"
    authority = rf"//(?:{of(':')}*@)?(?:\[{_ipv6()}\]|{of('')}*)(?::[0-9]*)?{path}"
    rooted = f"{authority}|/(?:{of(':@')}+{path})?"
    start = f"[A-Za-z][A-Za-z0-9+.-]*:(?:{rooted}|{of(':@')}+{path})?"
    if relative:
        start += f"|(?:{rooted}|{of('@')}+{path})?"
    return rf"(?:{start})(?:\?{of(':@/?')}*)?(?:#{of(':@/?')}*)?"


FORMATS = {
    "date": _DATE,
    "time": _CLOCK + ZONE,
    "date-time": f"{_DATE}[Tt]{_CLOCK}{ZONE}",
    "iso-time": f"{ISO_CLOCK}{ZONE}?",
    "iso-date-time": f"{_DATE}T{ISO_CLOCK}{ZONE}?",
    "duration": f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|[0-9]+W)",
    "email": _email(""),
    "idn-email": _email(_WIDE),
    "hostname": _host(""),
    "idn-hostname": _host(_WIDE),
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": _uri("", relative=False),
    "uri-reference": _uri("", relative=True),
    "iri": _uri(_WIDE, relative=False),
    "iri-reference": _uri(_WIDE, relative=True),
    "uri-template": rf"(?:[^\x00-\x20\"%<>\\^`{{|}}\x7f]|{_ESCAPE}|{_EXPANSION})*",
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(?:0|[1-9][0-9]*)(?:#|{_POINTER})",
}
