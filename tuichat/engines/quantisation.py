"""Which quantised checkpoints run. transformers loads one of an unknown kind as if plain, into noise."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tuichat.engines.checkpoint import read_json, tensors
from tuichat.language.errors import ModelError

MODELOPT_FILE = "hf_quant_config.json"
# These are unpacked to 16 bits as they load, since their own kernels come from the hub. And their growth.
UNPACKED = {"fp8": 2.0, "mxfp4": 3.2}
_PACKAGES = {"bitsandbytes": "bitsandbytes", "compressed-tensors": "compressed_tensors"}
_PLAIN_TYPES = ("F16", "BF16", "F32", "F64")
_INSTEAD = "Use a GGUF of this model, or the checkpoint that it was quantised from."


def quantisation(folder: Path) -> str | None:
    """The method that the checkpoint's settings name. Needs only its small JSON files."""
    settings = _settings(folder)
    method = str(settings.get("quant_method") or "").lower()
    if not method and (settings.get("load_in_4bit") or settings.get("load_in_8bit")):
        return "bitsandbytes"
    if method in ("", "modelopt") and (folder / MODELOPT_FILE).is_file():
        method, settings = "modelopt", _table(read_json(folder / MODELOPT_FILE), "quantization")
    if method == "modelopt" or "quant_algo" in settings:
        return f"ModelOpt {settings.get('quant_algo') or ''}".strip()
    if not method and "bits" in _table(read_json(folder / "config.json"), "quantization"):
        return "MLX"
    return method or ("an unnamed method" if settings else None)


def check_quantisation(folder: Path, name: object) -> None:
    """Raises unless the checkpoint will run right. Needs only its small JSON files."""
    method = quantisation(folder)
    if method is None or method in UNPACKED:
        return
    if method not in _PACKAGES:
        raise _unsupported(name, f"with {method}")
    if not find_spec(_PACKAGES[method]):
        raise ModelError(
            f"{name} is quantised with {method}, which is not installed. Run `pip install {method}`, "
            "or use a GGUF of this model."
        )


def check_weights(folder: Path) -> None:
    """`check_quantisation`, and that the weights are stored as the settings say."""
    stored = tensors(folder)
    check_quantisation(folder, folder)
    method, block = quantisation(folder), _settings(folder).get("weight_block_size") or ()
    for name, tensor in stored.items():
        if not name.endswith("weight") or tensor.dtype in _PLAIN_TYPES or method in _PACKAGES:
            continue
        if method != "fp8":
            raise _unsupported(folder, f"to {tensor.dtype} in a way that its config.json does not name")
        if f"{name}_scale_inv" not in stored:
            raise _unsupported(folder, "to FP8 with scales in vLLM's layout, or none")
        # transformers takes the blocks to be of equal size, so a shorter last one shifts their scales.
        if any(size > step and size % step for size, step in zip(tensor.shape[-2:], block, strict=False)):
            raise _unsupported(folder, "to FP8 in blocks that do not divide its weights")


def _unsupported(name: object, how: str) -> ModelError:
    return ModelError(f"{name} is quantised {how}, which tuichat cannot run. {_INSTEAD}")


def _settings(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    places = (("quantization_config",), ("text_config", "quantization_config"), ("compression_config",))
    return next(filter(None, (_table(config, *keys) for keys in places)), {})


def _table(settings: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}
