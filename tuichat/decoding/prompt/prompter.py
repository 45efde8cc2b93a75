"""A prompt as the model gets it: the template's text, any thought, then the start of the open message."""

from dataclasses import dataclass, replace
from functools import lru_cache

from tuichat.decoding.prompt.encoding import Encoder, reuse_tokens
from tuichat.decoding.prompt.template import ChatTemplate, Piece, Rendered
from tuichat.decoding.prompt.thinking import find_thinking
from tuichat.engines.base import Engine
from tuichat.language.generation import Message, Prompt
from tuichat.text import common_prefix

_CHATS_KEPT = 64  # an older chat goes on with the tokenizer's own tokens, as a resumed one does
_TEXTS_KEPT = 12  # for each chat, whose branches and side questions have their own
_TAIL = 4  # tokens at a text's end that a later prompt may leave out, such as a stop phrase


@dataclass(frozen=True)
class Encoded:
    text: str
    tokens: list[int]  # as the tokenizer splits it
    healable: str = ""  # the end of `text` that the model may write again


class Prompter:
    def __init__(self, engine: Engine) -> None:
        self._vocabulary = engine.vocabulary
        self._encoder = Encoder(engine)
        self._written: dict[str, list[list[int]]] = {}  # by chat, the most recent last
        self.template = ChatTemplate(engine.chat_template, engine.template_variables, engine.control_tokens)
        self.thinking = find_thinking(self.template, engine)
        # A prompt is counted and then filled, perhaps with other calls in between.
        self.render = lru_cache(maxsize=engine.sequences)(self.template.render)
        self.encode = lru_cache(maxsize=engine.sequences)(self._encode)

    def _encode(self, rendered: Rendered, thought: str | None) -> Encoded:
        if self.thinking and (thought is not None or self.thinking.opener is None):
            return self.encode_turn(rendered, self.thinking.around(thought or ""), rendered.opening)
        # A space before the answer belongs to its first token.
        lead = self.template.lead.rstrip(" ")
        space = self.template.lead[len(lead) :]
        return self.encode_turn(rendered, self.template.pieces(lead), space + rendered.opening)

    def encode_turn(self, rendered: Rendered, lead: tuple[Piece, ...] = (), healable: str = "") -> Encoded:
        pieces = self._encoder.begin((*rendered.head, *lead, healable))
        return Encoded(self._encoder.text(pieces), self._encoder.tokens(pieces), healable)

    def remember(self, tokens: list[int], chat: str) -> None:
        """Keeps how the model split its text, for that chat's later prompts."""
        texts = [one for one in self._written.pop(chat, []) if common_prefix(one, tokens) < len(one) - _TAIL]
        if len(texts) == _TEXTS_KEPT:  # the oldest goes, unless it is the longest: the chat's own, as a rule
            del texts[texts[0] is max(texts, key=len)]
        self._written[chat] = [*texts, tokens]
        if len(self._written) > _CHATS_KEPT:
            del self._written[next(iter(self._written))]

    def reuse_tokens(self, tokens: list[int], chat: str) -> list[int]:
        """`tokens`, split as in the chat's earlier text that covers most of them."""
        best, fewest_new = tokens, len(tokens)
        for earlier in self._written.get(chat, []):
            reused = reuse_tokens(tokens, earlier, self._vocabulary)
            if (new := len(reused) - common_prefix(reused, earlier)) <= fewest_new:
                best, fewest_new = reused, new
        return best

    def settled(self, prompt: Prompt) -> list[int]:
        """The tokens that will still start the prompt when the user has typed more of their message."""
        messages, unsent = prompt.messages, ""
        if messages and messages[-1].role == "user":
            messages, unsent = messages[:-1], messages[-1].text
        if unsent and not unsent[-1].isspace():
            unsent = unsent.removesuffix(unsent.split()[-1])
        first, second = (
            self.encode_turn(self.template.render(replace(prompt, messages=(*messages, grown)))).tokens
            for grown in (Message("user", unsent + "a"), Message("user", unsent.rstrip()))
        )
        return self.reuse_tokens(first[: common_prefix(first, second)], prompt.chat)
