"""The chat templates and vocabularies in llama.cpp's source and in trl, fetched into pytest's cache."""

import subprocess
import sys
import zipfile

import pytest

from tests.support.llama_source import made_once
from tuichat.engines.llama_library import library
from tuichat.engines.llama_tokenizer import GgufVocabulary
from tuichat.testing.toy import ToyEngine


@pytest.fixture(scope="session")
def files(llama_source, cache):
    """By name, without the suffix."""

    def unpack(folder):
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--dest", folder.parent]
        subprocess.run([*download, "trl==1.21.0"], check=True)
        with zipfile.ZipFile(folder.parent / "trl-1.21.0-py3-none-any.whl") as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if "chat_template" in name])

    folders = llama_source / "models", made_once(cache / "trl-1.21.0-chat", unpack)
    found = (file for folder in folders for file in sorted(folder.rglob("*")))
    return {
        file.stem: file
        for file in found
        if file.suffix in (".jinja", ".gguf") or file.stem == "chat_template_utils"
    }


@pytest.fixture
def with_vocabulary(files):
    """Makes an engine with a real vocabulary and template, and a function for its logits."""
    llama, loaded = library(), []

    def make(vocabulary, template, predict=None):
        options = llama.llama_model_default_params()
        options.vocab_only = True
        loaded.append(llama.llama_model_load_from_file(bytes(files[f"ggml-vocab-{vocabulary}"]), options))
        tokenizer = GgufVocabulary(loaded[-1]).tokenizer
        engine = ToyEngine(predict, template=files[template].read_text())
        engine.vocabulary, engine.tokenize = tokenizer.vocabulary(), tokenizer.tokenize
        engine.control_tokens, engine.cache = tokenizer.control, type(engine.cache)(engine.vocabulary, True)
        return engine

    yield make
    for model in loaded:
        llama.llama_model_free(model)
