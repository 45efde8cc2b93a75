"""Times both engines against `generate`, and training against a plain loop: python -m benchmarks.gpu

By default the model is randomly initialised, in the shape of SmolLM2-1.7B, so nothing is downloaded. Drafts
are then off, since such a model repeats itself. Each contender has a process of its own, so its first run is
cold: it pays for the driver's start and for each kernel's first use. A warm figure is the median of the rest.
"""

import argparse
import asyncio
import gc
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median
from timeit import timeit

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from tests.support.checkpoints import make_checkpoint
from tuichat import Chat, ModelError, answer, listen
from tuichat.engines.llama import LlamaEngine
from tuichat.engines.transformers import TransformersEngine, usable_gpus
from tuichat.language.generation import ModelOptions
from tuichat.models.loader import pull
from tuichat.models.local import LocalModel
from tuichat.models.store.convert.cache import move_conversion
from tuichat.threads import Job
from tuichat.training.packing import BATCH, Sample
from tuichat.training.recipe import ALPHA, RANK, Recipe, prepare

CHATS = (1, 16)
SHAPE = {
    "num_hidden_layers": 24,
    "vocab_size": 49152,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "initializer_range": 0.02,
}
PREAMBLE, MESSAGE, VALUE = 100, 30, 20  # tokens of a training row; all rows share the first


@dataclass(frozen=True)
class Work:
    recipe: Recipe  # the checkpoint's folder, and the device
    is_random: bool
    tokens: int
    runs: int
    rows: int


def messages(chats: int, run: int) -> list[str]:
    """No run finds another's prompt in the cache."""
    return [f"{run}.{chats}.{number}: tell me a long story about a lighthouse." for number in range(chats)]


def speeds(work: Work, write, chats: int) -> tuple[float, float]:
    """Cold and warm. `write` returns its tokens a second."""
    cold, *warm = (write(messages(chats, run)) for run in range(1 + work.runs))
    return cold, median(warm)


def time_generate(work: Work):
    folder, device, started = work.recipe.folder, work.recipe.device, time.perf_counter()
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    dtype = torch.float32 if device == "cpu" else getattr(torch, work.recipe.dtype.replace("32", "16"))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=device)
    loading = time.perf_counter() - started

    def write(texts):
        started = time.perf_counter()
        chats = [[{"role": "user", "content": text}] for text in texts]
        prompts = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        ).to(device)
        length = {"min_new_tokens": work.tokens, "max_new_tokens": work.tokens}
        written = model.generate(**prompts, **length, do_sample=False).cpu()
        return written[:, prompts["input_ids"].shape[1] :].numel() / (time.perf_counter() - started)

    return device, loading, [speeds(work, write, chats) for chats in CHATS]


def time_engine(work: Work, kind: type[LlamaEngine | TransformersEngine], path: Path):
    started = time.perf_counter()
    model = LocalModel(kind(path, work.recipe.device), "timed", speculates=not work.is_random)
    loading = time.perf_counter() - started

    async def bot():
        yield listen()
        yield answer(min_tokens=work.tokens, max_tokens=work.tokens, temperature=0, think=False)

    async def write(texts):
        async with AsyncExitStack() as stack:
            chats = [await stack.enter_async_context(Chat(bot, model)) for _ in texts]
            started = time.perf_counter()
            await asyncio.gather(*map(Chat.send, chats, texts))
            return sum(chat.turns[-1].usage.generated_tokens for chat in chats) / (
                time.perf_counter() - started
            )

    with asyncio.Runner() as runner:
        found = [speeds(work, lambda texts: runner.run(write(texts)), chats) for chats in CHATS]
    model.free()
    return model.info.device, loading, found


