"""`python -m scripts.install run|dev|llama|gpu`: what each of the Makefile's targets needs."""

import sys
from collections.abc import Callable

from scripts.install import background, llama, packages
from scripts.install.builds import this_machine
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
    """Installs llama.cpp, or replaces one that does not load or that leaves this machine's GPU unused."""
    _ensure_app()
    _ensure_engines()
    pip, machine = Pip.when_free("llama"), this_machine()
    builds = llama.wanted_builds(machine)
    if llama.is_as_chosen() and not llama.problem_with(packages.SITE, needs_gpu=False):
        if not machine.driver or llama.is_chosen() or not llama.problem_with(packages.SITE, needs_gpu=True):
            return
        if not (builds := llama.available([build for build in builds if build.needs_cuda])):
            raise InstallError(
                "llama.cpp stays on the CPU: no CUDA wheel can be had for this driver and card. "
                "To compile it, put the CUDA toolkit's nvcc on the PATH."
            )
    else:
        builds = llama.available(builds)
    build = llama.install_first(pip, builds, lambda build: print(llama.doing(build, pip), flush=True))
    print(llama.outcome(build, machine))


def for_gpu() -> None:
    """Chooses both engines' builds again."""
    _ensure_app()
    pip = Pip.when_free("packages")
    with pip.lock:
        print("Installing the PyTorch that suits this machine.", flush=True)
        packages.install_engines(pip, replace_torch=True)
    print(f"PyTorch is {packages.version_of('torch')}.")
    for_llama()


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
