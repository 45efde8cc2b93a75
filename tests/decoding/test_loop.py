"""Stops, healing, numbers, budgets and the inspector, on models that want particular tokens."""

import itertools
import json
from dataclasses import replace

import pytest

from tests.support.toy_models import END, GREEDY, fill, filled, last_read, prompt_of, request_for, table_model
from tuichat.language.errors import ConstraintError, ContextError
from tuichat.language.generation import Span
from tuichat.language.shapes import call, choice, contains, grammar, length, regex, schema, sentences, words
from tuichat.language.tools import tool
from tuichat.testing import ScriptedModel

FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
NOTE = {
    "type": "object",
    "properties": {"note": {"type": "string"}, "ok": {"type": "boolean"}},
    "required": ["note", "ok"],
}


def writing(text):
    """A model that writes `text`, with a token boundary at each bar."""
    return ScriptedModel({"x": [text.split("|")]})


async def chunks_of(model, **options):
    chunks = []
    result = await filled(model, request_for(**options), lambda span: chunks.append(span.text))
    return chunks, result


async def test_the_start_of_a_stop_phrase_is_never_shown():
    chunks, result = await chunks_of(writing("Buy milk| END| OF| NO|TE| more"), stop=("END OF NOTE",))
    assert chunks == ["Buy milk", " "]
    assert (result.text, result.ending) == ("Buy milk ", "stop")


@pytest.mark.parametrize("rest", ["", "| DAY"])
async def test_held_text_is_released_when_it_is_no_stop_phrase(rest):
    chunks, result = await chunks_of(writing("Buy milk| END| OF" + rest), stop=("END OF NOTE",))
    assert chunks == ["Buy milk", " ", "END OF" + rest[1:]]
    assert result.ending == "model"


@pytest.mark.parametrize("stop", list(itertools.permutations([";", ")", "'"])))
async def test_the_first_stop_in_the_text_wins_and_the_next_prompt_holds_none_of_the_cut_text(stop):
    model = writing("plum|');")
    assert (await fill(model, stop=stop)).text == "plum"
    await fill(model, opening="plum and ", max_tokens=1)
    read = b"".join(model.engine.vocabulary.tokens[token] for token in last_read(model))
    assert read.endswith(b"assistant\nplum and plum")


@pytest.mark.parametrize("text", ["xabc|d", "x|a|b|c|d", "xab|cd"])
async def test_overlapping_stops_cut_at_one_place_however_the_text_is_split(text):
    assert (await fill(writing(text), stop=("abc", "b"))).text == "xa"
    assert (await fill(writing(text), stop=("bc", "abc"))).text == "x"
    assert (await fill(writing(text), stop=("cd",), stop_at=("bc",))).text == "xabc"


async def test_a_stop_phrase_is_masked_until_the_shape_can_end():
    result = await fill(writing("red| STOP"), length(10, 80), stop=("STOP",))
    assert len(result.text) >= 10
    assert "STOP" not in result.text


@pytest.mark.parametrize("limit", range(1, 16))
async def test_chunks_hold_whole_characters_wherever_the_limit_falls(limit):
    text = "ok 🦉 한글"
    model = ScriptedModel({"x": [[bytes([byte]) for byte in text.encode()]]})
    chunks, result = await chunks_of(model, max_tokens=limit)
    assert "".join(chunks) == result.text == text.encode()[:limit].decode(errors="ignore")
    assert result.ending == ("cut" if limit < len(text.encode()) else "model")


@pytest.mark.parametrize("options", [("鱻", "no"), ("1", "10", "100")])
async def test_every_option_is_reachable(options):
    for option in options:
        model = ScriptedModel({"x": [[bytes([byte]) for byte in option.encode()]]})
        assert (await fill(model, choice(*options))).text == option


async def test_a_trailing_space_lets_the_same_tokens_compete():
    table = {"Colour:": {" blue": 0.6, " red": 0.3, " ": 0.001}, "Colour: ": {"red": 0.9, "blue": 0.1}}
    healed = await fill(table_model(table), choice("red", "blue"), opening="Colour: ")
    plain = await fill(table_model(table), choice(" red", " blue"), opening="Colour:")
    assert (healed.text, plain.text) == ("blue", " blue")


@pytest.mark.parametrize(("opening", "value"), [("https:", "//a.org"), ("https:/", "/a.org")])
async def test_the_best_token_may_begin_inside_the_prompt(opening, value):
    table = {"https": {"://": 0.9, ":": 0.1}, "https://": {"a.org": 1}}
    result = await fill(table_model(table), opening=opening)
    assert result.text == value
    assert result.prompt.endswith("assistant\n" + opening)


