"""What `make run` tells the app of the install that goes on behind it.

The installer, `scripts/install`, imports this before any dependency is there. After a plain `pip install` the
folder does not exist, and all is ready.

Invariants:
- While `unfinished` exists, torch and what builds on it may be half there, and must not be imported.
- Work holds a lock, which ends with its processes. So an install that was killed is told from a slow one.
"""

import fcntl
import os
import platform
import shlex
import sys
from pathlib import Path
from typing import Literal

CHECKOUT = Path(__file__).resolve().parent.parent

Lock = Literal["packages", "llama"]


def folder() -> Path:
    return Path(os.environ.get("TUICHAT_INSTALL") or Path(sys.prefix, "install"))


def make_command(target: str) -> str | None:
    """How to run a target of the Makefile on this environment, if make set it up."""
    if not folder().is_dir():
        return None
    words = ["make", target] if Path.cwd() == CHECKOUT else ["make", "-C", str(CHECKOUT), target]
    is_usual = Path(sys.prefix).resolve() == (CHECKOUT / ".venv").resolve()
    return shlex.join(words if is_usual else [*words, f"VENV={sys.prefix}"])


def old_glibc() -> str | None:
    """Says so, if this system is too old for llama.cpp's CUDA wheels, as RHEL 9 and Ubuntu 20.04 are."""
    name, version = platform.libc_ver()
    if name == "glibc" and tuple(map(int, version.split(".")[:2])) < (2, 35):
        return f"its CUDA wheels need glibc 2.35, and this system has {version}"
    return None


def is_held(lock: Lock) -> bool:
    try:
        with (folder() / f"{lock}.lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def unfinished() -> str | None:
    """What the install of the engines is doing ("Installing ..."), or why it failed. None when it is done."""
    try:
        return (folder() / "unfinished").read_text(encoding="utf-8")
    except OSError:
        return None


def set_unfinished(text: str | None) -> None:
    if text is None:
        (folder() / "unfinished").unlink(missing_ok=True)
    else:
        _write(folder() / "unfinished", text)


def post_news(text: str, kind: Literal["note", "success", "warning"]) -> None:
    """Leaves a notice for the app that is open, or else for the next. It replaces one that is unread."""
    _write(folder() / "news", f"{kind} {text}")


def take_news() -> tuple[str, str] | None:
    """The unread notice's text and kind."""
    try:
        taken = (folder() / "news").replace(folder() / f"news.{os.getpid()}")
        kind, _, text = taken.read_text(encoding="utf-8").partition(" ")
        taken.unlink()
    except OSError:
        return None
    return text, kind


def _write(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
