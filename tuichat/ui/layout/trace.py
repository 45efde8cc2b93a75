"""How the hidden work looks in the trace."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tuichat.language.events import Frame, TurnEnded
from tuichat.ui.layout.forks import branch_row, fork_row, handle, selectable
from tuichat.ui.layout.rows import (
    BLANK,
    Fragment,
    Row,
    fit,
    hang,
    note_rows,
    rule,
    shortened,
    width_of,
    wrap,
    wrap_text,
)
from tuichat.ui.layout.status import model_label
from tuichat.ui.layout.tokens import SET_BY_A_CASE, distribution_rows, override_text
from tuichat.ui.state.timeline import (
    AsideBlock,
    Block,
    BranchBlock,
    Fold,
    ForkBlock,
    Note,
    PassageBlock,
    Summary,
    ToolBlock,
    TracedHole,
    VariablesBlock,
    is_long,
)

_LABEL = 7
_ROLES = {
    "system": ("system", "system"),
    "user": ("user", "user"),
    "assistant": ("asst", "bot"),
    "result": ("result", "tool"),
}
_LONGEST_TEXT = 20_000  # characters shown; the inspector has the whole prompt
_LONGEST_VALUE = 200
_HEAD, _TAIL = 120, 60  # characters that a folded text keeps
_FRAMES = 3
_SHORTEST_VARIABLE = 15  # cells, where many share a line
_FOLDED_ROWS, _FOLDED_VALUE = 4, 80


class Surroundings(NamedTuple):
    """What the rest of the screen shows, which the trace need not say again."""

    has_chat: bool  # and with it a turn's error, so that the trace only marks where that arose
    model: str | None  # the chat's, in the status line


def trace_rows(block: Block, width: int, around: Surroundings) -> list[Row]:
    match block:
        case PassageBlock(role):
            return _labelled(*_ROLES[role], _passage(block, width - _LABEL, around))
        case ToolBlock():
            return _labelled("tool", "tool", _call(block, width - _LABEL, around))
        case AsideBlock():
            inside = _unfolded(block, Fragment("┆ ", "muted"), width, around)
            return _labelled("aside", "muted", _folded(block, _aside(block, around), width - _LABEL)) + inside
        case VariablesBlock():
            return _labelled("vars", "muted", _variables(block, width - _LABEL))
        case ForkBlock(start):
            label = "all" if start.kind == "parallel" else start.kind
            line = fork_row(block, width - _LABEL)
            return _labelled(label, "hole", [line]) + _unfolded(block, Fragment("  "), width, around)
        case BranchBlock(result=result):
            edge = Fragment("│ ", "faint")
            rows = _unfolded(block, edge, width, around)
            if block.is_open and result and result.error:
                rows += [(edge, *row) for row in note_rows(result.error, "error", width - 2)]
            return [branch_row(block, width), *rows]
        case Summary(end, is_explained):
            rows = []
            if end.status == "failed" and not is_explained:
                rows = _error_rows(end.error or "failed", around.has_chat, width - _LABEL)
            return [*_labelled("", "", [*rows, *_summary(end, width - _LABEL)]), BLANK]
        case Note(text, "rule"):
            return [rule(text, width)]
        case Note(text, "print"):
            printed = shortened(text.removesuffix("\n"), _LONGEST_TEXT)
            return _labelled("print", "muted", wrap_text(printed, width - _LABEL))
        case Note(text, kind):
            return _labelled("", "", note_rows(text, kind, width - _LABEL))
    return []


def _unfolded(fold: Fold, edge: Fragment, width: int, around: Surroundings) -> list[Row]:
    inner = fold.blocks if fold.is_open else []
    return [(edge, *row) for block in inner for row in trace_rows(block, width - 2, around)]


def _error_rows(error: str, is_in_sight: bool, width: int) -> list[Row]:
    return note_rows("the turn failed here" if is_in_sight else error, "error", width)


def _labelled(label: str, style: str, rows: list[Row]) -> list[Row]:
    return rows and hang([Fragment(label.ljust(_LABEL), style)], rows)


def _folded(fold: Fold, pieces: list[Fragment], width: int) -> list[Row]:
    """What a fold shows of itself while it is closed: a few rows at most."""
    sign, space, *own = selectable(fold, pieces)
    rows = wrap(own, width - 2)
    if len(rows) > _FOLDED_ROWS:
        rows[_FOLDED_ROWS - 1 :] = [
            fit([piece for row in rows[_FOLDED_ROWS - 1 :] for piece in row], width - 2)
        ]
    return hang([sign, space], rows)


def _listed(entries: Iterable[list[Fragment]]) -> list[Fragment]:
    return [piece for entry in entries for piece in (Fragment(" · ", "faint"), *entry)][1:]


def _aside(aside: AsideBlock, around: Surroundings) -> list[Fragment]:
    """The values of its holes come first, and a long one leaves room for the others."""
    if aside.is_open:
        return [Fragment("on an empty prompt" if aside.fresh else "its text leaves the prompt", "muted")]
    values, others = [], []
    for step in aside.steps():
        if isinstance(step, TracedHole):
            value = " ".join(step.end.text.split()) if step.end else "…"
            cut = value if len(value) <= _FOLDED_VALUE else value[:_FOLDED_VALUE] + "…"
            values.append(
                [
                    Fragment(f"{step.start.name}: ", "hole"),
                    Fragment(cut),
                    Fragment(_filler(step, around), "muted"),
                ]
            )
        elif isinstance(step, ToolBlock):
            others.append([Fragment(f"{step.start.name}()", "tool")])
        else:
            others.append([Fragment(step.start.kind, "hole")])
    return _listed(values + others) or [Fragment("only fixed text", "muted")]


def _variables(block: VariablesBlock, width: int) -> list[Row]:
    if not block.is_open:
        own = [
            (Fragment(f"{one.name} = ", "accent"), Fragment(one.text))
            for one in block.variables
            if one.changed
        ]
        fitting = (
            most for most in range(width) if sum(min(most, width_of(one)) + 3 for one in own) <= width + 1
        )
        room = max([_SHORTEST_VARIABLE, *fitting])  # the longest ones are cut alike
        changed = [list(fit(entry, min(room, width_of(entry)))) for entry in own]
        return [fit(selectable(block, _listed(changed) or [Fragment("none changed", "muted")]), width)]
    rows = [tuple(selectable(block, [Fragment("as they were after this turn", "muted")]))]
    has_several = len({one.function for one in block.variables}) > 1
    for one in block.variables:
        name = Fragment(
            f"{one.function}: " * has_several + f"{one.name} = ",
            "accent" if one.changed else "muted",
            block.id,
        )
        first, *more = wrap([name, Fragment(one.text, "" if one.changed else "muted", block.id)], width - 2)
        rows += [first, *((Fragment("  "), *row) for row in more)]
    return rows


def _abridged(text: str, style: str) -> list[Fragment]:
    """A long text keeps its start, which says what it is, and its end, which leads into what follows."""
    head = "\n".join(text[:_HEAD].split("\n")[:3])
    tail = "\n".join(text[len(head) :][-_TAIL:].split("\n")[-2:])
    # A word that was split goes, unless it is long, as in a script without spaces.
    head = re.sub(r" \S{0,20}\Z", "", head) if len(head) == _HEAD else head
    tail = re.sub(r"\A\S{0,20} ", "", tail) if len(tail) == _TAIL else tail
    gap = f" ⋯ {len(text) - len(head) - len(tail):,} more characters ⋯ "
    return [Fragment(head, style), Fragment(gap, "accent"), Fragment(tail, style)]


def _passage(passage: PassageBlock, width: int, around: Surroundings) -> list[Row]:
    pieces = [handle(passage), Fragment(" ")] if passage.can_fold else []
    below: list[Row] = []
    for part in passage.parts:
        if isinstance(part, str):
            is_whole = passage.is_open or not is_long(part)
            pieces += (
                [Fragment(shortened(part, _LONGEST_TEXT), "prompt")]
                if is_whole
                else _abridged(part, "prompt")
            )
            continue
        pieces += (
            Fragment(text, style, part.start.hole) for text, style in _hole(part, passage.is_open, around)
        )
        for problem in part.problems:
            below += note_rows(problem, "error", width)
        for reason in part.retries:
            below += note_rows(f"{part.start.name} was filled again: {reason}", "note", width)
        for override in part.end.overrides if part.end else ():
            below += note_rows(f"{part.start.name}: {override_text(override)}", "note", width)
        if part.end and part.end.error:
            below += _error_rows(part.end.error, around.has_chat and part.is_fatal, width)
        if part.end and part.end.probabilities:
            below += distribution_rows(part.end.probabilities, width, most=5)
    return wrap(pieces, width) + below


def _filler(hole: TracedHole, around: Surroundings) -> str:
    """Names its model, unless that is the chat's."""
    model = hole.end.model if hole.end and around.model else ""
    return f" by {model_label(model)}" if model not in ("", around.model) else ""


