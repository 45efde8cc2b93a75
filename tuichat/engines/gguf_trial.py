"""Tries a GGUF in another process, once: llama.cpp aborts on some damage instead of reporting it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tuichat import paths
from tuichat.engines.gguf_header import Header, UnreadableGguf, read_header
from tuichat.engines.llama_library import library
from tuichat.language.errors import ModelError

_TRIAL = """
import ctypes, os, resource, sys
import llama_cpp as llama

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
llama.llama_backend_init()
options = llama.llama_model_default_params()
no_gpus = (ctypes.c_void_p * 1)()
options.devices, options.n_gpu_layers, options.use_extra_bufts = ctypes.addressof(no_gpus), 0, False
model = llama.llama_model_load_from_file(os.fsencode(sys.argv[1]), options)
if model:
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = options.n_ubatch = 32
    llama.llama_init_from_model(model, options)
    vocab = llama.llama_model_get_vocab(model)
    text = bytes(range(1, 128)) + "".join(map(chr, range(128, 256))).encode()
    llama.llama_tokenize(vocab, text, len(text), (ctypes.c_int32 * 2048)(), 2048, False, False)
os._exit(0)
"""
CRASHES = {-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGFPE}


def checked_header(path: Path) -> Header:
    """Raises unless it is safe to load the file in this process."""
    header = read_header(path, checks_end=False)  # llama.cpp does
    if header.is_adapter:
        raise ModelError(
            f"{path} is a LoRA adapter, not a model. Name the peft folder that it was made from, or merge it "
            "into its base with llama-export-lora."
        )
    _try_loading(path)
    return header


def _try_loading(path: Path) -> None:
    passed = paths.marker("tried", (paths.stamp(path), library().__version__))
    if passed.exists():
        return
    code = subprocess.call(
        [sys.executable, "-P", "-c", _TRIAL, path],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"GGML_NO_BACKTRACE": "1", "CUDA_VISIBLE_DEVICES": ""},
    )
    if code in CRASHES or code > 1:
        raise UnreadableGguf(path, "it crashed a trial load")
    if code == 0:
        paths.leave_marker(passed)
