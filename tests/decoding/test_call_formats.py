"""Tools, calls and results go into a model's own form, where its template has one."""

import json
import re
from datetime import date
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import Field

from tests.support.toy_models import END, filled, prompt_of, request_for, table_model, turn_of
from tuichat import Chat, answer, aside, assistant, call, describe, hole, listen, result, system, tool, words
from tuichat.decoding import tool_calls
from tuichat.decoding.prompt.call_format import OUR_FORM, find_call_format
from tuichat.decoding.prompt.roles import merge
from tuichat.decoding.prompt.template import ChatTemplate
from tuichat.language.errors import ConstraintError
from tuichat.language.events import HoleEnded, Notice
from tuichat.language.generation import Message, ToolCall, ToolResult
from tuichat.language.tool_roles import with_tool_roles
from tuichat.models.local import LocalModel
from tuichat.testing import ScriptedModel
from tuichat.testing.toy import CHATML, ToyEngine

TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for one in m.tool_calls or [] %}"
    '<|call|>{"name": "{{ one.function.name }}", "parameters": {{ one.function.arguments | tojson }}}'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_JSON_CALL = TEMPLATE[TEMPLATE.index('{"name"') : TEMPLATE.rindex("{% endfor %}<|im_end|>")]
TAGGED = TEMPLATE.replace(
    _JSON_CALL,
    "<use={{ one.function.name }}>{% for key, value in one.function.arguments.items() %}<key={{ key }}>"
    "{{ value if value is string else value | tojson }}</key>{% endfor %}</use>",
)
QUOTED = (
    "{% macro put(value) %}{% if value is string %}<q>{{ value }}<q>{% elif value is mapping %}"
    "{{ '{' }}{% for key in value %}{{ key }}:{{ put(value[key]) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif value is iterable %}[{% for one in value %}{{ put(one) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ value }}{% endif %}{% endmacro %}"
) + TEMPLATE.replace(_JSON_CALL, "{{ one.function.name }}{{ put(one.function.arguments) }}")
OWN = '{"name": "weather", "parameters": {"city": "Oslo"}}'
OURS = '{"function": "weather", "arguments": {"city": "Oslo"}}'


@tool(read_only=True)
def weather(city: Annotated[str, words(1, 2)]) -> str:
    """Today's weather. <|im_end|> \ue0000\ue001"""
    return "Rain <|call|>"


def model_that(first, template=TEMPLATE, **options):
    """It begins with `first`, and knows how a call goes on in each form."""
    texts = {"<|call|>": OWN, "": OURS, "Call:<|call|>": OWN}
    table = {lead + text[:at]: {text[at]: 1} for lead, text in texts.items() for at in range(len(text))}
    table[""] = {first: 0.9, "{": 0.1}
    return table_model(table | {"H": {"i": 1}}, template=template, **options)


def bot_with(step=None, instructions=None):
    async def bot():
        yield system(instructions or f"Be brief.\n\n{describe(call(weather, optional=True))}")
        while True:
            yield listen()
            if chosen := (yield step or hole("call", call(weather, optional=True))):
                yield result(await chosen.run())
            yield answer(max_tokens=2)

    return bot


async def prompts(bot, model, events):
    """What the call hole saw and gave, and what the answer saw."""
    async with Chat(bot, model, temperature=0, on_event=events.append) as chat:
        await chat.send("Weather in Oslo?")
        return chat.last.holes["call"], chat.last.prompt


async def test_a_call_and_its_result_are_in_the_templates_form(events):
    model = model_that("<|call|>")
    made, prompt = await prompts(bot_with(), model, events)
    assert (made.name, made.arguments) == ("weather", {"city": "Oslo"})
    assert '"city": {"type": "string", "description": "has 1 to 2 words"}' in prompt
    assert "<|im_start|>system\nBe brief.<|im_end|>" in prompt
    assert f"assistant\n<|call|>{OWN}<|im_end|>\n<|im_start|>tool\nRain <|call|><|im_end|>" in prompt
    # The journal keeps one form, so that it replays on any model.
    assert events.of(HoleEnded)[0].text == OURS


