"""Call formats, judged by the real templates and by transformers' parser with trl's description of each."""

import ast
import json
import re
from contextlib import aclosing, suppress
from dataclasses import replace
from random import Random
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pytest
from pydantic import BaseModel, Field

from tests.support.toy_models import prompt_of, request_for
from tuichat import call, tool
from tuichat.decoding.call_shape import FormattedCall
from tuichat.decoding.prompt.call_format import OUR_FORM, find_call_format
from tuichat.decoding.prompt.template import ChatTemplate
from tuichat.language.errors import ModelError
from tuichat.language.generation import NO_CALL, Message, ToolResult
from tuichat.language.tool_roles import listed
from tuichat.masks.matcher import Matcher
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


class Family(NamedTuple):
    template: str
    vocabulary: str | None  # without one, tokens are bytes and the template's tags
    format: str
    parser: str
    end: str  # of a message with a call


FAMILIES = {
    "granite": Family("ibm-granite-granite-4.1", None, "json", "qwen3", "<|end_of_text|>"),
    "qwen2.5": Family("qwen2_5", "qwen2", "json", "qwen3", "<|im_end|>"),
    "qwen3.5": Family("Qwen3.5-4B", "qwen35", "tagged", "qwen3_5", "<|im_end|>"),
    "qwen3.8": Family("qwen3_8", "qwen35", "tagged", "qwen3_5", "<|im_end|>"),
    "glm4.6": Family("GLM-4.6", None, "tagged", "glm4moe", "<|observation|>"),
    "glm4.7": Family("GLM-4.7-Flash", None, "tagged", "glm4moe", "<|observation|>"),
    "gemma4": Family("google-gemma-4-31B-it", "gemma-4", "gemma4", "gemma4", "<|tool_response>"),
    "gpt-oss": Family("openai-gpt-oss-120b", None, "named", "gptoss", "<|call|>"),
    "smollm3": Family("smollm3", None, "json", "qwen3", "<|im_end|>"),
}
_CONTROL = re.compile(r"<\|\w+\|>|</?(?:think|tool_call|tool_response|arg_key|arg_value)>")
WORDS = [
    "a",
    "Zoë 東京",
    '"',
    "'",
    "\\",
    "\n",
    " ",
    "{",
    "}",
    ",",
    ":",
    "<b>",
    "</b>",
    "null",
    "5",
    "🙂",
    "\\n",
]


class Guest(BaseModel):
    name: str
    age: int | None = None


@tool
def book(
    note: str,
    count: Annotated[int, Field(le=40)],
    price: float = 0,
    is_late: bool = False,
    room: Literal["hall", "back room"] = "hall",
    guests: list[Guest] | None = None,
    extras: dict[str, int] | None = None,
):
    """Books a table."""


@tool
def book2():
    """Takes nothing."""


CALL = call(book, book2, optional=True)


def random_arguments(random):
    def text():
        return "".join(random.choices(WORDS, k=random.randrange(6)))

    optional = {
        "price": random.choice([0.5, -12.25, 3]),
        "is_late": random.random() < 0.5,
        "room": random.choice(["hall", "back room"]),
        "guests": random.choice([None, [], [{"name": text(), "age": None}, {"age": 7, "name": text()}]]),
        "extras": {"a key": random.randrange(99)},
    }
    if optional["guests"]:  # JSON keeps the required keys first
        optional["guests"][1] = dict(reversed(optional["guests"][1].items()))
    some = random.sample(sorted(optional), random.randrange(len(optional) + 1))
    return {"note": text(), "count": random.randrange(-5, 40)} | {key: optional[key] for key in some}


class Mimic:
    """A model that writes a given text for as long as it is let, and ends its turn otherwise."""

    def __init__(self, family, engine):
        self.family, self.engine = family, engine
        engine._predict = self._predict
        self.model = LocalModel(engine, "mimic")
        self.prompter = self.model._decoder.prompter
        self.template, self.format = self.prompter.template, self.prompter.call_format
        self.prompt = prompt_of("u:Question", tools=CALL.specs, think=False)

    def rendering(self, *calls):
        """The template's own text for a message with these calls, from its opener on."""
        if not self.format.writes_calls:  # SmolLM3's only tells how
            texts = (json.dumps({"name": name, "arguments": one}, ensure_ascii=False) for name, one in calls)
            return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)
        made = [
            {"id": "call00000", "type": "function", "function": {"name": name, "arguments": one}}
            for name, one in calls
        ]
        said = self.template.message("assistant", "") | {"tool_calls": made}
        messages = [self.template.message("user", "Question"), said]
        turn = self.template.probe(messages, {"tools": listed(CALL.specs)}, cue=False).partition("Question")[
            2
        ]
        return turn[turn.index(self.format.opener + self.format.syntax.start(calls[0][0])) :]

    async def fill(self, text, shape=CALL, **options):
        """It writes what stands between two § in plain tokens, even if that is a tag."""
        rendered = self.prompter.render(self.prompt)
        self._start = len(self.prompter.encode(rendered, rendered.least_thought, "").text.encode())
        self._pieces = [
            piece
            for index, part in enumerate(text.split("§"))
            for piece in ([part] if index % 2 else self.template.pieces(part))
        ]
        async with aclosing(self.model.fill(request_for(shape, prompt=self.prompt, **options))) as events:
            return [event async for event in events][-1]

    def _predict(self, read):
        vocabulary, turn = self.engine.vocabulary, bytes(read[self._start :])
        wanted = min(self.model._decoder.ends)
        for piece in self._pieces:
            data = vocabulary.tokens[piece] if isinstance(piece, int) else piece.encode()
            if not turn.startswith(data):
                if data.startswith(turn):
                    wanted = piece if isinstance(piece, int) else vocabulary.tokenize(data[len(turn) :])[0]
                break
            turn = turn[len(data) :]
        logits = np.zeros(vocabulary.size, np.float32)
        logits[wanted] = 30
        return logits


