"""Remembers how each case went in a bot's last whole run on a file. It keeps digests, and no text."""

import tempfile
from contextlib import suppress
from pathlib import Path

from tuichat import paths
from tuichat.evaluation.keys import digest
from tuichat.evaluation.results import Baseline
from tuichat.journal import encoding


def _path(bot: Path, cases: Path) -> Path:
    return paths.data_folder() / "runs" / f"{digest(str(bot), str(cases)).hex()[:32]}.json"


def last_run(bot: Path, cases: Path) -> Baseline | None:
    with suppress(OSError, ValueError):
        baseline: Baseline = encoding.decode(Baseline, _path(bot, cases).read_bytes())
        return baseline
    return None


def remember(bot: Path, cases: Path, run: Baseline) -> None:
    path = _path(bot, cases)
    paths.private_folder(paths.data_folder())
    with tempfile.TemporaryDirectory(dir=paths.private_folder(path.parent)) as folder:
        written = Path(folder, path.name)
        written.write_text(encoding.encode(run), encoding="ascii")
        written.replace(path)
