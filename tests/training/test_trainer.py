from dataclasses import replace
from random import Random

import pytest
import torch

from tests.support.checkpoints import make_checkpoint
from tuichat.engines import hardware
from tuichat.language.errors import ModelError
from tuichat.language.generation import ModelOptions
from tuichat.threads import Job
from tuichat.training import recipe
from tuichat.training.packing import BATCH, Sample, batches, pack
from tuichat.training.trainer import Trainer


def random_samples(random, count):
    """They share prefixes of every length, and some are alike or begin others."""
    samples = [Sample([5, 6, 7], 1)]
    for _ in range(count):
        tokens = random.choice(samples).tokens
        tokens = tokens[: random.randint(1, len(tokens))] + random.choices(
            range(3, 7), k=random.randint(1, 9)
        )
        samples.append(Sample(tokens, random.randrange(1, len(tokens))))
    return samples


def trainer_for(folder, **settings):
    return Trainer(recipe.Recipe(str(folder), "base", None, "cpu", "float32", **settings))


def loss_of(trainer, packs):
    return sum(
        torch.nn.functional.cross_entropy(trainer.logits(tree), torch.tensor(tree.labels), reduction="sum")
        for tree in packs
    )


@pytest.mark.parametrize("side", [0, 12, 1000])
def test_a_tree_gives_the_loss_and_the_gradient_of_its_samples_read_alone(base, side):
    trainer, samples = trainer_for(base, recomputes=side == 12), random_samples(Random(side), 25)
    packs = pack(samples, side)
    assert all(len(tree.tokens) - max(tree.positions) - 1 <= side for tree in packs)
    together, alone = loss_of(trainer, packs), loss_of(trainer, [pack([one], 0)[0] for one in samples])
    assert together.item() == pytest.approx(alone.item(), rel=1e-5)
    for ours, theirs in zip(
        *(torch.autograd.grad(one, trainer._weights) for one in (together, alone)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_dialogue_is_one_path_and_a_preamble_is_read_once():
    (path,) = pack([Sample([1, 2, 3, 9], 2), Sample([1, 2, 3, 4, 5, 9], 4)], 0)
    assert (path.tokens, path.labelled, path.labels) == ([1, 2, 3, 4, 5], [1, 2, 3, 4], [3, 9, 5, 9])
    (tree,) = pack([Sample([*range(200), row, 7, 9], 201) for row in range(4)], 100)
    assert (len(tree.tokens), len(tree.labels)) == (208, 8)


def test_a_sliding_window_gets_no_tree(base, tmp_path):
    assert trainer_for(base).takes_trees
    assert not trainer_for(make_checkpoint(tmp_path, "mistral", sliding_window=8)).takes_trees


def test_each_epoch_has_every_case_once_and_whole():
    cases = [[Sample([number, 1], 1)] * (number % 3 + 1) for number in range(20)]
    steps = list(batches(cases, 2, Random(0)))
    assert sorted(one for step in steps for one in step) == sorted(one for case in cases for one in case * 2)
    assert all(step.count(one) == one.tokens[0] % 3 + 1 for step in steps for one in step)
    assert sum(len(step) < BATCH for step in steps) <= 2


def test_a_run_that_would_not_fit_is_refused_with_a_base_that_would(base, monkeypatch):
    plan, options = recipe.prepare(str(base), ModelOptions(device="cpu"), Job()), ModelOptions()
    plan, work = replace(plan, dtype="float32"), recipe.Pass(2000, 10_000_000)
    monkeypatch.setattr(recipe, "parameter_count", lambda folder: 3_000_000_000)
    for gigabytes, recomputes in [(64, False), (24, True)]:
        monkeypatch.setattr(hardware, "total_memory", lambda room=gigabytes: room << 30)
        assert recipe.fitted(plan, work, options).recomputes == recomputes
    monkeypatch.setattr(hardware, "total_memory", lambda: 12 << 30)
    with pytest.raises(ModelError, match=r"needs about 1\d\.\d GB.*--base smollm2-1.7b would fit"):
        recipe.fitted(plan, work, options)


@pytest.mark.parametrize("name", ["gpt-oss-20b", "http://localhost:1/v1"])
def test_a_base_must_be_a_checkpoint(name):
    with pytest.raises(ModelError, match="takes a checkpoint"):
        recipe.prepare(name, ModelOptions(), Job())
