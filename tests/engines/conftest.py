import pytest

from tests.support.checkpoints import make_checkpoint, make_gguf


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the tiny checkpoint with this kind of tokenizer, made once."""
    root = tmp_path_factory.mktemp("tiny")

    def folder(words):
        model_type = "qwen3" if words == "qwen" else "llama"
        return root / words if (root / words).exists() else make_checkpoint(root / words, model_type, words)

    return folder


@pytest.fixture(scope="session", params=["llama", "transformers"])
def tiny_engine(request, tiny):
    """Gives each engine in turn on `tiny(words)`, opened once."""
    if request.param == "llama":
        pytest.importorskip("llama_cpp")
    from tuichat.engines.llama import LlamaEngine
    from tuichat.engines.transformers import TransformersEngine

    opened = {}

    def engine(words, **options):
        folder = tiny(words)
        if request.param == "llama":
            path = folder.with_suffix(".gguf")
            kind, source = LlamaEngine, path if path.exists() else make_gguf(folder, path)
        else:
            kind, source = TransformersEngine, folder
        key = (words, *options.items())
        if key not in opened:
            opened[key] = kind(source, **{"device": "cpu"} | options)
        return opened[key]

    yield engine
    for each in opened.values():
        each.close()
