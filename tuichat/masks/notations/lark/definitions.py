"""Makes a grammar over terminals from Lark's definitions: templates are filled in, and each terminal becomes
the very regex that Lark would make of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import Expression, Ref, chain, either, repeat
from tuichat.masks.limits import MAX_NESTING, MAX_PATTERN, MAX_RULES, MAX_SOURCE, check_limit
from tuichat.masks.notations.lark.lexing import check_terminal
from tuichat.masks.notations.lark.syntax import (
    Concatenation,
    LarkReader,
    Name,
    Options,
    Pattern,
    Repeated,
    Tree,
    is_terminal,
)
from tuichat.masks.regex_tree import Nodes, extent_of, read_regex
from tuichat.masks.rules import Grammar

_SIGNS = {(0, None): "*", (1, None): "+", (0, 1): "?"}


class TokenGrammar(NamedTuple):
    """A `Ref` names a rule or a terminal."""

    rules: Mapping[str, Expression]
    terminals: Mapping[str, Nodes]
    ignored: tuple[str, ...]


class _Regex(NamedTuple):
    text: str
    size: int  # what Lark takes for its length: without flags, and a text without escapes


class Definitions:
    def __init__(self, source: LarkReader) -> None:
        self._source = source
        self._regexes: dict[str, _Regex | None] = {}  # None while it is being built
        self._terminals: dict[str, Nodes] = {}
        self._instances: dict[tuple[str, tuple[Expression, ...]], Ref] = {}
        self._waiting: list[tuple[str, Tree, dict[str, Expression]]] = []
        self._characters = 0
        self._parts = 0

    def token_grammar(self) -> TokenGrammar:
        source = self._source
        for name, body in source.rules.items():
            if is_terminal(name):
                self._regex(Name((), body.at, name), 0)
            elif name not in source.parameters:
                self._waiting.append((name, body, {}))
        rules = {name: self._expression(body, given) for name, body, given in self._waiting}  # it grows
        ignored = tuple(dict.fromkeys(self._terminal(tree).name for tree in source.ignored))
        source.check_start("start")
        if "start" not in rules:
            raise source.error("'start' cannot be a template", 0)
        # With any text for each terminal, this drops dead rules and turns simple recursion into loops.
        grammar = Grammar.of(Ref("start"), rules | dict.fromkeys(self._terminals, chain()))
        kept = {name: grammar.rules[name] for name in rules if name in grammar.rules}
        used = {name: nodes for name, nodes in self._terminals.items() if name in grammar.rules}
        used |= {name: self._terminals[name] for name in ignored}
        return TokenGrammar({"start": either()} | kept, used, ignored)

    def _expression(self, tree: Tree, given: dict[str, Expression]) -> Expression:
        parts = [self._expression(part, given) for part in tree.parts]
        if given:
            self._parts += 1
            with self._naming_line(tree):
                check_limit("the size of the filled templates", self._parts, 5 * MAX_RULES)
        match tree:
            case Options():
                return either(*parts)
            case Concatenation():
                return chain(*parts)
            case Repeated(low=low, high=high):
                return repeat(parts[0], low, high)
            case Name(name=name) if name in given and not parts:
                return given[name]
            case Name(name=name) if parts or not is_terminal(name):
                return self._rule(tree, parts)
        return self._terminal(tree)

    def _rule(self, use: Name, arguments: list[Expression]) -> Ref:
        source, key = self._source, (use.name, tuple(arguments))
        if use.name not in source.rules:
            raise source.undefined(use.name, use.at)
        parameters = source.parameters.get(use.name, [])
        if len(parameters) != len(arguments):
            raise source.error(
                f"{use.name!r} takes {len(parameters)} arguments, not {len(arguments)}", use.at
            )
        if not all(isinstance(argument, Ref) for argument in arguments):
            raise source.error("a template's argument is one name, text or regex", use.at)
        if use.name not in source.parameters:
            return Ref(use.name)
        if key not in self._instances:
            self._instances[key] = ref = Ref(f"{use.name} {len(self._instances)}")
            with self._naming_line(use):
                check_limit("the number of rules", len(self._instances), MAX_RULES)
            self._waiting.append(
                (ref.name, source.rules[use.name], dict(zip(parameters, arguments, strict=True)))
            )
        return self._instances[key]

    def _terminal(self, tree: Tree) -> Ref:
        text = self._regex(tree, 0).text
        name = f"/{text}"
        if name not in self._terminals:
            self._terminals[name] = self._read(text, tree)
            with self._naming_line(tree):
                check_terminal(self._terminals[name])
        return Ref(name)

    def _regex(self, tree: Tree, depth: int) -> _Regex:
        if depth > 6 * MAX_NESTING:
            raise self._source.error(f"the nesting of terminals is past the limit of {MAX_NESTING}", tree.at)
        if isinstance(tree, Name):
            return self._named(tree, depth)
        if isinstance(tree, Pattern):
            return self._pattern(tree)
        parts = [self._regex(part, depth + 1) for part in tree.parts]
        if len(parts) == 1 and not isinstance(tree, Repeated):
            return parts[0]
        self._count(sum(len(part.text) for part in parts), tree)
        if isinstance(tree, Repeated):
            low, high = tree.low, tree.high
            count = f"{{{low}}}" if low == high else f"{{{low},{high or ''}}}"
            text = f"(?:{parts[0].text}){_SIGNS.get((low, high), count)}"
        elif isinstance(tree, Options):
            ranked = sorted(parts, key=lambda part: self._rank(part, tree))
            text = f"(?:{'|'.join(part.text for part in ranked)})"
        else:
            text = "".join(part.text for part in parts)
        return _Regex(text, len(text))

    def _named(self, use: Name, depth: int) -> _Regex:
        source, name = self._source, use.name
        if name not in source.rules:
            raise source.undefined(name, use.at)
        if not is_terminal(name) or use.parts:
            raise source.error(f"a terminal or an %ignore cannot use the rule {name!r}", use.at)
        if name not in self._regexes:
            self._regexes[name] = None
            self._regexes[name] = self._regex(source.rules[name], depth + 1)
        if (regex := self._regexes[name]) is None:
            raise source.error(f"the terminal {name!r} uses itself: make it a rule, in lower case", use.at)
        return regex

    def _pattern(self, pattern: Pattern) -> _Regex:
        text = pattern.value if pattern.is_regex else re.escape(pattern.value)
        if pattern.is_regex:
            with self._naming_line(pattern):
                check_limit("the length of the regex", len(text), MAX_PATTERN)
        for flag in dict.fromkeys(pattern.flags):
            text = f"(?{flag}:{text})"
        return _Regex(text, len(pattern.value))

    def _rank(self, regex: _Regex, tree: Tree) -> tuple[float, float, int]:
        """Lark tries the longest option first."""
        extent = extent_of(self._read(regex.text, tree))
        return -extent.most, -extent.least, -regex.size

    def _read(self, text: str, tree: Tree) -> Nodes:
        self._count(len(text), tree)
        with self._naming_line(tree):
            return read_regex(text)

    def _count(self, characters: int, tree: Tree) -> None:
        self._characters += characters
        with self._naming_line(tree):
            check_limit("the length of the terminals, written out", self._characters, 4 * MAX_SOURCE)

    @contextmanager
    def _naming_line(self, tree: Tree) -> Iterator[None]:
        try:
            yield
        except MaskError as error:
            raise self._source.error(str(error), tree.at) from None
