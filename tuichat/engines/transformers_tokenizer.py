"""Reads a checkpoint's tokenizer."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from tuichat.engines.base import Engine
from tuichat.engines.checkpoint import read_json
from tuichat.engines.sampling import own_sampling
from tuichat.engines.tokenizer import Tokenizer, is_marker
from tuichat.engines.transformers_loading import load_tokenizer

# Fine-tunes often end a turn with one of these and leave it out of their configuration.
_USUAL_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>")
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# Byte-level BPE writes the bytes that do not print as characters from U+0100 up.
_BYTE_LEVEL = {256 + index: byte for index, byte in enumerate(_HIDDEN)}
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class CheckpointVocabulary:
    def __init__(self, folder: Path, config: Any, adapter: Path | None = None) -> None:
        """A fine-tune often brings its own template or tokenizer, so the adapter's files come first."""
        self._folders = [adapter, folder] if adapter else [folder]
        self.original = load_tokenizer((self._find("tokenizer.json") or folder / "tokenizer.json").parent)
        self.source: dict[str, Any] = json.loads(self.original.backend_tokenizer.to_str())
        self.byte_level = '"ByteLevel"' in json.dumps([self.source["decoder"], self.source["pre_tokenizer"]])
        self.generation = self._settings("generation_config.json")
        template = self.original.chat_template or self._settings("chat_template.json").get("chat_template")
        if adapter and (own := adapter / "chat_template.jinja").is_file():
            template = own.read_text(encoding="utf-8")
        self.template: str | None = template.get("default") if isinstance(template, dict) else template
        self.variables = {k: v for k, v in self.original.special_tokens_map.items() if isinstance(v, str)}
        bos = self.original.bos_token_id
        self.bos: int | None = bos if self.original.encode("a")[0] == bos else None
        self.tokenizer = self._read_tokenizer(folder, config.get_text_config(decoder=True))

    def _find(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).is_file()), None)

    def _settings(self, name: str) -> dict[str, Any]:
        return read_json(file) if (file := self._find(name)) else {}

    def _read_tokenizer(self, folder: Path, config: Any) -> Tokenizer:
        tokens = self._token_bytes(config.vocab_size)
        added = [token for token in self.source["added_tokens"] if token["id"] < len(tokens)]
        marks = [token for token in added if token["special"] or is_marker(token["content"], self.template)]
        control = {token["content"]: token["id"] for token in marks}
        ends = [token for token in self._end_tokens(folder, control) if 0 <= token < len(tokens)]
        control |= {tokens[token].decode(errors="replace"): token for token in ends if tokens[token]}
        plain = self._without([*marks, *(t for t in self.source["added_tokens"] if t["id"] >= len(tokens))])

        def native(text: str) -> list[int]:
            return list(plain.encode(text, add_special_tokens=False).ids)

        name = next(iter(control), "")
        after_control = self.original.encode(f"{name}a", add_special_tokens=False)[-len(native("a")) :]
        return Tokenizer(
            native,
            tokens,
            control,
            ends,
            space_after_control=after_control == native("a"),
            strips_left={token["id"] for token in marks if token["lstrip"]},
            strips_right={token["id"] for token in marks if token["rstrip"]},
        )

    def _without(self, unwanted: list[dict[str, Any]]) -> Any:
        """A copy of the tokenizer that reads these added tokens as plain text."""
        ids = {token["id"] for token in unwanted}
        added = [token | {"special": token["id"] in ids} for token in self.source["added_tokens"]]
        source = self.source | {"added_tokens": added, "padding": None, "truncation": None}
        copy = tokenizers.Tokenizer.from_str(json.dumps(source))
        copy.encode_special_tokens = True
        return copy

    def _token_bytes(self, width: int) -> list[bytes]:
        added = {token["id"]: token["content"] for token in self.source["added_tokens"]}
        tokens = [b""] * width
        for text, token in self.original.get_vocab().items():
            if token >= width:
                continue
            if token in added:
                tokens[token] = (added[token] if text.strip("▁") else text.replace("▁", " ")).encode()
            elif self.byte_level:
                tokens[token] = text.translate(_BYTE_LEVEL).encode("latin-1", errors="replace")
            elif byte := BYTE_TOKEN.fullmatch(text):
                tokens[token] = bytes.fromhex(byte[1])
            else:
                tokens[token] = text.replace("▁", " ").encode()
        return tokens

    def _end_tokens(self, folder: Path, control: dict[str, int]) -> list[int]:
        config = read_json(folder / "config.json")
        named = [
            self.original.eos_token_id,
            self.generation.get("eos_token_id"),
            # Not the loaded config: it makes up a number where the file gives none.
            config.get("eos_token_id"),
            (config.get("text_config") or {}).get("eos_token_id"),
            *map(control.get, _USUAL_ENDS),
        ]
        flat = (token for item in named for token in (item if isinstance(item, list) else [item]))
        return list(dict.fromkeys(token for token in flat if isinstance(token, int)))


class CheckpointEngine(Engine):
    """An engine whose tokenizer and template are a checkpoint's."""

    def take_vocabulary(self, words: CheckpointVocabulary) -> None:
        self._tokenizer = words.tokenizer
        self.vocabulary = words.tokenizer.vocabulary()
        self.control_tokens = words.tokenizer.control
        self.chat_template = words.template
        self.template_variables = words.variables
        self.bos = words.bos
        self.sampling = own_sampling(words.generation)

    def tokenize(self, pieces: Sequence[str | int]) -> list[int]:
        return self._tokenizer.tokenize(pieces)
