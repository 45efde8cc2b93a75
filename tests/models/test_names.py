import pytest

from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import RemoteEntry, load_catalogue
from tuichat.models.store.names import public_name

FILES = [
    "M-BF16.gguf",
    "M-F16.gguf",
    "M-Q4_K_M.gguf",
    "M-UD-Q4_K_M.gguf",
    "M-UD-Q4_K_XL.gguf",
    "my M.q5_0.gguf",
    "mmproj-F32.gguf",
    "Q8_0/M-Q8_0-00001-of-00002.gguf",
    "Q8_0/M-Q8_0-00002-of-00002.gguf",
]
HUB = "https://huggingface.co/me/M"


def entry(name):
    return load_catalogue(ModelOptions()).entry(name)


@pytest.mark.parametrize(
    ("name", "file", "revision"),
    [
        ("me/M:Q4_K_M", "M-Q4_K_M.gguf", "main"),
        ("me/M:f16", "M-F16.gguf", "main"),
        ("me/M:UD-Q4_K_M", "M-UD-Q4_K_M.gguf", "main"),
        ("me/M:Q4_K_XL", "M-UD-Q4_K_XL.gguf", "main"),
        ("me/M:Q8_0", FILES[-2], "main"),
        ("me/M:Q4_K", None, "main"),
        ("me/M:F32", None, "main"),
        ("hf.co/me/M", "M-Q4_K_M.gguf", "main"),
        ("hf.co/me/M:latest", "M-Q4_K_M.gguf", "main"),
        ("hf.co/me/M:M-BF16.gguf", "M-BF16.gguf", "main"),
        ("huggingface.co/me/M:Q5_0", "my M.q5_0.gguf", "main"),
        (f"{HUB}/", "M-Q4_K_M.gguf", "main"),
        (f"{HUB}?show_file_info=M-F16.gguf#use", "M-F16.gguf", "main"),
        (f"{HUB}/tree/main", "M-Q4_K_M.gguf", "main"),
        (f"{HUB}/tree/main/Q8_0", FILES[-2], "main"),
        (f"{HUB}/tree/refs%2Fpr%2F3", "M-Q4_K_M.gguf", "refs/pr/3"),
        (f"{HUB}/blob/main/README.md", "M-Q4_K_M.gguf", "main"),
        (f"{HUB}/blob/v2/my%20M.q5_0.gguf", "my M.q5_0.gguf", "v2"),
        (f"{HUB}/resolve/main/{FILES[-1]}?download=true", FILES[-2], "main"),
    ],
)
def test_a_place_on_the_hub(name, file, revision):
    source = entry(name).gguf
    assert (source.repo, source.revision) == ("me/M", revision)
    assert next(iter(source.gguf_files(FILES)), None) == file
    assert entry(public_name(name)) == entry(name)


@pytest.mark.parametrize(
    ("name", "url", "model"),
    [
        ("http://box:8000/v1", "http://box:8000/v1", ""),
        ("http://box:8000/#me/M@q4", "http://box:8000/v1", "me/M@q4"),
        ("https://box/api/v1/chat/completions?version=2#m:7b", "https://box/api/v1?version=2", "m:7b"),
        ("https://router.huggingface.co/v1#me/M", "https://router.huggingface.co/v1", "me/M"),
    ],
)
def test_a_url_is_a_server_with_no_key(name, url, model):
    assert entry(name) == RemoteEntry(url, model, api_key_env=None)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":99", "http://127.0.0.1:99"),
        ("[::]:99", "http://127.0.0.1:99"),
        ("::1", "http://[::1]:11434"),
        (' "box" ', "http://box:11434"),
        ("https://box/ollama/", "https://box/ollama"),
        ("http://box:99/v1", "http://box:99"),
    ],
)
def test_ollama_is_where_its_own_client_looks(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert entry("ollama:hf.co/me/M:Q4_0") == RemoteEntry(f"{url}/v1", "hf.co/me/M:Q4_0", server="ollama")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("http://me:secret@box/v1", "keep passwords out"),
        ("http://me:se/c#secret@box/v1", "must look like"),
        ("me:secret@box:8000/v1", "must look like"),
        ("box:8000/v1?key=secret", "must look like"),
        ("htp://secret@box/v1", "must look like"),
        ("https://box/m.gguf?signature=secret", "Fetch that file"),
        ("https://me:secret@huggingface.co/datasets/me/rows", "not a model's address"),
        (f"{HUB}/tree/..%2F..?token=secret", "not a model's address"),
        ("ollama:", "Name one of Ollama's"),
        ("qwen3:8b", "write ollama:qwen3:8b"),
    ],
)
def test_a_wrong_name_is_explained_without_its_credentials(name, message):
    with pytest.raises(ModelError, match=message) as caught:
        entry(name)
    assert "secret" not in f"{caught.value} {public_name(name)}"
