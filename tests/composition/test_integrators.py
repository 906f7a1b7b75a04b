"""Resets, switches, thresholds and traces of integrators. Listed values are PsyNeuLink 0.21's."""

import numpy as np
import pytest

import ranvier as rv
from ranvier.errors import CompositionError, SettingError

X = np.random.default_rng(0).normal(size=(5, 2))
W = np.array([[0.5, -0.3], [0.2, 0.8]])


def integrator(**options):
    unit = rv.TransferMechanism(**{"integrator_mode": True, "name": "unit", **options})
    return rv.Composition([unit]), unit


@pytest.mark.parametrize(
    ("own", "for_all", "listed", "start", "expected"),
    [
        (rv.AtTrial(1), rv.AtTrial(2), None, None, [0.5, 0.5, 0.75, 0.875]),
        (rv.AtTrial(1), rv.Never(), None, None, [0.5, 0.5, 0.75, 0.875]),
        (rv.Never(), rv.AtTrial(2), None, None, [0.5, 0.75, 0.5, 0.75]),
        (rv.AtTrial(1), None, rv.AtTrial(2), None, [0.5, 0.75, 0.5, 0.75]),
        (rv.AtTrial(1), None, rv.Never(), None, [0.5, 0.75, 0.875, 0.9375]),
        (rv.AtTrial(2), None, None, 4, [0.5, 0.75, 2.5, 1.75]),
        (rv.AtTrial(1), None, rv.AtTrial(2), 4, [0.5, 0.75, 2.5, 1.75]),
        (rv.Never(), None, None, 4, [2.5, 1.75, 1.375, 1.1875]),
    ],
)
def test_which_reset_holds(own, for_all, listed, start, expected):
    net, unit = integrator(reset_stateful_function_when=own)
    when, to = listed and {unit: listed}, start and {unit: start}
    net.run([1] * 4, reset_stateful_functions_when=when or for_all, reset_stateful_functions_to=to)
    assert net.results.ravel().tolist() == expected


def test_a_reset_by_hand_waits_for_no_condition():
    net, unit = integrator(reset_stateful_function_when=rv.AtTrial(2))
    net.reset({unit: 4})
    assert net.run([1]) == 2.5


@pytest.mark.parametrize(
    ("how", "began", "expected"),
    [
        (None, True, [12.5, 9.875, 15.3125]),
        (None, False, [0.95, 1.2125, 2.31875]),
        (rv.LAST_INTEGRATED_VALUE, True, [1.409375, 1.55703125, 1.6677734375]),
        (rv.RESET, True, [0.95, 1.2125, 0.95]),
    ],
)
def test_where_integration_resumes(how, began, expected):
    options = {"integration_rate": 0.25, "function": rv.Linear(slope=2), "initial_value": 0.3}
    net, unit = integrator(integrator_mode=began, on_resume_integrator_mode=how, **options)
    net.run([1, 1])
    unit.integrator_mode = False
    assert net.run([4]) == 8
    unit.integrator_mode = True
    net.run([1, 1])
    for is_on in (False, True, True):
        unit.integrator_mode = is_on
    net.run([1])
    np.testing.assert_allclose(net.results.ravel()[3:], expected)


def test_the_mode_belongs_to_a_context(mode, tmp_path):
    net, unit = integrator()

    def run(net, x, contexts):
        return [net.run([x], context=name, execution_mode=mode).item() for name in contexts]

    run(net, 1, "ba")
    unit.parameters.integrator_mode.set(False, "a")
    assert unit.integrator_mode is False
    assert unit.parameters.integrator_mode.get("b") is True
    for each in (rv.restore(net.checkpoint(tmp_path / "net")), net):
        assert run(each, 4, "abc") == [4, 2.25, 2]
        each.nodes["unit"].parameters.integrator_mode.set(True, "a")
        assert run(each, 1, "ab") == [2.5, 1.625]
    net.reset(context="a")
    assert run(net, 1, "a") == [0.5]


def test_the_mode_can_be_switched_for_one_call():
    net, unit = integrator()
    for x, parameters in ((1, None), (4, {unit: {"integrator_mode": False}}), (1, None)):
        net.run([x], runtime_params=parameters)
    assert net.results.ravel().tolist() == [0.5, 4, 0.75]


def test_an_integrator_settles_to_its_threshold(mode, tmp_path):
    net, unit = integrator()
    unit.termination_threshold = 0.01
    net.run([1, 1, 3], execution_mode=mode)
    assert net.results.ravel().tolist() == [0.9921875, 0.99609375, 2.9921722412109375]
    assert unit.execute(1) == 0.9921875
    assert rv.restore(net.checkpoint(tmp_path / "net")).run([0]) == net.run([0])
    unit.termination_threshold = None
    assert unit.termination_threshold.get() is None
    assert net.run([1], context="new") == 0.5


