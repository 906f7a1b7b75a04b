"""PsyNeuLink's front for fitting."""

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import stats
from support.decisions import diffusion, trials

import ranvier as rv
from ranvier.errors import RanvierError


def estimation(table, keys=("rate", "threshold"), **options):
    model = diffusion()
    return model, rv.ParameterEstimationComposition(
        **{
            "nodes": [model.net],
            "parameters": {(key, model.ddm): np.linspace(0.3, 2, 5) for key in keys},
            "outcome_variables": [model.choice, model.time],
            "data": table.drop(columns="coherence").astype({"choice": "category"}),
            "optimization_function": "differential_evolution",
            "num_estimates": 4096,
            "initial_seed": 0,
            **options,
        }
    )


def test_data_is_fitted():
    table = trials(1500, rate=1.5, threshold=0.6, coherence=(1, -1))
    model, pec = estimation(table)
    inputs = {model.net: table[["coherence"]].to_numpy()}
    pec.controller.function.parameters.save_values.set(True)
    assert pec.run(inputs).shape == (1500, 2)
    found = pec.optimized_parameter_values
    assert found == pytest.approx({"ddm.rate": 1.5, "ddm.threshold": 0.6}, rel=0.1)
    assert pec.optimal_value == max(pec.controller.function.saved_values)
    score, outcomes = pec.log_likelihood(*found.values(), inputs=inputs, return_sim_data=True)
    assert (score, outcomes.shape) == (pec.optimal_value, (1500, 4096, 2))


def test_levels_get_a_value_each():
    table = pd.concat([trials(200, threshold=x).assign(told=f"at {x}") for x in (1.2, 0.5)])
    model, _ = estimation(table[["coherence", "choice", "rt"]])
    key = ("threshold", model.ddm)
    options = {"nodes": model.net, "parameters": {key: [0.3, 2]}, "depends_on": {key: "told"}}
    _, pec = estimation(table, outcome_variables=model.ddm, **options)
    names = pec.controller.function.fit_param_names
    assert names == ["ddm.threshold[at 0.5]", "ddm.threshold[at 1.2]"]
    right, wrong = (pec.log_likelihood(*x, inputs=[[1]]) for x in ((0.5, 1.2), (1.2, 0.5)))
    assert right > wrong + 100


def test_the_likelihood_is_that_of_the_rows_in_the_mask():
    node = rv.TransferMechanism(noise=rv.NormalDist())
    y, mask = np.linspace(-2, 3, 20), np.arange(20) % 3 > 0
    pec = rv.ParameterEstimationComposition(
        {("slope", node): [0.5, 3]},
        node,
        pathways=[node],
        data=y[:, None],
        likelihood_include_mask=mask,
        num_estimates=100_000,
        initial_seed=0,
    )
    wanted = stats.norm(2, 2).logpdf(y[mask]).sum()
    assert pec.log_likelihood(2, inputs=np.ones((20, 1))) == pytest.approx(wanted, abs=0.2)


@pytest.mark.parametrize("is_same", [None, False])
def test_an_objective_sees_trials_by_estimates_by_outcomes(is_same):
    noise, seen = rv.NormalDist(standard_deviation=0.01), []
    first, second = rv.TransferMechanism(name="first"), rv.TransferMechanism(noise=noise)

    def error(outcomes):
        seen.append(outcomes)
        return np.mean((outcomes[..., 0] - [[3], [6], [3]]) ** 2)

    pec = rv.ParameterEstimationComposition(
        {("slope", first): [0, 5]},
        second,
        rv.PECOptimizationFunction("differential_evolution", direction="minimize"),
        rv.Composition([first, second]),
        objective_function=error,
        num_estimates=7,
        num_trials_per_estimate=3,
        initial_seed=0,
        same_seed_for_all_parameter_combinations=is_same,
    )
    pec.run({first: [[1], [2]]})
    assert pec.optimized_parameter_values == pytest.approx({"first.slope": 3}, abs=0.02)
    assert seen[0].shape == (3, 7, 1)
    noises = [outcomes - outcomes.mean(1, keepdims=True) for outcomes in seen[:2]]
    assert np.allclose(*noises) == (is_same is None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distributed": True}, "executor="),
        ({"fit_method": "hierarchical"}, "by=column"),
        ({"objective_function": np.sum}, "not both"),
        ({"data": np.ones((5, 3))}, "send 2 numbers"),
        ({"outcome_variables": rv.TransferMechanism()}, "outcome_variables"),
        ({"parameters": {"rate": [0, 1]}}, "a pair"),
        ({"likelihood_include_mask": [True]}, "likelihood_include_mask"),
        ({"optimization_function": "grid"}, "method"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(RanvierError, match=message):
        estimation(trials(10), **options)


@pytest.mark.parametrize("form", ["class", "sampler", "study"])
def test_optuna_searches(form):
    node, kind = rv.TransferMechanism(name="node"), optuna.samplers.TPESampler
    methods = {"class": kind, "sampler": kind(seed=0)}
    methods["study"] = optuna.create_study(sampler=kind(seed=0), direction="maximize")
    pec = rv.ParameterEstimationComposition(
        {("slope", node): [0, 5]},
        node,
        rv.PECOptimizationFunction(methods[form], max_iterations=40),
        nodes=[node],
        objective_function=lambda outcomes: -abs(outcomes.item() - 6),
        initial_seed=0,
    )
    pec.run({node: [[2]]})
    assert pec.optimized_parameter_values == pytest.approx({"node.slope": 3}, abs=0.15)


def test_inputs_under_the_model_have_an_item_for_each_node():
    one, two = rv.TransferMechanism(name="one"), rv.TransferMechanism(input_shapes=2)
    total = rv.TransferMechanism()
    model = rv.Composition(pathways=[[one, total], [two, total]])
    pec = rv.ParameterEstimationComposition(
        {("slope", one): [0, 5]}, total, "differential_evolution", model, initial_seed=0
    )
    pec.controller.function.set_pec_objective_function(lambda x: -1 - abs(x.sum() - 16))
    pec.run({model: [[[1], [2, 3]], [[2], [4, 1]]]})
    assert pec.optimized_parameter_values == pytest.approx({"one.slope": 2}, abs=0.01)
