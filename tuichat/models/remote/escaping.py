"""Keeps text that spells a control token from becoming one.

A server tokenizes its rendered template as one string, so a typed `<|im_end|>` would end the message.
A zero-width space after the first character leaves the same text to the eye, and to the model.
"""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from tuichat.models.remote.tokenizer import ServerTokenizer

ZERO_WIDTH_SPACE = "\u200b"

_KNOWN = re.compile(
    r"<[|｜][^<>]{0,62}>|<[^<>\s]{1,62}[|｜]>"
    r"|</?(s|bos|eos|pad|unk|mask|think|seed:\w+|tool_\w+|(start|end)_of_\w+|extra_id_\d+)>"
    r"|\[/?(INST|SYSTEM_PROMPT|THINK|TOOL_[A-Z]+|AVAILABLE_TOOLS|ARGS|gMASK)\]"
)
_POSSIBLE = re.compile(rf"{_KNOWN.pattern}|<[^<>\s]{{1,62}}>|\[/?[A-Z_]{{2,32}}\]")
_QUESTIONS = 64  # for one prompt; what is left over is taken for a control token
_REMEMBERED = 4096


class Escaper:
    def __init__(self, tokenizer: ServerTokenizer) -> None:
        self._tokenizer = tokenizer
        self._answers: dict[str, bool] = {}

    async def escape(self, data: Any) -> Any:
        """JSON data, with each of its texts escaped."""
        found: dict[str, None] = {}

        def search(text: str) -> str:
            found.update(dict.fromkeys(match[0] for match in _POSSIBLE.finditer(text)))
            return text

        _with_texts(data, search)
        if len(self._answers) > _REMEMBERED:
            self._answers = {}
        answers = self._answers
        new = [name for name in found if name not in answers and not _KNOWN.fullmatch(name)]
        if new and await self._tokenizer.text("") is None:
            answers.update(dict.fromkeys(new, False))
        else:
            asked = new[:_QUESTIONS]
            tokenized = await asyncio.gather(*map(self._tokenizer.text, asked))
            for name, tokens in zip(asked, tokenized, strict=True):
                answers[name] = tokens is None or len(tokens) == 1

        def broken(match: re.Match[str]) -> str:
            name = match[0]
            if not answers.get(name, True):
                return name[0] + _POSSIBLE.sub(broken, name[1:])  # a tag may hold a bracketed one
            return re.sub(r"(?<=[<\[])", ZERO_WIDTH_SPACE, name)

        return _with_texts(data, lambda text: _POSSIBLE.sub(broken, text))


def _with_texts(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, dict):
        return {change(key): _with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_texts(value, change) for value in data]
    return change(data) if isinstance(data, str) else data
