"""Counts tokens with the server's tokenizer where it offers one, and else by a high estimate."""

import re
from collections.abc import Callable, Sequence

from tuichat.language.images import Picture
from tuichat.models.remote.connection import BadRequest, Connection, is_about_roles
from tuichat.models.remote.dialects import Dialect, Json

Messages = Sequence[Json]

_PIECE = re.compile(r"[A-Za-z]{1,4}|\s{2,8}|\n|\S")
_MESSAGE_TOKENS = 8
_TEMPLATE_TOKENS = 96  # many templates bring a system message of their own


def estimate_text(text: str) -> int:
    return len(_PIECE.findall(text)) + (byte_count(text) - len(text)) // 2


def byte_count(text: str) -> int:
    """An upper bound: no token is shorter than a byte."""
    return len(text.encode(errors="replace"))


def picture_bound(image: Picture) -> int:
    """A token stands for 28 by 28 pixels or more, but a model may scale a small picture up."""
    return max(2048, image.width * image.height // 28**2)


def estimate(texts: Sequence[str], size: Callable[[str], int] = estimate_text) -> int:
    return sum(size(text) + _MESSAGE_TOKENS for text in texts) + _TEMPLATE_TOKENS


class ServerTokenizer:
    """Each method gives None if the server has no such endpoint, or a proxy keeps it from us."""

    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        self._connection = connection
        self._dialect = dialect
        self._takes_text = self._takes_chats = dialect.tokenizer is not None

    async def text(self, text: str) -> list[int] | None:
        """Control tokens in `text` are read as such, as they are in a prompt."""
        if not self._takes_text:
            return None
        is_llama = self._dialect.tokenizer == "llama"
        try:
            return await self._tokens(
                {"content": text} if is_llama else {"prompt": text, "add_special_tokens": False}
            )
        except BadRequest:
            self._takes_text = False
            return None

    async def chat(
        self, messages: Messages, fields: Json | None = None, tools: Messages = ()
    ) -> list[int] | None:
        """A last message of the assistant's is left open. Raises `BadRequest` if the template objects."""
        if not self._takes_chats:
            return None
        is_open = messages[-1]["role"] == "assistant"
        if is_open:
            fields = self._dialect.think(False) | (self._dialect.prefill or {})
        body: Json = {"messages": messages, **(fields or {})} | ({"tools": tools} if tools else {})
        try:
            if self._dialect.tokenizer == "llama":
                rendered = await self._connection.post("/apply-template", body)
                body = {"content": rendered.get("prompt"), "add_special": True}
            return await self._tokens(body)
        except BadRequest as refusal:
            if is_about_roles(refusal.reason):
                raise
            self._takes_chats = False
            return None

    async def _tokens(self, body: Json) -> list[int]:
        tokens = (await self._connection.post("/tokenize", body)).get("tokens")
        if not isinstance(tokens, list):
            raise BadRequest(f"{self._connection.where} gave no tokens.")
        return tokens
