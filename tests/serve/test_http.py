"""The endpoint, as the official client and plain HTTP see it."""

import asyncio
import json
import os
import re
import signal
import socket
import sys
from pathlib import Path

import httpx2
import openai
import pytest
from click.testing import CliRunner

from tests.support.servers import until
from tuichat import answer, choice, hole, listen, result, say, system, tool
from tuichat.cli.main import tuichat
from tuichat.serve import app
from tuichat.testing import ScriptedModel

HELLO = {"messages": [{"role": "user", "content": "Hi"}]}


async def echo():
    while True:
        yield say((yield listen()))


async def raw(bot, method="POST", path="chat/completions", headers=None, **content):
    async with httpx2.AsyncClient(trust_env=False) as client:
        headers = {"authorization": f"Bearer {bot.client.api_key}"} if headers is None else headers
        return await client.request(method, f"{bot.client.base_url}{path}", headers=headers, **content)


async def test_a_request_cannot_attach_a_file(served):
    assert await (await served(echo)).reply(f"@{__file__}") == f"@{__file__}"


async def test_a_completion(served):
    bot = await served("chat", {"answer": "Hello there 🦉"})
    done = await bot.create("Hi")
    assert (done.model, done.choices[0].finish_reason) == ("chat", "stop")
    assert done.choices[0].message.content == "Hello there 🦉"
    assert done.usage.total_tokens == done.usage.prompt_tokens + done.usage.completion_tokens
    assert done.usage.prompt_tokens > done.usage.completion_tokens > 2
    type(done).model_validate(done.to_dict(), strict=True)


@pytest.mark.parametrize("include_usage", [False, True])
async def test_a_stream(served, include_usage):
    bot = await served("chat", {"answer": "One two three"})
    stream = await bot.create(
        "Hi", stream=True, max_tokens=2, stream_options={"include_usage": include_usage}
    )
    chunks = [chunk async for chunk in stream]
    choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
    assert [one.delta.content for one in choices] == ["", "One", " two", None]
    assert (choices[0].delta.role, choices[-1].finish_reason) == ("assistant", "length")
    assert [chunk.usage.completion_tokens for chunk in chunks if chunk.usage] == [2] * include_usage
    assert len({chunk.id for chunk in chunks}) == 1


async def test_an_empty_reply_streams_too(served):
    response = await raw(
        await served(echo), json={"messages": [{"role": "user", "content": ""}], "stream": True}
    )
    assert response.text.endswith('"finish_reason": "stop"}]}\n\ndata: [DONE]\n\n')


async def test_models(served):
    bot = await served("chat")
    assert [model.id async for model in bot.client.models.list()] == ["chat"]
    assert (await bot.client.models.retrieve("chat")).id == "chat"
    with pytest.raises(openai.NotFoundError):
        await bot.client.models.retrieve("other")
    assert (await raw(bot, path="embeddings")).json()["error"]["code"] == "unknown_url"


