from itertools import product
from random import Random

import pytest

from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.shapes import (
    as_shape,
    choice,
    contains,
    describe,
    integer,
    length,
    quote,
    regex,
    sentences,
    starts_with,
    words,
)

TEXTS = ["".join(letters) for size in range(5) for letters in product("aé \n", repeat=size)]
MEANINGS = [
    (choice("a", "aé", ""), lambda text: text in ("a", "aé", "")),
    (contains("aa"), lambda text: "aa" in text),
    (contains("é "), lambda text: "é " in text),
    (starts_with("é"), lambda text: text.startswith("é")),
    (length(2, 3), lambda text: 2 <= len(text) <= 3),
    (length(3), lambda text: len(text) >= 3),
    (words(0, 1), lambda text: len(text.split()) <= 1),
    (words(0, 0), lambda text: not text.split()),
    (words(2, 2), lambda text: len(text.split()) == 2),
    (regex(".*a"), lambda text: "\n" not in text and text.endswith("a")),
]


def combined(random, depth):
    if depth == 0:
        return random.choice(MEANINGS)
    (one, first), (other, second) = combined(random, depth - 1), combined(random, random.randrange(depth))
    sign = random.choice("&|~")
    meaning = {
        "&": lambda text: first(text) and second(text),
        "|": lambda text: first(text) or second(text),
        "~": lambda text: not first(text),
    }[sign]
    try:
        return one & other if sign == "&" else one | other if sign == "|" else ~one, meaning
    except ShapeError:
        assert not any(map(meaning, TEXTS))
        return one, first


def test_combinations_mean_what_python_would_say():
    random = Random(0)
    for shape, meaning in MEANINGS + [combined(random, 3) for _ in range(40)]:
        assert [text for text in TEXTS if shape.accepts(text)] == list(filter(meaning, TEXTS)), shape


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("It rained.", 1),
        (' She said "go." He went!\n', 2),
        ("Pi is 3.14, says example.org. Really?! Yes...", 3),
        ("下雨了。我们走吧！", 2),
        ("बारिश हुई।", 1),
        ("هل تمطر؟ بارش ہوئی۔", 2),
        ("ዝናብ ዘነበ።Անձրև է։", 2),
        ("Er sagte: „Geh.“ См. пример.рф.", 3),
        ("価格は３．１４です｡", 1),
        ("It rained", None),
        ("One. Two", None),
        ("One.Two.", None),
        ("...", None),
    ],
)
def test_sentences(text, count):
    assert [n for n in range(1, 5) if sentences(n, n).accepts(text)] == ([count] if count else [])


SOURCE = "The owl (a bird) left.\nIt's 3.14 km to the café; नमस्ते 我们走吧"


@pytest.mark.parametrize(
    "text", [SOURCE, "owl", "(a bird) left", "left.\nIt's", "3.14 km", "café", "नमस्ते", "们走"]
)
def test_a_quote_is_a_run_of_whole_words(text):
    assert quote(SOURCE).accepts(text)


@pytest.mark.parametrize(
    "text", ["", " ", ".", "ow", "he owl", "The bird", " owl", "owl ", "owl (", ".\nIt's", "It", "3", "नमस"]
)
def test_a_quote_is_nothing_else(text):
    assert not quote(SOURCE).accepts(text)


@pytest.mark.parametrize(
    ("source", "whole", "part"),
    [
        ("Je pars d'Orléans", "Orléans", "Orl"),
        ("à l’hôtel", "hôtel", "tel"),
        ("İstanbul'da", "İstanbul", "stanbul"),
        ("we'll go", "we'll", "ll"),
        ("to:Paris", "Paris", "aris"),
        ("ไปกรุงเทพพรุ่งนี้", "กรุงเทพ", "ไปกร"),
        ("می\u200cروم تهران", "تهران", "روم"),
        ("٣٬٠٠٠ ريال", "٣٬٠٠٠", "٠٠٠"),
    ],
)
def test_the_edges_of_words(source, whole, part):
    assert quote(source).accepts(whole) and not quote(source).accepts(part)


def test_a_quote_from_thousands_of_words():
    random = Random(0)
    source = [
        random.choice(["the", "of", "a"]) if random.random() < 0.4 else f"w{random.randrange(900)}"
        for _ in range(5_000)
    ]
    shape = quote(" ".join(source)) & words(5, 40)
    assert shape.accepts(" ".join(source[4_000:4_030]))
    assert not shape.accepts(" ".join(source[4_000:4_004]))
    assert not shape.accepts(" ".join(source[:10] + source[20:30]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: choice(), "at least one"),
        (lambda: choice(["a", "b"]), r"put \* before"),
        (lambda: contains(3), "takes text"),
        (lambda: length(5, 2), "low is above high"),
        (lambda: words(-1, 2), "whole numbers from 0"),
        (lambda: length(0, 10**9), "limit"),
        (lambda: quote(" ... "), "no text fits"),
        (lambda: quote("a " * 200_000), "limit"),
        (lambda: contains("ab") & ~contains("b"), r"contains\('ab'\) & ~contains\('b'\): no text fits"),
        (lambda: words(5, 9) & length(0, 8), "no text fits"),
        (lambda: ~contains(""), "no text fits"),
        (lambda: words(1, 2) & integer(1, 2), "is for text shapes"),
        (lambda: words(1, 2) | "none", "is for text shapes"),
        (lambda: integer(1, 2) | words(1, 2), "is for text shapes"),
        (lambda: ~integer(1, 2), "text shapes"),
        (lambda: as_shape("[a-z]+"), r"use regex\(...\)"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ShapeError, match=message):
        build()


def test_nesting_has_a_limit_but_a_long_row_does_not_nest():
    row = nested = length(0, 9)
    for number in range(80):
        row &= ~contains(f"word{number}")
    assert row.accepts("word")
    with pytest.raises(ShapeError, match="limit"):
        for number in range(80):
            nested = ~(nested | choice(str(number)))


def test_parse_needs_no_mask_before_it():
    with pytest.raises(ConstraintError, match=r"'a b c' does not fit words\(1, 2\)"):
        words(1, 2).parse("a b c")
    assert not contains("a").accepts("a\ud800")


def test_a_shape_reads_like_its_source_and_explains_itself():
    shape = words(1, 5) & ~contains("sorry") & (starts_with("A") | choice("no"))
    assert repr(shape) == "words(1, 5) & ~contains('sorry') & (starts_with('A') | choice('no'))"
    assert describe(shape) == (
        'Text that has 1 to 5 words and does not contain "sorry" and '
        '(starts with "A" or is exactly one of: "no").'
    )


def test_building_a_shape_again_compiles_nothing():
    assert (words(1, 9) & ~contains("x")) is (words(1, 9) & ~contains("x"))
