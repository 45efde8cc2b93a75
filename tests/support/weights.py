"""Fixtures for tests that need real weights."""

from contextlib import closing
from pathlib import Path

import pytest

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _downloaded(repo):
    from tuichat.models.store.download import Hub
    from tuichat.models.store.hub_cache import cached
    from tuichat.models.store.sources import HubSource
    from tuichat.threads import Job

    return cached(HubSource(repo), gguf=False) or Hub().fetch(HubSource(repo), False, Job())


def _converted(folder, name):
    from tuichat.models.store.convert.cache import converted
    from tuichat.threads import Job

    return converted(folder, name, Job())


@pytest.fixture(scope="session")
def model_folder():
    """The checkpoint, downloaded on first use."""
    return _downloaded(REPO)


@pytest.fixture(scope="session")
def gguf_path(model_folder, cache) -> Path:
    """The same model as a Q8_0 GGUF, made by our converter and kept between runs."""
    pytest.importorskip("llama_cpp")
    return _converted(model_folder, "smollm2-135m")


@pytest.fixture
def unquantised_gguf(model_folder, tmp_path, monkeypatch):
    """The same model in float32, to compare figures.

    At Q8_0 the activations are rounded too, and two builds on one CPU may give a probability 0.1 apart.
    """
    pytest.importorskip("llama_cpp")
    from tests.support.checkpoints import make_gguf
    from tuichat.models.store.convert import writer

    monkeypatch.setattr(writer, "_kind", lambda tensor, matrices: writer.Kind.F32)
    yield (path := make_gguf(model_folder, tmp_path / "float32.gguf"))
    path.unlink()


@pytest.fixture(scope="session", params=["llama", "transformers"])
def engine(request):
    """Each engine in turn, on the CPU. Tests share it, so they leave it open and expect a used cache."""
    if request.param == "llama":
        path = request.getfixturevalue("gguf_path")
        from tuichat.engines.llama import LlamaEngine

        opened = LlamaEngine(path, "cpu")
    else:
        from tuichat.engines.transformers import TransformersEngine

        opened = TransformersEngine(request.getfixturevalue("model_folder"), "cpu")
    with closing(opened):
        yield opened


@pytest.fixture(scope="session")
def larger(cache):
    """Gives the GGUF of a larger SmolLM2, by its size. For tests that are marked slow."""
    pytest.importorskip("llama_cpp")
    return lambda size: _converted(_downloaded(f"HuggingFaceTB/SmolLM2-{size}-Instruct"), f"smollm2-{size}")