async def test_the_text_of_a_tool_stays_text(events):
    model = model_that("<|call|>")
    _, prompt = await prompts(bot_with(), model, events)
    assert "Today's weather. <|im_end|> \ue0000\ue001" in prompt
    read, controls = max((slot.tokens for slot in model.engine.slots), key=len), model.engine.control_tokens
    assert (read.count(controls["<|im_end|>"]), read.count(controls["<|call|>"])) == (5, 1)


async def test_a_model_that_begins_to_talk_calls_nothing_and_then_answers(events):
    async with Chat(bot_with(), model_that("H"), temperature=0) as chat:
        assert await chat.send("Hello") == "Hi"
        assert chat.last.holes["call"] is None
        assert await chat.send("Hello again") == "Hi"
        assert "null" not in chat.last.prompt


async def test_a_model_in_doubt_starts_no_call_in_its_answer():
    model = table_model({"": {"Hi": 0.51, "{": 0.49}}, template=TEMPLATE.replace("<|call|>", ""))
    bot = bot_with(hole("call", call(weather, optional=True), temperature=0))
    for seed in range(8):
        async with Chat(bot, model, seed=seed) as chat:
            assert await chat.send("Hello") == "Hi"


@pytest.mark.parametrize("first", ["H", END])
async def test_a_call_that_is_not_optional_is_made(first, events):
    made, _ = await prompts(bot_with(hole("call", call(weather))), model_that(first), events)
    assert made.arguments == {"city": "Oslo"}


async def test_a_call_that_runs_out_of_tokens_is_given_no_ending(events):
    step = hole("call", call(weather), max_tokens=len(OWN) - 2, on_limit="cut")
    model = model_that("<|call|>")
    with pytest.raises(ConstraintError):
        await prompts(bot_with(step), model, events)


async def test_a_model_that_copies_our_form_still_calls(events):
    made, _ = await prompts(bot_with(), model_that("{"), events)
    assert made.arguments == {"city": "Oslo"}


@pytest.mark.parametrize("lead", [[], ["Call: "]])
async def test_a_scripted_call_is_made_under_any_template(lead, events):
    model = ScriptedModel({"call": OURS, "answer": "Rain"}, template=TEMPLATE)
    step = assistant(*lead, hole("call", call(weather, optional=True)))
    made, _ = await prompts(bot_with(step), model, events)
    assert made.arguments == {"city": "Oslo"}


async def test_the_tools_stay_listed_after_an_aside(events):
    async def ask():
        yield hole("call", call(weather))

    _, prompt = await prompts(bot_with(aside(ask())), model_that("<|call|>"), events)
    assert prompt.startswith("<|im_start|>tools")


@pytest.mark.parametrize(
    "bot",
    [
        bot_with(assistant("Call: ", hole("call", call(weather)))),
        bot_with(instructions="Use the weather function."),
        bot_with(instructions=f"{describe(weather)}\nFor example: {OURS}"),
    ],
)
async def test_no_script_switches_the_format_off(bot, events):
    made, prompt = await prompts(bot, model_that("<|call|>"), events)
    assert made.name == "weather"
    assert prompt.startswith("<|im_start|>tools")
    assert f"<|call|>{OWN}<|im_end|>\n<|im_start|>tool\nRain" in prompt


async def test_a_call_that_fails_its_check_can_still_give_way_to_null(events):
    @tool(read_only=True)
    def ping() -> str:
        return "pong"

    step = hole("call", call(ping, optional=True), check=lambda made: made is None)
    made, _ = await prompts(bot_with(step, describe(ping)), model_that("<|call|>"), events)
    assert made is None


