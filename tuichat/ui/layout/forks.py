"""The lines that stand for a `parallel`, a `vote` or a `best`, and for each of its branches."""

from collections.abc import Iterator

from tuichat.language.events import BranchResult, ForkEnded
from tuichat.ui.layout.rows import Fragment, Row, fit, spread, width_of
from tuichat.ui.state.timeline import BranchBlock, Fold, ForkBlock

_SHORTEST_VALUE = 10  # cells, where many share a line


def fork_row(fork: ForkBlock, width: int) -> Row:
    """The values with their shares, the winner's first."""
    if not fork.end:
        return fit(selectable(fork, [Fragment(f"{fork.ended} of {fork.start.count} done…", "muted")]), width)
    entries = list(_entries(fork.end))
    room = max(_SHORTEST_VALUE, width // max(1, len(entries)) - 10)
    pieces: list[Fragment] = []
    for value, remark in entries:
        pieces.append(Fragment(" · " if pieces else "", "faint"))
        pieces += [*fit([value], min(room, width_of([value]))), Fragment(remark, "muted")]
    return fit(selectable(fork, pieces), width)


def _entries(end: ForkEnded) -> Iterator[tuple[Fragment, str]]:
    counted = [(index, one) for index, one in enumerate(end.results) if one.counted and one.value is not None]
    counted.sort(key=lambda entry: (entry[0] != end.winner, -(entry[1].share or 0)))
    groups: set[int] = set()
    for index, result in counted:
        if (group := index if result.group is None else result.group) in groups:
            continue
        groups.add(group)
        if index == end.winner:
            yield Fragment(f"{'✎' if end.picked else '✓'} {result.value}", "success strong"), _measure(result)
        else:
            yield Fragment(result.value or ""), _measure(result)
    if failed := sum(result.error is not None for result in end.results):
        yield Fragment(f"{failed} failed", "error"), ""
    if rest := len(end.results) - len(counted) - failed:
        yield Fragment(f"{rest} unused", "muted"), ""


def branch_row(branch: BranchBlock, width: int) -> Row:
    result, end = branch.result, branch.fork.end
    remark = ""
    if result is None:
        value = Fragment("…", "muted")
    elif result.error is not None:
        value = Fragment(f"✗ {result.error}", "error")
    elif result.value is None:
        value = Fragment("stopped", "muted")
    elif end and end.winner == branch.index:
        value = Fragment(result.value, "success strong")
        remark = f"{_measure(result)} {'✎ picked' if end.picked else '✓ won'}"
    else:
        value, remark = Fragment(result.value), _measure(result) if result.counted or not end else " unused"
    left = selectable(branch, [value], f" #{branch.index + 1}:")
    return spread(left, [Fragment(remark, "muted", branch.id)], min(width, width_of(left) + len(remark)))


def _measure(result: BranchResult) -> str:
    return (
        f" {result.share:.0%}" if result.share is not None else f" ({result.score})" if result.score else ""
    )


def selectable(fold: Fold, pieces: list[Fragment], name: str = "") -> list[Fragment]:
    return [piece._replace(target=fold.id) for piece in (handle(fold, name), Fragment(" "), *pieces)]


def handle(fold: Fold, name: str = "") -> Fragment:
    return Fragment(f"{'▾' if fold.is_open else '▸'}{name}", "hole strong handle", fold.id)
