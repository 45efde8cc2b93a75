"""Stand-ins for model servers, on loopback, written from their docs."""

import asyncio
import json
import math
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import jsonschema
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tuichat.language.shapes import grammar
from tuichat.models.remote.probes import PROBE_TEXT
from tuichat.serve.server import bind, serve_on, url_of
from tuichat.text import common_prefix

KINDS = ("llama-server", "vllm", "sglang", "ollama", "openai", "careless")
OWNERS = {"llama-server": "llamacpp", "vllm": "vllm", "sglang": "sglang", "ollama": "library"}
OPENAI_FIELDS = {
    "model", "messages", "stream", "stream_options", "temperature", "top_p", "seed", "max_completion_tokens",
    "response_format", "logprobs", "top_logprobs", "reasoning_effort", "tools", "tool_choice",
    "parallel_tool_calls",
}  # fmt: skip
STRICT_KEYWORDS = {
    "type", "enum", "anyOf", "$ref", "$defs", "description", "properties", "required", "additionalProperties",
    "items", "minItems", "maxItems", "pattern", "format", "multipleOf", "minimum", "maximum",
    "exclusiveMinimum", "exclusiveMaximum",
}  # fmt: skip
TOKEN = re.compile(r"<\|\w+\|>|<odd_control>|</?think>| ?[^\W\d]+|.", re.DOTALL)
HANG, DROP = object(), object()
PICTURE_TOKENS = 700


