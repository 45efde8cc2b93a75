"""Encodes a hole's constraint in each notation that a server may enforce: GBNF or JSON Schema."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from tuichat.language.request import Request
from tuichat.language.shapes import Shape
from tuichat.language.shapes.schemas import SchemaShape
from tuichat.masks.charsets import complement, ranges_of
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    NOTHING,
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
from tuichat.models.remote.dialects import Dialect, Json, Notation
from tuichat.models.remote.schemas import (
    NotStrict,
    for_any_server,
    strict,
    unwrapped,
    unwrapped_text,
    with_pattern,
    wrapped,
)
from tuichat.models.remote.spellings import other_spellings, widened

_MOST_OPTIONS = 250  # with a second spelling each, which stays within OpenAI's limit on an enum
_NUMBER = "-?[0-9][0-9,]*([.][0-9]+)?([eE]-?[0-9]+)?"  # in the syntax that Ollama reads


@dataclass(frozen=True)
class EncodedConstraint:
    notation: Notation | None  # None: the server is only told in words
    fields: Json
    # Takes a `{"value": ...}` reply, and whether it was cut. Gives the same two for the value.
    unwrap: Callable[[str, bool], tuple[str, bool]] | None = None
    # A narrower one, for a model that has used its freedom to write what is no value.
    fallback: "EncodedConstraint | None" = None

    # The server masks the hole's own text from its first token, so it also works after a prefill.
    is_masked: bool = False


UNENFORCED = EncodedConstraint(None, {})


def encode_constraint(
    notation: Notation, dialect: Dialect, request: Request, gap: str, continues: bool = True
) -> EncodedConstraint | None:
    """`gap` was taken off the end of the open message, so the model has to write it first."""
    send = dialect.notations[notation]
    if notation == "JSON Schema":
        return _as_schema(request.shape, dialect, send, continues and bool(request.prompt.opening))
    encoded = None
    for grammar in _grammars(request, dialect, gap):
        whole = Grammar(chain(literal(gap), grammar.start), grammar.definitions)
        if source := _constraint(whole, request.shape.constraint.json_schema).as_gbnf():
            encoded = EncodedConstraint(notation, send(source), fallback=encoded, is_masked=True)
    return encoded


def _grammars(request: Request, dialect: Dialect, gap: str) -> list[Grammar]:
    """The narrowest first."""
    if not request.shape.is_free_text:
        grammar, others = widened(request.shape), other_spellings(request.shape)
        body = chain(grammar.start, optional(either(*map(literal, request.stop))))
        starts = [body] if others == NOTHING else [body, either(body, others)]
        return [Grammar(start, grammar.definitions) for start in starts]
    if request.min_tokens and not dialect.has_min_tokens:
        return [Grammar(chain(_words(request.min_tokens, request.stop + request.stop_at), ANYTHING))]
    # With its trailing space removed, the prefill could look finished, so at least one character is required.
    return [Grammar(chain(ANY, ANYTHING))] if gap else []


_constraint = lru_cache(maxsize=128)(Constraint)  # a constraint caches its exports


def _words(count: int, phrases: tuple[str, ...]) -> Expression:
    """No token spans two words, so these are at least `count` tokens."""
    stops = "".join(phrase[0] for phrase in phrases if not phrase[0].isalnum())
    space = one_of("".join(character for character in " \n" if character not in stops))
    word = repeat(chars(complement(ranges_of(" \n\r\t" + stops))), 1)
    return chain(optional(space), word, repeat(chain(repeat(space, 1, 2), word), count - 1, count - 1))


def _as_schema(
    shape: Shape[object], dialect: Dialect, send: Callable[[Json], Json], is_open: bool
) -> EncodedConstraint | None:
    if shape.constraint.json_schema is None:
        string = None if shape.is_free_text else _string_schema(shape)
        if string and shape.is_number and not dialect.strict_schemas:
            # Held to a string, a small model writes digits without end, or "null".
            string = {"anyOf": [{"type": "number"}, *[{"type": "null"}] * shape.accepts("null"), string]}
        return EncodedConstraint("JSON Schema", send(wrapped(string)), unwrapped_text) if string else None
    source = for_any_server(shape.constraint.json_schema)
    if not dialect.strict_schemas:
        # Elsewhere a schema applies to the whole message, its prefill included.
        return EncodedConstraint("JSON Schema", send(source), is_masked=is_open and dialect.is_ollama)
    try:
        schema = strict(source, drops_nulls=not (isinstance(shape, SchemaShape) and shape.compiled.is_exact))
    except NotStrict:
        return None
    return EncodedConstraint("JSON Schema", send(schema), unwrapped)


def _string_schema(shape: Shape[object]) -> Json | None:
    start = shape.constraint.grammar.start
    options = start.parts if isinstance(start, Either) else (start,)
    texts = [option.text for option in options if isinstance(option, Text)]
    is_listed = len(texts) == len(options)
    if shape.reader and len(texts) <= _MOST_OPTIONS:
        others = [*(text[:1].swapcase() + text[1:] for text in texts), "None", "none", "N/A"]
        fitting = (text for text in others if (reading := shape.reader(text, True)) and reading.fits)
        texts = list(dict.fromkeys([*texts, *fitting]))
    words = [text for text in texts if not re.fullmatch(_NUMBER, text)]
    if shape.is_number and all(re.fullmatch(r"[\w /]+", word) for word in words):
        return {"type": "string", "pattern": f"^({'|'.join([_NUMBER, *words])})$"}
    if is_listed:
        return {"type": "string", "enum": texts}
    pattern = with_pattern(shape.constraint)
    return {"type": "string", **pattern} if pattern else None
