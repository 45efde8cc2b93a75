"""Loads a checkpoint's parts with transformers: quietly, from disk alone, and running none of its code."""

import copy
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers
from transformers.integrations import hub_kernels

from tuichat.engines.checkpoint import (
    ADAPTER_FILES,
    INDEX,
    has_adapter,
    read_json,
    weight_files,
)
from tuichat.engines.quantisation import UNPACKED, check_weights, quantisation
from tuichat.language.errors import ModelError
from tuichat.text import brief

_SAFE = {"trust_remote_code": False, "local_files_only": True}
_library: Any = transformers
_library.logging.set_verbosity(_library.logging.CRITICAL)
_library.logging.disable_progress_bar()
logging.getLogger("accelerate").setLevel(logging.ERROR)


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
        raise ModelError(f"transformers cannot load {folder}: {brief(error)}.") from error


def _auto_class(config: Any, sees: bool = False) -> Any:
    """Unless it `sees`, a model of text and images is loaded for text alone, if it has a class for that."""
    takes_images = type(config) in _library.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if type(config) in _library.MODEL_FOR_CAUSAL_LM_MAPPING and not (sees and takes_images):
        return _library.AutoModelForCausalLM
    return _library.AutoModelForImageTextToText if takes_images else None


def load_config(folder: Path) -> Any:
    check_weights(folder)
    kind = read_json(folder / "config.json").get("model_type")
    with _reading(folder):
        config = _library.AutoConfig.from_pretrained(folder, **_SAFE)
    masked = type(config) in _library.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if masked or config.is_encoder_decoder or _auto_class(config) is None:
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


def load_processor(folder: Path, config: Any) -> Any:
    """For pictures alone. Its parts for video and sound stay out: they would need torchvision and more."""
    with _reading(folder):
        whole = _library.PROCESSOR_MAPPING[type(config)]
        unused = set(whole.get_attributes()) - {"image_processor", "tokenizer"}
        unchecked: Any = type(whole.__name__, (whole,), {"check_argument_for_proper_class": lambda *_: None})
        return unchecked.from_pretrained(folder, **dict.fromkeys(unused, False), **_SAFE)


def _options(config: Any, sees: bool) -> dict[str, Any]:
    architecture = _auto_class(config, sees)._model_mapping[type(config)]
    # Named, because a config may name a repository of code here.
    return {"attn_implementation": "sdpa" if architecture._supports_sdpa else "eager"}


def load_skeleton(folder: Path, config: Any, sees: bool) -> Any:
    """The model's modules, with shapes and no weights."""
    with _reading(folder), torch.device("meta"):
        config = copy.deepcopy(config)
        return _auto_class(config, sees).from_config(
            config, trust_remote_code=False, **_options(config, sees)
        )


def load_model(
    folder: Path,
    config: Any,
    dtype: Any,
    device_map: Mapping[str, str] | None = None,
    adapter: Path | None = None,
    sees: bool = False,
) -> Any:
    # On an H100 or B200, SDPA prefers cuDNN, which plans anew for each key length: some 30 ms a token.
    torch.backends.cuda.enable_cudnn_sdp(False)
    config = copy.deepcopy(config)
    if quantisation(folder) in UNPACKED:
        holder = config if getattr(config, "quantization_config", None) else config.get_text_config()
        holder.quantization_config["dequantize"] = True
    with _reading(folder), _without_adapter(folder) as base:
        model, report = _auto_class(config, sees).from_pretrained(
            base,
            config=config,
            dtype=dtype,
            device_map=device_map,
            use_safetensors=True,
            output_loading_info=True,
            **_options(config, sees),
            **_SAFE,
        )
    if missing := sorted(report["missing_keys"]):  # transformers fills these with noise
        raise ModelError(f"{folder} lacks the weights {missing[0]}. Fetch or save the model again.")
    if adapter:
        _apply(adapter, model, folder)
    return model.eval().requires_grad_(False)


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """transformers would apply an adapter beside the weights itself, then not tell what the base lacks."""
    if not has_adapter(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        tops = {file.relative_to(folder).parts[0] for file in weight_files(folder)}
        for name in ("config.json", INDEX, *tops):
            Path(links, name).symlink_to(folder.absolute() / name)
        yield Path(links)


def _apply(adapter: Path, model: Any, base: Path) -> None:
    """Beside the weights, as it was trained: merging it into 16 bits would round much of it away."""
    import peft  # it takes a second or two

    misfit = f"The adapter in {adapter} does not fit {base}"
    advice = "Check its base_model_name_or_path, or merge it with peft and name the merged model."
    try:
        with _reading(adapter):
            settings = peft.LoraConfig.from_peft_type(**read_json(adapter / ADAPTER_FILES[0]))
            # It changes `model` in place. transformers' own `load_adapter` drops a DoRA's magnitudes.
            report = peft.PeftModel(model, settings).load_adapter(
                str(adapter.absolute()), "default", torch_device="cpu"
            )
    except ModelError as error:
        if "size mismatch" in str(error.__cause__):
            raise ModelError(f"{misfit}: their shapes differ. {advice}") from error
        raise
    if odd := sorted({*report.missing_keys, *report.unexpected_keys}):
        raise ModelError(f"{misfit}: only one of them has a place for {odd[0]}. {advice}")
