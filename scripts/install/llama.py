"""Installs llama-cpp-python: one of its makers' wheels, or else a compile.

A build is installed apart and tried in a process of its own. Only then is it renamed into the environment, so
a running app finds it whole or not at all, and one that fails leaves the old one in place.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

from scripts.install.builds import LlamaBuild, Machine, llama_builds, nvcc
from scripts.install.packages import SITE, Stamp, requirements
from scripts.install.pip import InstallError, Pip, wheel_versions
from tuichat import installation

LLAMA_INDEX = "https://abetlen.github.io/llama-cpp-python/whl"
PACKAGE = "llama-cpp-python"

_TRIAL = """
import sys
sys.path.insert(0, sys.argv[1])
import llama_cpp
llama_cpp.llama_backend_init()
if sys.argv[2] and not llama_cpp.llama_supports_gpu_offload():
    sys.exit("it finds no GPU")
"""


def is_installed() -> bool:
    return (SITE / "llama_cpp").is_dir()


def reads_pictures(site: Path) -> bool:
    """Whether the llama_cpp in `site` has libmtmd, or the user asked for one without."""
    return any(site.glob("llama_cpp/lib/libmtmd*")) or "LLAVA_BUILD" in os.environ.get("CMAKE_ARGS", "")


def earlier_choice() -> str:
    """What the user's variables asked of the installed build."""
    stamp = _choice_stamp().path
    return os.fsdecode(stamp.read_bytes()) if stamp.exists() else ""


def is_chosen() -> bool:
    """Whether the user's variables ask for a build of their own."""
    return bool(_choice_stamp().inputs)


def is_as_chosen() -> bool:
    return is_installed() and (not is_chosen() or _choice_stamp().is_left())


def failure_stamp() -> Stamp:
    """Keeps `make run` from repeating a build that failed."""
    return Stamp("llama-failed", requirements("llama")[PACKAGE] + _choice_stamp().inputs)


def _choice_stamp() -> Stamp:
    return Stamp("llama", os.environ.get("CMAKE_ARGS") or os.environ.get("TUICHAT_LLAMA_BUILD", ""))


def doing(build: LlamaBuild, pip: Pip) -> str:
    if not build.compiled:
        return f"Installing llama.cpp's {build.tag} wheel."
    target = "CUDA" if build.needs_cuda else "this machine"
    if build.needs_cuda and (cause := installation.old_glibc()):
        target += f", since {cause}"
    return f"Compiling llama.cpp for {target}. That takes some minutes, once; the log is {pip.log}."


def outcome(build: LlamaBuild, machine: Machine) -> str:
    if machine.driver and not build.needs_cuda and not is_chosen():
        again = f"`{installation.make_command('gpu')}` tries again."
        return f"llama.cpp is ready, but for the CPU only: {why_no_cuda(machine)} {again}"
    return "llama.cpp, the fast engine, is ready."


def why_no_cuda(machine: Machine) -> str:
    cause = installation.old_glibc() or "no CUDA wheel that loads could be had"
    if machine.has_nvcc and machine.has_compiler:
        return f"{cause}, and the compile for CUDA failed; its log is in {installation.folder()}."
    missing = "a C++ compiler" if machine.has_nvcc else "the CUDA toolkit's nvcc, on the PATH or in CUDA_HOME"
    return f"{cause}. To compile it for CUDA takes {missing}."


def wanted_builds(machine: Machine) -> list[LlamaBuild]:
    """The machine's, unless the user asks for another."""
    if os.environ.get("CMAKE_ARGS"):
        return [build for build in llama_builds(machine) if build.compiled][:1]
    chosen = os.environ.get("TUICHAT_LLAMA_BUILD")
    return [LlamaBuild(chosen)] if chosen else llama_builds(machine)


def available(builds: list[LlamaBuild]) -> list[LlamaBuild]:
    """Leaves out the wheels that cannot be had. All are asked for at once, so silence is awaited once."""

    def can_be_had(build: LlamaBuild) -> bool:
        return build.compiled or bool(wheel_versions(PACKAGE, _index_option(build)))

    with ThreadPoolExecutor(len(builds) or 1) as pool:
        return [build for build, found in zip(builds, pool.map(can_be_had, builds), strict=True) if found]


