"""Drafts follow what the device's passes cost. The clock is made up."""

from random import Random
from types import SimpleNamespace

import pytest

from tests.decoding.test_speculation_and_cache import PASSAGE, reciting
from tests.support.toy_models import fill, prompt_of
from tuichat.engines import base
from tuichat.engines.pass_cost import PassCost
from tuichat.language.generation import Sampling


@pytest.mark.parametrize("widths", [(1, 2, 5), (16, 20, 32)])
@pytest.mark.parametrize("cost", [0.1, 0.3])
def test_the_cost_is_found_through_stalls_and_a_growing_context(widths, cost):
    found, random = PassCost(), Random(0)
    for number in range(200):
        tokens, stall = random.choice(widths), 0.2 * (random.random() < 0.1)
        found.record(tokens, 0.005 * (1 + number / 1000) * (1 + cost * (tokens - 1)) + stall)
    assert found.per_token == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize("seed", [None, 1])
async def test_a_gpu_gets_more_drafts_than_a_cpu_unless_there_is_a_seed(monkeypatch, seed):
    async def passes(cost):
        model = reciting(PASSAGE)
        forward, now = model.engine._forward, [0.0]

        def timed(feeds):
            now[0] += 0.005 * (1 + cost * (sum(len(feed.tokens) for feed in feeds) - 1))
            return forward(feeds)

        model.engine._forward = timed
        monkeypatch.setattr(base, "time", SimpleNamespace(perf_counter=lambda: now[0]))
        for _ in range(2):
            result = await fill(model, prompt=prompt_of(f"u:{PASSAGE}"), sampling=Sampling(0, seed=seed))
        assert result.text == PASSAGE
        return result.usage.forward_passes

    on_gpu, on_cpu = await passes(0.01), await passes(0.5)
    assert on_gpu < on_cpu if seed is None else on_gpu == on_cpu
