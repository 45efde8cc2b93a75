"""Writes a model that transformers has loaded as a GGUF, with any LoRA merged in, a tensor at a time."""

import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from tuichat.engines.sampling import KEYS, own_sampling
from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
from tuichat.models.store.convert.cache import FAMILIES, NotEquivalent
from tuichat.models.store.convert.vocabulary import add_vocabulary

Kind = gguf.GGMLQuantizationType

_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
_FUSED = "shared_mlp.input_linear"  # Granite 4.0 keeps a layer's gate and up projections as one tensor


def check_layers(config: Any) -> None:
    """Raises if llama.cpp would run other layers than transformers does."""
    kinds = set(getattr(config, "layer_types", None) or ())
    # A window only shows in texts longer than the check reads.
    if "sliding_attention" in kinds:
        raise NotEquivalent("llama.cpp would ignore its sliding window")
    if getattr(config, "num_local_experts", None) or kinds - {"attention", "full_attention"}:
        raise NotEquivalent("it has recurrent layers or experts")
    if config.hidden_act != "silu":
        raise NotEquivalent(f"llama.cpp would ignore its {config.hidden_act} activation")


def write_gguf(
    model: Any, words: CheckpointVocabulary, target: Path, report: Callable[[int, int], None], bits: int = 8
) -> None:
    # llama.cpp computes bfloat16 on any card, and a model that was trained in it may overflow float16.
    matrices = Kind.Q8_0 if bits == 8 else Kind.F16 if model.dtype == torch.float16 else Kind.BF16
    writer = gguf.GGUFWriter(target, FAMILIES[model.config.model_type])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{matrices.name}"])
    _add_shape(writer, model.config)
    _add_rope(writer, model.config)
    add_vocabulary(writer, words)
    for option, value in own_sampling(words.generation).items():
        kind = gguf.GGUFValueType.INT32 if option == "top_k" else gguf.GGUFValueType.FLOAT32
        writer.add_key_value(KEYS[option][1], value, kind)
    done = total = 0
    for name, tensor in _tensors(model, merges=False):
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, _kind(tensor, matrices)))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, _kind(tensor, matrices))
        total += size
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    with target.open("ab") as file:  # the writer's own way does not say that a disk is full
        writer.write_padding(file, file.tell())
        for name, tensor in _tensors(model, merges=True):
            if not writer.arch.startswith("qwen") and re.search(r"attn_[qk]\.", name):
                tensor = _interleaved(tensor, _head_size(model.config))
            done += file.write(gguf.quantize(tensor.float().numpy(), _kind(tensor, matrices)).data)
            writer.write_padding(file, file.tell())
            report(done, total)
        file.flush()
        os.fsync(file.fileno())


def _tensors(model: Any, merges: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """The weights, by llama.cpp's names. `merges` adds the LoRA's change to each, which takes time."""
    config = model.config
    names = gguf.get_tensor_name_map(_ARCHITECTURES[FAMILIES[config.model_type]], config.num_hidden_layers)
    for path, tensor in model.named_parameters(remove_duplicate=False):
        is_tied = path == "lm_head.weight" and tensor is model.get_input_embeddings().weight
        if is_tied or re.search(r"\.lora_[AB]\.default\.weight$", path):
            continue
        if path.endswith(".base_layer.weight"):
            lora = model.get_submodule(path.removesuffix(".base_layer.weight"))
            if getattr(lora, "lora_variant", True):
                raise NotEquivalent("only a plain LoRA is merged, and its adapter is a DoRA or the like")
            tensor = tensor + lora.get_delta_weight("default").float() if merges else tensor
        path = path.replace(".base_layer", "").replace("shared_mlp.output_linear", "mlp.down_proj")
        parts = (
            [path.replace(_FUSED, f"mlp.{one}_proj") for one in ("gate", "up")] if _FUSED in path else [path]
        )
        for part, rows in zip(parts, tensor.chunk(len(parts)), strict=True):
            if (name := names.get_name(part, try_suffixes=(".weight", ".bias"))) is None:
                raise NotEquivalent(f"llama.cpp has no place for its tensor {part}")
            yield name, rows
    if config.rope_parameters.get("rope_type") == "llama3":
        yield "rope_freqs.weight", _rope_factors(model)


def _kind(tensor: torch.Tensor, matrices: Kind) -> Kind:
    if tensor.ndim == 1:
        return Kind.F32
    return Kind.F16 if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[matrices][0] else matrices


def _interleaved(tensor: torch.Tensor, head: int) -> torch.Tensor:
    """transformers keeps a head's rotary pairs as two halves; llama.cpp, side by side."""
    return tensor.reshape(-1, 2, head // 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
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


def _add_rope(writer: gguf.GGUFWriter, config: Any) -> None:
    rope = config.rope_parameters
    kind = rope.get("rope_type", "default")
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(_head_size(config))
    usual = {"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings"}
    if kind in ("linear", "yarn") and set(rope) <= usual:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        if kind == "yarn":
            writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    elif kind != "default" and (kind, config.model_type) != ("llama3", "llama"):
        raise NotEquivalent(f"llama.cpp would not scale its positions the same way ({kind})")


def _rope_factors(model: Any) -> torch.Tensor:
    """What each rotary frequency is divided by, for Llama 3, which scales them unevenly."""
    head, base = _head_size(model.config), model.config.rope_parameters["rope_theta"]
    factors: torch.Tensor = base ** (-torch.arange(0, head, 2) / head) / model.model.rotary_emb.inv_freq
    return factors
