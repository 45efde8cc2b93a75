"""Notices a save of a bot's files.

The files are read again and again. Comparing content, unlike file events or times, works over NFS, for
editors that save by renaming, and for two saves within a second.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

POLL_SECONDS = 0.2


def changed_files(files: Mapping[Path, bytes]) -> dict[Path, bytes]:
    """A missing file is no change: some editors delete it for a moment while they save."""
    changed = {}
    for path, content in files.items():
        with suppress(OSError):
            if (current := path.read_bytes()) != content:
                changed[path] = current
    return changed


async def watch(unseen: Callable[[], object], on_change: Callable[[], None], seconds: float) -> NoReturn:
    """`unseen` gives what has changed and has not been dealt with, or something false."""
    before = None
    while True:
        await asyncio.sleep(seconds)
        changed = unseen()
        if changed and changed == before:  # twice the same, so the editor has finished writing
            on_change()
        before = changed