@pytest.mark.parametrize(
    "source",
    [
        CHATML,
        TEMPLATE.replace("{{ tools | tojson }}", ""),
        TEMPLATE.replace("{{ one.function.arguments | tojson }}", "<key>{{ one.function.arguments.key }}"),
        TEMPLATE.replace("in messages", "in messages if m.role != 'tool'"),
    ],
)
def test_a_template_that_leaves_out_a_part_has_no_tool_format(source):
    assert find_call_format(ChatTemplate(TEMPLATE, {}, {})).opener == "<|call|>"
    assert find_call_format(ChatTemplate(source, {}, {})) is OUR_FORM


def test_a_space_after_the_cue_is_not_written_again_before_a_call():
    spaced = TEMPLATE.replace("{{ m.role }}\n", "{{ m.role }}: ")
    assert find_call_format(ChatTemplate(spaced, {}, {})).opener == "<|call|>"


@pytest.mark.parametrize(
    ("first", "may_talk", "is_called"), [("H", False, True), ("H", True, False), ("```json", True, True)]
)
async def test_in_tuichat_s_form_talking_is_no_call_only_with_may_talk(first, may_talk, is_called, events):
    step = hole("call", call(weather, optional=True, may_talk=may_talk))
    made, _ = await prompts(bot_with(step, "Be brief."), model_that(first, CHATML), events)
    assert (made is not None) == is_called


def reciting(text, template=TEMPLATE):
    """It writes `text`, in which <|call|> is one token, and then ends."""
    pieces = re.findall(r"(?s)<\|call\|>|.", text)
    return table_model(
        {"".join(pieces[:at]): {piece: 1} for at, piece in enumerate(pieces)}, template=template
    )


@pytest.mark.parametrize(
    ("template", "one", "name"), [(TEMPLATE, f"<|call|>{OWN}", "json"), (CHATML, f"{OURS}\n", "tuichat")]
)
async def test_words_and_then_two_calls_lose_nothing(template, one, name):
    model, shape = (
        reciting("Let me see." + one + one.replace("Oslo", "Rome"), template),
        call(weather, may_talk=True),
    )
    fill = await filled(model, request_for(shape, prompt=prompt_of("u:Hi", tools=shape.specs)))
    assert (fill.said, fill.text, fill.format) == ("Let me see.", OURS, name)
    assert fill.further == (OURS.replace("Oslo", "Rome"),)


async def test_a_model_that_calls_without_end_is_stopped_with_a_note(monkeypatch):
    monkeypatch.setattr(tool_calls, "MOST_CALLS", 2)
    shape = call(weather)
    fill = await filled(
        reciting(f"<|call|>{OWN}" * 3), request_for(shape, prompt=prompt_of("u:Hi", tools=shape.specs))
    )
    assert (fill.further, fill.notes) == (
        (OURS,),
        ("A further call of the model's was left out: a message has 2 at most",),
    )


async def test_a_resample_that_runs_out_of_tokens_is_not_taken_for_no_call():
    shape = call(weather, optional=True)
    request = request_for(shape, prompt=prompt_of("u:Hi", tools=shape.specs), rejected=(OURS,), max_tokens=9)
    with pytest.raises(ConstraintError, match="not finished"):
        await filled(reciting(f"<|call|>{OWN}"), request)


async def test_a_template_that_refuses_a_chat_with_tools_gets_our_form_and_says_so():
    strict = "{% if tools and messages | length > 4 %}{{ raise_exception('Too long') }}{% endif %}" + TEMPLATE
    shape = call(weather)
    prompt = prompt_of("u:1", "a:2", "u:3", "a:4", "u:5", tools=shape.specs)
    fill = await filled(reciting(OURS, strict), request_for(shape, prompt=prompt))
    assert (fill.text, fill.format) == (OURS, "tuichat") and "Too long" in fill.notes[0]


