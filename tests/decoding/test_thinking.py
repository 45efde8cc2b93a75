import pytest

from tests.support.templates import TEMPLATES
from tests.support.thinkers import ANSWER, THOUGHT, Habit, check_thinking, imitator
from tests.support.toy_models import fill, filled, prompt_of, request_for, table_model
from tuichat import Chat, answer, assistant, hole, listen, user
from tuichat.decoding.thought import WRAP_UP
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
@pytest.mark.parametrize("context", [30, 45, 120, 300])
async def test_an_endless_thought_is_bounded_and_leaves_room_for_the_value(template, context):
    result = await fill(thinker(template, "Hmm " * 2000, context=context), YES_NO)
    assert (result.text, result.thought_cut) == ("no", True)
    assert "raise --context" in result.notes[-1]


@pytest.mark.parametrize(
    ("think", "words", "kept"),
    [(None, 1100, 1100), (True, 1100, 1100), ("low", 1100, 1024), (7, 9, 7), (9, 9, 9)],
)
async def test_a_thought_has_the_users_budget_and_a_cut_is_closed_and_marked(think, words, kept):
    streamed = []
    request = request_for(YES_NO, prompt=prompt_of("u:Hi", think=think))
    result = await filled(thinker("opens a thought", " hm" * words), request, streamed.append)
    thought = " hm" * kept + WRAP_UP * (kept < words)
    assert (result.text, result.thought, result.thought_cut) == ("no", thought, kept < words)
    assert "".join(span.text for span in streamed) == thought + "no"
    assert result.prompt.endswith(thought.rstrip("\n") + "\n</think>\n\n")


HABITS = {
    "thinks in a channel": Habit("<|to|>self<|say|>", "<|im_end|><|to|>user<|say|>", "<|to|>user<|say|>"),
    "is off unless asked": Habit("<|BEGIN_THOUGHT|>", "<|END_THOUGHT|>"),
    "thinks in prose": Habit("Let me see:", "[ANSWER]"),
    "asks for tags": Habit("", "[BEGIN ANSWER]", end="[END ANSWER]"),
    "has a tag for each effort": Habit("<x:think>", "</x:think>"),
    "strips its thoughts": Habit("<|aside>", "<aside|>"),
    "takes a budget": Habit("[THINK]", "[/THINK]"),
    **dict.fromkeys(
        ["plain", "may think", "opens a thought", "switches in its header", "only closes"], Habit()
    ),
}


@pytest.mark.parametrize("has_tokens", [True, False])
@pytest.mark.parametrize("template", HABITS)
async def test_no_thought_is_in_a_reply_whatever_its_marks(template, has_tokens):
    by_default = await check_thinking(TEMPLATES[template], HABITS[template], has_tokens)
    assert by_default == (template != "is off unless asked")


@pytest.mark.parametrize("template", [name for name in HABITS if name != "plain"])
async def test_the_scripted_model_thinks_in_any_marks(template):
    result = await fill(thinker(template), prompt=prompt_of("u:Hi", think=True))
    assert (result.thought, result.text) == ("It may be so.\n", "no")


async def test_a_scripted_text_may_hold_its_own_thought():
    result = await fill(ScriptedModel({"x": "<think>Hm.</think>\n\nYes."}))
    assert (result.thought, result.text) == ("Hm.", "Yes.")


async def test_a_reply_that_only_starts_like_a_thought_is_kept():
    assert (await fill(ScriptedModel({"x": "<thin> ice"}))).text == "<thin> ice"


