"""A package index on loopback, with tiny stand-ins, and a checkout whose Makefile installs from it alone."""

import io
import os
import shutil
import subprocess
import sysconfig
import tarfile
import threading
import time
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from inspect import getsource
from pathlib import Path

import pip

ROOT = Path(__file__).parents[2]
PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]

[project]
dependencies = ["screen", "torch>=2.6"]
optional-dependencies = { llama = ["llama-cpp-python>=0.3.38,<0.4"], dev = ["screen"] }
"""
LLAMA = """
import ctypes, pathlib
BUILD = {build!r}
for library in pathlib.Path(__file__).parent.glob("lib/libggml*.so"):
    ctypes.CDLL(str(library))
def llama_backend_init(): assert BUILD != "broken", "it is broken"
def llama_supports_gpu_offload(): return "cu" in BUILD.lower()
"""
# Its compile notes that it began, and ends when the test writes a verdict.
COMPILE = """
def build_wheel(folder, *_, **__):
    home = Path(os.environ["HOME"])
    with (home / "compiles").open("a") as log:
        print(os.nice(0), os.environ["CMAKE_ARGS"], os.environ.get("CUDACXX", ""), file=log)
    while not (home / "verdict").exists():
        time.sleep(0.05)
    assert (home / "verdict").read_text() != "fail"
    files = {"llama_cpp/__init__.py": LLAMA.format(build=f"compiled {os.environ['CMAKE_ARGS']}")}
    if "-DLLAVA_BUILD=off" not in os.environ["CMAKE_ARGS"]:
        files["llama_cpp/lib/libmtmd.so"] = ""
    return write_wheel(folder, "llama_cpp_python", "0.3.38", files)

def prepare_metadata_for_build_wheel(folder, *_, **__):
    (info := Path(folder, "llama_cpp_python-0.3.38.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: llama_cpp_python\\nVersion: 0.3.38\\n")
    return info.name
"""
EDITABLE = """
def build_editable(folder, *_, **__):
    script = "#!python\\nprint('the first frame')"
    return write_wheel(folder, "app", "1", {"app-1.data/scripts/tuichat": script})
"""


def write_wheel(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, content)
    return path.name


def backend(hook):
    imports = "import os, time, zipfile\nfrom pathlib import Path"
    return "\n".join([imports, f"LLAMA = {LLAMA!r}", getsource(write_wheel), hook])


class Index(ThreadingHTTPServer):
    """Serves `folder`. A request for a path in `held` gets no answer until `release` is set."""

    def __init__(self, folder):
        class Handler(SimpleHTTPRequestHandler):
            def do_GET(handler):
                if handler.path.startswith(self.held):
                    self.release.wait()
                super().do_GET()

            def log_message(*_):
                pass

        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.folder, self.held, self.release = folder, (), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # pip has given up on a held request

    def page(self, index, name):
        (folder := self.folder / index / name.replace("_", "-")).mkdir(parents=True, exist_ok=True)
        return folder

    def add(self, index, name, version, files=None):
        write_wheel(self.page(index, name), name, version, files or {f"{name}/__init__.py": ""})

    def add_llama(self, tag, version="0.3.38", build=None, libraries=None):
        files = {"llama_cpp/__init__.py": LLAMA.format(build=build or tag), "llama_cpp/lib/libmtmd.so": ""}
        self.add(f"llama/{tag}", "llama_cpp_python", version, files | (libraries or {}))

    def add_llama_source(self):
        path = self.page("pypi", "llama_cpp_python") / "llama_cpp_python-0.3.38.tar.gz"
        files = {"pyproject.toml": PROJECT.partition("[project]")[0], "backend.py": backend(COMPILE)}
        with tarfile.open(path, "w:gz") as archive:
            for name, text in files.items():
                entry = tarfile.TarInfo(f"llama_cpp_python-0.3.38/{name}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))

    def close(self):
        self.release.set()
        self.shutdown()
        self.server_close()


class Checkout:
    """The real Makefile and installer, around a stand-in app, with none of this machine's settings."""

    def __init__(self, home, index):
        self.home, self.root = home, home / "checkout"
        self.state = self.root / ".venv" / "install"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        (self.root / "tuichat").mkdir()
        for name in ("Makefile", "tuichat/__init__.py", "tuichat/installation.py"):
            shutil.copy(ROOT / name, self.root / name)
        (self.root / "pyproject.toml").write_text(PROJECT)
        (self.root / "backend.py").write_text(backend(EDITABLE))
        venv.create(self.root / ".venv", symlinks=True)
        self.site = Path(sysconfig.get_path("platlib", "venv", {"platbase": str(self.root / ".venv")}))
        (self.site / "pip").symlink_to(pip.__path__[0])  # quicker than ensurepip
        (self.root / ".venv" / "bin" / "pip").touch()
        (home / "bin").mkdir()
        for program in ("make", "uname"):
            (home / "bin" / program).symlink_to(shutil.which(program))
        self.environment = {
            "HOME": str(home),
            "PATH": str(home / "bin"),
            "CXX": "c++",
            "CUDA_HOME": str(home / "cuda"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{index.url}/pypi",
            "PIP_NO_CACHE_DIR": "1",
            "TUICHAT_TORCH_INDEX": f"{index.url}/torch",
            "TUICHAT_LLAMA_INDEX": f"{index.url}/llama",
        }

    def add_program(self, name, script=""):
        (self.home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.home / "bin" / name).chmod(0o755)

    def add_gpu(self, driver, capability):
        self.add_program("nvidia-smi", f'case "$1" in *driver*) echo {driver};; *) echo {capability};; esac')

    def make(self, target, succeeds=True):
        done = subprocess.run(
            ["make", target], cwd=self.root, env=self.environment, capture_output=True, text=True
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    def python(self, source):
        command = [self.root / ".venv" / "bin" / "python", "-c", source]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True).stdout.strip()

    def torch(self):
        return self.python("from importlib.metadata import version; print(version('torch'))")

    def llama(self):
        return self.python("import llama_cpp; print(llama_cpp.BUILD)")

    def compiles(self):
        return (self.home / "compiles").read_text().splitlines() if (self.home / "compiles").exists() else []


def until(condition):
    while not condition():  # the test's timeout ends it
        time.sleep(0.05)
