"""What reading GBNF and reading Lark have in common: options, repeats, and errors that name their line."""

import re
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from tuichat.masks.errors import MaskError
from tuichat.masks.limits import MAX_NESTING, MAX_REPEAT, MAX_RULES, MAX_SEQUENCE, check_limit

Part = TypeVar("Part")

_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Reader(ABC, Generic[Part]):
    BAR: str  # a pattern for what stands between two options
    SIGN: str  # and one for what starts a repeat

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.rules: dict[str, Part] = {}

    @abstractmethod
    def skip(self, depth: int) -> None:
        """Passes over what may stand between two parts."""

    @abstractmethod
    def item(self, depth: int) -> Part | None: ...

    @abstractmethod
    def counts(self, sign: str, depth: int) -> tuple[int, int | None]: ...

    @abstractmethod
    def either(self, options: list[Part]) -> Part: ...

    @abstractmethod
    def chain(self, parts: list[Part]) -> Part: ...

    @abstractmethod
    def repeat(self, body: Part, low: int, high: int | None) -> Part: ...

    def options(self, depth: int) -> Part:
        self.within("the nesting of groups", depth, MAX_NESTING)
        options = [self._sequence(depth)]
        while self.take(self.BAR):
            options.append(self._sequence(depth))
        return self.either(options)

    def _sequence(self, depth: int) -> Part:
        parts: list[Part] = []
        while True:
            self.skip(depth)
            if sign := self.take(self.SIGN):
                if not parts:
                    raise self.error(f"{sign} has nothing before it to repeat")
                parts[-1] = self.repeated(parts[-1], *(_REPEATS.get(sign) or self.counts(sign, depth)))
            elif (item := self.item(depth)) is not None:
                parts.append(item)
                self.within("the number of parts in a row", len(parts), MAX_SEQUENCE)
            else:
                return self.chain(parts)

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

    def define(self, name: str, body: Part) -> None:
        self.rules[name] = body
        self.within("the number of rules", len(self.rules), MAX_RULES)

    def count(self) -> int:
        amount = int(self.expect("[0-9]+", "a number").lstrip("0")[:12] or 0)
        self.within("a count", amount, MAX_REPEAT)
        return amount

    def repeated(self, body: Part, low: int, high: int | None) -> Part:
        if high is not None and high < low:
            raise self.error(f"a repeat from {low} to {high} times runs backwards")
        return self.repeat(body, low, high)

    def undefined(self, name: str, at: int) -> MaskError:
        return self.error(f"{name!r} is used but never defined", at)

    def check_start(self, start: str) -> None:
        if start not in self.rules:
            raise self.error(f"there is no rule named {start!r} to begin with", 0)
