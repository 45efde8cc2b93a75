"""A prompt as the model gets it: the template's text, any thought, then the start of the open message."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

from tuichat.decoding.prompt.call_format import OUR_FORM, CallFormat, find_call_format
from tuichat.decoding.prompt.encoding import Encoder, reuse_tokens
from tuichat.decoding.prompt.marks import MarkFinder, Marks
from tuichat.decoding.prompt.switches import Switches
from tuichat.decoding.prompt.template import ChatTemplate, Piece, Rendered
from tuichat.engines.base import Engine
from tuichat.language.errors import ModelError
from tuichat.language.generation import Message, Part, Prompt, Think
from tuichat.language.tool_roles import without_own_form
from tuichat.text import common_prefix

_CHATS_KEPT = 64  # an older chat goes on with the tokenizer's own tokens, as a resumed one does
_TEXTS_KEPT = 12  # for each chat, whose branches and side questions have their own
_TAIL = 4  # tokens at a text's end that a later prompt may leave out, such as a stop phrase


@dataclass(frozen=True)
class Marked(Rendered):
    """A rendering, and the ways in which the model's turn can go on from it."""

    marks: Marks
    format: CallFormat  # of its tools, calls and results

    @property
    def least_thought(self) -> str | None:
        """Before a call. With none, gpt-oss would begin one where it is to choose between call and answer."""
        return "" if self.format.answer_tag and self.marks.is_shown else None


@dataclass(frozen=True)
class Encoded:
    text: str
    tokens: list[int]  # as the tokenizer splits it
    healable: str = ""  # the end of `text` that the model may write again
    is_spaced: bool = False  # the tokenizer would put a space before the next word, as SentencePiece does
    follows_thought: bool = False


class Prompter:
    def __init__(self, engine: Engine) -> None:
        self._vocabulary = engine.vocabulary
        self._encoder = Encoder(engine)
        self._written: dict[str, list[list[int]]] = {}  # by chat, the most recent last
        self.template = ChatTemplate(
            engine.chat_template, engine.template_variables, engine.control_tokens, engine.vision
        )
        self.switches = Switches(self.template)
        self.call_format = find_call_format(self.template)
        self._finder = lru_cache(maxsize=8, typed=True)(self._find_marks)
        # A prompt is counted and then filled, perhaps with other calls in between.
        self.render = lru_cache(maxsize=engine.sequences)(self._render)
        self.encode = lru_cache(maxsize=engine.sequences)(self._encode)
        usual = self._render(Prompt((Message("user", "Hi"),))).marks
        self.thinks = usual.is_shown and usual.state != "closed"

    def _find_marks(self, think: Think | None) -> MarkFinder:
        return MarkFinder(self.template, self.switches.on(think), self.switches.off)

    def _render(self, prompt: Prompt) -> Marked:
        if not (prompt.tools and self.call_format.syntax):
            return self._marked(prompt, OUR_FORM)
        try:
            return self._marked(without_own_form(prompt), self.call_format)
        except ModelError as error:  # a template may be stricter about a chat with tools
            marked = self._marked(prompt, OUR_FORM)
            return replace(
                marked, notes=(*marked.notes, f"Tools are in tuichat's form, and not the model's. {error}")
            )

    def _marked(self, prompt: Prompt, format: CallFormat) -> Marked:
        variables, structure = dict(self.switches.variables(prompt.think)), None
        if format.syntax:
            variables["tools"] = self.template.inert(format.listed(prompt.tools))
            structure = partial(format.structured, self.template)
        rendered = self.template.render(prompt, variables, structure)
        return Marked(**vars(rendered), marks=self._finder(prompt.think).at(rendered.cue), format=format)

    def _encode(self, marked: Marked, thought: str | None, opener: str | None = None) -> Encoded:
        """Up to the hole: after `thought` or the template's form for no thought, and a call's `opener`."""
        marks, pieces = marked.marks, self.template.pieces
        before: tuple[Piece, ...] = ()
        if thought is None:
            lead = marks.cue + marks.direct
        else:
            before, lead = (*pieces(marks.cue + marks.start), thought), marks.after(thought)
        opening = marked.opening
        if opener is not None:
            if words := opening.rstrip():
                before, lead = (*before, *pieces(lead), words), marked.format.gap + opener
            else:
                lead = lead.removesuffix(marked.format.answer_tag) + opener
            opening = self.open_end(opener)
            lead = lead.removesuffix(opening)
        bare = lead.rstrip(" ")  # a space before the answer belongs to its first token
        encoded = self._encoded(marked, (*before, *pieces(bare)), lead[len(bare) :] + opening)
        if encoded.healable:
            return encoded
        follows_thought = encoded.text.rstrip().endswith(marks.closer)
        return replace(encoded, is_spaced=self._adds_space(pieces(bare)), follows_thought=follows_thought)

    def open_end(self, opener: str) -> str:
        """The end of a call's opener that may share a token with the tool's name, as `<function=` does."""
        last = self.template.pieces(opener)[-1] if opener else ""
        return last.rpartition("\n")[2] if isinstance(last, str) else ""

    def continuation(self, own: str) -> list[int]:
        """The tokens of the template's own text, in the middle of a message."""
        tokenize = self._vocabulary.tokenize
        runs = (
            [one] if isinstance(one, int) else tokenize(one.encode()) for one in self.template.pieces(own)
        )
        return [token for run in runs for token in run]

    def size(self, prompt: Prompt, thought: str | None) -> int:
        """In tokens."""
        return len(self.reuse_tokens(self.encode(self.render(prompt), thought).tokens, prompt.chat))

    def encode_cue(self, marked: Marked) -> Encoded:
        """Up to where the model chooses between a thought and an answer."""
        return self._encoded(marked, self.template.pieces(marked.marks.cue))

    def encode_thought_start(self, marked: Marked, heals: bool) -> Encoded:
        """Up to a thought. If it `heals`, the model writes the line break itself, and may leave it empty."""
        lead = marked.marks.cue + marked.marks.start
        bare = lead.rstrip() if heals else lead
        return self._encoded(marked, self.template.pieces(bare), lead[len(bare) :])

    def _encoded(self, marked: Marked, lead: tuple[Piece, ...], healable: str = "") -> Encoded:
        pieces = self._encoder.begin((*marked.head, *lead, healable))
        return Encoded(self._encoder.text(pieces), self._encoder.tokens(pieces), healable)

    def _adds_space(self, lead: tuple[Piece, ...]) -> bool:
        known, longer = self._encoder.tokens(lead), self._encoder.tokens((*lead, "a"))
        added = b"".join(self._vocabulary.tokens[token] for token in longer[len(known) :])
        return bool(known) and added == b" a"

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
        messages, parts, unsent = prompt.messages, list[Part](), ""
        if messages and messages[-1].role == "user":
            messages, parts = messages[:-1], list(messages[-1].parts)
        if parts and isinstance(parts[-1], str):
            unsent = str(parts.pop())
        if unsent and not unsent[-1].isspace():
            unsent = unsent.removesuffix(unsent.split()[-1])
        first, second = (
            self.encode_cue(self._render(replace(prompt, messages=(*messages, grown)))).tokens
            for grown in (Message("user", [*parts, unsent + "a"]), Message("user", [*parts, unsent.rstrip()]))
        )
        return self.reuse_tokens(first[: common_prefix(first, second)], prompt.chat)
