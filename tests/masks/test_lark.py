from itertools import product
from pathlib import Path
from random import Random

import lark
import pytest

from tests.support.masks import after, sample, spelt
from tuichat.language.errors import ShapeError
from tuichat.language.shapes import grammar
from tuichat.masks.endings import Endings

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
SQL = """
start: "SELECT"i listed{CNAME} "FROM"i CNAME ["WHERE"i test] ";"
listed{item}: item ("," item)*
test: test ("AND"i | "OR"i) test | value ("=" | "<" | "<=") value | "(" test ")"
value: CNAME | SIGNED_NUMBER | ESCAPED_STRING

%import common (CNAME, SIGNED_NUMBER, ESCAPED_STRING, WS, SQL_COMMENT, C_COMMENT)
%ignore WS
%ignore SQL_COMMENT
%ignore C_COMMENT
"""
SHIPPED = Path(lark.__file__).parent / "grammars"


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # it found several parses that end in ignored text, and cannot join them
        assert "multiple start symbol" in str(error)
    return True


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (CALCULATOR, " (1.5 + ab') * 2 ", "a b"),
        ('start: WORD "ing"\n%import common (WORD, INT)', "running", "ing"),
        ('start: "yes"i | /n[o0]+/i', "No0", "maybe"),
        (r"start: /\w+/", "é_٣", "e\u0301"),
        (r'start: /a\/b/ "\t\"" "\d"', 'a/b\t"\\d', ""),
        ('start: "a"~2 "b"~1..2 ["c"] "d"~0..2', "aabbcd", "aabbb"),
        ('// one\rstart: "a" \\\r b // two\rb: "b"\r', "ab", "a"),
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
        ("start: a\n\na: B", "line 3: .*'B' used but not defined"),
        ("start: B\nB: /x++/", "line 2: .*possessive"),
        ('start: ("a"', "line 1: Unexpected input, at the end of the line"),
        ('start: "a"\nstart: "b"', "line 2: .*'start' defined more than once"),
        ('other: "a"', "no rule named 'start'"),
        ("start: X\n%import secrets.X", "line 2: %import takes only common and unicode"),
        ("start: X\n%import common.X", "line 1: .*'X' used but not defined"),
        ('start: "a"\n%llguidance {}', "line 2: Unexpected input, at '%llguidance"),
        ('start: pair{"a", "b"}\npair{x}: x x', "line 1: .*pair .expected 1, got 2"),
        ('start: grow{"a"}\ngrow{x}: x | grow{grow{x}}', "past the limit"),
        ('start: A\nA: "a" A?', "line 1: Recursion in terminal 'A'"),
        ('start: A\nA: b\nb: "b"', "line 2: Rules aren't allowed inside terminals"),
        ('start: "a"\n%extend b: "b"', "line 2: Can't extend rule b"),
        (r"start: /(a)\1/", "line 1: .*backreference"),
        (r'start: "\x4"', "x4 has a broken escape"),
    ],
)
def test_errors_name_the_line_and_the_cause(source, message):
    with pytest.raises(ShapeError, match=message):
        grammar(source)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (SQL, "select a -- b from c;\nfrom t where a<=1e3or(b='x');".replace("'", '"'), "select afrom t;"),
        (SQL, "select a /* b */ from t; -- done", "select a /* b */ c */ from t;"),
        (r'start: /\d+(\.\d+)?/ ("." | ".5x")', "3.", "3.5x"),
        ('start: NUMBER ("em" | "e1")\n%import common.NUMBER', "12em", "12e1"),
        ('start: /<.*?>/ "!"', "<a>!", "<a>>!"),
        ('start: /a|ab/ "c" | OP "d"\nOP: "a" | "ab"', "abd", "abc"),
        ('start: X\nX: /a|b/ "c"', "a", "ac"),
        (r"start: /\b\d{5}\b/", "12345", "1234"),
        (r"start: /(?!admin)[a-z]+/", "adam", "admins"),
        (r"start: /^(?=.*\d)[a-z\d]{4,}$/", "abc1", "abcd"),
        (r'start: "(" start ")" | /(?!if\b)[a-z]+/', "((iffy))", "((if))"),
        ('start: "a" NL "b"\nNL: "\\n"\n%ignore NL\n%ignore /#[^\\n]*/', "a# c\nb", "a# cb"),
        (r"start: /in\b/ /[a-z(]/", "in(", "ina"),
        (r"start: /[a-z-]/ /\b\d/", "-1", "a1"),
        (r"start: /a(?=b)/ /[bc]/ /(?<!c)d/", "abd", "acd"),
        (r'start: /[^\\"]\x2b/', "a\\", '"'),
        ('start: (WORD ","?)~2..5 "!"\n%import common.WORD\n%ignore " "', "a b,c d e!", "abc!"),
        ('start: pair{"a"} pair{pair{B}}\npair{x}: x x\nB: "b"', "aabbbb", "aabb"),
        ('start: a B\na: "a"\nB: "b"\n%override a: "x"\n%extend B: "y"', "xy", "ab"),
        ('start: "a" "b"\n%import unicode.WS\n%ignore WS', "a\xa0b", "a\u2003b"),
    ],
)
def test_a_terminal_ends_where_it_does_in_lark(source, good, bad):
    parser, shape = lark.Lark(source), grammar(source)
    assert parses(parser, good) and shape.accepts(good)
    assert not parses(parser, bad) and not shape.accepts(bad)