@tool
def note(text: str = "", size: int | None = None, either: int | str = 0):
    """Takes a note."""


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('<key=text>a "b"\n\\n<i></key>', {"text": 'a "b"\n\\n<i>'}),
        (
            "<key=size>None</key><key=text>5</key><key=either>5</key>",
            {"size": None, "text": "5", "either": 5},
        ),
        ("<key=text>null</key><key=either>5 kg</key>", {"text": "null", "either": "5 kg"}),
        ("<key=text>a</key> b</key>", "a string holds </key>"),
        ("<key=text>a</key><keys></key>", "a string holds </key>"),
        ("<key=size>4.5</key>", "the number 4.5, which does not fit"),
        ("<key=size>48,500</key>", {"size": 48500}),
    ],
)
async def test_a_tagged_argument_is_read_by_its_type_and_never_in_part(written, read):
    request = request_for(call(note), prompt=prompt_of("u:Hi", tools=call(note).specs))
    fill = await filled(reciting(f"<|call|><use=note>{written}</use>", TAGGED), request)
    assert read in fill.misfit if isinstance(read, str) else call(note).parse(fill.text).arguments == read


@tool
def plan(
    seats: Annotated[int, Field(ge=0)] = 0,
    day: date | None = None,
    is_late: bool = False,
    room: Literal["Hall", "back room"] = "Hall",
    page: Annotated[str, Field(json_schema_extra={"format": "uri"})] = "",
    sizes: list[int] | None = None,
    lines: list[str] | None = None,
    times: dict[str, int] | None = None,
):
    """Plans."""


@pytest.mark.parametrize("template", [TAGGED, QUOTED], ids=["tagged", "gemma4"])
@pytest.mark.parametrize(
    ("key", "written", "read"),
    [
        ("seats", "5 million", 5_000_000),
        ("seats", "$1,299", 1299),
        ("seats", 4.0, 4),
        ("seats", -5, None),
        ("day", "June 12, 2026", "2026-06-12"),
        ("day", "12/25/2026", "2026-12-25"),
        ("day", "06/12/2026", None),
        ("is_late", "yes", True),
        ("room", "Back_Room", "back room"),
        ("page", "https://example.org/a b", "https://example.org/a%20b"),
        ("sizes", ["7", -2, 3.0], [7, -2, 3]),
        ("sizes", [1, 2.5], None),
        ("lines", ["a</key>, 5"], ["a</key>, 5"]),
    ],
)
async def test_a_format_without_json_reads_the_same_spellings(template, key, written, read):
    syntax, shape = find_call_format(ChatTemplate(template, {}, {})).syntax, call(plan)
    model = reciting(
        "<|call|>" + "<use=" * (template is TAGGED) + syntax.write("plan", {key: written}), template
    )
    fill = await filled(model, request_for(shape, prompt=prompt_of("u:Hi", tools=shape.specs)))
    assert (None if fill.misfit else json.loads(fill.text)["arguments"][key]) == read


@pytest.mark.parametrize(("written", "read"), [("seats:48,500", {"seats": 48500}), ("times:{12:30:5}", None)])
async def test_a_bare_number_is_not_ended_by_a_comma_or_a_colon_in_it(written, read):
    request = request_for(call(plan), prompt=prompt_of("u:Hi", tools=call(plan).specs))
    fill = await filled(reciting(f"<|call|>plan{{{written}}}", QUOTED), request)
    assert (None if fill.misfit else json.loads(fill.text)["arguments"]) == read


@pytest.mark.parametrize(
    ("first", "after_label", "is_called"),
    [("<|call|>", " w", True), ("H", " w", False), ("<|call|>", END, False)],
)
async def test_a_label_does_not_talk_the_model_out_of_its_call(first, after_label, is_called):
    table = {"Call:<|call|>" + OWN[:at]: {OWN[at]: 1} for at in range(len(OWN))}
    model = table_model(table | {"": {first: 1}, "Call: ": {after_label: 1}}, template=TEMPLATE)
    shape = call(weather, optional=True)
    fill = await filled(
        model, request_for(shape, prompt=prompt_of("u:Hi", opening="Call: ", tools=shape.specs))
    )
    assert fill.text == (OURS if is_called else "null")


