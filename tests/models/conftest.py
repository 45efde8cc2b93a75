import pytest
from huggingface_hub import constants

from tests.support.checkpoints import make_checkpoint, make_gguf
from tests.support.hub import MockHub
from tuichat.engines import hardware, llama_library


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty hub, empty caches and no GPU."""
    server = MockHub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    files = server.url + "/{repo_id}/resolve/{revision}/{filename}"  # made from ENDPOINT, on import
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("TUICHAT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setattr(hardware, "torch_gpus", list)
    yield server
    server.stop()


@pytest.fixture
def no_llama(monkeypatch):
    monkeypatch.setattr(llama_library, "installed", lambda: False)
    llama_library.library.cache_clear()
    llama_library.gpus.cache_clear()


@pytest.fixture
def write_catalogue(home):
    def write(text):
        home.mkdir(exist_ok=True)
        (home / "models.toml").write_text(text, encoding="utf-8")
        return home / "models.toml"

    return write


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("checkpoint"), "qwen2", "qwen", shard=True)


@pytest.fixture(scope="session")
def tiny_gguf(checkpoint, tmp_path_factory):
    pytest.importorskip("llama_cpp")
    return make_gguf(checkpoint, tmp_path_factory.mktemp("gguf") / "Modèle 1.GGUF")