@pytest.mark.parametrize("opening", ["", "\n"])
async def test_healing_never_backs_over_the_template(opening):
    model = table_model({}, words=["\n\n", "\n\n\n", "assistant\n\n\nHa"])
    result = await fill(model, opening=opening)
    assert len(last_read(model)) == result.usage.prompt_tokens
    assert result.usage.forward_passes == 1


async def test_writing_healed_text_again_is_free():
    table = {"Say": {" ": 0.9, " it": 0.1}, "Say ": {"so": 1}, "Say so": {" and": 1}}
    result = await fill(table_model(table), opening="Say ", max_tokens=1)
    assert (result.text, result.usage.generated_tokens) == ("so", 1)


async def test_a_number_ends_where_the_model_leaves_it():
    table = {"": {"4": 1}, "4": {".": 0.9, "0": 0.09, END: 0.01}, "4.": {" Next": 0.9, "5": 0.1}}
    assert (await fill(table_model(table), int)).text == "4"
    assert (await fill(table_model(table), float)).text == "4"
    assert (await fill(table_model(table | {"4.": {"5": 1}}), float)).text == "4.5"
    assert (await fill(table_model(table), int, min_tokens=2)).text == "40"


async def test_a_forbidden_word_gives_way_to_the_next_best():
    table = {"": {"I am": 1}, "I am": {" sorry": 0.9, " sad": 0.1}, "I am sad": {" today": 1}}
    assert (await fill(table_model(table), ~contains("sorry"))).text == "I am sad today"


async def test_a_model_that_always_prefers_a_newline_still_writes_short_json():
    result = await fill(table_model({}, default={"\n": 0.9, "true": 0.01}), schema(FLAG))
    assert (json.loads(result.text), result.ending) == ({"ok": True}, "shape")
    assert result.text.count("\n") <= 6


async def test_forced_text_is_marked_and_costs_no_pass_of_its_own():
    result = await fill(ScriptedModel({"x": "Dear Ada, farewell"}), regex(r"Dear (Ada|Bob), farewell"))
    assert result.spans == (Span("Dear", "forced"), Span(" Ada"), Span(", farewell", "forced"))
    assert result.usage.forward_passes == 1


async def test_json_is_closed_within_the_budget_and_marked_as_cut():
    model = ScriptedModel({"x": '{"note": "' + "on and " * 50})
    result = await fill(model, schema(NOTE), max_tokens=24, on_limit="close")
    assert json.loads(result.text)["note"].startswith("on and")
    assert result.ending == "cut"
    assert result.usage.generated_tokens <= 24


async def test_a_value_that_the_model_finishes_in_time_is_not_cut_though_our_own_ending_is_longer():
    result = await fill(writing("a|b|c|finish"), regex("[a-c]+(finish|xyzzy)"), max_tokens=4)
    assert (result.text, result.ending) == ("abcfinish", "shape")


async def test_a_spent_budget_raises_where_the_value_may_not_be_cut_or_no_ending_fits():
    @tool(read_only=True)
    def search(query: str) -> str:
        """Searches."""
        return query

    endless = ScriptedModel({"x": '{"function": "search", "arguments": {"query": "' + "on and " * 50})
    with pytest.raises(ConstraintError, match=r"'x' was not finished in 60 tokens\. Raise max_tokens"):
        await fill(endless, call(search), max_tokens=60, on_limit="close")
    with pytest.raises(ConstraintError, match="not finished in 2 tokens"):
        await fill(writing("a|b|c"), max_tokens=2, on_limit="raise")
    with pytest.raises(ConstraintError, match="no valid ending that fits in 3 tokens"):
        await fill(writing("1|2|3|4|5"), regex(r"\d{5}"), max_tokens=3, on_limit="close")
    assert (await fill(writing("a|b|c"), max_tokens=3, on_limit="raise")).text == "abc"


async def test_a_value_that_uses_its_whole_budget_is_not_cut():
    for text, ending in (("a|b", "model"), ("a|b|'.", "stop"), ("a|b|c'", "cut")):
        result = await fill(writing(text), stop=("'",), max_tokens=2)
        assert (result.text, result.ending) == ("ab", ending)


@pytest.mark.parametrize(("last", "ending", "passes"), [(" on", "cut", 64), (".", "model", 65)])
async def test_prose_that_is_cut_in_mid_sentence_takes_one_pass_a_token(last, ending, passes):
    result = await fill(writing(" on|" * 63 + last + "| and on" * (last != ".")), max_tokens=64)
    assert (result.ending, result.usage.forward_passes) == (ending, passes)


