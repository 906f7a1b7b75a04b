"""Functions give PsyNeuLink's values: alone, in every mode, in sweeps and from checkpoints."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.function_cases import CASES, ONE, RECORD, SQUARE, TALL, TWO

import ranvier as rv

RECORDED = json.loads(RECORD.read_text("utf-8"))
SMOOTH = [case for case, (kind, *_) in CASES.items() if kind != "OneHot"]


def function_of(case):
    kind, arguments, x = CASES[case]
    return getattr(rv, kind)(default_variable=x, **arguments)


def side_by_side():
    """A composition with a node for each case, and the inputs by name."""
    inputs = {case: np.atleast_2d(x) for case, (_, _, x) in CASES.items()}
    nodes = [
        rv.ProcessingMechanism(default_variable=x, function=function_of(case), name=case)
        for case, x in inputs.items()
    ]
    return rv.Composition(nodes=nodes), {case: [x] for case, x in inputs.items()}


def assert_as_recorded(net):
    for case in CASES:
        value = np.concatenate(list(net.nodes[case].value))
        assert_allclose(value, np.ravel(RECORDED[case]), rtol=1e-9, atol=1e-12, err_msg=case)


@pytest.mark.parametrize("case", CASES)
def test_alone(case):
    result = function_of(case)()
    assert result.shape == np.shape(RECORDED[case])
    assert_allclose(result, RECORDED[case], rtol=1e-9, atol=1e-12)


def test_in_a_composition(mode):
    net, inputs = side_by_side()
    net.run(inputs, execution_mode=mode)
    assert_as_recorded(net)


def test_from_a_checkpoint_and_a_pickle(tmp_path):
    net, inputs = side_by_side()
    for twin in (rv.restore(net.checkpoint(tmp_path / "net")), pickle.loads(pickle.dumps(net))):
        twin.run(inputs, execution_mode=rv.ExecutionMode.Python)
        assert_as_recorded(twin)


@pytest.mark.parametrize("case", SMOOTH)
def test_the_derivative_is_that_of_finite_differences(case):
    function, x = function_of(case), np.array(CASES[case][2])
    x = x + np.random.default_rng(0).uniform(0, 0.01, x.shape)
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    wanted = np.array([(function(x + h) - function(x - h)).ravel() / 2e-6 for h in steps]).T
    found = function.derivative(x)
    if found.size == x.size and found.size != wanted.size:
        wanted = wanted.sum(0)
    elif found.size != wanted.size:
        rows = range(len(x))
        wanted = wanted.reshape(*x.shape, *x.shape)[rows, :, rows]
    assert_allclose(found.ravel(), wanted.ravel(), rtol=1e-5, atol=1e-7)


def trained_through(function):
    source = rv.ProcessingMechanism(input_shapes=3)
    out = rv.ProcessingMechanism(input_shapes=3, function=function, name="out")
    link = rv.MappingProjection(matrix=np.array(SQUARE) / 10)
    net = rv.AutodiffComposition([source, link, out], loss_spec=rv.Loss.SSE, seed=0)
    return net, link, np.full((1, sum(out.widths)), 0.3)


def test_a_step_of_learning_follows_the_derivative(mode):
    parts = [rv.Normalize(), rv.Angle(), rv.SoftMax(gain=rv.ADAPTIVE), rv.Energy(), rv.Reduce()]
    x = np.array(ONE[0]) @ np.array(SQUARE) / 10
    jacobian = np.eye(3)
    for function in parts:
        jacobian, x = np.atleast_2d(function.derivative(x)) @ jacobian, np.ravel(function(x))
    net, link, target = trained_through(parts)
    net.learn(ONE, target, learning_rate=0.1, execution_mode=mode)
    gradient = np.outer(ONE[0], 2 * (x - 0.3) @ jacobian)
    assert_allclose(link.matrix.base, np.array(SQUARE) / 10 - 0.1 * gradient, rtol=1e-9)


@pytest.mark.parametrize(
    ("make", "name", "values"),
    [
        (rv.SoftMax, "mask_threshold", [0.0, 1.1]),
        (lambda **given: rv.Stability(transfer_fct=rv.Logistic(**given)), "gain", [0.5, 2.0]),
        (lambda **given: [rv.Reduce(), rv.DriftDiffusionAnalytical(**given)], "noise", [1.0, 2.0]),
        (rv.GammaDist, "dist_shape", [0.5, 3.0]),
    ],
)
def test_a_member_of_a_sweep_does_what_it_does_alone(make, name, values):
    net, _, target = trained_through(make())
    if len(net.nodes["out"].widths) > 1:
        target = {port: [[0.3]] for port in net.nodes["out"].output_ports}
    runs = net.sweep(ONE, target, parameters={f"out.{name}": values})
    for losses, value in zip(runs.losses, values, strict=True):
        alone, _, same_target = trained_through(make(**{name: value}))
        if isinstance(target, dict):
            same_target = {port: [[0.3]] for port in alone.nodes["out"].output_ports}
        alone.learn(ONE, same_target)
        assert_allclose(np.ravel(losses), np.ravel(alone.losses), rtol=1e-9)


def test_where_psyneulink_is_at_fault():
    x, tall = np.array(TWO), np.array(TALL)
    cosines = x @ tall / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(tall, axis=0))
    assert_allclose(rv.MatrixTransform(matrix=TALL, normalize=True)(x), cosines)
    assert_allclose(rv.MatrixTransform(matrix=TALL, operation=rv.L0)(x[0]), [7.5, 8.5])
    assert_allclose(rv.CombineMeans(weights=[[2], [3]], exponents=[2, 1])([[1, 5], [4]]), [30])
    assert_allclose(rv.OneHot(mode=rv.MAX_VAL, tie=rv.LAST)([2, 1, 2]), [0, 0, 2])
    assert_allclose(rv.LossFunction(loss=rv.Loss.L0)(x), 6.25)
    adaptive = rv.SoftMax(gain=rv.ADAPTIVE)
    assert_allclose(adaptive(x), [adaptive(row) for row in x])


def test_an_adaptive_gain_is_finite_for_large_units():
    assert_allclose(rv.SoftMax(gain=rv.ADAPTIVE)([900, 900]), [0.5, 0.5])


def test_matrices_by_keyword():
    assert_allclose(rv.MatrixTransform(matrix=rv.HOLLOW_MATRIX)([1, 2, 4]), [6, 5, 3])
    assert_allclose(rv.Energy(matrix=rv.INVERSE_HOLLOW_MATRIX)([1, 2, 4]), 14)


@pytest.mark.parametrize("metric", [rv.EUCLIDEAN, rv.COSINE, rv.CORRELATION, rv.CROSS_ENTROPY])
def test_zeros_have_a_finite_distance_and_gradient(metric):
    function, zeros = rv.Distance(metric=metric), np.zeros((2, 3))
    assert function(zeros) == (metric in (rv.COSINE, rv.CORRELATION))
    assert np.isfinite(function.derivative(zeros)).all()


def test_ports_of_different_widths_share_one_softmax():
    items = rv.SoftMax(per_item=False)([[1, 2], [3]])
    assert_allclose(np.concatenate(items), np.exp([1, 2, 3]) / np.exp([1, 2, 3]).sum())