async def test_a_request_sets_defaults_within_the_bots_and_the_operators(served):
    async def careful():
        yield listen()
        yield hole("plan", temperature=0)
        yield answer()

    bot = await served(careful, {"plan": "Go", "answer": "Gone"}, max_tokens=50, temperature=0.2)
    await bot.reply("Hi", temperature=1, seed=7, max_completion_tokens=9000, reasoning_effort="none")
    await bot.reply("Hi", seed=-1, max_tokens=-1)
    asked = bot.model.requests
    assert [(one.sampling.temperature, one.sampling.seed is None, one.max_tokens) for one in asked] == [
        (0, False, 50), (1, False, 50), (0, True, 50), (0.2, True, 50),
    ]  # fmt: skip
    await bot.reply("Hi", reasoning_effort="minimal")
    assert [one.think for one in asked[1::2]] == [False, None, "low"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("failure", ["none", "script", "tool", "constraint"])
async def test_no_hidden_text_leaves(served, failure, stream):
    @tool(read_only=True)
    def look(word: str) -> str:
        if failure == "tool":
            raise OSError(word)
        return "HIDDEN result"

    async def secretive():
        yield system("HIDDEN system")
        yield listen()
        yield say("Let me see.")
        yield result(await look((yield hole("word"))))
        if failure == "script":
            raise ValueError("HIDDEN error")
        yield answer(
            choice("HIDDEN value", "Done."), check=lambda text: failure == "none" and text == "Done."
        )

    bot = await served(secretive, {"word": "HIDDEN word", "answer": ["HIDDEN value", "Done."]})
    response = await raw(bot, json={**HELLO, "stream": stream})
    assert "HIDDEN" not in response.text + str(response.headers)
    assert response.status_code == (200 if stream or failure == "none" else 500)
    assert ("Done." in response.text) == ("error" not in response.text) == (failure == "none")
    assert len(bot.log) == (failure != "none")


async def test_an_error_raises_in_the_client_before_or_within_a_stream(served):
    async def failing():
        yield say((yield listen()))
        raise ValueError

    bot = await served(failing)
    with pytest.raises(openai.InternalServerError):
        await bot.create("", stream=True)
    stream = await bot.create("Hi", stream=True)
    with pytest.raises(openai.APIError, match="The bot failed"):
        _ = [chunk async for chunk in stream]
    bot.client.max_retries = 2
    with pytest.raises(openai.InternalServerError):
        await bot.create("Hi")
    assert len(bot.log) == 3


async def test_a_message_longer_than_the_context(served):
    bot = await served("chat", ScriptedModel({"answer": "Yes"}, context=256))
    with pytest.raises(openai.BadRequestError) as caught:
        await bot.reply("x" * 300)
    assert caught.value.code == "context_length_exceeded"


async def test_the_log_tells_when_text_leaves_the_context(served):
    bot = await served("chat", ScriptedModel({"answer": "Yes"}, context=1024))
    await bot.talk("Short", "And?")
    assert bot.log == []
    await bot.talk("x" * 500, "y" * 500, "And?")
    assert "context" in bot.log[0]


@pytest.mark.parametrize(
    "header", [None, b"Bearer ", b"Bearer the-ke", b"the-key", b"Basic the-key", b"Bearer \xe9"]
)
async def test_the_key_is_required(served, header):
    bot = await served(echo)
    headers = {"authorization": header.strip()} if header else {}
    for response in (await raw(bot, headers=headers, json=HELLO), await raw(bot, "GET", "models", headers)):
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")


async def test_a_web_page_may_ask_without_the_key_whether_it_may_call(served):
    asked = {"origin": "http://localhost:3000", "access-control-request-method": "POST"}
    response = await raw(
        await served(echo), "OPTIONS", headers=asked | {"access-control-request-headers": "authorization"}
    )
    assert response.status_code == 200


async def test_bad_bodies_are_named(served):
    bot = await served(echo)
    sound = {"type": "input_audio", "input_audio": {}}
    bodies = {
        b"{": "JSON object",
        b"[" * 100_000: "JSON object",
        b"\xff": "UTF-8",
        b"{}": "messages: Field required",
        b'{"messages": [], "temperature": NaN}': "temperature",
        b'{"messages": [], "reasoning_effort": "lots"}': "reasoning_effort: send one of none",
        b'{"messages": [], "n": 2}': "n: Input should be 1",
        b'{"messages": [{"role": "wizard"}]}': "messages.0.role",
        b'{"messages": [{"role": "user", "content": 7}]}': "should be text",
        b'{"messages": [{"role": "assistant", "content": "So"}]}': "last message",
        json.dumps({"messages": [{"role": "user", "content": [sound]}]}).encode(): "only text",
    }
    for body, cause in bodies.items():
        response = await raw(bot, content=body)
        assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
        assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("field", "refused", "taken"),
    [
        ("response_format", {"type": "json_object"}, {"type": "text"}),
        ("tool_choice", "required", "auto"),
        ("tool_choice", {"type": "function", "function": {"name": "f"}}, "none"),
        ("function_call", {"name": "f"}, "auto"),
        ("logprobs", True, False),
        ("modalities", ["text", "audio"], ["text"]),
        ("stop", ["x"] * 65, []),
    ],
)
async def test_a_form_of_reply_that_cannot_be_given_is_refused_by_name(served, field, refused, taken):
    bot = await served(echo)
    with pytest.raises(openai.BadRequestError, match=field) as caught:
        await bot.reply("Hi", **{field: refused})
    assert (caught.value.param, await bot.reply("Hi", **{field: taken})) == (field, "Hi")


@pytest.mark.parametrize(
    ("stop", "reply"),
    [("o thr", "One tw"), (["four", "", "two"], "One "), ("four!", "One two three four"), ("One", "")],
)
async def test_a_stop_phrase_ends_the_reply_and_the_conversation_goes_on(served, stop, reply):
    async def counting():
        yield listen()
        yield answer()
        yield listen()
        yield say("Second turn")

    bot = await served(counting, {"answer": "One two three four"})
    stream = await bot.create("Hi", stream=True, stop=stop)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == reply
    assert await bot.reply("Hi", stop=stop) == reply
    assert await bot.reply("Hi", reply, "More") == "Second turn"


async def test_a_hidden_cut_goes_to_the_log_and_not_into_the_finish_reason(served):
    async def planning():
        yield listen()
        yield hole("plan")
        yield say("Done.")

    bot = await served(planning, {"plan": "One two three"})
    assert (await bot.create("Hi", max_tokens=2)).choices[0].finish_reason == "stop"
    assert ["plan" in line and "cut" in line for line in bot.log] == [True]


