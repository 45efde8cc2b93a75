"""The three panes of the main screen, and which of them show. The one with the focus always does."""

from collections.abc import Sequence

from textual import events
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget

from tuichat.terminal import printable
from tuichat.ui.layout.rows import Fragment, Row
from tuichat.ui.state.session import Session
from tuichat.ui.widgets.blocks import BlockView
from tuichat.ui.widgets.lines import Lines
from tuichat.ui.widgets.painting import RenderCache

_SIDE_BY_SIDE = 120  # columns


def literal(text: str) -> Content:
    """For the places where Textual would read a `str` as markup."""
    return Content(" ".join(printable(text).split()))


def is_chat_shown(widget: Widget) -> bool:
    return widget.screen.query_one("#chat").display


class Pane(RenderCache, Vertical):
    """`stops` are the parts that Tab visits. The last takes the keys when the user comes to the pane."""

    def __init__(self, id: str, parts: Sequence[Widget], stops: Sequence[Widget]) -> None:
        super().__init__(*parts, id=id)
        self.stops = stops
        self.title = ""

    def sync(self) -> None:
        for part in self.children:
            if isinstance(part, Lines):
                part.sync()

    def entitle(self, title: str) -> None:
        if title != self.title:
            self.title, self.border_title = title, literal(title)


class Panes(Horizontal):
    BLANK = True

    def __init__(self, session: Session, script: Pane, chat: Pane, trace: Pane) -> None:
        super().__init__(script, chat, trace)
        self.session = session
        self.all = {"script": script, "chat": chat, "trace": trace}
        self.current = chat
        self.hidden: set[Pane] = set()
        self.zoomed = False
        self._focused: Widget | None = None

    @property
    def tabbed(self) -> bool:
        return self.zoomed or self.app.size.width < _SIDE_BY_SIDE

    def sync(self) -> None:
        self._follow_focus()
        if self.has_class("tabbed") != self.tabbed:
            self.toggle_class("tabbed")
        for pane in self.all.values():
            shown = pane is self.current or not (self.tabbed or pane in self.hidden)
            if pane.display != shown:
                pane.display = shown
            if pane.has_class("current") != (pane is self.current):
                pane.toggle_class("current")
            pane.sync()

    def _follow_focus(self) -> None:
        focused = self.screen.focused
        if focused is None or focused is self._focused:
            return
        self._focused = focused
        self.current = next(pane for pane in self.all.values() if pane in focused.ancestors)
        self.hidden.discard(self.current)
        if isinstance(focused, BlockView):
            focused.select_in_sight()

    def go(self, name: str) -> None:
        self.screen.set_focus(self.all[name].stops[-1], scroll_visible=False)

    def _step(self, by: int) -> None:
        stops = [stop for pane in self.all.values() if pane not in self.hidden for stop in pane.stops]
        here = self.screen.focused if self.screen.focused in stops else self.current.stops[-1]
        self.screen.set_focus(stops[(stops.index(here) + by) % len(stops)], scroll_visible=False)

    def action_go_script(self) -> None:
        self.go("script")

    def action_go_chat(self) -> None:
        self.go("chat")

    def action_go_trace(self) -> None:
        self.go("trace")

    def action_focus_next(self) -> None:
        self._step(1)

    def action_focus_previous(self) -> None:
        self._step(-1)

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed

    def action_hide(self) -> None:
        others = [
            name for name, pane in self.all.items() if pane is not self.current and pane not in self.hidden
        ]
        if not others:
            self.session.flash("This is the only pane left.")
            return
        key = self.session.keys.label(f"go_{self.current.id}")
        self.session.flash(f"{key} brings the {self.current.id} back.")
        self.hidden.add(self.current)
        self.go("chat" if "chat" in others else others[0])


class Tabs(Lines):
    def __init__(self, panes: Panes) -> None:
        super().__init__()
        self.panes = panes

    def draw(self, width: int, height: int) -> list[Row]:
        if not self.panes.tabbed:
            return []
        label = self.panes.session.keys.label
        row: list[Fragment] = []
        for name, pane in self.panes.all.items():
            style = "accent strong selected" if pane is self.panes.current else "tab"
            row += [Fragment(f" {label(f'go_{name}')} {pane.title} ", style, name), Fragment(" ")]
        return [tuple(row)]

    def on_click(self, click: events.Click) -> None:
        if name := self.target_at(click):
            self.panes.go(name)
