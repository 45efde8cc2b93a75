"""One of the three parts of the main screen."""

from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget

from tuichat.terminal import printable
from tuichat.ui.widgets.render_cache import RenderCache


def literal(text: str) -> Content:
    """For the places where Textual would read a `str` as markup."""
    return Content(" ".join(printable(text).split()))


class Pane(RenderCache, Vertical):
    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.title = ""

    @property
    def entrance(self) -> Widget:
        """What takes the keys when the user comes to this pane."""
        raise NotImplementedError

    def stops(self) -> list[Widget]:
        """What Tab visits."""
        return [self.entrance]

    def sync(self) -> None:
        raise NotImplementedError

    def entitle(self, title: str) -> None:
        if title != self.title:
            self.title, self.border_title = title, literal(title)