def calling(*calls):
    """The deltas of calls, each a name and its arguments, as OpenAI streams them."""
    for index, (name, arguments) in enumerate(calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield {"tool_calls": [{"index": index, "id": f"id{index}", "function": {"name": name}}]}
        yield from (
            {"tool_calls": [{"index": index, "function": {"arguments": one}}]} for one in TOKEN.findall(text)
        )


def _text_of(content):
    return content if isinstance(content, str) else "".join(one.get("text", "<|picture|>") for one in content)


@asynccontextmanager
async def listening(app):
    """Serves `app`, and gives its URL."""
    with bind("127.0.0.1", 0) as listener:
        task = asyncio.create_task(serve_on(listener, app))
        await asyncio.sleep(0)
        try:
            yield url_of(listener)
        finally:
            task.cancel()
            await asyncio.wait([task])


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def error(status, message, headers=None, **fields):
    return JSONResponse({"error": {"message": message, **fields}}, status, headers)


@dataclass
class Either:
    """Texts that the model would like to write, in order. It gets the first that the constraint allows."""

    texts: tuple

    def __init__(self, *texts):
        self.texts = texts


@dataclass
class StandIn:
    """`replies` are used in turn, the last for good. Each is a text, an `Either`, a `Response`, a function
    of the body that gives one, or a list of pieces: texts, deltas, raw bytes, events to wait for, `HANG` or
    `DROP`. An empty delta is a token of a hidden thought.

    The "careless" kind calls itself vLLM, and ignores constraints and open messages. A "gateway" tells
    nothing about itself. "ollama" is one behind a proxy that hides its own chat API.
    """

    kind: str
    replies: list = field(default_factory=lambda: ["Hello."])
    key: str | None = None
    context: int = 4096
    template: str = "any"  # "strict" refuses system text, and "lossy" drops any after the first
    continues: bool = True
    has_parser: bool = True  # of calls. Without one, vLLM refuses "auto", and the others give calls as text
    sees: bool | None = None  # None if it does not tell
    cue: str = ""  # with which the template begins a reply
    greeting: str = "Hello!"
    forbidden: tuple = ()  # paths that the key is not for
    unsupported: tuple = ()  # parameters, which it refuses as a reasoning model does
    reserved: int = 0  # tokens of the context that it keeps for itself
    hidden: tuple = ()  # paths that a proxy does not pass on
    masks_logprobs: bool = False  # it tells a token's probability among those that were allowed
    probabilities: dict = field(default_factory=dict)  # of tokens, wherever they stand
    requests: list = field(default_factory=list)  # of holes
    probes: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    streaming: int = 0
    tokens: list = field(default_factory=list)
    cached: list = field(default_factory=list)  # the tokens of each prompt that was scored
    tokens_read: int = 0  # of those, not from the cache

    def app(self):
        return Starlette(routes=[Route("/{path:path}", self._handle, methods=["GET", "POST"])])

    async def _handle(self, request):
        self.headers.append(dict(request.headers))
        is_wrong = self.key and request.headers.get("authorization") != f"Bearer {self.key}"
        if is_wrong or request.url.path in self.forbidden:
            return error(401, f"Incorrect API key provided: {request.headers.get('authorization', '')[:-3]}")
        body = await request.json() if request.method == "POST" else {}
        routes = {"/v1/models": self._models, "/v1/chat/completions": self._chat}
        if self.kind in ("vllm", "sglang"):
            routes |= {"/tokenize": self._tokenize, "/v1/completions": self._complete}
            told = {
                "/generate": self._generate,
                "/model_info": lambda _: {"has_image_understanding": self.sees},
            }
            routes |= told if self.kind == "sglang" else {}
        elif self.kind == "llama-server":
            settings = {"default_generation_settings": {"n_ctx": self.context}, "total_slots": 3}
            routes |= {"/props": lambda _: settings | {"modalities": {"vision": self.sees}}}
        elif self.kind == "ollama":
            loaded = {"models": [{"name": "model:latest", "context_length": self.context}]}
            routes |= {"/api/version": lambda _: {"version": "0.12"}, "/api/ps": lambda _: loaded}
            routes |= {"/api/generate": lambda _: {"done": True}}
        routes = {path: route for path, route in routes.items() if path not in self.hidden}
        answer = routes.get(request.url.path, lambda _: Response("Not Found", 404))(body)
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    def _models(self, _):
        if self.kind == "openai":
            return {"data": [{"id": "model", "owned_by": "system"}, {"id": "older", "owned_by": "openai"}]}
        if self.kind == "gateway":
            return {"data": [{"id": "model", "owned_by": "openai"}]}
        size = {"max_model_len": self.context} if self.kind in ("vllm", "sglang", "careless") else {}
        return {"data": [{"id": "model", "owned_by": OWNERS.get(self.kind, "vllm"), **size}]}

    def rendered(self, body):
        messages = body["messages"]
        if self.template == "lossy":
            messages = [messages[0], *(one for one in messages[1:] if one["role"] != "system")]
        text = "".join(f"<|{one['role']}|>{_text_of(one['content'])}<|end|>" for one in messages)
        text = json.dumps(body["tools"]) + text if "tools" in body else text
        return text.removesuffix("<|end|>") if self._is_open(body) else text + "<|assistant|>" + self.cue

    def _size(self, body):
        return len(TOKEN.findall(self.rendered(body))) + PICTURE_TOKENS * self.rendered(body).count(
            "<|picture|>"
        )

    def _is_open(self, body):
        asked = {
            "vllm": body.get("continue_final_message") and body.get("add_generation_prompt") is False,
            "sglang": body.get("continue_final_message"),
            "llama-server": True,
            "ollama": True,
        }
        return body["messages"][-1]["role"] == "assistant" and self.continues and asked.get(self.kind)

    def _ids(self, text):
        pieces = TOKEN.findall(text)
        self.tokens += [piece for piece in dict.fromkeys(pieces) if piece not in self.tokens]
        return [self.tokens.index(piece) for piece in pieces]

    def _tokenize(self, body):
        if "prompt" in body:
            return {"tokens": self._ids(body["prompt"])}
        return self._template_error(body) or {"tokens": self._ids(self.rendered(body))}

    def _read(self, prompt, scored_from):
        """The logprob of each token. Only those before `scored_from` can come from the prefix cache."""
        found = max((common_prefix(prompt, earlier) for earlier in self.cached), default=0)
        self.tokens_read += len(prompt) - min(found, scored_from)
        self.cached.append(prompt)
        return [math.log(self.probabilities.get(self.tokens[token], 1)) for token in prompt]

    def _complete(self, body):
        prompt = body["prompt"]
        if body.get("echo"):
            return {"choices": [{"logprobs": {"token_logprobs": [None, *self._read(prompt, 0)[1:], -9.0]}}]}
        (token,) = body["allowed_token_ids"]
        logprob = self._read([*prompt, token], len(prompt) - 1)[-1] * (not self.masks_logprobs)
        name = f"token_id:{token}" if body.get("return_tokens_as_token_ids") else self.tokens[token]
        return {"choices": [{"logprobs": {"tokens": [name], "token_logprobs": [logprob]}}]}

    def _generate(self, body):
        prompt, start = body["input_ids"], body["logprob_start_len"]
        rows = zip([None, *self._read(prompt, start)[start + 1 :]], prompt[start:], strict=True)
        return {"meta_info": {"input_token_logprobs": [[logprob, token, None] for logprob, token in rows]}}

    def _template_error(self, body):
        roles = [message["role"] for message in body["messages"]]
        if self.template == "strict" and roles != [("user", "assistant")[n % 2] for n in range(len(roles))]:
            return error(400, "Conversation roles must alternate user/assistant/user/assistant/...")
        return None

    def _refusal(self, body):
        for name in set(body) & set(self.unsupported):
            return error(
                400, f"Unsupported parameter: '{name}' is not supported with this model.", param=name
            )
        if self.kind == "vllm" and body.get("tool_choice") == "auto" and not self.has_parser:
            return error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser')
        if self.kind == "openai":
            if not all(
                re.fullmatch(r"[\w-]{1,64}", one["function"]["name"]) for one in body.get("tools", ())
            ):
                return error(400, "Invalid 'tools[0].function.name': string does not match pattern.")
            for name in set(body) - OPENAI_FIELDS:
                return error(400, f"Unknown parameter: '{name}'.", param=name)
            schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
            if schema and not (schema.get("type") == "object" and is_strict(schema)):
                return error(400, "Invalid schema for response_format 'value'.", param="response_format")
        elif self._size(body) + body.get("max_tokens", 0) + self.reserved > self.context:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        return self._template_error(body)

    def _allows(self, body, text):
        given = {
            "llama-server": {"grammar": body.get("grammar")},
            "vllm": body.get("structured_outputs", {}),
            "sglang": {"grammar": body.get("ebnf")},
        }.get(self.kind, {})
        if given.get("grammar"):
            return grammar(given["grammar"]).accepts(text)
        if "response_format" in body and self.kind != "careless":
            with suppress(ValueError, jsonschema.ValidationError):
                jsonschema.validate(json.loads(text), body["response_format"]["json_schema"]["schema"])
                return True
            return False
        return True

    def _chat(self, body):
        if not body["messages"]:
            return error(400, "'messages' is too short")
        first = _text_of(body["messages"][0]["content"])
        is_probe = first == "Say hello." or first.startswith(("Repeat this: ", "Call the function "))
        (self.probes if is_probe else self.requests).append(body)
        if refusal := self._refusal(body):
            return refusal
        if first == "Say hello.":
            reply = Either(self.greeting, PROBE_TEXT, json.dumps({"value": PROBE_TEXT}))
        elif is_probe and "tools" in body:
            reply = (
                [*calling((PROBE_TEXT, {}))] if self.has_parser else f'<tool_call>{{"name": "{PROBE_TEXT}"}}'
            )
        elif is_probe:
            reply = " lazy dog." if self._is_open(body) else first.removeprefix("Repeat this: ")
        else:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            reply = reply(body) if callable(reply) and not isinstance(reply, Response) else reply
        if isinstance(reply, Response):
            return reply
        if not isinstance(reply, list):
            texts = reply.texts if isinstance(reply, Either) else [reply]
            allowed = next((text for text in texts if self._allows(body, text)), None)
            if allowed is None:
                return Response("The test's replies do not fit the constraint", 401)
            reply = TOKEN.findall(allowed)
        return StreamingResponse(self._events(body, reply), media_type="text/event-stream")

    async def _events(self, body, pieces):
        def event(delta, finish=None, **more):
            return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish, **more}]})}\n\n"

        limit = body.get("max_tokens") or body.get("max_completion_tokens") or len(pieces)
        letters = [{"token": token, "logprob": math.log(p)} for token, p in self.probabilities.items()]

        def logprobs(piece):
            own = {"logprob": math.log(self.probabilities.get(str(piece), 1)), "top_logprobs": letters}
            return {"content": [{"token": str(piece), **own}]} if body.get("logprobs") and letters else None

        self.streaming += 1
        try:
            yield event({"role": "assistant", "content": ""})
            for piece in pieces[:limit]:
                if piece is DROP:
                    return
                if piece is HANG or isinstance(piece, asyncio.Event):
                    await (asyncio.Event() if piece is HANG else piece).wait()
                elif isinstance(piece, bytes):
                    yield piece
                else:
                    delta = piece if isinstance(piece, dict) else {"content": piece}
                    yield event(delta, logprobs=logprobs(piece))
            yield event({}, "length" if len(pieces) >= limit else "stop")
            if body.get("stream_options", {}).get("include_usage"):
                usage = {"prompt_tokens": self._size(body), "completion_tokens": len(pieces[:limit])}
                usage["completion_tokens_details"] = {"reasoning_tokens": pieces[:limit].count({})}
                yield f"data: {json.dumps({'choices': [], 'usage': usage})}\n\n"
            yield "data: [DONE]\n\n"
        finally:
            self.streaming -= 1


def is_strict(schema):
    """Does OpenAI's strict mode take it?"""
    properties = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and schema.get("required") == list(properties)
    inner = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    return (
        set(schema) <= STRICT_KEYWORDS
        and bool({"type", "anyOf", "$ref"} & set(schema))
        and (is_closed or "object" not in schema.get("type", ""))
        and ("array" not in schema.get("type", "") or is_strict(schema.get("items", {})))
        and all(map(is_strict, inner))
    )
