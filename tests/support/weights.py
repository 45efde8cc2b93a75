"""Fixtures for tests that need real weights."""

from contextlib import closing
from pathlib import Path

import pytest

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def model_folder():
    """The checkpoint, downloaded on first use."""
    from tuichat.models.store.download import Hub, cached
    from tuichat.models.store.sources import HubSource
    from tuichat.threads import Job

    return cached(HubSource(REPO), gguf=False) or Hub().fetch(HubSource(REPO), False, Job())


@pytest.fixture(scope="session")
def gguf_path(model_folder, cache) -> Path:
    """The same model as a Q8_0 GGUF, made by our converter and kept between runs."""
    pytest.importorskip("llama_cpp")
    from tuichat.models.store.convert import converted
    from tuichat.threads import Job

    return converted(model_folder, "smollm2-135m", Job())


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
