"""Installs the engines behind the running app, in a process that outlasts the app and its terminal."""

import os
from contextlib import suppress
from pathlib import Path

from scripts.install import llama, packages
from scripts.install.builds import LlamaBuild, this_machine
from scripts.install.pip import InstallError, Pip
from tuichat import installation

_NICEST = 19


def start() -> None:
    """Starts what is missing and not under way. The locks are taken first, so the app always sees them."""
    for_torch = for_llama = None
    if not packages.has_torch():
        if not (for_torch := Pip.if_free("packages")):
            return
        installation.set_unfinished(packages.DOING)
    if not llama.is_installed() and not llama.failure_stamp().is_left():
        for_llama = Pip.if_free("llama")
    if (for_torch or for_llama) and not os.fork():
        try:
            _leave_terminal()
            _install(for_torch, for_llama)
        finally:
            os._exit(0)


def _leave_terminal() -> None:
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    (installation.folder() / "pid").write_text(f"{os.getpid()}\n")


def _install(for_torch: Pip | None, for_llama: Pip | None) -> None:
    machine = this_machine()
    no_torch: str | None = None  # why it could not be installed

    def let_models_load() -> None:
        if for_torch and not for_torch.lock.closed:
            installation.set_unfinished(no_torch)
            for_torch.lock.close()

    def on_try(build: LlamaBuild) -> None:
        """A wheel is worth waiting for, since it decides which model is the default.

        A compile is not, unless there is no other engine.
        """
        if for_llama and build.compiled and not no_torch:
            let_models_load()
            _give_way()
            waiting = "Until then, models run on transformers."
            installation.post_news(f"{llama.doing(build, for_llama)} {waiting}", "note")
        elif for_torch and not for_torch.lock.closed:
            installation.set_unfinished("Installing llama.cpp, once")

    if for_torch:
        try:
            packages.install_engines(for_torch, finish=False)
        except InstallError as error:
            no_torch = str(error)
    if for_llama:
        try:
            build = llama.install_first(for_llama, llama.available(llama.wanted_builds(machine)), on_try)
            installation.post_news(llama.outcome(build, machine), "success")
        except Exception as error:
            llama.failure_stamp().leave()
            again = f"To try again: {installation.make_command('llama')}"
            again = again if no_torch else f"Models run on transformers. {again}"
            installation.post_news(f"llama.cpp could not be installed. {error}\n{again}", "warning")
    let_models_load()


def _give_way() -> None:
    os.nice(_NICEST)
    with suppress(OSError):  # Linux shares the CPU between sessions first, and this process leads its own
        Path("/proc/self/autogroup").write_text(str(_NICEST))
