"""Asks a server how likely its model finds given tokens, without its reading the prompt again each time."""

from contextlib import suppress

from tuichat.models.remote.connection import BadRequest, Connection
from tuichat.models.remote.dialects import LLAMA_SERVER, SGLANG, VLLM, Dialect


async def logprobs_of(connection: Connection, dialect: Dialect, path: list[int], start: int) -> list[float]:
    """Of the tokens of `path` from `start` on. Raises `BadRequest` if the server does not give them all."""
    for method in _METHODS[dialect.name]:
        with suppress(BadRequest, LookupError, TypeError):
            if len(found := await method(connection, path, start)) == len(path) - start:
                return list(map(float, found))
    raise BadRequest(f"{connection.where} gave no log-probabilities.")


async def _under_grammar(connection: Connection, path: list[int], start: int) -> list[float]:
    """llama-server scores no prompt, but tells the unmasked probability of a token that it must write."""
    forced = "root ::= " + " ".join(f"<[{token}]>" for token in path[start:])
    body = {"prompt": path[:start], "grammar": forced, "n_predict": len(path) - start}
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