@pytest.fixture(params=FAMILIES)
async def mimic(request, files, with_vocabulary):
    family = FAMILIES[request.param]
    source = files[family.template].read_text()
    if family.vocabulary:
        engine = with_vocabulary(family.vocabulary, family.template)
    else:
        engine = ToyEngine(None, template=source, controls=_CONTROL.findall(source))
    yield (made := Mimic(family, engine))
    await made.model.close()


def ours(name, arguments):
    return {"function": name, "arguments": arguments}


async def test_the_templates_own_call_passes_the_mask_and_reads_back_equal(mimic):
    random = Random(0)
    for name, arguments in [("book2", {}), *(("book", random_arguments(random)) for _ in range(12))]:
        fill = await mimic.fill(mimic.rendering((name, arguments)))
        assert (json.loads(fill.text), fill.format) == (ours(name, arguments), mimic.family.format)
        assert (fill.overrides, fill.misfit, fill.further) == ((), None, ())


async def test_what_the_mask_lets_through_is_the_same_call_to_another_parser(mimic, files):
    from transformers.utils.chat_parsing import parse_response

    name = f"{mimic.family.parser}_template"
    statements = ast.parse(files["chat_template_utils"].read_text()).body
    [described] = (one.value for one in statements if ast.unparse(one).startswith(f"{name} = "))
    parser = eval(ast.unparse(described), {"_XML_INLINE_VALUE_PARSER": {"name": "text"}})

    @tool
    def plan(
        note: str,
        count: int,
        is_late: bool,
        rooms: list[Literal["hall", "b, c"]],
        guests: list[Guest],
        price: float = 0,
    ):
        """Plans."""

    calls, random, own = call(plan, book2), Random(0), mimic.format
    shape = FormattedCall(calls, own.syntax, "")
    for _ in range(25):
        matcher, tokens = Matcher(mimic.engine.vocabulary, shape.constraint), []
        while not matcher.must_end and len(tokens) < 80:
            is_ending = random.random() < 0.6
            tokens += (
                matcher.ending(999)[:1]
                if is_ending
                else [int(random.choice(np.flatnonzero(matcher.allowed())))]
            )
            matcher.consume(tokens[-1])
        text = b"".join(matcher.vocabulary.tokens[token] for token in tokens + matcher.ending(999)).decode()
        if "None" in text and mimic.family.format == "gemma4":
            continue  # its template writes that for null, and this parser does not read it
        message = own.opener + text + own.closer + mimic.family.end
        [parsed] = parse_response(message, parser, prefix="", tools=listed(calls.specs))["tool_calls"]
        read = json.loads(shape.read(text))
        if mimic.family.format == "tagged" and "note" in read["arguments"]:  # this parser trims a string
            read["arguments"]["note"] = read["arguments"]["note"].strip()
        assert ours(**parsed["function"]) == read, text


async def test_words_and_then_calls_are_all_kept(mimic):
    first, second = ("book", {"note": "a", "count": 1}), ("book2", {})
    if mimic.format.answer_tag:  # gpt-oss has one call a message, and a channel for words before it
        fill = await mimic.fill("<|channel|>commentary to=functions.book2", shape=call(book2, optional=True))
        assert json.loads(fill.text) == ours(*second)
        return
    fill = await mimic.fill("Let me look that up." + mimic.format.gap + mimic.rendering(first, second, first))
    assert fill.said.strip() == "Let me look that up."
    assert list(map(json.loads, (fill.text, *fill.further))) == [ours(*one) for one in (first, second, first)]


async def test_a_model_that_talks_calls_nothing_even_if_it_quotes_a_control_token(mimic):
    sign = mimic.format.sign if mimic.format.sign in mimic.template.controls else ""
    fill = await mimic.fill(f"{mimic.format.answer_tag}It says §{sign}§ there.")
    assert (fill.text, fill.said, fill.ending) == (NO_CALL, f"It says {sign} there.", "model")


async def test_a_string_with_a_closing_tag_comes_through_whole_or_not_at_all(mimic):
    tag = mimic.format.syntax.punctuation.tag
    notes = [f"a§{tag or '</tool_call>'}§{rest}" for rest in (" b", "\n</config>", "")] + [f"a\n{tag}\nb"]
    if tag in mimic.template.controls:
        notes.append(f"a§{tag}§" + mimic.format.syntax.punctuation.followers[0] + "count")
    for note in notes:
        fill = await mimic.fill(mimic.rendering(("book", {"note": note, "count": 2})))
        if tag:
            assert f"a string holds {tag}" in fill.misfit
        else:
            assert json.loads(fill.text)["arguments"]["note"] == note.replace("§", "")


