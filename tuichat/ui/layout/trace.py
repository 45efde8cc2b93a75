"""How the hidden work looks in the trace."""

import json
from collections.abc import Iterator

from tuichat.language.events import TurnEnded
from tuichat.ui.layout.forks import branch_row, fork_row
from tuichat.ui.layout.notes import note_rows
from tuichat.ui.layout.rows import BLANK, Fragment, Row, hang, rule, shortened, wrap, wrap_text
from tuichat.ui.layout.tokens import distribution_rows, override_text
from tuichat.ui.state.timeline import (
    Block,
    BranchBlock,
    Fold,
    ForkBlock,
    Note,
    PassageBlock,
    Summary,
    ToolBlock,
    TracedHole,
)

_LABEL = 7
_ROLES = {
    "system": ("system", "system"),
    "user": ("user", "user"),
    "assistant": ("asst", "bot"),
    "result": ("result", "tool"),
}
_LONGEST_TEXT = 4000  # characters shown; the inspector has the whole prompt
_LONGEST_VALUE = 200


def trace_rows(block: Block, width: int) -> list[Row]:
    match block:
        case PassageBlock(role, depth):
            label, style = _ROLES[role]
            return _labelled(label, style, depth, _passage(block, width - _LABEL - 2 * depth))
        case ToolBlock(depth=depth):
            return _labelled("tool", "tool", depth, _call(block, width - _LABEL - 2 * depth))
        case ForkBlock(start, depth):
            line = fork_row(block, width - _LABEL - 2 * depth)
            label = "all" if start.kind == "parallel" else start.kind
            return _labelled(label, "hole", depth, [line]) + _unfolded(block, Fragment("  "), width)
        case BranchBlock(result=result):
            edge = Fragment("│ ", "faint")
            rows = _unfolded(block, edge, width)
            if block.is_open and result and result.error:
                rows += [(edge, *row) for row in note_rows(result.error, "error", width - 2)]
            return [branch_row(block, width), *rows]
        case Summary(end):
            return [*_labelled("", "", 0, list(_summary(end, width - _LABEL))), BLANK]
        case Note(text, "rule"):
            return [rule(text, width)]
        case Note(text, "print"):
            printed = shortened(text.removesuffix("\n"), _LONGEST_TEXT)
            return _labelled("print", "muted", 0, wrap_text(printed, width - _LABEL))
        case Note(text, kind):
            return _labelled("", "", 0, note_rows(text, kind, width - _LABEL))
    return []


def _unfolded(fold: Fold, edge: Fragment, width: int) -> list[Row]:
    inner = fold.blocks if fold.is_open else []
    return [(edge, *row) for block in inner for row in trace_rows(block, width - 2)]


def _labelled(label: str, style: str, depth: int, rows: list[Row]) -> list[Row]:
    edge = Fragment("┆ " * depth, "muted")
    return rows and hang([Fragment(label.ljust(_LABEL), style), edge], rows, [Fragment(" " * _LABEL), edge])


def _passage(passage: PassageBlock, width: int) -> list[Row]:
    pieces: list[Fragment] = []
    below: list[Row] = []
    for part in passage.parts:
        if isinstance(part, str):
            pieces.append(Fragment(shortened(part, _LONGEST_TEXT), "prompt"))
            continue
        pieces += (Fragment(text, style, part.start.hole) for text, style in _hole(part))
        for reason in part.retries:
            below += note_rows(f"{part.start.name} was filled again: {reason}", "note", width)
        for override in part.end.overrides if part.end else ():
            below += note_rows(f"{part.start.name}: {override_text(override)}", "note", width)
        if part.end and part.end.error:
            below += note_rows(part.end.error, "error", width)
        if part.end and part.end.probabilities:
            below += distribution_rows(part.end.probabilities, width, most=5)
    return wrap(pieces, width) + below


def _hole(hole: TracedHole) -> Iterator[tuple[str, str]]:
    yield f"⟦{hole.start.name}:", "hole strong handle"
    yield "" if hole.spans and hole.spans[0].text.startswith(" ") else " ", ""
    for span in hole.spans:
        yield (f"‹thought: {span.text.strip()}› " if span.kind == "thought" else span.text), span.kind
    if hole.end and hole.end.ending == "cut":
        yield " ✂ cut", "warning"
    if hole.end and hole.end.thought_cut:
        yield " ✂ thought cut", "warning"
    if hole.end and hole.end.overrides:
        yield " ⚠ overridden", "warning"
    if hole.end and hole.end.ending == "set":
        yield " ✎ set", "warning"
    yield "⟧" if hole.end else "…", "hole strong"


def _call(call: ToolBlock, width: int) -> list[Row]:
    start, end = call.start, call.end
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in start.arguments.items())
    head = [
        Fragment(start.name, "tool strong handle", start.call),
        Fragment(f"({arguments})", "", start.call),
        Fragment(
            " …" if not end else " not run" if end.withheld else f" {end.seconds:.1f}s", "muted", start.call
        ),
    ]
    if not end:
        return wrap(head, width)
    if end.error:
        return wrap(head, width) + note_rows(end.error, "error", width)
    return wrap(head, width) + hang(
        [Fragment("→ ", "tool")], wrap_text(_brief(end.result), width - 2, "muted")
    )


def _brief(value: object) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)


def _summary(end: TurnEnded, width: int) -> Iterator[Row]:
    if end.status == "failed":
        yield from note_rows(end.error or "failed", "error", width)
    if end.status == "stopped":
        yield from wrap_text("■ stopped", width, "warning")
    if end.generated_tokens:
        costs = (
            f"prompt {end.prompt_tokens:,} · read {end.evaluated_tokens:,} · wrote {end.generated_tokens:,}"
        )
        yield from wrap_text(f"{costs} · {end.seconds:.1f}s", width, "muted")
