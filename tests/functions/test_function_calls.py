"""A function can be called by itself, and says what is wrong with its arguments."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ranvier as rv


def test_changes_last_for_one_call():
    line = rv.Linear(default_variable=[1, 2], slope=2, params={"slope": 3})
    assert_allclose(line(params={rv.SLOPE: 1}), [1, 2])
    assert_allclose(line.execute([1], runtime_params={"intercept": 4}), [7])
    assert_allclose(line.function(variable=1, slope=5), 5)
    assert_allclose(line(), [3, 6])
    distance = rv.Distance([[0, 0], [3, 4]])
    assert (distance(params={rv.METRIC: rv.EUCLIDEAN}), distance()) == (5, 7)


def test_a_call_takes_the_parameters_of_a_context_and_edits_nothing():
    node = rv.ProcessingMechanism(input_shapes=2, function=rv.SoftMax(gain=2))
    net = rv.Composition(nodes=[node])
    for context in "ab":
        net.run([[0, 0]], context=context)
    node.function.parameters.gain.set(np.log(3), "a")
    version = net._version.edits
    assert_allclose(node.function([0, 1], "a", {"output": rv.MAX_VAL}), [0, 0.75])
    assert_allclose(node.function([0, 1], "b"), [1 / (1 + np.e**2), 1 / (1 + np.e**-2)])
    assert net._version.edits == version


@pytest.mark.parametrize(
    "function",
    [
        rv.Linear(slope=2, scale=3, offset=1),
        rv.Logistic(gain=2, scale=3, offset=1),
        rv.Tanh(gain=2, scale=3, offset=0.1),
        rv.ReLU(gain=2, leak=0.1, scale=3, offset=1),
        rv.Exponential(rate=2, scale=3, offset=1),
        rv.SoftMax(gain=2),
    ],
    ids=repr,
)
def test_the_derivative_from_the_output(function):
    x = np.array([[0.5, -1.0, 0.2], [0.1, 0.3, -0.4]])
    assert_allclose(function.derivative(output=function(x)), function.derivative(x))


def test_the_derivative_of_a_winner_is_its_row_of_the_jacobian():
    x = [0.5, 2.0, -1.0]
    assert_allclose(rv.SoftMax(output=rv.MAX_VAL).derivative(x), rv.SoftMax().derivative(x)[1])


def test_the_result_can_be_given_a_number_of_axes():
    line = rv.Linear()
    line.output_type, line.enable_output_type_conversion = rv.FunctionOutputType.NP_2D_ARRAY, True
    assert line(1).shape == line([[[1]]]).shape == (1, 1)


def test_a_pickle_from_before_an_option_existed_has_its_default():
    function = rv.SoftMax()
    for option in ("per_item", "adaptive", "seed"):
        del vars(function)[option]
    assert_allclose(pickle.loads(pickle.dumps(function))([[0, 0], [1, 1]]), 0.5)


def test_a_shared_function_has_its_own_transfer_function_in_each_mechanism():
    function = rv.Stability(transfer_fct=rv.Linear(slope=2))
    one, other = (rv.ProcessingMechanism(input_shapes=2, function=function) for _ in range(2))
    other.function.transfer_fct.slope = 4
    assert (one.execute([1, 1]).item(), other.execute([1, 1]).item()) == (-2, -4)


def test_a_mask_that_has_no_effect_is_warned_of():
    with pytest.warns(UserWarning, match="mask_threshold"):
        rv.SoftMax(gain=rv.ADAPTIVE, mask_threshold=0.1)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: rv.Distance(metric="cosin"), "Did you mean 'cosine'"),
        (lambda: rv.Distance()([1, 2, 3]), "two items"),
        (lambda: rv.Rearrange([[0], [0]], arrangement=[(0, 2)]), "names item 2"),
        (lambda: rv.Rearrange(arrangement=[0.5]), "whole number"),
        (lambda: rv.Rearrange(["a"]), "real numbers"),
        (lambda: rv.MatrixTransform([0, 0], matrix=np.eye(3)), "a row for each"),
        (lambda: rv.Stability([0, 0], matrix=np.ones((2, 3))), "square"),
        (lambda: rv.Stability([0, 0], input_shapes=3), "width 3"),
        (lambda: rv.OneHot(mode=rv.MAX_VAL, indicator=True), "already says"),
        (lambda: rv.GammaDist(dist_shape=0), "dist_shape"),
        (lambda: rv.Linear(slope=[1, 2])([1, 2, 3]), "do not fit"),
        (lambda: rv.SoftMax(output=rv.PROB).derivative([1, 2]), "no derivative"),
        (lambda: rv.Gaussian().derivative(output=[0.1]), "give input="),
        (lambda: rv.Linear().convert_output_type([1, 2], rv.FunctionOutputType(0)), "shape"),
    ],
)
def test_what_is_wrong_is_named(act, cause):
    with pytest.raises(rv.FunctionError, match=cause):
        act()


def test_an_unknown_parameter_of_a_call_is_refused():
    with pytest.raises(rv.ArgumentError, match="Did you mean 'slope'"):
        rv.Linear()(1, params={"slop": 2})
