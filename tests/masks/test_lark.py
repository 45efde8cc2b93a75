import pytest

from tuichat.language.errors import ShapeError
from tuichat.language.shapes import grammar

CALCULATOR = """
// Sums and products.
?start: sum
?sum: product
    | sum "+" product   -> add
product: atom ("*" atom)*
atom: NUMBER | "(" sum ")" | NAME
NAME.2: ("a".."z")+ "'"?

%import common.NUMBER
%import common.WS_INLINE -> SPACE
%ignore SPACE
"""


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (CALCULATOR, " (1.5 + ab') * 2 ", "a b"),
        ('start: WORD "ing"\n%import common (WORD, INT)', "running", "ing"),
        ('start: "yes"i | /n[o0]+/i', "No0", "maybe"),
        (r"start: /\w+/", "é_٣", "e\u0301"),
        (r'start: /a\/b/ "\t\"" "\d"', 'a/b\t"\\d', ""),
        ('start: "a"~2 "b"~1..2 ["c"] "d"{,2}', "aabbcd", "aabbb"),
        ('start: "a" |', "", "aa"),
        ('start: item\r\nitem: "a"\r\n  | "b"\r\n', "b", "ab"),
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", r'"a\"b"', '"a"b"'),
    ],
)
def test_meaning(source, good, bad):
    assert grammar(source).accepts(good)
    assert not grammar(source).accepts(bad)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("start: a\n\na: B", "line 3: 'B' is used but never defined"),
        ('start: "a"\nb: /x++/', "line 2: .*possessive"),
        ('start: ("a"', r"line 1: this \( is not closed"),
        ('start: "a"\nstart: "b"', "line 2: 'start' is defined twice"),
        ('other: "a"', "no rule named 'start'"),
        ("start: X\n%import secrets.X", "line 2: expected common"),
        ("start: X\n%import common.X", "common has no 'X'"),
        ('start: "a"\n%declare X', "%declare is not supported"),
        ('start: pair{"a"}\npair{x}: x x', "line 1"),
    ],
)
def test_errors_name_the_line_and_the_cause(source, message):
    with pytest.raises(ShapeError, match=message):
        grammar(source)
