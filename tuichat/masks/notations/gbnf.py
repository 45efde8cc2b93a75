"""GBNF, with the meaning that it has in llama.cpp.

It also reads what llama.cpp refuses but leaves no doubt about: left recursion, `_` in a name, and a line
that goes on with `|`.
"""

import re
import sys

from tuichat.masks.charsets import complement, normalized
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import ANY, EMPTY, Expression, Ref, chain, chars, either, literal, repeat
from tuichat.masks.limits import MAX_NESTING, MAX_REPEAT, MAX_RULES, MAX_SEQUENCE, check_limit
from tuichat.masks.rules import Grammar

_NAME = "[A-Za-z0-9_-]+"
_SPACE = r"(?:[ \t]|#[^\r\n]*+)*+"
_LINES = r"(?:[ \t\r\n]|#[^\r\n]*+)*+"
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n", "\\": "\\", '"': '"', "[": "[", "]": "]", "-": "-"}
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}


class GbnfReader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.rules: dict[str, Expression] = {}
        self._uses: dict[str, int] = {}  # where each name is first used

    def read(self) -> Grammar:
        self.take(_LINES)
        while self.at < len(self.text):
            name = self.expect(_NAME, "the name of a rule")
            self.take(_SPACE)
            self.expect("::=", f"::= after {name!r}")
            self.take(_LINES)
            self.rules[name] = self.options(0)  # of two definitions, the later one stands
            self.within("the number of rules", len(self.rules), MAX_RULES)
            if self.at < len(self.text):
                self.expect(r"[\r\n]", "the end of the rule")
            self.take(_LINES)
        for name, at in self._uses.items():
            if name not in self.rules:
                raise self.error(f"{name!r} is used but never defined", at)
        if "root" not in self.rules:
            raise self.error("there is no rule named 'root' to begin with", 0)
        return Grammar.of(Ref("root"), self.rules)

    def options(self, depth: int) -> Expression:
        self.within("the nesting of groups", depth, MAX_NESTING)
        options = [self._sequence(depth)]
        while self.take(rf"{_LINES}\|{_LINES}"):
            options.append(self._sequence(depth))
        return either(*options)

    def _sequence(self, depth: int) -> Expression:
        parts: list[Expression] = []
        while True:
            self.take(_LINES if depth else _SPACE)
            if sign := self.take(r"[*+?{]"):
                if not parts:
                    raise self.error(f"{sign} has nothing before it to repeat")
                parts[-1] = self.repeated(parts[-1], *(_REPEATS.get(sign) or self.counts(depth)))
            elif (item := self.item(depth)) is not None:
                parts.append(item)
                self.within("the number of parts in a row", len(parts), MAX_SEQUENCE)
            else:
                return chain(*parts)

    def repeated(self, body: Expression, low: int, high: int | None) -> Expression:
        if high is not None and high < low:
            raise self.error(f"a repeat from {low} to {high} times runs backwards")
        self.within("the nesting of groups and repeats", body.depth, 3 * MAX_NESTING)
        return repeat(body, low, high)

    def count(self) -> int:
        amount = int(self.expect("[0-9]+", "a number").lstrip("0")[:12] or 0)
        self.within("a count", amount, MAX_REPEAT)
        return amount

    def counts(self, depth: int) -> tuple[int, int | None]:
        space = _LINES if depth else _SPACE
        self.take(space)
        low = self.count()
        high: int | None = low
        if self.take(f"{space},{space}"):
            high = None if self.text.startswith("}", self.at) else self.count()
        self.expect(space + r"\}", "} to close the repeat")
        return low, high

    def item(self, depth: int) -> Expression | None:
        start = self.at
        if name := self.take(_NAME):
            self._uses.setdefault(name, start)
            return Ref(name)
        match self.take(r'["\[(.<!]'):
            case '"':
                return self._literal(start)
            case "[":
                return self._class(start)
            case ".":
                return ANY
            case "(":
                self.take(_LINES)
                group = self.options(depth + 1)
                if not self.take(r"\)"):
                    raise self.error(f"this ( is not closed ({self.unexpected(')')})", start)
                return group
            case "<" | "!":
                raise self.error("<...> names a token, but a shape holds only text; rule names take no <>")
        return None

    def _literal(self, start: int) -> Expression:
        pieces = []
        while not self.take('"'):
            pieces.append(self.take(r'[^"\\]+') or chr(self._point(start)))
        return literal("".join(pieces))

    def _class(self, start: int) -> Expression:
        negate = self.take(r"\^")
        spans = []
        while not self.take(r"\]"):
            first = self._point(start)
            spans.append((first, self._point(start) if self.take(r"-(?!\])") else first))
        if not spans:
            return EMPTY  # as in llama.cpp, for [^] too
        return chars(complement(normalized(spans)) if negate else spans)

    def _point(self, start: int) -> int:
        character = self.take("(?s:.)")
        if not character:
            raise self.error(f"this {self.text[start]} is not closed", start)
        if character != "\\":
            return ord(character)
        letter = self.take("(?s:.)")
        if digits := _HEX_DIGITS.get(letter):
            point = int(self.expect(f"[0-9A-Fa-f]{{{digits}}}", f"{digits} hex digits after \\{letter}"), 16)
            if point > sys.maxunicode and self.text[start] == '"':
                raise self.error(f"\\U{point:08X} is not a character")
            return point
        if letter not in _ESCAPES:
            known = " ".join(f"\\{known}" for known in [*_ESCAPES, *_HEX_DIGITS])
            raise self.error(f"GBNF has no escape {chr(92) + letter!r}; it has {known}", self.at - 1)
        return ord(_ESCAPES[letter])

    def error(self, message: str, at: int | None = None) -> MaskError:
        line = self.text.count("\n", 0, min(self.at if at is None else at, len(self.text.rstrip()))) + 1
        return MaskError(f"line {line}: {message}")

    def take(self, pattern: str) -> str:
        """Moves past `pattern` if it comes next, and returns the text that it matched."""
        found = re.compile(pattern).match(self.text, self.at)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def expect(self, pattern: str, what: str) -> str:
        if taken := self.take(pattern):
            return taken
        raise self.error(self.unexpected(what))

    def unexpected(self, what: str) -> str:
        ahead = self.text[self.at : self.at + 20].partition("\n")[0]
        return f"expected {what}, but found {repr(ahead) if ahead else 'the end of the line'}"

    def within(self, what: str, amount: int, limit: int) -> None:
        try:
            check_limit(what, amount, limit)
        except MaskError as error:
            raise self.error(str(error)) from None
