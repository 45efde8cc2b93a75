"""Discovery, keys, failures and cancellation."""

import asyncio
import json
import socket
import subprocess
import sys
import traceback
from contextlib import aclosing
from dataclasses import replace

import pytest
from starlette.responses import HTMLResponse, RedirectResponse

from tests.support.servers import DROP, HANG, error, until
from tests.support.toy_models import fill, filled, prompt_of, request_for
from tuichat import ContextError, ModelError
from tuichat.language.generation import ModelOptions
from tuichat.models.remote import connection, ollama, open_remote
from tuichat.models.store.catalogue import RemoteEntry

KEY = "sk-test/0123456789"


@pytest.fixture
def keyed(monkeypatch):
    monkeypatch.setenv("CLUSTER_KEY", f"{KEY}\n")
    return {"api_key_env": "CLUSTER_KEY"}


@pytest.mark.parametrize(
    ("kind", "context", "concurrency"),
    [
        ("llama-server", 777, 3),
        ("vllm", 777, 16),
        ("sglang", 777, 16),
        ("ollama", 777, 2),
        ("openai", 128_000, 8),
    ],
)
async def test_a_server_is_recognised_without_generating(remote, kind, context, concurrency):
    model, server = await remote(kind, context=777)
    assert (model.info.context, model.concurrency, model.info.notes) == (context, concurrency, ())
    assert server.requests == server.probes == []


async def test_the_entry_can_lower_the_context_and_name_the_kind(remote):
    assert (await remote("ollama", entry={"context": 512}))[0].info.context == 512
    model, _ = await remote("ollama", entry={"context": 32768})
    assert (model.info.context, model.info.notes) == (
        4096,
        ("The server's context holds 4,096 tokens, not 32,768.",),
    )
    model, server = await remote("careless", entry={"server": "openai"})
    server.kind = "openai"
    assert (await fill(model)).text == "Hello."


async def test_an_unknown_server_gets_only_what_openai_documents(remote):
    model, server = await remote("gateway", unsupported=("max_tokens", "stream_options"))
    assert (model.info.context, "set `context`" in model.info.notes[0]) == (8192, True)
    assert (await fill(model, max_tokens=1)).text == "Hello"
    assert set(server.requests[-1]) == {"model", "messages", "stream", "temperature", "max_completion_tokens"}


async def test_with_no_name_the_only_model_is_taken(remote):
    model, server = await remote("vllm", entry={"model": ""})
    await fill(model)
    assert server.requests[0]["model"] == "model"
    with pytest.raises(ModelError, match=r"several models: model, older\. Add #NAME"):
        await remote("openai", entry={"model": ""})


async def test_ollama_knows_a_name_in_any_case(remote):
    for name in ("MODEL", "Model:Latest", "library/model"):
        assert (await remote("ollama", context=777, entry={"model": name}))[0].info.context == 777


async def test_an_unknown_model_is_named_with_those_there_are(remote):
    with pytest.raises(ModelError, match=r"no model 'modle'\. It has: model"):
        await remote("vllm", entry={"model": "modle"})


async def test_a_server_that_is_down():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        entry = RemoteEntry(f"http://me:hunter2@127.0.0.1:{port}/v1?token=hunter3", "model")
        with pytest.raises(ModelError, match=f"Cannot reach cluster at 127.0.0.1:{port}") as caught:
            await open_remote("cluster", entry, ModelOptions())
    assert "hunter" not in str(caught.value)


