"""Turns the names of inks into the styles that the stylesheet gives them."""

from rich.style import Style
from textual.color import Color
from textual.widget import Widget

_NAMES = """
    muted faint accent key strong emphasis strike heading link code block stripe selected tab
    success warning error user bot system tool prompt hole sampled forced thought sure likely unlikely
    keyword string comment number function type
"""


class Inks(Widget):
    """Never shown. One widget holds every ink, as each costs a pass over the stylesheet."""

    COMPONENT_CLASSES = {f"ink--{name}" for name in _NAMES.split()}

    def style(self, ink: str, color: Color, background: Color) -> Style:
        """Lays each named ink over the one before, beginning from these colours."""
        style = Style()
        for name in ink.split():
            if f"ink--{name}" in self.COMPONENT_CLASSES:
                rules = self.get_component_styles(f"ink--{name}")
                if rules.has_rule("background"):
                    background += rules.background
                if rules.has_rule("color"):
                    color = rules.color
                style += rules.text_style
        return style + Style.from_color((background + color).rich_color, background.rich_color)


def inks_of(widget: Widget) -> Inks:
    return widget.app.screen_stack[0].query_one(Inks)
