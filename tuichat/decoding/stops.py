"""Finds stop phrases in a growing text: a local model's bytes, a server's characters, or a thought."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import AnyStr, Generic


@dataclass(frozen=True)
class Stops(Generic[AnyStr]):
    stop: Sequence[AnyStr]  # these are left out of the value
    stop_at: Sequence[AnyStr] = ()  # these are kept

    def find(self, text: AnyStr, seen: int = 0) -> int | None:
        """Where the value ends, if a phrase ends after the first `seen` items.

        The phrase that is complete first wins, however the text is split. Of two that end together, the one
        that leaves less text wins.
        """
        found = []
        for phrases, is_kept in ((self.stop, False), (self.stop_at, True)):
            for phrase in phrases:
                if (start := text.find(phrase, max(0, seen - len(phrase) + 1))) >= 0:
                    end = start + len(phrase)
                    found.append((end, end if is_kept else start))
        return min(found)[1] if found else None

    def settled(self, text: AnyStr) -> int:
        """The place before which no text can turn out to be the start of a `stop` phrase."""
        held = (
            size for phrase in self.stop for size in range(1, len(phrase)) if text.endswith(phrase[:size])
        )
        return len(text) - max(held, default=0)