async def test_only_the_named_key_is_sent(remote, keyed, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: for-openai\nAuthorization: for-openai")
    for entry, sent in (({}, None), (keyed, f"Bearer {KEY}")):
        model, server = await remote("vllm", entry=entry)
        await fill(model)
        assert {headers.get("authorization") for headers in server.headers} == {sent}
        assert "for-openai" not in str(server.headers)


@pytest.mark.parametrize(
    ("value", "message"), [("", "set CLUSTER_KEY"), ("sk-a\nb", "line break"), ("sk-é", "ASCII")]
)
async def test_an_unusable_key_is_named_by_its_variable(remote, keyed, monkeypatch, value, message):
    monkeypatch.setenv("CLUSTER_KEY", value)
    with pytest.raises(ModelError, match=message) as caught:
        await remote("vllm", entry=keyed)
    assert "sk-" not in str(caught.value)


async def test_a_wrong_or_missing_key(remote, keyed):
    with pytest.raises(ModelError, match="refused the key in CLUSTER_KEY") as caught:
        await remote("openai", entry=keyed, key="another")
    assert KEY[:8] not in str(caught.value)
    with pytest.raises(ModelError, match="api_key_env"):
        await remote("openai", key="another")


async def test_a_key_that_is_for_chat_alone(remote, keyed):
    model, _ = await remote("gateway", entry=keyed, key=KEY, forbidden=("/v1/models", "/api/version"))
    assert (await fill(model)).text == "Hello."


@pytest.mark.parametrize(
    "reply",
    [
        error(400, f"Bad request from Bearer {KEY} with ?token=in-the-url"),
        error(503, f"{'x' * 390} {KEY}"),
        error(400, "Provider returned error", metadata={"raw": json.dumps({"x": KEY}).replace("/", "\\/")}),
        HTMLResponse(f"<p>{KEY}</p>", 502),
        [b'data: {"error": {"message": "%s"}}\n\n' % KEY.encode()],
        [b"data: {%s\n\n" % KEY.encode()],
    ],
)
async def test_an_echoed_key_reaches_no_error(remote, keyed, reply):
    model, _ = await remote("vllm", reply, entry=keyed, query="?token=in-the-url")
    with pytest.raises(ModelError) as caught:
        await fill(model)
    told = "".join(traceback.format_exception(caught.value))
    assert KEY[:7] not in told
    assert "in-the-url" not in told


async def test_a_redirect_is_not_followed(remote, keyed):
    elsewhere, other = await remote("vllm")
    heard = len(other.headers)
    target = RedirectResponse(f"http://{elsewhere.info.device}/v1/chat/completions")
    model, _ = await remote("vllm", target, entry=keyed)
    with pytest.raises(ModelError, match="redirects"):
        await fill(model)
    assert len(other.headers) == heard


async def test_passing_failures_are_retried_twice(remote):
    model, server = await remote(
        "vllm", error(429, "Busy", {"retry-after": "0.01"}), [DROP], "Hi", error(503, "Down")
    )
    assert (await fill(model)).text == "Hi"
    with pytest.raises(ModelError, match="503: Down"):
        await fill(model)
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(400, "No"), "400: No"),
        (error(429, "Come back later", {"retry-after": "3600"}), "later"),
        (["Half", DROP], "broke off"),
        (["Half", b'data: {"error": {"message": "Out of memory"}}\n\n'], "Out of memory"),
        ([{"refusal": "No."}], "declined"),
        ([b'data: {"choices": [7]}\n\n'], "not a chat completion"),
    ],
)
async def test_other_failures_are_not(remote, reply, message):
    model, server = await remote("vllm", reply)
    with pytest.raises(ModelError, match=message):
        await fill(model)
    assert len(server.requests) == 1


async def test_silence_times_out(remote, monkeypatch):
    model, server = await remote("vllm", [HANG])
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.2)
    with pytest.raises(ModelError, match="in time"):
        await fill(model)
    assert len(server.requests) <= 1
    await until(lambda: not server.streaming)


async def test_cancelling_or_a_stop_phrase_hangs_up(remote):
    model, server = await remote("vllm", ["One", ".", HANG])
    spans = []
    task = asyncio.create_task(filled(model, request_for(), spans.append))
    await until(lambda: len(spans) == 2)
    task.cancel()
    await until(lambda: task.cancelled() and not server.streaming)
    assert (await fill(model, stop=(".",))).text == "One"
    await until(lambda: not server.streaming)


async def test_the_limit_is_lowered_to_the_room_left(remote):
    model, server = await remote("vllm", context=100)
    prompt = prompt_of("u:" + " word" * 60)
    assert await model.count(prompt) == 63
    await fill(model, prompt=prompt)
    assert server.requests[0]["max_tokens"] == 37
    with pytest.raises(ContextError, match="takes 103 tokens"):
        await fill(model, prompt=prompt_of("u:" + " word" * 100))


@pytest.mark.parametrize(("context", "think"), [(8192, True), (4096, None)])
async def test_sglang_is_left_the_tokens_that_it_reserves(remote, context, think):
    model, _ = await remote("sglang", context=context, reserved=65)
    assert (await fill(model, prompt=replace(prompt_of("u:Hello"), think=think))).text == "Hello."
    # The context window drops old turns by this count, before the server would refuse them.
    assert await model.count(prompt_of("u:" + " word" * (context - 65))) > context


