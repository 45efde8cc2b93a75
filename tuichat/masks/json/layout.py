"""Forced text in JSON, whose grammar leaves the whitespace to the model.

Wherever the model has a choice, as between a key and a closing brace, it writes its own whitespace. Where
only whitespace is left to choose, the layout so far is carried on, or else one line, so keys and punctuation
cost no forward pass of their own.
"""

from copy import copy
from typing import Any

from tuichat.masks.guidance import Guide

_SPACE = b" \t\r\n"
_VISIBLE = ((1 << 256) - 1) & ~sum(1 << byte for byte in _SPACE)
_ANY_BYTE = (1 << 256) - 1
_QUOTE, _BACKSLASH = b'"\\'


class Layout:
    """Follows a JSON text byte by byte. `guide` is its grammar's, over single bytes."""

    def __init__(self, guide: Guide) -> None:
        self.in_string = False
        self._guide = guide
        self._is_escaped = False
        # Each open bracket, with the whitespace after it once that has ended.
        self._open: list[tuple[int, bytes | None]] = []
        self._last = b""  # the last byte outside a string that is not whitespace
        self._gap = b""  # the whitespace since then
        self._undo: list[tuple[int, Any]] = []  # the size of each `add` to this copy, and the state before it

    @property
    def in_object(self) -> bool:
        return bool(self._open) and self._open[-1][0] == ord("{")

    @property
    def in_array(self) -> bool:
        return bool(self._open) and not self.in_object

    def copy(self) -> "Layout":
        twin = copy(self)
        twin._guide, twin._open, twin._undo = self._guide.copy(), list(self._open), []
        return twin

    def add(self, data: bytes) -> None:
        state = self.in_string, self._is_escaped, list(self._open), self._last, self._gap
        self._undo.append((len(data), state))
        if data:
            self._guide.consume(list(data))
        for byte in data:
            self._follow(byte)

    def undo(self) -> None:
        size, (self.in_string, self._is_escaped, self._open, self._last, self._gap) = self._undo.pop()
        if size:
            self._guide.rewind(size)

    def forced(self) -> tuple[bytes, bool]:
        """The bytes that come next, and whether they end the text."""
        if self._only_byte() is None and self._last != b":":
            return b"", False
        twin, found = self.copy(), b""
        while True:
            byte = twin._only_byte()
            gap = b"" if twin.in_string else twin._gap_before(byte)
            if gap is None or byte is None:
                return found + (gap or b""), twin._guide.must_end
            step = gap + bytes([byte])
            if not twin._guide.takes(list(step)):  # indented past the grammar's bound
                return found, False
            twin.add(step)
            found += step

    def _only_byte(self) -> int | None:
        """The one byte that can come next, whitespace between tokens aside."""
        if self._guide.can_end:
            return None
        bits = int.from_bytes(self._guide.mask() or b"", "little")
        bits &= _ANY_BYTE if self.in_string else _VISIBLE
        return bits.bit_length() - 1 if bits.bit_count() == 1 else None

    def _gap_before(self, byte: int | None) -> bytes | None:
        """What is still to write of the whitespace before `byte`. None leaves it to the model."""
        gap = self._usual_gap(byte)
        return gap[len(self._gap) :] if gap is not None and gap.startswith(self._gap) else None

    def _usual_gap(self, byte: int | None) -> bytes | None:
        if self._last == b":":
            return b" "
        if byte is None or not self._open:
            return None if byte is None else b""
        lines = [lead if lead and b"\n" in lead else b"" for _, lead in self._open]
        outer = lines[-2] if len(lines) > 1 else None
        if byte in b"}]":
            return lines[-1] and (outer or b"\n")
        if self._last == b",":
            return lines[-1] or b" "
        if self._last not in (b"{", b"["):
            return b""
        if not self.in_object:
            return None
        return outer + lines[0].rpartition(b"\n")[2] if outer else b""

    def _follow(self, byte: int) -> None:
        if self.in_string:
            self.in_string = self._is_escaped or byte != _QUOTE
            self._is_escaped = not self._is_escaped and byte == _BACKSLASH
        elif byte in _SPACE:
            self._gap += bytes([byte])
        else:
            if self._last in (b"{", b"["):
                self._open[-1] = self._open[-1][0], self._gap
            if byte in b"{[":
                self._open.append((byte, None))
            elif byte in b"}]":
                self._open.pop()
            self.in_string, self._last, self._gap = byte == _QUOTE, bytes([byte]), b""
