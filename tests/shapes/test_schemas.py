import ast
import json
import socket
import subprocess
import sys
from pathlib import Path
from random import Random

import jsonschema
import pytest

from tests.support.masks import sample, shared
from tuichat.language.errors import ConstraintError, ShapeError
from tuichat.language.scope import BotFiles, Scope, in_scope
from tuichat.language.shapes import grammar, schema
from tuichat.masks.dialect import write_lark

DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def function(name, *arguments):
    listed = {argument: {"type": "string"} for argument in arguments}
    properties = {"function": {"const": name}, "arguments": {"type": "object", "properties": listed}}
    return {"type": "object", "properties": properties}


def test_the_useful_subset():
    source = {"oneOf": [function("find", "query"), function("plan", "title", "day")]}
    for value, useful, exact in [
        ({"function": "plan", "arguments": {"day": "é"}}, True, True),
        ({"arguments": {"day": "é"}, "function": "plan"}, True, True),
        ({"function": "find", "arguments": {"": 1}}, False, True),
        ({"arguments": {"query": 1}}, False, True),
        ({}, False, False),
    ]:
        assert (schema(source).accepts(dumps(value)), schema(source, exact=True).accepts(dumps(value))) == (
            useful,
            exact,
        )


def test_the_published_function_schema_works_unedited():
    article = shared("papers/formal-grammars.txt").read_text()
    shape = schema(ast.literal_eval(article.partition("functions_schema = ")[2].partition("So now")[0]))
    calls = [shape.parse(sample(shape, Random(seed), steps=60)) for seed in range(30)]
    assert {found["function"] for found in calls} == {"create_event", "image_search", "google_search"}


def test_the_check_takes_any_json_and_only_json():
    shape = schema({"type": "array"})
    assert shape.accepts('[1, {"é": "\\n\\u001f\x7f"}]')
    for text in ("[" + " " * 100 + "1]", "[1]\n"):
        assert not shape.accepts(text)
        assert shape.parse(text) == json.loads(text)
    for text in ("[NaN]", "[1e999]", '[{"a": 1, "a": 2}]', '["\\ud800"]', "[1", "[" * 5_000 + "]" * 5_000):
        with pytest.raises(ConstraintError):
            shape.parse(text)


