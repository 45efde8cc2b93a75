"""Thoughts and control tokens, under real chat templates and vocabularies."""

import re

import numpy as np
import pytest

from tests.support.thinkers import Habit, check_thinking
from tests.support.toy_models import fill, prompt_of
from tuichat.decoding.prompt.prompter import Prompter
from tuichat.language.errors import ModelError
from tuichat.language.shapes import choice
from tuichat.models.local import LocalModel
from tuichat.testing import ScriptedModel

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

_FINAL, _TO_USER = "<|channel|>final<|message|>", " to=user<|message|>"
_RESPONSE = "<|open|>response<|sep|>"
# By file name. All other models are taken to write <think>, which is wrong only for those that never think.
HABITS = {
    "Apertus": Habit("<|inner_prefix|>", "<|inner_suffix|>"),
    "Apriel-1.5": Habit("", "[BEGIN FINAL RESPONSE]", end="[END FINAL RESPONSE]"),
    "Apriel-1.6": Habit("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
    "Seed-OSS": Habit("<seed:think>", "</seed:think>"),
    "Cohere2MoE": Habit("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>"),
    "command-r7b": Habit("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    "K2-Horizon": Habit("<ifm|think>", "</ifm|think>"),
    "Kimi-K3": Habit("<|open|>think<|sep|>", "<|close|>think<|sep|>" + _RESPONSE, _RESPONSE),
    "MiniMax-M3": Habit("<mm:think>", "</mm:think>"),
    "gemma.?4|diffusion_gemma": Habit("<|channel>thought", "<channel|>"),
    "granite-3.3": Habit("<think>", "</think><response>", end="</response>"),
    "gpt-?oss|llm-jp": Habit("<|channel|>analysis<|message|>", "<|end|><|start|>assistant" + _FINAL, _FINAL),
    "Ministral|mistral_(large|medium)": Habit("[THINK]", "[/THINK]"),
    "muse": Habit(" to=self<|message|>", "<|eom|><|start|>assistant" + _TO_USER, _TO_USER),
    "Hy3": Habit("<think:opensource>", "</think:opensource>"),
    "[Ii]nkling": Habit(
        "<|message_model|><|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|content_text|>",
    ),
    "Solar": Habit("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    "Qwen3-ASR": Habit("", "<asr_text>"),
}
# For speech, for translation, or only for a request with tools.
NO_CHAT = r"-tts$|translategemma|command-r-plus|Hermes.*tool_use|firefunction"


@pytest.mark.parametrize("has_tokens", [True, False])
async def test_no_template_puts_a_thought_in_a_reply(files, has_tokens):
    templates = {file.read_text(): name for name, file in files.items() if file.suffix == ".jinja"}
    failures, thinking = [], []
    for source, name in templates.items():
        if re.search(NO_CHAT, name):
            with pytest.raises(ModelError, match="chat template is broken"):
                ScriptedModel({}, template=source)
            continue
        habit = next((habit for pattern, habit in HABITS.items() if re.search(pattern, name)), Habit())
        try:
            thinking += [name] * await check_thinking(source, habit, has_tokens)
        except (AssertionError, ModelError) as error:
            failures.append(f"{name}: {str(error)[-200:]!r}")
    assert len(templates) > 200 and not failures, "\n".join(failures)
    for family in (
        "gpt-?oss",
        "muse.glimmer",
        "GLM-4.6|glm4moe",
        "Cohere2MoE",
        "Apriel",
        "K2-Horizon",
        "olmo3_think",
        "Solar|[Ii]nkling|[Ss]mol[Ll][Mm]3|Qwen3.5|qwen3_8",
    ):
        assert {name for name in templates.values() if re.search(family, name)} <= set(thinking)


@pytest.mark.parametrize(
    ("name", "think", "printed", "end"),
    [
        ("GLM-4.7-Flash", None, "", "<|assistant|></think>"),
        ("GLM-4.6", False, "Hi/nothink", "<|assistant|>\n<think></think>\n"),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", None, "", "assistant\n<think></think>"),
        ("NVIDIA-Nemotron-Nano-v2", False, "", "Assistant\n<think></think>"),
        ("nemotron_3_super", "low", "effort: low", "assistant\n<think></think>"),
        ("LFM3", None, "", "assistant\n<think></think>"),
        ("smollm3", None, "Mode: /think", "assistant\n<think>\n\n</think>\n"),
        ("smollm3", False, "Mode: /no_think", "assistant\n<think>\n\n</think>\n"),
        ("qwen3_8", "high", "set to xhigh", "assistant\n<think>\n\n</think>\n\n"),
        ("google-gemma-4-31B-it", True, "<|think|>", "model\n<|channel>thought\n<channel|>"),
        ("openai-gpt-oss-120b", "high", "Reasoning: high", "assistant" + _FINAL),
        ("muse-glimmer", "low", "strength: low", "assistant" + _TO_USER),
        ("ByteDance-Seed-OSS", 512, "512", "</seed:think>\n"),
        ("smolvlm", None, "User: Hi<end_of_utterance>", "Assistant: "),
    ],
)
async def test_think_and_no_thought_take_the_templates_own_form(files, name, think, printed, end):
    model = ScriptedModel({"x": "no"}, template=files[name].read_text(), thought="Hm.")
    result = await fill(model, prompt=prompt_of("u:Hi", opening="So: ", think=think))
    assert printed in result.prompt and result.prompt.endswith(end + "So: ")
    assert (result.text, result.thought) == ("no", "")


@pytest.mark.parametrize("first", [b" Yes", b"Yes"])
@pytest.mark.parametrize("shape", [choice("Yes", "No"), str])
async def test_phi_may_write_its_first_word_with_its_tokenizers_space(with_vocabulary, shape, first):
    def predict(read):
        logits = np.zeros(engine.vocabulary.size, np.float32)
        wanted = (first, b"No") if read.endswith(b"<|assistant|>") else (b"<|end|>",)
        logits[list(map(engine.vocabulary.tokens.index, wanted))] = (30, 20)[: len(wanted)]
        return logits

    engine = with_vocabulary("phi-3", "microsoft-Phi-3.5-mini-instruct", predict)
    model = LocalModel(engine, "phi")
    result = await fill(model, shape, inspect=True)
    likeliest = result.tokens[0].alternatives[0]
    assert (result.text, likeliest.text, likeliest.forbidden) == ("Yes", first.decode(), False)
    await model.close()


def test_what_a_user_types_is_never_one_of_gemmas_control_tokens(with_vocabulary):
    engine = with_vocabulary("gemma-4", "google-gemma-4-31B-it")
    prompter, spellings = Prompter(engine), engine.vocabulary.tokens
    marks = set(re.findall(r"<\|[^<>]+>|<[^<>]+\|>", engine.chat_template))
    ids = {token for token, text in enumerate(spellings) if text.decode(errors="replace") in marks}

    def controls(text):
        tokens = prompter.encode(prompter.render(prompt_of(f"u:{text}")), None).tokens
        assert text.encode() in b"".join(spellings[token] for token in tokens)
        return [token for token in tokens if token in ids]

    assert spellings.index(b'<|"|>') in ids
    assert controls("a".join(sorted(marks))) == controls("Harmless")
