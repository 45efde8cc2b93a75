"""Writes a checkpoint's tokenizer and chat template into a GGUF."""

import json
from collections.abc import Iterator
from typing import Any

import gguf

from tuichat.engines.llama_tokenizer import END_TOKENS_KEY, NFC_KEY, SPACE_AFTER_CONTROL_KEY
from tuichat.engines.transformers_tokenizer import BYTE_TOKEN, CheckpointVocabulary
from tuichat.models.store.convert.cache import NotEquivalent

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text into words only by a name.
_SPLITTERS = {
    ("bytes",): "gpt-2",
    ("digits", "bytes"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"),): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"),): "llama-bpe",
}


def add_vocabulary(writer: gguf.GGUFWriter, words: CheckpointVocabulary) -> None:
    model, tokenizer = words.source["model"], words.tokenizer
    if model["type"] != "BPE" or not (words.byte_level or model.get("byte_fallback")):
        raise NotEquivalent("its tokenizer is neither byte-level BPE nor SentencePiece with bytes")
    known = {token: text for text, token in words.original.get_vocab().items()}
    texts = [known.get(token, f"[PAD{token}]") for token in range(len(tokenizer.tokens))]
    types = _token_types(words, texts)
    for token, kind in enumerate(types):
        if kind == gguf.TokenType.USER_DEFINED:
            texts[token] = tokenizer.tokens[token].decode()
    writer.add_token_list(texts)
    writer.add_token_types(types)
    if words.byte_level:
        writer.add_tokenizer_model("gpt2")
        splitter = _splitter(words.source["pre_tokenizer"])
        # Both split alike, but with "llama-bpe" a word that is a whole token skips the merges.
        writer.add_tokenizer_pre(
            "dbrx" if splitter == "llama-bpe" and not model.get("ignore_merges") else splitter
        )
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    else:
        # SentencePiece joins the pair whose result scores highest, so an early merge is a high score.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(ranks.get(text, len(model["merges"]))) for text in texts])
        writer.add_add_space_prefix(tokenizer.tokens[tokenizer.native("a")[0]].startswith(b" "))
    _add_control_tokens(writer, words)
    writer.add_bool(NFC_KEY, '"NFC"' in json.dumps(words.source["normalizer"]))
    writer.add_bool(SPACE_AFTER_CONTROL_KEY, tokenizer.space_after_control)
    if words.template:
        writer.add_chat_template(words.template)


def _token_types(words: CheckpointVocabulary, texts: list[str]) -> list[int]:
    added = {token["id"] for token in words.source["added_tokens"]}

    def kind(token: int) -> int:
        if not words.tokenizer.tokens[token]:
            return gguf.TokenType.UNUSED
        if token in words.tokenizer.special:
            return gguf.TokenType.CONTROL
        if token in added:
            return gguf.TokenType.USER_DEFINED
        is_byte = not words.byte_level and BYTE_TOKEN.fullmatch(texts[token])
        return gguf.TokenType.BYTE if is_byte else gguf.TokenType.NORMAL

    return [kind(token) for token in range(len(texts))]


def _add_control_tokens(writer: gguf.GGUFWriter, words: CheckpointVocabulary) -> None:
    ends = words.tokenizer.end
    if not ends:
        raise NotEquivalent("it names no end token")
    writer.add_eos_token_id(ends[0])
    writer.add_string(END_TOKENS_KEY, " ".join(map(str, ends)))
    writer.add_add_bos_token(words.bos is not None)
    for name in ("bos", "pad", "unk"):
        if (token := getattr(words.original, f"{name}_token_id")) is not None:
            getattr(writer, f"add_{name}_token_id")(token)


def _splitter(pre_tokenizer: Any) -> str:
    name = _SPLITTERS.get(tuple(_splits(pre_tokenizer)))
    if name is None:
        raise NotEquivalent("llama.cpp does not know how its tokenizer splits words")
    return name


def _splits(step: Any) -> Iterator[str]:
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            for inner in steps:
                yield from _splits(inner)
        case {"type": "ByteLevel", "use_regex": False}:
            pass
        case {"type": "ByteLevel"}:
            yield "bytes"
        case {"type": "Digits", "individual_digits": True}:
            yield "digits"
        case {"type": "Split", "pattern": {"Regex": pattern}}:
            yield pattern
        case _:
            yield "unknown"
