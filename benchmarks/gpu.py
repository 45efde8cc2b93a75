"""Times the transformers engine against `generate` on a GPU: python -m benchmarks.gpu

The model is randomly initialised, in the shape of SmolLM2-1.7B, so nothing is downloaded. Drafts are off,
since such a model repeats itself.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from transformers import AutoModelForCausalLM

from tests.support.checkpoints import make_checkpoint
from tuichat import Chat, answer, listen
from tuichat.engines.transformers import TransformersEngine
from tuichat.models.local import LocalModel

TOKENS = 128
RUNS = 3
SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "initializer_range": 0.02,
}


async def bot():
    yield listen()
    yield answer(min_tokens=TOKENS, max_tokens=TOKENS, temperature=0)


async def measure(folder: Path, device: str) -> None:
    engine = TransformersEngine(folder, device)
    ours = LocalModel(engine, "random", speculates=False)
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    theirs = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    prompt = torch.arange(20, 40, device=device)[None]
    pairs = []
    for _ in range(1 + RUNS):
        async with Chat(bot, ours) as chat:
            start = time.perf_counter()
            await chat.send("Hello")
            speed = chat.turns[-1].usage.generated_tokens / (time.perf_counter() - start)
        start = time.perf_counter()
        theirs.generate(prompt, do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS).cpu()
        pairs.append((speed, TOKENS / (time.perf_counter() - start)))
    await ours.close()
    speed, generate = map(median, zip(*pairs[1:], strict=True))
    print(
        f"On {engine.device}: {speed:.1f} tokens a second, {speed / generate:.2f}x generate ({generate:.1f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=24)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = make_checkpoint(Path(folder), num_hidden_layers=options.layers, **SHAPE)
        asyncio.run(measure(checkpoint, options.device))


if __name__ == "__main__":
    main()
