import re
from itertools import product
from random import Random

import pytest

from tests.support.masks import sample
from tuichat.language.errors import ShapeError
from tuichat.language.shapes import regex
from tuichat.masks.constraint import Constraint
from tuichat.masks.regex import found_anywhere

ALPHABET = "abAkK\u212a_1٣ \n\x1cé\u0301ſßİı🦉&[-"
ATOMS = [
    *["a", "b", "k", "s", "i", "é", "ß", "🦉", " ", r"\n", ".", r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"],
    *[
        "[a-k]",
        "[^a]",
        "[^k]",
        r"[^\W\d]",
        r"[\s\d]",
        "[a&&b]",
        "[[:alpha:]",
        "[A-ÿ]",
        r"[^\S\n]",
        "[İ-ſ]",
        "",
    ],
]
REPEATS = ["*", "+", "?", "*?", "+?", "{2}", "{,2}", "{1,3}?", "{2,}", "{0}"]


def pattern_from(random, depth=3):
    if depth == 0 or random.random() < 0.2:
        return random.choice(ATOMS)
    one, other = pattern_from(random, depth - 1), pattern_from(random, depth - 1)
    flag = random.choice(["i", "s", "a", "-i", "ai", "x"])
    return random.choice(
        [one + other, f"({one}|{other})", f"(?:{one}){random.choice(REPEATS)}", f"(?{flag}:{one})"]
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_it_agrees_with_python():
    random, verdicts = Random(0), []
    for _ in range(250):
        pattern, flags = pattern_from(random), random.choice([0, 0, re.I, re.S, re.A])
        shape = regex(pattern, flags)
        texts = [sample(shape, random, steps=6) for _ in range(3)]
        texts += [text.swapcase() for text in texts] + [text[:-1] + random.choice(ALPHABET) for text in texts]
        texts += ["".join(random.choices(ALPHABET, k=random.randrange(4))) for _ in range(15)]
        for text in texts:
            verdicts.append(bool(re.fullmatch(pattern, text, flags)))
            assert shape.accepts(text) == verdicts[-1], (pattern, flags, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 1_000


@pytest.mark.parametrize(
    "pattern", ["^a$", r"\Aa\Z", "^a$|^b$", "(^a|b$)", "(?m)^a$", "(^a)?b", "^(a|b)$", "^$"]
)
def test_anchors_at_the_ends_are_kept(pattern):
    for text in ("", "a", "b", "ab", "a\n", "\na"):
        assert regex(pattern).accepts(text) == bool(re.fullmatch(pattern, text))


@pytest.mark.parametrize(
    "pattern", ["a", "^a", "a$", "^a|b$", "(^a|b)c", "^(a|b$)", "^a*$", "", "^", "a.c", "(a|^)b"]
)
def test_a_schemas_pattern_is_searched_for(pattern):
    expression, exact = found_anywhere(pattern)
    assert exact
    for text in ("".join(letters) for size in range(4) for letters in product("abc", repeat=size)):
        assert Constraint.of(expression).matches(text) == bool(re.search(pattern, text)), text


def test_a_compiled_pattern_keeps_its_flags():
    assert regex(re.compile("a b", re.I | re.X)).accepts("AB")


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("(?=a)a", "lookahead"),
        ("a(?<!b)", "lookbehind"),
        (r"\ba", r"word boundary \(\\b\)"),
        (r"(a)\1", "backreference"),
        ("(a)?(?(1)b|c)", "backreference"),
        ("a^b", "inner anchor"),
        ("a$b", "inner anchor"),
        ("(^a)+", "inner anchor"),
        ("a++", "possessive"),
        ("(?>a)", "atomic"),
        ("(a", "invalid"),
        (r"[^\s\S]", "no text fits"),
        ("\ud800", "no text fits"),
        ("a{100001}", "limit"),
        ("a{99999999999999999999}", "invalid"),
        ("(a{1000}){1000}", "limit"),
        pytest.param("(" * 200 + "a" + ")" * 200, "limit", id="deep"),
        pytest.param("(" * 5_000 + "a" + ")" * 5_000, "limit", id="deeper than re goes"),
        pytest.param("a" * 60_000, "limit", id="long"),
        pytest.param(r"\w" * 20_000, "limit", id="many sets"),
    ],
)
def test_refusals_name_their_cause(pattern, name):
    with pytest.raises(ShapeError, match=name):
        regex(pattern)


def test_a_pattern_on_which_re_takes_forever_is_checked():
    assert not regex("(a+)+b").accepts("a" * 500)
