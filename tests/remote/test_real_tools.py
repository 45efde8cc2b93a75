"""Granite's calls through a real llama-server and a real Ollama."""

import pytest

from tests.support.real_servers import LLAMA_SERVER, OLLAMA, llama_server, ollama
from tests.support.weights import _converted, _downloaded
from tuichat import Chat, answer, call, describe, hole, listen, result, system, tool
from tuichat.language.events import HoleEnded

pytestmark = pytest.mark.slow

# Granite's layout, for Ollama, which reads no Jinja.
TEMPLATE = """<|start_of_role|>system<|end_of_role|>{{ .System }}{{ if .Tools }}

You are a helpful assistant with access to the following tools.
<tools>{{ range .Tools }}
{{ json . }}{{ end }}
</tools>

For each tool call, return a json object with function name and arguments within <tool_call></tool_call> tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>{{ end }}<|end_of_text|>
{{ range .Messages }}{{ if eq .Role "tool" }}<|start_of_role|>user<|end_of_role|>
<tool_response>
{{ .Content }}
</tool_response><|end_of_text|>
{{ else if ne .Role "system" }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}
{{- if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|end_of_text|>
{{ end }}{{ end }}<|start_of_role|>assistant<|end_of_role|>"""


@pytest.fixture(scope="module", params=["llama-server", "ollama"])
def url(request, cache, tmp_path_factory):
    if not {"llama-server": LLAMA_SERVER, "ollama": OLLAMA}[request.param]:
        pytest.skip(f"{request.param} is not on the PATH")
    weights = _converted(_downloaded("ibm-granite/granite-4.0-350m"), "granite-350m")
    folder = tmp_path_factory.mktemp("server")
    if request.param == "ollama":
        server = ollama(folder, {"granite": (weights, TEMPLATE, 2048)})
    else:
        server = llama_server(weights, folder / "log", "-c 2048 -np 1 -t 1")
    with server as address:
        yield address


@tool(read_only=True)
def temperature(city: str) -> dict:
    """Gets the temperature in a city."""
    return {"celsius": {"Oslo": 17, "Rome": 31}[city]}


@tool(read_only=True)
def book(seats: int) -> str:
    """Books seats in the stadium."""
    return "Booked."


async def loop():
    yield system(
        f"You help the user. Call a function only if the request needs it.\n\n{describe(temperature)}"
    )
    while True:
        yield listen()
        while chosen := (yield hole("call", call(temperature, optional=True), max_tokens=80)):
            yield result(await chosen.run())
        yield answer()


async def test_two_calls_are_made_in_the_models_format_and_their_results_are_read(url, events):
    async with Chat(loop, url, temperature=0, on_event=events.append) as chat:
        reply = await chat.send("What is the temperature in Oslo and in Rome?")
        assert [one.arguments["city"] for one in chat.last.calls] == ["Oslo", "Rome"]
    assert "17" in reply and "31" in reply
    assert [one.format for one in events.of(HoleEnded)] == ["server", "server", "server", ""]


@pytest.mark.parametrize(("message", "seats"), [("Book 12 seats.", 12), ("Hi", None)])
async def test_a_required_call_is_made_even_if_the_model_would_talk(url, message, seats):
    async def bot():
        yield listen()
        yield hole("call", call(book), max_tokens=80)

    async with Chat(bot, url, temperature=0) as chat:
        await chat.send(message)
        assert chat.last.holes["call"].name == "book"
        assert seats in (None, chat.last.holes["call"].arguments["seats"])