MASKED = [
    ({"type": "string", "pattern": r"^[\p{Script=Greek}]\P{Letter}$"}, "λ1", "l1"),
    ({"type": "string", "pattern": r'^\p{Lu}"\d$'}, 'É"1', 'é"1'),
    ({"type": "string", "pattern": "b", "maxLength": 2}, "\nb", "aab"),
    ({"type": "string", "not": {"enum": ["a"]}}, "ab", "a"),
    ({"type": "integer", "exclusiveMinimum": 0, "maximum": 20, "multipleOf": 7}, 14, 0),
    ({"type": "integer", "multipleOf": 25}, 1_075, 1_070),
    ({"type": "number", "multipleOf": 0.01}, 0.07, 0.075),
    ({"type": "number", "multipleOf": 0.25}, 1.75, 1.7),
    ({"type": "number", "exclusiveMaximum": 1.5, "minimum": 0}, 1.49, 1.5),
    ({"$schema": DRAFT_4, "type": "number", "minimum": 1, "exclusiveMinimum": True}, 1.01, 1),
    ({"$schema": DRAFT_4, "const": 1}, 1, 2),
    ({"enum": [1, "a", None], "type": "string"}, "a", 1),
    ({"prefixItems": [{"const": 1}], "items": {"type": "null"}, "maxItems": 2}, [1, None], [1, None, None]),
    ({"items": [{"const": 1}], "additionalItems": False}, [1], [1, 1]),
    ({"items": {"enum": [1, 2]}, "uniqueItems": True, "minItems": 1}, [2, 1], [1, 1]),
    ({"allOf": [{"required": ["a"]}, {"properties": {"a": {"type": "null"}}}]}, {"a": None}, {}),
    (
        {"patternProperties": {"^x": {"type": "null"}}, "additionalProperties": False},
        {"xa": None},
        {"y": None},
    ),
    ({"type": "object", "propertyNames": {"maxLength": 1}, "maxProperties": 1}, {"a": 1}, {"ab": 1}),
    ({"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
    ({"properties": {"pattern": {}, "b": {}}, "dependentRequired": {"pattern": ["b"]}}, {}, {"pattern": 1}),
    ({"properties": {"a": {}, "b": {}}, "dependencies": {"a": ["b"]}}, {"b": 1}, {"a": 1}),
    ({"type": "integer", "if": {"minimum": 10}, "then": {"const": 20}}, 9, 11),
    ({"properties": {"a": {"$ref": "#"}}, "type": "object"}, {"a": {"a": {}}}, {"a": 1}),
]
CHECKED = [
    ({"type": "string", "pattern": r"^(?!a)(.)\1$"}, "bb", "bc"),
    ({"type": "integer", "multipleOf": 7}, 7_000_007, 8),
    ({"type": "array", "uniqueItems": True}, [1, 2], [1, 1]),
    ({"type": "array", "contains": {"const": 1}}, [2, 1], [2]),
    ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 1.5, 1),
    ({"type": "string", "format": "regex"}, "a+", "(a"),
]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("source", "good", "bad"), MASKED + CHECKED, ids=lambda value: str(value)[:50])
def test_no_keyword_is_ignored(source, good, bad, exact):
    shape = schema(source, exact=exact)
    assert shape.accepts(dumps(good))
    with pytest.raises(ConstraintError):
        shape.parse(dumps(bad))
    assert shape.constraint.matches(dumps(bad)) == ((source, good, bad) in CHECKED)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("time", "10:30:00.5+01:00", "10:30:00"),
        ("date-time", "2024-05-01T10:30:00Z", "2024-05-01 10:30:00Z"),
        ("duration", "P1DT2H", "PT1D"),
        ("email", "a.b+c@example.org", "a..b@example.org"),
        ("hostname", "a-b.example.org", "-a.example.org"),
        ("ipv4", "192.0.2.1", "192.0.2.01"),
        ("ipv6", "2001:db8::192.0.2.1", "1::2::3"),
        ("uri", "https://example.org:80/a%20b?c#d", "/relative"),
        ("uri-reference", "../a?b", "a b"),
        ("iri", "https://example.org/é", "é"),
        ("uri-template", "/a{?b,c}", "/a{b"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
        ("json-pointer", "/a~1b", "/a~"),
    ],
)
def test_formats_are_masked_and_checked(name, good, bad):
    shape = schema({"type": "string", "format": name})
    assert shape.accepts(dumps(good))
    assert not shape.constraint.matches(dumps(bad))
    with pytest.raises(ConstraintError, match=name):
        shape.parse(dumps(bad))


def value_from(random, depth=2):
    kind = random.randrange(5 if depth else 3)
    if kind < 3:
        return random.choice([None, True, 0, 1, -3, 2.0, 2.5, 10, 1e-7, 1e20, "", "a", "ab", 'é"'])
    inner = [value_from(random, depth - 1) for _ in range(random.randrange(3))]
    return inner if kind == 3 else dict(zip(random.sample("abc", 3), inner, strict=False))


def schema_from(random, depth=3):
    if depth == 0 or random.random() < 0.1:
        return random.choice([True, {}, False, {"type": "integer"}, {"type": "string"}])

    def inner():
        return schema_from(random, depth - 1)

    makers = {
        "type": lambda: random.sample(["object", "array", "string", "number", "integer", "null"], 3),
        "enum": lambda: [value_from(random) for _ in range(4)],
        "properties": lambda: {name: inner() for name in random.sample("abc", 2)},
        "patternProperties": lambda: {random.choice(["a", "[ab]"]): inner()},
        "required": lambda: random.sample("abc", 1),
        "dependentSchemas": lambda: {"a": inner()},
        "pattern": lambda: random.choice(["^a", "b$", '"']),
        "uniqueItems": lambda: True,
        "multipleOf": lambda: random.choice([2, 0.5]),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], lambda: [inner(), inner()]),
        **dict.fromkeys(
            ["not", "if", "then", "else", "items", "additionalProperties", "propertyNames"], inner
        ),
        **dict.fromkeys(
            ["minimum", "exclusiveMaximum", "minLength", "maxItems"], lambda: random.randrange(3)
        ),
        **dict.fromkeys(["minItems", "minProperties", "maxProperties"], lambda: random.randrange(3)),
    }
    return {keyword: makers[keyword]() for keyword in random.sample(list(makers), random.randint(1, 4))}


