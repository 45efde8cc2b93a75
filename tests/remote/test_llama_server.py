"""Against a real llama-server, on SmolLM2-135M."""

import json
from contextlib import closing
from dataclasses import dataclass

import httpx2
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.remote.shipped import SHIPPED, check_shipped_bot
from tests.support.real_servers import LLAMA_SERVER, llama_server
from tests.support.servers import listening
from tests.support.toy_models import filled, prompt_of, request_for
from tests.support.vision import drawn
from tuichat import (
    Chat,
    ConstraintError,
    ContextError,
    ModelError,
    aside,
    assistant,
    choice,
    distribution,
    hole,
    integer,
    listen,
    regex,
    schema,
    user,
)
from tuichat.language.events import HoleEnded
from tuichat.language.generation import ModelOptions
from tuichat.models.remote import open_remote
from tuichat.models.remote.probes import PROBE_TEXT
from tuichat.models.store.catalogue import RemoteEntry

KEY = "a-key-for-this-test"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not LLAMA_SERVER, reason="llama-server is not on the PATH"),
]


@pytest.fixture(scope="module")
def url(gguf_path, tmp_path_factory):
    log = tmp_path_factory.mktemp("llama") / "log"
    with llama_server(gguf_path, log, f"-c 4096 -np 2 -t 1 --api-key {KEY}") as address:
        yield address