def _hole(hole: TracedHole, is_open: bool, around: Surroundings) -> Iterator[tuple[str, str]]:
    yield f"⟦{hole.start.name}:", "hole strong handle"
    yield "" if hole.spans and hole.spans[0].text.startswith(" ") else " ", ""
    for span in hole.spans:
        is_aside = span.kind in ("thought", "said")
        text, style = (
            (f"‹{span.kind}: {span.text.strip()}› ", "thought") if is_aside else (span.text, span.kind)
        )
        is_whole = is_open or not (hole.end and is_long(span.text))
        yield from [(text, style)] if is_whole else (piece[:2] for piece in _abridged(text, style))
    if hole.end and hole.end.format:
        yield f" {hole.end.format} format" + f", {hole.end.further} more" * bool(hole.end.further), "muted"
    if hole.end and hole.end.ending == "cut":
        yield " ✂ cut", "warning"
    if hole.end and hole.end.thought_cut:
        yield " ✂ thought cut", "warning"
    if hole.end and hole.end.overrides:
        yield " ⚠ overridden", "warning"
    if hole.end and hole.end.ending == "set":
        yield (f" {by}", "muted") if (by := hole.end.enforced_by) in SET_BY_A_CASE else (" ✎ set", "warning")
    yield _filler(hole, around), "muted"
    yield "⟧" if hole.end else "…", "hole strong"


