"""The Makefile's targets, with the real pip, against a loopback index of stand-ins."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.package_index import Checkout, Index, until
from tuichat import installation

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="expects Linux's builds")]


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index")
    index.add("pypi", "screen", "1")
    for version in ("2.10.0", "2.14.1"):
        index.add("pypi", "torch", version)
    index.add_llama_source()
    yield index
    index.close()


@pytest.fixture
def checkout(tmp_path, index, monkeypatch):
    checkout = Checkout(tmp_path, index)
    monkeypatch.setenv("TUICHAT_INSTALL", str(checkout.state))
    yield checkout
    if not is_over():
        kill(checkout)


def is_over():
    return not installation.is_held("packages") and not installation.is_held("llama")


def kill(checkout):
    with suppress(ProcessLookupError):
        os.killpg(int((checkout.state / "pid").read_text()), signal.SIGKILL)
    until(is_over)


def test_the_app_opens_before_torch_is_there_and_the_makers_builds_follow(checkout, index):
    index.add("torch/cpu", "torch", "2.13.0+cpu")  # older than PyPI's
    index.add_llama("cpu")
    index.held = ("/torch/cpu/torch/torch-",)
    assert "the first frame" in checkout.make("run")
    assert checkout.make("run") == "the first frame\n"
    assert "PyTorch" in installation.unfinished() and not checkout.torch()
    index.release.set()
    until(is_over)
    assert (checkout.torch(), checkout.llama(), installation.unfinished()) == ("2.13.0+cpu", "cpu", None)
    assert installation.take_news() == ("llama.cpp, the fast engine, is ready.", "success")
    index.close()
    assert checkout.make("run") == "the first frame\n" and is_over()
    assert checkout.make("llama") == "" and not checkout.compiles()


def test_with_silent_indexes_it_compiles_behind_the_app_once_and_again_after_a_kill(checkout, index):
    index.held = ("/torch", "/llama")
    checkout.make("run")
    until(checkout.compiles)
    assert [one.split() for one in checkout.compiles()] == [["19"]]
    assert (checkout.torch(), checkout.llama(), installation.unfinished()) == ("2.14.1", "", None)
    assert "run on transformers" in installation.take_news()[0]
    worker = (checkout.state / "pid").read_text()
    checkout.make("run")
    checkout.make("dev")  # does not wait for the compile
    assert (checkout.state / "pid").read_text() == worker
    kill(checkout)
    index.release.set()
    (checkout.home / "verdict").write_text("pass")
    checkout.make("run")
    until(is_over)
    assert len(checkout.compiles()) == 2 and checkout.llama() == "compiled"
    assert installation.take_news()[1] == "success"


def test_a_wheel_that_does_not_load_is_never_installed_and_a_failed_compile_is_told_once(checkout, index):
    index.add_llama("cpu", build="broken")
    (checkout.home / "verdict").write_text("fail")
    checkout.make("run")
    until(is_over)
    text, kind = installation.take_news()
    assert kind == "warning" and "make llama" in text and "llama.log" in text
    assert not list(checkout.site.glob("llama*")) and installation.unfinished() is None
    checkout.make("run")
    assert is_over() and len(checkout.compiles()) == 1
    (checkout.home / "verdict").write_text("pass")
    assert "is ready" in checkout.make("llama") and checkout.llama()


def test_a_failed_or_half_done_torch_is_taken_up_again(checkout, index):
    index.add_llama("cpu")
    shutil.move(index.page("pypi", "torch"), checkout.home / "torch")
    checkout.make("run")
    until(is_over)
    assert "torch>=2.6" in installation.unfinished()
    (checkout.site / "torch").mkdir()
    (checkout.site / "torch-2.14.1.dist-info").mkdir()
    (checkout.site / "torch-2.14.1.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.14.1\n")
    shutil.move(checkout.home / "torch", index.folder / "pypi")
    checkout.make("run")
    until(is_over)
    assert (checkout.site / "torch" / "__init__.py").exists() and installation.unfinished() is None


def library(folder, name, *needs):
    """A real shared library, which looks for those that it needs beside itself."""
    links = [f"-l:{need}" for need in needs]
    flags = [f"-Wl,-soname,{name},-rpath,$ORIGIN,--no-as-needed", f"-L{folder}", *links]
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", folder / name, *flags], check=True)
    return (folder / name).read_bytes()


@pytest.mark.skipif(not shutil.which("cc") or os.uname().machine != "x86_64", reason="links for x86")
def test_make_gpu_mends_cpu_builds_once_there_is_a_driver(checkout, index, tmp_path):
    index.add("torch/cpu", "torch", "2.14.1+cpu")
    index.add_llama("cpu")
    checkout.make("llama")
    checkout.add_gpu("550.54.15", "8.0")
    assert "nvcc" in checkout.make("llama", succeeds=False) and checkout.llama() == "cpu"

    # Names that no toolkit on this machine can supply.
    cudart, light, cublas = (f"lib{name}.so.12.test" for name in ("cudart", "cublasLt", "cublas"))
    runtime = {f"nvidia/cuda_runtime/lib/{cudart}": library(tmp_path, cudart)}
    blas = {f"nvidia/cublas/lib/{light}": library(tmp_path, light)}
    blas[f"nvidia/cublas/lib/{cublas}"] = library(tmp_path, cublas, light)
    index.add("pypi", "nvidia_cuda_runtime_cu12", "12.6", runtime)
    index.add("pypi", "nvidia_cublas_cu12", "12.6", blas)
    backend = {"llama_cpp/lib/libggml-cuda.so": library(tmp_path, "libggml-cuda.so", cudart, cublas)}
    index.add_llama("cu125", libraries=backend)  # too new for the driver
    index.add_llama("cu124", "0.3.20", libraries=backend)  # lags
    index.add_llama("cu122", libraries=backend)
    checkout.make("gpu")
    assert (checkout.torch(), checkout.llama()) == ("2.10.0", "cu122")  # PyPI's last for CUDA 12
    index.add("torch/cu126", "torch", "2.14.1+cu126")
    checkout.make("gpu")
    assert (checkout.torch(), checkout.compiles()) == ("2.14.1+cu126", [])


def test_with_the_toolkit_it_compiles_for_cuda_rather_than_take_the_cpu_s_wheel(checkout, index):
    index.add_llama("cpu")
    checkout.add_gpu("580.65.06", "9.0")
    checkout.add_program("nvcc")
    (checkout.home / "verdict").write_text("pass")
    checkout.make("llama")
    assert "-DGGML_CUDA=on" in checkout.llama()
    checkout.environment["CMAKE_ARGS"] = "-DGGML_BLAS=on"
    checkout.make("llama")
    checkout.make("llama")
    assert "-DGGML_BLAS=on" in checkout.llama() and len(checkout.compiles()) == 2


def test_a_build_that_reads_no_pictures_is_replaced_but_keeps_its_options(checkout, index):
    (checkout.home / "verdict").write_text("pass")
    checkout.make("llama")
    (mtmd := checkout.site / "llama_cpp/lib/libmtmd.so").unlink()
    assert "is ready" in checkout.make("llama") and mtmd.exists()
    assert checkout.make("llama") == "" and len(checkout.compiles()) == 2
    mtmd.unlink()
    (checkout.state / "llama.stamp").write_text("-DGGML_VULKAN=on")
    assert "CMAKE_ARGS=-DGGML_VULKAN=on make llama" in checkout.make("llama", succeeds=False)


def test_a_build_without_pictures_in_pips_cache_is_not_taken(checkout):
    (checkout.home / "verdict").write_text("pass")
    del checkout.environment["PIP_NO_CACHE_DIR"]
    command = [checkout.root / ".venv/bin/python", "-m", "pip", "wheel", "llama-cpp-python"]
    earlier = checkout.environment | {"CMAKE_ARGS": "-DLLAVA_BUILD=off"}
    subprocess.run(command, env=earlier, cwd=checkout.home, check=True, capture_output=True)
    checkout.make("llama")
    assert "Using cached llama_cpp_python" in (checkout.state / "llama.log").read_text()
    assert (checkout.site / "llama_cpp/lib/libmtmd.so").exists() and len(checkout.compiles()) == 2


def test_on_an_old_glibc_it_says_so_and_compiles_with_a_toolkit_that_is_off_the_path(checkout, index):
    index.add_llama("cpu")
    checkout.add_gpu("580.65.06", "9.0")
    (checkout.site / "rhel.pth").write_text("import platform; platform.libc_ver = lambda: ('glibc', '2.28')")
    said = checkout.make("llama")
    assert "glibc 2.35, and this system has 2.28" in said and "nvcc" in said and "driver" not in said
    checkout.add_program("nvcc")
    (toolkit := checkout.home / "cuda" / "bin").mkdir(parents=True)
    (checkout.home / "bin" / "nvcc").rename(toolkit / "nvcc")
    (checkout.home / "verdict").write_text("pass")
    assert "for CUDA, since its CUDA wheels need glibc" in checkout.make("llama")
    assert checkout.compiles()[0].split()[1:] == ["-DGGML_CUDA=on", str(toolkit / "nvcc")]


@pytest.mark.parametrize("target", ["run", "llama"])
def test_llama_cpp_is_installed_where_torch_has_no_wheel(checkout, index, target):
    index.add_llama("cpu")
    shutil.rmtree(index.page("pypi", "torch"))
    checkout.make(target)
    until(is_over)
    assert checkout.llama() == "cpu" and "torch>=2.6" in installation.unfinished()
