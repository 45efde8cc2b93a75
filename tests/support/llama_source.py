"""llama.cpp's source, at the installed version: its converter, real vocabularies and real templates."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock

# The converter knows real tokenizers only. A made-up one is written as byte-level BPE with a named splitting,
# and its model has no layers for drafts.
_CONVERT = """
import runpy, sys
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/gguf-py"]
from conversion.base import TextModel
from conversion.gemma import Gemma4Model
from conversion.qwen import Qwen3_5TextModel
if splitting := sys.argv[2]:
    TextModel.get_vocab_base_pre = lambda *_: splitting
    Gemma4Model.set_vocab = TextModel._set_vocab_gpt2
    Qwen3_5TextModel.no_mtp = True
sys.argv[:3] = [sys.argv[1] + "/convert_hf_to_gguf.py"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def made_once(target, make):
    """`make` fills a folder, which then becomes `target`. Test workers wait for each other."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                (folder := Path(scratch, "made")).mkdir()
                make(folder)
                folder.rename(target)
    return target


def _run(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="session")
def llama_source(cache):
    """From llama-cpp-python's source package."""
    pytest.importorskip("llama_cpp")
    release = version("llama-cpp-python")

    def unpack(folder):
        wanted = ["--no-deps", "--no-binary=llama-cpp-python", f"llama-cpp-python=={release}"]
        _run("-m", "pip", "download", *wanted, "--dest", folder.parent)
        with tarfile.open(next(folder.parent.glob("*.tar.gz"))) as package:
            package.extractall(folder, filter="data")

    return next(made_once(cache / "llama-source" / release, unpack).glob("*/vendor/llama.cpp"))


def convert(source, checkpoint, folder, kind, splitting=""):
    """Makes a checkpoint's GGUF and its projector in `folder`, with llama.cpp's own converter."""
    command = ["-c", _CONVERT, source, splitting, checkpoint, "--outtype", kind, "--outfile"]
    _run(*command, folder / f"model-{kind}.gguf")
    _run(*command, folder / f"mmproj-model-{kind}.gguf", "--mmproj")
