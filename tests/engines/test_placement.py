from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuichat.engines import devices, hardware, llama_library
from tuichat.engines.placement import RESERVE, Card, Layer, Machine, Sizes, plan
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions

GB = 1 << 30


def model(weights, cache=1.0, experts=0.0, trained=131072, shares_layers=True):
    """Forty layers of `weights` GB in all, with `cache` GB for 8,192 tokens."""
    size = int(weights * GB / 40)
    layer = Layer(size, int(cache * GB / 40 / 8192), offloadable=int(size * experts))
    return Sizes((layer,) * 40, trained=trained, shares_layers=shares_layers)


def cards(*free):
    return [Card(f"cuda:{index}", int(one * GB), 80 * GB) for index, one in enumerate(free)]


@pytest.fixture(autouse=True)
def memory(monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda: 32 * GB)


TABLE = {
    "no card": (model(4), [], None, None, ("cpu", 8192)),
    "the freest card": (model(4), [10, 79, 40], None, None, ("cuda:1", 32768)),
    "the first of equals": (model(4), [79, 79], None, None, ("cuda:0", 32768)),
    "the model's own context": (model(4, trained=2048), [79], None, None, ("cuda:0", 2048)),
    "a context by what is left": (model(20), [24], None, None, ("cuda:0", 16384)),
    "one card before a longer context": (model(21.5), [24, 24], None, None, ("cuda:0", 8192)),
    "two cards before a short context": (model(22.4), [24, 24], None, None, ("cuda:0,1", 32768)),
    "a short context before the CPU": (model(22.4), [24], None, None, ("cuda:0", 4096)),
    "only the cards that it needs": (model(40), [24, 3, 24, 10], None, None, ("cuda:0,2", 32768)),
    "part on the CPU": (model(16), [12], None, None, ("cuda:0 + 38% cpu", 8192)),
    "a full card is left alone": (model(4), [0.5], None, None, ("cpu", 8192)),
    "a context that was asked for": (model(20), [24], None, 65536, ("cuda:0 + 20% cpu", 65536)),
    "little main memory": (model(31.4), [], None, None, ("cpu", 4096)),
    "too large for all of it": (model(60), [24], None, None, None),
    "cards and main memory together": (model(50), [24], None, None, ("cuda:0 + 55% cpu", 8192)),
    "a named card, not the freest": (model(4), [79, 10], "cuda:1", None, ("cuda:1", 32768)),
    "every named card, in their order": (model(4), [79, 79, 79], "cuda:2,0", None, ("cuda:2,0", 32768)),
    "named cards, for a tiny model": (model(0.01, 0.001), [79, 79], "cuda:0,1", None, ("cuda:0,1", 32768)),
    "a named card never spills": (model(16), [12, 79], "cuda:0", None, None),
    "unless the CPU is named too": (model(16), [12, 79], "cuda:0,cpu", None, ("cuda:0 + 38% cpu", 8192)),
    "the CPU by name": (model(4), [79], "cpu", None, ("cpu", 8192)),
}


@pytest.mark.parametrize("row", TABLE)
def test_a_model_goes_where_there_is_room(row):
    sizes, free, device, context, expected = TABLE[row]
    placement = plan(sizes, devices.machine_with(cards(*free), device), context)
    assert (placement and (str(placement), placement.context)) == expected


def test_experts_leave_the_card_before_whole_layers_do():
    placement = plan(model(12, experts=0.9), Machine(tuple(cards(8)), 32 * GB))
    assert (placement.cards, placement.offloaded) == ({"cuda:0": 40}, 23)


def test_an_engine_that_cannot_share_layers_offloads_them_or_takes_the_cpu():
    sizes = model(16, cache=3, experts=1, shares_layers=False)
    assert plan(sizes, Machine(tuple(cards(12)), 32 * GB)).cards == {"cuda:0": 40}
    assert str(plan(sizes, Machine(tuple(cards(2)), 32 * GB))) == "cpu"


@pytest.mark.parametrize("free", [(12, 12), (1.2, 12), (12, 1.2)])
def test_offloaded_layers_have_room_to_run_on_whichever_card_is_used(free):
    sizes = model(30, cache=3, experts=1, shares_layers=False)
    placement = plan(sizes, Machine(tuple(cards(*free)), 32 * GB))
    assert placement.kind == "split"
    layer = sizes.layers[0]
    visiting = layer.fixed + placement.offloaded * layer.per_token * placement.context
    for name in placement.cards:
        resident = placement.devices[placement.offloaded :].count(name) * layer.size(placement.context)
        assert resident + visiting <= 12 * GB - RESERVE


