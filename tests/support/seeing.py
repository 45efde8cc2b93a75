"""Tiny random checkpoints that see, and what transformers itself makes of a chat with pictures."""

import json
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.support.architectures import CHECKPOINTS
from tests.support.checkpoints import make_checkpoint, tokenizer_of
from tests.support.files import saved
from tuichat.language.attachments import image

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'PLACEHOLDER' if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_ENCODER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}


class Family(NamedTuple):
    design: str  # of its text model
    text: dict
    around: dict
    signs: dict  # its tokenizer's tokens for pictures and other media
    placeholder: str
    processor: dict
    size: tuple[int, int]  # of a picture that neither engine scales


FAMILIES = {
    "qwen3.5": Family(
        "qwen3.5",
        {
            "full_attention_interval": 2,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 100.0,  # low, so that every axis of a position matters
                "partial_rotary_factor": 1.0,
                "mrope_section": [6, 5, 5],
                "mrope_interleaved": True,
            },
        },
        {
            "model_type": "qwen3_5",
            "vision_config": {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2}
            | {"out_hidden_size": 64, "num_position_embeddings": 16, "initializer_range": 0.1},
        },
        {"vision_start": "<|vision_start|>", "image": "<|image_pad|>", "vision_end": "<|vision_end|>"},
        "<|vision_start|><|image_pad|><|vision_end|>",
        {
            "image_processor_type": "Qwen2VLImageProcessor",
            "patch_size": 16,
            "size": {"shortest_edge": 8192, "longest_edge": 1 << 20},
        },
        (224, 192),
    ),
    "gemma 3": Family(
        "gemma",
        {"sliding_window": 48, "num_hidden_layers": 6, "layer_types": None, "query_pre_attn_scalar": 32},
        {
            "model_type": "gemma3",
            "mm_tokens_per_image": 36,
            "vision_config": _ENCODER | {"image_size": 192, "patch_size": 8, "vision_use_head": False},
        },
        {"boi": "<start_of_image>", "image": "<image_soft_token>", "eoi": "<end_of_image>"},
        "<start_of_image>",
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 192, "width": 192}},
        (192, 192),
    ),
    "gemma 4": Family(
        "gemma, shared keys",
        {
            "sliding_window": 96,
            "use_bidirectional_attention": "vision",
            "pad_token_id": 0,
            "global_head_dim": 64,
        },
        {
            "model_type": "gemma4",
            "vision_config": _ENCODER
            | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 1024},
        },
        {"boi": "<|image>", "image": "<|image|>", "eoi": "<image|>", "boa": "<|audio>", "eoa": "<audio|>"},
        "<|image|>",
        {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70, "do_normalize": False},
        (480, 336),
    ),
}


def seeing_checkpoint(folder, name):
    import transformers
    from safetensors.torch import load_file, save_file

    family, words = FAMILIES[name], tokenizer_of("qwen")
    ids = {f"{sign}_token_id": words.get_vocab_size() + n for n, sign in enumerate(family.signs)}
    model_type, text = CHECKPOINTS[family.design]
    settings = text | family.text | {"max_position_embeddings": 1024}
    if name != "qwen3.5":  # llama.cpp's converter takes no padding in Gemma's vocabulary
        settings["vocab_size"] = settings["vocab_size_per_layer_input"] = max(ids.values()) + 1
    make_checkpoint(folder, model_type, "qwen", dtype="float32", around=family.around | ids, **settings)
    weights = load_file(folder / "model.safetensors")
    if name == "gemma 3":  # with the names of its release, and a projection that is not all zeros
        weights = {
            key.replace("vision_tower.", "vision_tower.vision_model."): one for key, one in weights.items()
        }
        weights["multi_modal_projector.mm_input_projection_weight"].normal_(0, 0.1)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        extra_special_tokens={f"{sign}_token": token for sign, token in family.signs.items()},
        chat_template=TEMPLATE.replace("PLACEHOLDER", family.placeholder),
    ).save_pretrained(folder)
    mean, spread = (0.0, 1.0) if name == "gemma 4" else (0.5, 0.5)
    normal = {"image_mean": [mean] * 3, "image_std": [spread] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(family.processor | normal))
    (folder / "processor_config.json").write_text(
        json.dumps({"image_seq_length": 36} if name == "gemma 3" else {})
    )
    return folder


def noise(seed, size):
    """A picture of random squares."""
    from PIL import Image

    squares = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return image(saved(Image.fromarray(squares).resize(size, Image.Resampling.NEAREST)))


@cache
def _processor(folder):
    from tuichat.engines.transformers_loading import load_config, load_processor

    return load_processor(folder, load_config(folder))


@cache
def _model(folder):
    import transformers

    return transformers.AutoModelForImageTextToText.from_pretrained(folder)


def processed(folder, prompt):
    """The model's inputs for a prompt, by the checkpoint's own processor and template."""

    def part(one):
        return {"type": "text", "text": one} if isinstance(one, str) else {"type": "image"}

    processor = _processor(folder)
    messages = [{"role": one.role, "content": list(map(part, one.parts))} for one in prompt.messages]
    template = processor.chat_template or processor.tokenizer.chat_template
    text = processor.tokenizer.apply_chat_template(
        messages, chat_template=template, add_generation_prompt=True, tokenize=False
    )
    images = [[one.pixels() for one in prompt.images]] if prompt.images else None
    return processor(images=images, text=text, add_special_tokens=False, return_tensors="pt")


def own_logits(folder, prompt):
    """After the prompt, from one pass over all of it, with no cache."""
    import torch

    with torch.inference_mode():
        return _model(folder)(**processed(folder, prompt), use_cache=False).logits[0, -1].numpy()
