"""The child process that fits a LoRA to samples, and writes it as a peft folder. Only it imports peft.

The loss is the mean cross-entropy of the holes' tokens, with no mask: a trained model must want the value
by itself, or each of its holes would be marked as overridden.
"""

import inspect
import json
import time
from pathlib import Path
from random import Random
from typing import Any

import peft
import torch
from safetensors.torch import save
from transformers.cache_utils import DynamicCache, DynamicLayer

from tuichat.engines.checkpoint import ADAPTER_FILES
from tuichat.engines.cpu_share import CpuShare
from tuichat.engines.transformers_loading import is_out_of_memory, load_config, load_model
from tuichat.language.events import Progress
from tuichat.models.store.child import Report, child_main
from tuichat.text import brief
from tuichat.training.packing import SIDE_TOKENS, Pack, Sample, batches, pack
from tuichat.training.recipe import ALPHA, RANK, Recipe

# A short run needs the high rate to learn enough. A long one does better without its spikes of loss.
_HIGH_RATE, _LOW_RATE, _SHORT_RUN = 1e-3, 3e-4, 250
_WARM_UP = 0.05  # of the steps
_TELL_SECONDS = 3
_SMOOTHING = 0.8  # of the loss that is shown


class Trainer:
    def __init__(self, recipe: Recipe) -> None:
        torch.manual_seed(recipe.seed or 0)
        self._recipe = recipe
        folder, device = Path(recipe.folder), recipe.device
        config = load_config(folder)
        self._model = load_model(folder, config, getattr(torch, recipe.dtype), {"": device})
        self._parameters = inspect.signature(self._model.forward).parameters
        # A recurrent layer or a sliding window would not follow the tree's mask, so there a pack is one path.
        self.takes_trees = (
            all(type(layer) is DynamicLayer for layer in DynamicCache(config=config).layers)
            and self._model.config._attn_implementation == "sdpa"
            and self._model.is_backend_compatible()
            and "position_ids" in self._parameters
        )
        if recipe.recomputes:
            self._model.activation_checkpointing_enable({"use_reentrant": False})
        lora = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")
        self._tuned = peft.get_peft_model(self._model, lora).train()
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        for module in self._model.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.cast_input_dtype_enabled = False  # autocast would only cast it back

    def fit(self, cases: list[list[Sample]], report: Report) -> None:
        recipe, side = self._recipe, SIDE_TOKENS if self.takes_trees else 0
        steps = [pack(batch, side) for batch in batches(cases, recipe.epochs, Random(recipe.seed or 0))]
        rate = _HIGH_RATE if len(steps) <= _SHORT_RUN else _LOW_RATE
        optimizer = torch.optim.AdamW(self._weights, rate, weight_decay=0, fused=True)
        rising = max(1, round(len(steps) * _WARM_UP))
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / rising, (len(steps) - step) / (len(steps) - rising + 1))
        )
        sizes = [sum(len(tree.tokens) for tree in packs) for packs in steps]
        started, cpu, shown, told = time.monotonic(), CpuShare(), 0.0, 0.0
        for done, packs in enumerate(steps, 1):
            with cpu as threads:
                torch.set_num_threads(threads if recipe.seed is None else cpu.most)
                loss = self._backward(packs)
                torch.nn.utils.clip_grad_norm_(self._weights, 1.0, error_if_nonfinite=True, foreach=True)
                optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            shown = loss if done == 1 else _SMOOTHING * shown + (1 - _SMOOTHING) * loss
            if time.monotonic() - told > _TELL_SECONDS or done == len(steps):
                told = time.monotonic()
                minutes, seconds = divmod(round((told - started) * sum(sizes[done:]) / sum(sizes[:done])), 60)
                report(
                    Progress(
                        f"Training: loss {shown:.3f}, {minutes}:{seconds:02} left, step", done, len(steps)
                    )
                )

    def logits(self, tree: Pack) -> torch.Tensor:
        """After each of its labelled nodes."""
        device = torch.device(self._recipe.device)
        tokens, positions, ends, labelled = (
            torch.tensor(values, device=device)
            for values in (tree.tokens, tree.positions, tree.ends, tree.labelled)
        )
        arguments: dict[str, Any] = {"input_ids": tokens[None], "use_cache": False}
        if not tree.is_path:
            nodes = torch.arange(len(tokens), device=device)
            sees = (nodes <= nodes[:, None]) & (nodes[:, None] < ends)
            arguments |= {"position_ids": positions[None], "attention_mask": sees[None, None]}
        with torch.autocast(device.type, torch.bfloat16, enabled=self._recipe.dtype == "bfloat16"):
            if "logits_to_keep" in self._parameters:
                logits: torch.Tensor = self._model(**arguments, logits_to_keep=labelled).logits[0]
            else:
                logits = self._model(**arguments).logits[0, labelled]
        return logits.float()

    def _backward(self, packs: list[Pack]) -> float:
        count, total = sum(len(tree.labels) for tree in packs), 0.0
        for tree in packs:
            labels = torch.tensor(tree.labels, device=self._recipe.device)
            loss = torch.nn.functional.cross_entropy(self.logits(tree), labels, reduction="sum") / count
            torch.autograd.backward(loss)
            total += loss.item()
        return total

    def save(self, folder: Path) -> None:
        """peft's own `save_pretrained` would add a README, and ask the hub about the base."""
        config: Any = self._tuned.peft_config["default"]
        config.base_model_name_or_path, config.revision = self._recipe.base, self._recipe.revision
        config.inference_mode, config.target_modules = True, sorted(config.target_modules or ())
        config.save_pretrained(str(folder))
        weights = peft.get_peft_model_state_dict(self._tuned, save_embedding_layers=False)
        (folder / ADAPTER_FILES[1]).write_bytes(save(weights, {"format": "pt"}))


def work(task: Any, report: Report) -> str | None:
    """Returns why there is no adapter, if there is none."""
    try:
        cases = json.loads((file := Path(task["samples"])).read_bytes())
        file.unlink()  # now, or a kill would leave the cases' text behind
        trainer = Trainer(Recipe(**task["recipe"]))
        trainer.fit([[Sample(*sample) for sample in case] for case in cases], report)
        trainer.save(Path(task["target"]))
    except Exception as error:
        if is_out_of_memory(error):
            return "it ran out of memory. Choose a smaller --base, or another --device"
        return brief(error)
    return None


if __name__ == "__main__":
    child_main(work)
