"""Turns style names into the Rich styles that the stylesheet gives them."""

from rich.style import Style
from textual.color import Color
from textual.widget import Widget

_NAMES = """
    muted faint accent key strong emphasis strike heading link code block stripe selected tab
    success warning error user bot system tool prompt hole sampled forced thought sure likely unlikely
    keyword string comment number function type
"""


class NamedStyles(Widget):
    """Never shown. One widget holds every style, as each costs a pass over the stylesheet."""

    COMPONENT_CLASSES = {f"style--{name}" for name in _NAMES.split()}

    def resolve(self, names: str, color: Color, background: Color) -> Style:
        """Merges the named styles in order, on top of these colours."""
        merged = Style()
        for name in names.split():
            if f"style--{name}" in self.COMPONENT_CLASSES:
                rules = self.get_component_styles(f"style--{name}")
                if rules.has_rule("background"):
                    background += rules.background
                if rules.has_rule("color"):
                    color = rules.color
                merged += rules.text_style
        return merged + Style.from_color((background + color).rich_color, background.rich_color)


def named_styles(widget: Widget) -> NamedStyles:
    return widget.app.screen_stack[0].query_one(NamedStyles)
