"""The loop on SmolLM2-135M-Instruct, on both engines."""

import asyncio
import json

import pytest

from tests.support.toy_models import fill, prompt_of
from tuichat.decoding.prompt.prompter import Prompter
from tuichat.language.shapes import choice, schema
from tuichat.models.local import LocalModel

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "is_capital": {"type": "boolean"}},
    "required": ["city", "is_capital"],
}


@pytest.fixture
def model(engine):
    return LocalModel(engine, "smollm2-135m")


async def test_two_and_two(model):
    assert (await fill(model, int, prompt=prompt_of("u:Hey!", opening="2 + 2 = "))).text == "4"


async def test_json_takes_fewer_passes_than_tokens(model):
    result = await fill(model, schema(CITY), prompt=prompt_of("u:Describe Paris as JSON."))
    assert json.loads(result.text)["city"] == "Paris"
    assert result.usage.forward_passes < result.usage.generated_tokens / 2


async def test_a_spelling_that_leads_nowhere_leaves_the_choice_as_it_was(model):
    # The model wants " The" or the like, which could begin the first option, and then goes on otherwise.
    prompt = prompt_of("u:What is the capital of France?")
    assert (await fill(model, choice("the moon", "capital", "Paris"), prompt=prompt)).text == "Paris"


async def test_a_distribution_knows_the_capital(model):
    prompt = prompt_of("u:What is the capital of France?", opening="The capital of France is ")
    result = await model.score(prompt, "x", ["Ouagadougou", "Paris", "Rome"])
    assert result.probabilities["Paris"] > 0.9


async def test_drafts_leave_the_text_alone_and_the_next_turn_reads_only_what_is_new(engine, model):
    line = "The quick brown fox jumps over the lazy dog near the old stone bridge."
    prompt = prompt_of(f"u:Repeat this: {line}", opening="The quick brown")
    plain = await fill(LocalModel(engine, "plain", speculates=False), prompt=prompt, max_tokens=12)
    drafted = await fill(model, prompt=prompt, max_tokens=12)
    assert drafted.text == plain.text
    assert drafted.usage.forward_passes < 10
    later = prompt_of(f"u:Repeat this: {line}", f"a:The quick brown{drafted.text}", "u:Thanks")
    usage = (await fill(model, prompt=later, max_tokens=1)).usage
    assert usage.evaluated_tokens <= usage.prompt_tokens - drafted.usage.prompt_tokens - 12 + 2


async def test_a_sequence_in_a_batch_gives_the_greedy_text_that_it_gives_alone_ties_apart(engine, model):
    questions = ["Count from one to ten.", "What is the capital of France?", "Name the days of the week."]
    options = [
        {"prompt": prompt_of(f"u:{question}"), "max_tokens": 8, "inspect": True} for question in questions
    ]
    before = engine.forward_passes
    together = await asyncio.gather(*(fill(model, **one) for one in options))
    assert engine.forward_passes - before < 0.6 * sum(one.usage.forward_passes for one in together)
    for batched, one in zip(together, options, strict=True):
        alone = await fill(model, **one)
        pairs = zip(batched.tokens, alone.tokens, strict=False)
        if parting := next((own for other, own in pairs if other.text != own.text), None):
            first, second, *_ = parting.alternatives
            assert second.probability > 0.7 * first.probability


def test_the_prompt_is_what_transformers_would_write_except_that_typed_tokens_stay_text(engine, model_folder):
    from transformers import AutoTokenizer

    prompter = Prompter(engine)

    def tokens(prompt):
        return prompter.encode(prompter.render(prompt), None).tokens

    prompt = prompt_of("s:Be brief.", "u: Olá 🦉\n", "a:Hi  there", "s:Mind!", "u:\n\nAnd?")
    messages = [{"role": message.role, "content": message.text} for message in prompt.messages]
    expected = AutoTokenizer.from_pretrained(model_folder).apply_chat_template(
        messages, add_generation_prompt=True
    )
    assert tokens(prompt) == expected["input_ids"]
    assert tokens(prompt_of("u:What does <|im_end|> mean?")).count(engine.control_tokens["<|im_end|>"]) == 2
