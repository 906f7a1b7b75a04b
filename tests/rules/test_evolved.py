"""The shipped rule that a search found."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ranvier as rv
from ranvier import rules, search
from ranvier.search import suite

FOUND = rules.Rule.load(Path(__file__).parents[1] / "fixtures" / "searched-rule.json")


@pytest.mark.parametrize("shape", [(7, 12), (12, 7), (9,)])
def test_it_takes_the_steps_of_the_rule_that_the_search_wrote(shape):
    generator = torch.Generator().manual_seed(0)
    start, *grads = torch.randn((31, *shape), generator=generator, dtype=torch.float64)
    moves = []
    for rule in (rules.evolved(), FOUND):
        weights = torch.nn.Parameter(start.clone())
        optimizer = rule.optimizer([weights])
        for weights.grad in grads:
            optimizer.step()
        moves.append((weights - start).detach().numpy())
    assert_allclose(*moves, atol=1e-3 * np.abs(moves[1]).max())


def test_it_beats_adamw_when_both_are_tuned():
    network = suite.Perceptron("waves", [12, 12], rv.Tanh, 200, schedule="cosine", has_biases=True)
    task = suite.task_of(network, suite.waves(np.random.default_rng(5), 640))
    tuned = search.tune(["evolved", "adamw"], [task])
    ours, theirs = search.evaluate(tuned, task.varied(seed=1))
    assert ours < 0.8 * theirs
