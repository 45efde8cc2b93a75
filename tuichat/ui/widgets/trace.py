"""The trace pane: everything that the user of the bot does not see."""

import json
from collections.abc import Sequence
from functools import partial

from textual import events

from tuichat.kernel.messages import CaseOpened, Opened, Pick, SetHole
from tuichat.language.events import Event, TurnStarted
from tuichat.ui.dialogs.inspector import InspectorDialog
from tuichat.ui.dialogs.picker import Picker, PickerItem, matching
from tuichat.ui.dialogs.text import ReaderDialog, TextDialog
from tuichat.ui.layout.rows import BLANK, Row, wrap_text
from tuichat.ui.layout.status import Hint
from tuichat.ui.layout.trace import Surroundings, trace_rows, traceback_rows
from tuichat.ui.state.session import Session
from tuichat.ui.state.timeline import Block, BranchBlock, Fold, ForkBlock, ToolBlock, TracedHole
from tuichat.ui.widgets.blocks import BlockView
from tuichat.ui.widgets.panes import Pane, is_chat_shown
from tuichat.ui.widgets.script import ScriptPane


class TraceView(BlockView, can_focus=True):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def look(self) -> Surroundings:
        model = self.session.status.model
        return Surroundings(is_chat_shown(self), model.name if model else None)

    def select_in_sight(self) -> None:
        """The wrong hole of an opened case stays selected."""
        hole = self.session.timeline.holes.get(self.selected or "")
        if not (hole and hole.problems):
            super().select_in_sight()

    def blocks(self) -> Sequence[Block]:
        return self.session.timeline.trace

    def lay_out(self, block: Block, width: int) -> list[Row]:
        return trace_rows(block, width, self.look())

    def hints(self) -> list[Hint]:
        target = self.current() or ""
        fold = self.session.timeline.fold_at(target)
        has_line = True
        if fold and fold.id == target:
            own = [("inspect", "fold" if fold.is_open else "open")]
            has_line = isinstance(fold, ForkBlock | BranchBlock)
        else:
            own = [("inspect", "inspect"), ("set_hole", "set its value")]
        return [
            ("previous next", "select"),
            *own,
            *([("pick", "pick as winner")] if _sample_around(fold) else ()),
            *([("go_to_line", "go to its line")] if has_line else ()),
            ("stop", "back"),
            ("zoom", "zoom"),
        ]


class TracePane(Pane):
    KEY_SCOPES = ("trace",)

    def __init__(self, session: Session, script: ScriptPane) -> None:
        self.session = session
        self.view = TraceView(session)
        super().__init__("trace", [self.view], stops=[self.view])
        self._script = script
        self.entitle("Trace")
        session.listeners.append(self._hear)

    def _hear(self, event: Event) -> None:
        if isinstance(event, Opened) or (isinstance(event, TurnStarted) and not self.view.highlighted()):
            self.view.window.anchor = None
        elif isinstance(event, CaseOpened) and event.hole:
            hole = self.session.timeline.blame(event.hole, event.problems)
            self.view.select(hole.start.hole if hole else None)

    def _selected(self) -> TracedHole | ToolBlock | Fold | None:
        target, timeline = self.view.current() or "", self.session.timeline
        selected = timeline.holes.get(target) or timeline.calls.get(target) or timeline.fold_at(target)
        if not selected:
            self.session.flash("There is no hole in the trace yet.")
        return selected

    def on_click(self, click: events.Click) -> None:
        if click.chain == 2:
            self.action_inspect()

    def action_inspect(self) -> None:
        if isinstance(selected := self._selected(), TracedHole):
            self._inspect(selected)
        elif isinstance(selected, Fold):
            self._fold(selected, not selected.is_open)
        elif selected:
            self.app.push_screen(
                ReaderDialog(self.session, selected.start.name, partial(_call_rows, selected))
            )

    def action_inspect_last(self) -> None:
        if hole := self.session.timeline.last_hole:
            self._inspect(hole)
        else:
            self.session.flash("There is no hole to inspect yet. Send a message first.")

    def action_set_hole(self) -> None:
        if isinstance(selected := self._selected(), TracedHole):
            self._set(selected)
        elif selected:
            self.session.flash("Only a hole's value can be set.")

    def action_go_to_line(self) -> None:
        if selected := self._selected():
            self._go_to_line(selected.fork if isinstance(selected, BranchBlock) else selected)

    def action_unfold(self) -> None:
        selected = self.view.current()
        if fold := self.session.timeline.fold_at(selected or ""):
            fold.fold(True)
            self.view.select(selected)

    def action_fold(self) -> None:
        fold = self.session.timeline.fold_at(self.view.current() or "")
        if fold := fold if fold is None or fold.is_open else fold.parent:
            self._fold(fold, False)

    def action_pick(self) -> None:
        sample = _sample_around(self.session.timeline.fold_at(self.view.current() or ""))
        if not sample:
            self.session.flash("Open a vote or a best, and select one of its samples first.")
        elif sample.result and sample.result.error:
            self.session.flash("That sample failed, so it cannot win.")
        else:
            self.session.send(Pick(sample.id))
            self.view.action_last()

    def _fold(self, fold: Fold, is_open: bool) -> None:
        fold.fold(is_open)
        self.view.select(fold.id)
        self.session.changed()

    def _inspect(self, hole: TracedHole) -> None:
        self.app.push_screen(InspectorDialog(self.session, hole, self._set, self._go_to_line))

    def _set(self, hole: TracedHole) -> None:
        def go_on(text: str) -> None:
            self.session.send(SetHole(hole.start.hole, text))
            self.view.action_last()

        value = hole.end.text if hole.end else ""
        if hole.start.options:
            items = [
                PickerItem(option, "", partial(go_on, option), "its value now" if option == value else "")
                for option in hole.start.options
            ]
            self.app.push_screen(
                Picker(self.session, f"Set {hole.start.name}", partial(matching, items), "Search")
            )
            return
        about = "\n".join([f"Shape: {hole.start.shape[:200]}", *hole.problems])
        about += "\nThe turn goes on from this value, on a new branch."
        if pin := self.session.keys.label("pin_last"):
            about += f" {pin} then pins it as a case."
        self.app.push_screen(TextDialog(self.session, f"Set {hole.start.name}", about, value, go_on))

    def _go_to_line(self, step: TracedHole | ToolBlock | Fold) -> None:
        raised = step.raised_in(self.session.bot.name) if isinstance(step, ToolBlock) else None
        line = step.start.line if isinstance(step, TracedHole | ToolBlock | ForkBlock) else None
        if line := (raised and self._script.line_of(raised)) or line:
            self._script.show_line(line)
        else:
            self.session.flash("That step has no line in the bot's own file.")


def _sample_around(fold: Fold | None) -> BranchBlock | None:
    """The nearest branch of a `vote` or a `best`, from `fold` outwards."""
    while fold and not (isinstance(fold, BranchBlock) and fold.fork.start.kind != "parallel"):
        fold = fold.parent
    return fold if isinstance(fold, BranchBlock) else None


def _call_rows(call: ToolBlock, width: int) -> list[Row]:
    rows = wrap_text(f"Arguments\n{_as_text(call.start.arguments)}", width)
    if not (end := call.end):
        return rows
    rows += [BLANK, *wrap_text(f"{'Failed' if end.error else 'Result'} after {end.seconds:.2f}s", width)]
    if end.error:
        return rows + traceback_rows(end.traceback, width) + wrap_text(end.error, width, "error")
    return rows + wrap_text(_as_text(end.result), width)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
