"""Checks that a converted GGUF gives the same tokens as its checkpoint, and nearly the same logits."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tuichat.engines.base import Engine, Logits
from tuichat.engines.gguf_header import UnreadableGguf
from tuichat.engines.llama import LlamaEngine
from tuichat.engines.transformers_tokenizer import CheckpointVocabulary
from tuichat.models.store.convert.cache import NotEquivalent

_PROSE = (
    "The lighthouse keeper climbed the stairs at dusk, as she had done every evening for 23 years. From the "
    "top she could see the harbour, the fishing boats coming home, and the dark line of rain behind them. "
    "She lit the lamp, wrote the time in the log, and went down to put the kettle on.\n\n"
    "Question: What did the keeper do after she lit the lamp?\nAnswer: She wrote the time in the log.\n\n"
    'def area(width, height):\n    return width * height\n\n{"name": "harbour", "boats": 14, "open": true}'
)
_TEXTS = (
    _PROSE,
    "It's 1234567.89, isn't it? I'LL say we've 3 or 42: x1y22z333 -0.5e10 $1,000!",
    "a  b   c\t\td \n\n\n  e\r\n    indented  ",
    "naïve café Übergröße ½ ٣ привет 日本語のテキスト 한글 हिन्दी 🦉👩‍👩‍👧 cafe\u0301",
    "https://example.org/a_b?q=1&r=[2]...!!! <b>bold</b> --flag 'quoted' (x)=>{}",
)
_POSITIONS = 128
_ROWS = 64
# Rounding to Q8_0 stays several times below these. A misplaced tensor or a wrong position lands far above.
MOST_ERROR = 0.15
MOST_DIVERGENCE = 0.03


def verify(model: Any, words: CheckpointVocabulary, gguf_file: Path) -> None:
    """`model` runs any LoRA beside its weights, so the merge is checked too."""
    tokens = words.tokenizer.tokenize([_PROSE] if words.bos is None else [words.bos, _PROSE])
    tokens = tokens[: min(_POSITIONS, model.config.max_position_embeddings)]
    rows = min(_ROWS, len(tokens))
    try:
        engine = LlamaEngine(gguf_file, "cpu", len(tokens))
    except UnreadableGguf as damage:
        raise NotEquivalent("llama.cpp cannot load the result") from damage
    with closing(engine):
        _compare_tokens(engine, words)
        logits = engine.logits(tokens, rows).copy()
    error, divergence = distance(logits, _reference_logits(model, tokens, rows))
    if not (error <= MOST_ERROR and divergence <= MOST_DIVERGENCE):
        raise NotEquivalent(f"its logits differ from transformers' (by {error:.0%}, KL {divergence:.3f})")


def _compare_tokens(engine: Engine, words: CheckpointVocabulary) -> None:
    reference = words.tokenizer
    ordinary = (token for token in range(len(reference.tokens)) if token not in reference.special)
    same = (
        engine.bos == words.bos
        and engine.chat_template == words.template
        and reference.control.items() <= engine.control_tokens.items()
        and set(reference.end) <= set(engine.vocabulary.end)
        and all(engine.vocabulary.tokens[token] == reference.tokens[token] for token in ordinary)
    )
    if not same:
        raise NotEquivalent("llama.cpp reads its vocabulary differently")
    marks = list(reference.control.items())
    prompts: list[list[str | int]] = [[text] for text in _TEXTS]
    prompts += [[token, "user\n", f"{text} ", token, "\n", token, " hi"] for text, token in marks[:300]]
    for prompt in prompts:
        if engine.tokenize(prompt) != reference.tokenize(prompt):
            raise NotEquivalent("llama.cpp splits text into other tokens than transformers does")


@torch.inference_mode()
def _reference_logits(model: Any, tokens: list[int], rows: int) -> Logits:
    for module in model.modules():
        _upcast_while_running(module)
    logits: Logits = model(torch.tensor([tokens]), use_cache=False, logits_to_keep=rows).logits[0].numpy()
    return logits


def _upcast_while_running(module: torch.nn.Module) -> None:
    """Computes in float32 with only one layer's weights in memory; the others stay mapped from their file."""
    stored = dict(module.named_parameters(recurse=False))

    def upcast(*_: object) -> None:
        for name, weights in stored.items():
            setattr(module, name, torch.nn.Parameter(weights.float(), requires_grad=False))

    def restore(*_: object) -> None:
        for name, weights in stored.items():
            setattr(module, name, weights)

    module.register_forward_pre_hook(upcast)
    module.register_forward_hook(restore)


def distance(logits: Logits, reference: Logits) -> tuple[float, float]:
    """The error relative to the logits' spread, and the KL divergence, each as a mean over rows."""
    ours, theirs = torch.from_numpy(np.array(logits)), torch.from_numpy(np.array(reference))
    error = (ours - theirs).std(dim=1) / theirs.std(dim=1)
    divergence = (theirs.softmax(1) * (theirs.log_softmax(1) - ours.log_softmax(1))).sum(dim=1)
    return float(error.mean()), float(divergence.mean())
