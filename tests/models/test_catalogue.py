from dataclasses import replace
from pathlib import Path

import pytest

from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.store.catalogue import LocalEntry, RemoteEntry, load_catalogue
from tuichat.models.store.sources import HubSource, checkpoint_files, gguf_files

LOCAL = '[models.a]\ngguf = "a.gguf"\n'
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
    ("written", "think"), [("false", False), ('"on"', True), ('"High"', "high"), ("1", 1), ("0", False)]
)
def test_an_entry_without_a_source_amends_the_earlier_one(write_catalogue, written, think):
    shipped = load().entry("granite-3b")
    write_catalogue(f'[models.granite-3b]\ncontext = 512\ndevice = "cpu"\ntop_k = 5\nthink = {written}')
    entry = load().entry("granite-3b")
    assert entry == replace(shipped, context=512, device="cpu", defaults={"top_k": 5, "think": think})
    assert type(entry.defaults["think"]) is type(think)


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
        (LOCAL + 'server = "vllm"', "server is only for an entry with a url"),
        (LOCAL + "context = true", "whole number"),
        (LOCAL + 'device = "gpu0"', "no device 'gpu0'"),
        (LOCAL + 'temperature = "0,7"', "temperature must be a number from 0, not '0,7'"),
        (LOCAL + "top_p = 95", "top_p must be a number from 0 to 1"),
        (LOCAL + "top_k = true", "top_k must be a number, not true"),
        (LOCAL + 'think = "max"', 'think must be true, false, "low"'),
        (LOCAL + "thinking = false", "did you mean 'think'"),
        (LOCAL + "gguf_gb = nan", "number of gigabytes"),
        (LOCAL + "[models.a.sampling]\ntemperature = 1", "in one table with its settings"),
        ('[models.a]\ntransformers = "me/m:Q4_K_M"', "write gguf = 'me/m:Q4_K_M'"),
        ('[models.a]\ngguf = "http://localhost/m.gguf?key=secret"', "A server goes in url"),
        (REMOTE + 'device = "cpu"', "device is not for an entry with a url"),
        (REMOTE + 'gguf = "a.gguf"', "either a url or a gguf"),
        (REMOTE + 'server = "vlm"', "did you mean 'vllm'"),
        (REMOTE + 'context = "8k"', "whole number"),
        (REMOTE + 'api_key_env = "sk-secret"', "not the key itself"),
        (REMOTE.replace("//", "//me:secret@"), "keep passwords out"),
        (REMOTE.replace("http://", ""), "url must look like"),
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


@pytest.mark.parametrize(
    ("best", "others"),
    [
        ("M-KQuant-17GB-Q4_K_M", ["dflash-M-Q4_K_M", "mtp-M-Q4_K_M", "eagle3-M-Q4_K_M", "dspark-M-Q4_K_M"]),
        ("M-UD-Q4_K_XL", ["M-Q8_0", "M-Q5_K_M", "M-BF16", "M-UD-Q2_K_XL", "M-Q4_0"]),
        ("M-IQ4_XS", ["M-Q8_0", "M-IQ2_M", "M"]),
        ("M-MTP-Q4_K_M", ["M-MTP-Q8_0", "MMPROJ-Q4_K_M"]),
        ("Q4_0-tuned.q4_k_m", ["Q4_K_M-tuned.q8_0"]),
        ("gpt-oss-20b-MXFP4", ["gpt-oss-20b-F16"]),
        ("M-Q8_0", ["M-Q4_K_M-00001-of-00002"]),
        ("imatrix/M-Q6_K", ["M-F32", "imatrix_unsloth"]),
    ],
)
def test_the_best_gguf_is_a_whole_model_near_four_bits(best, others):
    assert gguf_files([f"{name}.gguf" for name in [*others, best]]) == [f"{best}.gguf"]


def test_which_files_make_a_model():
    parts = ["big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"]
    assert gguf_files(["mmproj-Q4_K_M.gguf", "m-f16.gguf", *parts]) == parts
    assert gguf_files(["m-Q2_K.gguf", "m-Q4_K_M.GGUF", *parts]) == ["m-Q4_K_M.GGUF"]
    assert gguf_files(parts[:1]) == []
    needed = ["config.json", "tokenizer.json", "model.safetensors"]
    assert checkpoint_files([*needed, "vocab.json", "consolidated.safetensors", "own.py", "a.bin"]) == needed
    assert checkpoint_files(["config.json", "pytorch_model.bin"]) == []