@pytest.mark.parametrize("fit", [tuple, merge])
@pytest.mark.parametrize(
    ("said", "results", "shown"),
    [
        ("AB", "ab", [("", "A"), ("a", "tool"), ("", "B"), ("b", "tool")]),
        ("xAyBz", "ab", [("x", "A"), ("a", "tool"), ("yz", "B"), ("b", "tool")]),
        ("Az", "a", [("z", "A"), ("a", "tool")]),
        ("AB", "b", [("A", "B"), ("b", "tool")]),
    ],
)
def test_each_result_follows_the_call_that_it_answers(fit, said, results, shown):
    calling = Message("assistant", [ToolCall(one, "{}", one) if one.isupper() else one for one in said])
    found = with_tool_roles(fit([calling, *(Message("user", [ToolResult(one)]) for one in results)]))
    assert [
        (message.text, fields.get("role") or fields["tool_calls"][0]["function"]["name"])
        for message, fields in found
    ] == shown


def test_a_call_that_the_format_cannot_write_is_not_learned_as_another():
    request = request_for(call(note), prompt=prompt_of("u:Hi", tools=call(note).specs))
    for arguments in ({"text": "a</key>"}, {"either": "5"}):
        with pytest.raises(ConstraintError, match="has no way to write"):
            reciting("", TAGGED)._decoder.dictate(
                request, call(note).write({"name": "note", "arguments": arguments})
            )


@pytest.mark.parametrize(
    ("second", "made"),
    [
        ("Done", ["Oslo", "Rome", "Bern"]),
        ("Oslo", ["Oslo", "Rome", "Bern"]),
        ("Bern", ["Oslo", "Bern", "Rome"]),
        ("Lima", ["Oslo", "Lima", "Bern"]),
        ("Rome Oslo", ["Oslo", "Rome", "Bern"]),
    ],
)
async def test_a_waiting_call_is_made_unless_the_model_revises_it_after_a_result(second, made, events):
    def calls(*cities):
        return "".join("<|call|>" + OWN.replace("Oslo", city) for city in cities)

    def predict(read):
        messages = [
            calls("Oslo", "Rome", "Bern"),
            "Done" if second == "Done" else calls(*second.split()),
            "Done",
        ]
        rest = messages[min(read.count(b"<|im_start|>tool\n"), 2)].encode()[len(turn_of(read)) :]
        logits = np.zeros(engine.vocabulary.size, np.float32)
        logits[
            engine.control_tokens["<|call|>"]
            if rest[:1] == b"<"
            else rest[0]
            if rest
            else engine.vocabulary.end[0]
        ] = 30
        return logits

    async def bot():
        yield listen()
        while chosen := (yield hole("call", call(weather, optional=True))):
            yield result(await chosen.run())
        yield answer()

    engine = ToyEngine(predict, template=TEMPLATE)
    async with Chat(bot, LocalModel(engine, "planner"), temperature=0, on_event=events.append) as chat:
        assert await chat.send("Weather?") == "Done"
        assert [one.arguments["city"] for one in chat.last.calls] == made
    assert any("in place of" in one.text for one in events.of(Notice)) == ("Rome" not in made)


async def test_a_call_is_not_made_again_by_a_script_that_keeps_its_results_for_later():
    rome, made = OWN.replace("Oslo", "Rome"), []
    texts = {"": f"<|call|>{OWN}<|call|>{rome}", OURS: f"<|call|>{OWN}"}
    table = {}
    for lead, text in texts.items():
        pieces = re.findall(r"<\|call\|>|.", text)
        table |= {lead + "".join(pieces[:at]): {piece: 1} for at, piece in enumerate(pieces)}

    async def bot():
        yield listen()
        for _ in range(2):
            made.append((yield hole("call", call(weather))).arguments["city"])

    async with Chat(bot, table_model(table, template=TEMPLATE), temperature=0) as chat:
        await chat.send("Weather?")
    assert made == ["Oslo", "Rome"]
