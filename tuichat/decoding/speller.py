"""Lets the model write a fitting value in its own way, where the mask knows only the standard one.

When the model wants a token that the mask forbids, it goes on unmasked until the shape's table of spellings
can read it: `48,500`, ` Yes`, a trailing comma. If it stands for something that fits, the model keeps its own
tokens, while the value and the mask get the standard spelling. Otherwise they are dropped and the mask
decides. So another spelling counts only if the model itself writes it, and cannot tilt the mask's choice.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tuichat.decoding.budget import Budget
from tuichat.decoding.context import Ahead, Context, Draw
from tuichat.decoding.sampler import Sampler, best, log_total, top
from tuichat.decoding.sequence import Reads
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.generation import LEAST_KEPT
from tuichat.language.shapes import Shape
from tuichat.language.shapes import spelling_table as table
from tuichat.language.shapes.spellings import UNDECIDED, Reader

_LOOKAHEAD = 48  # tokens
_CANDIDATES = 8  # forbidden tokens that are tried as the start of a spelling
_FALSE_START = 4  # tokens; after a longer look ahead has led nowhere, no other is tried
_NEGLIGIBLE = 20  # a logit this far under the best is not tried
_MOST_SKIPPED = 2  # tokens before the value


class Respelling(NamedTuple):
    """The model reads `tokens`. The value keeps its first `keep` bytes and gains `text`."""

    tokens: tuple[int, ...]
    keep: int
    text: bytes
    draws: tuple[Draw, ...]  # as the model chose them: `tokens` may have only a part of the last
    read_as: str | None = None  # for the inspector, where `text` is not what the model wrote
    is_last: bool = False
    is_restated: bool = False  # the model had to be asked what it meant
    dropped: str = ""  # as in its `Reading`
    misfit: str | None = None  # why what the model wrote is no value


class Speller:
    def __init__(
        self, shape: Shape[Any], writing: Writing, context: Context, budget: Budget, sampler: Sampler
    ) -> None:
        self._shape, self._vocabulary = shape, writing.vocabulary
        self._writing, self._context, self._budget, self._sampler = writing, context, budget, sampler
        self._matcher, self._layout = writing.matcher, writing.layout
        self._skipped: list[bytes] = []
        self._finished: int | None = None  # where the last number starts that the model is done with
        self._steered: int | None = None  # where the last one starts that the mask began for it
        self._wanted_words = False  # at the latest token, where a bare number was to start

    @property
    def _number_start(self) -> int | None:
        """Where the number starts that the value ends in."""
        data = self._writing.data
        if self._layout:
            return table.open_number(data, self._layout)
        return 0 if self._shape.is_number and data[:1] and data[:1] in b"-0123456789" else None

    @property
    def _is_in_number(self) -> bool:
        """The model may still be writing a number, so nothing may be forced on it, not even the end."""
        return self._number_start not in (None, self._finished, self._steered)

    @property
    def refused_number(self) -> bool:
        """The model has just written words or a number out of range, and the mask is to pick a number."""
        return self._wanted_words or (self._steered is not None and self._steered >= len(self._writing.data))

    @property
    def may_force(self) -> bool:
        """Not at the start of a bare value or of `"N/A"`, which may be another spelling, nor after a comma
        that may be a trailing one: that would make the model invent a further member."""
        shape, data, layout = self._shape, self._writing.data, self._layout
        if self._is_in_number:
            return False
        if not layout:
            return not (shape.is_shared(data.decode(errors="ignore")) if data else shape.reader)
        if (start := table.open_literal(data, layout)) is not None:
            return not self._writing.takes(start, b"null")
        return (comma := table.open_comma(data, layout)) is None or not self._may_close(comma)

    def after_forced(self) -> None:
        self._steered = self._number_start

    def after(self, respelling: Respelling) -> None:
        if respelling.text:
            self._finished = self._number_start
        else:
            self._skipped += (self._vocabulary.tokens[token] for token in respelling.tokens)

    def follow(self, logits: Logits) -> Reads[int | Respelling | None]:
        """What the model goes on with by itself. None leaves the choice to the mask."""
        wanted, self._wanted_words = Draw(best(logits), logits), False
        if (start := self._number_start) is not None and not self._ends_comma(wanted.token):
            return (yield from self._in_number(start, logits))
        if self._shape.reader:
            return (yield from self._bare(self._shape.reader, logits))
        if self._sampler.allows(wanted.token) or (text := self._text(wanted.token)) is None:
            return None
        if overrun := (yield from self._overrun(wanted)):
            return overrun
        opener = b"".join(self._skipped).strip()
        if opener and text.startswith(opener) and self._matcher.can_end:
            return self._sampler.end  # the quotation mark that it opened with
        reader = table.reader_for(self._shape, self._writing)
        respelling = self._respelled((yield from self._look_ahead(reader, wanted))) if reader else None
        return respelling or self._clipped(wanted) or self._lead(wanted, text)

    def _overrun(self, wanted: Draw) -> Reads[Respelling | None]:
        """Ends the value as a misfit, where the mask would cut a part of it short."""
        data = self._writing.data
        settled = data[: table.unsettled(self._shape, self._writing)]
        if not (reader := self._shape.overrun(settled.decode(errors="ignore"))):
            return None
        reading = (yield from self._look_ahead(reader, wanted)).reading
        if not reading or reading is UNDECIDED:
            return None
        return Respelling((), len(data), b"", (), is_last=True, misfit=reading.text)

    # Bare values.

    def _bare(self, reader: Reader, logits: Logits) -> Reads[int | Respelling | None]:
        drawn = self._sampler.choose_unmasked(logits)
        text, question = self._text(drawn), table.yes_or_no_question(self._shape)
        # The `t` of Indonesian's no, `tidak`, is allowed, but is no start of `true`.
        if question and text and not self._writing.data and text.decode("latin-1") not in self._shape.options:
            first = Draw(drawn, logits)
            own = self._respelled((yield from self._look_ahead(reader, first)))
            if own := own or (yield from self._restated(reader, first, question)):
                return own
        if self._sampler.allows(drawn):
            return drawn
        for token in dict.fromkeys([drawn, *_likeliest(logits, _NEGLIGIBLE)]):
            if self._sampler.allows(token):
                break
            ahead = yield from self._look_ahead(reader, Draw(token, logits))
            if respelling := self._respelled(ahead):
                return respelling
            self._wanted_words = self._shape.is_number and not self._writing.data and text is not None
            if self._steered == 0 or len(ahead.draws) > _FALSE_START:
                break
        return None

    def _restated(self, reader: Reader, first: Draw, question: str) -> Reads[Respelling | None]:
        """Lets the model say its own words for yes or no, and asks it which they were."""
        said = yield from self._look_ahead(table.read_sentence, first, table.MOST_OWN_WORDS)
        tokens, words = tuple(draw.token for draw in said.draws), said.text.decode(errors="ignore").strip()
        logits = yield from self._context.logits_after(
            [*tokens, *self._vocabulary.tokenize(question.encode())]
        )
        own = Respelling(tokens, 0, words.encode(), tuple(said.draws), is_last=True, is_restated=True)
        if logits is not None and (answer := self._likeliest_value(reader, logits)):
            return own._replace(text=answer.encode(), read_as=answer)
        if self._shape.takes_stops:
            return None  # a choice is of texts, so the mask picks one, as it does among any others
        return own._replace(misfit=f"the model wrote {words!r}, and did not say if that is yes or no")

    def _likeliest_value(self, reader: Reader, logits: Logits) -> str | None:
        """Of those that the likely tokens spell."""
        odds: defaultdict[str, float] = defaultdict(float)
        for token in _likeliest(logits, -math.log(LEAST_KEPT)):
            if reading := reader(self._vocabulary.tokens[token].decode(errors="replace"), True):
                odds[self._shape.normalize(reading.text)] += math.exp(logits[token] - logits.max())
        return max(odds, key=odds.__getitem__, default=None)

    def goes_on(self, first: Draw) -> Reads[float]:
        """For a first token that is only a part of an option's word, the logprob that the model finishes it.

        The odds of the article ` a`, or of a lone space, are for other words, and would go to `angry`.
        """
        if self._writing.data or not self._shape.options or (text := self._text(first.token)) is None:
            return 0
        rests = [one[len(text) :] for one in map(str.encode, self._shape.options) if one.startswith(text)]
        if not rests or not all(rest[:1].isalnum() for rest in rests) or text[-1:].isdigit():
            return 0
        if (logits := (yield from self._context.logits_after([first.token]))) is None:
            return 0  # the context is full
        reader, piece = self._shape.reader, self._vocabulary.tokens[best(logits)]
        if text and reader and reader((text + piece).decode(errors="ignore"), not piece) is not None:
            return 0  # it may be another spelling
        twin = self._matcher.copy()
        twin.consume(first.token)
        return log_total(logits[twin.allowed()]) - log_total(logits)

    # Numbers, which only the model can end.

    def _in_number(self, start: int, logits: Logits) -> Reads[int | Respelling | None]:
        token = self._sampler.choose_unmasked(logits)
        if self._layout and self._ends_line(token):
            self._finished = start
            return self._vocabulary.tokenize(b",")[0]
        is_affordable = token in self._sampler.ends or self._budget.fits([token])
        if start != self._finished and is_affordable and self._sampler.allows(token):
            return token
        if self._is_in_number and (reader := table.reader_for(self._shape, self._writing)):
            return self._respelled((yield from self._look_ahead(reader, Draw(token, logits))))
        if self._matcher.can_end:
            return self._sampler.end
        # Under the mask, a model that has moved on from a number would be made to add digits to it.
        pieces = self._vocabulary.tokens
        clipped = self._clipped(Draw(token, logits))
        return clipped or self._sampler.choose_other(
            logits, lambda other: pieces[other][0] in table.IN_NUMBER
        )

    def _ends_line(self, token: int) -> bool:
        """Is the model about to close an object that lacks a key? It would wander in whitespace first."""
        data = self._writing.data
        is_whole = data[-1:].isdigit() and self._vocabulary.tokens[token].startswith(b"\n")
        return is_whole and self._writing.takes(len(data), b",") and not self._may_close(len(data))

    def _ends_comma(self, token: int) -> bool:
        """Does `token` show that the last comma was a trailing one?"""
        is_closer = self._vocabulary.tokens[token].lstrip().startswith((b"}", b"]"))
        return bool(is_closer and self._layout) and self._writing.data.rstrip().endswith(b",")

    def _may_close(self, place: int) -> bool:
        return any(self._writing.takes(place, closer) for closer in (b"}", b"]"))

    # Tokens that lie across an edge of the value.

    def _clipped(self, wanted: Draw) -> Respelling | None:
        """The part that fits, of a token that closes something and runs on, as `"}` with a line feed does.

        The mask's next best would often go on with the string, or add a member.
        """
        layout, size, text = self._layout, len(self._writing.data), self._text(wanted.token) or b""
        if not layout or (layout.in_string and b'"' not in text):
            return None
        closers = b'"}]' if layout.in_string else b"}]"
        for end in range(len(text) - 1, text.find(b'"') if layout.in_string else 0, -1):
            if text[end - 1] in closers and self._writing.takes(size, text[:end]):
                return Respelling(self._without_end([wanted], len(text) - end), size, text[:end], (wanted,))
        return None

    def _lead(self, wanted: Draw, text: bytes) -> Respelling | None:
        """Whitespace or an opening quotation mark, before a shape that has no place for it."""
        rest = text.lstrip() if self._layout else text.lstrip().lstrip(b"\"'`")
        if self._writing.data or len(self._skipped) == _MOST_SKIPPED or rest == text:
            return None
        skipping = Respelling((wanted.token,), 0, rest, (wanted,), rest.decode(errors="replace"))
        return skipping if self._writing.takes(0, rest) else None

    def _without_end(self, draws: list[Draw], size: int) -> tuple[int, ...]:
        """Their tokens, less the last `size` bytes of the last."""
        *tokens, last = (draw.token for draw in draws)
        return (*tokens, *self._vocabulary.tokenize(self._vocabulary.tokens[last][:-size]))

    # From a look ahead to a respelling.

    def _look_ahead(self, reader: Reader, first: Draw, limit: int = _LOOKAHEAD) -> Reads[Ahead]:
        writing, sampler = self._writing, self._sampler
        if self._text(first.token) is None and first.token not in sampler.ends:
            return Ahead(None, [], b"")
        return (
            yield from self._context.look_ahead(
                reader,
                limit,
                sampler.choose_unmasked,
                first=first,
                before=writing.data[table.unsettled(self._shape, writing) :],
                skip=len(writing.owed),
                is_end=self._is_end,
            )
        )

    def _respelled(self, ahead: Ahead) -> Respelling | None:
        reading, draws, written = ahead
        if not reading or reading is UNDECIDED:
            return None
        start, text = table.unsettled(self._shape, self._writing), reading.text.encode()
        end = len(written.decode(errors="ignore")[: reading.end].encode())
        while draws and len(shorter := written.removesuffix(self._vocabulary.tokens[draws[-1].token])) >= end:
            draws, written = draws[:-1], shorter
        tokens, overhang = tuple(draw.token for draw in draws), written[end:]
        read_as = None if text == written[:end] else reading.text.lstrip(", \n\t")
        is_bare = bool(self._shape.reader) and not self._layout
        own = Respelling(tokens, start, text, tuple(draws), read_as, is_bare, dropped=reading.dropped)
        if not reading.fits:
            return self._misfit(own, reading.text.lstrip(", \n\t"))
        if own.is_last:
            return own
        if not draws and read_as is None and not self._is_in_number:
            return None  # it has been read before
        # A token may run past the spelling, as `",` does. The value gets the rest too, or nobody does.
        if self._writing.takes(start, text + overhang):
            return own._replace(text=text + overhang)
        return own._replace(tokens=self._without_end(draws, len(overhang))) if draws and overhang else own

    def _misfit(self, own: Respelling, number: str) -> Respelling | None:
        """A number that is out of range from its first digit on is left for the mask to steer."""
        gap = own.text.removesuffix(number.encode())
        if number[:1] in "0123456789" and not self._writing.takes(own.keep, gap + number[:1].encode()):
            self._steered = own.keep + len(gap)
            return None
        return own._replace(is_last=True, read_as=None, misfit=table.misfit(self._shape, number))

    def _text(self, token: int) -> bytes | None:
        """What `token` would add to the value. None if it is no text, or departs from the healed text."""
        piece, owed = self._vocabulary.tokens[token], self._writing.owed
        return piece[len(owed) :] if not self._is_end(token) and piece.startswith(owed) else None

    def _is_end(self, token: int) -> bool:
        return token in self._sampler.ends or token in self._vocabulary.special


def _likeliest(logits: Logits, within: float) -> Iterator[int]:
    """The few likeliest tokens whose logits are `within` so much of the best."""
    floor = logits[best(logits)] - within
    return (token for token in top(logits, _CANDIDATES).tolist() if logits[token] >= floor)