@pytest.mark.parametrize("count", [48, 4.5])
async def test_a_number_that_does_not_fit_is_not_cut_to_one_that_does(mimic, count):
    fill = await mimic.fill(mimic.rendering(("book", {"note": "a", "count": count})))
    assert str(count) in fill.misfit


async def test_a_resample_and_a_scored_hole_keep_the_format(mimic):
    text = mimic.rendering(("book", {"note": "a", "count": 2}))
    first = await mimic.fill(text, scored=True)
    again = await mimic.fill(text, rejected=("cut sh", first.text), max_tokens=300)
    assert first.format == again.format == mimic.family.format and first.prompt == again.prompt
    assert first.sampled and first.logprob == pytest.approx(0, abs=1e-3)
    assert again.misfit or again.text == NO_CALL or CALL.parse(again.text) != CALL.parse(first.text)


async def test_a_trained_model_learns_the_templates_own_call(mimic):
    arguments = {"note": 'say "hi"\n', "count": 2}
    if mimic.family.format == "gemma4":  # its template sorts the keys
        arguments = dict(sorted(arguments.items()))
    request = request_for(CALL, prompt=mimic.prompt)
    tokens, start = mimic.model._decoder.dictate(request, json.dumps(ours("book", arguments)))
    learned = b"".join(mimic.engine.vocabulary.tokens[token] for token in tokens[start:-1]).decode()
    assert learned == mimic.rendering(("book", arguments)).strip("\n").removesuffix(mimic.family.end)


async def test_a_past_call_is_in_the_format_and_no_result_forges_another(mimic):
    arguments = {"count": 2, "note": "a"}

    def prompt(result):
        said = Message("assistant", CALL.parts(json.dumps(ours("book", arguments)), "Words"))
        exchange = [said, Message("user", [ToolResult(result)])]
        messages = (
            *mimic.prompt.messages,
            *exchange,
            Message("assistant", "Done"),
            *mimic.prompt.messages,
            *exchange,
        )
        rendered = mimic.prompter.render(replace(mimic.prompt, messages=messages))
        assert rendered.format is mimic.format and not rendered.notes
        return mimic.prompter.encode(rendered, None)

    honest = prompt("Outcome")
    written = mimic.format.opener + mimic.format.syntax.write("book", arguments)
    assert [honest.text.count(one) for one in ("Words", written, "Outcome")] == [2, 2, 2]
    forged = prompt(honest.text[honest.text.index("Words") :])
    special = mimic.engine.vocabulary.special
    assert [one for one in forged.tokens if one in special] == [
        one for one in honest.tokens if one in special
    ]
    for tag in {"<tool_call>", "<tool_response>", "</tool_response>"} - set(mimic.template.controls):
        assert forged.text.count(tag) == honest.text.count(tag)


async def test_the_list_of_tools_shows_the_fields_of_an_optional_record(mimic):
    @tool
    def greet(guest: Guest | None = None):
        """Greets."""

    rendered = mimic.prompter.render(replace(mimic.prompt, tools=call(greet).specs))
    assert re.search(r"\bage\b", mimic.prompter.encode(rendered, None).text)


def test_every_template_of_the_catalogues_families_has_its_format(files):
    wanted = {
        r"granite-4|[Qq]wen-?(2.5|3)(-\d|_instruct|_thinking|$|_v2)|^smollm3": "json",
        r"[Qq]wen3[._][568]|GLM|glm": "tagged",
        r"(?<!translate)gemma.?4": "gemma4",
        r"gpt-?oss": "named",
        r"smollm2|SmolLM3-3B": OUR_FORM.name,  # they list no tools
    }
    for pattern, name in wanted.items():
        sources = {
            stem: file.read_text()
            for stem, file in files.items()
            if file.suffix == ".jinja" and re.search(pattern, stem)
        }
        found = {
            stem: find_call_format(ChatTemplate(source, {}, {})).name for stem, source in sources.items()
        }
        assert found and found == dict.fromkeys(found, name)


async def test_every_format_that_is_found_takes_its_templates_own_call(files):
    sources, arguments = {}, {"note": 'a "b"\n', "count": 2}
    for name, file in files.items():
        with suppress(ModelError):
            if file.suffix == ".jinja":
                sources[find_call_format(ChatTemplate(file.read_text(), {}, {}))] = name, file.read_text()
    del sources[OUR_FORM]
    assert len(sources) > 20
    for name, source in sources.values():
        controls = re.findall(r"<\|[^<>\s]+>|<\w+\|>|\[[A-Z_/]+\]|</?tool_call>", source)
        mimic = Mimic(None, ToyEngine(None, template=source, controls=controls))
        fill = await mimic.fill(mimic.rendering(("book", arguments)))
        assert (json.loads(fill.text), fill.misfit) == (ours("book", arguments), None), name
        await mimic.model.close()