def install_first(pip: Pip, builds: list[LlamaBuild], on_try: Callable[[LlamaBuild], None]) -> LlamaBuild:
    """The first of `builds` that installs and loads."""
    failure = InstallError("No prebuilt wheel can be had, and there is no C++ compiler.")
    stage = installation.folder() / "stage"
    for build in builds:
        on_try(build)
        shutil.rmtree(stage, ignore_errors=True)
        try:
            _stage(pip, build, stage)
            if problem := problem_with(stage, build.needs_cuda):
                with pip.log.open("a") as log:
                    print(f"The {build.tag} build does not load: {problem}", file=log)
                raise InstallError(f"The {build.tag} build does not load: {problem}. The log is {pip.log}.")
            _move_in(stage)
            _choice_stamp().leave()
            failure_stamp().path.unlink(missing_ok=True)
            return build
        except InstallError as error:
            failure = error
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    raise failure


def problem_with(site: Path, needs_gpu: bool) -> str | None:
    """Why the llama_cpp in `site` will not do."""
    shown = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-P", "-c", _TRIAL, str(site), "gpu" * needs_gpu]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", env=shown)
    if not trial.returncode:
        return None
    return trial.stderr.strip().rpartition("\n")[2][-300:] or f"status {trial.returncode}"


def _index_option(build: LlamaBuild) -> str:
    return f"--index-url={(os.environ.get('TUICHAT_LLAMA_INDEX') or LLAMA_INDEX).rstrip('/')}/{build.tag}"


def _stage(pip: Pip, build: LlamaBuild, stage: Path) -> None:
    common = (f"--target={stage}", "--no-deps", requirements("llama")[PACKAGE])
    if build.compiled:
        options = f"{'-DGGML_CUDA=on ' * build.needs_cuda}{os.environ.get('CMAKE_ARGS', '')}"
        environment = os.environ | {"CMAKE_ARGS": options}
        if compiler := nvcc():
            environment["CUDACXX"] = compiler
            environment["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(compiler).parent)])
        install = partial(pip.install, "--verbose", f"--no-binary={PACKAGE}", environment=environment)
        # pip's cache cannot tell one build from another, and may hold one without libmtmd.
        if not options:
            install(*common)
        if options or not reads_pictures(stage):
            shutil.rmtree(stage, ignore_errors=True)
            install("--no-cache-dir", *common)
    else:
        pip.install("--only-binary=:all:", _index_option(build), *common)
    (staged,) = metadata.distributions(name=PACKAGE, path=[str(stage)])
    if needed := [one for one in staged.requires or () if "extra ==" not in one]:
        pip.install(*needed)
    if build.needs_cuda and not build.compiled:
        _link_cuda_runtime(pip, build.tag[2:4], stage / "llama_cpp" / "lib")


def _link_cuda_runtime(pip: Pip, major: str, libraries: Path) -> None:
    """The CUDA wheels leave out cudart and cuBLAS, and look for libraries beside their own.

    NVIDIA's packages have them. Usually torch has brought those already.
    """
    ending = f"-cu{major}" if int(major) < 13 else f"=={major}.*"
    pip.install(f"nvidia-cuda-runtime{ending}", f"nvidia-cublas{ending}")
    for name in ("cudart", "cublas", "cublasLt"):
        for library in SITE.glob(f"nvidia/*/lib/lib{name}.so.{major}*"):
            if not (link := libraries / library.name).exists():
                link.symlink_to(library)


def _move_in(stage: Path) -> None:
    """The package itself leaves first and arrives last. The wheel's headers and spare libraries stay out."""
    new, old = sorted(stage.glob("llama_cpp*"), reverse=True), sorted(SITE.glob("llama_cpp*"))
    (stage / "old").mkdir()
    for path in old:
        path.rename(stage / "old" / path.name)
    for path in new:
        path.rename(SITE / path.name)