@pytest.mark.parametrize(
    ("template", "think", "start", "end"),
    [
        ("switches in its header", None, "Mode: deep", "<think>\n\n</think>\n"),
        ("switches in its header", False, "Mode: brief", "<think>\n\n</think>\n"),
        ("only closes", None, "", "</think>"),
        ("only closes", False, "", "</think>"),
        ("thinks in a channel", None, "Effort: medium", "<|to|>user<|say|>"),
        ("thinks in a channel", "high", "Effort: high", "<|to|>user<|say|>"),
        ("thinks in a channel", False, "Effort: low", "<|to|>user<|say|>"),
        ("takes a budget", 300, "Budget: 300", "[THINK]None.[/THINK]"),
        ("takes a budget", True, "Budget: .", "[THINK]None.[/THINK]"),
        ("takes a budget", False, "Budget: 0", "[THINK]None.[/THINK]"),
    ],
)
async def test_think_reaches_the_template_and_no_thought_takes_its_own_form(template, think, start, end):
    model, prompt = thinker(template), prompt_of("u:Hi", opening="So: ", think=think)
    for result in (await fill(model, YES_NO, prompt=prompt), await model.score(prompt, "x", ["yes", "no"])):
        assert result.prompt.startswith(start) and result.prompt.endswith(f"assistant\n{end}So: ")
        assert (result.text, result.thought) == ("no", "")


@pytest.mark.parametrize(
    ("think", "tag"), [("low", "x:think_fast"), ("medium", "x:think"), ("high", "x:think")]
)
async def test_an_effort_that_the_template_refuses_becomes_the_next_above_it(think, tag):
    model = imitator(TEMPLATES["has a tag for each effort"], Habit(f"<{tag}>", f"</{tag}>"))
    result = await fill(model, prompt=prompt_of("u:Where?", think=think))
    assert result.prompt.endswith(f"<{tag}>{THOUGHT}</{tag}>") and result.text == ANSWER


async def test_no_think_in_a_system_message_still_switches():
    result = await fill(thinker("switches in its header"), prompt=prompt_of("s:Be kind. /no_think", "u:Hi"))
    assert (result.thought, result.text, result.prompt.count("<think>")) == ("", "no", 1)


@pytest.mark.parametrize(("template", "thinks"), [("switches in its header", True), ("may think", False)])
async def test_only_a_model_with_a_switch_is_made_to_think(template, thinks):
    model = table_model({"": {"Hi": 1}, "<think>\n": {"Hm": 1}}, template=TEMPLATES[template])
    assert not (await fill(model)).thought
    result = await fill(model, prompt=prompt_of("u:Hi", think=True))
    assert result.thought == "Hm" * thinks and any("no switch" in note for note in result.notes) != thinks


async def test_blank_lines_after_a_thought_are_no_part_of_the_reply():
    table = {"<think>": {"Hm": 1}, "<think>Hm</think>": {"\n\n": 1}, "<think>Hm</think>\n\n": {"Hi": 1}}
    assert (await fill(table_model(table, template=TEMPLATES["only closes"]))).text == "Hi"


async def test_only_the_holes_own_think_gives_a_thought_to_a_message_that_the_script_began():
    async def bot():
        yield user("Hi")
        yield assistant("First: ", hole("x", YES_NO))
        yield assistant(" Then: ", hole("x", YES_NO, think=True))
        yield assistant(" Last: ", answer(YES_NO, think=True))

    model, streamed = (
        ScriptedModel({"x": "no", "answer": "yes"}, template=TEMPLATES["only closes"], thought="Hm."),
        [],
    )
    async with Chat(bot, model, think=True, on_event=streamed.append) as chat:
        assert chat.last.prompt.endswith("assistant\n<think>Hm.</think>First: no Then: no Last: ")
    assert [prompt.thought for prompt in model.prompts] == ["", "", "Hm."]
    assert sum(getattr(event, "span", None) == Span("Hm", "thought") for event in streamed) == 1


@pytest.mark.parametrize(("think", "is_dropped"), [(None, True), (False, False)])
async def test_old_turns_make_room_for_a_thought(think, is_dropped, events):
    model = ScriptedModel({"answer": "Hi"}, template=TEMPLATES["only closes"], thought="Hm.", context=1000)
    async with Chat("chat", model, think=think, max_tokens=10, on_event=events.append) as chat:
        await chat.send("old")
        await chat.send("." * (850 - chat.turns[-1].usage.prompt_tokens))
    assert ("old" not in chat.last.prompt) == is_dropped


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
