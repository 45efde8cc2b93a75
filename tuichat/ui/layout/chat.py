"""How a turn looks in the chat."""

import os
from collections.abc import Iterator
from itertools import zip_longest

from tuichat.language.attachments import UserMessage, as_message
from tuichat.language.events import TurnEnded
from tuichat.ui.layout.markdown import MarkdownStream, literal_rows, markdown_rows
from tuichat.ui.layout.rows import BLANK, Fragment, Row, fit, hang, note_rows, shortened, wrap_text
from tuichat.ui.layout.status import model_label
from tuichat.ui.layout.thumbnail import thumbnail
from tuichat.ui.state.timeline import Authors, TurnBlock

_LABEL = 5
_SIDE_BY_SIDE = 90  # columns
_LONGEST_MESSAGE = 20_000  # characters shown
_CARET = Fragment("▌", "accent")


def turn_rows(turn: TurnBlock, width: int, stream: MarkdownStream, authors: Authors) -> list[Row]:
    start, inner = turn.start, width - _LABEL
    rows: list[Row] = []
    if start.carried_over:
        text = f"The script began again here, so its variables were reset. {start.carried_over}"
        rows += [*note_rows(text, "warning", width), BLANK]
    if start.message is not None:
        rows += [*_labelled("You", "user", _message(as_message(start.message), inner)), BLANK]
    if reply := _reply(turn, inner, stream, authors):
        rows += [*reply, BLANK]
    owner = Fragment("", target=start.turn)
    return [(owner, *row) for row in rows[:-1]] + rows[-1:]


def _labelled(label: str, style: str, rows: list[Row]) -> list[Row]:
    return hang([Fragment(label, f"{style} strong"), Fragment(" " * (_LABEL - len(label)))], rows)


def _message(message: UserMessage, width: int) -> list[Row]:
    rows, words = [], message.words
    for file in message.files:
        rows += wrap_text(f"@ {file.summary}", width, "accent")
        if file.images and "NO_COLOR" not in os.environ:
            rows += [row[:width] for row in thumbnail(file.images[0])]
    return rows + (literal_rows(shortened(words, _LONGEST_MESSAGE), width, "strong") if words else [])


def _reply(turn: TurnBlock, width: int, stream: MarkdownStream, authors: Authors) -> list[Row]:
    before = turn.start.previous_reply
    if turn.end and before == turn.reply:
        before = None
    beside = bool(before) and width >= _SIDE_BY_SIDE
    column = (width - 7) // 2 if beside else width
    now = _body(turn, column, stream) + list(_footnotes(turn, column, authors))
    if not now and turn.start.message is None:
        return []
    now = _labelled("Bot", "bot", now or [(Fragment("(no reply)", "muted"),)])
    if not before:
        return now
    was = [_faded(row) for row in markdown_rows(before, column)]
    if authors.differ and (model := authors.previous.get(turn.start.turn)):
        was += wrap_text(_by(model), column, "muted")
    was = _labelled("Was", "muted", was)
    if not beside:
        return [*was, BLANK, *now]
    return [(*fit(old, column + _LABEL + 2), *new) for old, new in zip_longest(was, now, fillvalue=BLANK)]


def _by(model: str) -> str:
    return f"by {model_label(model)}"


def _faded(row: Row) -> Row:
    return tuple(Fragment(piece.text, f"{piece.style} muted") for piece in row)


def _body(turn: TurnBlock, width: int, stream: MarkdownStream) -> list[Row]:
    if turn.end:
        return markdown_rows(turn.reply, width)
    if turn.start.message is None and not (turn.reply or turn.activity):
        return []
    rows = stream.rows(turn.reply, width)
    if turn.activity:
        return [*rows, (Fragment(f"{turn.activity}…", "muted"),)]
    return [*rows[:-1], (*(rows[-1] if rows else BLANK), _CARET)]


def _footnotes(turn: TurnBlock, width: int, authors: Authors) -> Iterator[Row]:
    start = turn.start
    if turn.end:
        yield from _ending(turn.end, width)
    facts = []
    if len(start.branches) > 1 and start.turn in start.branches and turn.targets:
        facts.append(f"‹ {start.branches.index(start.turn) + 1}/{len(start.branches)} ›")
    if turn.end and turn.reply and turn.end.model and authors.differ:
        facts.append(_by(turn.end.model))
    if turn.end and turn.reply and turn.reply == start.previous_reply:
        model = authors.previous.get(start.turn)
        facts.append(f"the same as {_by(model) if model and model != turn.end.model else 'before'}")
    if facts:
        yield from wrap_text("  ".join(facts), width, "muted")


def _ending(end: TurnEnded, width: int) -> Iterator[Row]:
    if end.status == "stopped":
        yield from wrap_text(f"■ stopped: {end.error}" if end.error else "■ stopped", width, "warning")
    if end.status == "failed":
        error = end.error or "no reason given"
        place = f" at line {end.line}" if end.line and f", line {end.line}: " not in error else ""
        yield from note_rows(f"failed{place}: {error}", "error", width)
    for cut in end.cuts:
        yield from wrap_text(f"✂ {cut} was cut short by the token limit", width, "warning")
    if end.ended:
        yield from wrap_text("■ the bot has ended this conversation", width, "muted")
