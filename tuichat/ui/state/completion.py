"""What tuichat's own names have to offer at the cursor. The script need not parse, as it is being typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tuichat.kernel.messages import PublicName

# Comments and strings, finished or not.
_INERT = re.compile(
    r"#.*|(\"\"\"|''')(?s:\\.|[^\\])*?(?:\1|\\?\Z)|([\"'])(?:\\(?s:.)|[^\\\n])*?(?:\2|\\?$)", re.MULTILINE
)
_IMPORT = re.compile(r"^[ \t]*from +(tuichat[\w.]*) +import +(\([^)]*\)?|.*)", re.MULTILINE)
_TOKEN = re.compile(r"[\w.]*[(\[{]|[)\]},]|\w+ *=(?!=)|[\w.]+")
_FIRST_STATEMENT = re.compile(r"^(?!from __future__)(?:from |def |async |class |@)", re.MULTILINE)
_SHORTEST_WORD = 2  # characters, before names are offered


class Candidate(NamedTuple):
    text: str  # a name, or a keyword with its `=`
    name: PublicName | None = None


@dataclass
class OpenCall:
    """A bracket that is open at the cursor."""

    function: str
    position: int = 0  # of the argument that is being written
    keyword: str = ""  # of that argument
    given: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Help:
    word: str = ""  # what has been typed of the candidates
    candidates: tuple[Candidate, ...] = ()
    called: PublicName | None = None
    call: OpenCall | None = None


def help_at(source: str, offset: int, names: Sequence[PublicName]) -> Help:
    code = _code(source)
    known = _in_scope(code, names)
    calls = [call for call in _open_brackets(code[:offset]) if call.function]
    call = calls[-1] if calls else None
    called = known.get(call.function) if call else None
    word = re.split(r"[^\w.]", code[max(0, offset - 80) : offset])[-1]
    if not word or re.match(r"\w", code[offset : offset + 1]):
        return Help(called=called, call=call)
    before = code[: offset - len(word)]
    found: list[Candidate] = []
    if call and called and before.rstrip().endswith(("(", ",")):
        found += (Candidate(f"{keyword}=") for keyword in called.keywords if keyword not in call.given)
    found += _names(code, offset, word, known, names)
    if re.search(r"\b(def|class|as|for) +\Z", before[-20:]):  # the script's own new name
        found = []
    matching = {one.text: one for one in reversed(found) if one.text.startswith(word)}
    return Help(word, tuple(reversed(matching.values())), called, call)


def _names(
    code: str, offset: int, word: str, known: dict[str, PublicName], names: Sequence[PublicName]
) -> list[Candidate]:
    """Those that are imported come first."""
    if statement := next((one for one in _IMPORT.finditer(code) if one.start(2) < offset <= one.end()), None):
        return [Candidate(name.name, name) for name in names if name.module == statement[1]]
    if "." not in word and len(word) < _SHORTEST_WORD:
        return []
    own = set(re.findall(r"\w+", f"{code[: offset - len(word)]} {code[offset:]}"))
    spelt = {text: name for text, name in known.items() if ("." in text) == ("." in word)}
    # An import would clash with a name that the script uses for something of its own.
    others = {name.name: name for name in names if name.name not in own and "." not in word}
    return [Candidate(*entry) for group in (spelt, others) for entry in sorted(group.items())]


def import_edit(
    source: str, candidate: Candidate, names: Sequence[PublicName]
) -> tuple[int, int, str] | None:
    """The span to replace, and with what, so that a name that has just been completed is imported."""
    code, name = _code(source), candidate.name
    if not name or candidate.text in _in_scope(code, names):
        return None
    for statement in _IMPORT.finditer(code):
        listed = [word.strip() for word in statement[2].split(",")]
        if (
            statement[1] == name.module
            and statement[0].startswith("from")
            and all(map(str.isidentifier, listed))
        ):
            start = statement.start(2)
            return start, start + len(statement[2].rstrip()), ", ".join(sorted([*listed, name.name]))
    first = _FIRST_STATEMENT.search(code)
    start = first.start() if first else 0
    return start, start, f"from {name.module} import {name.name}\n"


def _code(source: str) -> str:
    """With its comments and strings blanked, so that every place stays the same."""
    return _INERT.sub(lambda inert: " " * len(inert[0]), source)


def _in_scope(code: str, names: Sequence[PublicName]) -> dict[str, PublicName]:
    """By how the script spells them."""
    known = {f"{name.module}.{name.name}": name for name in names}
    for module, written, alias in _imported(code):
        if written == "*":
            known |= {name.name: name for name in names if name.module == module}
        elif name := known.get(f"{module}.{written}"):
            known[alias or written] = name
    return known


def _imported(code: str) -> Iterator[tuple[str, str, str]]:
    for module, listed in _IMPORT.findall(code):
        yield from ((module, *entry) for entry in re.findall(r"(\w+|\*)(?: +as +(\w+))?", listed))


def _open_brackets(code: str) -> list[OpenCall]:
    """The outermost first. One that is no call has no `function`."""
    brackets: list[OpenCall] = []
    for token in _TOKEN.findall(code):
        if token[-1] in "([{":
            brackets.append(OpenCall(token[:-1] if token[-1] == "(" else ""))
        elif token in ("def", "while"):  # a bracket that was left open above ends here
            brackets.clear()
        elif brackets and token in ")]}":
            brackets.pop()
        elif brackets and token == ",":
            brackets[-1].position += 1
            brackets[-1].keyword = ""
        elif brackets and token[-1] == "=":
            brackets[-1].keyword = token[:-1].rstrip()
            brackets[-1].given.add(brackets[-1].keyword)
    return brackets
