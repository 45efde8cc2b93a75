"""Applies the planner to this machine: whether a model fits, where it loads, and what to say about that."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from tuichat.engines import hardware, llama_library
from tuichat.engines.placement import RESERVE, Card, Layer, Machine, Placement, Sizes, contexts, plan
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions

EngineName = Literal["llama", "transformers", "ollama"]
Fit = Literal["gpu", "split", "cpu", "no"]

_USUAL_DEPTH = 32
_CACHE_SHARE = 1 / 65536  # of the weights, for each token; Q4 models of 3B to 30B lie on both sides of it
_RETRIES = (0.85, 0.7)  # of each card's free memory, after a load has run out of it


def fit(weights: int, engine: EngineName, options: ModelOptions) -> Fit:
    """Where a model of so many bytes would run if the cards were idle. For one that is not on disk yet."""
    size = weights // _USUAL_DEPTH
    layer = Layer(size, int(size * _CACHE_SHARE), offloadable=size if engine == "transformers" else 0)
    sizes = Sizes((layer,) * _USUAL_DEPTH, shares_layers=engine != "transformers")
    placement = _plan(sizes, _idle_machine(engine, options), options.context)
    return placement.kind if placement else "no"


def room(engine: EngineName, options: ModelOptions) -> str:
    """What `fit` judges by, in words."""
    return _room(_idle_machine(engine, options))


def load_placed(
    load: Callable[[Placement], None],
    sizes: Sizes,
    cards: Sequence[Card],
    device: str | None,
    context: int | None,
) -> Placement:
    """Calls `load`, which frees what it took before it raises `OutOfMemory`.

    The sizes are estimates, and another program may take memory meanwhile, so a load that runs out of memory
    on a card is tried again with less on it.
    """
    hardware.checked_context(context, sizes.trained)
    machine = machine_with(cards, device)
    placement = _plan(sizes, machine, context)
    if placement is None:
        raise _no_room(sizes, machine, context)
    for share in _RETRIES:
        try:
            load(placement)
            return placement
        except hardware.OutOfMemory:
            smaller = _smaller(placement, sizes, machine, context, share)
            if smaller is None:
                raise
            placement = smaller
    load(placement)
    return placement


def machine_with(cards: Sequence[Card], device: str | None) -> Machine:
    memory = hardware.total_memory()
    if device is None:
        return Machine(tuple(cards), memory)
    names = hardware.device_names(device)
    named = tuple(card for name in names for card in cards if card.name == name)
    return Machine(named, memory, uses_every_card=True, may_use_cpu="cpu" in names)


def placement_notes(placement: Placement, cards: Sequence[Card], device: str | None, fix: str) -> list[str]:
    """Why the model is not wholly on a GPU, if there is one and the user did not choose so."""
    if placement.kind == "gpu" or hardware.checked_device(device) == "cpu":
        return []
    if not cards:
        return [f"It runs on the CPU, though this machine has a GPU: {fix}"] if hardware.has_gpu() else []
    free = " and ".join(
        f"{_size(card.free)} free on {card.name}" for card in machine_with(cards, device).cards
    )
    where = "It runs on the CPU" if placement.kind == "cpu" else "Part of it is in main memory"
    return [f"{where}, which is slower: there is only {free}. Free some, or choose a smaller model with -m."]


def _plan(sizes: Sizes, machine: Machine, context: int | None) -> Placement | None:
    placement = plan(sizes, machine, context)
    if placement or machine.may_use_cpu:
        return placement
    # The user named these cards, so a tight fit is worth a try.
    cards = tuple(replace(card, free=card.free + RESERVE) for card in machine.cards)
    _, usual, shorter = contexts(sizes, context)
    return plan(sizes, replace(machine, cards=cards), min([usual, *shorter]))


def _smaller(
    failed: Placement, sizes: Sizes, machine: Machine, context: int | None, share: float
) -> Placement | None:
    """The best other placement with at most this share of each card's free memory."""
    while failed.cards and share > 0:
        cards = tuple(replace(card, free=int(card.free * share)) for card in machine.cards)
        placement = plan(sizes, replace(machine, cards=cards), context)
        if placement != failed:
            return placement
        share -= 0.1
    return None


def _idle_machine(engine: EngineName, options: ModelOptions) -> Machine:
    cards: Sequence[Card] = []
    if engine == "transformers":
        cards = hardware.torch_cards()
    elif engine == "ollama":  # it has its own build of llama.cpp
        cards = hardware.installed_cards()
    else:
        with suppress(ModelError):  # it is not installed
            cards = llama_library.cards()
    machine = machine_with([replace(card, free=card.total) for card in cards], options.device)
    return machine if machine.cards else machine_with([], None)  # an AMD card's size is known only on loading


def _no_room(sizes: Sizes, machine: Machine, context: int | None) -> ModelError:
    _, usual, shorter = contexts(sizes, context)
    least = min([usual, *shorter])
    advice = ["a smaller or more quantised model (-m)"]
    if context and _plan(sizes, machine, 1):
        advice.insert(0, "a smaller --context")
    if not machine.may_use_cpu:
        advice.append("no --device, which lets it use other cards and the CPU")
    return hardware.OutOfMemory(
        f"Out of memory: with a context of {least} tokens the model needs {_size(sizes.total(least))}, "
        f"and there is {_room(machine)}. Try {', or '.join(advice)}."
    )


def _room(machine: Machine) -> str:
    parts = [f"{_size(card.free)} on {card.name}" for card in machine.cards]
    if machine.may_use_cpu:
        parts = [part for part, card in zip(parts, machine.cards, strict=True) if not card.is_integrated]
        parts.append(f"{_size(machine.memory)} of main memory")
    return " and ".join(parts)


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB"