def time_training(work: Work, is_ours: bool) -> tuple[float, float]:
    """Rows a second, in a cold epoch and a warm one."""
    random = Random(0)
    preamble = random.choices(range(20, 200), k=PREAMBLE)
    rows = [preamble + random.choices(range(20, 200), k=MESSAGE + VALUE) for _ in range(work.rows)]
    epoch = (our_epoch if is_ours else plain_epoch)(replace(work.recipe, epochs=1), rows)
    cold, warm = (len(rows) / timeit(epoch, number=1, setup=gc.enable) for _ in range(2))
    return cold, warm


def our_epoch(recipe: Recipe, rows: list[list[int]]):
    from tuichat.training.trainer import Trainer

    trainer = Trainer(recipe)
    return lambda: trainer.fit([[Sample(row, len(row) - VALUE)] for row in rows], lambda progress: None)


def plain_epoch(recipe: Recipe, rows: list[list[int]]):
    import peft

    dtype = getattr(torch, recipe.dtype)
    base = AutoModelForCausalLM.from_pretrained(recipe.folder, dtype=dtype, device_map=recipe.device)
    lora = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, lora).train()
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], fused=True)

    def epoch():
        for tokens in torch.tensor(rows, device=recipe.device).split(BATCH):
            labels = tokens.clone()
            labels[:, :-VALUE] = -100
            with torch.autocast(tokens.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                loss = model(input_ids=tokens, labels=labels, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the device

    return epoch


def quietly() -> None:
    logging.set_verbosity_error()
    logging.disable_progress_bar()


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), quietly) as process:
        return process.submit(function, *arguments).result()


def cells(figures, baseline) -> str:
    return "".join(f"{one:>10.1f} {one / base:5.2f}x" for one, base in zip(figures, baseline, strict=True))


def report(work: Work) -> None:
    folder, device = Path(work.recipe.folder), work.recipe.device
    contenders = {
        "generate": (time_generate, work),
        "transformers": (time_engine, work, TransformersEngine, folder),
    }
    try:
        started = time.perf_counter()
        gguf = asyncio.run(pull(str(folder), ModelOptions("llama", device), lambda progress: None))
        print(f"The checked GGUF took {time.perf_counter() - started:.0f} s to have ready.")
        contenders["llama.cpp"] = time_engine, work, LlamaEngine, gguf
    except ModelError as error:
        print(f"llama.cpp is left out. {error}")
    titles = [f"{chats} at once, {state}" for chats in CHATS for state in ("cold", "warm")]
    print(f"\n{'Tokens a second':<26}{'Load, s':>8}" + "".join(f"{title:>17}" for title in titles))
    baseline = None
    for name, task in contenders.items():
        where, loading, pairs = apart(*task)
        figures = [one for pair in pairs for one in pair]
        baseline = baseline or figures
        print(f"{f'{name} on {where}':<26}{loading:>8.1f}{cells(figures, baseline)}", flush=True)
    print(f"\n{'Training, rows a second':<34}{'cold':>17}{'warm':>17}")
    plain = apart(time_training, work, False)
    print(f"{'A plain peft loop':<34}{cells(plain, plain)}", flush=True)
    print(f"{'tuichat':<34}{cells(apart(time_training, work, True), plain)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", help="a checkpoint, in place of the random one")
    parser.add_argument("--device", help="the freest GPU by default")
    parser.add_argument(
        "--tiny", action="store_true", help="a tiny model and little work, to try this command"
    )
    options = parser.parse_args()
    if not (options.device or usable_gpus()):
        parser.error("PyTorch has no GPU here: see `tuichat doctor`, or give --device cpu --tiny")
    quietly()
    with tempfile.TemporaryDirectory() as temporary:
        shape = {} if options.tiny else SHAPE
        name = options.model or str(make_checkpoint(Path(temporary), max_position_embeddings=8192, **shape))
        amounts = (8, 1, 8) if options.tiny else (128, 3, 128)
        try:
            report(
                Work(prepare(name, ModelOptions(device=options.device), Job()), not options.model, *amounts)
            )
        finally:
            move_conversion(Path(temporary), None)


if __name__ == "__main__":
    main()
