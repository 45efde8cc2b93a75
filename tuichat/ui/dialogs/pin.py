"""Asks what must hold of a turn that is being pinned as a case."""

from dataclasses import dataclass
from typing import Literal

from textual import events
from textual.widget import Widget

from tuichat.kernel.messages import OfferPin, Pin, PinOffered
from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.layout.cases import contents
from tuichat.ui.layout.rows import BLANK, Fragment, Row, hang, spread, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Caption, Lines

_SHORT = 40  # characters. A longer value is prose, which any edit of the prompt would change
_AROUND = 12  # rows of the screen that the list cannot have


@dataclass
class Expectation:
    kind: Literal["hole", "calls", "reply", "contains"]
    label: str
    value: str
    is_ticked: bool = False
    by_hand: bool = False


def expectations(offer: PinOffered) -> list[Expectation]:
    """Those set by hand are ticked. With none, the short values and the calls are, or else the reply."""
    holes = [
        Expectation("hole", name, value, by_hand=name in offer.by_hand) for name, value in offer.holes.items()
    ]
    calls = Expectation("calls", "calls", offer.calls or "no tool")
    reply = Expectation("reply", "the reply is", offer.reply, by_hand=offer.reply_by_hand)
    short = [hole for hole in holes if len(hole.value) <= _SHORT] + [calls] * bool(offer.calls)
    replies = [reply, Expectation("contains", "the reply contains", "")] if offer.reply.strip() else []
    for one in [one for one in (*holes, reply) if one.by_hand] or short or replies[:1]:
        one.is_ticked = True
    return [*holes, calls, *replies]


class Checklist(Lines):
    def __init__(self, dialog: "PinDialog") -> None:
        super().__init__()
        self.dialog = dialog

    def natural_height(self, width: int) -> int:
        return max(1, min(len(self.dialog.items()), self.app.size.height - _AROUND))

    def draw(self, width: int, height: int) -> list[Row]:
        items, selected = self.dialog.items(), self.dialog.index
        top = max(0, selected - height + 1)
        shown = enumerate(items[top : top + height], top)
        return [_row(item, str(index), index == selected, width) for index, item in shown]

    def on_click(self, click: events.Click) -> None:
        if target := self.target_at(click):
            self.dialog.index = int(target)
            self.dialog.action_tick()
            self.sync()


def _row(item: Expectation, target: str, selected: bool, width: int) -> Row:
    left = (
        Fragment(" ▸ " if selected else "   ", "accent", target),
        Fragment("[x] ", "success strong") if item.is_ticked else Fragment("[ ] ", "muted"),
        Fragment(item.label, "accent strong" if selected else "strong"),
        Fragment(f" {'= ' * (item.kind == 'hole')}{item.value or '…'}", "" if item.is_ticked else "muted"),
    )
    row = spread(left, [Fragment("  set by hand " if item.by_hand else " ", "muted")], width)
    return tuple(piece._replace(style=f"{piece.style} tab") for piece in row) if selected else row


class PinDialog(Dialog):
    KEY_SCOPES = ("pin", *Dialog.KEY_SCOPES)

    def __init__(self, session: Session, turn: str) -> None:
        super().__init__(session, "Pin this turn as a case")
        self.index = 0
        self._turn = turn
        self._items: list[Expectation] = []
        session.pin_offer = None
        session.send(OfferPin(turn))

    @property
    def _offer(self) -> PinOffered | None:
        offer = self.session.pin_offer
        return offer if offer and offer.turn == self._turn else None

    def items(self) -> list[Expectation]:
        if not self._items and self._offer:
            self._items = expectations(self._offer)
        return self._items

    def parts(self) -> list[Widget]:
        return [Caption(self._about_rows), Checklist(self)]

    def hints(self) -> list[Hint]:
        label = self.session.keys.label
        return [
            (label("previous") + label("next"), "select"),
            (label("tick"), "tick"),
            (label("send"), "pin"),
        ]

    def _about_rows(self, width: int) -> list[Row]:
        if not (offer := self._offer):
            return [(Fragment(" Waiting for the bot…", "muted"),)]
        saved = contents(offer.messages, offer.results)
        about = wrap_text(f"Saves {saved} in {offer.path}", width - 2, "muted")
        return hang([Fragment(" ")], [*about, BLANK, (Fragment("What must hold?"),)])

    def action_previous(self) -> None:
        self.index = max(self.index - 1, 0)

    def action_next(self) -> None:
        self.index = max(0, min(self.index + 1, len(self.items()) - 1))

    def action_tick(self) -> None:
        if not self._offer:
            return
        item, reply = self.items()[self.index], self._offer.reply
        if item.kind == "contains" and not item.is_ticked:
            about = "The words that the reply must contain:"
            self.app.push_screen(
                TextDialog(self.session, "The reply contains", about, item.value or reply, self._contain)
            )
        else:
            self._set(item, not item.is_ticked)

    def _contain(self, text: str) -> str | None:
        if not text.strip():
            return "Write some words, or close this box."
        item = self._items[self.index]
        item.value = text.strip()
        self._set(item, True)
        return None

    def _set(self, item: Expectation, is_ticked: bool) -> None:
        """A case has one test of the reply."""
        for other in self._items:
            if {item.kind, other.kind} == {"reply", "contains"}:
                other.is_ticked = False
        item.is_ticked = is_ticked

    def action_send(self) -> None:
        if not self._offer:
            return
        ticked = [item for item in self.items() if item.is_ticked]
        kinds = {item.kind: item.value for item in ticked}
        holes = tuple(item.label for item in ticked if item.kind == "hole")
        reply = {"contains": kinds["contains"]} if "contains" in kinds else "reply" in kinds
        self.close()
        self.session.send(Pin(self._turn, holes, reply, "calls" in kinds))
