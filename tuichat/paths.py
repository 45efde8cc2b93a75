"""Where tuichat keeps things. `TUICHAT_HOME` moves all that is the user's own."""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the shipped files inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
SHIPPED_BOTS = SHIPPED / "bots"
SHIPPED_GRAMMARS = SHIPPED / "grammars"
SHIPPED_CATALOGUE = SHIPPED / "models.toml"


def _home_or(default: Path) -> Path:
    home = os.environ.get("TUICHAT_HOME")
    return Path(home).expanduser().absolute() if home else default


def config_folder() -> Path:
    """Holds `settings.toml`, `models.toml`, `mcp.json` and `bots/`."""
    return _home_or(platformdirs.user_config_path("tuichat"))


def data_folder() -> Path:
    """Holds the history and whatever else must not be lost."""
    return _home_or(platformdirs.user_data_path("tuichat"))


def cache_folder() -> Path:
    """Holds what can be made again. `TUICHAT_CACHE` moves it."""
    return Path(os.environ.get("TUICHAT_CACHE") or platformdirs.user_cache_path("tuichat")).expanduser()


def user_bots() -> Path:
    return config_folder() / "bots"


def private_folder(folder: Path) -> Path:
    """Makes `folder` if needed, for its owner alone."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def private_file(path: Path) -> Path:
    """Makes an empty file and its folder if needed, for their owner alone."""
    private_folder(path.parent)
    if not path.exists():  # closing a second descriptor would drop SQLite's locks
        path.touch(0o600)
    return path


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """All at once, so that a full disk or a kill leaves the old file whole. `mode` is for a new file."""
    path = path.resolve()  # so that a link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        written = Path(folder, path.name)
        written.touch(mode)
        with written.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            path.open("ab").close()  # which fails if the user has made it read-only
            shutil.copymode(path, written)
        written.replace(path)


def read_or_empty(path: str | Path) -> str:
    """The text of a small file that need not exist."""
    try:
        return Path(path).read_text(encoding="utf-8").strip()
    except (OSError, ValueError):
        return ""


def stamp(file: Path) -> tuple[Path, int, int]:
    """A value that changes when the file does."""
    return file.resolve(), file.stat().st_size, file.stat().st_mtime_ns


def digest(identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def marker(kind: str, identity: object) -> Path:
    """A file in the cache, which exists once something is known of `identity`."""
    return cache_folder() / kind / digest(identity)[:32]


def leave_marker(path: Path, text: str = "") -> None:
    with suppress(OSError):  # without a cache, the thing is only tried again next time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
