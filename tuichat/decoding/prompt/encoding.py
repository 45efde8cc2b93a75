"""Turns a rendered prompt into tokens, doing again as little as it can, and heals its end."""

from collections.abc import Sequence

from tuichat.decoding.prompt.template import Piece
from tuichat.engines.base import Engine
from tuichat.engines.vision import Cell
from tuichat.masks.vocabulary import Vocabulary

_Stretch = tuple[int | None, str, int | None]  # text, and the control tokens on either side
_CONTEXTS = 8  # the size of a generation
_MOST_HEALED = 3  # tokens
_ENTRY_COST = 32  # in tokens: short stretches cost more to keep than their tokens do


class Encoder:
    """Tokenizers split at control tokens, so the text between two is tokenized once for a whole chat."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._names = {token: text for text, token in engine.control_tokens.items()}
        # Two generations: once the later is full, whatever it has not taken over from the earlier goes.
        self._known: dict[_Stretch, list[int]] = {}
        self._earlier: dict[_Stretch, list[int]] = {}
        self._size = 0

    def begin(self, pieces: tuple[Piece, ...]) -> tuple[Piece, ...]:
        """`pieces` with exactly one BOS, if the tokenizer or the template or both want it."""
        bos = self._engine.bos
        if bos is None:
            return pieces
        while pieces and pieces[0] == bos:
            pieces = pieces[1:]
        return (bos, *pieces)

    def text(self, pieces: Sequence[Piece]) -> str:
        return "".join([piece if isinstance(piece, str) else self._name(piece) for piece in pieces])

    def _name(self, token: int) -> str:
        if isinstance(token, Cell):
            return (
                "" if token.index else f"[{token.tile.size} tokens of picture {token.tile.image.digest[:8]}]"
            )
        return self._names.get(token) or self._engine.vocabulary.tokens[token].decode(errors="replace")

    def tokens(self, pieces: Sequence[Piece]) -> list[int]:
        if self._size > _CONTEXTS * self._engine.context:
            self._earlier, self._known, self._size = self._known, {}, 0
        tokens: list[int] = []
        before, text = None, ""
        for piece in (*pieces, None):
            if isinstance(piece, str):
                text += piece
                continue
            if text:
                stretch = (before, text, piece)
                if stretch not in self._known:
                    self._known[stretch] = self._earlier.get(stretch) or self._tokenize(stretch)
                    self._size += len(self._known[stretch]) + _ENTRY_COST
                tokens += self._known[stretch]
            if piece is not None:
                tokens.append(piece)
            before, text = piece, ""
        return tokens

    def _tokenize(self, stretch: _Stretch) -> list[int]:
        """The neighbours take part because some swallow whitespace, or decide on a leading space."""
        before, _, after = stretch
        tokens = self._engine.tokenize([piece for piece in stretch if piece is not None])
        return tokens[before is not None : len(tokens) - (after is not None)]


def _is_text(token: int, vocabulary: Vocabulary) -> bool:
    return token >= 0 and token not in vocabulary.special


def heal(tokens: list[int], opening: str, vocabulary: Vocabulary) -> tuple[list[int], bytes]:
    """The tokens that stay, and the text taken off: the longest end of `opening` that a token extends.

    A prompt that stops inside what the model knows as one token would rule that token out. So the mask makes
    the model write that text again, in tokens of its own choice.
    """
    healable = opening.encode()
    keep, healed, tail = len(tokens), b"", b""
    for start in range(len(tokens) - 1, max(0, len(tokens) - 1 - _MOST_HEALED), -1):
        if not _is_text(tokens[start], vocabulary):
            break
        if not healable.endswith(tail := vocabulary.tokens[tokens[start]] + tail):
            break
        starts_character = tail and tail[0] & 0xC0 != 0x80
        if starts_character and any(vocabulary.tokens[one] != tail for one in vocabulary.starting_with(tail)):
            keep, healed = start, tail
    return tokens[:keep], healed


def reuse_tokens(tokens: list[int], earlier: list[int], vocabulary: Vocabulary) -> list[int]:
    """`tokens`, split as `earlier` is for as long as both spell the same text.

    A model does not always split its text as the tokenizer would. Without this, the cache would be lost
    from the first such place on.
    """
    mine = theirs = 0
    while True:
        for stride in (1024, 32, 1):
            while mine < len(tokens) and tokens[mine : mine + stride] == earlier[theirs : theirs + stride]:
                mine, theirs = mine + stride, theirs + stride
        boundary = _shared_boundary(tokens, mine, earlier, theirs, vocabulary)
        if boundary is None:
            return earlier[:theirs] + tokens[mine:]
        mine, theirs = boundary


def _shared_boundary(
    first: list[int], in_first: int, second: list[int], in_second: int, vocabulary: Vocabulary
) -> tuple[int, int] | None:
    """The next places at which both lists have spelled the same plain text."""
    lists, places, spelled = (first, second), [in_first, in_second], [b"", b""]
    while not spelled[0] or spelled[0] != spelled[1]:
        behind = int(len(spelled[1]) < len(spelled[0]))
        if places[behind] >= len(lists[behind]) or not spelled[1 - behind].startswith(spelled[behind]):
            return None
        token = lists[behind][places[behind]]
        if not _is_text(token, vocabulary):
            return None
        spelled[behind] += vocabulary.tokens[token]
        places[behind] += 1
    return places[0], places[1]
