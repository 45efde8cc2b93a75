"""Reads Lark text to a tree for each definition."""

import re
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tuichat.masks.limits import MAX_NESTING
from tuichat.masks.notations.lark.libraries import LIBRARIES
from tuichat.masks.notations.reader import Reader

_NAME = r"[A-Za-z_](?:\w|-(?!>))*"
_SPACE = r"(?:[ \t]|(?:#|//)[^\r\n]*+|\\[ ]*(?:\r\n?|\n))*+"
_LINES = r"(?:\s|(?:#|//)[^\r\n]*+)*+"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_ESCAPE = re.compile(r"\\(x..|u.{4}|U.{8}|.)", re.DOTALL)
_CONTROLS = {"n": "\n", "f": "\f", "t": "\t", "r": "\r"}


@dataclass(frozen=True, eq=False)
class Tree:
    parts: tuple["Tree", ...]
    at: int

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)


class Options(Tree): ...


class Concatenation(Tree): ...


@dataclass(frozen=True, eq=False)
class Repeated(Tree):
    low: int
    high: int | None


@dataclass(frozen=True, eq=False)
class Name(Tree):
    """Its parts are a template's arguments."""

    name: str


@dataclass(frozen=True, eq=False)
class Pattern(Tree):
    value: str
    is_regex: bool
    flags: str = ""


def is_terminal(name: str) -> bool:
    return name.isupper()


