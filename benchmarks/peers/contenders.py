"""The programs that tuichat is compared with. This file runs in a peer's environment, without tuichat.

It loads one contender, then answers each line of JSON on stdin with one on stdout.
"""

import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any

Job = dict[str, Any]  # the fields of `jobs.Job`
Write = Callable[[Job], tuple[str, int]]  # the text, and its count of tokens
CONTEXT = 4096


def bare_loop(path: str, threads: int) -> Write:
    """Nothing but `llama_decode` and an argmax."""
    import llama_cpp
    import numpy as np

    model = _llama(path, threads)
    render = _template(model)
    memory = llama_cpp.llama_get_memory(model.ctx)
    cached: list[int] = []

    def decode(tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (width,)).argmax())

    def write(job: Job) -> tuple[str, int]:
        prompt = model.tokenize(render(job).encode(), False, True)
        kept = len(prompt) - 1 if cached == prompt else 0
        llama_cpp.llama_memory_seq_rm(memory, 0, kept, -1)
        cached[:] = prompt
        starts = range(kept, len(prompt), model.n_batch)
        written = [decode(prompt[start : start + model.n_batch]) for start in starts][-1:]
        while written[-1] != end and len(written) < job["max_tokens"]:
            written.append(decode(written[-1:]))
        written = [token for token in written if token != end]
        return model.detokenize(written).decode(errors="replace"), len(written)

    width, end = model.n_vocab(), model.token_eos()
    return write


def bare_batch(path: str, threads: int) -> Write:
    """The same for eight rows at once. They share the cells of their common start, which stays cached."""
    import llama_cpp
    import numpy as np

    model = _llama(path, threads)
    render, options = _template(model), model.context_params
    options.n_seq_max, options.kv_unified = 8, True
    context = llama_cpp.llama_init_from_model(model.model, options)
    memory, batch = llama_cpp.llama_get_memory(context), llama_cpp.llama_batch_ext_init(context)
    cached: list[int] = []

    def decode(texts: dict[int, list[int]], starts: dict[int, int]) -> list[int]:
        llama_cpp.llama_batch_ext_clear(batch)
        for row, tokens in texts.items():
            for place in range(starts[row], len(tokens)):
                index = llama_cpp.llama_batch_ext_add_token(batch, row, tokens[place])
                llama_cpp.llama_batch_ext_set_pos(batch, index, llama_cpp.llama_pos(place))
            llama_cpp.llama_batch_ext_set_output_logits(batch, index, True)
        if llama_cpp.llama_process(context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch):
            raise RuntimeError("llama_process failed")
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (len(texts), model.n_vocab()))
        return logits.argmax(axis=1).tolist()

    def write(job: Job) -> tuple[str, int]:
        prompts = [model.tokenize(render(row).encode(), False, True) for row in _rows(job)]
        shared = _common_start(prompts)
        kept = len(_common_start([cached, shared]))
        llama_cpp.llama_memory_seq_rm(memory, -1, kept, -1)
        if kept < len(shared):
            decode({0: shared}, {0: kept})
        cached[:] = shared
        for row in range(1, len(prompts)):
            llama_cpp.llama_memory_seq_cp(memory, 0, row, -1, -1)
        texts = {row: prompt[:] for row, prompt in enumerate(prompts)}
        going, starts = dict(texts), dict.fromkeys(texts, len(shared))
        for _ in range(job["max_tokens"]):
            for row, token in zip(list(going), decode(going, starts) if going else (), strict=True):
                starts[row] = len(texts[row])
                going.pop(row) if token == model.token_eos() else texts[row].append(token)
        written = [token for row, prompt in enumerate(prompts) for token in texts[row][len(prompt) :]]
        return model.detokenize(written).decode(errors="replace"), len(written)

    return write


def llama_cpp_python(path: str, threads: int) -> Write:
    from llama_cpp import LlamaGrammar

    model = _llama(path, threads)

    def constraint(schema: dict[str, Any] | None) -> dict[str, Any]:
        match schema:
            case None:
                return {}
            case {"enum": options}:
                return {
                    "grammar": LlamaGrammar.from_string(f"root ::= {' | '.join(map(json.dumps, options))}")
                }
            case {"type": "integer"}:
                return {"grammar": LlamaGrammar.from_string('root ::= "-"? [0-9]+')}
        return {"response_format": {"type": "json_object", "schema": schema}}

    def write(job: Job) -> tuple[str, int]:
        return _joined(map(ask, _rows(job)))

    def ask(job: Job) -> tuple[str, int]:
        reply = model.create_chat_completion(
            job["messages"], temperature=0, max_tokens=job["max_tokens"], **constraint(job["schema"])
        )
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    return write


