"""One writer for each conversation. The system drops a dead process's locks, so a crash leaves none."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from tuichat import paths
from tuichat.language.errors import HistoryError

OWNER_VARIABLE = "TUICHAT_SCREEN_PID"  # set for a kernel: the process to end is its screen
PATIENCE_SECONDS = 1.5  # a kernel whose screen has just gone is still saving


class Locks:
    """Owns the lock files that this process holds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, int] = {}

    def take(self, conversation: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            path = paths.private_folder(self._folder) / conversation
            while owner := self._try(path):
                if time.monotonic() > deadline:
                    raise HistoryError(
                        f"Conversation {conversation} is open in another tuichat ({owner}). Quit that one "
                        "first; if its terminal is gone, `kill` it, and it saves its work."
                    )
                time.sleep(0.05)
        except OSError as error:
            raise HistoryError(
                f"Cannot lock the conversation in {self._folder}: {error.strerror}."
            ) from error

    def _try(self, path: Path) -> str | None:
        """Takes the lock, or returns who has it."""
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), path.stat()):
                raise FileNotFoundError  # its last holder removed it meanwhile
        except OSError as error:
            owner = os.read(descriptor, 200).decode(errors="replace").strip()
            os.close(descriptor)
            if isinstance(error, BlockingIOError | FileNotFoundError):
                return owner or "process unknown"
            raise
        self._held[path.name] = descriptor
        owner = f"process {os.environ.get(OWNER_VARIABLE, os.getpid())} on {os.uname().nodename}"
        with suppress(OSError):  # on a full disk, deleting a conversation must still work
            os.write(descriptor, owner.ljust(200).encode())
        return None

    def drop(self, conversation: str) -> None:
        with suppress(OSError):
            (self._folder / conversation).unlink()
        os.close(self._held.pop(conversation))
