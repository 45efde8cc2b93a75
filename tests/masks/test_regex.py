import json
import re
from itertools import product
from random import Random

import pytest

from tests.support.masks import sample
from tuichat.language.errors import ShapeError
from tuichat.language.shapes import regex, schema
from tuichat.masks.constraint import Constraint
from tuichat.masks.errors import MaskError
from tuichat.masks.regex import found_anywhere, whole_match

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


def asserting(random, depth=2):
    """A pattern with assertions at its edges, and some within."""
    if depth < 0:
        return random.choice(
            ["a", "b", " ", ".", r"\w", r"\W", "[a ]", r"\n", "a*", ".*", "b?", r"\w+", "(a| )"]
        )

    def assertion():
        behind = "".join(random.choices(["a", " ", ".", r"\w", r"\b", "^"], k=random.randrange(1, 3)))
        sign = random.choice("=!")
        return random.choice(
            [r"\b", r"\B", "^", "$", r"\Z", f"(?<{sign}{behind})", f"(?{sign}{asserting(random, depth - 2)})"]
        )

    one, other = asserting(random, depth - 1), asserting(random, -1)
    body = random.choice([one, one + other, other + one, f"(?:{one}|{other})", f"(?:{one})?", f"(?:{one})+"])
    start, end = ("".join(assertion() for _ in range(random.choice([0, 0, 1, 1, 2]))) for _ in range(2))
    return start + body + end


TEXTS = ["".join(letters) for size in range(4) for letters in product("ab \n", repeat=size)]


def test_assertions_agree_with_python():
    random, loaded, matched = Random(0), 0, 0
    for _ in range(120):
        pattern, flags = asserting(random, random.randrange(3)), random.choice([0, 0, re.M, re.S])
        try:
            constraint = Constraint.of(whole_match(pattern, flags))
        except MaskError as error:
            assert "cannot express" in str(error)
            continue
        wanted = [text for text in TEXTS if re.fullmatch(pattern, text, flags)]
        assert list(filter(constraint.matches, TEXTS)) == wanted, (pattern, flags)
        loaded, matched = loaded + 1, matched + bool(wanted)
    assert loaded > 90 and matched > 40


def test_a_schemas_assertions_are_exact_or_allow_more():
    random, texts, exactly = Random(1), [text for text in TEXTS if "\n" not in text], 0
    for _ in range(100):
        pattern = asserting(random, random.randrange(2))
        expression, exact = found_anywhere(pattern)
        taken = set(filter(Constraint.of(expression).matches, texts))
        wanted = {text for text in texts if re.search(pattern, text)}
        assert taken == wanted if exact else taken >= wanted, pattern
        exactly += exact
    assert exactly > 75


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\b\d{5}\b", "12345", "1234"),
        ("(?!admin)[a-z]+", "adam", "administrator"),
        (r"^(?=.*\d)[a-z\d]{4,}$", "abc1", "abcd"),
        (r"^(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?=.*\W).{8,64}$", "Passw0rd!", "Passw0rds"),
        (r"^(?!.*\bsorry\b).+$", "unsorry", "so sorry!"),
        (r"^(?!admin$)\w+$", "admins", "admin"),
        (r"^[a-z.]+(?<!\.exe)$", "a.txt", "a.exe"),
        (r"\B-\w+\b", "-v", "-"),
        (r"^(?=.{1,253}$)(?!-)[a-z-]{1,63}(?<!-)(\.(?!-)[a-z-]{1,63}(?<!-))*$", "a-b.org", "a.b-.org"),
    ],
)
def test_assertions_as_people_write_them(pattern, good, bad):
    shape, random = regex(pattern), Random(0)
    assert shape.accepts(good) and not shape.accepts(bad)
    assert re.fullmatch(pattern, sample(shape, random, steps=8))
    assert found_anywhere(pattern)[1]
    field = schema({"type": "string", "pattern": f"^(?:{pattern})$"})
    assert field.constraint.matches(f'"{good}"') and not field.constraint.matches(f'"{bad}"')
    assert re.fullmatch(pattern, json.loads(sample(field, random, steps=8)))


@pytest.mark.parametrize(("pattern", "text"), [(r"a\b", "aé"), (r"é\b", "é"), (r"^(?!\d)", "٣")])
def test_a_schemas_assertion_must_hold_in_python_and_in_javascript(pattern, text):
    assert not Constraint.of(found_anywhere(pattern)[0]).matches(text)


def test_a_compiled_pattern_keeps_its_flags():
    assert regex(re.compile("a b", re.I | re.X)).accepts("AB")


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("((?!ab).)*", "lookahead that sees past its repeat"),
        (".(.(?<!ba))+", "lookbehind"),
        (r"(\b.)+", r"word boundary \(\\b\)"),
        ("(?=a)b", "no text fits"),
        (r"(a)\1", "backreference"),
        ("(a)?(?(1)b|c)", "backreference"),
        ("a^b", "no text fits"),
        ("(^a)+", "anchor"),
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
        pytest.param(
            "|".join(rf"[\w\u{2200 + n}]x" for n in range(501)), "different sets", id="many classes"
        ),
        pytest.param(r"\B.?" * 300, "many assertions", id="many undecided assertions"),
        pytest.param(r"\w" * 20_000, "limit", id="many sets"),
    ],
)
def test_refusals_name_their_cause(pattern, name):
    with pytest.raises(ShapeError, match=name):
        regex(pattern)


def test_a_pattern_on_which_re_takes_forever_is_checked():
    assert not regex("(a+)+b").accepts("a" * 500)
