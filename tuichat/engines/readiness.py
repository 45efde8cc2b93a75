"""Holds back what needs an engine while `make run` is still installing the engines behind the app."""

import importlib
import time

from tuichat import installation
from tuichat.language.errors import ModelError
from tuichat.language.events import Progress
from tuichat.threads import Job

_POLL_SECONDS = 0.2


def wait_for_engines(job: Job) -> None:
    """Returns when torch, and a prebuilt llama.cpp if one can be had, are whole. A compile is not awaited."""
    shown = None
    while True:
        is_running = installation.is_held("packages")  # first: an install that ends now is no failure
        if (state := installation.unfinished()) is None:
            break
        if not is_running:
            cause = "Their install was interrupted." if state.startswith("Installing") else state
            raise ModelError(
                f"The engines are not installed. {cause}\n"
                f"`{installation.make_command('run')}` takes it up again."
            )
        if state != shown:
            job.report(Progress(shown := state))
        job.check()
        time.sleep(_POLL_SECONDS)
    importlib.invalidate_caches()
