"""Encodes a hole's constraint in each notation that a server may enforce: GBNF, a regex or JSON Schema."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from tuichat.language.request import Request
from tuichat.masks.charsets import complement, ranges_of
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    Either,
    Expression,
    Text,
    chain,
    chars,
    either,
    literal,
    one_of,
    optional,
    repeat,
)
from tuichat.masks.rules import Grammar
from tuichat.models.remote.connection import Json
from tuichat.models.remote.dialects import Dialect, Fields, Notation
from tuichat.models.remote.schemas import NotStrict, StrictSchema, unwrapped_text, wrapped

_LONGEST_PATTERN = 1000
_AFTER_A_NUMBER = 6  # characters


@dataclass(frozen=True)
class EncodedConstraint:
    notation: Notation | None  # None: the server is only told in words
    fields: Fields
    unwrap: Callable[[str], list[str]] | None = None  # the texts that a `{"value": ...}` reply may mean

    @property
    def is_masked(self) -> bool:
        """The server masks the hole's own text, with no JSON around it, so it also works after a prefill."""
        return self.notation in ("grammar", "regex")


UNENFORCED = EncodedConstraint(None, {})


def encode_constraint(
    notation: Notation, dialect: Dialect, request: Request, gap: str
) -> EncodedConstraint | None:
    """`gap` was taken off the end of the open message, so the model has to write it first."""
    send = dialect.notations[notation]
    if notation == "JSON Schema":
        return _as_schema(request, dialect, send)
    constraint = _with_surroundings(request, gap, dialect)
    source = constraint and (constraint.as_gbnf() if notation == "grammar" else constraint.as_regex())
    return EncodedConstraint(notation, send(source)) if source else None


def _with_surroundings(request: Request, gap: str, dialect: Dialect) -> Constraint | None:
    shape = request.shape
    body = shape.constraint.grammar.start
    if shape.is_number:  # a model that may not move on from a number adds digits to it
        body = chain(body, repeat(ANY, 0, _AFTER_A_NUMBER))
    elif not shape.is_free_text:
        body = chain(body, optional(either(*map(literal, request.stop))))
    elif request.min_tokens and not dialect.has_min_tokens:
        body = chain(_words(request.min_tokens, request.stop + request.stop_at), ANYTHING)
    elif gap:  # without its last space, the message could look finished
        body = chain(ANY, ANYTHING)
    else:
        return None
    return _constraint(shape.constraint, chain(literal(gap), body))


@lru_cache(maxsize=128)
def _constraint(original: Constraint, start: Expression) -> Constraint:
    """Cached, because a constraint caches its exports."""
    same = start == original.grammar.start
    return original if same else Constraint(Grammar(start, original.grammar.definitions))


def _words(count: int, phrases: tuple[str, ...]) -> Expression:
    """No token spans two words, so these are at least `count` tokens."""
    stops = "".join(phrase[0] for phrase in phrases if not phrase[0].isalnum())
    space = one_of("".join(character for character in " \n" if character not in stops))
    word = repeat(chars(complement(ranges_of(" \n\r\t" + stops))), 1)
    return chain(optional(space), word, repeat(chain(repeat(space, 1, 2), word), count - 1, count - 1))


def _as_schema(
    request: Request, dialect: Dialect, send: Callable[[Json], Fields]
) -> EncodedConstraint | None:
    constraint = request.shape.constraint
    source = constraint.as_json_schema()
    if source is None:
        string = None if request.shape.is_free_text else _string_schema(constraint)
        return EncodedConstraint("JSON Schema", send(wrapped(string)), unwrapped_text) if string else None
    if not dialect.strict_schemas:
        return EncodedConstraint("JSON Schema", send(source))
    try:
        strict = StrictSchema(source)
    except NotStrict:
        return None
    return EncodedConstraint("JSON Schema", send(strict.schema), strict.readings)


def _string_schema(constraint: Constraint) -> Json | None:
    start = constraint.grammar.start
    options = start.parts if isinstance(start, Either) else (start,)
    texts = [option.text for option in options if isinstance(option, Text)]
    if len(texts) == len(options):
        return {"type": "string", "enum": texts}
    pattern = constraint.as_regex()
    # Ollama lays a pattern over the raw JSON, where one that takes quotes would never let the string end.
    if pattern is None or len(pattern) > _LONGEST_PATTERN or any(s in pattern for s in ("[^", r"\S", '"')):
        return None
    return {"type": "string", "pattern": f"^{pattern}$"}
