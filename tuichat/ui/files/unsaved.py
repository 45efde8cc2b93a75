"""Keeps unsent text or unsaved edits on disk, so that they outlive the process.

Each instance writes files of its own and holds a lock on them while it lives. A file that nobody
holds was left behind, and the next instance to open that bot takes it over.
"""

import fcntl
import hashlib
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tuichat import paths


class Unsaved:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._folder = paths.data_folder() / "unsaved"
        self._held: tuple[Path, BinaryIO] | None = None
        self._kept: tuple[Path, str, str] | None = None

    def take(self, bot: Path, prefer: str | None = None) -> tuple[str, str] | None:
        """The text and tag left behind for `bot`: the newest, or one with the preferred tag."""
        self.release()
        left = []
        for path in self._folder.glob(f"{self._prefix(bot)}-*.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                left.append((json.loads(path.read_bytes())["tag"] == prefer, path.stat().st_mtime, path))
        for *_, path in sorted(left, reverse=True):
            with suppress(OSError):
                file = _locked(path, os.O_RDWR)
                if not path.exists():  # Its owner replaced it while this one was being opened.
                    file.close()
                    continue
                record = json.load(file)
                self._held, self._kept = (path, file), (bot, record["text"], record["tag"])
                return record["text"], record["tag"]
        return None

    def keep(self, bot: Path, text: str, tag: str) -> None:
        if self._kept == (bot, text, tag):
            return
        paths.private_folder(self._folder.parent)
        path = paths.private_folder(self._folder) / f"{self._prefix(bot)}-{uuid.uuid4().hex}.json"
        partial = path.with_suffix(".tmp")
        file = _locked(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            file.write(json.dumps({"bot": str(bot), "text": text, "tag": tag}).encode())
            file.flush()
            partial.rename(path)
        except OSError:
            partial.unlink()
            file.close()
            raise
        self.forget()
        self._held, self._kept = (path, file), (bot, text, tag)

    def forget(self) -> None:
        if self._held:
            self._held[0].unlink(missing_ok=True)
        self.release()

    def release(self) -> None:
        """Leaves what was kept for whoever opens that bot next."""
        if self._held:
            self._held[1].close()
        self._held = self._kept = None

    def _prefix(self, bot: Path) -> str:
        return f"{self._kind}-{hashlib.sha256(os.fsencode(bot)).hexdigest()[:16]}"


def _locked(path: Path, flags: int) -> BinaryIO:
    file = os.fdopen(os.open(path, flags, 0o600), "r+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        raise
    return file
