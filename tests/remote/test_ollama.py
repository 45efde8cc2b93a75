"""Against a real Ollama, on SmolLM2-135M, and on the 360M where a value has to be right."""

import json
from datetime import date

import pytest

from tests.remote.shipped import SHIPPED, check_shipped_bot
from tests.support.real_servers import CHATML, OLLAMA, ollama
from tests.support.toy_models import filled, prompt_of, request_for
from tests.support.vision import drawn
from tuichat import Chat, ContextError, ModelError, assistant, choice, hole, integer, listen, regex, schema
from tuichat.language.generation import ModelOptions, Prompt, Sampling
from tuichat.language.shapes import as_shape
from tuichat.models.remote import completions, open_remote
from tuichat.models.store.catalogue import RemoteEntry

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not OLLAMA, reason="ollama is not on the PATH")]

CONTEXT = 3072
SMOLVLM = """<|im_start|>{{ range .Messages }}{{ if eq .Role "user" }}User:{{ .Content }}<end_of_utterance>
Assistant:{{ else }} {{ .Content }}{{ end }}{{ end }}"""


@pytest.fixture(scope="module")
def url(gguf_path, larger, tmp_path_factory):
    models = {"smol": (gguf_path, CHATML, CONTEXT), "larger": (larger("360M"), CHATML, 512)}
    with ollama(tmp_path_factory.mktemp("ollama"), models) as address:
        yield address


@pytest.fixture
async def model(url):
    opened = await open_remote("real", RemoteEntry(url, "SMOL"), ModelOptions())
    yield opened
    await opened.close()


@pytest.fixture
async def larger_model(url):
    opened = await open_remote("real", RemoteEntry(url, "larger"), ModelOptions())
    yield opened
    await opened.close()


async def fill(model, shape=str, max_tokens=40, **options):
    return await filled(model, request_for(shape, max_tokens=max_tokens, **options))


def record(**field):
    return schema({"type": "object", "properties": {"seats": field}, "required": ["seats"]})


@pytest.mark.parametrize("name", SHIPPED)
async def test_every_shipped_bot_runs(model, name, tmp_path, servers):
    await check_shipped_bot(model, name, tmp_path, servers)


async def test_it_tells_the_context_of_a_name_in_any_case(model):
    assert (model.info.context, model.info.notes) == (CONTEXT, ())


async def test_it_tells_that_a_model_cannot_see(model):
    assert not model.info.sees


async def test_a_model_that_it_lacks(url):
    with pytest.raises(ModelError, match="`ollama pull other`"):
        await open_remote("real", RemoteEntry(url, "other"), ModelOptions())


@pytest.mark.parametrize(
    "shape",
    [
        date,
        choice("red", "blue"),
        regex("[a-z-]{3,9}"),
        regex(r"(?:ab|c)\.?[\]^é]{2}\(x\)|"),
        record(type="string", pattern=r"^\d{5}$"),
        record(type="string", pattern=r"^(?:[A-C]\-){2}\$$"),
    ],
    ids=repr,
)
async def test_it_enforces_a_pattern(model, shape):
    written = await fill(model, shape, sampling=Sampling(temperature=2, seed=1))
    assert written.enforced_by == "Ollama's JSON Schema"
    as_shape(shape).parse(written.text)


@pytest.mark.parametrize(
    "shape",
    [
        record(type="string", pattern="all"),
        record(type="string", maxLength=5000),
        record(type="string", pattern="^(a?l?)+$"),
        record(type="string", pattern="^[A-Za-z]{1,5000}$"),
    ],
    ids=repr,
)
async def test_what_would_crash_it_is_left_to_the_check(model, shape):
    written = await fill(model, shape, prompt=prompt_of('u:Repeat this: {"seats": "all"}'), on_limit="close")
    assert (written.enforced_by, written.notes) == ("Ollama's JSON Schema", ())


async def test_a_schema_that_it_cannot_compile_is_described(model):
    written = await fill(model, schema({"type": "array", "items": {"$ref": "#"}}), on_limit="close")
    assert (written.enforced_by, "could not compile" in written.notes[0]) == ("check", True)


@pytest.mark.parametrize("shape", [int, float])
async def test_a_number_is_copied_right(larger_model, shape):
    for prompt in (
        prompt_of('u:Repeat this: {"value": 12,345}'),
        prompt_of("u:Repeat this: It holds 12,345 litres.", opening="It holds "),
    ):
        assert (await fill(larger_model, shape, prompt=prompt)).text == "12345"


@pytest.mark.parametrize("seats", [48_500, 73_218])
async def test_a_number_in_a_record_is_not_ended_for_the_model(larger_model, seats):
    shape, prompt = record(type="integer"), prompt_of(f'u:Repeat this: {{"seats": {seats:,}}}')
    assert shape.parse((await fill(larger_model, shape, prompt=prompt)).text) == {"seats": seats}


async def test_it_continues_the_open_message(model):
    asked = prompt_of("u:What is the capital of France?", opening="The capital of France is ")
    free = await fill(model, prompt=asked, stop=(".",))
    assert (free.text, free.ending, free.notes) == ("Paris", "stop", ())


async def test_a_model_that_cannot_think_still_answers(model):
    written = await fill(model, prompt=Prompt(prompt_of("u:Hi").messages, think="high"), max_tokens=4)
    assert written.text
    assert "does not take think='high'" in written.notes[0]


async def test_a_prompt_that_the_estimate_lets_through_is_not_shortened(model, monkeypatch):
    monkeypatch.setattr(completions, "estimate", lambda *_: 10)
    with pytest.raises(ContextError):
        await fill(model, prompt=prompt_of("u:" + "1" * CONTEXT, "a:Yes", "u:Hi"))


async def test_a_reply_that_it_gives_up_on_is_a_cut(model):
    written = await fill(model, regex("0{200}1?"), max_tokens=300, on_limit="close")
    assert written.ending == "cut"
    assert "repeats itself" in json.dumps(written.notes)


async def test_a_number_is_read_from_a_picture(smolvlm_ggufs, tmp_path):
    async def bot():
        yield listen()
        yield assistant("The number is ", hole("number", integer(0, 99)))

    files = f"{smolvlm_ggufs / 'model-q8_0.gguf'}\nFROM {smolvlm_ggufs / 'mmproj-model-q8_0.gguf'}"
    with ollama(tmp_path, {"seeing": (files, SMOLVLM, 2048)}) as url:
        async with Chat(bot, url, temperature=0) as chat:
            await chat.send("What number is shown?", files=[drawn(42, "red")])
            assert chat.last.holes["number"] == 42