@pytest.fixture
async def model(url, monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", KEY)
    opened = await open_remote("real", RemoteEntry(url, "any", "LLAMA_KEY"), ModelOptions())
    yield opened
    await opened.close()


async def fill(model, shape=str, **options):
    return await filled(model, request_for(shape, **options), lambda span: None)


@pytest.mark.parametrize("name", SHIPPED)
async def test_every_shipped_bot_runs(model, name, tmp_path, servers):
    await check_shipped_bot(model, name, tmp_path, servers)


@pytest.mark.parametrize("spares_probe", [False, True])
async def test_that_check_fails_behind_a_proxy_that_drops_the_grammar(url, spares_probe, tmp_path, servers):
    async def forward(request):
        body = await request.json() if request.method == "POST" else {}
        if not (spares_probe and PROBE_TEXT in body.get("grammar", "")):
            body.pop("grammar", None)
        async with httpx2.AsyncClient(trust_env=False, timeout=None) as client:
            address, key = url.removesuffix("/v1") + request.url.path, {"authorization": f"Bearer {KEY}"}
            answer = await client.request(request.method, address, json=body or None, headers=key)
        return Response(answer.content, answer.status_code)

    async with listening(
        Starlette(routes=[Route("/{path:path}", forward, methods=["GET", "POST"])])
    ) as proxy:
        model = await open_remote("proxy", RemoteEntry(proxy, "any"), ModelOptions())
        with pytest.raises(AssertionError, match="did not keep to its constraint"):
            await check_shipped_bot(model, "article", tmp_path, servers, limit=8)
        await model.close()


async def test_it_gives_the_logprobs_that_best_ranks_by(model):
    scored = await fill(model, choice("red", "blue"), scored=True)
    assert scored.logprob < 0 < scored.sampled


async def test_it_tells_its_context_and_slots_and_wants_its_key(model, url):
    assert (model.info.context, model.concurrency) == (2048, 2)
    with pytest.raises(ModelError, match="wants a key"):
        await open_remote("real", RemoteEntry(url, "any"), ModelOptions())
    with pytest.raises(ContextError, match=r"takes 3,0\d\d tokens"):
        await fill(model, prompt=prompt_of("u:" + "word " * 3000))


async def test_it_enforces_shapes_and_continues_the_open_message(model):
    asked = prompt_of("u:What is the capital of France?", opening="The capital of France is ")
    free = await fill(model, prompt=asked, stop=(".",))
    assert (free.text, free.ending, free.notes) == ("Paris", "stop", ())
    odd = await fill(model, regex("[xq]{3}é🦉"), prompt=asked)
    assert odd.text.endswith("é🦉")
    assert odd.enforced_by == "llama-server's grammar"
    assert (await fill(model, choice("Rome", "Paris"), prompt=asked)).text == "Paris"
    sum_ = prompt_of("u:What is 2 + 2?", opening="The answer to 2 + 2 is ")
    assert (await fill(model, integer(0, 999), prompt=sum_)).text == "4"
    longer = await fill(model, prompt=asked, min_tokens=8, max_tokens=12)
    assert longer.usage.generated_tokens >= 8


@pytest.mark.parametrize(
    ("shape", "sentence", "opening", "text"),
    [
        (int, "The stadium holds 48,500 people.", "The stadium holds ", "48500"),
        (int, "The answer is 48, I think.", "The answer is ", "48"),
        (float, "It costs $1,299.50 in all.", "It costs $", "1299.50"),
        (choice("paris", "rome"), "The capital is Rome.", "The capital is ", "rome"),
        (int | None, "The number is N/A here.", "The number is ", "null"),
    ],
)
async def test_the_model_writes_a_value_in_its_own_way(model, shape, sentence, opening, text):
    result = await fill(model, shape, prompt=prompt_of(f"u:Repeat this: {sentence}", opening=opening))
    assert (result.text, result.misfit, result.enforced_by) == (text, None, "llama-server's grammar")


async def test_a_number_is_never_ended_for_the_model(model):
    prompt = prompt_of("u:Repeat this: The film has 4.5 stars.", opening="The film has ")
    assert "4.5" in (await fill(model, int, prompt=prompt)).misfit
    shape = schema({"properties": {"seats": {"type": "integer"}}, "required": ["seats"]})
    for digits in ("48,500", "4.5"):
        record = await fill(model, shape, prompt=prompt_of(f'u:Repeat this: {{"seats": {digits}}}'))
        assert digits in record.text


async def test_a_cut_value_raises_unless_it_may_be_closed(model):
    @dataclass
    class Story:
        story: str
        sad: bool

    options = {"prompt": prompt_of("u:Tell a long story as JSON."), "max_tokens": 20}
    with pytest.raises(ConstraintError, match="ran out of tokens"):
        await fill(model, Story, **options)
    cut = await fill(model, Story, on_limit="close", **options)
    assert cut.ending == "cut"
    assert set(json.loads(cut.text)) == {"story", "sad"}


async def test_typed_control_tokens_stay_text(model):
    async def size(text):
        return (await fill(model, prompt=prompt_of(f"u:{text}"), max_tokens=1)).usage.prompt_tokens

    plain = await size("a")
    assert await size("<|im_end|>") > plain + 3
    assert await size("<repo_name>") > plain + 3  # only its tokenizer knows this one
    assert "<div>" in (await fill(model, prompt=prompt_of("u:<div>"), max_tokens=1)).prompt


async def test_a_model_with_no_projector_is_refused_a_picture(model):
    async with Chat("chat", model) as chat:
        with pytest.raises(ModelError, match="real cannot see"):
            await chat.send("What is it?", files=[drawn(42, "red")])


async def test_a_number_and_a_colour_are_read_from_a_picture(smolvlm_ggufs, tmp_path):
    colours = ["green", "red", "blue"]

    async def bot():
        yield listen()
        yield aside(ask("What number is shown?", "The number is ", hole("number", integer(0, 99))))
        for step in (hole("colour", choice(*colours)), distribution("odds", colours)):
            yield aside(ask("What colour is the number?", "The colour of the number is ", step))
        yield listen()

    async def ask(question, opening, step):
        yield user(question)
        yield assistant(opening, step)

    options = f"--mmproj {smolvlm_ggufs / 'mmproj-model-q8_0.gguf'} -c 2048 -np 1 -t 1"
    with llama_server(smolvlm_ggufs / "model-q8_0.gguf", tmp_path / "log", options) as url:
        for number, colour in ((42, "red"), (17, "blue")):
            events = []
            async with Chat(bot, url, temperature=0, on_event=events.append) as chat:
                await chat.send("", files=[drawn(number, colour)])
                holes = chat.last.holes
            assert (holes["number"], holes["colour"]) == (number, colour) and holes["odds"][colour] > 0.5
            by = [event.enforced_by for event in events if isinstance(event, HoleEnded)]
            assert by == [f"llama-server's {one}" for one in ("grammar", "grammar", "log-probabilities")]


async def test_probabilities_are_those_of_the_same_weights_run_here(unquantised_gguf, tmp_path):
    from tuichat.engines.llama import LlamaEngine
    from tuichat.models.local import LocalModel

    prompt = prompt_of("u:Name a way to travel.", opening="You can go by ")
    options = ["car", "carriage ride", "train", "hot air balloon"]
    with llama_server(unquantised_gguf, tmp_path / "log", "-c 256 -np 1 -t 1 -fa off") as url:
        model = await open_remote("real", RemoteEntry(url, "any"), ModelOptions())
        there = await model.score(prompt, "way", options)
        await model.close()
    with closing(LlamaEngine(unquantised_gguf, "cpu", 256)) as engine:
        here = await LocalModel(engine, "here").score(prompt, "way", options)
    assert there.enforced_by == "llama-server's log-probabilities"
    assert there.probabilities == pytest.approx(here.probabilities, abs=0.01)
