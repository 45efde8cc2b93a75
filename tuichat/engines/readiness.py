"""Holds back what needs an engine while `make run` is still installing the engines behind the app."""

import importlib
import time

from tuichat import installation
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.threads import Job

_POLL_SECONDS = 0.2


def wait_for_install(job: Job) -> None:
    """Returns when torch, and a prebuilt llama.cpp if one can be had, are whole or have failed."""
    shown = None
    while installation.is_held("packages") and (state := installation.unfinished()):
        if state != shown:
            job.report(Progress(shown := state))
        job.check()
        time.sleep(_POLL_SECONDS)
    importlib.invalidate_caches()


def check_torch() -> None:
    """Raises if its install has ended before it was whole. A GGUF runs all the same."""
    if not installation.is_held("packages") and (state := installation.unfinished()):
        cause = "Its install was interrupted." if state.startswith("Installing") else state
        again = f"`{installation.make_command('run')}` takes it up again."
        raise ModelError(f"PyTorch is not installed. {cause}\n{again}")


def wait_for_engines(job: Job) -> None:
    """For what needs torch."""
    wait_for_install(job)
    check_torch()
