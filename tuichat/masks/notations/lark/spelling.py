"""Turns a grammar over terminals into one over characters.

Each part is read in the context that the text before it leaves, and gives its texts by the context that they
leave in turn. A rule gets a copy for each such pair. Most grammars have few contexts, since a context holds
only what can matter to the symbols that may follow.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from tuichat.masks.expressions import (
    EMPTY,
    Chain,
    Either,
    Expression,
    Ref,
    Repeat,
    chain,
    either,
    repeat,
)
from tuichat.masks.notations.lark.definitions import TokenGrammar
from tuichat.masks.notations.lark.follow import Follow
from tuichat.masks.notations.lark.lexing import Alphabet, Context, Lexer, StepBudget, lookbehinds
from tuichat.masks.notations.lark.paths import paths
from tuichat.masks.regex import translated
from tuichat.masks.regex_tree import Letter, extent_of
from tuichat.masks.rules import Grammar

Texts = dict[int, Expression]  # by the number of the context that they leave


def spelt_out(tokens: TokenGrammar, greedy: bool) -> Grammar:
    """Unless `greedy`, a terminal sees no text but its own. What is ignored is always greedy, as in Lark."""
    return _GrammarSpeller(tokens, greedy).grammar()


class _GrammarSpeller:
    def __init__(self, tokens: TokenGrammar, greedy: bool) -> None:
        self._tokens = tokens
        self._greedy = greedy
        sizes = [*map(_size, tokens.rules.values()), *map(len, tokens.terminals)]
        self._work = StepBudget(extra=4 * sum(sizes))
        self._alphabet = Alphabet(tokens.terminals.values(), self._work)
        self._follow = Follow(tokens, self._alphabet, self._work).of_terminals()
        seeing = (nodes for nodes in tokens.terminals.values() if greedy and extent_of(nodes).behind)
        self._shared = frozenset(body for nodes in seeing for body in lookbehinds(nodes).values())
        self._names: dict[Expression, Ref] = {}
        self._numbers = {Context(): 0}
        self._contexts = [Context()]
        self._lexers: dict[str, Lexer] = {}
        self._lexed: dict[tuple[str, Context, bool], Texts] = {}
        self._spaced: dict[tuple[str, int], Texts] = {}
        self._known: dict[tuple[str, int, bool], Texts] = {}
        self._gaps: dict[int, Texts] = {}
        self._copies: dict[tuple[str, int], Texts] = {}
        self._users: dict[tuple[str, int], dict[tuple[str, int], None]] = defaultdict(dict)
        self._waiting: dict[tuple[str, int], None] = {}
        self._current = ("start", 0)
        self._done: dict[tuple[Expression, int], Texts] = {}  # parts of the current rule

    def grammar(self) -> Grammar:
        start = self._current
        self._copies[start], self._waiting[start] = {}, None
        while self._waiting:  # until no rule is found to leave a new context
            name, context = self._current = self._waiting.popitem()[0]
            self._done = {}
            texts = self._texts(self._tokens.rules[name], context)
            if texts.keys() != self._copies[name, context].keys():
                users = self._users[name, context]
                self._waiting |= users
            self._copies[name, context] = texts
        whole = self._then(self._calls(*start), self._gap)
        rules = {ref.name: body for body, ref in self._names.items()}
        for (name, context), texts in self._copies.items():
            rules |= {self._copy(name, context, after).name: body for after, body in texts.items()}
        return Grammar.of(
            either(*(text for after, text in whole.items() if self._contexts[after].can_end)), rules
        )

    def _texts(self, part: Expression, context: int) -> Texts:
        if (part, context) not in self._done:
            self._work.spend()
            self._done[part, context] = self._find_texts(part, context)
        return self._done[part, context]

    def _find_texts(self, part: Expression, context: int) -> Texts:
        match part:
            case Ref(name) if name in self._tokens.terminals:
                return self._token(name, context)
            case Ref(name):
                return self._calls(name, context)
            case Either(parts):
                return _merged(self._texts(option, context) for option in parts)
            case Chain(parts):
                texts: Texts = {context: EMPTY}
                for one in parts:
                    texts = self._then(texts, partial(self._texts, one))
                return texts
            case Repeat():
                return self._repeat(part, context)
        return {context: EMPTY}

    def _calls(self, name: str, context: int) -> Texts:
        if (name, context) not in self._copies:
            self._copies[name, context], self._waiting[name, context] = {}, None
        self._users[name, context][self._current] = None
        return {after: self._copy(name, context, after) for after in self._copies[name, context]}

    def _copy(self, name: str, before: int, after: int) -> Ref:
        return Ref(f"{name} from {before} to {after}")

    def _repeat(self, part: Repeat, context: int) -> Texts:
        body, low, high = part.body, part.low, part.high
        once = self._texts(body, context)
        if high == 1:
            return _merged([{context: EMPTY}, once])
        if len(once) == 1 and (again := self._texts(body, after := next(iter(once)))).keys() == {after}:
            if after == context:
                return {after: repeat(once[after], low, high)}
            more = repeat(again[after], max(low - 1, 0), high and high - 1)
            return _merged([{} if low else {context: EMPTY}, {after: chain(once[after], more)}])
        if (low, high) == (0, None):
            return self._loop(partial(self._texts, body), context)
        # By halves, which keeps it small and unambiguous.
        half = (low or high or 0) // 2
        if low == high:
            halves: Expression = chain(repeat(body, half, half), repeat(body, low - half, low - half))
        elif low:
            halves = chain(repeat(body, low, low), repeat(body, 0, high and high - low))
        else:
            longer = chain(repeat(body, half, half), repeat(body, 0, high and high - half))
            halves = either(repeat(body, 0, half - 1), longer)
        return {after: self._share(text) for after, text in self._texts(halves, context).items()}

    def _loop(self, step: Callable[[int], Texts], start: int) -> Texts:
        """Any number of steps. ints from which a step does the same are one state."""
        rows = [step(start)]
        numbers = {frozenset(rows[0].items()): 0}
        edges, exits = [], []
        for number, row in enumerate(rows):  # it grows
            for after, text in row.items():
                following = step(after)
                self._work.spend(len(following))
                target = numbers.setdefault(frozenset(following.items()), len(rows))
                if target == len(rows):
                    rows.append(following)
                edges.append((number, target, shared := self._share(text)))
                exits.append((number, after, shared))
        return _merged([{start: EMPTY}, paths(edges, exits, self._share)])

    def _then(self, texts: Texts, step: Callable[[int], Texts]) -> Texts:
        befores: dict[frozenset[tuple[int, Expression]], tuple[Texts, list[Expression]]] = {}
        for context, text in texts.items():
            row = step(context)
            self._work.spend(len(row))
            befores.setdefault(frozenset(row.items()), (row, []))[1].append(text)
        rows = []
        for row, alike in befores.values():
            before = either(*alike)
            before = self._share(before) if len(row) > 1 or len(texts) > 1 else before
            rows.append({after: chain(before, text) for after, text in row.items()})
        return _merged(rows)

    def _gap(self, context: int) -> Texts:
        def ignore(before: int) -> Texts:
            self._work.spend(len(self._tokens.ignored))
            return _merged(self._terminal(name, before, True) for name in self._tokens.ignored)

        if context not in self._gaps:
            self._gaps[context] = self._all_shared(self._loop(ignore, context))
        return self._gaps[context]

    def _token(self, name: str, context: int) -> Texts:
        if (name, context) not in self._spaced:
            texts = self._then(self._gap(context), lambda before: self._terminal(name, before, self._greedy))
            self._spaced[name, context] = self._all_shared(texts)
        return self._spaced[name, context]

    def _terminal(self, name: str, number: int, greedy: bool) -> Texts:
        if (name, number, greedy) in self._known:
            return self._known[name, number, greedy]
        nodes, context = self._tokens.terminals[name], self._contexts[number]
        if extent_of(nodes).least:  # many contexts differ only in what cannot start this terminal
            starts = self._alphabet.starts(nodes)
            context = context._replace(
                conditions=frozenset(one for one in context.conditions if one[0] in starts)
            )
        if (name, context, greedy) not in self._lexed:
            self._lexed[name, context, greedy] = self._all_shared(self._lex(name, context, greedy))
        return self._known.setdefault((name, number, greedy), self._lexed[name, context, greedy])

    def _number(self, context: Context) -> int:
        if context not in self._numbers:
            self._numbers[context] = len(self._contexts)
            self._contexts.append(context)
        return self._numbers[context]

    def _lex(self, name: str, context: Context, greedy: bool) -> Texts:
        nodes, first = self._tokens.terminals[name], dict(context.conditions)
        if not first and not self._shared and all(isinstance(node, Letter) and node.ranges for node in nodes):
            return {self._number(context): translated(nodes)}
        if name not in self._lexers:  # one each, so that equal conditions compare equal
            self._lexers[name] = Lexer(nodes, self._alphabet, self._shared, self._work)
        lexer = self._lexers[name]
        # The start is no other state, since `first` holds only there.
        states, numbers, edges, exits = [lexer.start(context)], {}, [], []
        for number, state in enumerate(states):  # it grows
            if after := lexer.ending(state, {} if number else first, self._follow[name], greedy):
                exits.append((number, self._number(after), EMPTY))
            for target, symbols in lexer.moves(state, {} if number else first).items():
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                edges.append((number, numbers[target], self._alphabet.characters(tuple(symbols))))
        left = {after for _, after, _ in exits}
        if len(left) == 1 and not lexer.drops_matches and not extent_of(nodes).asserts:
            return {left.pop(): translated(nodes)}
        return paths(edges, exits, self._share)

    def _all_shared(self, texts: Texts) -> Texts:
        return {after: self._share(text) for after, text in texts.items()}

    def _share(self, part: Expression) -> Expression:
        self._work.spend()
        if not any(child.children for child in part.children) and len(part.children) < 2:
            return part
        return self._names.setdefault(part, Ref(f"part {len(self._names)}"))


def _merged(rows: Iterable[Texts]) -> Texts:
    options = defaultdict(list)
    for row in rows:
        for after, text in row.items():
            options[after].append(text)
    return {after: either(*texts) for after, texts in options.items()}


def _size(expression: Expression) -> int:
    return 1 + sum(map(_size, expression.children))
