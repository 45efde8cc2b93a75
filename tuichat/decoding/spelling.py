"""Lets the model write a fitting value in its own way, where the mask knows only the standard one.

When the model wants a token that the mask forbids, it goes on unmasked until its meaning is plain: `48,500`,
` Yes`, `True`, a trailing comma. If that is a spelling of something that fits, the model keeps its own
tokens, while the value and the mask get the standard spelling. Otherwise they are dropped and the mask
decides. So another spelling counts only if the model itself writes it, and cannot tilt the mask's choice.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from tuichat.decoding.sampler import Sampler, best, log_total, top
from tuichat.decoding.sequence import Reads
from tuichat.decoding.writing import Writing
from tuichat.engines.base import Logits
from tuichat.language.shapes import Shape
from tuichat.language.shapes.json_text import dumped
from tuichat.language.shapes.spellings import UNDECIDED, Reader, Reading, read_json_literal, read_number
from tuichat.masks.matcher import Matcher
from tuichat.masks.vocabulary import Vocabulary

_LOOKAHEAD = 48  # tokens
_CANDIDATES = 8  # forbidden tokens that are tried as the start of a spelling
_FALSE_START = 4  # tokens; after a longer look ahead has led nowhere, no other is tried
_NEGLIGIBLE = 20  # a logit this far under the best is not tried
_MOST_SKIPPED = 2  # tokens before the value
_NARROW = 8  # a mask that allows under one token in this many is choosing among keys or options
_IN_NUMBER = b"0123456789.eE+-"
_SHORT_STRING = re.compile(rb'(?<!\\)"[\w/ ]{0,16}\Z')
_OPEN_ESCAPE = re.compile(rb"(?<!\\)(?:\\\\)*(\\u[dD][89abAB]\w\w(?:\\(?:u\w{0,3})?)?|\\(?:u\w{0,3})?)\Z")

Step = tuple[int, Logits]  # a token, and the logits that it was chosen from


@dataclass(frozen=True)
class Spelling:
    """The model writes `tokens`. The value keeps its first `keep` bytes and gains `text`."""

    tokens: tuple[int, ...]
    keep: int
    text: bytes
    is_last: bool = False
    misfit: str | None = None  # why the number that the model wrote cannot fit


class Speller:
    """`logits_after` gives the logits after further tokens, or None once the context is full."""

    def __init__(
        self,
        shape: Shape[object],
        vocabulary: Vocabulary,
        matcher: Matcher,
        writing: Writing,
        sampler: Sampler,
        logits_after: Callable[[list[int]], Reads[Logits | None]],
    ) -> None:
        self._shape = shape
        self._vocabulary = vocabulary
        self._matcher = matcher
        self._writing = writing
        self._sampler = sampler
        self._logits_after = logits_after
        self._skipped: list[bytes] = []
        self._finished: int | None = None  # where the last number starts that the model is done with
        self._steered: int | None = None  # where the last one starts that the mask began for it
        self._looked = 0  # tokens, in the last look ahead
        self.steps: list[Step] = []  # of the last spelling

    @property
    def number_start(self) -> int | None:
        """Where the number starts that the value ends in, counting a comma or a space that may be in it."""
        data, layout = self._writing.data, self._matcher.layout
        if layout is None:
            return 0 if self._shape.is_number and data[:1] and data[:1] in b"-0123456789" else None
        if layout.in_string:
            return None
        data = data[:-1] if data.endswith((b" ", b",") if layout.in_object else b" ") else data
        start = len(data.rstrip(_IN_NUMBER))
        return start if start < len(data) and data[start] in b"-0123456789" else None

    @property
    def is_in_number(self) -> bool:
        """The model may still be writing a number, so nothing may be forced on it, not even the end."""
        return self.number_start not in (None, self._finished, self._steered)

    @property
    def refused_number(self) -> bool:
        """The model has just written a number that is out of range, and the mask is about to pick another."""
        return self._steered is not None and self._steered >= len(self._writing.data)

    @property
    def may_force(self) -> bool:
        """Not at the start of a bare value or of `"N/A"`, which may be another spelling, nor after a comma
        that may be a trailing one: that would make the model invent a further member."""
        shape, data = self._shape, self._writing.data
        if self.is_in_number:
            return False
        if shape.reader and (not data or shape.is_shared(data.decode(errors="ignore"))):
            return False
        if (start := self._string_start()) is not None and self._takes(start, b"null"):
            return False
        comma = self._comma()
        return comma is None or not self._may_close(comma)

    def _comma(self) -> int | None:
        """The place of the comma that JSON ends in, whitespace aside."""
        layout, data = self._matcher.layout, self._writing.data.rstrip()
        return len(data) - 1 if layout and not layout.in_string and data.endswith(b",") else None

    @property
    def settled(self) -> int:
        """The place before which no spelling will change the value."""
        if self._shape.reader:
            return 0
        starts = (self.number_start, self._string_start(), self._escape_start(), self._comma())
        return next((start for start in starts if start is not None), len(self._writing.data))

    def _string_start(self) -> int | None:
        """The place of the quotation mark that opened a string, while that may be a word for nothing."""
        layout, data = self._matcher.layout, self._writing.data
        opened = layout and layout.in_string and _SHORT_STRING.search(data[-20:])
        is_open = opened and read_json_literal(opened[0].decode(), False) is UNDECIDED
        return len(data) - len(opened[0]) if opened and is_open else None

    def _escape_start(self) -> int | None:
        data = self._writing.data
        escape = self._matcher.layout and _OPEN_ESCAPE.search(data[-64:])
        return len(data) - len(escape[1]) if escape else None

    def after_forced(self) -> None:
        self._steered = self.number_start

    def after(self, spelling: Spelling) -> None:
        if spelling.text:
            self._finished = self.number_start
        else:
            self._skipped += (self._vocabulary.tokens[token] for token in spelling.tokens)

    def choose(self, logits: Logits, fits_budget: Callable[[int], bool]) -> Reads[int | Spelling | None]:
        """A token, or a spelling; None leaves the choice to the mask."""
        if (start := self.number_start) is not None and not self._closes(best(logits)):
            return (yield from self._in_number(start, logits, fits_budget))
        if self._shape.reader:
            return (yield from self._bare(self._shape.reader, logits))
        wanted = best(logits)
        if self._sampler.allows(wanted) or (text := self._text(wanted)) is None:
            return None
        opener = b"".join(self._skipped).strip()
        if opener and text.startswith(opener) and self._matcher.can_end:
            return self._sampler.end  # the quotation mark that it opened with
        if self._matcher.layout and (spelling := (yield from self._in_json(wanted, text, logits))):
            return spelling
        return self._clipped(wanted, text, logits) or self._lead(wanted, text, logits)

    def _closes(self, token: int) -> bool:
        """Does `token` show that the last comma was a trailing one?"""
        return self._vocabulary.tokens[token].lstrip().startswith((b"}", b"]")) and self._comma() is not None

    def _bare(self, reader: Reader, logits: Logits) -> Reads[int | Spelling | None]:
        drawn = self._sampler.choose_unmasked(logits)
        if self._sampler.allows(drawn):
            return drawn
        floor = logits[best(logits)] - _NEGLIGIBLE
        for token in dict.fromkeys([drawn, *top(logits, _CANDIDATES).tolist()]):
            if self._sampler.allows(token) or logits[token] < floor:
                break
            reading = yield from self._look_ahead(reader, 0, token, logits)
            if reading and (spelling := self._judged(reading, 0)):
                return spelling
            if self._steered == 0 or self._looked > _FALSE_START:
                break
        return None

    def goes_on(self, token: int) -> Reads[float]:
        """For a first token that is only a part of an option's word, the logprob that the model finishes it.

        The odds of the article ` a`, or of a lone space, are for other words, and would go to `angry`.
        """
        if not self._shape.options or self._writing.data or (text := self._text(token)) is None:
            return 0
        rests = [one[len(text) :] for one in map(str.encode, self._shape.options) if one.startswith(text)]
        if not rests or not all(rest[:1].isalnum() for rest in rests) or text[-1:].isdigit():
            return 0
        if (ahead := (yield from self._logits_after([token]))) is None:
            return 0
        reader, longer = self._shape.reader, text + self._vocabulary.tokens[best(ahead)]
        if text and reader and reader(longer.decode(errors="ignore"), False) is not None:
            return 0  # it may be another spelling
        twin = self._matcher.copy()
        twin.consume(token)
        return log_total(ahead[twin.allowed()]) - log_total(ahead)

    def _in_number(
        self, start: int, logits: Logits, fits_budget: Callable[[int], bool]
    ) -> Reads[int | Spelling | None]:
        wanted, digits = self._sampler.choose_unmasked(logits), self._writing.data[start:]
        if self._matcher.layout and self._ends_line(wanted, digits):
            self._finished = start
            return self._vocabulary.tokenize(b",")[0]
        if start != self._finished and self._sampler.allows(wanted) and fits_budget(wanted):
            return wanted
        if self.is_in_number:
            reading = yield from self._look_ahead(self._number_reader(start), start, wanted, logits)
            return self._judged(reading, start) if reading else None
        if self._matcher.can_end:
            return self._sampler.end
        if clipped := self._clipped(wanted, self._text(wanted) or b"", logits):
            return clipped
        # Under the mask, a model that has moved on from a number would be made to add digits to it.
        spellings = self._vocabulary.tokens
        return self._sampler.choose_other(logits, lambda token: spellings[token][0] in _IN_NUMBER)

    def _ends_line(self, token: int, digits: bytes) -> bool:
        """Is the model about to close an object that lacks a key? It would wander in whitespace first."""
        is_whole = digits[-1:].isdigit() and self._vocabulary.tokens[token].startswith(b"\n")
        place = len(self._writing.data)
        return is_whole and self._takes(place, b",") and not self._may_close(place)

    def _may_close(self, place: int) -> bool:
        return any(self._takes(place, closer) for closer in (b"}", b"]"))

    def _number_reader(self, start: int) -> Reader:
        layout = self._matcher.layout
        if layout is None:
            return self._shape.reader or (lambda text, is_final: None)

        def fits(digits: str) -> bool:
            tried = (digits + closer for closer in (",", "}", "]"))
            return any(self._takes(start, text.encode()) for text in tried) or self._takes(
                start, digits.encode(), True
            )

        return lambda text, is_final: read_number(text, is_final, fits, layout.in_array)

    def _judged(self, reading: Reading, start: int) -> Spelling | None:
        """A number that is out of range from its first digit on is left for the mask to steer."""
        tokens, text = tuple(token for token, _ in self.steps), reading.text.encode()
        if reading.fits:
            return Spelling(tokens, start, text, is_last=self._matcher.layout is None)
        if text[:1].isdigit() and not self._takes(start, text[:1]):
            self._steered = start
            return None
        place = " here" if self._matcher.layout else ""
        reason = f"the model wrote the number {reading.text}, which does not fit {self._shape!r}{place}"
        return Spelling(tokens, start, text, is_last=True, misfit=reason)

    def _in_json(self, wanted: int, text: bytes, logits: Logits) -> Reads[Spelling | None]:
        data, layout = self._writing.data, self._matcher.layout
        if layout and layout.in_string:
            start = self._escape_start()
            if start is not None or b"\\" in text:
                return (yield from self._escape(start or len(data), wanted, logits))
            start = self._string_start()
            if start is not None and (spelling := (yield from self._literal(start, b"", wanted, logits))):
                return spelling
            if self._matcher.allowed().sum() * _NARROW > self._vocabulary.size:
                return self._first_taken(_escaped(text), wanted, logits)
            return self._first_taken(_variants(text), wanted, logits)
        if (comma := self._comma()) is not None and self._closes(wanted):
            return self._without_comma(comma, wanted, text, logits)
        gap = text[: len(text) - len(text.lstrip())]
        if any(self._takes(len(data), gap + digit.encode()) for digit in "-0123456789"):
            start = len(data) + len(gap)
            reading = yield from self._look_ahead(self._number_reader(len(data)), len(data), wanted, logits)
            if reading and (spelling := self._judged(reading, len(data))):
                return replace(spelling, text=gap + spelling.text)
            self._steered = start if self._steered == len(data) else self._steered
        return (yield from self._literal(len(data), gap, wanted, logits))

    def _literal(self, start: int, gap: bytes, wanted: int, logits: Logits) -> Reads[Spelling | None]:
        """`None` or `"N/A"` for null, `True` or `"yes"` for true."""
        if not any(self._takes(start, gap + word) for word in (b"null", b"true", b"false")):
            return None
        reading = yield from self._look_ahead(read_json_literal, start, wanted, logits)
        return self._read_as(start, gap + reading.text.encode()) if reading else None

    def _read_as(self, start: int, text: bytes) -> Spelling | None:
        """The tokens in `steps` as a spelling, if the mask takes `text` for it."""
        return (
            Spelling(tuple(token for token, _ in self.steps), start, text)
            if self._takes(start, text)
            else None
        )

    def _without_comma(self, comma: int, wanted: int, text: bytes, logits: Logits) -> Spelling | None:
        self.steps = [(wanted, logits)]
        return self._read_as(comma, self._writing.data[comma + 1 :] + text)

    def _escape(self, start: int, wanted: int, logits: Logits) -> Reads[Spelling | None]:
        reading = yield from self._look_ahead(_read_escape, start, wanted, logits)
        return self._read_as(start, reading.text.encode()) if reading else None

    def _clipped(self, wanted: int, text: bytes, logits: Logits) -> Spelling | None:
        """The part that fits, of a token that closes something and runs on, as `"}` with a line feed does.

        The mask's next best would often go on with the string, or add a member.
        """
        layout, size = self._matcher.layout, len(self._writing.data)
        if not layout or (layout.in_string and b'"' not in text):
            return None
        closers = b'"}]' if layout.in_string else b"}]"
        for end in range(len(text) - 1, max(0, text.find(b'"')) if layout.in_string else 0, -1):
            if text[end - 1] in closers and self._takes(size, text[:end]):
                self.steps = [(wanted, logits)]
                return Spelling(tuple(self._vocabulary.tokenize(text[:end])), size, text[:end])
        return None

    def _lead(self, wanted: int, text: bytes, logits: Logits) -> Spelling | None:
        """Whitespace or an opening quotation mark, before a shape that has no place for it."""
        if self._writing.data or len(self._skipped) == _MOST_SKIPPED:
            return None
        rest = text.lstrip() if self._matcher.layout else text.lstrip().lstrip(b"\"'`")
        return self._first_taken([rest] if rest != text else [], wanted, logits)

    def _first_taken(self, texts: Iterable[bytes], token: int, logits: Logits) -> Spelling | None:
        self.steps, size = [(token, logits)], len(self._writing.data)
        return next(filter(None, (self._read_as(size, text) for text in texts)), None)

    def _look_ahead(self, reader: Reader, start: int, token: int, logits: Logits) -> Reads[Reading | None]:
        """Reads the value from `start` on, and then the model's own tokens. Leaves in `steps` those read."""
        steps: list[Step] = []
        data, sizes = self._writing.data[start:], []
        more = self._text(token)
        if more is None and token not in self._sampler.ends:
            return None
        while True:
            if more is not None:
                steps.append((token, logits))
                sizes.append(len(data))
                data += more
            text, self._looked = data.decode(errors="ignore"), len(steps)
            reading = reader(text, more is None)
            if reading is not UNDECIDED:
                break
            if len(steps) >= _LOOKAHEAD:
                return None
            ahead = yield from self._logits_after([one for one, _ in steps])
            if ahead is None:
                return None
            token, logits = self._sampler.choose_unmasked(ahead), ahead
            more = None if token in self._vocabulary.special else self._vocabulary.tokens[token]
        end = len(text[: reading.end].encode()) if reading else 0
        self.steps = [step for step, size in zip(steps, sizes, strict=True) if size < end]
        return reading

    def _text(self, token: int) -> bytes | None:
        """What `token` would add to the value. None if it is no text, or departs from the healed text."""
        spelling, owed = self._vocabulary.tokens[token], self._writing.owed
        is_text = token not in self._vocabulary.special and token not in self._sampler.ends
        return spelling[len(owed) :] if is_text and spelling.startswith(owed) else None

    def _takes(self, keep: int, text: bytes, to_end: bool = False) -> bool:
        """Would the mask allow `text` after the value's first `keep` bytes?"""
        count, data = self._writing.rewritten(keep, text)
        tokens = self._vocabulary.tokenize(data) + [self._vocabulary.guide_end] * to_end
        return self._matcher.takes(tokens, instead_of=len(self._writing.tokens) - count)


def _read_escape(text: str, is_final: bool) -> Reading | None:
    """String content with an escape in it, as soon as that is whole."""
    with suppress(ValueError):
        content = json.loads(f'"{text}"')
        content.encode()  # half of a surrogate pair is not whole
        return Reading(dumped(content)[1:-1], len(text))
    return UNDECIDED if not is_final and re.search(r"\\(u\w{0,4})?\Z", text) and len(text) < 24 else None


def _escaped(text: bytes) -> list[bytes]:
    return [] if b'"' in text else [text.replace(b"\n", b"\\n").replace(b"\t", b"\\t")]


def _variants(text: bytes) -> Iterable[bytes]:
    """The same word in another case, or joined to the last one in another way."""
    word = text.lstrip(b" _-")
    joins = [text[: len(text) - len(word)], *[b"_", b" ", b"-", b""] * (word != text or word[:1].isupper())]
    cases = (word, word.lower(), word.title(), word.upper())
    return dict.fromkeys(join + case for join in joins for case in cases if join + case)