def guidance(path: str, threads: int, prompt: str = "rendered") -> Write:
    """With `prompt="roles"` it is used as its docs teach, and then reads the prompt anew for each reply."""
    import guidance as library

    options = {"n_ctx": CONTEXT, "n_threads": threads, "n_threads_batch": threads, "verbose": False}
    model = library.models.LlamaCpp(path, echo=False, enable_monitoring=False, **options)
    # Left to itself it would get other tokens than the rest: it takes any template that it does not know for
    # ChatML, and puts a BOS before every prompt.
    render = _template(model.engine.model_obj)
    if prompt == "rendered":
        model.engine.tokenizer._bos_token_id = None

    def write(job: Job) -> tuple[str, int]:
        state = model.copy()
        if prompt == "rendered":
            state._interpreter.state.prompt = render(job)
            return reply(state, job)
        for message in job["messages"]:
            with getattr(library, message["role"])():
                state += message["content"]
        with library.assistant():
            return reply(state, job)

    def reply(state: Any, job: Job) -> tuple[str, int]:
        limits = {"temperature": 0, "max_tokens": job["max_tokens"]}
        match job["schema"]:
            case None:
                state += library.gen("reply", **limits)
            case {"enum": options}:
                state += library.with_temperature(library.select(options, "reply"), 0)
            case {"type": "integer"}:
                state += library.gen("reply", regex="-?[0-9]+", **limits)
            case schema:
                state += library.json("reply", schema=schema, **limits)
        return state["reply"], len(model.engine.tokenizer.encode(state["reply"].encode()))

    return write


def transformers(path: str, threads: int, dtype: str) -> Write:
    """Like the others, it is handed the prompt's cache."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, utils

    utils.logging.disable_progress_bar()
    torch.set_num_threads(threads)
    tokenizer = AutoTokenizer.from_pretrained(path)
    model = AutoModelForCausalLM.from_pretrained(path, dtype=getattr(torch, dtype))
    caches: dict[str, Any] = {}

    def write(job: Job) -> tuple[str, int]:
        inputs = tokenizer.apply_chat_template(
            job["messages"], add_generation_prompt=True, return_tensors="pt"
        )
        size = inputs["input_ids"].shape[1]
        cache = caches.setdefault(json.dumps(job["messages"]), DynamicCache())
        if cache.get_seq_length():
            cache.crop(size - 1 - cache.get_seq_length())
        output = model.generate(**inputs, cache=cache, do_sample=False, max_new_tokens=job["max_tokens"])
        return tokenizer.decode(output[0, size:], skip_special_tokens=True), output.shape[1] - size

    return write


def client(url: str, threads: int, key: str) -> Write:
    """Sends all rows at once to an OpenAI-compatible server."""
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import ProxyHandler, Request, build_opener

    def write(job: Job) -> tuple[str, int]:
        with ThreadPoolExecutor(len(_rows(job))) as pool:
            return _joined(pool.map(ask, _rows(job)))

    def ask(job: Job) -> tuple[str, int]:
        body = {"messages": job["messages"], "temperature": 0, "max_tokens": job["max_tokens"]}
        if job["schema"]:
            body["response_format"] = {"type": "json_object", "schema": job["schema"]}
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        request = Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    return write


def _joined(replies: Iterable[tuple[str, int]]) -> tuple[str, int]:
    texts, counts = zip(*replies, strict=True)
    return "\n".join(texts), sum(counts)


def _common_start(texts: list[list[int]]) -> list[int]:
    return [same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*texts, strict=False))]


def _rows(job: Job) -> list[Job]:
    start = job["messages"][:-1]
    return [job, *(job | {"messages": [*start, {"role": "user", "content": text}]} for text in job["others"])]


def _llama(path: str, threads: int) -> Any:
    from llama_cpp import Llama

    return Llama(path, n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, verbose=False)


def _template(model: Any) -> Callable[[Job], str]:
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter

    eos, bos = (
        model.detokenize([token], special=True).decode() for token in (model.token_eos(), model.token_bos())
    )
    template = Jinja2ChatFormatter(model.metadata["tokenizer.chat_template"], eos, bos)
    return lambda job: template(messages=job["messages"]).prompt


def main(name: str, source: str, threads: str, *settings: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    warnings.simplefilter("ignore")
    write = globals()[name](source, int(threads), *settings)
    for line in sys.stdin:
        job, start = json.loads(line), time.perf_counter()
        try:
            text, tokens = write(job)
            reply = {"seconds": time.perf_counter() - start, "text": text, "tokens": tokens}
        except Exception as error:
            reply = {"error": repr(error)}
        print(json.dumps(reply), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