def test_exact_agrees_with_jsonschema():
    random, verdicts = Random(0), []
    for _ in range(200):
        source = schema_from(random)
        values = [value_from(random) for _ in range(25)]
        expected = list(map(jsonschema.Draft202012Validator(source).is_valid, values))
        try:
            shape = schema(source, exact=True)
        except ShapeError as error:
            assert "no text fits" in str(error) and not any(expected), source
            continue
        for value, is_valid in zip(values, expected, strict=True):
            assert shape.accepts(dumps(value)) == is_valid, (source, value)
        verdicts += expected
        useful = schema(source)
        if useful.accepts(text := sample(useful, random, steps=10)):
            assert jsonschema.Draft202012Validator(source).is_valid(json.loads(text)), (source, text)
    assert min(verdicts.count(True), verdicts.count(False)) > 1_000


def test_exact_takes_an_exponent_only_within_the_bounds():
    shape = schema({"type": "number", "minimum": 1e-9}, exact=True)
    assert all(map(shape.accepts, ["2.5e-7", "1e+20", "1.7e308"]))
    assert not any(map(shape.accepts, ["2.5e-10", "-1.7e308", "1.8e308"]))


def test_more_keys_than_the_mask_can_track():
    names = [f"key{number}" for number in range(70)]
    shape = schema({"type": "object", "required": names}, exact=True)
    assert shape.accepts(dumps(dict.fromkeys(reversed(names))))
    assert not shape.accepts(dumps(dict.fromkeys(names[:-1])))


def test_the_grammar_grows_in_step_with_the_optional_properties():
    def size(count):
        shape = schema({"properties": {f"key{number}": {} for number in range(count)}})
        assert shape.accepts(dumps({f"key{count - 1}": 1, "key0": 2}))
        return len(write_lark(shape.constraint.grammar, ""))

    assert size(400) < 4.5 * size(100)


def test_a_key_that_no_value_could_follow_is_not_offered():
    shape = schema({"properties": {"a": {"type": "string", "pattern": "^...$", "maxLength": 2}}})
    assert all(shape.parse(sample(shape, Random(seed))) == {} for seed in range(10))


def test_a_remote_ref_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        remote = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/a.json"}
        for source in (remote, {"not": remote}, {"contains": remote}):
            with pytest.raises(ShapeError, match="never fetched"):
                schema(source)
        with pytest.raises(BlockingIOError):
            server.accept()


