"""`python -m scripts.install run|dev|llama|gpu`: what each of the Makefile's targets needs."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scripts.install import background, llama, packages
from scripts.install.builds import LlamaBuild, Machine, this_machine
from scripts.install.pip import InstallError, Pip
from tuichat import installation


def for_run() -> None:
    """Installs what the first frame needs, and leaves the rest going behind the app."""
    _ensure_app()
    if packages.has_torch():
        _ensure_engines()
    background.start()


def for_dev() -> None:
    _ensure_app()
    _ensure_engines()
    tools = packages.requirements("dev").values()
    _ensure("dev", "Installing the development tools.", lambda pip: pip.install(*tools))


def for_llama() -> None:
    _ensure_app()
    with _torch_may_fail():
        _ensure_engines()
    _ensure_llama()


def for_gpu() -> None:
    """Chooses both engines' builds again."""
    _ensure_app()
    pip = Pip.when_free("packages")
    with pip.lock, _torch_may_fail():
        print("Installing the PyTorch that suits this machine.", flush=True)
        packages.install_engines(pip, replace_torch=True)
        print(f"PyTorch is {packages.version_of('torch')}.")
    _ensure_llama()


@contextmanager
def _torch_may_fail() -> Iterator[None]:
    try:
        yield
    except InstallError as error:
        print(f"PyTorch could not be installed, so only GGUFs will run. {error}", file=sys.stderr)


def _ensure_llama() -> None:
    """Installs llama.cpp, or replaces one that does not load, leaves the GPU unused or reads no pictures."""
    pip, machine = Pip.when_free("llama"), this_machine()
    builds = llama.wanted_builds(machine)
    if llama.is_as_chosen() and not llama.problem_with(packages.SITE, needs_gpu=False):
        builds = _replacements(builds, machine)
        if not builds:
            return
    else:
        builds = llama.available(builds)
    build = llama.install_first(pip, builds, lambda build: print(llama.doing(build, pip), flush=True))
    print(llama.outcome(build, machine))


def _replacements(builds: list[LlamaBuild], machine: Machine) -> list[LlamaBuild]:
    """Those that would do better than the installed one, which loads."""
    wants_cuda = bool(machine.driver) and not llama.is_chosen()
    lacks_gpu = wants_cuda and bool(llama.problem_with(packages.SITE, needs_gpu=True))
    for_cuda = [build for build in builds if build.needs_cuda]
    if llama.reads_pictures(packages.SITE):
        if not lacks_gpu:
            return []
        if found := llama.available(for_cuda):
            return found
        raise InstallError(f"llama.cpp stays on the CPU: {llama.why_no_cuda(machine)}")
    if not llama.is_chosen() and (options := llama.earlier_choice()):  # the usual build would drop them
        again = f"CMAKE_ARGS={shlex.quote(options)} {installation.make_command('llama')}"
        raise InstallError(f"This llama.cpp reads no pictures. To compile it again as before, run: {again}")
    if found := llama.available(for_cuda if wants_cuda and not lacks_gpu else builds):
        return found
    raise InstallError("This llama.cpp reads no pictures, and no build can be had to replace it.")


def _ensure_app() -> None:
    _ensure("app", "Installing tuichat.", packages.install_app)


def _ensure_engines() -> None:
    if not packages.has_torch():
        packages.project_stamp("engines").path.unlink(missing_ok=True)
    _ensure("engines", "Installing PyTorch, and what builds on it.", packages.install_engines)


def _ensure(part: str, doing: str, install: Callable[[Pip], None]) -> None:
    if (stamp := packages.project_stamp(part)).is_left():
        return
    pip = Pip.when_free("packages")
    with pip.lock:
        if not stamp.is_left():  # by the install that we waited for
            print(doing, flush=True)
            install(pip)
            stamp.leave()


if __name__ == "__main__":
    installation.folder().mkdir(exist_ok=True)
    try:
        {"run": for_run, "dev": for_dev, "llama": for_llama, "gpu": for_gpu}[sys.argv[1]]()
    except InstallError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
