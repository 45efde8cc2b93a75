"""A transformers model's layers as the planner sees them, and a placement as transformers takes it."""

from collections.abc import Iterator
from typing import Any

import torch

from tuichat.engines.placement import Layer, Placement, Sizes

_CACHES = 3  # rows share nothing, and a batch and the idle slots may each hold more than one context


class ModuleLayout:
    """`skeleton` is the model on the meta device, where it has shapes and no weights."""

    def __init__(self, skeleton: Any) -> None:
        self._skeleton = skeleton
        self._config = skeleton.config.get_text_config(decoder=True)
        depth = getattr(self._config, "num_hidden_layers", None)
        stacks = {
            name: module
            for name, module in skeleton.named_modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == depth
        }
        self._stack = max(stacks, key=lambda name: _count(stacks[name]), default="")
        self._layers = list(stacks.get(self._stack, ()))
        self.parameters = _count(skeleton)

    def sizes(self, width: float, batch: int, may_offload: bool, on_card: bool) -> Sizes:
        """`width` is the bytes of a weight. The last layer stands for all that is outside the stack."""
        layers = []
        for layer in self._layers:
            weights = int(width * _count(layer))
            per_token = 2 * _CACHES * self._cache_width(layer) if on_card else 0
            layers.append(Layer(weights, per_token, offloadable=weights if may_offload else 0))
        rest = self.parameters - sum(map(_count, self._layers))
        logits = 4 * batch * self._config.vocab_size if on_card else 0
        trained = getattr(self._config, "max_position_embeddings", None)
        last = Layer(int(max(width, 2) * rest) + logits)
        return Sizes((*layers, last), trained=trained, shares_layers=False)

    def _cache_width(self, layer: torch.nn.Module) -> int:
        """The keys and values that the layer keeps for a token."""
        for module in layer.modules():
            kind = type(module).__name__
            if kind.endswith("Attention") and "Linear" not in kind:
                if getattr(module, "is_kv_shared_layer", False):
                    return 0
                usual = self._config.hidden_size // getattr(module, "num_key_value_groups", 1)
                return 2 * int(getattr(getattr(module, "k_proj", None), "out_features", usual))
        return 0

    def device_map(self, placement: Placement) -> dict[str, str]:
        if len(set(placement.devices)) == 1 and not placement.offloaded:
            return {"": placement.devices[0]}
        *stacked, last = placement.devices
        places = dict.fromkeys(self._outside(self._skeleton, ""), last)
        for index, device in enumerate(stacked):
            places[f"{self._stack}.{index}"] = "cpu" if index < placement.offloaded else device
        return places

    def _outside(self, module: torch.nn.Module, prefix: str) -> Iterator[str]:
        """The largest parts that hold none of the stack. A map may not name both a module and its child."""
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        yield from (prefix + name for name, _ in own)
        for name, child in module.named_children():
            if self._stack.startswith(f"{prefix}{name}."):
                yield from self._outside(child, f"{prefix}{name}.")
            elif prefix + name != self._stack:
                yield prefix + name


def _count(module: torch.nn.Module) -> int:
    return sum(weights.numel() for weights in module.parameters())
