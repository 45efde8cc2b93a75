"""One writer for each conversation. The system drops a dead process's locks, so a crash leaves none."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tuichat import paths
from tuichat.language.errors import HistoryError

OWNER_VARIABLE = "TUICHAT_SCREEN_PID"  # set for a kernel: the process to end is its screen
PATIENCE_SECONDS = 1.5  # a kernel whose screen has just gone is still saving


class Locked(HistoryError):
    """Another holds the lock."""


@contextmanager
def locked(folder: Path, conversation: str, waits: bool = True) -> Iterator[None]:
    path, deadline = folder / conversation, time.monotonic() + PATIENCE_SECONDS
    try:
        paths.private_folder(folder)
        while isinstance(taken := _take(path), str):
            if not waits or time.monotonic() > deadline:
                raise Locked(
                    f"Conversation {conversation} is open in another tuichat ({taken}). Quit that one "
                    "first; if its terminal is gone, `kill` it, and it saves its work."
                )
            time.sleep(0.05)
    except OSError as error:
        raise HistoryError(f"Cannot lock the conversation in {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(taken)


def _take(path: Path) -> int | str:
    """The descriptor that now holds the lock, or else who has it."""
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
    owner = f"process {os.environ.get(OWNER_VARIABLE, os.getpid())} on {os.uname().nodename}"
    with suppress(OSError):  # on a full disk, deleting a conversation must still work
        os.write(descriptor, owner.ljust(200).encode())
    return descriptor
