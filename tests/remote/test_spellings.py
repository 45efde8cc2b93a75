"""A remote reply is read as a local one is, and what the server is sent does not forbid it."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

from tests.decoding.test_spellings import ADDRESSES, LINK
from tests.remote.test_holes import Pet, run, wrapped
from tests.support.servers import HANG, Either
from tests.support.toy_models import filled, prompt_of, request_for
from tuichat import ConstraintError, choice, integer, regex, schema, words
from tuichat.language.generation import Override
from tuichat.language.shapes import as_shape
from tuichat.models.remote import numbers
from tuichat.models.remote.repair import overrides_in
from tuichat.models.remote.stream import CompletionResult

# The stand-ins give the first text that fits what they were sent, and an error if there is none.
BY_GRAMMAR = [
    (int, "48,500 people", 48500),
    (int, "48, I think", 48),
    (int, "12万", 120000),
    (int, " **48**.", 48),
    (integer(1000, 9999), "1,500", 1500),
    (float, "$1,299.50", 1299.5),
    (float, "-2.5e-7", -2.5e-7),
    (bool, "Yes", True),
    (bool, "False", False),
    (int | None, "N/A", None),
    (Decimal, "1,299.50", Decimal("1299.50")),
    (str | None, "None", None),
    (str | None, "None of them", "None of them"),
    (choice("red", "blue"), "Blue", "blue"),
    (choice("Été", "Hiver"), "été", "Été"),
    (choice("red", "blue"), '"blue"', "blue"),
    (choice({"card payment": "CARD", "cash": "CASH"}), "Card payment.", "CARD"),
    (date, ' "2031-05-17"', date(2031, 5, 17)),
    (date, "May 17, 2031", date(2031, 5, 17)),
    (regex("[a-z]+"), '"abc"', "abc"),
    (Pet, '{\n  "age": 3,\n  "name": "Jos\\u00e9",\n  "tame": true\n}', Pet("José", True, 3)),
    (Pet, '{"name":"Rex","tame":true,"age":48,500}', Pet("Rex", True, 48500)),
    (list[int], "[48,500]", [48, 500]),
    (LINK, '{"url": "https://a.org/München?a[b]=c"}', {"url": "https://a.org/M%C3%BCnchen?a%5Bb%5D=c"}),
]
BY_SCHEMA = [
    (int, "48,500", 48500),
    (float, "2.5e-7", 2.5e-7),
    (bool, "Yes", True),
    (bool, "False", False),
    (int | None, "None", None),
    (choice("red", "blue"), "Blue", "blue"),
]


@dataclass
class Bill:
    total: Decimal
    note: str = ""


@pytest.mark.parametrize("kind", ["llama-server", "careless"])
async def test_a_spelling_passes_the_grammar_and_gives_its_value(remote, kind):
    model, server = await remote(kind)
    for count, (shape, text, value) in enumerate(BY_GRAMMAR, 1):
        server.replies = [text]
        assert ((await run(model, shape)).value, len(server.requests)) == (value, count)


@pytest.mark.parametrize("kind", ["ollama", "openai"])
async def test_a_spelling_passes_the_schema_and_gives_its_value(remote, kind):
    model, server = await remote(kind)
    for shape, text, value in BY_SCHEMA:
        server.replies = [wrapped(text)]
        assert (await run(model, shape)).value == value


@pytest.mark.parametrize("kind", ["llama-server", "ollama", "openai"])
async def test_a_fraction_for_an_int_is_asked_for_again_and_never_shortened(remote, kind):
    pet = {"name": "Rex", "tame": True, "age": 4.5}
    bare = Either("4.5", wrapped("4.5"), "4", wrapped("4"))
    inside = Either(json.dumps(pet), wrapped(pet), json.dumps({**pet, "age": 4}), wrapped({**pet, "age": 4}))
    model, server = await remote(kind)
    for shape, reply in ((int, bare), (Pet, inside)):
        server.replies, server.requests = [reply], []
        with pytest.raises(ConstraintError, match=r"4\.5"):
            await run(model, shape)
        assert len(server.requests) == 4


@pytest.mark.parametrize("kind", ["llama-server", "ollama", "openai"])
@pytest.mark.parametrize("digits", ["19.90", "12345678901234567.89"])
async def test_a_decimal_keeps_its_digits(remote, kind, digits):
    bill = f'{{"total": {digits}, "note": null}}'
    model, _ = await remote(kind, Either(bill, f'{{"value": {bill}}}', f'{{"total": {digits}}}'))
    assert str((await run(model, Bill)).value.total) == digits


@pytest.mark.parametrize(
    ("message", "free", "age", "requests"),
    [
        ("Rex is 48,500.", '{"name": "Rex", "tame": true, "age": 48,500}', 48500, 2),
        ("Rex is 48, and cost 48,500.", "Why, 48.", 48, 2),
        ("Rex is 48, and cost 1,048,500.", "", 48, 1),
    ],
)
async def test_a_number_that_a_schema_may_have_ended_is_asked_for_without_one(
    remote, message, free, age, requests
):
    model, server = await remote("openai", Either(free, wrapped({"name": "Rex", "tame": True, "age": 48})))
    written = await filled(model, request_for(Pet, prompt=prompt_of(f"u:{message}")))
    assert (as_shape(Pet).parse(written.text).age, len(server.requests)) == (age, requests)


@pytest.mark.parametrize(
    ("masked", "rests", "whole"),
    [
        ('{"n": 48, "m": -48}', ["}", ",500.5}"], {"n": 48, "m": -48500.5}),
        ('{"n": 48, "m": 7}', ['500, "m": 7,000}'], {"n": 48500, "m": 7}),
        ('{"n": 48}', ["5}"], {"n": 48}),
        ('{"n": 1234567890123456}', ["7}"], {"n": 12345678901234567}),
    ],
)
async def test_only_the_number_is_taken_from_a_reply_that_goes_on_from_it(remote, masked, rests, whole):
    model, _ = await remote("ollama", masked, *rests)
    written = await filled(model, request_for(dict[str, int | float], prompt=prompt_of("u:48,500")))
    assert as_shape(dict[str, int | float]).parse(written.text) == whole


async def test_a_number_that_has_not_ended_without_the_schema_either_is_no_value(remote):
    model, _ = await remote("ollama", '{"n": 48}', [",000"] * 30)
    written = await filled(model, request_for(dict[str, int], prompt=prompt_of("u:48,500")))
    assert not as_shape(dict[str, int]).accepts(written.text)


def test_a_number_is_doubted_where_the_server_overrode_the_model():
    def doubted(comma):
        tokens = [('{"n": ', 0), ("48", -5), (",", 0), (' "m": ', comma), ("7", 0), ("}", 0)]
        logprobs = [{"token": token, "logprob": logprob} for token, logprob in tokens]
        text = "".join(token for token, _ in tokens)
        reply = CompletionResult("", (), 0, text=text, logprobs=logprobs)
        return {number[1] for number in numbers.doubted(reply, prompt_of("u:Hi"))}

    assert (doubted(-0.1), doubted(-9)) == (set(), {"48"})


async def test_a_word_that_only_starts_like_a_spelling_is_not_finished_for_the_model(remote):
    model, server = await remote("llama-server", ["No", " problem", ",", HANG], Either("No problem", "7"))
    assert (await run(model, int | None)).value == 7
    assert len(server.requests) == 2


@pytest.mark.parametrize("kind", ["llama-server", "careless"])
async def test_a_number_is_marked_if_what_followed_it_was_dropped(remote, kind):
    model, _ = await remote(kind, "12 grand", "12.")
    assert (await run(model, int)).hole.overrides == (Override("12", " grand", None),)
    assert (await run(model, int)).hole.overrides == ()


async def test_the_stream_is_closed_once_the_value_is_plain(remote):
    model, _ = await remote("llama-server", ["48", ",", "500", " people", HANG])
    assert (await run(model, int)).value == 48500


@pytest.mark.parametrize(
    ("shape", "reply"),
    [
        (list[int], "[1 000]"),
        (list[int], "[1], [2]"),
        (list[int], "[1]. No, wait: [2]"),
        (list[int], "```\n[1]\n```\nor\n```\n[2]\n```"),
        (Pet, '{"name": "Rex", "tame": true}, "age": 9}'),
        (regex("[0-9]+"), "5'"),
    ],
)
async def test_a_malformed_reply_is_not_repaired_into_another_value(remote, shape, reply):
    model, _ = await remote("careless", reply)
    with pytest.raises(ConstraintError):
        await run(model, shape)


@pytest.mark.parametrize(
    ("shape", "reply", "value"),
    [
        (Pet, '{"Name": "Rex", "tame": True, "age": "48,500",\n} Done.', Pet("Rex", True, 48500)),
        (list[int | None], '[None, "N/A", 4.0, 12万]', [None, None, 4, 120000]),
        *((LINK, f'{{"url": "{written}"}}', {"url": address}) for written, address in ADDRESSES),
    ],
)
async def test_json_is_read_by_the_table_that_a_local_model_has(remote, shape, reply, value):
    model, _ = await remote("careless", reply)
    assert (await run(model, shape)).value == value


@pytest.mark.parametrize(("shape", "reply"), [(int, "It is not 5."), (int, "5m"), (bool, "Sí")])
async def test_a_reply_that_only_looks_like_a_value_is_an_error(remote, shape, reply):
    model, _ = await remote("careless", reply)
    with pytest.raises(ConstraintError):
        await run(model, shape)


def test_logprobs_show_an_override_only_where_the_shape_forbade_the_likeliest_token():
    def found(shape, *tokens):
        entries = [
            {"token": token, "logprob": logprob, "top_logprobs": [{"token": wanted}]}
            for token, logprob, wanted in tokens
        ]
        return overrides_in(as_shape(shape), entries)

    assert found(list[int], ("[", -9, "Sure"), ("1", -9, '"')) == (Override("[", '"', None),)
    assert found(list[int], ("[", 0, "["), ("1", -9, "2"), ("]", -1, "x")) == ()
    assert overrides_in(as_shape(int), [{"token": "1", "logprob": -9}]) == ()


def cut_after(text):
    return [text, b'data: {"choices": [{"delta": {}, "finish_reason": "length"}]}\n\ndata: [DONE]\n\n']


@pytest.mark.parametrize(
    ("kind", "shape", "text"),
    [
        ("careless", integer(0, 99), "12"),
        ("careless", choice("yes", "no"), "no"),
        ("llama-server", integer(0, 99), "12"),
        ("llama-server", int, "48,"),
        ("llama-server", choice("no", "none"), "no"),
        ("openai", int, '{"value": "12'),
        ("openai", schema({"type": "integer"}), '{"value": 12'),
    ],
)
async def test_a_cut_value_does_not_pass_for_a_shorter_one(remote, kind, shape, text):
    model, _ = await remote(kind, cut_after(text))
    with pytest.raises(ConstraintError, match="ran out of tokens"):
        await run(model, shape)


async def test_cut_text_goes_back_to_where_it_was_whole(remote):
    model, _ = await remote("llama-server", cut_after("12 3"))
    done = await run(model, regex("[0-9]{2}( [0-9]{2})*"))
    assert (done.value, done.hole.ending) == ("12", "cut")
    with pytest.raises(ConstraintError, match="ran out of tokens"):
        await run(model, words(3, 5))


async def test_an_exact_schema_is_not_sent_nulls_that_it_would_refuse(remote):
    model, _ = await remote("openai", "{}")
    done = await run(model, schema({"type": "object", "properties": {"a": {"type": "string"}}}, exact=True))
    assert (done.value, done.hole.enforced_by) == ({}, "check")
