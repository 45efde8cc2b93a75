"""Reads the tokenizer of a GGUF that llama.cpp has loaded."""

import ctypes
import unicodedata
from typing import Any

from tuichat.engines.llama_library import library
from tuichat.engines.tokenizer import Tokenizer, is_marker
from tuichat.language.errors import ModelError

# What a converted checkpoint's tokenizer does that GGUF has no standard key for.
END_TOKENS_KEY = "tuichat.end_tokens"
NFC_KEY = "tuichat.nfc"
SPACE_AFTER_CONTROL_KEY = "tuichat.space_after_control"

_NAMED = {"bos_token": "bos", "eos_token": "eos", "pad_token": "pad", "sep_token": "sep"}


class GgufVocabulary:
    """Valid for as long as the model is, or until `close`."""

    def __init__(self, model: Any) -> None:
        llama = self._llama = library()
        self._model = model
        vocab = self._vocab = llama.llama_model_get_vocab(model)
        self._nfc = self._metadata(NFC_KEY) == "true"
        self.template = self._metadata("tokenizer.chat_template")
        self.tokenizer = self._read_tokenizer()
        tokens = self.tokenizer.tokens
        named = {name: getattr(llama, f"llama_vocab_{kind}")(vocab) for name, kind in _NAMED.items()}
        self.variables = {
            name: tokens[token].decode(errors="replace")
            for name, token in named.items()
            if token in self.tokenizer.special
        }
        adds_bos = llama.llama_vocab_get_add_bos(vocab) and named["bos_token"] >= 0
        self.bos: int | None = named["bos_token"] if adds_bos else None

    def close(self) -> None:
        self._vocab = None

    def _read_tokenizer(self) -> Tokenizer:
        llama, vocab = self._llama, self._vocab
        count = llama.llama_vocab_n_tokens(vocab)
        flags = [llama.llama_vocab_get_attr(vocab, token) for token in range(count)]
        buffer = ctypes.create_string_buffer(1 << 16)
        sizes = (
            llama.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True) for token in range(count)
        )
        tokens = [ctypes.string_at(buffer, max(size, 0)) for size in sizes]
        unusual = [token for token in range(count) if flags[token] != llama.LLAMA_TOKEN_ATTR_NORMAL]
        ends = [llama.llama_vocab_eos(vocab), *map(int, (self._metadata(END_TOKENS_KEY) or "").split())]
        ends += [token for token in unusual if llama.llama_vocab_is_eog(vocab, token)]
        ends = [token for token in dict.fromkeys(ends) if 0 <= token < count]
        control = {}
        for token in {*unusual, *ends}:
            text = tokens[token].decode(errors="replace")
            flagged = flags[token] & (llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN)
            added = flags[token] & llama.LLAMA_TOKEN_ATTR_USER_DEFINED
            if text and (flagged or token in ends or (added and is_marker(text, self.template))):
                control[text] = token
        return Tokenizer(
            self._tokenize,
            tokens,
            control,
            ends,
            space_after_control=self._metadata(SPACE_AFTER_CONTROL_KEY) != "false",
            strips_left={token for token in unusual if flags[token] & llama.LLAMA_TOKEN_ATTR_LSTRIP},
            strips_right={token for token in unusual if flags[token] & llama.LLAMA_TOKEN_ATTR_RSTRIP},
        )

    def _tokenize(self, text: str) -> list[int]:
        if self._vocab is None:
            raise ModelError("The model has been closed.")
        data = (unicodedata.normalize("NFC", text) if self._nfc else text).encode()
        room = 3 * len(data) + 8  # a space that SentencePiece spells in bytes takes three
        tokens = (ctypes.c_int32 * room)()
        return tokens[: self._llama.llama_tokenize(self._vocab, data, len(data), tokens, room, False, False)]

    def _metadata(self, key: str) -> str | None:
        size = self._llama.llama_model_meta_val_str(self._model, key.encode(), None, 0)
        if size < 0:
            return None
        buffer = ctypes.create_string_buffer(size + 1)
        self._llama.llama_model_meta_val_str(self._model, key.encode(), buffer, len(buffer))
        return buffer.value.decode(errors="replace")
