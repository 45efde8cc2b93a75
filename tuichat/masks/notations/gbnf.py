"""GBNF, with the meaning that it has in llama.cpp.

It also reads what llama.cpp refuses but leaves no doubt about: left recursion, `_` in a name, and a line
that goes on with `|`.
"""

import sys

from tuichat.masks.charsets import complement, normalized
from tuichat.masks.expressions import ANY, EMPTY, Expression, Ref, chain, chars, either, literal, repeat
from tuichat.masks.limits import MAX_NESTING
from tuichat.masks.notations.reader import Reader
from tuichat.masks.rules import Grammar

_NAME = "[A-Za-z0-9_-]+"
_SPACE = r"(?:[ \t]|#[^\r\n]*+)*+"
_LINES = r"(?:[ \t\r\n]|#[^\r\n]*+)*+"
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n", "\\": "\\", '"': '"', "[": "[", "]": "]", "-": "-"}
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}


class GbnfReader(Reader[Expression]):
    BAR = rf"{_LINES}\|{_LINES}"
    SIGN = r"[*+?{]"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._uses: dict[str, int] = {}  # where each name is first used

    def read(self) -> Grammar:
        self.take(_LINES)
        while self.at < len(self.text):
            name = self.expect(_NAME, "the name of a rule")
            self.take(_SPACE)
            self.expect("::=", f"::= after {name!r}")
            self.take(_LINES)
            self.define(name, self.options(0))  # of two definitions, the later one stands
            if self.at < len(self.text):
                self.expect(r"[\r\n]", "the end of the rule")
            self.take(_LINES)
        for name, at in self._uses.items():
            if name not in self.rules:
                raise self.undefined(name, at)
        self.check_start("root")
        return Grammar.of(Ref("root"), self.rules)

    def either(self, options: list[Expression]) -> Expression:
        return either(*options)

    def chain(self, parts: list[Expression]) -> Expression:
        return chain(*parts)

    def repeat(self, body: Expression, low: int, high: int | None) -> Expression:
        self.within("the nesting of groups and repeats", body.depth, 3 * MAX_NESTING)
        return repeat(body, low, high)

    def skip(self, depth: int) -> None:
        self.take(_LINES if depth else _SPACE)

    def counts(self, sign: str, depth: int) -> tuple[int, int | None]:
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
