"""Samples, the grid search, and the controller that simulates."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from ranvier.errors import CompositionError

P, C, Controller = rv.ProcessingMechanism, rv.Composition, rv.OptimizationControlMechanism


def searching(unit, samples, parameter=rv.SLOPE, watched=None, **more):
    signal = rv.ControlSignal((parameter, unit), allocation_samples=samples)
    more.setdefault("function", rv.GridSearch(save_values=True))
    return Controller(monitor_for_control=watched or unit, control=signal, **more)


def before(pathway, controller, **more):
    return C(pathway, controller=controller, controller_mode=rv.BEFORE, **more)


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        (rv.SampleSpec(1, 1.8, 0.2), [1, 1.2, 1.4, 1.6, 1.8]),
        (rv.SampleSpec(0, 1, 0.4), [0, 0.4, 0.8]),
        (rv.SampleSpec(1, 0, num=3), [1, 0.5, 0]),
        (rv.SampleSpec(function=lambda: 7, num=2), [7, 7]),
        (range(2), [0, 1]),
    ],
)
def test_samples(spec, wanted):
    samples = rv.SampleIterator(spec)
    assert [*samples] == samples() == wanted


@pytest.mark.parametrize("given", [{}, {"step": 0}, {"step": -1}, {"step": 0.5, "num": 2}])
def test_samples_that_cannot_be_are_refused(given):
    with pytest.raises(rv.SampleIteratorError):
        rv.SampleSpec(0, 1, **given)


@pytest.mark.parametrize(("direction", "pick"), [(rv.MAXIMIZE, max), (rv.MINIMIZE, min)])
def test_a_grid_search_alone_finds_what_a_loop_does(direction, pick):
    def objective(x):
        return np.sin(3 * x[0]) * np.cos(x[1]) + x[1] / 7

    space = [np.linspace(0, 2, 37), np.linspace(-1, 3, 29)]  # Several blocks, the last not full.
    search = rv.GridSearch(
        objective_function=objective, search_space=space, direction=direction, save_values=True
    )
    sample, value, _, values = search()
    assert_allclose(values, [objective(x) for x in itertools.product(*space)])
    assert_allclose(sample, pick(itertools.product(*space), key=objective))
    assert_allclose(value, pick(values))


def test_ties_go_to_the_first_or_to_any():
    given = {"objective_function": lambda x: np.sqrt(np.sign(x)), "search_space": [-1, 0, 1, 2, 3]}
    with np.errstate(invalid="ignore"):
        assert rv.GridSearch(**given)()[0] == 1
        search = rv.GridSearch(**given, select_randomly_from_optimal_values=True, seed=0)
        assert {search()[0].item() for _ in range(20)} == {1, 2, 3}


def test_simulations_are_among_neither_results_nor_logs(mode):
    unit = rv.TransferMechanism(integrator_mode=True, integration_rate=0.5)
    unit.set_log_conditions(rv.VALUE)
    net = before([unit], searching(unit, [1, 2, 3]), name="net")
    net.run([1, 1], execution_mode=mode)
    assert np.ravel(net.results).tolist() == [1.5, 2.25]
    assert np.ravel(unit.log.nparray_dictionary()["net"][rv.VALUE]).tolist() == [1.5, 2.25]
    assert net.controller.function.saved_values.tolist() == [0.75, 1.5, 2.25]


@pytest.mark.parametrize("estimates", [None, 7])
def test_simulations_leave_the_real_noise_alone(mode, estimates):
    def noisy(slope):
        noise = rv.NormalDist(standard_deviation=0.1)
        return rv.TransferMechanism(
            function=rv.Linear(slope=slope), integrator_mode=True, noise=noise
        )

    unit = noisy(1)
    net = before([unit], searching(unit, [1, 2, 3], num_estimates=estimates), seed=0)
    fixed = C([noisy(3)], seed=0)
    for each in (net, fixed):
        each.run(np.ones(5), execution_mode=mode)
    assert_allclose(net.results, fixed.results, rtol=1e-12)


def test_estimates_average_over_noise_alike_in_every_mode():
    def values(mode, **more):
        unit, square = rv.TransferMechanism(noise=rv.NormalDist()), P(function=np.square)
        controller = searching(unit, [1, 2], watched=square, num_estimates=3000, **more)
        before([unit, square], controller, seed=0).run([0], execution_mode=mode)
        return controller.saved_values

    first, *others = map(values, rv.ExecutionMode)
    assert_allclose(first, [1, 4], rtol=0.1)
    assert_allclose(first[1], 4 * first[0])
    assert_allclose(others, [first] * len(others), rtol=1e-9)
    apart = values(None, same_seed_for_all_allocations=False)
    assert abs(apart[1] - 4 * apart[0]) > 1e-6


def costly_network():
    a, b, total = P(name="a"), P(name="b"), P(name="total")
    signals = [
        rv.ControlSignal(
            (rv.SLOPE, node),
            allocation_samples=rv.SampleSpec(0, 3, 0.5),
            cost_options=[rv.CostFunctions.INTENSITY, rv.CostFunctions.ADJUSTMENT],
            adjustment_cost_function=rv.Linear(slope=0.3),
        )
        for node in (a, b)
    ]
    controller = Controller(
        state_feature_function=rv.AdaptiveIntegrator(rate=0.5),
        objective_mechanism=[total],
        control_signals=signals,
    )
    return C([[a, total], [b, total]], controller=controller, retain_old_simulation_data=True)


def test_costs_and_state_features_against_a_loop(mode, twins):
    inputs = np.random.default_rng(0).uniform(1, 12, (6, 2))
    grid = np.array([*itertools.product(np.arange(0, 3.1, 0.5), repeat=2)])
    slopes, expected, wanted, simulated = np.ones(2), np.zeros(2), [], []
    for x in inputs:
        wanted.append(slopes @ x)
        expected = (expected + x) / 2
        simulated += [*grid @ expected]
        costs = (np.exp(grid) + 0.3 * abs(grid - slopes)).sum(1)
        slopes = grid[np.argmax(grid @ expected - costs)]
    net = costly_network()
    a, b = net.nodes["a"], net.nodes["b"]
    net.run({a: inputs[:3, :1], b: inputs[:3, 1:]}, execution_mode=mode)
    for twin in twins(net):
        twin.run({a: inputs[3:, :1], b: inputs[3:, 1:]}, execution_mode=mode)
        assert_allclose(np.ravel(twin.results), wanted)
        assert_allclose(np.ravel(twin.simulation_results), simulated)
        assert_allclose(twin.controller.control_allocation.ravel(), slopes)


@pytest.mark.parametrize(
    ("features", "wanted"),
    [
        (lambda a, b: rv.SHADOW_INPUTS, 32),
        (lambda a, b: [b, a.input_port], 23),
        (lambda a, b: [b.output_port], 60),
        (lambda a, b: {b: [5]}, 52),
        (lambda a, b: {a: None}, 30),
        (lambda a, b: {a: (a, np.square)}, 34),
        (lambda a, b: [4], 44),
    ],
)
def test_forms_of_state_features(features, wanted):
    a, b, total = P(), P(function=rv.Linear(slope=10)), P()
    controller = searching(a, [1], watched=total, state_features=features(a, b))
    C([[a, total], [b, total]], controller=controller).run({a: 2, b: 3})
    assert controller.saved_values == wanted


def test_several_trials_for_each_estimate_keep_a_recurrent_input(mode):
    unit = rv.RecurrentTransferMechanism(matrix=[[0.5]])
    controller = searching(unit, [1, 2], num_trials_per_estimate=3)
    before([unit], controller).run([1], execution_mode=mode)
    assert controller.saved_values.tolist() == [1.75, 6]


def test_a_buffer_has_the_latest_inputs_simulated_in_order(mode, twins):
    unit = rv.TransferMechanism(integrator_mode=True, integration_rate=0.5)
    controller = searching(unit, [1], state_feature_function=rv.Buffer(history=2))
    controller.set_log_conditions("saved_values")
    for net in twins(before([unit], controller, name="net")):
        net.run([8, 4, 0], execution_mode=mode)
        logged = net.controller.log.nparray_dictionary()["net"]["saved_values"]
        assert np.ravel(logged).tolist() == [4, 5, 2]


def test_the_samples_can_change_between_runs(twins):
    unit = P()
    net = before([unit], searching(unit, [1, 2]), retain_old_simulation_data=True)
    assert net.run([1]) == 2
    net.controller.control_signals[0].allocation_samples = [1, 5, 3]
    for twin in twins(net):
        assert twin.run([1]) == 5
        assert np.ravel(twin.simulation_results).tolist() == [1, 5, 3]


def test_parameters_bring_their_own_samples(twins):
    slope = rv.ControlProjection(control_signal_params={rv.ALLOCATION_SAMPLES: [1, 4]})
    intercept = rv.ControlSignal(allocation_samples=[-1, 2])
    unit = P(function=rv.Linear(slope=slope, intercept=(1, intercept)))
    for net in twins(before([unit], Controller(monitor_for_control=unit))):
        assert net.run([-1]) == -1 + 2


def test_a_network_learns_under_a_controller_that_searches(mode):
    a, b = P(), P()
    settings = {"controller_mode": rv.BEFORE, "learning_rate": 0.01}
    net = rv.AutodiffComposition([a, b], controller=searching(b, [1, 2]), **settings)
    net.learn([[1.0]], [[1.0]], execution_mode=mode)
    assert_allclose(net.projections[0].matrix.base, [[1 - 0.01 * 2 * (2 - 1) * 2]])


def test_a_search_waits_for_the_condition_of_its_controller(mode, twins):
    unit = P()
    settings = {"controller_condition": rv.AtTrial(1), "retain_old_simulation_data": True}
    for net in twins(before([unit], searching(unit, [2, 3]), **settings)):
        net.run([1, 1, -1], execution_mode=mode)
        assert np.ravel(net.results).tolist() == [1, 3, -3]
        assert np.ravel(net.simulation_results).tolist() == [2, 3]


def test_each_simulation_takes_its_own_number_of_passes(mode):
    unit = rv.TransferMechanism(integrator_mode=True, integration_rate=0.1)
    rates = np.linspace(1, 5, 70)
    net = before([unit], searching(unit, rates, rv.INTEGRATION_RATE))
    ending = {rv.TimeScale.TRIAL: rv.Threshold(unit, rv.VALUE, 0.9, ">=", (0, 0))}
    net.run([1], termination_processing=ending, execution_mode=mode)
    left = 1 - 0.1 * rates
    assert_allclose(net.controller.saved_values, 1 - left ** np.ceil(np.log(0.1) / np.log(left)))
    net.controller.control_signals[0].allocation_samples, net.scheduler.max_passes = [0, 1], 99
    with pytest.raises(CompositionError, match="passes"):
        net.run([1], termination_processing=ending, execution_mode=mode, context="endless")


def test_an_outer_controller_foresees_what_an_inner_one_does(mode, twins):
    a, b = P(), P(function=lambda x: abs(x - 75))
    inner = before([a, b], searching(a, range(1, 11), watched=b))
    for net in twins(before([P(), inner], searching(a, range(1, 11), watched=b))):
        assert net.run([5], execution_mode=mode) == 5 * 10 * 10 - 75


def test_python_code_is_simulated_one_allocation_at_a_time():
    unit = P(function=rv.UserDefinedFunction(lambda x, a=1.0: x * a if a < 3 else 0 * x))
    net = before([unit], searching(unit, [1, 2, 3], "a"))
    net.run([1, 4], execution_mode=rv.ExecutionMode.Python)
    assert np.ravel(net.results).tolist() == [2, 8]


def test_repeats_in_lanes_each_search_for_themselves():
    net = costly_network()
    inputs = {net.nodes["a"]: [[9], [2], [5]], net.nodes["b"]: [[1], [7], [3]]}
    found = net.simulate(inputs, repeats=3, parameters={"b.slope": [0.5, 2]})
    for setting, slope in enumerate((0.5, 2)):
        net.nodes["b"].function.parameters.slope.set(slope, context=setting)
        net.run(inputs, context=setting)
        assert_array_equal(found[net.output_port][setting, -1].ravel(), np.ravel(net.results))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda unit: {"samples": None}, "allocation_samples"),
        (lambda unit: {"compute_net_outcome": lambda x, _: np.tile(x, 2)}, "needs one"),
        (lambda unit: {"state_features": [unit, unit]}, "only 1"),
        (lambda unit: {"state_features": {P(): unit}}, "INPUT nodes"),
        (lambda unit: {"state_features": [P().output_port]}, "add that"),
        (lambda unit: {"agent_rep": C()}, "agent_rep"),
        (lambda unit: {"num_estimates": 10**8}, "limit"),
    ],
)
def test_mistakes_are_named(arguments, message):
    unit = P()
    with pytest.raises(rv.RanvierError, match=message):
        C([unit], controller=searching(unit, **{"samples": [1]} | arguments(unit))).run([1])
