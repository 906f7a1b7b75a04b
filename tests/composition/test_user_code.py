"""A user's own functions: their arguments, and what they read from around them."""

import numpy as np
import pytest

import ranvier as rv

T, UDF = rv.TransferMechanism, rv.UserDefinedFunction


def scaled(x, gain=2, shift=0.5, mode="plain"):
    return x * gain + shift if mode == "plain" else -x


def test_defaults_are_parameters_that_can_be_set_and_controlled(mode):
    unit = T(function=scaled)
    assert {"gain", "shift"} <= set(unit.parameter_ports)
    control = rv.ControlMechanism(control_signals=[("gain", unit)])
    net = rv.Composition([unit])
    assert net.run([1.0], execution_mode=mode) == 2.5
    unit.function.shift = 1
    net.add_node(control)
    net.run({unit: [1.0], control: [3.0]}, execution_mode=mode)
    assert unit.value == 7


def test_arguments_that_are_not_numbers_are_part_of_the_code():
    unit = T(function=UDF(scaled, mode="negated"))
    net = rv.Composition([unit])
    assert net.run([1.0]) == -1
    unit.function.mode = "plain"
    assert net.run([1.0]) == 2.5
    assert unit.function.cust_fct_params == {"gain": 2, "shift": 0.5, "mode": "plain"}


def test_a_count_stays_an_int():
    assert UDF(lambda x, n: sum(x for _ in range(n)), n=3)(2.0) == 6


def test_params_hold_for_one_call():
    function = UDF(scaled, default_variable=[1.0])
    assert [function(), function(params={"gain": 4}), function()] == [2.5, 4.5, 2.5]


def test_standard_arguments(mode):
    unit = T(function=lambda x, context, params, gain=2.0: x * params["gain"])
    assert rv.Composition([unit]).run([1.0], execution_mode=mode) == 2
    seen = []

    def look(x, self, owner, context):
        seen.append((self, owner, context.execution_id))
        return x

    unit = T(function=look)
    rv.Composition([unit]).run([1.0], context="mine", execution_mode=rv.ExecutionMode.Python)
    assert seen == [(unit.function, unit, "mine")]


def test_expressions(mode):
    unit = T(function=UDF("np.tanh(variable) * k + f(1)", k=2, f=lambda n: n + 1))
    assert rv.Composition([unit]).run([1.0], execution_mode=mode) == pytest.approx(
        2 * np.tanh(1) + 2
    )
    with pytest.raises(rv.ArgumentError, match="'k'"):
        T(function="variable * k")


def test_a_stateful_parameter_takes_each_result(mode, tmp_path):
    function = UDF(lambda x, total: total + x, total=1, stateful_parameter="total")
    net = rv.Composition([T(input_shapes=2, function=function)])
    net.run([[1, 2], [3, 4]], execution_mode=mode)
    net.checkpoint(tmp_path / "net.checkpoint")
    restored = rv.restore(tmp_path / "net.checkpoint")
    assert restored.run([1, 1], execution_mode=mode).tolist() == [[6, 8]]


def test_calling_a_function_leaves_its_mechanism_alone():
    function = UDF(lambda x: x * 2)
    assert function(np.ones((2, 3))).shape == (2, 3)
    assert rv.ProcessingMechanism(input_shapes=[3, 3], function=function).value.shape == (2, 3)


def test_a_formula_may_write_to_views(mode):
    class Halved(rv.Function):
        def formula(self, x):
            first = x[..., :1]
            first /= 2
            return x

    net = rv.Composition([T(input_shapes=2, function=Halved)])
    assert net.run([1, 1], execution_mode=mode).tolist() == [[0.5, 1]]


def test_draws_in_code_that_is_only_traced_are_warned_of():
    rng = np.random.default_rng(0)

    class Noisy(rv.Function):
        def formula(self, x):
            return x + rng.normal()

    noisy = rv.AutodiffComposition([T(), T()], loss_spec=lambda y, t: y.sum() * rng.normal())
    for use in (
        lambda: Noisy()(1.0),
        lambda: rv.rules.Rule(lambda param: {"param": param + rng.normal()}),
        lambda: noisy.learn([[1.0]], [[1.0]]),
    ):
        with pytest.warns(UserWarning, match="np.random"):
            use()


def test_a_closure_that_changed_between_traces_is_warned_of(tmp_path):
    scale = 1.0
    net = rv.AutodiffComposition([T(), T()], loss_spec=lambda y, t: scale * (y - t).mean())
    net.checkpoint(tmp_path / "net.checkpoint")
    scale = 2.0
    net.learn([[3.0]], [[2.0]])
    assert net.torch_losses == 2
    scale = 3.0
    with pytest.warns(UserWarning, match="has changed"):
        net.learn(np.ones((3, 1)), np.ones(3), minibatch_size=3)
