"""Rows that count tokens or memory, so that a busy machine does not change them."""

import asyncio
import json
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np

from benchmarks.accuracy.weights import converter
from benchmarks.soak import sample
from benchmarks.speed import work
from benchmarks.speed.ours import Bench, each_process, each_replies
from tests.support.architectures import random_checkpoint, random_gguf
from tuichat import Chat
from tuichat.bots.script import load_script
from tuichat.engines.base import Engine
from tuichat.engines.llama import LlamaEngine
from tuichat.engines.transformers import TransformersEngine
from tuichat.models.local import LocalModel
from tuichat.models.pool import ModelPool
from tuichat.serve.app import build_app
from tuichat.serve.ledger import Ledger
from tuichat.serve.server import bind, serve_on, url_of
from tuichat.serve.service import Service

CHATS, TURNS = 4, 4
ROWS = 20_000


async def four_chats(bench: Bench) -> None:
    at_once, in_turn = [await _served(bench, together) for together in (True, False)]
    print(f"\n{CHATS} chats of {TURNS} turns on serve, without speculation")
    for name, (tokens, written, passes) in (("one after another", in_turn), ("at once", at_once)):
        print(f"  {name:20}{tokens:5} tokens read for {written} written, in {passes} passes")
    print(f"  {at_once[0] / in_turn[0]:.2f}x the tokens")


async def _served(bench: Bench, together: bool) -> tuple[int, int, int]:
    # Missed guesses would count as tokens read, and a chat alone makes more of them.
    model = LocalModel(LlamaEngine(bench.gguf, "cpu"), "served", speculates=False)
    defaults = {"temperature": 0, "max_tokens": bench.scaled(16)}
    script = load_script("chat")
    ledger = Ledger(script.path, 0, 1 << 26)
    service = Service(script, ModelPool(model), {}, defaults, ledger, lambda text: None)
    await service.start()

    def chat(number: int) -> int:
        messages, written = [], 0
        for turn in range(TURNS):
            messages.append({"role": "user", "content": work.SHORT_MESSAGES[(number + turn) % 5]})
            body, headers = json.dumps({"messages": messages}).encode(), {"Authorization": "Bearer key"}
            with build_opener(ProxyHandler({})).open(Request(url, body, headers)) as response:
                reply = json.load(response)
            messages.append(reply["choices"][0]["message"])
            written += reply["usage"]["completion_tokens"]
        return written

    with ledger, bind("127.0.0.1", 0) as listener:
        url = f"{url_of(listener)}/chat/completions"
        serving = asyncio.create_task(serve_on(listener, build_app(service, "key", CHATS, lambda line: None)))
        chats = (asyncio.to_thread(chat, number) for number in range(CHATS))
        written = await asyncio.gather(*chats) if together else [await one for one in chats]
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving
    await model.close()
    return model.engine.evaluated_tokens, sum(written), model.engine.forward_passes


async def hybrid(bench: Bench) -> None:
    """Tiny random models, with the real model's vocabulary and Qwen3.5's template."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(bench.checkpoint)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = (converter().parent / "models/templates/Qwen3.5-4B.jinja").read_text()
    settings = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048}
    settings |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    print(f"\nTokens read in turn {len(work.EIGHT_TICKETS)} of triage, without speculation")
    print(f"  {'':10}{'llama.cpp':>16}{'transformers':>16}")
    counts = []
    for design in ("llama", "qwen3.5", "lfm2", "gemma"):
        with tempfile.TemporaryDirectory() as name:
            folder = random_checkpoint(Path(name), design, **settings)
            tokenizer.save_pretrained(folder)
            gguf = random_gguf(folder / "model.gguf", design, folder, 2048)
            engines = LlamaEngine(gguf, "cpu"), TransformersEngine(folder, "cpu")
            counts.append([await _last_ticket(engine) for engine in engines])
        cells = (f"{own} ({own / base:.2f}x)" for own, base in zip(counts[-1], counts[0], strict=True))
        print(f"  {design:10}{''.join(f'{cell:>16}' for cell in cells)}", flush=True)


async def _last_ticket(engine: Engine) -> int:
    """The engine does all its work, but its logits are replaced, so that every model writes the same."""
    summary = engine.tokenize([": Cannot pay the invoice online\n"])
    following, step = dict(pairwise(summary)), engine.step

    def steered(feeds):
        logits = [np.zeros_like(rows) for rows in step(feeds)]
        for feed, rows in zip(feeds, logits, strict=True):
            for row, token in zip(rows[::-1], feed.tokens[::-1], strict=False):
                row[following.get(token, summary[-1])] = 50
        return logits

    engine.step = steered
    model = LocalModel(engine, "random", speculates=False)
    async with Chat("triage", model) as chat:
        for ticket in work.EIGHT_TICKETS:
            before = engine.evaluated_tokens
            await chat.send(ticket)
    await model.close()
    return engine.evaluated_tokens - before


async def many_rows(bench: Bench) -> None:
    """A tiny random model on llama.cpp, so that the prefix cache and the swapped slots are the real ones."""
    job, total = replace(work.EIGHT_PROSE, max_tokens=2), bench.scaled(ROWS)
    laps = range(0, total, len(job.rows()))
    print(f"\nMemory of --each over {total:,} rows")
    with tempfile.TemporaryDirectory() as name:
        folder = random_checkpoint(Path(name), "llama")
        tiny = replace(bench, gguf=random_gguf(folder / "model.gguf", "llama", folder))
        with each_process(tiny) as command:
            for lap, done in enumerate(laps, 1):
                each_replies(command, job.numbered(lap).rows())
                if lap % max(1, len(laps) // 10) == 0:
                    now = sample(done + len(job.rows()), command.pid)
                    print(f"  {now.turn:7,} rows{now.megabytes:7.1f} MB{now.threads:4} threads", flush=True)