def test_a_grammar_that_greed_leaves_no_text_is_split_in_any_way():
    source = 'start: WORD "ing" STRING\n%import common.WORD\n%import common.ESCAPED_STRING -> STRING'
    assert not parses(lark.Lark(source), 'running"a"')
    for text, fits in [('running"a"', True), ('running"a"b"', False)]:
        assert (
            grammar(source).accepts(text) == parses(lark.Lark(source, lexer="dynamic_complete"), text) == fits
        )


def test_a_declared_terminal_matches_no_text():
    shape = grammar('start: "a" | "b" INDENT\n%declare INDENT')
    assert shape.accepts("a") and not shape.accepts("b")


TERMINALS = [
    *[
        '"a"',
        '"b"',
        '"ab"',
        '" "',
        '"-"',
        "/a+/",
        "/[ab]+/",
        "/a|ab/",
        "/ab?/",
        "/a(ba)?/",
        "/a.*?b/",
        "/-[^b]*/",
    ],
    *[
        r"/\ba/",
        r"/a\b/",
        r"/[ab]\B/",
        "/a(?!b)/",
        "/(?=.*-)[ab]/",
        "/(?<!a)b/",
        "/.+(?<!b)/",
        "/^a/",
        "/b$/",
    ],
    *["/(?:|a)*b?a/", "/[ab]{1,2}/", "/(a|b)+?b/", "/(a(?!b)|b)+/", "/ +/", "/(?!a-)[a-]+/", "/(a*?)+ /"],
]
TEXTS = ["".join(letters) for size in range(5) for letters in product("ab -", repeat=size)]


def grammar_from(random):
    def row(names, depth):
        if depth == 0:
            return random.choice(TERMINALS + names * 5)
        one, other = row(names, depth - 1), row(names, random.randrange(depth))
        sign = random.choice(["*", "+", "?", "~2", "~0..3"])
        return random.choice(
            [one, f"{one} {other}", f"{one} {other}", f"({one} | {other})", f"({one}){sign}"]
        )

    lines = [f"start: {row(['inner', 'T'], 2)}", f"inner: {row([], 1)} | {row(['inner', 'start'], 1)}"]
    lines.append(f"T: {row([], 1)} | {row([], 0)} {row([], 0)}")
    return "\n".join(lines + [f"%ignore {row([], 0)}" for _ in range(random.choice([0, 1, 1, 2]))])


def test_it_agrees_with_lark():
    random, verdicts = Random(0), []
    for _ in range(40):
        source = grammar_from(random)
        try:
            parser = lark.Lark(source, ambiguity="forest")
        except lark.GrammarError:  # a terminal that may be empty, or a rule twice
            continue
        texts = random.sample(TEXTS, 100)
        if wanted := [text for text in texts if parses(parser, text)]:
            assert list(filter(grammar(source).accepts, texts)) == wanted, source
            verdicts += wanted
    assert len(verdicts) > 100


@pytest.mark.parametrize("source", [SQL, CALCULATOR], ids=["sql", "calculator"])
def test_whatever_a_hole_writes_parses_in_lark(source):
    parser, shape, random = lark.Lark(source), grammar(source), Random(0)
    for _ in range(20):
        parser.parse(sample(shape, random, steps=60))


@pytest.mark.parametrize("begun", ["SELECT a -- the first", "SELECT a /* the *", "SELECT a", "SELECT a -"])
def test_an_ending_closes_a_comment_or_a_name_first(begun):
    lark.Lark(SQL).parse(begun + spelt(after(grammar(SQL), begun).ending(50)).decode())


def test_a_run_of_spaces_costs_the_same_for_each():
    source = 'start: "(" start* ")"\n%import common.WS\n%ignore WS'
    endings = Endings(grammar(source).constraint.grammar)
    assert endings.after(b"(" + b" " * 1_920) == b")"
    assert len({len(column.items) for column in endings._columns[3:]}) == 1
    assert grammar(source).accepts("(" + " " * 1_920 + ")")


@pytest.mark.parametrize(
    "source",
    [
        "start: " + " ".join(f'"{number}"?' for number in range(40)),
        "start: A0\n" + "".join(f"A{n}: A{n + 1} A{n + 1}\n" for n in range(40)) + 'A40: "a"',
        "start: " + "(" * 2_000 + '"a"' + ")" * 2_000,
        f'start: "{"a" * 900_000}"',
    ],
    ids=["optional parts", "doubling terminals", "nesting", "one literal"],
)
def test_the_work_of_loading_is_bounded(source):
    with pytest.raises(ShapeError, match="past the limit"):
        grammar(source)


@pytest.mark.parametrize("name", ["words", ".words", ".common"])
def test_an_import_reads_no_file(name, tmp_path, monkeypatch):
    (tmp_path / f"{name.strip('.')}.lark").write_text('WORD: "a"')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ShapeError, match="%import takes only common and unicode"):
        grammar(f"start: WORD\n%import {name}.WORD")


@pytest.mark.parametrize("text", ["select afrom t;", 'select a from t where a="b"c";', "select a -- from t;"])
def test_the_mask_itself_holds_names_strings_and_comments(text):
    assert not grammar(SQL).constraint.matches(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "good", "bad"),
    [
        ("lark", "", CALCULATOR, "a: (b"),
        ("python", "start: eval_input", "[f'{x}' for x in y if 0x1f<x.z[1:]]  # all", "x iny z"),
    ],
    ids=["lark", "python"],
)
def test_the_grammars_shipped_with_lark(name, start, good, bad):
    source = (SHIPPED / f"{name}.lark").read_text() + start
    assert grammar(source).accepts(good) and not grammar(source).accepts(bad)