async def test_the_budget_is_lowered_to_the_room_in_the_context():
    size = await writing("a").count(prompt_of("u:Hi"))
    script = {"x": [list("abcdef")]}
    result = await fill(ScriptedModel(script, context=size + 3))
    assert (result.text, result.ending) == ("abc", "cut")
    with pytest.raises(ConstraintError, match="context is full"):
        await fill(ScriptedModel(script, context=size + 3), on_limit="raise")
    with pytest.raises(ContextError, match=f"{size} tokens"):
        await fill(ScriptedModel(script, context=size))


@pytest.mark.parametrize(
    ("source", "text"),
    [('root ::= list\nlist ::= list "," "x" | "x"', "x,x,x"), ('root ::= gap* "ok"\ngap ::= "-"*', "--ok")],
)
async def test_left_recursion_and_empty_repeats(source, text):
    assert (await fill(ScriptedModel({"x": text}), grammar(source))).text == text


async def test_min_tokens_holds_off_the_end_and_stop_phrases():
    table = {"": {"One": 1}, "One": {END: 0.5, "\n": 0.4, " two": 0.1}, "One two": {"\n": 1}}
    assert (await fill(table_model(table), stop=("\n",), min_tokens=2)).text == "One two"
    assert (await fill(table_model(table), choice("One"), min_tokens=5)).text == "One"


async def test_the_repeat_penalty_lowers_recent_tokens():
    table = {"": {"la": 1}, "la": {"la": 0.5, "di": 0.4}}
    assert (await fill(table_model(table))).text == "lala"
    assert (await fill(table_model(table), sampling=replace(GREEDY, repeat_penalty=1.5))).text == "ladi"


async def test_a_control_token_that_is_no_end_is_never_written():
    assert (await fill(table_model({"": {"<|im_start|>": 0.9, "Hi": 0.1}}))).text == "Hi"


async def test_stops_that_leave_no_value_are_a_constraint_error():
    with pytest.raises(ConstraintError, match="'x' cannot be filled"):
        await fill(writing("a b"), choice("a b"), stop=(" ",))


async def test_the_inspector_gets_the_models_own_probabilities_and_what_was_forbidden():
    table = {"": {"maybe": 0.5, "yes": 0.3, "no": 0.2}}
    shape = regex("(yes|no)!")
    assert (await fill(table_model(table), shape)).tokens == ()
    sampled, forced = (await fill(table_model(table), shape, inspect=True)).tokens
    assert (sampled.text, sampled.probability, sampled.forced) == ("yes", pytest.approx(0.3), False)
    assert [(one.text, round(one.probability, 3), one.forbidden) for one in sampled.alternatives[:3]] == [
        ("maybe", 0.5, True),
        ("yes", 0.3, False),
        ("no", 0.2, False),
    ]
    assert (forced.text, forced.probability, forced.forced) == ("!", None, True)


async def test_the_inspector_shows_the_end_token_and_nothing_that_a_cut_took_back():
    ended = await fill(writing("a|b"), inspect=True)
    assert [token.text for token in ended.tokens] == ["a", "b", END]
    cut = await fill(writing("a|b|c|d"), regex("[a-d]+!"), max_tokens=3, inspect=True, on_limit="close")
    assert [(token.text, token.forced) for token in cut.tokens] == [("a", False), ("b", False), ("!", True)]


@pytest.mark.parametrize(
    ("shape", "wanted", "value"),
    [
        (words(1, 2), "one| two| three", "one two"),
        (words(1, 2), "one|\n|two|\n|three", "one\ntwo"),
        (sentences(1, 1), "Hi|.| More|.", "Hi."),
        (grammar('root ::= "ok" [ \\n]*'), "ok|\n|\n|So", "ok"),
        (regex("ok\n?"), "ok|\n|So", "ok\n"),
        (regex("ok( +go)?"), "ok| | |go", "ok  go"),
    ],
)
@pytest.mark.parametrize("stop", [(), (";",)])
async def test_a_model_that_goes_on_past_its_shape_ends_there(shape, wanted, value, stop):
    tokens = wanted.split("|")
    table = {"".join(tokens[:at]): {token: 0.9, " ": 0.01, "x": 0.02} for at, token in enumerate(tokens)}
    result = await fill(table_model(table), shape, stop=stop * shape.takes_stops)
    assert result.text == value
