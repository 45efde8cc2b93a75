"""Turns a conversation's events into the reply that a client gets."""

from collections.abc import Callable, Sequence
from typing import Literal

from tuichat.language.events import Event, HoleEnded, HoleStarted, Notice, Shown, TurnEnded, TurnStarted


class Reply:
    """Owns the text that one client gets, as the turn runs. No other text of a conversation gets out."""

    def __init__(
        self, stop: Sequence[str], on_text: Callable[[str], None], log: Callable[[str], None]
    ) -> None:
        self.text = ""
        self.conversation: str | None = None
        self.journal: Literal["new", "continued", "carried-over"] | None = None
        self.mark_sent: Callable[[], None] = lambda: None  # for once the whole response has left
        self.cut = False
        self.overridden: list[str] = []
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self._stop = stop
        self._on_text = on_text
        self._log = log
        self._held = ""  # not sent yet, since a stop phrase may begin in it
        self._most_held = max(map(len, stop), default=1) - 1
        self._stopped = False
        self._separator = ""
        self._visible_holes: set[str] = set()

    def on_event(self, event: Event) -> None:
        match event:
            case Shown(text):
                self.write(text)
            case TurnStarted(carried_over=str()):
                self.journal = "carried-over"
            case HoleStarted(hole, visible=True):
                self._visible_holes.add(hole)
            case HoleEnded(hole, ending="cut") if hole in self._visible_holes and not self._stopped:
                self.cut = True
            case TurnEnded():
                self.end_turn()
                self.prompt_tokens = event.prompt_tokens or self.prompt_tokens
                self.completion_tokens += event.generated_tokens
                self.overridden += [name for name in event.overridden if name not in self.overridden]
                for caution in event.cautions:
                    self._log(caution)
            case Notice(text, warning=True):
                self._log(text)

    def write(self, text: str) -> None:
        if self._stopped:
            return
        self._held += self._separator + text
        self._separator = ""
        if found := [index for phrase in self._stop if (index := self._held.find(phrase)) >= 0]:
            self._held, self._stopped = self._held[: min(found)], True
            self.flush()
        else:
            self._send(len(self._held) - self._most_held)

    def end_turn(self) -> None:
        self._separator = "\n" if self.text or self._held else ""

    def flush(self) -> None:
        self._send(len(self._held))

    def _send(self, length: int) -> None:
        if length > 0:
            text, self._held = self._held[:length], self._held[length:]
            self.text += text
            self._on_text(text)