def nested(depth):
    source = {}
    for _ in range(depth):
        source = {"items": source}
    return source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (False, "no text fits"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no text fits"),
        ({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}, "no text fits"),
        ({"type": "text"}, r"at \$\.type"),
        ({"properties": {"a": {"minLength": "1"}}}, r"properties\.a\.minLength"),
        ({"type": "string", "pattern": "(a"}, "regex is invalid"),
        ({"type": "integer", "contains": {"pattern": "(a"}}, "regex is invalid"),
        ({"$ref": "#/$defs/missing"}, "is not in the schema"),
        ({"$ref": "#"}, "circle"),
        ({"$ref": "#/default", "default": {"required": 3}}, "at \\$.required"),
        ({"prefixItems": 0}, r"at \$\.prefixItems"),
        ({"prefixItems": [{}, "a"]}, r"at \$\.prefixItems\[1\]"),
        ({"prefixItems": [{"prefixItems": {"dependencies": "a"}}]}, r"at \$\.prefixItems"),
        ({"enum": [1], "dependentRequired": "a"}, r"at \$\.dependentRequired"),
        ({"dependentSchemas": {"a": [{}]}}, r"at \$\.dependentSchemas"),
        ({"type": "integer", "divisibleBy": "a"}, r"at \$\.multipleOf"),
        ({"$ref": "#/a", "a": {"$dynamicRef": 1}}, "dynamicRef"),
        ({"required": ["a"], "$dynamicRef": "#/required"}, "not a schema"),
        ({"$schema": "http://["}, "not a URL"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 3"),
        ({"$id": "http://a/b", "items": {"$id": "http://["}}, "not a URL"),
        ({"const": {1, 2}}, "not JSON"),
        ('{"type": "string"}', "as a dict"),
        ({"type": "array", "minItems": 10**9}, "limit"),
        ({"description": "a" * 1_000_001}, "limit"),
        (nested(101), "limit"),
        (nested(5_000), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(source, message):
    with pytest.raises(ShapeError, match=message):
        schema(source)


def test_a_ref_may_lead_to_a_part_in_another_draft():
    older = schema({"$ref": "#/a", "a": {"items": [{"type": "null"}], "additionalItems": False}})
    assert older.accepts("[null]") and not older.accepts("[1]") and not older.accepts("[null, null]")
    draft = "http://json-schema.org/draft-07/schema#"
    assert schema({"$schema": draft, "items": True, "additionalItems": False}).accepts("[1, 2]")


def test_a_dynamic_ref_is_masked_by_the_way_to_it():
    def row(kind):
        return {"$id": kind, "$ref": "row", "$defs": {"item": {"$dynamicAnchor": "item", "type": kind}}}

    generic = {"$id": "row", "items": {"$dynamicRef": "#item"}, "$defs": {"item": {"$dynamicAnchor": "item"}}}
    rows = {"a": row("integer"), "b": row("string")}
    mask = schema(
        {"$id": "http://example.org/rows", "properties": rows, "$defs": {"row": generic}}
    ).constraint
    assert mask.matches('{"a": [1], "b": ["1"]}')
    assert not mask.matches('{"a": ["1"]}') and not mask.matches('{"b": [1]}')


def test_only_draft_4_takes_no_point_in_an_integer():
    assert schema({"type": "integer"}, exact=True).accepts("1.0")
    assert not schema({"$schema": DRAFT_4, "type": "integer"}, exact=True).accepts("1.0")


def test_the_deepest_schema_allowed_works():
    assert schema(nested(99)).accepts("[" * 99 + "]" * 99)


def test_files_are_found_beside_the_bot_as_people_save_them(tmp_path):
    (tmp_path / "my schema.JSON").write_bytes('\ufeff{\r\n"enum": ["é"]\r\n}\r\n'.encode())
    (tmp_path / "list.gbnf").write_bytes('\ufeff# mine\r\nroot ::= "é"\r\n'.encode())
    (tmp_path / "broken.json").write_text('{\n"type": "string",\n}')
    (tmp_path / "latin.json").write_bytes(b'{"const": "\xe9"}')
    with in_scope(Scope(BotFiles(tmp_path))):
        assert schema(Path("my schema.JSON")).accepts('"é"')
        assert grammar(Path("list.gbnf")).accepts("é")
        (tmp_path / "list.gbnf").write_text('root ::= "b"')
        assert grammar(Path("list.gbnf")).accepts("é")  # until a reload
    with in_scope(Scope(BotFiles(tmp_path))):
        assert grammar(Path("list.gbnf")).accepts("b")
        for name, message in [
            ("broken", r"broken\.json: line [23]"),
            ("latin", "UTF-8"),
            ("gone", "no file"),
        ]:
            with pytest.raises(ShapeError, match=message):
                schema(Path(f"{name}.json"))
    with pytest.raises(ShapeError, match=r"grammar\(Path"):
        grammar("json.gbnf")


def test_a_changed_dict_is_a_new_shape_and_an_equal_one_is_not():
    source = {"enum": [1]}
    first = schema(source)
    assert schema({"enum": [1]}) is first
    source["enum"].append(2)
    assert schema(source).accepts("2")
    assert not first.accepts("2")


def test_jsonschema_is_imported_on_first_use():
    code = "import sys, tuichat.language.shapes as s; s.regex('a'); sys.exit('jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_benchmark_counts_faults(tmp_path):
    tests = [{"data": 1, "valid": True}, {"data": "a", "valid": False}]
    cases = [{"schema": {"type": "integer"}, "tests": tests}, {"schema": {}, "tests": tests}]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    script = Path(__file__).parents[2] / "benchmarks" / "schemas.py"
    run = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, check=False)
    assert run.returncode == 1
    assert "fully right  1 of 2" in run.stdout
    assert "invalid accepted     1 of 2" in run.stdout
