from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest

from tests.support.toy_models import fill, prompt_of, random_model, table_model
from tuichat.decoding.sampler import Sampler, draw, log_total, shortlist, top
from tuichat.language.errors import ModelError
from tuichat.language.generation import Sampling
from tuichat.language.shapes import as_shape, regex
from tuichat.masks.matcher import Matcher
from tuichat.models.local import LocalModel
from tuichat.testing.toy import ToyEngine

LOGITS = np.log(np.array([0.15, 0.5, 0.05, 0.3], np.float32))
OPEN = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0}


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.15, 0.5, 0.05, 0.3]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [0.15**2, 0.5**2, 0.05**2, 0.3**2]),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_p": 0.9}, [0.15, 0.5, 0, 0.3]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"min_p": 0.5}, [0, 0.5, 0, 0.3]),
        ({"min_p": 1}, [0, 1, 0, 0]),
    ],
)
def test_each_sampler_gives_its_distribution(options, weights):
    sampling = Sampling(**OPEN | options)
    candidates = shortlist(LOGITS, sampling)
    drawn = Counter(draw(LOGITS, candidates, sampling, step / 1000) for step in range(1000))
    assert [drawn[token] / 1000 for token in range(4)] == pytest.approx(
        np.divide(weights, sum(weights)), abs=0.002
    )


@pytest.mark.parametrize("size", [3, 600, 50_000])
def test_top_equals_a_full_sort(size):
    logits = np.random.default_rng(size).normal(size=size).astype(np.float32)
    logits[::3] = -np.inf
    assert top(logits, 5).tolist() == np.argsort(-logits)[: min(5, size * 2 // 3)].tolist()


@pytest.mark.parametrize("offset", [-200, 0, 200])
@pytest.mark.parametrize("spread", [0.01, 4])
def test_a_large_vocabulary_is_ranked_and_summed_as_by_the_definitions(offset, spread):
    logits = np.random.default_rng(0).normal(offset, spread, 50_001).round(2).astype(np.float32)  # with ties
    logits[-1] = logits.max()
    ranked = np.argsort(-logits, kind="stable")
    for min_p, top_k in product((0, 0.05), (0, 3, 40)):
        kept = ranked[logits[ranked] >= logits.max() + 0.7 * np.log(max(min_p, 1e-12))]
        assert np.array_equal(shortlist(logits, Sampling(0.7, 1, top_k, min_p)), kept[: top_k or None])
    assert log_total(logits) == pytest.approx(np.logaddexp.reduce(logits.astype(float)), abs=1e-5)


def test_asking_about_a_few_tokens_chooses_as_masking_first_does():
    vocabulary = ToyEngine(None).vocabulary
    numbers, random, masks = np.random.default_rng(1), Random(1), 0
    for case in range(1500):
        shape = random.choice([regex("[a-m]*"), regex("[^a-m]+"), as_shape(str)])
        matcher = Matcher(vocabulary, shape.constraint)
        logits = numbers.normal(0, 3, vocabulary.size).astype(np.float32)
        sampling = Sampling(
            random.choice([0, 0.7, 1.5]),
            random.choice([0.6, 1]),
            random.choice([0, 3, 40]),
            random.choice([0, 0.05]),
        )
        masked = np.where(matcher.allowed(), logits, -np.inf)
        expected = draw(masked, shortlist(masked, sampling), sampling, Random(case).random())
        whole, asked = matcher.allowed, []
        matcher.allowed = lambda whole=whole, asked=asked: asked.append(1) or whole()
        assert Sampler(matcher, frozenset(vocabulary.end), sampling, Random(case)).choose(logits) == expected
        masks += len(asked)
    assert 300 < masks < 1200


async def test_a_seed_repeats_and_no_seed_does_not():
    async def text(seed):
        return (await fill(random_model(spread=1), sampling=Sampling(seed=seed), max_tokens=30)).text

    assert await text(0) == await text(0) != await text(1)
    assert await text(None) != await text(None)


async def test_one_seed_does_not_give_every_prompt_the_same_luck():
    model, sampling = table_model({"": {"heads": 0.5, "tails": 0.5}}), Sampling(seed=1)
    tosses = [
        await fill(model, prompt=prompt_of(f"u:Toss {count}"), sampling=sampling) for count in range(20)
    ]
    assert {toss.text for toss in tosses} == {"heads", "tails"}


async def test_logits_that_are_not_numbers_are_the_models_fault():
    with pytest.raises(ModelError, match="not a number"):
        await fill(LocalModel(ToyEngine(lambda read: np.nan), "damaged"))
