"""Caches rendered lines."""

from typing import TYPE_CHECKING, Any, Self

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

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
