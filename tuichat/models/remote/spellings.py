"""Widens the grammar that a server gets, so that it forbids no ordinary spelling of a value.

A local model may leave the mask to finish its own spelling. A server cannot, so its grammar allows more, and
the reply is read here.
"""

import string
from functools import reduce

from tuichat.language.shapes import Shape
from tuichat.language.shapes.spelling_table import yes_or_no_question
from tuichat.masks.derivatives import derive
from tuichat.masks.expressions import (
    ANY,
    ANYTHING,
    EMPTY,
    NOTHING,
    Either,
    Expression,
    Lexeme,
    Ref,
    Text,
    chain,
    either,
    lexeme,
    one_of,
    optional,
)
from tuichat.masks.numbers import DIGIT
from tuichat.masks.regex import whole_match
from tuichat.masks.rules import Grammar

_DIGITS = whole_match("[0-9]{0,20}")
_FRACTION = whole_match(r"(?:\.[0-9]{1,20})?(?:[eE][-+]?[0-9]{1,3})?")
# Two rules that use each other, and so are no lexeme. As one, they would make llguidance's greedy lexer take
# the comma after any number for a separator of thousands.
_GROUPS, _AFTER = Ref("thousands groups"), Ref("after a group")
_GROUP_RULES = {
    _GROUPS.name: chain(Text(","), DIGIT, DIGIT, DIGIT, _AFTER),
    _AFTER.name: either(_GROUPS, _FRACTION),
}
_QUOTE = Text('"')
_SCHEME = whole_match("[A-Za-z][A-Za-z0-9+.-]*:")
_REST_OF_STRING = whole_match(r'[^"\\\x00-\x1f]*"')


def widened(shape: Shape[object]) -> Grammar:
    """A number may go on as the model likes, so 48,500 and 4.5 never end at 48 and 4."""
    grammar = shape.constraint.grammar
    if shape.constraint.json_schema is not None:
        return Grammar.of(chain(optional(one_of(" \n")), grammar.start), _with_wider_scalars(grammar))
    if shape.reader:
        number = chain(_number_start(grammar.start), ANYTHING) if shape.is_number else NOTHING
        return Grammar(either(grammar.start, number), grammar.definitions)
    quoted = chain(_QUOTE, grammar.start, optional(_QUOTE))
    return Grammar(chain(optional(Text(" ")), either(grammar.start, quoted)), grammar.definitions)


def other_spellings(shape: Shape[object]) -> Expression:
    """Any text whose first character starts a spelling that only the shape's reader knows.

    Nothing more is forced: a grammar for `None` would finish the word for a model that meant "No problem".
    """
    if shape.is_number or yes_or_no_question(shape):
        return chain(ANY, ANYTHING)  # only so is it known that the model wanted a sentence, or `Sí`
    reader, standard = shape.reader, shape.constraint.grammar.start
    candidates = {*string.ascii_letters, *string.punctuation, *" \n“€£¥₹−", *shape.describe().swapcase()}
    starts = [one for one in sorted(candidates) if reader and not one.isdigit() and reader(one, False)]
    starts = [one for one in starts if derive(standard, one) == NOTHING]
    return chain(one_of("".join(starts)), ANYTHING)


def _with_wider_scalars(grammar: Grammar) -> dict[str, Expression]:
    """JSON's scalars are one lexeme among the options of a value's rule."""
    rules = dict(_GROUP_RULES)
    for name, body in grammar.definitions:
        options = body.parts if isinstance(body, Either) else (body,)
        scalars = either(*(option.body for option in options if isinstance(option, Lexeme)))
        number = Ref(f"any number in {name}")
        rules[number.name] = chain(_number_start(scalars), _DIGITS, _FRACTION)
        rules[name] = either(body, chain(number, optional(_GROUPS)), _any_address(scalars))
    return rules


def _any_address(scalars: Expression) -> Expression:
    """Where a URI fits, one with any characters. Made to encode them, a model changes the address."""

    def starts(text: str) -> bool:
        return reduce(derive, text, scalars) != NOTHING

    if not starts('"a:%00') or starts('"a:%_'):
        return NOTHING
    return lexeme(chain(_QUOTE, EMPTY if starts('"/') else _SCHEME, _REST_OF_STRING))


def _number_start(standard: Expression) -> Expression:
    """As under a local mask, a range still decides the sign and the first digit."""
    digits = "".join(digit for digit in string.digits if derive(standard, digit) != NOTHING)
    negative = NOTHING if derive(standard, "-") == NOTHING else chain(Text("-"), DIGIT)
    return either(one_of(digits), negative)
