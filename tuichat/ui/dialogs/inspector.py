"""Why the model wrote what it did in one hole."""

from collections.abc import Callable

from textual.widget import Widget

from tuichat.kernel.messages import Inspect, Inspected
from tuichat.language.generation import Token
from tuichat.ui.commands.copying import copy
from tuichat.ui.dialogs.base import Dialog
from tuichat.ui.layout import tokens as look
from tuichat.ui.layout.options import Odds, option_odds, option_rows
from tuichat.ui.layout.rows import Row, rule, spread, width_of, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import TracedHole
from tuichat.ui.widgets.blocks import Sheet
from tuichat.ui.widgets.lines import Caption

_SHARES = "shares among the tokens that begin an option, before temperature"


class InspectorDialog(Dialog):
    KEY_SCOPES = ("inspector", "trace", "view", "app")

    def __init__(
        self,
        session: Session,
        hole: TracedHole,
        set_hole: Callable[[TracedHole], None],
        go_to_line: Callable[[TracedHole], None],
    ) -> None:
        place = f", line {hole.start.line}" if hole.start.line else ""
        super().__init__(session, f"⟦{hole.start.name}⟧{place}")
        self.hole = hole
        self.found: Inspected | None = None
        self.prompt = self.long_part = Sheet(self._prompt_rows, id="prompt")
        self.value = Sheet(self._value_rows, id="tokens")
        self.odds: dict[str, Odds] = {}
        self.options = Sheet(self._option_rows, id="options")
        self.prompt.window.anchor = None
        self._set_hole, self._go_to_line = set_hole, go_to_line
        self._asked = False
        self.delegates = dict.fromkeys(("page_up", "page_down"), self.prompt)
        self.delegates |= dict.fromkeys(("line_up", "line_down"), self.options)

    def parts(self) -> list[Widget]:
        return [
            Caption(lambda width: look.fact_rows(self.hole, width)),
            Caption(lambda width: [rule("the prompt, exactly as the model got it", width)]),
            self.prompt,
            Caption(lambda width: [rule(_SHARES, width)] if self.odds else []),
            self.options,
            Caption(self._value_heading),
            self.value,
            Caption(self._odds_rows, id="odds"),
        ]

    def hints(self) -> list[Hint]:
        moves = [
            ("previous_token next_token", "token"),
            ("next_doubt", "next doubt"),
        ]
        return [
            *(moves if self.tokens else ()),
            ("set_hole", "set"),
            ("go_to_line", "line"),
            *([("line_down", "more options")] if len(self.odds) > self.options.size.height else ()),
            ("page_up", "prompt"),
            ("copy_prompt", "copy it"),
        ]

    def on_click(self) -> None:
        self.sync()

    @property
    def tokens(self) -> tuple[Token, ...]:
        return self.found.tokens if self.found else ()

    @property
    def index(self) -> int:
        return int(self.value.selected or 0)

    def sync(self) -> None:
        if self.hole.end and not self._asked:
            self._asked = True
            self.session.request(Inspect(self.hole.start.hole), Inspected)
        answer = self.session.latest(Inspected)
        if not self.found:
            self.found = answer if answer and answer.hole == self.hole.start.hole else None
            self.prompt.renew()
            self.value.renew([str(index) for index in range(len(self.tokens))])
            self.odds = option_odds(self.hole.start.options, self.tokens)
            self.options.renew()
            self.value.selected = str(look.decisive(self.tokens, self.hole))
            if self.tokens:
                self.call_after_refresh(self._settle)
        super().sync()

    def _settle(self) -> None:
        """Scrolling and the hints need the heights that the tokens and the options have been given."""
        self.value.select(self.value.selected)
        self.sync()

    def _prompt_rows(self, width: int) -> list[Row]:
        if self.found and self.found.prompt:
            return wrap_text(self.found.prompt, width, "prompt")
        return wrap_text("No prompt was kept for this hole." if self.found else "…", width, "muted")

    def _option_rows(self, width: int) -> list[Row]:
        # The text may be another word for its option, as "yes" is for true.
        taken = [share.options for token in self.tokens for share in token.shares if share.taken]
        text = self.hole.end.text if self.hole.end else ""
        value = taken[-1][0] if text and taken and len(taken[-1]) == 1 else text
        return option_rows(self.odds, value, width) if self.odds else []

    def _value_heading(self, width: int) -> list[Row]:
        if not self.tokens:
            return [rule("its value", width)]
        read_as = self.tokens[self.index].read_as
        title = f"token {self.index + 1} of {len(self.tokens)}" + f" · read as {read_as!r}" * (
            read_as is not None
        )
        heading = rule(title, width - 2 - width_of(look.LEGEND))
        return [spread(heading, look.LEGEND, width)]

    def _value_rows(self, width: int) -> list[Row]:
        if self.tokens:
            return look.token_rows(self.tokens, width)
        if self.hole.end and self.hole.end.probabilities:
            return look.distribution_rows(self.hole.end.probabilities, width)
        return wrap_text("".join(span.text for span in self.hole.spans), width)

    def _odds_rows(self, width: int) -> list[Row]:
        if not self.tokens:
            return []
        rows = look.alternative_rows(self.tokens[self.index], width)
        tallest = max(len(token.alternatives) for token in self.tokens) + 1  # so that nothing jumps
        rows += [()] * (tallest - len(rows))
        return [rule("the model's own odds, before mask and temperature", width), *rows]

    def action_previous_token(self) -> None:
        self.value.step(-1)

    def action_next_token(self) -> None:
        self.value.step(1)

    def action_first(self) -> None:
        self.value.select("0")

    def action_last(self) -> None:
        self.value.select(str(max(0, len(self.tokens) - 1)))

    def action_next_doubt(self) -> None:
        doubts = [index for index, token in enumerate(self.tokens) if look.doubted(token)]
        if doubts:
            self.value.select(str(next((index for index in doubts if index > self.index), doubts[0])))
        else:
            self.session.flash("The model doubted no token, and the mask overruled none.")

    def action_copy_prompt(self) -> None:
        copy(self.app, self.session, self.found.prompt if self.found else "", "the prompt")

    def action_set_hole(self) -> None:
        self.close()
        self._set_hole(self.hole)

    def action_go_to_line(self) -> None:
        self.close()
        self._go_to_line(self.hole)
