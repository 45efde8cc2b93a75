"""Tiny random models whose caches differ: recurrent layers, sliding windows, and layers that share keys."""

import gguf
import numpy as np

from tests.support.checkpoints import make_checkpoint

WINDOW = 24
_ALTERNATING = {"head_dim": 32, "sliding_window": WINDOW}
CHECKPOINTS = {
    "llama": ("llama", {}),
    "qwen3.5": (
        "qwen3_5_text",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "head_dim": 32,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
    ),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "gemma": ("gemma3_text", _ALTERNATING | {"layer_types": ["sliding_attention", "full_attention"]}),
    "gemma, shared keys": (
        "gemma4_text",
        _ALTERNATING
        | {
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "global_head_dim": 32,
            "vocab_size_per_layer_input": 384,
            "hidden_size_per_layer_input": 16,
        },
    ),
}

# llama.cpp's names and shapes for the same designs, at a width of 64 with two heads of 32.
_FEED_FORWARD = {"attn_norm": [64], "ffn_gate": [96, 64], "ffn_up": [96, 64], "ffn_down": [64, 96]}
_ATTENTION = {"attn_q": [64, 64], "attn_k": [32, 64], "attn_v": [32, 64], "attn_output": [64, 64]}
_NORMED = _ATTENTION | {"attn_q_norm": [32], "attn_k_norm": [32]}
_DELTA_NET = {
    "attn_qkv": [96, 64],
    "attn_gate": [32, 64],
    "ssm_conv1d": [96, 4],
    "ssm_dt.bias": [2],
    "ssm_a": [2],
    "ssm_beta": [2, 64],
    "ssm_alpha": [2, 64],
    "ssm_norm": [16],
    "ssm_out": [64, 32],
}
_CONVOLUTION = {"shortconv.conv": [64, 3], "shortconv.in_proj": [192, 64], "shortconv.out_proj": [64, 64]}
GGUFS = {  # the architecture, its settings, its two layers, and their other norms
    "llama": ("llama", {}, [_ATTENTION] * 2, ["ffn_norm"]),
    "qwen3.5": (
        "qwen35",
        {
            "rope.dimension_sections": [6, 5, 5, 0],
            "ssm.conv_kernel": 4,
            "ssm.inner_size": 32,
            "ssm.state_size": 16,
            "ssm.time_step_rank": 2,
            "ssm.group_count": 2,
            "full_attention_interval": 2,
        },
        [_DELTA_NET, _NORMED | {"attn_q": [128, 64]}],
        ["post_attention_norm"],
    ),
    "lfm2": (
        "lfm2",
        {"shortconv.l_cache": 3, "attention.head_count_kv": [0, 1]},
        [_CONVOLUTION, _NORMED],
        ["ffn_norm"],
    ),
    "gemma": (
        "gemma3",
        {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2},
        [_NORMED] * 2,
        ["post_attention_norm", "ffn_norm", "post_ffw_norm"],
    ),
}


def random_checkpoint(folder, design, **settings):
    model_type, own = CHECKPOINTS[design]
    return make_checkpoint(folder, model_type, dtype="float32", **own | settings)


def random_gguf(target, design, folder, context=512):
    """In float32, with the tokenizer and the template of the checkpoint in `folder`."""
    from tuichat.engines.transformers_loading import load_config
    from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
    from tuichat.models.store.convert.vocabulary import add_vocabulary

    architecture, own, layers, norms = GGUFS[design]
    writer, config = gguf.GGUFWriter(target, architecture), load_config(folder)
    add_vocabulary(writer, CheckpointVocabulary(folder, config))
    writer.add_layer_norm_rms_eps(1e-6)
    settings = {
        "block_count": 2,
        "context_length": context,
        "embedding_length": 64,
        "feed_forward_length": 96,
        "attention.head_count": 2,
        "attention.head_count_kv": 1,
    }
    for key, value in (settings | own).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    shapes = {
        "token_embd": [config.vocab_size, 64],
        "output": [config.vocab_size, 64],
        "token_embd_norm" if design == "lfm2" else "output_norm": [64],
    }
    for depth, layer in enumerate(layers):
        parts = _FEED_FORWARD | layer | {norm: [64] for norm in norms}
        shapes |= {f"blk.{depth}.{name}": shape for name, shape in parts.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.normal(float("norm" in name), 0.5 if "conv" in name.split(".")[-1] else 0.15, shape)
        if name.endswith("ssm_a"):
            weights = np.full(shape, -0.05)  # a slow decay, so that a wrong state shows for long
        writer.add_tensor(name if name.endswith(("ssm_a", "bias")) else f"{name}.weight", weights.astype("f"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def open_random(engine, design, folder, context=512, **settings):
    """`engine` is "llama.cpp" or "transformers"."""
    from tuichat.engines.llama import LlamaEngine
    from tuichat.engines.transformers import TransformersEngine

    settings["max_position_embeddings"] = context
    if engine == "transformers":
        return TransformersEngine(random_checkpoint(folder, design, **settings), "cpu")
    words = random_checkpoint(folder, "llama", **settings)
    return LlamaEngine(random_gguf(folder / "model.gguf", design, words, context), "cpu")
