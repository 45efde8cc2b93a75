from itertools import product
from pathlib import Path
from random import Random

import pytest

from tests.support.masks import after, sample, shared
from tuichat import paths
from tuichat.language.errors import ShapeError
from tuichat.language.shapes import grammar

ALPHABET = "abc-é\n"
ATOMS = [
    '"a"',
    '"b"',
    '"ab"',
    '"abc"',
    '"é"',
    '""',
    r'"\n"',
    r'"\x61\u00e9"',
    "[ab]",
    "[a-c]",
    "[^a]",
    "[^b-c]",
]
ATOMS += [".", "[a-]", "[-a]", "[c-a]", r"[\n-a]", "[]"]
REPEATS = ["*", "+", "?", "{2}", "{0,2}", "{1,}", "{ 1 , 3 }", "{0}", "?+"]
TEXTS = ["".join(letters) for size in range(3) for letters in product(ALPHABET, repeat=size)]


def body_from(random, names, depth=3):
    if depth == 0 or random.random() < 0.15:
        return random.choice(names) if names and random.random() < 0.4 else random.choice(ATOMS)
    one, other = body_from(random, names, depth - 1), body_from(random, names, depth - 1)
    return random.choice(
        [
            f"{one} {other}",
            f"{one} {other}",
            f"( {one} # note\n | {other})",
            f"({one}){random.choice(REPEATS)}",
        ]
    )


def grammar_from(random):
    names, recursive = ["root", "x", "y-2"], random.random() < 0.6
    bodies = (body_from(random, names if recursive else names[at + 1 :]) for at in range(3))
    return "\n".join(
        f"{name} ::= {body} |\n {random.choice(ATOMS)}" for name, body in zip(names, bodies, strict=True)
    )


def test_it_agrees_with_llama_cpp(llama_grammar):
    random, verdicts = Random(0), []
    for _ in range(300):
        source = grammar_from(random)
        if (theirs := llama_grammar(source)) is None:  # it refuses left recursion
            continue
        try:
            shape = grammar(source)
        except ShapeError as error:
            assert "no text fits" in str(error)
            assert not any(map(theirs, TEXTS)), source
            continue
        samples = [sample(shape, random, steps=8) for _ in range(6)]
        texts = ["".join(one if one in ALPHABET else "c" for one in text) for text in samples]
        for text in TEXTS + texts + [text[1:] for text in texts] + [text + "b" for text in texts]:
            verdicts.append(theirs(text))
            assert shape.accepts(text) == verdicts[-1], (source, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 1_500


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('root ::= w "ing"\nw ::= [a-z]+', "running", "ing"),
        ('root ::= w "ing" | "(" root ")"\nw ::= [a-z]+', "(singing)", "(sing"),
        ('root ::= list\nlist ::= list "," "x" | "x"', "x,x,x", "x,"),
        ('root ::= a\na ::= b "x" | "x"\nb ::= a ","', "x,x,x", "x,"),
        ('root ::= gap* "ok"\ngap ::= "-"*', "--ok", "--"),
        ('root ::= "a" root | ""', "a" * 20_000, "b"),
        ('root ::= "a"\nroot ::= "b"', "b", "a"),
        ('root ::= "ab"{2}', "abab", "abb"),
        ('root ::= "a" # "b"\n', "a", "ab"),
        ('root ::= "#" [#]', "##", ""),
        ('root ::= my_rule\n  | "b"\nmy_rule ::= "a"', "b", "ab"),
        ('\ufeff# é\r\nroot ::= "a" x\r\n\r\nx ::= "b"\r\n', "ab", "a"),
    ],
    ids=lambda value: value[:30],
)
def test_meaning(source, good, bad):
    assert grammar(source).accepts(good)
    assert not grammar(source).accepts(bad)


def test_a_rule_that_never_ends_is_never_entered():
    assert not after(grammar('root ::= "a" | "b" loop\nloop ::= "(" loop ")"')).allows(ord("b"))