async def test_a_front_ends_own_tasks_do_not_reach_the_bot(served):
    task = "### Task:\nName this chat.\n### Chat History:\n<chat_history>\nUSER: Hi\n</chat_history>"
    bot = await served(echo)
    assert await bot.reply(task) == "{}"
    assert await bot.reply("### Task: my own") == "### Task: my own"
    stream = await bot.create(task, stream=True)
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in stream]) == task


async def test_text_stays_text(served):
    body = '\ufeff{"user": "\\ud83d", "stream": true, '
    body += '"messages": [{"role": "user", "content": "é\\n\\ndata: x\\ud83d"}]}'
    response = await raw(await served(echo), content=body.encode())
    assert json.loads(response.text.split("\n\n")[1][6:])["choices"][0]["delta"] == {
        "content": "é\n\ndata: x?"
    }


async def test_a_large_body_is_refused(served):
    async def unannounced():
        yield b" " * (app.MAX_BODY + 1)

    bot = await served(echo)
    for body in (
        {"content": b" " * (app.MAX_BODY + 1)},
        {"content": unannounced()},
        {"content": b" " * 4_000_001},
        {"json": {"messages": [{"role": "user", "content": [{"type": "image_url"}] * 201}]}},
        {"json": {"messages": [{}] * 10_001}},
    ):
        assert (await raw(bot, **body)).status_code == 413


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_stops_its_turn(served, stream):
    states = []

    async def slow():
        yield listen()
        yield say("Wait")
        states.append("running")
        try:
            await asyncio.Event().wait()
        finally:
            states.append("stopped")

    bot = await served(slow, queue=0)
    for number in range(1, 7):  # more than there are places, so each must have been freed
        request = asyncio.create_task(raw(bot, json={**HELLO, "stream": stream}))
        await until(lambda: states[-1:] == ["running"])
        request.cancel()
        await until(lambda number=number: len(states) == 2 * number)


async def test_fifty_clients_each_get_their_own_replies_or_a_429(served):
    gate, refused = asyncio.Event(), []

    async def naming():
        name = yield listen()
        await gate.wait()
        yield say("Hello")
        yield listen()
        yield answer()
        yield say(name)

    async def client(name):
        try:
            first = await bot.reply(name)
        except openai.RateLimitError:
            return refused.append(name)
        stream = await bot.create(name, first, "Who am I?", stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    bot = await served(naming, {"answer": "You are"})
    names = [f"client {number}" for number in range(50)]
    clients = asyncio.gather(*map(client, names))
    await until(lambda: len(refused) == 50 - 40)  # 8 run, as many as the model batches, and 32 wait
    gate.set()
    assert await clients == [None if name in refused else f"You are\n{name}" for name in names]


@pytest.mark.parametrize("given_key", ["", "from-the-environment"])
async def test_the_command(given_key, home):
    main = Path(__file__).parents[1] / "cli" / "scripted_main.py"
    script = json.dumps({"answer": ["Hello", "la " * 900], "delay": 0.05})
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, main, "serve", "chat", "--port", "0", "-m", script),
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, "TUICHAT_API_KEY": given_key},
    )
    try:
        told = b"".join([await process.stderr.readline() for _ in range(3)]).decode()
        assert f"kept in {home / 'history.sqlite3'} for 30 days" in told
        url, key = re.search(r"(http://127.0.0.1:\d+/v1)\n.* (\S+)\n", told).groups()
        assert key == "TUICHAT_API_KEY" if given_key else len(key) > 32
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(base_url=url, api_key=given_key or key, http_client=http) as client:
            done = await client.chat.completions.create(model="chat", **HELLO)
            assert done.choices[0].message.content == "Hello"
            async with await client.chat.completions.create(model="chat", stream=True, **HELLO):
                process.send_signal(signal.SIGINT)
                statuses = [json.loads(line)["status"] for line in (await process.stderr.read()).splitlines()]
                assert (statuses, await process.wait()) == ([200, 499], 130)
    finally:
        if process.returncode is None:
            process.kill()


def test_what_cannot_be_served_is_refused_before_a_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for arguments, status, cause in (
            (["chat"], 1, f"Port {port} is in use"),
            (["docs"], 2, "needs a value for 'folder'"),
            (["no-such-bot"], 1, "no-such-bot"),
        ):
            done = CliRunner().invoke(tuichat, ["serve", *arguments, "--port", port, "-m", "no-such-model"])
            assert (done.exit_code, cause in done.output) == (status, True)


async def test_the_response_and_the_log_name_an_overridden_hole(served):
    async def bot():
        yield listen()
        yield answer(choice("tea", "milk"))

    bot = await served(bot, {"answer": ["tea", "juice"]})
    assert (await bot.create("a")).overridden == [] and bot.log == []
    assert (await bot.create("b")).overridden == ["answer"] and "overridden" in bot.log[0]
    assert [chunk async for chunk in await bot.create("c", stream=True)][-1].overridden == ["answer"]
