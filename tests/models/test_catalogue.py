from pathlib import Path

import pytest

from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import LocalEntry, RemoteEntry, load_catalogue
from tuichat.models.store.sources import HubSource, checkpoint_files, gguf_files

REMOTE = '[models.a]\nurl = "http://localhost:8000/v1"\nmodel = "m"\n'


def load(**options):
    return load_catalogue(ModelOptions(**options))


def test_the_shipped_catalogue():
    catalogue = load()
    assert catalogue.default == ("granite-3b", "smollm2-1.7b", "smollm2-360m")
    assert catalogue.entry("smollm2-360m") == LocalEntry(
        HubSource("HuggingFaceTB/SmolLM2-360M-Instruct-GGUF", "smollm2-360m-instruct-q8_0.gguf"),
        HubSource("HuggingFaceTB/SmolLM2-360M-Instruct"),
    )


def test_later_files_win_and_the_current_folder_counts_only_when_named(
    write_catalogue, tmp_path, monkeypatch
):
    write_catalogue('default = "granite-3b"\n[models.granite-3b]\ntransformers = "me/mine"')
    (tmp_path / "models.toml").write_text(f'default = ["a"]\n{REMOTE}')
    (tmp_path / "me/mine").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert load().entry("granite-3b") == LocalEntry(transformers=HubSource("me/mine"))
    assert load().default == ("granite-3b",)
    assert "a" not in load().entries
    assert load(catalogue="models.toml").default == ("a",)
    assert "smollm2-135m" in load(catalogue="models.toml").entries


def test_a_file_as_people_save_it(write_catalogue, home):
    path = write_catalogue("")
    text = '\n[models.qwen2.5-0.5b]\ngguf = "mes modèles/Q.GGUF"\n[models.qwen2]\ntransformers = "~/q"\n'
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load().entry("qwen2.5-0.5b") == LocalEntry(gguf=home / "mes modèles/Q.GGUF")
    assert load().entry("qwen2") == LocalEntry(transformers=Path.home() / "q")


def test_a_remote_entry(write_catalogue):
    write_catalogue(REMOTE + 'api_key_env = "KEY"\ncontext = 4096\nserver = "vllm"')
    assert load().entry("a") == RemoteEntry("http://localhost:8000/v1", "m", "KEY", 4096, "vllm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[models.a]\ntransformer = "a/b"',
            "model 'a': unknown key 'transformer': did you mean 'transformers'",
        ),
        ('[model.a]\ngguf = "a.gguf"', "unknown key 'model': did you mean 'models'"),
        ('default = ["smollm2-360"]', "did you mean 'smollm2-360m'"),
        ("default = []", "default must be a list"),
        ('[models.a]\ngguf = "a.gguf"\ndefault = ["a"]', "default belongs at the top"),
        ('[models]\na = "a.gguf"', r"\[models.NAME\]"),
        ("[models.a]", "give it a gguf"),
        ("[models.a]\ngguf = 3", "gguf must be a text"),
        ("[models.a\n", "not valid TOML.*line 1"),
        ('[models.a]\ngguf = "C:\\Users\\m.gguf"', "single quotes"),
        ('[models.a]\ngguf = "a.gguf"\ncontext = 9', "context is only for an entry with a url"),
        (REMOTE + 'gguf = "a.gguf"', "either a url or a gguf"),
        (REMOTE + 'server = "vlm"', "did you mean 'vllm'"),
        (REMOTE + 'context = "8k"', "whole number"),
        (REMOTE + 'api_key_env = "sk-secret"', "not the key itself"),
        (REMOTE.replace("//", "//me:secret@"), "keep passwords out"),
        (REMOTE.replace("http://", ""), "url must look like"),
        (REMOTE.replace('model = "m"', ""), "add model"),
    ],
)
def test_a_mistake_is_named_with_its_file(write_catalogue, text, message):
    path = write_catalogue(text)
    with pytest.raises(ModelError, match=message) as caught:
        load()
    assert str(path) in str(caught.value)
    assert "secret" not in str(caught.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("smolm2-360m", "did you mean 'smollm2-360m'"),
        ("", "There is no model"),
        ("x" * 5000, "There is no model"),
        ("models/lost.GGUF", "no file or folder"),
        ("./lost", "no file or folder"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unknown_model(name, message):
    with pytest.raises(ModelError, match=message):
        load().entry(name)


def test_which_files_make_a_model():
    parts = ["big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"]
    assert gguf_files(["mmproj-Q4_K_M.gguf", "m-f16.gguf", *parts]) == parts
    assert gguf_files(["m-Q2_K.gguf", "m-Q4_K_M.GGUF", *parts]) == ["m-Q4_K_M.GGUF"]
    assert gguf_files(parts[:1]) == []
    needed = ["config.json", "tokenizer.json", "model.safetensors"]
    assert checkpoint_files([*needed, "vocab.json", "consolidated.safetensors", "own.py", "a.bin"]) == needed
    assert checkpoint_files(["config.json", "pytorch_model.bin"]) == []
