"""Loads a checkpoint's parts with transformers: quietly, from disk alone, and running none of its code."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers
from transformers.integrations import hub_kernels

from tuichat.engines.checkpoint import read_json, weight_files
from tuichat.language.errors import ModelError

_SAFE = {"trust_remote_code": False, "local_files_only": True}
_library: Any = transformers
_library.logging.set_verbosity(_library.logging.CRITICAL)
_library.logging.disable_progress_bar()


def _refuse_kernel(name: str, **_: object) -> NoReturn:
    raise ModelError(
        f"This model needs code from the hub ({name}), which tuichat never runs. Use a GGUF of it."
    )


# Where the `kernels` package is installed, transformers fetches native code from the hub. The switch turns
# off the optional uses; quantised checkpoints ignore it.
os.environ["USE_HUB_KERNELS"] = "NO"
vars(hub_kernels)["get_kernel_hub"] = _refuse_kernel


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "cannot allocate memory", "alloc_failed")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        s in str(error).lower() for s in signs
    )


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        if isinstance(error, ModelError) or is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error):
            raise ModelError(
                f"{folder} needs its own Python code, which tuichat never runs. Use a GGUF of this model."
            ) from error
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise ModelError(f"transformers cannot load {folder}: {cause}") from error


def load_config(folder: Path) -> Any:
    weight_files(folder)
    kind = read_json(folder / "config.json").get("model_type")
    with _reading(folder):
        config = _library.AutoConfig.from_pretrained(folder, **_SAFE)
    masked = type(config) in _library.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if masked or config.is_encoder_decoder or type(config) not in _library.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(f"{folder} holds a {kind} model, which does not continue text. Choose a chat model.")
    return config


def load_tokenizer(folder: Path) -> Any:
    with _reading(folder):
        tokenizer = _library.AutoTokenizer.from_pretrained(folder, **_SAFE)
    # With no tokenizer files at all, transformers makes up one that holds only a few special tokens.
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None or backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()):
        raise ModelError(f"{folder} has no usable tokenizer.json. Save the tokenizer beside the weights.")
    return tokenizer


def load_model(folder: Path, config: Any, dtype: Any) -> Any:
    with _reading(folder):
        architecture = _library.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        model, report = _library.AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            # Named, because a config may name a repository of code here.
            attn_implementation="sdpa" if architecture._supports_sdpa else "eager",
            output_loading_info=True,
            **_SAFE,
        )
    if missing := sorted(report["missing_keys"]):  # transformers fills these with noise
        raise ModelError(f"{folder} lacks the weights {missing[0]}. Fetch or save the model again.")
    return model.eval().requires_grad_(False)
