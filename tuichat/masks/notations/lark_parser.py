"""A Lark grammar as the `lark` library loads it, with its default parser: Earley, with the dynamic lexer."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import NoReturn

from lark import Lark, UnexpectedInput

from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_LARK_STEPS, MAX_NESTING, MAX_PATTERN, check_limit

_LIBRARIES = ("common.lark", "unicode.lark")
_NOT_A_NAME = r'//.*|#.*|("(?:\\.|[^"\\\n])*+"?|/(?:\\.|[^/\\\n])++/?)'  # a comment, or a literal


class _TooMuchWork(BaseException):
    """Not an `Exception`, which lark would catch."""


def load(text: str, lexer: str = "dynamic") -> Lark:
    longest = max(map(len, re.findall(_NOT_A_NAME, text)), default=0)
    check_limit("the length of a text or a regex", longest, MAX_PATTERN)
    try:
        with _bounded(), warnings.catch_warnings(action="ignore"):
            parser = Lark(text, lexer=lexer, ambiguity="forest", import_paths=[_only_libraries])
    except _TooMuchWork:
        raise MaskError(
            f"loading it is past the limit of {MAX_LARK_STEPS:,} steps: make it smaller, and give optional "
            "parts rules of their own"
        ) from None
    except RecursionError:
        raise MaskError(f"its nesting is past the limit of {MAX_NESTING}") from None
    except Exception as error:  # a bad grammar also meets lark's assertions, and errors of `re`
        raise _explained(error, text) from None
    used = {symbol.name for rule in parser.rules for symbol in rule.expansion if symbol.is_term}
    declared = sorted(used - {terminal.name for terminal in parser.terminals})
    # The dynamic lexer fails on a terminal from %declare, which has no pattern.
    unmatched = "".join(f"\n%override {name}: /[^\\s\\S]/" for name in declared)
    return load(text + unmatched, lexer) if declared else parser


@lru_cache(maxsize=4_096)  # a replay checks every recorded value again
def parses(parser: Lark, text: str) -> bool:
    try:
        parser.parse(text)
    except UnexpectedInput:
        return False
    except RuntimeError as error:
        if "multiple start symbol" not in str(error):  # several parses that end in ignored text
            raise
    return True


@contextmanager
def _bounded() -> Iterator[None]:
    """Counts function calls. lark multiplies out optional parts, templates and terminals with no limit."""
    steps, before = count(), sys.getprofile()

    def step(*event: object) -> None:
        if next(steps) > MAX_LARK_STEPS:
            raise _TooMuchWork

    sys.setprofile(step)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)


def _only_libraries(folder: object, file: str) -> NoReturn:
    """lark asks this first for an %import. On `OSError` it goes on to its own files, and then to any."""
    if folder is None and file in _LIBRARIES:
        raise OSError
    name = re.split(r"[./\\]", file)[0]
    raise MaskError(f"%import takes only common and unicode, not {name!r}: copy those rules in")


def _explained(error: Exception, text: str) -> MaskError:
    message = " ".join(str(error).split())[:300] or "lark cannot load it"
    if error.args and isinstance(error.args[-1], SyntaxError):
        return MaskError(f"{error.args[0][:80]} has a broken escape")
    if message == "Using an undefined rule: NonTerminal('start')":
        return MaskError("line 1: there is no rule named 'start' to begin with")
    if place := re.search(r",? at line (\d+),? column (\d+)", message):
        lines = text.rstrip().split("\n")
        line = min(int(place[1]), len(lines))
        ahead = lines[line - 1][int(place[2]) - 1 :][:20] if line == int(place[1]) else ""
        cause = "Unexpected input" if isinstance(error, UnexpectedInput) else message[: place.start()]
        return MaskError(f"line {line}: {cause}, at {repr(ahead) if ahead else 'the end of the line'}")
    name = re.search(r"(?:\W'|used for |extend \w+ )(\w+)", message)
    return at_line(message, text, name[1], "more than once" in message) if name else MaskError(message)


def at_line(message: str, text: str, written: str, is_defined: bool) -> MaskError:
    """With the line on which a name or a literal is last defined, or else first used. lark keeps no lines."""
    whole = rf"(?<!\w){re.escape(written)}(?!\w)"
    uses = [found for found in re.finditer(f"({whole})|{_NOT_A_NAME}", text) if found[1]]
    heads = [use for use in uses if is_defined and re.compile(r"[\s.\d-]*[:{]").match(text, use.end())]
    with suppress(IndexError):
        line = text.count("\n", 0, (heads[-1:] or uses)[0].start()) + 1
        message = f"line {line}: {message}"
    return MaskError(message)
