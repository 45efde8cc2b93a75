"""The FOLLOW set of each terminal, in classes of characters."""

from collections import defaultdict
from collections.abc import Mapping

from tuichat.masks.expressions import Chain, Either, Expression, Ref, Repeat
from tuichat.masks.notations.lark.definitions import TokenGrammar
from tuichat.masks.notations.lark.lexing import END, Alphabet, StepBudget, Symbols
from tuichat.masks.regex_tree import extent_of


class Follow:
    """The symbols that may come straight after each terminal, or more."""

    def __init__(self, tokens: TokenGrammar, alphabet: Alphabet, work: StepBudget) -> None:
        self._tokens = tokens
        self._work = work
        self._first: dict[str, Symbols] = dict.fromkeys(tokens.rules, frozenset())
        for name, nodes in tokens.terminals.items():  # here END says that it may be empty
            self._first[name] = alphabet.starts(nodes).union([] if extent_of(nodes).least else [END])
        self._follow: dict[str, Symbols] = dict.fromkeys(self._first, frozenset())
        self._waiting: dict[str, None] = {}

    def of_terminals(self) -> Mapping[str, Symbols]:
        rules, ignored = self._tokens.rules, self._tokens.ignored
        users = defaultdict(list)
        for name, body in rules.items():
            for ref in body.refs:
                users[ref].append(name)
        waiting = dict.fromkeys(rules)
        while waiting:
            name = waiting.popitem()[0]
            if (first := self._starts(rules[name])) != self._first[name]:
                self._first[name] = first
                waiting |= dict.fromkeys(users[name])
        self._hand_down(Ref("start"), frozenset([END]))
        while self._waiting:
            name = self._waiting.popitem()[0]
            self._hand_down(rules[name], self._follow[name])
        gap = frozenset().union(*(self._first[name] - {END} for name in ignored))
        anywhere = frozenset([END]).union(*(self._first[name] for name in self._tokens.terminals))
        return {
            name: anywhere if name in ignored else self._follow[name] | gap for name in self._tokens.terminals
        }

    def _starts(self, part: Expression) -> Symbols:
        self._work.spend()
        if isinstance(part, Ref):
            return self._first[part.name]
        if isinstance(part, Either):
            return frozenset().union(*map(self._starts, part.parts))
        found: Symbols = frozenset([END])
        for child in part.children:
            if END in found:
                found = found - {END} | self._starts(child)
        return found | {END} if part.nullable else found

    def _hand_down(self, part: Expression, follow: Symbols) -> None:
        self._work.spend()
        match part:
            case Ref(name) if not follow <= self._follow[name]:
                self._follow[name] |= follow
                if name in self._tokens.rules:
                    self._waiting[name] = None
            case Either(parts):
                for option in parts:
                    self._hand_down(option, follow)
            case Chain(parts):
                for child in reversed(parts):
                    self._hand_down(child, follow)
                    first = self._starts(child)
                    follow = first - {END} | follow if END in first else first
            case Repeat(body, _, high):
                self._hand_down(body, follow if high == 1 else follow | self._starts(body) - {END})
