"""Samples of a version 2 rule and of a fit's progress. Run this file to add missing ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ranvier as rv
from ranvier import fitting, rules

FIXTURES = Path(__file__).parents[1] / "fixtures"
RULE, FIT = FIXTURES / "rule-v2.json", FIXTURES / "fit-v1.json"


def whitened(param, grad, learning_rate):
    return {"param": param - learning_rate * (grad - grad @ grad.T @ grad)}


def fit(checkpoint):
    node = rv.TransferMechanism(noise=rv.NormalDist(), name="line")
    x = np.resize([-1.0, 1.0], 40)
    table = pd.DataFrame({"x": x, "y": 2 * x + np.random.default_rng(0).normal(size=40)})
    result = fitting.fit(
        rv.Composition([node]),
        table,
        inputs={node: "x"},
        outcomes={node: "y"},
        parameters={"line.slope": (0.2, 4)},
        repeats=256,
        seed=0,
        checkpoint=checkpoint,
    )
    # The likeliest slope of y = slope * (x + noise) solves a quadratic.
    return result, np.roots([1, np.mean(table.x * table.y), -np.mean(table.y**2)]).max()


def test_a_rule_with_matrix_products_loads_and_steps():
    x, y = rv.TransferMechanism(input_shapes=2), rv.TransferMechanism(input_shapes=3)
    start, pattern, target = np.arange(6).reshape(2, 3) / 10, np.array([1, -2]), np.ones(3)
    link = rv.MappingProjection(matrix=start)
    net = rv.AutodiffComposition(
        [x, link, y], rules.Rule.load(RULE), rv.Loss.SSE, learning_rate=0.01
    )
    net.learn([pattern], [target], execution_mode=rv.ExecutionMode.Python)
    gradient = np.outer(pattern, 2 * (pattern @ start - target))
    np.testing.assert_allclose(link.matrix.base, whitened(start, gradient, 0.01)["param"])
    assert json.loads(RULE.read_text("utf-8"))["version"] == 2


def test_a_finished_fit_resumes_without_scoring_again(tmp_path):
    result, likeliest = fit(shutil.copy(FIT, tmp_path))
    assert result.evaluations == 0
    assert result.parameters["line.slope"].item() == pytest.approx(likeliest, abs=0.2)


if __name__ == "__main__":
    if not RULE.exists():
        rules.Rule(whitened).save(RULE)
    if not FIT.exists():
        fit(FIT)
