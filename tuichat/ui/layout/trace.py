"""How the hidden work looks in the trace."""

import json
from collections.abc import Iterable, Iterator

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
    wrap,
    wrap_text,
)
from tuichat.ui.layout.tokens import distribution_rows, override_text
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


def trace_rows(block: Block, width: int, beside_chat: bool) -> list[Row]:
    """Beside the chat, which has a turn's error, the trace only marks where it arose."""
    match block:
        case PassageBlock(role):
            return _labelled(*_ROLES[role], _passage(block, width - _LABEL, beside_chat))
        case ToolBlock():
            return _labelled("tool", "tool", _call(block, width - _LABEL, beside_chat))
        case AsideBlock():
            line = fit(selectable(block, _aside(block)), width - _LABEL)
            inside = _unfolded(block, Fragment("┆ ", "muted"), width, beside_chat)
            return _labelled("aside", "muted", [line]) + inside
        case ForkBlock(start):
            label = "all" if start.kind == "parallel" else start.kind
            line = fork_row(block, width - _LABEL)
            return _labelled(label, "hole", [line]) + _unfolded(block, Fragment("  "), width, beside_chat)
        case BranchBlock(result=result):
            edge = Fragment("│ ", "faint")
            rows = _unfolded(block, edge, width, beside_chat)
            if block.is_open and result and result.error:
                rows += [(edge, *row) for row in note_rows(result.error, "error", width - 2)]
            return [branch_row(block, width), *rows]
        case Summary(end, is_explained):
            rows = []
            if end.status == "failed" and not is_explained:
                rows = _error_rows(end.error or "failed", beside_chat, width - _LABEL)
            return [*_labelled("", "", [*rows, *_summary(end, width - _LABEL)]), BLANK]
        case Note(text, "rule"):
            return [rule(text, width)]
        case Note(text, "print"):
            printed = shortened(text.removesuffix("\n"), _LONGEST_TEXT)
            return _labelled("print", "muted", wrap_text(printed, width - _LABEL))
        case Note(text, kind):
            return _labelled("", "", note_rows(text, kind, width - _LABEL))
    return []


def _unfolded(fold: Fold, edge: Fragment, width: int, beside_chat: bool) -> list[Row]:
    inner = fold.blocks if fold.is_open else []
    return [(edge, *row) for block in inner for row in trace_rows(block, width - 2, beside_chat)]


def _error_rows(error: str, is_in_sight: bool, width: int) -> list[Row]:
    return note_rows("the turn failed here" if is_in_sight else error, "error", width)


def _labelled(label: str, style: str, rows: list[Row]) -> list[Row]:
    return rows and hang([Fragment(label.ljust(_LABEL), style)], rows)


def _aside(aside: AsideBlock) -> list[Fragment]:
    if aside.is_open:
        return [Fragment("on an empty prompt" if aside.fresh else "its text leaves the prompt", "muted")]
    pieces: list[Fragment] = []
    for step in aside.steps():
        pieces.append(Fragment(" · " if pieces else "", "faint"))
        if isinstance(step, TracedHole):
            value = step.end.text if step.end else "…"
            pieces += [Fragment(f"{step.start.name}: ", "hole"), Fragment(value.strip())]
        elif isinstance(step, ToolBlock):
            pieces.append(Fragment(f"{step.start.name}()", "tool"))
        else:
            pieces.append(Fragment(step.start.kind, "hole"))
    return pieces or [Fragment("only fixed text", "muted")]


def _abridged(text: str, style: str) -> list[Fragment]:
    """A long text keeps its start, which says what it is, and its end, which leads into what follows."""
    head = "\n".join(text[:_HEAD].split("\n")[:3])
    tail = "\n".join(text[len(head) :][-_TAIL:].split("\n")[-2:])
    # Whole words, where it has any.
    head = head.rpartition(" ")[0] or head if len(head) == _HEAD else head
    tail = tail.partition(" ")[2] or tail if len(tail) == _TAIL else tail
    gap = f" ⋯ {len(text) - len(head) - len(tail):,} more characters ⋯ "
    return [Fragment(head, style), Fragment(gap, "accent"), Fragment(tail, style)]


def _passage(passage: PassageBlock, width: int, beside_chat: bool) -> list[Row]:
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
        pieces += (Fragment(text, style, part.start.hole) for text, style in _hole(part, passage.is_open))
        for reason in part.retries:
            below += note_rows(f"{part.start.name} was filled again: {reason}", "note", width)
        for override in part.end.overrides if part.end else ():
            below += note_rows(f"{part.start.name}: {override_text(override)}", "note", width)
        if part.end and part.end.error:
            below += _error_rows(part.end.error, beside_chat and part.is_fatal, width)
        if part.end and part.end.probabilities:
            below += distribution_rows(part.end.probabilities, width, most=5)
    return wrap(pieces, width) + below


def _hole(hole: TracedHole, is_open: bool) -> Iterator[tuple[str, str]]:
    yield f"⟦{hole.start.name}:", "hole strong handle"
    yield "" if hole.spans and hole.spans[0].text.startswith(" ") else " ", ""
    for span in hole.spans:
        text = f"‹thought: {span.text.strip()}› " if span.kind == "thought" else span.text
        is_whole = is_open or not (hole.end and is_long(span.text))
        yield from [(text, span.kind)] if is_whole else (piece[:2] for piece in _abridged(text, span.kind))
    if hole.end and hole.end.ending == "cut":
        yield " ✂ cut", "warning"
    if hole.end and hole.end.thought_cut:
        yield " ✂ thought cut", "warning"
    if hole.end and hole.end.overrides:
        yield " ⚠ overridden", "warning"
    if hole.end and hole.end.ending == "set":
        yield " ✎ set", "warning"
    yield "⟧" if hole.end else "…", "hole strong"


def _call(call: ToolBlock, width: int, beside_chat: bool) -> list[Row]:
    start, end = call.start, call.end
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in start.arguments.items())
    head = [
        Fragment(start.name, "tool strong handle", start.call),
        Fragment(f"({arguments})", "", start.call),
        Fragment(f" {_state(call)}", "muted", start.call),
    ]
    if not end:
        return wrap(head, width)
    if end.error:
        own = traceback_rows([frame for frame in end.traceback if frame.is_own][-_FRAMES:], width)
        return wrap(head, width) + own + _error_rows(end.error, beside_chat and call.is_fatal, width)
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
