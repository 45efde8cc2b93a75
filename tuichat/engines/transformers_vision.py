"""A checkpoint's processor and vision encoder.

A picture is one tile, with the tokens that the processor puts around and between its parts: a model takes a
picture's features only together with all of its placeholders.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import torch

from tuichat.engines.transformers_loading import load_processor
from tuichat.engines.vision import Locate, Tile, Vision
from tuichat.language.errors import ModelError
from tuichat.language.images import Picture
from tuichat.masks.vocabulary import Vocabulary


def _call(function: Callable[..., Any], inputs: Mapping[str, Any], **more: object) -> Any:
    """With those of the processor's outputs that it names."""
    names = inspect.signature(function).parameters
    return function(**{name: value for name, value in inputs.items() if name in names}, **more)


class TransformersVision(Vision):
    def __init__(self, locate: Locate, vocabulary: Vocabulary, model: Any, device: str) -> None:
        super().__init__(locate, vocabulary)
        self._model, self._device = model, device
        self._inputs = lru_cache(maxsize=2)(self._process)

    def arguments(self, tile: Tile, past: int, position: int) -> dict[str, Any]:
        """For the pass that reads `tile`, at `position`, after `past` tokens."""
        tokens, features, positions = self.encoded(tile)
        arguments = {
            **tokens,
            "position_ids": positions + position,
            "mm_encoder_outputs": {"image": features},
        }
        for name in tokens.keys() - {"input_ids"}:
            # By these types Gemma finds the cells that attend both ways. They must cover the past too.
            arguments[name] = torch.nn.functional.pad(tokens[name], (past, 0))
        return arguments

    def close(self) -> None:
        super().close()
        self._model = None
        self._inputs.cache_clear()

    @cached_property
    def _processor(self) -> Any:
        return load_processor(self._locate(), self._model.config)

    def _process(self, image: Picture) -> tuple[list[int], dict[str, Any], list[int]]:
        """The processor's outputs for the tile, between the tokens of whitespace on either side."""
        process, text = self._processor, self.placeholder or self._processor.image_token
        try:
            inputs = process(
                images=[image.pixels()], text=text, add_special_tokens=False, return_tensors="pt"
            )
        except Exception as error:
            raise ModelError(f"The model's processor refuses {image.name}: {error}") from error
        tokens, spelled = inputs["input_ids"][0].tolist(), self._vocabulary.tokens
        solid = [n for n, token in enumerate(tokens) if token >= len(spelled) or not spelled[token].isspace()]
        start, stop = solid[0], solid[-1] + 1
        inputs.pop("attention_mask", None)
        inputs.update({name: value[:, start:stop] for name, value in _by_token(inputs).items()})
        return tokens[:start], dict(inputs.to(self._device, self._model.dtype)), tokens[stop:]

    def _positions(self, inputs: Mapping[str, Any]) -> Any:
        if rope_index := getattr(self._model.base_model, "get_rope_index", None):  # M-RoPE
            return _call(rope_index, inputs)[0]
        return torch.arange(inputs["input_ids"].shape[1], device=self._device)[None]

    def _lay_out(self, image: Picture) -> list[int]:
        before, inputs, after = self._inputs(image)
        positions = self._positions(inputs)
        return [*before, *Tile(image, 0, positions.shape[-1], int(positions.max()) + 1, True).cells(), *after]

    def _encode(self, tile: Tile) -> tuple[dict[str, Any], Any, Any]:
        inputs = self._inputs(tile.image)[1]
        features = _call(self._model.base_model.get_image_features, inputs, return_dict=True)
        # The encoder's own states are many times the size of what the model reads.
        features = replace(features, last_hidden_state=None, hidden_states=None)
        return _by_token(inputs), features, self._positions(inputs)


def _by_token(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in inputs.items() if name.endswith(("input_ids", "token_type_ids"))}