def _call(call: ToolBlock, width: int, around: Surroundings) -> list[Row]:
    start, end = call.start, call.end
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in start.arguments.items())
    head = [
        Fragment(start.name, "tool strong handle", start.call),
        Fragment(f"({arguments})", "", start.call),
        Fragment(f" {_state(call)}", "muted", start.call),
    ]
    if not end or call.is_in_prompt:
        return wrap(head, width)
    if end.error:
        own = traceback_rows([frame for frame in end.traceback if frame.is_own][-_FRAMES:], width)
        return wrap(head, width) + own + _error_rows(end.error, around.has_chat and call.is_fatal, width)
    return wrap(head, width) + hang(
        [Fragment("→ ", "tool")], wrap_text(_brief(end.result), width - 2, "muted")
    )


def traceback_rows(frames: Iterable[Frame], width: int) -> list[Row]:
    rows: list[Row] = []
    for frame in frames:
        rows += wrap_text(f"{frame.file}, line {frame.line}, in {frame.function}", width, "muted")
        rows += hang([Fragment("  ")], wrap_text(frame.code, width - 2)) if frame.code else []
    return rows


def _state(call: ToolBlock) -> str:
    if not call.end:
        return "waits for approval" if call.is_waiting else "…"
    return "not run" if call.end.withheld else f"{call.end.seconds:.1f}s"


def _brief(value: object) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)


def _summary(end: TurnEnded, width: int) -> Iterator[Row]:
    if end.status == "stopped":
        yield from wrap_text("■ stopped", width, "warning")
    if end.generated_tokens:
        work = f", processed {end.evaluated_tokens:,}" if end.evaluated_tokens else ""
        tokens = "1 token" if end.generated_tokens == 1 else f"{end.generated_tokens:,} tokens"
        yield from wrap_text(f"{end.seconds:.1f}s: wrote {tokens}{work}", width, "muted")