def test_thousands_of_rules_in_a_row_do_not_overflow_the_stack():
    rules = "".join(f'r{number} ::= "a" r{number + 1}\n' for number in range(2_500))
    assert grammar(f'root ::= r0\n{rules}r2500 ::= ""').accepts("a" * 2_500)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('root ::= a\n\na ::= "x" b', "line 3: 'b' is used but never defined"),
        ('root ::= "a"\nx ::= "b\n', 'line 2: this " is not closed'),
        ("root ::= [a\n", r"line 1: this \[ is not closed"),
        ('\nroot ::= ("a"\nx ::= "b"', r"line 2: this \( is not closed"),
        ('root ::= "a")', "line 1: expected the end of the rule"),
        ('root = "a"', "line 1: expected ::="),
        ('root ::= "a"\n  "b"', "line 2: expected the name of a rule"),
        (r"root ::= [\d]", "line 1: GBNF has no escape"),
        (r'root ::= "\u12"', "line 1: expected 4 hex digits"),
        ("root ::= *", "nothing before it"),
        ('root ::= "a"{3,2}', "backwards"),
        ("root ::= <think>", "names a token"),
        ('other ::= "a"', "no rule named 'root'"),
        ("# nothing", "no rules"),
        ('root ::= "a" root', "no text fits"),
        ('root ::= "a"{100001}', "limit"),
        ("root ::= " + "(" * 10_000, "limit"),
        ('root ::= "a"' + "?" * 10_000, "limit"),
        ("root ::= " + '"a"? ' * 10_000, "limit"),
        ('root ::= "' + "a" * 1_000_000 + '"', "limit"),
        (
            "root ::= r0\n" + "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(99)) + 'r99 ::= "a"',
            "limit",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cause(source, message):
    with pytest.raises(ShapeError, match=message):
        grammar(source)


LARK = (
    '?start: a ("," a)~1..3 -> x\na: /[a-z]+/i | ["-"] NUMBER | "0".."9"\n%import common.NUMBER\n%ignore " "'
)


def test_damaged_grammars_are_read_or_refused():
    random = Random(0)
    sources = [path.read_text() for path in sorted(paths.SHIPPED_GRAMMARS.glob("*.gbnf"))] + [LARK] * 2
    splinters = [*'"\\[]()|*+?{},^-#\n\r\0.:=<!/%~é\ud800', "::=", "root", "{0,99999}", "\\U", "\\UFFFFFFFF"]
    refused = 0
    for _ in range(1_200):
        source = random.choice(sources)
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(source) + 1)
            source = source[:at] + random.choice([*splinters, ""]) + source[at + random.choice([0, 1, 9]) :]
        try:
            grammar(source).accepts("- a")
        except ShapeError:
            refused += 1
    assert 300 < refused < 1_100


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("json", '{\n  "a": [1, -2.5e3, {"b": null}],\n  "é": "\\u00e9\\n"\n}', '{"a":' + " " * 30 + "1}"),
        ("list", "- one item\n- two\n", "- one\n\n\n"),
        ("arithmetic", "(1 + 2.5)*-3", "1 +  2"),
        (
            "address",
            "Ada M. Example Jr.\n12 North Elm Street Apt 4B\nSpringfield, IL 62701",
            "Ada\n12 Elm\nX",
        ),
    ],
)
def test_shipped_grammars(name, good, bad):
    shape = grammar(Path(f"{name}.gbnf"))
    assert shape.accepts(good)
    assert not shape.accepts(bad)


def test_llama_cpp_reads_the_shipped_grammars(llama_grammar):
    sources = [path.read_text() for path in paths.SHIPPED_GRAMMARS.glob("*.gbnf")]
    assert len(sources) >= 4
    assert all(map(llama_grammar, sources))


def test_a_json_grammar_with_recursive_whitespace_and_comments_in_groups():
    shape = grammar(
        'root ::=\n  "{" _ (\n pair # the first\n ("," _ pair)*\n )? "}" _\n'
        'pair ::= text ":" _ (text | root)\ntext ::= "\\"" [^"]* "\\"" _\n_ ::= ([ \\n] _)?'
    )
    assert shape.accepts('{ "a" :\n {"b":"c"} }\n')
    assert not shape.accepts('{"a"}')


def test_the_published_json_grammar_works_unedited():
    article = shared("papers/formal-grammars.txt").read_text()
    shape = grammar(article[article.index("root ::= object") : article.index("And now, let")])
    assert shape.accepts('{\n"title": "A \\"b\\"",\n"n": [1, 2.5e3, true]\n}')
    assert not shape.accepts("[1]")
    assert all(sample(shape, Random(seed)).startswith("{") for seed in range(20))


def test_two_options_may_spell_the_same():
    shape = grammar('root ::= "a" "b" x | "a" y\ny ::= "b" x\nx ::= [ab]*')
    assert shape.accepts("abba") and not shape.accepts("aa")
