"""Turns what the terminal sends into keys and pastes. No part of a paste ever becomes a key.

Textual's parser looks for keys inside a paste, so it gets only what lies outside one.

A terminal puts a marker before and after a paste, but the pasted text may hold the end marker too. So a paste
runs to the last end marker before the input falls silent. A slow link can fall silent anywhere, so the
terminal is then asked where its cursor is: the answer queues behind all that was pasted.
"""

import re
from collections.abc import Callable, Iterator

from textual import constants, events
from textual._xterm_parser import XTermParser
from textual.message import Message

CURSOR_QUERY = "\x1b[6n"
_CURSOR_REPORT = re.compile(r"\x1b\[\d+;\d+R")
_START, _END = "\x1b[200~", "\x1b[201~"
# Inside a paste. A report follows a marker where two pastes came close together.
_MARKER = re.compile(rf"\x1b\[20[01]~(?:{_CURSOR_REPORT.pattern})*")

# Seconds of silence, after which:
QUIET = 0.05  # a paste may have ended
_NO_ANSWERS = 0.25  # it has, on a terminal that has never answered
_STALLED = 10.0  # it has, though the answer is still missing
_TYPED = 1.0  # what might begin a start marker was typed


class InputParser:
    """`ask` sends the terminal `CURSOR_QUERY`."""

    def __init__(self, ask: Callable[[], None]) -> None:
        self._ask = ask
        self._keys = XTermParser()
        self._begun = ""  # the end of the input, while it is the first part of a start marker
        self._passed = 0  # how much of that has gone on as keys
        self._paste: list[str] = []  # all since a start marker, with it
        self._asked_at = 0  # the length of the paste at the last query
        self._terminal_answers = False

    def feed(self, text: str) -> Iterator[Message]:
        if self._paste:
            self._paste.append(text)
            return
        keys, marker, pasted = (self._begun + text).partition(_START)
        held = 0 if marker else next(n for n in reversed(range(len(_START))) if keys.endswith(_START[:n]))
        cut = len(keys) - held
        yield from self._parse(keys[self._passed : cut])
        self._begun, self._passed = keys[cut:], 0 if cut or marker else self._passed
        if marker:
            self._paste, self._asked_at = [marker, pasted], 0

    def tick(self, silence: float) -> Iterator[Message]:
        """Gives what is certain now that nothing has come for so many seconds."""
        yield from self._keys.tick()
        waiting = self._begun[self._passed :]
        if self._paste and silence >= QUIET:
            yield from self._end_paste(silence)
        elif waiting and silence >= (constants.ESCAPE_DELAY if waiting == "\x1b" else _TYPED):
            # It stays in `_begun`, so that a marker whose rest comes even later still starts a paste.
            self._passed = len(self._begun)
            yield from [events.Key("escape", waiting)] if waiting == "\x1b" else self._parse(waiting)

    def _end_paste(self, silence: float) -> Iterator[Message]:
        self._paste = ["".join(self._paste)]
        pasted, _, after = self._paste[0].rpartition(_END)
        if _START in after:
            return
        if self._asked_at != len(pasted):
            self._asked_at = len(pasted)
            self._ask()
        if _CURSOR_REPORT.search(after) or silence >= (_STALLED if self._terminal_answers else _NO_ANSWERS):
            self._paste = []
            yield events.Paste(_MARKER.sub("", pasted))
            yield from self.feed(after)

    def _parse(self, keys: str) -> Iterator[Message]:
        for message in self._keys.feed(keys) if keys else ():  # it takes "" for the end of the input
            self._terminal_answers |= isinstance(message, events.CursorPosition)
            yield message