def from_gateway(raw, status=400):
    return error(status, "Provider returned error", code=status, metadata={"raw": raw})


@pytest.mark.parametrize(
    "reply",
    [
        from_gateway(json.dumps({"error": {"message": "No credit", "code": None}})),
        from_gateway(json.dumps([{"error": {"message": "No credit"}}])),
        from_gateway({"detail": "No credit"}),
        from_gateway("No credit"),
        [b"data: " + from_gateway('{"message": "No credit"}').body + b"\n\n"],
    ],
)
async def test_a_gateways_error_names_its_cause(remote, reply):
    model, _ = await remote("gateway", reply)
    with pytest.raises(ModelError, match=r"400: Provider returned error: No credit$"):
        await fill(model)


async def test_a_gateways_error_has_the_usual_recovery(remote):
    def reply(body):
        if "temperature" in body:
            return from_gateway(json.dumps({"error": {"message": "Not supported.", "param": "temperature"}}))
        if body["messages"][0]["role"] == "system":
            return from_gateway("Conversation roles must alternate", 502)
        return "Hi" if len(str(body)) < 900 else from_gateway("prompt is too long: 9 tokens > 8 maximum")

    model, _ = await remote("gateway", reply)
    assert (await fill(model, prompt=prompt_of("s:Be brief", "u:Hi"))).text == "Hi"
    with pytest.raises(ContextError):
        await fill(model, prompt=prompt_of("u:" + "word " * 200))


async def test_only_a_line_feed_ends_a_line_of_the_stream(remote):
    line = 'data:{"choices": [{"delta": {"content": "a\u2028b\x85c"}}]}\r\n\r\n'.encode()
    model, _ = await remote("vllm", [b": ping\n\n", line[:43], line[43:]])
    assert (await fill(model)).text == "a\u2028b\x85c"


async def test_ollama_behind_a_proxy_that_passes_only_v1(remote):
    hidden = ("/api/version", "/api/ps", "/api/generate")
    model, _ = await remote("ollama", hidden=hidden, entry={"server": "ollama"})
    assert (await fill(model)).text == "Hello."


async def test_a_server_that_finds_the_prompt_too_long(remote):
    model, _ = await remote("openai", error(400, "This model's maximum context length is 8192 tokens."))
    with pytest.raises(ContextError, match="set `context`"):
        await fill(model)


async def test_ollama_is_sent_nothing_that_it_would_silently_shorten(remote):
    model, server = await remote("ollama", context=256)
    with pytest.raises(ContextError):
        await fill(model, prompt=prompt_of("u:" + "1" * 300))
    assert server.requests == []


def counted(prompt_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 1}
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}
    return ["Yes", f"data: {json.dumps(end)}\n\ndata: [DONE]\n\n".encode()]


async def test_ollamas_count_shows_that_it_cut_the_prompt(remote):
    model, _ = await remote("ollama", counted(200), counted(512), counted(20), context=512)
    prompt = prompt_of("u:" + "qzxj " * 150, "a:Yes", "u:Hi")
    assert (await fill(model, prompt=prompt)).text == "Yes"
    for _ in range(2):
        with pytest.raises(ContextError, match="dropped a part"):
            await fill(model, prompt=prompt)


async def test_a_reply_that_ollama_ends_with_no_reason_is_a_cut(remote):
    model, server = await remote("ollama", ["ha", "ha", "ha", DROP])
    written = await fill(model)
    assert (written.text, written.ending, len(server.requests)) == ("hahaha", "cut", 1)


async def test_ollama_is_not_hung_up_on_between_its_last_token_and_its_last_chunk():
    read = []

    async def chunks():
        for name in ("token", "done"):
            read.append(name)
            yield {}

    async with aclosing(ollama.hanging_up_gently(chunks(), limit=1)) as stream:
        await anext(stream)
    assert read == ["token", "done"]


async def test_ollama_is_still_hung_up_on_at_a_stop_phrase(remote):
    model, server = await remote("ollama", ["One", ".", HANG])
    assert (await fill(model, stop=(".",))).text == "One"
    await until(lambda: not server.streaming)


def test_no_heavy_package_is_imported_before_its_use():
    code = "import sys, tuichat.models.remote, tuichat.cli.serve\n"
    code += "sys.exit(bool({'openai', 'uvicorn'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
