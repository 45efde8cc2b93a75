"""Runs a program in a real pseudo-terminal and reads its screen."""

import os
import time

import pexpect
import pyte

KEYS = {
    "enter": "\r",
    "escape": "\x1b",
    "tab": "\t",
    "shift+tab": "\x1b[Z",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "f1": "\x1bOP",
    "f2": "\x1bOQ",
    "f3": "\x1bOR",
    "f4": "\x1bOS",
    "f10": "\x1b[21~",
    "f12": "\x1b[24~",
}


class Terminal:
    def __init__(self, command, size=(160, 40), env=None, cwd=None):
        columns, rows = size
        inherited = {
            k: v for k, v in os.environ.items() if k not in {"COLORTERM", "NO_COLOR", "COLUMNS", "LINES"}
        }
        self.output = bytearray()
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            str(command[0]),
            [str(part) for part in command[1:]],
            dimensions=(rows, columns),
            env={**inherited, "TERM": "xterm-256color", **(env or {})},
            cwd=cwd,
        )
        self.child.delaybeforesend = None
        self.screen.write_process_input = self.type  # answers queries, as a terminal does

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def type(self, text):
        data = text.encode(errors="surrogateescape")
        while data:
            data = data[os.write(self.child.child_fd, data) :]

    def press(self, *keys):
        for key in keys:
            self.type(KEYS.get(key) or chr(ord(key.removeprefix("ctrl+")) & 0x1F))

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def read(self, timeout=0.05):
        """Takes in what the program has written, and returns it."""
        try:
            data = self.child.read_nonblocking(1 << 16, timeout)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return b""
        self.output += data
        self._stream.feed(data)
        return data

    def wait_until(self, condition, timeout=60):
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline or not (self.read() or self.child.isalive() or condition()):
                raise AssertionError(f"It never happened. The screen shows:\n{self.text}")

    def wait_for(self, text, timeout=60):
        self.wait_until(lambda: text in self.text, timeout)

    def settle(self, quiet=0.5):
        """Reads until nothing has come for `quiet` seconds."""
        self.wait_until(lambda: not self.read(quiet))

    def exit_status(self):
        self.wait_until(lambda: not self.child.isalive())
        while self.read():
            pass
        return self.child.exitstatus
