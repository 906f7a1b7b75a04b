"""Integrators, decisions and competitive layers, against recurrences and closed forms."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ranvier as rv

X = np.array([[1.0, -2.0], [0.5, 0.0], [-1.0, 3.0]])

RECURRENCES = {
    "simple": (lambda: rv.SimpleIntegrator(rate=2, offset=1), lambda s, x: s + 2 * x + 1),
    "adaptive": (
        lambda: rv.AdaptiveIntegrator(rate=0.2, noise=1),
        lambda s, x: 0.8 * s + 0.2 * x + 1,
    ),
    "accumulator": (lambda: rv.AccumulatorIntegrator(rate=2, increment=3), lambda s, x: 2 * s + 3),
    "leaky": (
        lambda: rv.LeakyCompetingIntegrator(leak=3, noise=2, time_step_size=0.25),
        lambda s, x: s + (x - 3 * s) * 0.25 + 2 * 0.5,
    ),
    "interactive": (
        lambda: rv.InteractiveActivationIntegrator(rate=0.3, decay=0.1),
        lambda s, x: s + 0.3 * x * np.where(x > 0, 1 - s, s + 1) - 0.1 * s,
    ),
}


def results_of(mechanism, inputs, mode=None, seed=0):
    net = rv.Composition([mechanism], seed=seed)
    net.run({mechanism: inputs}, execution_mode=mode)
    return np.array(net.results)


@pytest.mark.parametrize("name", RECURRENCES)
def test_an_integrator_follows_its_recurrence_wherever_it_is(name, mode):
    make, step = RECURRENCES[name]
    states = [np.zeros(2)]
    for x in X:
        states.append(step(states[-1], x))
    for mechanism in (
        rv.IntegratorMechanism(input_shapes=2, function=make()),
        rv.TransferMechanism(input_shapes=2, integrator_mode=True, integrator_function=make()),
    ):
        assert_allclose(results_of(mechanism, X, mode)[:, 0], states[1:])


def test_euler_steps_of_the_oscillator_and_the_two_averages():
    oscillator = rv.FitzHughNagumoIntegrator(integration_method="EULER", initial_v=1, initial_w=2)
    v, w = 1 + 0.05 * (-1 / 3 + 1 - 2 + 0.5), 2 + 0.05 * (1 - 1.6 + 0.7) / 12.5
    assert_allclose(oscillator([0.5]), [[v], [w], [0.05]])
    short, long = 1 / (1 + np.exp(-np.array([0.9, 0.1])))
    assert_allclose(rv.DualAdaptiveIntegrator()([1.0]), (1 - short) * long)


def test_a_reset_takes_each_state_variable():
    unit = rv.IntegratorMechanism(function=rv.DriftDiffusionIntegrator(starting_value=1))
    unit.reset(4, previous_time=0.5)
    assert unit.execute(1).tolist() == [[5], [1.5]]
    unit.reset()
    assert unit.value.tolist() == [[1], [0]]
    with pytest.raises(rv.FunctionError, match="at most one value"):
        unit.reset(1, 2, 3)


def test_a_signal_resets_an_integrator(mode):
    cue = rv.ProcessingMechanism()
    counter = rv.IntegratorMechanism(function=rv.AccumulatorIntegrator(increment=1))
    control = rv.ControlMechanism(
        monitor_for_control=cue, control_signals=[("reset", counter)], modulation=rv.OVERRIDE
    )
    net = rv.Composition([[cue, control], [counter]])
    net.run({cue: [0, 0, 1, 0]}, execution_mode=mode)
    assert net.results[:, -1].ravel().tolist() == [1, 2, 0, 1]


@pytest.mark.parametrize("kind", ["transfer", "integrator"])
def test_noise_may_be_a_list_or_python(kind):
    def unit(noise):
        if kind == "transfer":
            return rv.TransferMechanism(input_shapes=2, noise=noise)
        return rv.IntegratorMechanism(input_shapes=2, function=rv.AdaptiveIntegrator(noise=noise))

    mixed = results_of(unit([5, rv.NormalDist(mean=2)]), np.zeros((500, 2)))[:, 0]
    assert (mixed[:, 0] == 5).all()
    assert_allclose([mixed[:, 1].mean(), mixed[:, 1].std()], [2, 1], atol=0.15)
    drawn = unit(np.random.default_rng(0).random).execute([0, 0])
    assert_allclose(drawn[0], np.random.default_rng(0).random(2))


def ddm(**options):
    function = rv.DriftDiffusionIntegrator(
        noise=1, threshold=0.8, non_decision_time=0.3, time_step_size=0.001
    )
    return rv.DDM(function=function, name="ddm", **options)


def test_steps_of_a_diffusion_agree_with_its_closed_form():
    choices, times = results_of(ddm(), np.ones(8000))[..., 0].T
    bound = 0.8 + 0.5826 * 0.001**0.5  # Steps overshoot a threshold by this much (Siegmund).
    assert_allclose((choices > 0).mean(), 1 / (1 + np.exp(-2 * bound)), atol=0.012)
    assert_allclose(times.mean(), 0.3 + bound * np.tanh(bound), atol=0.015)
    analytic = rv.DDM(
        function=rv.DriftDiffusionAnalytical(threshold=bound, noise=1, non_decision_time=0.3),
        output_ports=[rv.DECISION_OUTCOME, rv.RESPONSE_TIME, rv.PROBABILITY_UPPER_THRESHOLD],
    )
    means = results_of(analytic, np.ones(8000))[..., 0].mean(0)
    assert_allclose(means, [(choices > 0).mean(), times.mean(), (choices > 0).mean()], atol=0.02)


def test_a_diffusion_draws_alike_in_every_mode(mode):
    assert_allclose(results_of(ddm(), [2], mode), results_of(ddm(), [2], rv.ExecutionMode.LLVMRun))


def test_the_ports_of_a_choice_between_two_inputs(mode):
    unit = rv.DDM(
        function=rv.DriftDiffusionIntegrator(threshold=3),
        input_format=rv.ARRAY,
        output_ports=[rv.SELECTED_INPUT_ARRAY, rv.DECISION_VARIABLE_ARRAY],
    )
    assert results_of(unit, [[5, 4], [1, 2]], mode).tolist() == [
        [[5, 0], [3, 0]],
        [[0, 2], [0, -3]],
    ]


def test_a_deadline_ends_a_turn(mode):
    function = rv.DriftDiffusionIntegrator(threshold=10)
    unit = rv.DDM(function=function, max_executions_before_finished=4)
    assert results_of(unit, [1, 5], mode)[..., 0].tolist() == [[4, 4], [10, 2]]


def race(x, leak, competition, is_done):
    state, value, steps = np.zeros(3), np.full(3, 0.5), 0
    while not steps or not is_done(np.sort(value)):
        state = state + (x - leak * state - competition * (value.sum() - value)) * 0.1
        value, steps = 1 / (1 + np.exp(-state)), steps + 1
    return [
        value.argmax(),
        steps,
        steps * 0.1,
        competition * (value.sum() ** 2 - value @ value) / 2,
    ]


PORTS = [rv.DECISION_INDEX, rv.DECISION_STEPS, rv.DECISION_TIME, rv.ENERGY]


@pytest.mark.parametrize(
    ("criterion", "measure"),
    [
        (rv.VALUE, lambda v: v[2] - 0.35),
        (rv.MAX_VS_NEXT, lambda v: v[2] - v[1]),
        (rv.MAX_VS_AVG, lambda v: v[2] - v[:2].mean()),
    ],
)
def test_accumulators_race_to_each_criterion(criterion, measure, mode):
    x = np.array([1.0, 4.0, 2.0])
    unit = rv.LCAMechanism(
        input_shapes=3, leak=1.5, competition=2, threshold=0.6 if criterion == rv.VALUE else 0.25,
        threshold_criterion=criterion, output_ports=[rv.RESULT, *PORTS],
    )  # fmt: skip
    found = rv.Composition([unit]).run({unit: [x]}, execution_mode=mode)
    assert_allclose(np.concatenate(found[1:]), race(x, 1.5, 2, lambda v: measure(v) >= 0.25))


def test_the_parts_of_the_weights_agree_with_the_matrix():
    layer = rv.LCAMechanism(input_shapes=2, self_excitation=3, competition=2)
    net = rv.Composition([layer])
    net.run([[1, 0]])
    net.run([[1, 0]], context="other")
    layer.parameters.competition.set(5, net)
    layer.parameters.auto.set([1, 4], net)
    assert layer.parameters.matrix.get(net).tolist() == [[1, -5], [-5, 4]]
    assert layer.parameters.hetero.get("other").tolist() == [[0, -2], [-2, 0]]
    layer.matrix = [[1, 2], [3, 4]]
    assert (layer.auto + 1).tolist() == [2, 5]
    assert layer.competition.base.tolist() == [[0, -2], [-3, 0]]


def test_competition_can_be_swept_and_controlled():
    def layer(competition=1):
        return rv.LCAMechanism(input_shapes=2, competition=competition, name="lca")

    inputs, swept = [[1, 0]] * 3, layer()
    expected = [results_of(layer(competition), inputs)[-1] for competition in (0, 3)]
    found = rv.Composition([swept]).simulate(inputs, parameters={"lca.competition": [0, 3]})
    assert_allclose(np.reshape(found[swept], (2, 3, 1, 2))[:, -1], expected)
    assert swept.competition.base.max() == 1

    cue, controlled = rv.ProcessingMechanism(), layer()
    control = rv.ControlMechanism(
        monitor_for_control=cue, control_signals=[(rv.HETERO, controlled)]
    )
    rv.Composition([[cue, control], [controlled]]).run({cue: [3] * 3, controlled: inputs})
    assert_allclose(controlled.value, expected[1])


@pytest.mark.parametrize(("k_value", "winners"), [(1, 1), (0.4, 2), (-1, 4)])
def test_k_winners_take_all(k_value, winners, mode):
    layer = rv.KWTAMechanism(input_shapes=5, k_value=k_value, function=rv.Linear, threshold=1)
    x = np.array([4.0, 9, 2, 7, 5])
    edge = np.sort(x)[::-1][winners - 1 : winners + 1].mean()
    assert_allclose(results_of(layer, [x], mode)[0, 0], x - edge + 1)


def test_feedback_may_have_a_port_of_its_own(mode):
    layer = rv.RecurrentTransferMechanism(
        input_shapes=2,
        has_recurrent_input_port=True,
        combination_function=lambda x: x[0] - 2 * x[1],
    )
    assert results_of(layer, [[1, 2], [0, 0]], mode)[:, 0].tolist() == [[1, 2], [-4, -2]]


@pytest.mark.parametrize(
    ("measure", "comparison", "threshold", "last"),
    [
        (max, ">", 0.8, 0.875),
        (np.mean, ">=", 0.7, 0.75),
        (rv.Distance(metric=rv.EUCLIDEAN), "<", 0.1, 0.9375),
        (lambda pair: pair[0, 0] / (pair[1, 0] + 1e-9), "<", 1.2, 0.875),
        (rv.TimeScale.TIME_STEP, None, 2, 0.75),
    ],
)
def test_each_form_of_termination_measure(measure, comparison, threshold, last, mode):
    unit = rv.TransferMechanism(
        integrator_mode=True, termination_measure=measure,
        termination_comparison_op=comparison, termination_threshold=threshold,
    )  # fmt: skip
    assert results_of(unit, [1], mode) == last


def test_executions_are_counted_afresh_in_each_trial(mode):
    counter = rv.TransferMechanism(
        integrator_mode=True, integrator_function=rv.SimpleIntegrator(rate=1),
        termination_measure=rv.TimeScale.TRIAL, termination_threshold=3,
    )  # fmt: skip
    assert results_of(counter, [1, 1], mode).ravel().tolist() == [3, 6]


def test_an_integrator_function_shares_its_mechanisms_parameters_and_state():
    function = rv.SimpleIntegrator(rate=3, initializer=1)
    first, second = (
        rv.TransferMechanism(integrator_mode=True, integrator_function=function) for _ in range(2)
    )
    function.rate = 10
    function.reset(2)
    assert (first.execute(1), second.execute(1)) == (12, 4)
    assert (function.previous_value, first.integration_rate.base) == (12, 10)


def test_the_gradient_reaches_through_the_whole_past_of_a_leaky_integrator():
    source = rv.TransferMechanism()
    function = rv.LeakyCompetingIntegrator(leak=2)
    leaky = rv.TransferMechanism(integrator_mode=True, integrator_function=function)
    link = rv.MappingProjection(matrix=[[0.0]])
    net = rv.AutodiffComposition([source, link, leaky], learning_rate=1, loss_spec=rv.Loss.SSE)
    net.learn([[1], [0], [0]], [[0], [0], [1]])
    assert_allclose(link.matrix.base, 2 * 0.1 * 0.8**2)


@pytest.mark.parametrize(
    ("trajectory", "halfway"),
    [
        (rv.LinearTimer, 2),
        (rv.AcceleratingTimer, 1 + np.exp(-0.5)),
        (rv.DeceleratingTimer, 4 - 3**0.5),
        (rv.AsymptoticTimer, 2.8),
    ],
)
def test_a_timer_follows_its_trajectory_and_stays_at_the_end(trajectory, halfway, mode):
    timer = rv.TimerMechanism(trajectory=trajectory, start=1, end=3, increment=0.1, duration=0.2)
    end = 2.98 if trajectory is rv.AsymptoticTimer else 3
    assert_allclose(results_of(timer, [1, 1, 1], mode).ravel(), [halfway, end, end])
    assert timer.finished


def test_a_point_on_a_sphere_moves_along_great_circles(mode):
    def path(inputs, **options):
        function = rv.DriftOnASphereIntegrator(initializer=[0, 2, 0], **options)
        unit = rv.ProcessingMechanism(input_shapes=len(inputs[0]), function=function)
        return results_of(unit, inputs, mode)[:, 0]

    assert_allclose(path([[0.5]] * 4)[:, 1], np.cos([0.5, 1, 1.5, 2]))
    assert_allclose(path([[0, 0, 5]], rate=1 / 3), [[0, 3**0.5 / 2, 0.5]], atol=1e-12)
    assert_allclose(path([[0.3, 0.4]])[0, 1], np.cos(0.5))
    assert_allclose(np.linalg.norm(path([[0, 0]] * 9, noise=1), axis=1), 1)


STORED = {
    "timer": lambda: rv.TimerMechanism(trajectory=rv.AcceleratingTimer, end=5),
    "sphere": lambda: rv.IntegratorMechanism(function=rv.DriftOnASphereIntegrator(noise=[1, 2, 3])),
    "ddm": lambda: ddm(output_ports=[rv.DECISION_OUTCOME, rv.RESPONSE_TIME]),
    "analytic": lambda: rv.DDM(input_format=rv.ARRAY, output_ports=[rv.SELECTED_INPUT_ARRAY]),
    "lca": lambda: rv.LCAMechanism(
        input_shapes=2, leak=2, time_step_size=0.05, noise=rv.NormalDist(), threshold=0.55,
        output_ports=[rv.RESULT, *PORTS],
    ),
    "kwta": lambda: rv.KWTAMechanism(input_shapes=3, k_value=1, average_based=True),
    "port": lambda: rv.RecurrentTransferMechanism(
        input_shapes=2, has_recurrent_input_port=True, combination_function=lambda x: x[0] - x[1]
    ),
    "measure": lambda: rv.TransferMechanism(
        integrator_mode=True, termination_measure=rv.Distance, termination_threshold=0.01
    ),
    "mixed": lambda: rv.IntegratorMechanism(
        input_shapes=2, function=rv.SimpleIntegrator(noise=[1, rv.UniformDist()])
    ),
    "oscillator": lambda: rv.IntegratorMechanism(function=rv.FitzHughNagumoIntegrator(mode=0.5)),
}  # fmt: skip


@pytest.mark.parametrize("name", STORED)
def test_copies_and_checkpoints_go_on_alike(name, tmp_path):
    unit = STORED[name]()
    net, inputs = rv.Composition([unit], seed=0), [np.arange(unit.input_port.width) + 2.0] * 2
    net.run(inputs)
    net.checkpoint(tmp_path / "net")
    twins = [rv.restore(tmp_path / "net"), copy.deepcopy(net)]
    twins += [] if name == "port" else [pickle.loads(pickle.dumps(net))]
    expected = np.concatenate(net.run(inputs))
    for twin in twins:
        assert_allclose(np.concatenate(twin.run(inputs)), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rv.DDM(input_shapes=2), "input_format=ARRAY"),
        (lambda: rv.DDM(function=rv.Linear), "DriftDiffusionAnalytical or"),
        (lambda: ddm(output_ports=[rv.RT_CORRECT_MEAN]), "only with DriftDiffusionAnalytical"),
        (lambda: rv.LCAMechanism(competition=1, hetero=1), "disagree"),
        (lambda: rv.LCAMechanism(threshold_criterion=rv.VALUE, termination_measure=max), "it or"),
        (lambda: rv.LCAMechanism(leek=1), "no argument 'leek'"),
        (lambda: rv.KWTAMechanism(input_shapes=4, k_value=2.5), "whole number from -4 to 4"),
        (lambda: rv.AdaptiveIntegrator(rate=[0.1, 0.2], offset=[1, 2, 3]), "one for each unit"),
        (lambda: rv.TransferMechanism(integrator_function=rv.Linear), "an integrator"),
        (lambda: rv.TransferMechanism(input_shapes=3, noise=[1, rv.NormalDist()]), "2 items"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(rv.RanvierError, match=message):
        make()
