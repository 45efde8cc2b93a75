"""Installs what pyproject.toml lists, in two parts: what the first frame needs, and what needs torch."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from dataclasses import dataclass
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import Any

from scripts.install.builds import this_machine, torch_build
from scripts.install.pip import InstallError, Pip, wheel_versions
from tuichat import installation

TORCH_INDEX = "https://download.pytorch.org/whl"
NEED_TORCH = ("torch", "accelerate", "peft", "sentence-transformers")
DOING = "Installing PyTorch, once; local models wait for it"
SITE = Path(sysconfig.get_path("platlib"))

_PROJECT_FILE = installation.CHECKOUT / "pyproject.toml"


@dataclass(frozen=True)
class Stamp:
    """Records that a step was taken with these inputs."""

    name: str
    inputs: str

    @property
    def path(self) -> Path:
        return installation.folder() / f"{self.name}.stamp"

    def is_left(self) -> bool:
        return self.path.exists() and self.path.read_bytes() == os.fsencode(self.inputs)

    def leave(self) -> None:
        self.path.write_bytes(os.fsencode(self.inputs))


def requirements(extra: str | None = None) -> dict[str, str]:
    """By the package's name."""
    project: Any = tomllib.loads(_PROJECT_FILE.read_text(encoding="utf-8"))["project"]
    listed = project["optional-dependencies"][extra] if extra else project["dependencies"]
    return {re.split(r"[^\w.-]", requirement)[0]: requirement for requirement in listed}


def version_of(package: str) -> str | None:
    invalidate_caches()
    return next((found.version for found in metadata.distributions(name=package, path=[str(SITE)])), None)


def project_stamp(part: str) -> Stamp:
    return Stamp(part, _PROJECT_FILE.read_text(encoding="utf-8"))


def has_torch() -> bool:
    return installation.unfinished() is None and (SITE / "torch").is_dir()


def install_app(pip: Pip) -> None:
    _forget_half_installed()
    light = [wanted for name, wanted in requirements().items() if name not in NEED_TORCH]
    pip.install("--no-compile", *light)  # bytecode is half of pip's time, and can wait for the engines
    pip.install("--no-deps", "--editable", str(installation.CHECKOUT))


def install_engines(pip: Pip, replace_torch: bool = False, finish: bool = True) -> None:
    """A torch that is there stays, unless `replace_torch`: the user may have chosen it.

    Without `finish`, the app goes on waiting until the caller says otherwise.
    """
    if replace_torch or not has_torch():
        installation.set_unfinished(DOING)
    try:
        _forget_half_installed()
        if replace_torch or not version_of("torch"):
            _install_torch(pip)
        pip.install(*requirements().values())
    except Exception as error:
        if installation.unfinished():
            installation.set_unfinished(str(error))
        raise
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", SITE], capture_output=True)
    project_stamp("engines").leave()
    if finish:
        installation.set_unfinished(None)


def _install_torch(pip: Pip) -> None:
    build = torch_build(this_machine())
    wanted = requirements()["torch"]
    tag = os.environ.get("TUICHAT_TORCH_BUILD") or build.tag
    index = os.environ.get("TUICHAT_TORCH_INDEX") or TORCH_INDEX
    # The user's own sources come first. The version is pinned, or pip would take PyPI's if that is newer.
    for source in ([], [f"--extra-index-url={index.rstrip('/')}/{tag}"]) if tag else ():
        if versions := [one for one in wheel_versions("torch", *source) if one.endswith(f"+{tag}")]:
            try:
                pip.install(*source, wanted, f"torch=={versions[0]}")
                return
            except InstallError:
                _forget_half_installed()
    installed = version_of("torch") or ""
    is_unsuited = installed.endswith("+cpu") and tag not in (None, "cpu")
    pip.install(wanted, f"torch{build.on_pypi}", *[f"torch!={installed}"] * is_unsuited)


def _forget_half_installed() -> None:
    """A killed pip may leave a package's metadata without all its files. It writes INSTALLER last."""
    for record in SITE.glob("*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)
