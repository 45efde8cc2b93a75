"""Asks what must hold of a turn that is being pinned as a case."""

from dataclasses import dataclass
from typing import Literal

from textual.widget import Widget

from tuichat.kernel.messages import OfferPin, PinOffered, PinTurn
from tuichat.ui.dialogs.listing import ListDialog
from tuichat.ui.dialogs.text import TextDialog
from tuichat.ui.layout.rows import BLANK, Fragment, Row, spread, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.lines import Caption

_SHORT = 40  # characters. A longer value is prose, which any edit of the prompt would change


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


class PinDialog(ListDialog[Expectation]):
    KEY_SCOPES = ("pin", *ListDialog.KEY_SCOPES)
    empty = "Waiting for the bot…"

    def __init__(self, session: Session, turn: str) -> None:
        super().__init__(session, "Pin this turn as a case")
        self._turn = turn
        self._offer: PinOffered | None = None
        self._items: list[Expectation] = []
        session.request(OfferPin(turn), PinOffered)

    def items(self) -> list[Expectation]:
        if not self._offer and (offer := self.session.latest(PinOffered)) and offer.turn == self._turn:
            self._offer, self._items = offer, expectations(offer)
        return self._items

    def item_rows(self, item: Expectation, style: str, width: int) -> list[Row]:
        left = (
            Fragment("[x] ", "success strong") if item.is_ticked else Fragment("[ ] ", "muted"),
            Fragment(item.label, style or "strong"),
            Fragment(
                f" {'= ' * (item.kind == 'hole')}{item.value or '…'}", "" if item.is_ticked else "muted"
            ),
        )
        return [spread(left, [Fragment("  set by hand " if item.by_hand else " ", "muted")], width)]

    def parts(self) -> list[Widget]:
        return [Caption(self._about_rows), self.listing]

    def hints(self) -> list[Hint]:
        return [("previous next", "select"), ("tick", "tick"), ("send", "pin")]

    def _about_rows(self, width: int) -> list[Row]:
        if not (self.items() and self._offer):
            return []
        return [*wrap_text(self._offer.about, width, "muted"), BLANK, (Fragment("What must hold?"),)]

    def clicked(self, times: int) -> None:
        self.action_tick()
        self.sync()

    def action_tick(self) -> None:
        if not ((item := self.current()) and self._offer):
            return
        if item.kind == "contains" and not item.is_ticked:
            about, words = "The words that the reply must contain:", item.value or self._offer.reply
            self.app.push_screen(TextDialog(self.session, "The reply contains", about, words, self._contain))
        else:
            self._set(item, not item.is_ticked)

    def _contain(self, text: str) -> str | None:
        if not text.strip():
            return "Write some words, or close this box."
        item = self._items[self.position()]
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
        if not self.items():
            return
        ticked = [item for item in self.items() if item.is_ticked]
        kinds = {item.kind: item.value for item in ticked}
        holes = tuple(item.label for item in ticked if item.kind == "hole")
        reply = {"contains": kinds["contains"]} if "contains" in kinds else "reply" in kinds
        self.close()
        self.session.send(PinTurn(self._turn, holes, reply, "calls" in kinds))
