"""The programs that tuichat is timed against. This file runs in a peer's environment, without tuichat.

It loads one contender, then answers each line of JSON on stdin with one on stdout.
"""

import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

Job = dict[str, Any]  # messages, max_tokens, and a schema or None
Write = Callable[[Job], tuple[str, int]]  # the text, and its count of tokens
CONTEXT = 2048


def bare_loop(path: str, threads: int) -> Write:
    """Nothing but `llama_decode` and an argmax."""
    import llama_cpp
    import numpy as np
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter

    model = _llama(path, threads)
    template = Jinja2ChatFormatter(model.metadata["tokenizer.chat_template"], "", "")
    memory = llama_cpp.llama_get_memory(model.ctx)
    cached: list[int] = []

    def decode(tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if llama_cpp.llama_decode(model.ctx, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError("llama_decode failed")
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return int(np.ctypeslib.as_array(logits, (width,)).argmax())

    def write(job: Job) -> tuple[str, int]:
        prompt = model.tokenize(template(messages=job["messages"]).prompt.encode(), False, True)
        kept = len(prompt) - 1 if cached == prompt else 0
        llama_cpp.llama_memory_seq_rm(memory, 0, kept, -1)
        cached[:] = prompt
        written = [decode(prompt[kept:])]
        while written[-1] != end and len(written) < job["max_tokens"]:
            written.append(decode(written[-1:]))
        written = [token for token in written if token != end]
        return model.detokenize(written).decode(errors="replace"), len(written)

    width, end = model.n_vocab(), model.token_eos()
    return write


def llama_cpp_python(path: str, threads: int) -> Write:
    model = _llama(path, threads)

    def write(job: Job) -> tuple[str, int]:
        form = job["schema"] and {"type": "json_object", "schema": job["schema"]}
        reply = model.create_chat_completion(
            job["messages"], temperature=0, max_tokens=job["max_tokens"], response_format=form
        )
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    return write


def guidance(path: str, threads: int) -> Write:
    import guidance as library

    options = {"n_ctx": CONTEXT, "n_threads": threads, "n_threads_batch": threads, "verbose": False}
    model = library.models.LlamaCpp(path, echo=False, enable_monitoring=False, **options)

    def write(job: Job) -> tuple[str, int]:
        state, limits = model, {"temperature": 0, "max_tokens": job["max_tokens"]}
        for message in job["messages"]:
            with getattr(library, message["role"])():
                state += message["content"]
        with library.assistant():
            if job["schema"]:
                state += library.json("reply", schema=job["schema"], **limits)
            else:
                state += library.gen("reply", **limits)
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


def llama_server(url: str, threads: int) -> Write:
    from urllib.request import ProxyHandler, Request, build_opener

    def write(job: Job) -> tuple[str, int]:
        body = {"messages": job["messages"], "temperature": 0, "max_tokens": job["max_tokens"]}
        if job["schema"]:
            body["response_format"] = {"type": "json_object", "schema": job["schema"]}
        request = Request(f"{url}/chat/completions", json.dumps(body).encode())
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    return write


def _llama(path: str, threads: int) -> Any:
    from llama_cpp import Llama

    return Llama(path, n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, verbose=False)


def main(name: str, source: str, threads: str, *settings: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    warnings.simplefilter("ignore")
    write = globals()[name](source, int(threads), *settings)
    for line in sys.stdin:
        job, start = json.loads(line), time.perf_counter()
        text, tokens = write(job)
        seconds = time.perf_counter() - start
        print(json.dumps({"seconds": seconds, "text": text, "tokens": tokens}), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
