"""The paths through a graph whose edges are expressions, found by taking out one state after another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from heapq import heappop, heappush
from typing import TypeVar

from tuichat.masks.expressions import EMPTY, NOTHING, Either, Expression, Repeat, chain, either, repeat

Exit = TypeVar("Exit", bound=Hashable)

_ENTRY = -1
_DEEP = 12


def paths(
    edges: Iterable[tuple[int, int, Expression]],
    exits: Iterable[tuple[int, Exit, Expression]],
    share: Callable[[Expression], Expression],
) -> dict[Exit, Expression]:
    """From state 0 to each exit. `share` gives a name for a part that is about to be used, or copied."""
    out: dict[int, dict[int, Expression]] = defaultdict(dict)
    into: dict[int, dict[int, None]] = defaultdict(dict)

    def add(source: int, target: int, label: Expression) -> None:
        label = _or(out[source].get(target, NOTHING), label)
        out[source][target] = share(label) if label.depth > _DEEP else label
        into[target][source] = None

    def copies(state: int) -> int:
        return len(into[state]) * len(out[state])

    numbers: dict[Exit, int] = {}
    add(_ENTRY, 0, EMPTY)
    for source, target, label in edges:
        add(source, target, label)
    for source, name, label in exits:
        add(source, numbers.setdefault(name, _ENTRY - 1 - len(numbers)), label)
    # The cheapest first, and of those the farthest, so that a count is built up from its end.
    queue = sorted((copies(state), -state) for state in list(into) if state >= 0)
    while queue:
        expected, state = heappop(queue)
        state = -state
        if copies(state) > expected:
            heappush(queue, (copies(state), -state))
            continue
        into[state].pop(state, None)
        loop = share(repeat(out[state].pop(state, NOTHING)))
        sources, targets = into.pop(state), out.pop(state)
        for target in targets:
            del into[target][state]
        for source in sources:
            before = out[source].pop(state)
            before = share(before) if len(targets) > 1 else before
            for target, after in targets.items():
                share(EMPTY)  # counts the step
                add(source, target, _then(_then(before, loop), share(after) if len(sources) > 1 else after))
    return {name: out[_ENTRY][number] for name, number in numbers.items() if number in out[_ENTRY]}


def _counted(expression: Expression) -> tuple[Expression, int, int | None]:
    if isinstance(expression, Repeat):
        return expression.body, expression.low, expression.high
    return expression, 1, 1


def _then(first: Expression, second: Expression) -> Expression:
    """`chain`, but `x x{0,3}` is `x{1,4}`: a count stays a count."""
    (body, low, high), (other, more_low, more_high) = _counted(first), _counted(second)
    if body != other:
        return chain(first, second)
    return repeat(body, low + more_low, high and more_high and high + more_high)


def _or(first: Expression, second: Expression) -> Expression:
    """`either`, but `x{1,2} | x{3}` is `x{1,3}`."""
    if NOTHING in (first, second) or isinstance(first, Either):
        return either(first, second)
    if EMPTY in (first, second):
        body, low, high = _counted(second if first == EMPTY else first)
        return repeat(body, 0, high) if low <= 1 else either(first, second)
    (body, low, high), (other, next_low, next_high) = sorted(
        map(_counted, (first, second)), key=lambda one: one[1]
    )
    if body == other and high is not None and next_low == high + 1:
        return repeat(body, low, next_high)
    return either(first, second)
