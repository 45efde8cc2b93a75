"""Tiny, randomly initialised checkpoints, with tokenizers of each family's kind."""

import json
from functools import cache

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CORPUS = [
    "The keeper climbed the stairs at dusk and lit the lamp. What does the user think it means?",
    "She wrote the time in the log, 12 and 345, and then she went down. Hello there, hello again!",
]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def _byte_level(digits):
    tokenizer = Tokenizer(models.BPE())
    split = pre_tokenizers.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=340, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def _sentencepiece(space_after_control):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=90, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    if space_after_control:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


@cache
def tokenizer_of(kind):
    """`kind` is "qwen", which adds no BOS, "llama3", "spm", or "spm-first", with one dummy space only."""
    if kind.startswith("spm"):
        tokenizer = _sentencepiece(space_after_control=kind == "spm")
    else:
        tokenizer = _byte_level(r"\p{N}" if kind == "qwen" else r"\p{N}{1,3}")
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|stop|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "<tool_call>")])
    if kind == "qwen":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_tokens([AddedToken("lighthouse", normalized=False)])
    else:
        bos = [("<s>", tokenizer.token_to_id("<s>"))]
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=bos)
    return tokenizer


def make_checkpoint(
    folder, model_type="llama", words="llama3", *, shard=False, dtype="bfloat16", around=None, **settings
):
    """`around` is the type and the settings of a model of text and images, with this one for its text."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = tokenizer_of(words)
    shape = {
        "vocab_size": 384,  # more than the tokenizer has, as is usual
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 512,
        "initializer_range": 0.15,  # wide enough for attention, and so for positions, to matter
        "bos_token_id": tokenizer.token_to_id("<s>"),
        "eos_token_id": [tokenizer.token_to_id("</s>"), tokenizer.token_to_id("<|stop|>")],
        "pad_token_id": None,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **shape | settings)
    if around:
        config = transformers.AutoConfig.for_model(**around, text_config=config.to_dict())
    auto = transformers.AutoModelForImageTextToText if around else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    for name, weights in model.named_parameters():
        if name.endswith("proj.bias") or "norm" in name:
            weights.data += 0.2 * torch.randn_like(weights)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="60KB" if shard else "1GB")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    return folder


def make_gguf(folder, target):
    """Converts in this process, without the check."""
    from tuichat.engines.transformers_loading import load_config, load_model
    from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
    from tuichat.models.store.convert.writer import write_gguf

    config = load_config(folder)
    model, words = load_model(folder, config, "auto"), CheckpointVocabulary(folder, config)
    write_gguf(model, words, target, lambda done, total: None)
    return target


def stub_gguf(path, family="llama", chats=True, size=256, **settings):
    """A well-formed GGUF that runs nothing. A setting's name has `__` for each dot."""
    import gguf
    import numpy as np

    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, family)
    writer.add_token_list(["a", "b"])
    if chats:
        writer.add_chat_template(TEMPLATE)
    for name, value in settings.items():
        add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}[type(value)]
        add(name.replace("__", "."), value)
    for name in ("token_embd.weight", "output.weight"):
        writer.add_tensor(name, np.zeros(size, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
