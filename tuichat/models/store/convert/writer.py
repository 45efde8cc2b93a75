"""Writes a checkpoint as a Q8_0 GGUF, with any LoRA merged in, a few rows at a time."""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from tuichat.engines.checkpoint import Tensor, tensors
from tuichat.engines.sampling import KEYS, own_sampling
from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
from tuichat.models.store.convert.cache import FAMILIES, NotEquivalent
from tuichat.models.store.convert.lora import Delta, read_deltas
from tuichat.models.store.convert.vocabulary import add_vocabulary

Kind = gguf.GGMLQuantizationType

_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
_STORED = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}
_BLOCK_VALUES = 1 << 20


class _Weight(NamedTuple):
    tensor: Tensor
    delta: Delta | None


def write_gguf(
    folder: Path,
    config: Any,
    words: CheckpointVocabulary,
    target: Path,
    report: Callable[[int, int], None],
    adapter: Path | None = None,
) -> None:
    architecture = FAMILIES[config.model_type]
    writer = gguf.GGUFWriter(target, architecture)
    _add_shape(writer, config)
    weights = _weights(folder, config, adapter)
    for option, value in own_sampling(words.generation).items():
        kind = gguf.GGUFValueType.INT32 if option == "top_k" else gguf.GGUFValueType.FLOAT32
        writer.add_key_value(KEYS[option][1], value, kind)
    factors = _add_rope(writer, config)
    add_vocabulary(writer, words)
    for name, (tensor, _) in weights.items():
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), _size(tensor), _kind(tensor))
    if factors is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    done, total = 0, sum(_size(weight.tensor) for weight in weights.values())
    # The writer takes only whole tensors, and the largest would need gigabytes.
    with target.open("ab") as file:
        for name, (tensor, delta) in weights.items():
            writer.write_padding(file, file.tell())
            interleave = not architecture.startswith("qwen") and bool(re.search(r"attn_[qk]\.", name))
            for block in _blocks(tensor, delta, _head_size(config), interleave):
                done += file.write(gguf.quantize(block, _kind(tensor)).tobytes())
            report(done, total)
        writer.write_padding(file, file.tell())
        if factors is not None:
            file.write(factors.tobytes())
            writer.write_padding(file, file.tell())
        file.flush()
        os.fsync(file.fileno())


def _weights(folder: Path, config: Any, adapter: Path | None) -> dict[str, _Weight]:
    """The checkpoint's tensors, by llama.cpp's names."""
    names = gguf.get_tensor_name_map(_ARCHITECTURES[FAMILIES[config.model_type]], config.num_hidden_layers)
    stored, weights = tensors(folder), {}
    for name, tensor, delta in _unfused(stored, read_deltas(adapter, stored) if adapter else {}):
        if name.endswith("rotary_emb.inv_freq"):
            continue
        known = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if tensor.dtype not in _STORED:
            raise NotEquivalent(f"it is already quantised ({tensor.dtype})")
        if known is None:
            raise NotEquivalent(f"llama.cpp has no place for its tensor {name}")
        weights[known] = _Weight(tensor, delta)
    return weights


def _unfused(
    stored: dict[str, Tensor], deltas: dict[str, Delta]
) -> Iterator[tuple[str, Tensor, Delta | None]]:
    """Granite 4.0 keeps a layer's gate and up projections as one tensor."""
    for name, tensor in stored.items():
        delta = deltas.get(name)
        if "shared_mlp.input_linear" not in name or tensor.dtype not in _STORED:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor, delta
            continue
        shape = (tensor.shape[0] // 2, *tensor.shape[1:])
        size = math.prod(shape) * np.dtype(_STORED[tensor.dtype]).itemsize
        for index, part in enumerate(("mlp.gate_proj", "mlp.up_proj")):
            yield (
                name.replace("shared_mlp.input_linear", part),
                replace(tensor, shape=shape, offset=tensor.offset + index * size),
                delta and Delta(np.split(delta.up, 2)[index], delta.down),
            )


def _kind(tensor: Tensor) -> Kind:
    if len(tensor.shape) == 1:
        return Kind.F32
    return Kind.F16 if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[Kind.Q8_0][0] else Kind.Q8_0


def _size(tensor: Tensor) -> int:
    values, size = gguf.GGML_QUANT_SIZES[_kind(tensor)]
    return math.prod(tensor.shape) // values * size


def _blocks(
    tensor: Tensor, delta: Delta | None, head: int, interleave: bool
) -> Iterator[NDArray[np.float32]]:
    """The tensor's rows as float32, in runs of whole attention heads."""
    height, width = tensor.shape[0], math.prod(tensor.shape[1:])
    step = max(1, _BLOCK_VALUES // width // head) * head
    with tensor.file.open("rb") as file:
        file.seek(tensor.offset)
        for start in range(0, height, step):
            raw: Any = np.fromfile(file, _STORED[tensor.dtype], min(step, height - start) * width)
            # bfloat16, which numpy lacks, is the upper half of a float32.
            block = (raw.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "BF16" else raw
            if delta:
                block = block.reshape(-1, width) + delta.up[start : start + step] @ delta.down
            if interleave:  # transformers keeps a head's rotary pairs as two halves; llama.cpp, side by side
                block = block.reshape(-1, 2, head // 2, width).swapaxes(1, 2)
            yield block.astype(np.float32, copy=False).reshape(-1, width)


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    kinds = set(getattr(config, "layer_types", None) or ())
    # A window only shows in texts longer than the check reads.
    if "sliding_attention" in kinds:
        raise NotEquivalent("llama.cpp would ignore its sliding window")
    if getattr(config, "num_local_experts", None) or kinds - {"attention", "full_attention"}:
        raise NotEquivalent("it has recurrent layers or experts")
    if config.hidden_act != "silu":
        raise NotEquivalent(f"llama.cpp would ignore its {config.hidden_act} activation")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "shared_intermediate_size", config.intermediate_size))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    if FAMILIES[config.model_type] == "granite":
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _add_rope(writer: gguf.GGUFWriter, config: Any) -> NDArray[np.float32] | None:
    """Returns what each rotary frequency is divided by, where they are scaled unevenly."""
    rope, head = config.rope_parameters, _head_size(config)
    kind = rope.get("rope_type", "default")
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(head)
    if kind == "llama3" and config.model_type == "llama":
        frequencies = rope["rope_theta"] ** (-np.arange(0, head, 2) / head)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / max(high - low, 1e-9), 0, 1)
        return np.asarray(1 / ((1 - kept) / rope["factor"] + kept), np.float32)
    usual = {"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings"}
    if kind in ("linear", "yarn") and set(rope) <= usual:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        if kind == "yarn":
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    elif kind != "default":
        raise NotEquivalent(f"llama.cpp would not scale its positions the same way ({kind})")
    return None