def test_a_threshold_for_one_call_leaves_the_next_alone(tmp_path):
    net, unit = integrator()
    assert net.run([1], runtime_params={unit: {"termination_threshold": 0.01}}) == 0.9921875
    assert rv.restore(net.checkpoint(tmp_path / "net")).run([1], context="new") == 0.5


def test_a_recurrent_layer_hears_itself_while_it_settles(mode):
    unit = rv.RecurrentTransferMechanism(
        input_shapes=2, hetero=-0.3, auto=0.1, integrator_mode=True, termination_threshold=0.01
    )
    net = rv.Composition([unit])
    net.run([[1, 0.5], [1, 2]], execution_mode=mode)
    expected = [1.02468882375, 0.22498349625, 0.4337250597157696, 2.0662539632666723]
    np.testing.assert_allclose(net.results.ravel(), expected)


def test_bad_settings_are_refused():
    net, unit = integrator(termination_threshold=1e-9)
    unit.max_iterations = 5
    with pytest.raises(CompositionError, match="limit of 5 iterations"):
        net.run([1])
    for name, value in [
        ("termination_threshold", -1),
        ("termination_threshold", [1, 2]),
        ("termination_measure", 3),
        ("on_resume_integrator_mode", "later"),
        ("integrator_mode", 2),
    ]:
        with pytest.raises(SettingError, match=name):
            setattr(unit, name, value)
    with pytest.raises(SettingError, match="is a switch"):
        rv.ControlSignal(("integrator_mode", unit))


def test_a_signal_acts_on_each_draw_of_noise(mode):
    def noise(modulation):
        cue, unit = rv.ProcessingMechanism(), rv.TransferMechanism(noise=rv.NormalDist())
        control = rv.ControlMechanism(
            monitor_for_control=cue, control_signals=[(rv.NOISE, unit)], modulation=modulation
        )
        net = rv.Composition([[cue, control], [unit]], seed=0)
        net.run({cue: [10] * 4}, execution_mode=mode)
        return net.results[1:, -1]

    draws = noise(rv.DISABLE)
    assert draws.std() > 0.1
    np.testing.assert_allclose(noise(rv.MULTIPLICATIVE), 10 * draws)
    np.testing.assert_allclose(noise(rv.ADDITIVE), 10 + draws)
    np.testing.assert_allclose(noise(rv.OVERRIDE), 10)


def _freeze(net, link, unit):
    link.learnable = False
    net.run(X[2:4])
    link.learnable = True
    return [0.5, 0.5]


def _disable(net, link, unit):
    net.enable_learning = False
    net.run(X[2:4])
    net.enable_learning = True
    return [0.5, 0.5]


def _split_rates(net, link, unit):
    unit.integration_rate = [0.2, 0.7]
    net.run(X[2:4])
    unit.integration_rate = 0.5
    return [0.2, 0.7]


def _pause(net, link, unit):
    net.run(X[2:4])
    net.run(X, runtime_params={unit: {"integrator_mode": False}})
    return [0.5, 0.5]


@pytest.mark.parametrize("edit", [_freeze, _disable, _split_rates, _pause])
def test_an_eligibility_trace_follows_the_integral_through_edits(edit, tmp_path):
    unit, link = integrator(input_shapes=2)[1], rv.MappingProjection(matrix=W, name="link")
    net = rv.AutodiffComposition([rv.ProcessingMechanism(input_shapes=2), link, unit])
    net.run(X[:2])
    between = edit(net, link, unit)
    trace = np.zeros((2, 2))
    for x, rate in zip(X, np.array([[0.5] * 2] * 2 + [between] * 2 + [[0.5] * 2]), strict=True):
        trace = (1 - rate) * trace + rate * x[:, None]
    for each in (rv.restore(net.checkpoint(tmp_path / "net")), net):
        each.learn(X[4:], [[0, 0]], learning_rate=1.0)
        expected = W - trace * (trace * W).sum(0)
        np.testing.assert_allclose(each.projections["link"].matrix.base, expected)


def test_a_trace_that_could_not_be_kept_up_is_dropped():
    unit, link = integrator(input_shapes=2)[1], rv.MappingProjection(matrix=W)
    net = rv.AutodiffComposition([rv.ProcessingMechanism(input_shapes=2), link, unit])
    for combine in (rv.SUM, rv.PRODUCT):
        unit.input_port.combine = combine
        net.run(X)
    unit.input_port.combine = rv.SUM
    output = net.learn(X[:1], [[0, 0]], learning_rate=1.0)
    np.testing.assert_allclose(link.matrix.base, W - 0.5 * X[0][:, None] * output)
