"""Lark, with the meaning that it has under Lark's Earley parser when every way to split the text is tried."""

import ast
import re
import warnings

from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import EMPTY, Expression, Ref, chain, chars, either, literal, optional, repeat
from tuichat.masks.notations.reader import Reader
from tuichat.masks.regex import whole_match
from tuichat.masks.rules import Grammar

_NAME = r"[A-Za-z_](?:\w|-(?!>))*"
_SPACE = r"(?:[ \t]|(?:#|//)[^\n]*+|\\[ ]*\r?\n)*+"
_LINES = r"(?:\s|(?:#|//)[^\n]*+)*+"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_IGNORED = "%ignore"

_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:[0-9]+[eE][+-]?[0-9]+|{_DECIMAL}(?:[eE][+-]?[0-9]+)?)"
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": "--.*",
}


class LarkReader(Reader):
    BAR = rf"{_LINES}\|"
    SIGN = r"[*+?~{]"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._ignored: list[Expression] = []
        self._gap: Expression = EMPTY  # what may stand before a terminal in the definition being read

    def read(self) -> Grammar:
        self.take(_LINES)
        while self.at < len(self.text):
            if directive := self.take(r"%\w*"):
                self._directive(directive)
            else:
                self._definition()
            self.take(_SPACE)
            if self.at < len(self.text):
                self.expect(r"[\r\n]", "the end of the rule")
            self.take(_LINES)
        self.check_names("start")
        ignoring = {_IGNORED: repeat(either(*self._ignored))}
        return Grammar.of(chain(Ref("start"), Ref(_IGNORED)), self.rules | ignoring)

    def _definition(self) -> None:
        self.take("[?!]+")  # these and priorities shape only Lark's tree
        name = self.expect(_NAME, "the name of a rule")
        self.take(r"\.-?[0-9]+")
        if self.take(r"[{\[]"):
            raise self.error("templates and rule options are not supported: write the rule out")
        if name in self.rules:
            raise self.error(f"{name!r} is defined twice")
        self.expect(f"{_SPACE}:", f": after {name!r}")
        self._gap = EMPTY if _is_terminal(name) or _IGNORED not in self.text else Ref(_IGNORED)
        self.define(name, self.options(0))

    def _directive(self, directive: str) -> None:
        self.take(_SPACE)
        if directive == "%ignore":
            self._gap = EMPTY
            self._ignored.append(self.options(0))
        elif directive == "%import":
            self.expect(rf"common\b{_SPACE}", "common, the one library that can be imported")
            listed = self.expect(r"\.\w+|\([\w\s,]*\)", "the terminals to import")
            alias = self.take(_NAME) if self.take(f"{_SPACE}->{_SPACE}") else ""
            for name in re.findall(r"\w+", listed):
                if name not in _COMMON:
                    raise self.error(f"common has no {name!r}; it has {', '.join(_COMMON)}")
                self.define(alias or name, whole_match(_COMMON[name]))
        else:
            raise self.error(f"{directive} is not supported; %import common and %ignore are")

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

    def item(self, depth: int) -> Expression | None:
        start = self.at
        if name := self.take(_NAME):
            return chain(self._gap if _is_terminal(name) else EMPTY, self.use(name))
        if opening := self.take(r"[(\[]"):
            group = self.options(depth + 1)
            closing = ")" if opening == "(" else "]"
            if not self.take(re.escape(closing)):
                raise self.error(f"this {opening} is not closed ({self.unexpected(closing)})", start)
            return group if opening == "(" else optional(group)
        if self.text.startswith('"', start):
            return chain(self._gap, self._string_or_range())
        if self.text.startswith("/", start):
            pattern = self.expect(r"/(?:[^/\\]|\\(?s:.))++/", "a regex that is closed by /")[1:-1]
            flags = self.take("[imsux]+")
            return chain(self._gap, self._regex(f"(?{flags}){pattern}" if flags else pattern, start))
        return None

    def _string_or_range(self) -> Expression:
        text = self._string()
        if self.take(rf"{_SPACE}\.\.{_SPACE}"):
            last = self._string()
            if len(text) != 1 or len(last) != 1:
                raise self.error("a range goes from one character to another")
            return chars([(ord(text), ord(last))])
        return self._regex(f"(?i){re.escape(text)}", self.at) if self.take(r"i\b") else literal(text)

    def _string(self) -> str:
        written = self.expect(_STRING, 'a text that is closed by "')
        try:
            with warnings.catch_warnings(action="ignore"):  # an unknown escape stands for itself
                return str(ast.literal_eval(written))
        except (SyntaxError, ValueError):
            raise self.error(f"{written[:40]!r} has a broken escape") from None

    def _regex(self, pattern: str, at: int) -> Expression:
        try:
            return whole_match(pattern)
        except MaskError as error:
            raise self.error(str(error), at) from None


def _is_terminal(name: str) -> bool:
    return name.isupper()
