"""The child process that downloads files into the Hugging Face cache."""

import shutil
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download

from tuichat.language.events import Progress
from tuichat.models.store.child import Report, child_main
from tuichat.models.store.hub import explain

_HEAD_SECONDS = 30
_REPORT_SECONDS = 0.1


def download(task: Any, report: Report) -> str | None:
    """Returns what went wrong, if anything did."""
    constants.ENDPOINT = task["endpoint"]
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _HEAD_SECONDS)
    constants.DOWNLOAD_CHUNK_SIZE = 1 << 18  # the usual 10 MB would freeze the bar on a slow line
    place = {"repo_id": task["repo"], "cache_dir": task["cache"], "endpoint": task["endpoint"]}
    try:
        report(Progress(task["label"]))
        plans = [hf_hub_download(filename=name, dry_run=True, **place) for name in task["files"]]
        sizes = [(plan.file_size or 0) * plan.will_download for plan in plans]
        Path(task["cache"]).mkdir(parents=True, exist_ok=True)
        if sum(sizes) > (free := shutil.disk_usage(task["cache"]).free):
            return (
                f"{task['repo']} needs {sum(sizes) / 1e9:.1f} GB, and {task['cache']} has {free / 1e9:.1f} GB "
                "free. Make room, or set HF_HOME to a larger disk."
            )
        for index, name in enumerate(task["files"]):
            bar = _bar(task["label"], sum(sizes[:index]), sum(sizes), report)
            hf_hub_download(filename=name, tqdm_class=bar, **place)
        report(Progress(task["label"], sum(sizes), sum(sizes), "bytes"))
    except Exception as error:
        return str(explain(error, task["repo"]))
    return None


def _bar(label: str, before: int, total: int, report: Report) -> Any:
    """A stand-in for one file's progress bar, which reports on the whole download."""

    class Bar(AbstractContextManager["Bar"]):
        def __init__(self, **_: object) -> None:
            self._written = self._received = 0
            self._shown = 0.0
            self.update(0)

        def update(self, n: int = 1) -> None:
            self._written += n
            self._show()

        def update_transfer(self, n: int = 1) -> None:
            self._received += n
            self._show()

        def _ignore(self, *_: object, **__: object) -> None:
            pass

        __exit__ = refresh = set_postfix_str = set_transfer_postfix_str = _ignore

        def _show(self) -> None:
            if time.monotonic() - self._shown >= _REPORT_SECONDS:
                self._shown = time.monotonic()
                report(
                    Progress(label, min(before + max(self._written, self._received), total), total, "bytes")
                )

    return Bar


if __name__ == "__main__":
    child_main(download)
