"""A distribution over options, by the best method that the server allows."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from string import ascii_uppercase

from tuichat.decoding.prompt.roles import alternate
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Fill, Prompt, Sampling, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import choice
from tuichat.models.remote.body import CompletionRequest
from tuichat.models.remote.completions import Endpoint
from tuichat.models.remote.connection import BadRequest, Connection
from tuichat.models.remote.constraints import gap_of
from tuichat.models.remote.dialects import LLAMA_SERVER, SGLANG, VLLM, Dialect
from tuichat.models.remote.fill import RemoteFill
from tuichat.models.remote.messages import ChatMessages
from tuichat.models.remote.prefill import closed, with_instruction
from tuichat.models.remote.probes import Probes
from tuichat.text import common_prefix

_LETTERS = ascii_uppercase[:20]  # OpenAI gives no more alternatives for a token
_SAMPLES = 10


class Scorer:
    def __init__(self, endpoint: Endpoint, probes: Probes) -> None:
        self._endpoint = endpoint
        self._probes = probes
        self._slots = asyncio.Semaphore(endpoint.dialect.concurrency)
        self._gives_alternatives = True

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        prompt = replace(prompt, think=False) if self._endpoint.dialect.has_switch else prompt
        native, plain = await self._probes.with_tools(prompt), replace(prompt, tools=())
        # Not every server gives logprobs for a chat with tools, so only whole tokens are scored with them.
        methods = [
            (self._whole_options, plain if prompt.images else native),
            (self._first_tokens, plain),
            (self._letters, plain),
        ]
        for method, asked in methods:
            with suppress(BadRequest):
                if scored := await method(alternate(asked), options):
                    return scored
        return await self._samples(prompt, name, options)

    async def _whole_options(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        endpoint = self._endpoint
        if not endpoint.dialect.tokenizer or not await self._probes.continues():
            return None
        if prompt.images and endpoint.dialect.name != LLAMA_SERVER.name:
            return None

        async def tokenize(written: ChatMessages) -> tuple[ChatMessages, list[int] | None]:
            async with self._slots:
                return written, await endpoint.tokenizer.chat(written.messages, tools=written.tools)

        async def read(path: list[int]) -> list[float]:
            async with self._slots:
                if prompt.images:  # tokens cannot stand for them
                    return await _logprobs_in_chat(endpoint, begun, path[shared:])
                return await _logprobs_of(endpoint.connection, endpoint.dialect, path, shared)

        prompts = (replace(prompt, opening=prompt.opening + option) for option in options)
        tokenized = await asyncio.gather(*(endpoint.adapter.send(one, tokenize) for one in prompts))
        paths = {option: tokens for option, (_, tokens) in zip(options, tokenized, strict=True) if tokens}
        if len({tuple(path) for path in paths.values()}) < len(options):  # a template may trim them alike
            return None
        first, *others = paths.values()  # the first leaves the prompt in the server's cache
        shared = min(min(common_prefix(first, path), len(path) - 1) for path in paths.values())
        if prompt.images:
            begun = replace(prompt, opening=prompt.opening.removesuffix(gap_of(prompt.opening)))
            start = (await endpoint.adapter.send(begun, tokenize))[1] or []
            if not 0 < len(start) <= shared or first[: len(start)] != start:
                return None
            shared = len(start)
        rows = [await read(first), *await asyncio.gather(*map(read, others))]
        weights = _as_endings(dict(zip(paths, map(sum, rows), strict=True)), paths)
        written = tokenized[options.index(max(weights, key=weights.__getitem__))][0]
        usage = Usage(shared, shared + sum(map(len, rows)))
        by = f"{endpoint.dialect.name}'s log-probabilities"
        return _result(weights, written.as_json(), usage, by, written.notes)

    async def _first_tokens(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        if not (self._gives_alternatives and prompt.opening.strip() and await self._probes.continues()):
            return None
        gap = gap_of(prompt.opening)
        prompt = replace(prompt, opening=prompt.opening.removesuffix(gap))
        starts = {gap + option: option for option in options}
        return await self._next_token(prompt, starts, 0.05, "first-token probabilities")

    async def _letters(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        if not self._gives_alternatives or len(options) > len(_LETTERS):
            return None
        lettered = dict(zip(_LETTERS, options, strict=False))
        question = with_instruction(
            closed(prompt),
            "Which of these comes next in your reply?",
            *(f"{letter}. {option}" for letter, option in lettered.items()),
            "Answer with its letter alone.",
        )
        note = "The server scores no whole options: these are the probabilities of their letters in a list"
        return await self._next_token(question, lettered, 0.5, "letter probabilities", note)

    async def _next_token(
        self, prompt: Prompt, labels: Mapping[str, str], least: float, by: str, *notes: str
    ) -> Fill | None:
        """From the likeliest next tokens, each of which counts for the option whose label it begins.

        None if those come to less than `least`, or do not tell the options apart.
        """
        closer = "" if prompt.opening else await self._probes.closer(prompt.think)
        ask = CompletionRequest(prompt, 1, logprobs=len(_LETTERS), closer=closer)
        reply = await self._endpoint.complete(ask, lambda span: span.kind != "thought")
        listed: list[tuple[str, float]] = []
        with suppress(LookupError, TypeError):
            listed = [(one["token"], math.exp(one["logprob"])) for one in reply.logprobs[-1]["top_logprobs"]]
        self._gives_alternatives = bool(listed)
        weights, shared = dict.fromkeys(labels.values(), 0.0), 0.0
        for token, probability in listed:
            start = token if prompt.opening else token.strip()
            begun = [option for label, option in labels.items() if token.strip() and label.startswith(start)]
            if len(begun) == 1:
                weights[begun[0]] += probability
            elif begun:
                shared += probability
        if sum(weights.values()) < max(least, 10 * shared):
            return None
        # An option that the list leaves out is not impossible: it gets its part of what the list leaves over.
        unlisted = [option for option, weight in weights.items() if not weight]
        odds = [probability for _, probability in listed]
        weights |= {option: min(*odds, max(0, 1 - sum(odds)) / len(unlisted)) for option in unlisted}
        return _result(weights, reply.sent, reply.usage, by, (*reply.notes, *notes))

    async def _samples(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        longest = max(len(option.encode()) for option in options)
        request = Request(prompt, name, choice(*options), Sampling(temperature=1), max_tokens=longest + 8)

        async def sample() -> Fill:
            async with self._slots:
                return await RemoteFill(self._endpoint, self._probes, request, lambda span: None).run()

        fills = [await sample(), *await asyncio.gather(*(sample() for _ in range(_SAMPLES - 1)))]
        counts = Counter(fill.text for fill in fills if fill.text in options and not fill.misfit)
        if not counts:
            raise ConstraintError(
                f"{self._endpoint.connection.where} gives no probabilities, and in {_SAMPLES} samples it "
                f"chose none of the options of {name!r}."
            )
        # So few samples prove no certainty, so one more is shared out evenly.
        weights = {option: counts[option] + 1 / len(options) for option in options}
        usage = reduce(Usage.then, (fill.usage for fill in fills))
        note = f"The server gave no probabilities: these are estimated from {counts.total()} samples"
        return _result(weights, fills[0].prompt, usage, "shares of samples", (*fills[0].notes, note))


def _as_endings(totals: Mapping[str, float], paths: Mapping[str, list[int]]) -> dict[str, float]:
    """An option that begins another is scored as ending there: "1" gets none of the probability of "10"."""
    best = max(totals.values())
    weights: dict[str, float] = {}
    longer = {tuple(path): 0.0 for path in paths.values()}  # the weight of the options that each begins
    for option in sorted(paths, key=lambda option: -len(paths[option])):
        path = tuple(paths[option])
        weights[option] = max(0.0, math.exp(totals[option] - best) - longer[path])
        for start in longer.keys() & (path[:length] for length in range(len(path))):
            longer[start] += weights[option]
    return {option: weights[option] for option in paths}


def _result(weights: Mapping[str, float], sent: str, usage: Usage, by: str, notes: tuple[str, ...]) -> Fill:
    whole, best = sum(weights.values()), max(weights, key=weights.__getitem__)
    probabilities = {option: weight / whole for option, weight in weights.items()}
    return Fill(
        best, "scored", sent, usage, by, (Span(best, "forced"),), notes=notes, probabilities=probabilities
    )


# How likely a server's model finds given tokens, without its reading the prompt again each time.


async def _logprobs_of(connection: Connection, dialect: Dialect, path: list[int], start: int) -> list[float]:
    """Of the tokens of `path` from `start` on. Raises `BadRequest` if the server does not give them all."""
    for method in _METHODS[dialect.name]:
        with suppress(BadRequest, LookupError, TypeError):
            if len(found := await method(connection, path, start)) == len(path) - start:
                return list(map(float, found))
    raise BadRequest(f"{connection.where} gave no log-probabilities.")


def _forcing(tokens: list[int]) -> str:
    return "root ::= " + " ".join(f"<[{token}]>" for token in tokens)


async def _logprobs_in_chat(endpoint: Endpoint, prompt: Prompt, tokens: list[int]) -> list[float]:
    """As `_under_grammar`, for the tokens that follow a prompt with pictures."""
    ask = CompletionRequest(
        prompt, len(tokens), {"temperature": 0}, {"grammar": _forcing(tokens)}, logprobs=1
    )
    steps = (await endpoint.complete(ask)).logprobs
    if [step.get("id") for step in steps] != tokens:
        raise BadRequest(f"{endpoint.connection.where} gave no log-probabilities.")
    return [float(step["logprob"]) for step in steps]


async def _under_grammar(connection: Connection, path: list[int], start: int) -> list[float]:
    """llama-server scores no prompt, but tells the unmasked probability of a token that it must write."""
    body = {"prompt": path[:start], "grammar": _forcing(path[start:]), "n_predict": len(path) - start}
    answer = await connection.post("/completion", {**body, "n_probs": 1, "temperature": 0})
    steps = zip(answer["completion_probabilities"], path[start:], strict=False)
    return [step["logprob"] for step, token in steps if step["id"] == token]


async def _token_by_token(connection: Connection, path: list[int], start: int) -> list[float]:
    """vLLM does the same for one allowed token. Set to tell masked probabilities, it gives only zeros."""
    found, fixed = [], {"max_tokens": 1, "logprobs": 1, "return_tokens_as_token_ids": True}
    for index, token in enumerate(path[start:], start):
        body = {"prompt": path[:index], "allowed_token_ids": [token], **fixed}
        written = (await connection.post("completions", body))["choices"][0]["logprobs"]
        found.append(written["token_logprobs"][written["tokens"].index(f"token_id:{token}")])
    return found if any(found) else []


async def _prompts_end(connection: Connection, path: list[int], start: int) -> list[float]:
    """SGLang's own API scores a prompt after a given token, and takes what precedes that from its cache."""
    body = {"input_ids": path, "return_logprob": True, "logprob_start_len": start - 1}
    answer = await connection.post("/generate", {**body, "sampling_params": {"max_new_tokens": 0}})
    return [step[0] for step in answer["meta_info"]["input_token_logprobs"][start - len(path) :]]


async def _echoed(connection: Connection, path: list[int], start: int) -> list[float]:
    """The last resort, since `echo` bypasses the prefix cache."""
    body = {"prompt": path, "echo": True, "logprobs": 1, "max_tokens": 1}
    answer = await connection.post("completions", body)
    return list(answer["choices"][0]["logprobs"]["token_logprobs"][start : len(path)])


_METHODS = {
    LLAMA_SERVER.name: [_under_grammar],
    VLLM.name: [_token_by_token, _echoed],
    SGLANG.name: [_prompts_end, _echoed],
}