def test_an_integrated_gpu_adds_no_memory_and_yields_to_a_card():
    built_in = Card("vulkan:0", 24 * GB, 24 * GB, is_integrated=True)
    assert str(plan(model(8), Machine((built_in,), 32 * GB))) == "vulkan:0"
    assert plan(model(40), Machine((built_in,), 32 * GB)) is None
    assert str(plan(model(4), Machine((built_in, *cards(8)), 32 * GB))) == "cuda:0"


LAYERS = st.builds(
    lambda fixed, cache, window, share: Layer(fixed << 26, cache << 10, window, int(fixed * share) << 26),
    *(st.integers(1, 60), st.integers(0, 64), st.sampled_from([0, 1024]), st.sampled_from([0, 0.9])),
)


@given(
    st.lists(LAYERS, min_size=1, max_size=12),
    st.lists(st.integers(0, 24), max_size=4),
    st.integers(1, 32),
    st.sampled_from([None, 512, 20000]),
    st.booleans(),
)
def test_nothing_is_ever_overfilled(layers, free, memory, context, shares_layers):
    sizes, machine = Sizes(tuple(layers), GB, 32768, shares_layers), Machine(tuple(cards(*free)), memory * GB)
    placement = plan(sizes, machine, context)
    if placement is None:
        assert sizes.total(context or 2048) > machine.memory
        return
    used = dict.fromkeys(placement.devices, 0) | {"cpu": sizes.host}
    for index, (layer, device) in enumerate(zip(layers, placement.devices, strict=True)):
        offloaded = layer.offloadable * (index < placement.offloaded)
        used[device] += layer.size(placement.context) - offloaded
        used["cpu"] += offloaded
    room = {card.name: card.free - RESERVE for card in machine.cards} | {"cpu": machine.memory}
    assert all(size <= room[device] for device, size in used.items())
    assert list(placement.devices) == sorted(placement.devices)  # the CPU first, then one run for each card
    assert placement.context == (context or placement.context)


def test_a_load_that_runs_out_of_memory_is_tried_again_with_less():
    tried = []

    def load(placement):
        tried.append((str(placement), placement.context))
        if placement.kind == "gpu":
            raise hardware.out_of_memory(str(placement), placement.context)

    assert devices.load_placed(load, model(20), cards(24), None, None).kind == "split"
    assert tried == [("cuda:0", 16384), ("cuda:0 + 10% cpu", 8192)]
    with pytest.raises(ModelError, match="Out of memory on cuda:0"):
        devices.load_placed(load, model(20), cards(24), "cuda:0", None)


def test_a_named_card_is_tried_to_its_last_byte_and_a_refusal_says_what_would_work():
    assert devices.load_placed(lambda _: None, model(11.5), cards(12), "cuda:0", None).context == 2048
    with pytest.raises(ModelError, match=r"needs 17.4 GB, and there is 12.9 GB on cuda:0\..*no --device"):
        devices.load_placed(pytest.fail, model(16), cards(12), "cuda:0", None)
    with pytest.raises(ModelError, match=r"34.4 GB of main memory\. Try a smaller --context"):
        devices.load_placed(pytest.fail, model(20), [], None, 131072)


@pytest.mark.parametrize(
    ("size", "device", "expected"),
    [(17, None, "gpu"), (40, None, "split"), (70, None, "no"), (17, "cpu", "cpu"), (40, "cuda:0", "no")],
)
@pytest.mark.parametrize("engine", ["llama", "transformers"])
def test_a_download_is_judged_by_the_cards_whole_memory(monkeypatch, engine, size, device, expected):
    busy = [replace(card, total=24 * GB) for card in cards(2)]
    monkeypatch.setattr(llama_library, "cards", lambda: busy)
    monkeypatch.setattr(hardware, "torch_cards", lambda: busy)
    assert devices.fit(size * 10**9, engine, ModelOptions(device=device)) == expected
    assert devices.room(engine, ModelOptions()) == "25.8 GB on cuda:0 and 34.4 GB of main memory"