class LarkReader(Reader[Tree]):
    BAR = rf"{_LINES}\|"
    SIGN = r"[*+?~{]"

    def __init__(self, text: str, prefix: str = "") -> None:
        super().__init__(text)
        self.parameters: dict[str, list[str]] = {}  # of each template
        self.ignored: list[Tree] = []
        self._prefix = prefix  # keeps a library's names apart from the grammar's

    def read(self) -> Self:
        changes = []
        self.take(_LINES)
        while self.at < len(self.text):
            start, directive = self.at, self.take(r"%\w*")
            self.take(_SPACE)
            if directive in ("%override", "%extend"):
                changes.append((directive, start, *self._definition()))
            elif directive:
                self._directive(directive)
            else:
                self._add(start, *self._definition())
            self.take(_SPACE)
            if self.at < len(self.text):
                self.expect(r"[\r\n]", "the end of the rule")
            self.take(_LINES)
        for directive, start, name, body in changes:  # last, since an import may come after its change
            self._change(directive, start, name, body)
        return self

    def _definition(self) -> tuple[str, Tree]:
        self.take("[?!]+")  # these and priorities shape only Lark's tree
        name = self._prefix + self.expect(_NAME, "the name of a rule")
        if self.take(rf"{_SPACE}\{{"):
            listed = self.expect(r"[\w\s,]*+\}", "a template's parameters, closed by }")
            self.parameters[name] = re.findall(r"\w+", listed)
        self.take(rf"{_SPACE}\.{_SPACE}[+-]?[0-9]+")
        if self.take(r"\["):
            raise self.error("rule options are not supported")
        self.expect(f"{_SPACE}:", f": after {name!r}")
        return name, self.options(0)

    def _add(self, at: int, name: str, body: Tree) -> None:
        if name in self.rules:
            raise self.error(f"{name!r} is defined twice", at)
        self.define(name, body)

    def _change(self, directive: str, at: int, name: str, body: Tree) -> None:
        if name not in self.rules:
            raise self.error(f"{directive} needs {name!r} to be defined", at)
        if directive == "%extend":
            body = Options((body, *self.rules[name].parts), at)
        self.rules[name] = body

    def _directive(self, directive: str) -> None:
        if directive == "%ignore":
            self.ignored.append(self.options(0))
        elif directive == "%import":
            self._import()
        elif directive == "%declare":  # only code that runs after the lexer makes these, so no text is one
            while name := self.take(_NAME):
                self._add(self.at, name, Options((Pattern((), self.at, r"[^\s\S]", True),), self.at))
                self.take(_SPACE)
        else:
            raise self.error(f"Lark has no {directive}")

    def _import(self) -> None:
        start = self.at
        library = self.expect(rf"(?:{'|'.join(LIBRARIES)})\b", f"{' or '.join(LIBRARIES)}, a known library")
        self.take(_SPACE)
        listed = self.expect(r"\.\w+|\([\w\s,]*+\)", "the terminals to import")
        alias = self.take(_NAME) if self.take(f"{_SPACE}->{_SPACE}") else ""
        prefix = f"{library.upper()}."
        if not any(name.startswith(prefix) for name in self.rules):
            self.rules |= LarkReader(LIBRARIES[library], prefix).read().rules
        for name in re.findall(r"\w+", listed):
            if prefix + name not in self.rules:
                known = (one.removeprefix(prefix) for one in self.rules if re.match(rf"{prefix}[A-Z]", one))
                raise self.error(f"{library} has no {name!r}; it has {', '.join(known)}")
            if self.rules.get(alias or name) is not self.rules[prefix + name]:
                self._add(start, alias or name, self.rules[prefix + name])

    def either(self, options: list[Tree]) -> Tree:
        return Options(tuple(options), self.at)

    def chain(self, parts: list[Tree]) -> Tree:
        return parts[0] if len(parts) == 1 else Concatenation(tuple(parts), self.at)

    def repeat(self, body: Tree, low: int, high: int | None) -> Tree:
        self.within("the nesting of groups and repeats", body.depth, 3 * MAX_NESTING)
        return Repeated((body,), self.at, low, high)

    def skip(self, depth: int) -> None:
        space = _LINES if depth else _SPACE
        self.take(f"{space}(?:->{_SPACE}{_NAME}{space})?")

    def counts(self, sign: str, depth: int) -> tuple[int, int | None]:
        self.take(_SPACE)
        if sign == "~":
            low = self.count()
            return low, self.count() if self.take(rf"{_SPACE}\.\.{_SPACE}") else low
        low = 0 if self.text.startswith(",", self.at) else self.count()
        high: int | None = low
        if self.take(f"{_SPACE},{_SPACE}"):
            high = None if self.text.startswith("}", self.at) else self.count()
        self.expect(_SPACE + r"\}", "} to close the repeat")
        return low, high

    def item(self, depth: int) -> Tree | None:
        start = self.at
        if name := self.take(_NAME):
            is_template = self.take(rf'{_SPACE}\{{(?={_SPACE}[A-Za-z_"/])')
            return Name(self._arguments(depth + 1) if is_template else (), start, self._prefix + name)
        if opening := self.take(r"[(\[]"):
            group = self.options(depth + 1)
            closing = ")" if opening == "(" else "]"
            if not self.take(re.escape(closing)):
                raise self.error(f"this {opening} is not closed ({self.unexpected(closing)})", start)
            return group if opening == "(" else self.repeat(group, 0, 1)
        if self.text.startswith('"', start):
            return self._string_or_range()
        if self.text.startswith("/", start):
            written = self.expect(r"/(?:[^/\\]|\\(?s:.))++/", "a regex that is closed by /")
            return Pattern((), start, self._unescaped(written), True, self.take("[imsux]+"))
        return None

    def _arguments(self, depth: int) -> tuple[Tree, ...]:
        arguments = [self.options(depth)]
        while self.take(","):
            arguments.append(self.options(depth))
        self.expect(r"\}", "} to close the template's arguments")
        return tuple(arguments)

    def _string_or_range(self) -> Tree:
        start, text = self.at, self._string()
        if not self.take(rf"{_SPACE}\.\.{_SPACE}"):
            return Pattern((), start, text, False, self.take(r"i\b"))
        last = self._string()
        if len(text) != 1 or len(last) != 1:
            raise self.error("a range goes from one character to another")
        return Pattern((), start, f"[{re.escape(text)}-{re.escape(last)}]", True)

    def _string(self) -> str:
        return self._unescaped(self.expect(_STRING, 'a text that is closed by "')).replace("\\\\", "\\")

    def _unescaped(self, written: str) -> str:
        """As Lark does it, before `re` sees anything. So `\\x2e` is a dot, and no `\\` stays before a `"`."""

        def meaning(escape: re.Match[str]) -> str:
            code = escape[1]
            if code[0] not in "xuU":
                return _CONTROLS.get(code, escape[0])
            if not re.fullmatch(".[0-9A-Fa-f]+", code) or int(code[1:], 16) > sys.maxunicode:
                raise self.error(f"{written[:40]!r} has a broken escape")
            return chr(int(code[1:], 16))

        pieces = [_ESCAPE.sub(meaning, piece) for piece in re.split(r'(?<=\\)(?=")', written[1:-1])]
        return "".join([*(piece.removesuffix("\\") for piece in pieces[:-1]), pieces[-1]])
