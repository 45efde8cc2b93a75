import pytest

from tests.support.templates import TEMPLATES
from tests.support.toy_models import fill, filled, prompt_of, request_for
from tuichat import Chat, hole, listen, user
from tuichat.language.generation import Span
from tuichat.language.shapes import choice
from tuichat.testing import ScriptedModel

YES_NO = choice("yes", "no")
both_kinds = pytest.mark.parametrize("template", ["opens a thought", "may think"])


def thinker(template, thought="It may be so.\n", **options):
    return ScriptedModel({"x": "no"}, template=TEMPLATES[template], thought=thought, **options)


@both_kinds
async def test_the_thought_goes_to_the_trace_and_then_comes_the_value(template):
    streamed = []
    result = await filled(thinker(template), request_for(YES_NO, max_tokens=1), streamed.append)
    assert result.spans == (Span("It may be so.\n", "thought"), Span("no"))
    assert "".join(span.text for span in streamed if span.kind == "thought") == "It may be so.\n"
    assert result.prompt.endswith("It may be so.\n</think>\n\n")
    assert result.prompt.count("<think>") == 1
    assert result.usage.evaluated_tokens <= result.usage.prompt_tokens + result.usage.generated_tokens + 4


@both_kinds
@pytest.mark.parametrize("context", [30, 45, 200, 32768])
async def test_an_endless_thought_is_bounded_and_leaves_room_for_the_value(template, context):
    result = await fill(thinker(template, "Hmm " * 2000, context=context), YES_NO)
    assert result.text in ("yes", "no")
    assert result.usage.generated_tokens <= min(context, 1024 + 3)


@both_kinds
async def test_a_message_that_the_script_began_gets_an_empty_thought(template):
    result = await fill(thinker(template), YES_NO, opening="Is it? ")
    assert result.prompt.endswith("assistant\n<think>\n\n</think>\n\nIs it? ")
    assert result.spans == (Span("no"),)


async def test_a_model_that_may_think_need_not():
    result = await fill(thinker("may think", thought=""), YES_NO)
    assert result.spans == (Span("no"),)


@both_kinds
async def test_later_holes_of_a_message_keep_its_thought_and_its_cache(template):
    model = thinker(template)
    thought = (await fill(model, YES_NO)).thought
    later = await fill(model, YES_NO, prompt=prompt_of("u:Hi", opening="no, ", thought=thought))
    scored = await model.score(prompt_of("u:Hi", opening="no, no, ", thought=thought), "x", ["yes", "no"])
    assert later.prompt.endswith("It may be so.\n</think>\n\nno, ")
    assert scored.prompt.endswith("It may be so.\n</think>\n\nno, no, ")
    assert later.usage.evaluated_tokens <= 4
    assert "may be" not in (await fill(model, YES_NO, opening="no, ")).prompt


async def two_holes():
    yield user("Hi")
    yield hole("x", YES_NO)
    yield listen(add=False)
    yield hole("x", YES_NO)


async def test_a_chat_gets_back_its_own_thought_and_no_other_even_after_a_replay():
    model = thinker("opens a thought", thought="Mine.\n")
    async with Chat(two_holes, model) as first:
        model._thought = thinker("opens a thought", thought="Other.\n")._thought
        async with Chat(two_holes, model) as second:
            await first.send("Go on")
            await second.send("Go on")
        assert first.last.prompt.endswith("Mine.\n</think>\n\nno")
        assert second.last.prompt.endswith("Other.\n</think>\n\nno")
        await first.redo()
        assert first.last.prompt.endswith("Mine.\n</think>\n\nno")


async def test_a_thought_is_not_given_to_another_model():
    other = thinker("opens a thought")

    async def bot():
        yield user("Hi")
        yield hole("x", YES_NO)
        yield hole("x", YES_NO, model=other)

    async with Chat(bot, thinker("opens a thought")):
        assert [(prompt.opening, prompt.thought) for prompt in other.prompts] == [("no", "")]
