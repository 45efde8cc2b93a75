"""The mask for a Lark grammar. It may allow more than the parser, which makes the final check.

To the parser a terminal is the one match that `re` finds where it starts. The mask takes any match, but for
two rules without which it would hold little: a lazy terminal, such as a string, ends as soon as it can; and a
greedy one, such as a name, is parted from a neighbour that it would surely swallow.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple

from lark import Lark

from tuichat.masks.charsets import EVERY, Ranges, common, complement, normalized
from tuichat.masks.dialect import is_one_terminal
from tuichat.masks.errors import MaskError
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    EMPTY,
    NOTHING,
    Chain,
    Chars,
    Either,
    Expression,
    Irregular,
    LazyRepeat,
    Look,
    Ref,
    Repeat,
    Span,
    Text,
    both,
    chain,
    chars,
    either,
    in_a_row,
    negated,
    optional,
    rebuilt,
    repeat,
)
from tuichat.masks.notations.lark_parser import at_line, load, parses
from tuichat.masks.plain import plain
from tuichat.masks.regex import inexpressible, outermost, translated
from tuichat.masks.regex_tree import ANCHOR, read_regex
from tuichat.masks.rules import Grammar

Rules = dict[str, list[list[str]]]  # each rule's options, as names of rules and terminals


class _Edges(NamedTuple):
    """Of a terminal or a rule."""

    first: Ranges  # the characters that it may start with
    swallowed: Ranges  # those that can never follow it, since it would take them in


def read_lark(text: str) -> tuple[Grammar, Callable[[str], bool]]:
    """The mask's grammar, and the final check."""
    text = text if "\n" in text else text.replace("\r", "\n")
    parser = load(text)
    grammar = _grammar(parser, text, is_greedy=True)
    if grammar.start == NOTHING:  # as for `WORD "ing"`, which must then mean any split of the text
        parser = load(text, "dynamic_complete")
        grammar = _grammar(parser, text, is_greedy=False)
    return grammar if is_one_terminal(grammar) else plain(grammar, new_rules=True), partial(parses, parser)


def _grammar(parser: Lark, text: str, is_greedy: bool) -> Grammar:
    rules: Rules = defaultdict(list)
    for rule in parser.rules:
        rules[str(rule.origin.name)].append([str(symbol.name) for symbol in rule.expansion])
    terminals, edges = {}, {}
    for terminal in parser.terminals:
        try:
            regex = read_regex(terminal.pattern.to_regexp())
            terminals[terminal.name] = _matches(regex)
        except MaskError as error:
            raise at_line(str(error), text, terminal.pattern.raw or terminal.name, True) from None
        edges[terminal.name] = _Edges(outermost(regex, 1), _swallowed(regex) if is_greedy else ())
    ignored = {name: _once(terminals[name]) for name in parser.ignore_tokens}

    def between(swallowed: Ranges, first: Ranges, pieces: dict[str, Expression]) -> Expression:
        """A piece of ignored text, where there has to be one."""
        if not swallowed or common(first, swallowed) != first:
            return EMPTY
        others = complement(swallowed)
        return either(*(_starting(pieces[name], edges[name].first, others) for name in pieces))

    # A comment that runs to the end of its line needs a line break after it, unless it ends the text.
    used = {name for options in rules.values() for option in options for name in option}
    firsts = normalized(span for name in used & edges.keys() for span in edges[name].first)
    ends = {name: between(edges[name].swallowed, firsts, ignored) for name in ignored}
    ends = {name: end for name, end in ends.items() if end not in (EMPTY, NOTHING)}
    ended = {name: chain(ignored[name], ends.get(name, EMPTY)) for name in ignored}
    gap, last = repeat(either(*ended.values())), optional(either(*(ignored[name] for name in ends)))
    edges = _with_rules(edges, rules)

    def row(names: list[str]) -> Expression:
        gaps = [between(edges[one].swallowed, edges[other].first, ended) for one, other in pairwise(names)]
        return chain(*(chain(before, Ref(name)) for before, name in zip([EMPTY, *gaps], names, strict=False)))

    bodies = {name: either(*map(row, options)) for name, options in rules.items()}
    bodies |= {name: chain(gap, body) for name, body in terminals.items()}
    return Grammar.of(chain(Ref("start"), gap, last), bodies)


def _starting(body: Expression, first: Ranges, wanted: Ranges) -> Expression:
    shared = common(first, wanted)
    return body if shared == first else both(body, chain(chars(shared), ANYTHING))


def _once(body: Expression) -> Expression:
    """Ignored text repeats anyway, and a repeat of a repeat is slow to parse."""
    return body.body if isinstance(body, Repeat) and (body.low, body.high) == (1, None) else body


def _with_rules(terminals: dict[str, _Edges], rules: Rules) -> dict[str, _Edges]:
    """A rule's edges are those that hold for each of its options. Nothing is known of an empty one."""
    edges = defaultdict(lambda: _Edges((), EVERY), terminals)
    users = defaultdict(set)
    for name, options in rules.items():
        for option in filter(None, options):
            users[option[0]].add(name)
            users[option[-1]].add(name)
    waiting = set(rules)
    while waiting:
        options = rules[name := waiting.pop()]
        found = _Edges(EVERY, ())
        if all(options):
            first = normalized(span for option in options for span in edges[option[0]].first)
            found = _Edges(first, reduce(common, (edges[option[-1]].swallowed for option in options)))
        if found != edges[name]:
            edges[name] = found
            waiting |= users[name]
    return edges


def _swallowed(regex: Expression) -> Ranges:
    match last := in_a_row(regex)[-1]:
        case Repeat(body, _, None) if body.span == Span(1, 1) and not last.kinds & {LazyRepeat, Look}:
            return outermost(body, 1)
        case Either(options):
            return reduce(common, map(_swallowed, options), EVERY)
    return ()


def _matches(regex: Expression) -> Expression:
    last = in_a_row(regex)[-1]
    ends_the_text = isinstance(last, Look) and last.ahead and last.name == ANCHOR
    found = translated(_alone(regex, 0, inf if ends_the_text else 0), lenient=True)
    return both(found, negated(chain(found, ANY, ANYTHING))) if _is_lazy(regex) else found


def _alone(regex: Expression, before: float, after: float) -> Expression:
    """Without the assertions that need text outside the terminal, which has so much before and after."""
    match regex:
        case Irregular(name):
            raise inexpressible(name)
        case Look(body, _, negative) if regex.span.behind > before or regex.span.ahead > after:
            return regex if negative and Look not in body.kinds else EMPTY
        case Chain(parts):
            ends = [0, *accumulate(part.span.least for part in parts)]
            places = ((before + start, after + ends[-1] - end) for start, end in pairwise(ends))
            return chain(*(_alone(part, *place) for part, place in zip(parts, places, strict=True)))
    return rebuilt(regex, (_alone(child, before, after) for child in regex.children))


def _is_lazy(regex: Expression) -> bool:
    """Does it end like `".*?"`: a short opening, a lazy repeat, and then nothing that prefers more text?"""
    parts = in_a_row(regex)
    for at, part in enumerate(parts, 1):
        if isinstance(part, LazyRepeat):
            return all(isinstance(one, Text | Chars | Look | LazyRepeat) for one in parts[at:])
        if part.span.most == inf:
            return at == len(parts) and isinstance(part, Either) and all(map(_is_lazy, part.parts))
    return False
