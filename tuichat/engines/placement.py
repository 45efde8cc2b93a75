"""Decides where a model's layers go, and how long its context is. A pure function of sizes, in bytes.

Invariants:
- No card is given more than its free memory less `RESERVE`, and main memory no more than it has.
- The layers on the CPU come first, and each card has one unbroken run of the others, as llama.cpp needs.
- A context that was asked for is never changed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby, product
from typing import Literal

RESERVE = 1 << 30  # on each card, for the driver's own state and a forward pass
USUAL_CONTEXT = 8192
_LONG_CONTEXTS = (32768, 16384)  # few steps, so that a model seldom gets another context than last time
_SHORT_CONTEXTS = (4096, 2048)


@dataclass(frozen=True, slots=True)
class Card:
    name: str
    free: int
    total: int
    is_integrated: bool = False  # its memory is part of main memory


@dataclass(frozen=True, slots=True)
class Machine:
    cards: tuple[Card, ...]
    memory: int
    uses_every_card: bool = False  # the user named them
    may_use_cpu: bool = True


@dataclass(frozen=True, slots=True)
class Layer:
    fixed: int  # its weights, and any state or buffer whose size does not follow the context
    per_token: int = 0  # its KV cache
    most_tokens: int = 0  # if not 0, its cache holds no more than this, as with a sliding window
    offloadable: int = 0  # the part of `fixed` that can stay in main memory while the rest is on a card

    def size(self, context: int) -> int:
        return self.fixed + self.per_token * min(context, self.most_tokens or context)


@dataclass(frozen=True, slots=True)
class Sizes:
    layers: tuple[Layer, ...]  # in order, with the output layer last
    host: int = 0  # what always stays in main memory
    trained: int | None = None  # the model's own context
    shares_layers: bool = True  # the engine can run some layers on the CPU and others on cards

    def total(self, context: int) -> int:
        return self.host + sum(layer.size(context) for layer in self.layers)


@dataclass(frozen=True, slots=True)
class Placement:
    context: int
    devices: tuple[str, ...]  # of each layer
    offloaded: int = 0  # this many of the first layers keep their offloadable weights in main memory
    cpu_share: float = 0.0  # of the layers' bytes, in main memory

    @property
    def cards(self) -> dict[str, int]:
        """The cards in the order of their layers, and how many each has."""
        return {name: len(list(run)) for name, run in groupby(self.devices) if name != "cpu"}

    @property
    def kind(self) -> Literal["gpu", "split", "cpu"]:
        return "cpu" if not self.cards else "split" if self.cpu_share else "gpu"

    def __str__(self) -> str:
        """Such as "cuda:0,1", or "cuda:0 + 30% cpu"."""
        first, *others = list(self.cards) or ["cpu"]
        cards = ",".join([first, *(name.removeprefix("cuda:") for name in others)])
        share = min(max(self.cpu_share, 0.01), 0.99)
        return f"{cards} + {share:.0%} cpu" if self.kind == "split" else cards


def plan(sizes: Sizes, machine: Machine, context: int | None = None) -> Placement | None:
    """The best placement that fits, if any does."""
    return next((one for one in _candidates(sizes, machine, context) if _fits(one, sizes, machine)), None)


def contexts(sizes: Sizes, asked: int | None) -> tuple[list[int], int, list[int]]:
    """The contexts to try where there is room to spare, the usual one, and those for a tight fit."""
    if asked:
        return [], asked, []
    most = sizes.trained or USUAL_CONTEXT
    usual = min(most, USUAL_CONTEXT)
    longer = [min(most, one) for one in _LONG_CONTEXTS if most > usual]
    return longer, usual, [one for one in _SHORT_CONTEXTS if one < usual]


def _candidates(sizes: Sizes, machine: Machine, asked: int | None) -> Iterator[Placement]:
    """Best first. A longer context is not worth another card; a shorter one is worth keeping off the CPU."""
    longer, usual, shorter = contexts(sizes, asked)
    cards = [card for card in machine.cards if card.free > RESERVE]
    if any(not card.is_integrated for card in cards):  # an integrated one would only slow them down
        cards = [card for card in cards if not card.is_integrated]
    freest = sorted(cards, key=lambda card: -card.free)
    groups = [[card for card in cards if card in freest[:size]] for size in range(1, len(cards) + 1)]
    if machine.uses_every_card:
        groups = groups[-1:]
    for group in groups:
        for context in (*longer, usual):
            yield from _on_cards(sizes, group, context)
    for context in shorter[:1]:
        for group in groups:
            yield from _on_cards(sizes, group, context)
    depth = len(sizes.layers)
    for context in (usual, *shorter):
        if cards and machine.may_use_cpu:
            # Offloading comes first: a token reads only a few of a layer's experts, so they cost least there.
            steps = [(offloaded, 0) for offloaded in range(1, depth + 1)]
            steps += [(depth, on_cpu) for on_cpu in range(1, depth) if sizes.shares_layers]
            for group, (offloaded, on_cpu) in product(reversed(groups), steps):
                yield from _on_cards(sizes, group, context, offloaded, on_cpu)
        elif cards:
            yield from _on_cards(sizes, cards, context)
    if machine.may_use_cpu:
        yield from (Placement(context, ("cpu",) * depth, 0, 1.0) for context in (usual, *shorter))


def _card_bytes(sizes: Sizes, context: int, offloaded: int) -> list[int]:
    """What each layer would take on a card."""
    layers = enumerate(sizes.layers)
    return [layer.size(context) - layer.offloadable * (index < offloaded) for index, layer in layers]


def _on_cards(
    sizes: Sizes, cards: Sequence[Card], context: int, offloaded: int = 0, on_cpu: int = 0
) -> Iterator[Placement]:
    """The layers spread over the cards, if they fit, with each card about as full as the others."""
    needs = _card_bytes(sizes, context, offloaded)[on_cpu:]
    rooms = [card.free - RESERVE for card in cards]
    if offloaded and not sizes.shares_layers:
        # accelerate runs the offloaded layers on any one card. `needs` counts their caches on the first.
        visitor, caches = max(layer.offloadable for layer in sizes.layers), sum(needs[:offloaded])
        rooms = [room - visitor - caches * bool(place) for place, room in enumerate(rooms)]
    if min(rooms) <= 0 or sum(needs) > sum(rooms):
        return
    least = max(sum(needs), 1) / sum(rooms)
    for step in count():
        filled = min(1.0, least * 1.02**step)
        if places := _packed(needs, [math.ceil(room * filled) for room in rooms]):
            devices = ("cpu",) * on_cpu + tuple(cards[place].name for place in places)
            share = 1 - sum(needs) / (sizes.total(context) - sizes.host) if offloaded else 0.0
            yield Placement(context, devices, offloaded, share)
        if places or filled == 1:
            return


def _packed(needs: list[int], rooms: list[int]) -> list[int]:
    """The index of each need's room, filling them in order. Empty if they do not all fit."""
    places, place = [], 0
    for need in needs:
        while need > rooms[place]:
            place += 1
            if place == len(rooms):
                return []
        rooms[place] -= need
        places.append(place)
    return places


def _fits(placement: Placement, sizes: Sizes, machine: Machine) -> bool:
    """Whether main memory holds all that is not on a card with memory of its own."""
    discrete = {card.name for card in machine.cards if not card.is_integrated}
    needs = zip(_card_bytes(sizes, placement.context, placement.offloaded), placement.devices, strict=True)
    away = sum(need for need, device in needs if device in discrete)
    return sizes.total(placement.context) - away <= machine.memory
