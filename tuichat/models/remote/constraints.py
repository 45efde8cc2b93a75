"""The encodings of a hole for a server, the best first: its shape as GBNF, or as a JSON Schema."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tuichat.language.request import Request
from tuichat.masks.charsets import complement, ranges_of
from tuichat.masks.constraint import Constraint
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    NOTHING,
    Expression,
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
from tuichat.models.remote.schemas import Unwrap, schema_for
from tuichat.models.remote.spellings import other_spellings, widened


@dataclass(frozen=True)
class Encoding:
    notation: Notation | None = None  # None: the server enforces nothing
    fields: Json = field(default_factory=dict)
    continues: bool = False  # the reply goes on with the open message, if any; else it is a new message
    is_masked: bool = False  # the server masks the hole's own text, from its first token
    is_trial: bool = False  # it allows more than values; if the reply holds none, the next one is used
    ends_numbers: bool = False  # it would stop a model that writes 48,500 at 48
    unwrap: Unwrap | None = None


def encodings(dialect: Dialect, request: Request, continues: bool) -> Iterator[Encoding]:
    """`continues`: the hole has no open message, or the server can go on with it."""
    shape, is_open = request.shape, continues and bool(request.prompt.opening)
    if shape.is_free_text and not continues:
        return  # the model is to repeat its last words first, which no constraint allows for
    if dialect.has_own_api and is_open and shape.reader:
        # Asked to end its sentence inside JSON, a small model often gives a wrong value.
        yield Encoding(continues=True, is_trial=True)
    schema_first = dialect.masks_thought and request.think and not is_open  # it leaves the thought free
    for notation in reversed([*dialect.notations]) if schema_first else dialect.notations:
        send = dialect.notations[notation]
        if notation == "grammar":
            sources = _as_gbnf(request, dialect, gap_of(request.prompt.opening) if continues else "")
            for source in sources:
                yield Encoding(notation, send(source), continues, True, is_trial=source != sources[-1])
        elif found := schema_for(shape, dialect):
            schema, unwrap = found
            # Elsewhere a schema applies to the whole message, its prefill included.
            goes_on = is_open and dialect.is_ollama and not unwrap
            has_numbers = shape.is_number or shape.constraint.json_schema is not None
            yield Encoding(notation, send(schema), goes_on, goes_on, ends_numbers=has_numbers, unwrap=unwrap)


def gap_of(opening: str) -> str:
    """The spaces at its end. They belong to the model's next token, and some templates trim them."""
    return opening[len(opening.rstrip(" ")) :] if opening.strip() else ""


def _as_gbnf(request: Request, dialect: Dialect, gap: str) -> list[str]:
    """The widest first. `gap` is taken off the open message, so the model has to write it."""
    shape, grammars = request.shape, []
    if not shape.is_free_text:
        grammar, others = widened(shape), other_spellings(shape)
        body = chain(grammar.start, optional(either(*map(literal, request.stop))))
        starts = [body] if others == NOTHING else [either(body, others), body]
        grammars = [Grammar(chain(literal(gap), start), grammar.definitions) for start in starts]
    elif request.min_tokens and not dialect.has_min_tokens:
        words = _words(request.min_tokens, request.stop + request.stop_at)
        grammars = [Grammar(chain(literal(gap), words, ANYTHING))]
    elif gap:  # without it the prefill could look finished, so at least one character must follow
        grammars = [Grammar(chain(literal(gap), ANY, ANYTHING))]
    sources = (Constraint(grammar, shape.constraint.json_schema).as_gbnf() for grammar in grammars)
    return [source for source in sources if source]


def _words(count: int, phrases: tuple[str, ...]) -> Expression:
    """No token spans two words, so these are at least `count` tokens."""
    stops = "".join(phrase[0] for phrase in phrases if not phrase[0].isalnum())
    space = one_of("".join(character for character in " \n" if character not in stops))
    word = repeat(chars(complement(ranges_of(" \n\r\t" + stops))), 1)
    return chain(optional(space), word, repeat(chain(repeat(space, 1, 2), word), count - 1, count - 1))
