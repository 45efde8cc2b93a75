"""What the inspector shows of a hole: its facts, its tokens and their odds."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from tuichat.language.generation import Alternative, Override, Token
from tuichat.ui.layout.rows import Fragment, Row, bar, fit, hang, note_rows, shortened, wrap, wrap_text
from tuichat.ui.layout.status import model_label
from tuichat.ui.state.timeline import TracedHole

_ENDINGS = {
    "model": "the model ended it",
    "stop": "a stop phrase ended it",
    "shape": "the shape allowed nothing more",
    "cut": "the token limit cut it short",
    "scored": "the likeliest option was taken",
    "set": "set by hand",
    None: "without a value",
}
SET_BY_A_CASE = ("given", "expected")  # as `enforced_by`
_SURE, _LIKELY = 0.7, 0.3
LEGEND: Row = (
    Fragment("70%+", "sure"),
    Fragment("  "),
    Fragment("30%+", "likely"),
    Fragment("  "),
    Fragment("less", "unlikely"),
    Fragment("  "),
    Fragment("forced", "forced"),
)


def fact_rows(hole: TracedHole, width: int) -> list[Row]:
    start, end = hole.start, hole.end
    facts = [_ENDINGS[end.ending], f"{end.seconds:.2f}s"] if end else ["still being written"]
    if end and end.enforced_by in SET_BY_A_CASE:
        facts = [f"set to the value that the case has as {end.enforced_by}"]
    elif end and end.enforced_by:
        facts.append(f"enforced by {end.enforced_by}")
    if end and end.model:
        facts.append(f"by {model_label(end.model)}")
    if hole.retries:
        facts.append(f"filled {len(hole.retries) + 1} times")
    shape = wrap_text(shortened(start.shape, 2 * width - 50), width - 7, "code")
    rows = hang([Fragment("shape  ", "muted")], shape)
    rows += hang([Fragment("ended  ", "muted")], wrap_text(" · ".join(facts), width - 7))
    error = (end and end.error) or shortened("; ".join(hole.problems), 2 * width - 40)
    return rows + (note_rows(error, "error", width) if error else [])


def override_text(override: Override) -> str:
    wanted = repr(override.wanted) if override.wanted else "to end"
    place = f"after {override.after!r}" if override.after else "at the start"
    if override.kept is None:
        return f"the model wanted {wanted} {place}"
    kept = f"{override.kept:.1%}" if override.kept >= 0.001 else "under 0.1%"
    return f"the model wanted {wanted} {place}; the mask kept {kept}"


def doubted(token: Token) -> bool:
    """The model was unsure, or it wanted something that the mask forbade."""
    unsure = token.probability is not None and token.probability < _LIKELY
    return unsure or any(best.forbidden for best in token.alternatives[:1])


def decisive(tokens: Sequence[Token], hole: TracedHole) -> int:
    """The index of the token at which the most odds went to other options, or else of the least likely."""
    odds = {at: share.probability for at, one in enumerate(tokens) for share in one.shares if share.taken}
    if min(odds.values(), default=1) == 1:
        # The model seldom wants to end its message just where a value ends, which says little.
        own = tokens[:-1] if hole.end and hole.end.ending == "model" else tokens
        odds = {at: one.probability for at, one in enumerate(own) if one.probability is not None}
    return min(odds, key=odds.__getitem__, default=0)


def token_rows(tokens: Sequence[Token], width: int) -> list[Row]:
    """Each token's target is its index."""
    pieces = []
    for index, token in enumerate(tokens):
        shade = " stripe" if index % 2 else ""
        text = "↵\n".join(map(_escaped, token.text.split("\n"))) or "∅"
        pieces.append(Fragment(text, f"{_style(token)}{shade} handle", str(index)))
        if token.read_as is not None:
            pieces.append(Fragment(f" → {_escaped(token.read_as) or 'nothing'} ", "muted", str(index)))
    return wrap(pieces, width)


def _style(token: Token) -> str:
    if token.forced or token.probability is None:
        return "forced" if token.forced else "muted"
    return "sure" if token.probability >= _SURE else "likely" if token.probability >= _LIKELY else "unlikely"


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def alternative_rows(token: Token, width: int) -> list[Row]:
    options = list(token.alternatives)
    if token.probability is not None and all(option.text != token.text for option in options):
        options.append(Alternative(token.text, token.probability, forbidden=False))
    if not options:
        why = (
            "The shape allowed only this, so the model was not asked."
            if token.forced
            else "No odds were kept."
        )
        return wrap([Fragment(f"{token.text!r}  ", "strong"), Fragment(why, "muted")], width)
    column = min(24, max(cell_len(repr(option.text)) for option in options))
    rows = []
    for option in options:
        taken = option.text == token.text and not option.forbidden
        verdict = Fragment(" ✗ forbidden", "error") if option.forbidden else Fragment("")
        if taken:
            verdict = Fragment(" ✓ forced" if token.forced else " ✓ taken", "success")
        style = "error" if option.forbidden else "success" if taken else "muted"
        rows.append((*_odds(repr(option.text), option.probability, column, width - 12, style), verdict))
    return rows


def distribution_rows(odds: Mapping[str, float], width: int, most: int | None = None) -> list[Row]:
    ranked = sorted(odds.items(), key=lambda option: -option[1])
    shown = ranked[:most]
    column = min(width // 3, max(cell_len(option) for option, _ in shown))
    rows = [
        _odds(option, share, column, width, "muted" if rank else "success")
        for rank, (option, share) in enumerate(shown)
    ]
    return rows + ([(Fragment(f"and {len(ranked) - len(shown)} more", "muted"),)] if shown != ranked else [])


def _odds(label: str, share: float, column: int, width: int, style: str) -> Row:
    length = max(4, min(40, width - column - 8))
    return (
        *fit([Fragment(label)], column),
        Fragment(" "),
        *bar(share, length, style),
        Fragment(f" {share:6.1%}"),
    )
