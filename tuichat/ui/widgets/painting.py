"""How widgets are painted: styles by their names in the stylesheet, and a cache of rendered lines."""

from typing import TYPE_CHECKING, Any, Self

from rich.style import Style
from textual.color import Color
from textual.geometry import Region
from textual.strip import Strip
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
        """Merges the named styles in order, on top of these colours. A cell of a picture has its own two."""
        if names.startswith("#"):
            upper, _, lower = names.partition("/")
            return Style(color=upper, bgcolor=lower)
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


# A widget only to the type checker: Textual takes a class's styles from the first base that is one.
if TYPE_CHECKING:
    _Base = Widget
else:
    _Base = object


class RenderCache(_Base):
    """Textual renders every widget near a change again, line by line. This mixin caches the lines."""

    _rendered: tuple[Region, list[Strip]] | None = None

    def render_lines(self, crop: Region) -> list[Strip]:
        if not self._rendered or self._rendered[0] != crop:
            self._rendered = (crop, super().render_lines(crop))
        return self._rendered[1]

    def refresh(self, *regions: Region, **what: Any) -> Self:
        self._rendered = None
        return super().refresh(*regions, **what)

    def notify_style_update(self) -> None:
        self._rendered = None
        super().notify_style_update()
