"""What a GGUF's layers will take on llama.cpp, by its header."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from tuichat.engines.gguf_header import Header, UnreadableGguf, gguf_parts, read_header
from tuichat.engines.placement import Layer, Sizes

EXPERTS = r"ffn_(up|down|gate|gate_up)_(ch|)exps"
MOST_STATES = 8  # sequences with a recurrent state or a sliding window of their own
_MOST_LAYERS = 1024  # more than llama.cpp takes; a damaged count would keep the planner busy for hours
_ON_HOST = ("token_embd.weight", "per_layer_token_embd.weight")  # only looked up, so never on a card
_ATTENTION = {"attn_k", "attn_qkv", "attn_kv_a_mqa"}
# Where the file does not say which layers slide, llama.cpp knows that all but every Nth do.
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "cohere2": 4, "muse-glimmer": 4}


def gguf_sizes(path: Path, header: Header, batch: int) -> Sizes:
    architecture = header.metadata.get("general.architecture")
    settings = {key.removeprefix(f"{architecture}."): value for key, value in header.metadata.items()}
    settings.setdefault("attention.sliding_window_pattern", _WINDOW_PERIODS.get(str(architecture), 1))
    blocks: dict[int, dict[str, int]] = defaultdict(dict)
    others, tensors = {}, dict(header.tensors)
    for part in gguf_parts(path)[1 : settings.get("split.count", 1)]:
        tensors |= read_header(part, checks_end=False).tensors
    for name, size in tensors.items():
        if found := re.fullmatch(r"blk\.(\d+)\.(.+)", name):
            blocks[int(found[1])][found[2]] = size
        else:
            others[name] = size
    depth = settings.get("block_count", 0)
    if depth > _MOST_LAYERS:
        raise UnreadableGguf(path, f"its header counts {depth} layers")
    used = depth - settings.get("nextn_predict_layers", 0)  # llama.cpp counts those, but does not load them
    layers = [_layer(settings, index, blocks[index] if index < used else {}, batch) for index in range(depth)]
    host = sum(others.pop(name, 0) for name in _ON_HOST)
    if "output.weight" not in others:  # the output layer then has the embeddings, so count them only there
        others["output.weight"] = header.tensors.get(_ON_HOST[0], 0)
        host -= others["output.weight"]
    logits = 4 * batch * settings.get("tokenizer.ggml.tokens", 0)
    return Sizes((*layers, Layer(sum(others.values()) + logits)), host, settings.get("context_length"))


def _layer(settings: dict[str, Any], index: int, tensors: dict[str, int], batch: int) -> Layer:
    def setting(key: str, default: int = 0) -> int:
        value = settings.get(key, default)
        return int(value[index] if isinstance(value, list) else value)

    weights = sum(tensors.values())
    experts = sum(size for name, size in tensors.items() if re.match(EXPERTS, name))
    parts = {name.partition(".")[0] for name in tensors}
    if "ssm_out" in parts:
        inner, state = setting("ssm.inner_size"), setting("ssm.state_size")
        convolved = max(setting("ssm.conv_kernel") - 1, 0) * (inner + 2 * setting("ssm.group_count") * state)
        weights += 4 * MOST_STATES * (inner * state + convolved)
        parts.discard("attn_qkv")  # a delta net's input has that name too
    if not parts & _ATTENTION or index >= settings["block_count"] - setting("attention.shared_kv_layers"):
        return Layer(weights, offloadable=experts)
    pattern, window = settings["attention.sliding_window_pattern"], setting("attention.sliding_window")
    slides = window and (pattern[index] if isinstance(pattern, list) else (index + 1) % max(pattern, 1))
    heads, width = setting("attention.head_count"), 0
    for key in ("attention.key_length", "attention.value_length")[: 1 if "attn_k_b" in parts else 2]:
        length = setting(key, setting("embedding_length") // max(heads, 1))
        width += setting(f"{key}_swa", length) if slides else length
    per_token = 2 * width * setting("attention.head_count_kv", heads)  # in half precision
    return Layer(weights, per_token, MOST_STATES * window + batch if slides else 0, experts)
