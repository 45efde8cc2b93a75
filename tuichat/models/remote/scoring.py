"""A distribution over options, by the best of four methods that the server allows."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase

from tuichat.decoding.prompt.roles import alternate
from tuichat.language.errors import ConstraintError
from tuichat.language.generation import Fill, Prompt, Sampling, Span, Usage
from tuichat.language.request import Request
from tuichat.language.shapes import choice
from tuichat.models.remote.completions import CompletionRequest, Endpoint
from tuichat.models.remote.connection import BadRequest
from tuichat.models.remote.fill import RemoteFill
from tuichat.models.remote.messages import ChatMessages
from tuichat.models.remote.prefill import closed, gap_of, with_instruction
from tuichat.models.remote.probes import Probes
from tuichat.models.remote.stream import CompletionResult
from tuichat.text import common_prefix

_LETTERS = ascii_uppercase[:20]  # OpenAI gives no more alternatives for a token
_ASKS = 3
_LEAST_TOLD = 0.05  # with less, the options that the server left out of its list could matter


class Scorer:
    def __init__(self, endpoint: Endpoint, probes: Probes, concurrency: int) -> None:
        self._endpoint = endpoint
        self._probes = probes
        self._slots = asyncio.Semaphore(concurrency)
        self._gives_alternatives = True

    async def score(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        prompt = alternate(replace(prompt, think=False) if self._endpoint.dialect.has_switch else prompt)
        with suppress(BadRequest):
            if scored := await self._whole_options(prompt, options) or await self._first_tokens(
                prompt, options
            ):
                return scored
        return await self._by_letter(prompt, options) or await self._by_asking(prompt, name, options)

    async def _whole_options(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        if not self._endpoint.dialect.tokenizer or not await self._probes.continues():
            return None
        tokenized = await asyncio.gather(*(self._tokenized(prompt, option) for option in options))
        paths = {option: tokens for option, (_, tokens) in zip(options, tokenized, strict=True) if tokens}
        if len({tuple(path) for path in paths.values()}) < len(options):  # a template may trim them alike
            return None
        first, *others = paths.values()  # the first leaves the prompt in the server's cache
        shared = min(min(common_prefix(first, path), len(path) - 1) for path in paths.values())
        rows = [await self._logprobs(first, shared)]
        rows += await asyncio.gather(*(self._logprobs(path, shared) for path in others))
        if any(len(row) != len(path) - shared for row, path in zip(rows, paths.values(), strict=True)):
            return None
        weights = _as_endings(dict(zip(paths, map(sum, rows), strict=True)), paths)
        written = tokenized[options.index(max(weights, key=weights.__getitem__))][0]
        usage = Usage(shared, shared + sum(map(len, rows)))
        by = f"{self._endpoint.dialect.name}'s log-probabilities"
        return _result(weights, written.as_json(), usage, by, written.notes)

    async def _tokenized(self, prompt: Prompt, option: str) -> tuple[ChatMessages, list[int] | None]:
        async def tokenize(written: ChatMessages) -> tuple[ChatMessages, list[int] | None]:
            return written, await self._endpoint.tokenizer.chat(written.messages)

        async with self._slots:
            return await self._endpoint.adapter.send(
                replace(prompt, opening=prompt.opening + option), tokenize
            )

    async def _logprobs(self, path: list[int], start: int) -> list[float]:
        """Of the tokens from `start` on. Fewer where the server leaves some out."""
        post = self._endpoint.connection.post
        async with self._slots:
            with suppress(LookupError, TypeError):
                if self._endpoint.dialect.tokenizer == "llama":
                    # It scores no prompt, but tells the unmasked probability of a token that it must write.
                    forced = "root ::= " + " ".join(f"<[{token}]>" for token in path[start:])
                    body = {"prompt": path[:start], "grammar": forced, "n_predict": len(path) - start}
                    answer = await post("/completion", {**body, "n_probs": 1, "temperature": 0})
                    steps = zip(answer["completion_probabilities"], path[start:], strict=False)
                    return [float(step["logprob"]) for step, token in steps if step["id"] == token]
                body = {"prompt": path, "echo": True, "logprobs": 1, "max_tokens": 1}
                answer = await post("completions", body)
                return list(map(float, answer["choices"][0]["logprobs"]["token_logprobs"][start : len(path)]))
        return []

    async def _first_tokens(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        """For a server that scores only its own next token, where that token tells the options apart."""
        if not (self._gives_alternatives and prompt.opening.strip() and await self._probes.continues()):
            return None
        gap = gap_of(prompt.opening)
        reply = await self._next_token(replace(prompt, opening=prompt.opening.removesuffix(gap)))
        weights, shared = dict.fromkeys(options, 0.0), 0.0
        for token, probability in _alternatives(reply):
            begun = [option for option in options if token.strip() and (gap + option).startswith(token)]
            if len(begun) == 1:
                weights[begun[0]] += probability
            elif begun:
                shared += probability
        if sum(weights.values()) < max(_LEAST_TOLD, 10 * shared):
            return None
        return _result(weights, reply.sent, reply.usage, "first-token probabilities", reply.notes)

    async def _next_token(self, prompt: Prompt) -> CompletionResult:
        extras = {"logprobs": True, "top_logprobs": len(_LETTERS)}
        closer = "" if prompt.opening else await self._probes.closer(prompt.think)
        ask = CompletionRequest(prompt, 1, extras=extras, closer=closer)
        reply = await self._endpoint.complete(ask, lambda span: span.kind != "thought")
        self._gives_alternatives = bool(reply.logprobs)
        return reply

    async def _by_letter(self, prompt: Prompt, options: Sequence[str]) -> Fill | None:
        if not self._gives_alternatives or len(options) > len(_LETTERS):
            return None
        lettered = dict(zip(_LETTERS, options, strict=False))
        question = with_instruction(
            closed(prompt),
            "Which of these comes next in your reply?",
            *(f"{letter}. {option}" for letter, option in lettered.items()),
            "Answer with its letter alone.",
        )
        try:
            reply = await self._next_token(question)
        except BadRequest:
            self._gives_alternatives = False
            return None
        weights = dict.fromkeys(options, 0.0)
        for token, probability in _alternatives(reply):
            if (option := lettered.get(token.strip())) is not None:
                weights[option] += probability
        if sum(weights.values()) < 0.5:  # the model was about to write something else
            return None
        note = "The server scores no whole options: these are the probabilities of their letters in a list"
        return _result(weights, reply.sent, reply.usage, "letter probabilities", (*reply.notes, note))

    async def _by_asking(self, prompt: Prompt, name: str, options: Sequence[str]) -> Fill:
        longest = max(len(option.encode()) for option in options)
        request = Request(prompt, name, choice(*options), Sampling(temperature=0), max_tokens=longest + 8)
        while len(request.rejected) < _ASKS:
            fill = await RemoteFill(self._endpoint, self._probes, request, lambda span: None).run()
            if fill.text in options:
                weights = {option: float(option == fill.text) for option in options}
                note = "The server gave no probabilities: the option that the model chose counts as certain"
                return _result(weights, fill.prompt, fill.usage, "a single choice", (*fill.notes, note))
            request = replace(request, rejected=(*request.rejected, fill.text))
        raise ConstraintError(
            f"{self._endpoint.connection.where} gives no probabilities, and in {_ASKS} tries it chose "
            f"none of the options of {name!r}."
        )


def _alternatives(reply: CompletionResult) -> list[tuple[str, float]]:
    """The likeliest tokens at the end of `reply`, each with its probability."""
    with suppress(LookupError, TypeError):
        return [(str(one["token"]), math.exp(one["logprob"])) for one in reply.logprobs[-1]["top_logprobs"]]
    return []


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
