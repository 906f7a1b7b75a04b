"""Objective mechanisms, control signals and their costs, gating, and the locus coeruleus."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ranvier as rv
from ranvier.errors import SettingError

P, C = rv.ProcessingMechanism, rv.Composition


def test_an_objective_weighs_what_it_monitors(mode, twins):
    a, b = P(name="a"), P(name="b")
    product = rv.LinearCombination(operation=rv.PRODUCT)
    objective = rv.ObjectiveMechanism([(a, 3, 1), (b, 1, -1)], function=product)
    assert objective.input_ports.names == ["Value of a [OutputPort-0]", "Value of b [OutputPort-0]"]
    for net in twins(C(nodes=[a, b, objective])):
        assert_allclose(net.run({a: 2, b: 4}, execution_mode=mode), [[1.5]])


def test_a_comparator_gives_the_error_and_its_summaries(mode, twins):
    a, b = P(input_shapes=2), P(input_shapes=2)
    ports = [rv.OUTCOME, "SSE", "MSE"]
    comparator = rv.ComparatorMechanism(sample=a, target=b, output_ports=ports)
    for net in twins(C(nodes=[a, b, comparator])):
        found = net.run({a: [1, 2], b: [4, 6]}, execution_mode=mode)
        assert [item.tolist() for item in found] == [[3, 4], [25], [12.5]]
    with pytest.raises(SettingError, match="one width"):
        rv.ComparatorMechanism(sample=a, target=P(input_shapes=3))


@pytest.mark.parametrize(
    "arguments",
    [
        lambda a, b: {"monitor_for_control": [a, b], "objective_mechanism": True},
        lambda a, b: {"objective_mechanism": [a, b]},
        lambda a, b: {
            "monitor_for_control": b,
            "objective_mechanism": rv.ObjectiveMechanism(a, function=lambda x: np.prod(x, axis=0)),
        },
    ],
)
def test_an_objective_comes_with_its_control_mechanism_and_gives_no_result(arguments, twins):
    a, b, unit = P(), P(), P()
    control = rv.ControlMechanism(control=(rv.SLOPE, unit), **arguments(a, b))
    for net in twins(C(nodes=[a, b, unit, control])):
        assert_allclose(net.run({a: 2, b: 3, unit: 5}), [[2], [3], [30]])
        assert len(net.get_nodes_by_role(rv.NodeRole.CONTROL_OBJECTIVE)) == 1


@pytest.mark.parametrize(
    ("option", "outcome"), [(rv.SEPARATE, [2, 3]), (rv.CONCATENATE, [2, 3]), (rv.COMBINE, [5])]
)
def test_outcome_ports(option, outcome):
    a, b = P(), P()
    control = rv.ControlMechanism(monitor_for_control=[a, b], outcome_input_ports_option=option)
    C(nodes=[a, b, control]).run({a: 2, b: 3})
    assert control.outcome.tolist() == outcome
    assert len(control.outcome_input_ports) == 1 + (option == rv.SEPARATE)


def test_signals_that_share_an_item_keep_their_own_defaults(mode, twins):
    a, b = P(), P()
    signals = [rv.ControlSignal((rv.SLOPE, a), default_allocation=2), (rv.SLOPE, b)]
    controller = rv.ControlMechanism([10], control=signals, default_allocation=3)
    for net in twins(C(nodes=[a, b], controller=controller)):
        net.run({a: [1, 1], b: [1, 1]}, execution_mode=mode)
        assert_allclose(np.ravel(net.results), [2, 3, 10, 10])
        net.reset()
        assert net.controller.control_allocation.tolist() == [[2], [3]]


def test_costs_follow_the_intensity(mode, twins):
    cue, unit = P(), P()
    signal = rv.ControlSignal(
        (rv.SLOPE, unit),
        transfer_function=rv.Linear(slope=2),
        cost_options=rv.CostFunctions.ALL,
        adjustment_cost_function=lambda change: change**2,
    )
    control = rv.ControlMechanism(
        monitor_for_control=cue,
        control=signal,
        compute_reconfiguration_cost=rv.Distance(metric=rv.EUCLIDEAN),
        compute_net_outcome=lambda outcome, cost: outcome / cost,
        name="control",
    )
    net = C(nodes=[cue, unit, control])
    net.run({cue: 2}, execution_mode=mode)
    for twin in twins(net):
        twin.run({cue: 0.5}, execution_mode=mode)
        found = twin.nodes["control"]
        own = found.control_signals[0]
        assert_allclose([own.intensity_cost, own.adjustment_cost], [[np.e], [9]])
        assert_allclose(own.duration_cost, [4 + 1])
        assert_allclose(found.costs, [np.e + 14])
        assert_allclose(found.net_outcome, [0.5 / (np.e + 14 + 1.5)])


def test_transfer_with_costs_alone():
    function = rv.TransferWithCosts(transfer_fct=rv.Linear(slope=3))
    assert function([1]) == 3
    function.enable_costs([rv.CostFunctions.INTENSITY, rv.CostFunctions.ADJUSTMENT])
    function([0.5])
    assert_allclose(function.combined_costs, [np.exp(1.5) + 1.5])
    assert function.disable_costs(rv.CostFunctions.INTENSITY) == rv.CostFunctions.ADJUSTMENT


def test_a_signal_can_act_on_the_cost_of_another(twins):
    unit = P()
    costly = rv.ControlSignal((rv.INTERCEPT, unit), cost_options=rv.CostFunctions.INTENSITY)
    first = rv.ControlMechanism(monitor_for_control=unit, control=costly, name="first")
    dearer = rv.ControlSignal(costly, rv.INTENSITY_COST_FCT_MULTIPLICATIVE_PARAM)
    second = rv.ControlMechanism(monitor_for_control=unit, control=dearer)
    for net in twins(C([unit, first, second])):
        net.run([2, 2])
        assert_allclose(net.nodes["first"].costs, [np.exp(2 * 2)])


@pytest.mark.parametrize(
    ("asked", "slope"),
    [
        (lambda: rv.CONTROL_PROJECTION, 6),
        (lambda: rv.ControlSignal, 6),
        (lambda: rv.ControlSignal(modulation=rv.ADDITIVE), 5),
        (lambda: rv.ControlProjection(function=rv.Linear(slope=10)), 60),
        (lambda: rv.ControlProjection(control_signal_params={rv.MODULATION: rv.OVERRIDE}), 3),
    ],
)
def test_a_parameter_asks_the_controller_for_a_signal(asked, slope, twins):
    cue, unit = P(), P(function=rv.Linear(slope=(2, asked())), name="unit")
    controller = rv.ControlMechanism(monitor_for_control=cue)
    for net in twins(C(nodes=[cue, unit], controller=controller)):
        assert net.run({cue: [3, 3], unit: [1, 1]})[1] == slope
        (projection,) = net.nodes["unit"].parameter_ports["slope"].mod_afferents
        assert projection.sender is net.controller.control_signals["unit[slope] ControlSignal"]


def test_a_parameter_or_a_projection_can_name_a_control_mechanism():
    control = rv.ControlMechanism(control_signals=["first", "second"])
    unit = P(function=rv.Linear(slope=(2, control), intercept=1))
    net = C(nodes=[unit])
    second = control.control_signals["second"]
    net.add_projection(rv.ControlProjection(second, unit.parameter_ports[rv.INTERCEPT]))
    assert net.run({unit: 1, control: 3}) == 2 * 3 + 1 * 3


@pytest.mark.parametrize(("feedback", "slopes"), [(False, [3, 5]), (True, [1, 3])])
def test_a_receiver_does_not_wait_for_a_signal_that_is_feedback(feedback, slopes, tmp_path):
    cue, unit = P(name="cue"), P(name="unit")
    control = rv.ControlMechanism(monitor_for_control=cue)
    net = C(nodes=[cue, control, unit])
    link = rv.ControlProjection(control, unit.parameter_ports[rv.SLOPE])
    net.add_projection(link, feedback=feedback)
    net.checkpoint(tmp_path / "net")
    for each in (net, rv.restore(tmp_path / "net")):
        each.run({each.nodes["cue"]: [3, 5], each.nodes["unit"]: [1, 1]})
        assert np.array(each.results)[:, -1, 0].tolist() == slopes


def test_a_node_that_leaves_takes_its_request_along():
    cue, unit = P(), P(function=rv.Linear(slope=rv.CONTROL))
    net = C([cue, unit], controller=rv.ControlMechanism(monitor_for_control=cue))
    net.remove_node(unit)
    assert net.run([3]) == 3
    assert not net.controller.control_projections


def test_a_controller_may_come_before_the_nodes_that_it_acts_on():
    unit = P(function=rv.Linear(slope=rv.CONTROL))
    with pytest.warns(UserWarning, match="does not hold yet"):
        net = C(controller=rv.ControlMechanism(control=(rv.SLOPE, unit), default_allocation=3))
    net.add_node(unit)
    assert len(net.controller.control_signals) == 1
    assert net.run([1]) == 3


def test_gating_scales_input_and_output_ports(mode, twins):
    a, b = P(input_shapes=2), P(input_shapes=2, function=rv.Linear(intercept=1))
    gate = rv.GatingMechanism(gate=[a, b.output_port], default_variable=[3])
    for net in twins(C([a, b], controller=gate)):
        net.run([[2, 4], [2, 4]], execution_mode=mode)
        assert_allclose(net.results, [[[1, 1.5]], [[21, 39]]])


def test_a_reset_reaches_what_a_gated_port_sends_round_a_loop():
    layer = rv.RecurrentTransferMechanism(matrix=[[1.0]])
    net = C([layer], controller=rv.GatingMechanism(gate=layer.output_port, default_allocation=1))
    assert net.run([1, 1]) == 2
    net.reset()
    assert net.run([1]) == 1


def test_the_gradient_passes_through_a_gate():
    cue, valve, unit = P(), P(), P()
    link = rv.MappingProjection(matrix=[[0.5]])
    gate = rv.GatingMechanism(monitor_for_gating=valve, gate=unit.output_port)
    net = rv.AutodiffComposition([[cue, link, valve, gate], [unit]], learning_rate=0.1)
    net.exclude_node_roles(valve, rv.NodeRole.OUTPUT)
    net.learn({"inputs": {cue: [[1]], unit: [[2]]}, "targets": {unit: [[3]]}})
    assert_allclose(link.matrix.base, [[0.5 + 0.1 * 2 * (3 - 1) * 2]])


def test_the_locus_coeruleus_sets_gains_by_its_oscillator(mode, twins):
    source, unit = P(input_shapes=2), P(function=rv.Logistic(gain=2))
    nucleus = rv.LCControlMechanism(
        monitor_for_control=source,
        modulated_mechanisms=unit,
        integration_method="EULER",
        time_step_size_FitzHughNagumo=0.1,
        base_level_gain=1,
    )
    v, w, wanted = 0.0, 0.0, []
    for _ in range(20):
        v, w = v + 0.1 * (v - v**3 / 3 - w + 2), w + 0.1 * (v - 0.8 * w + 0.7) / 12.5
        wanted.append(1 / (1 + np.exp(-2 * (1 + 3 * w))))
    for net in twins(C(nodes=[source, unit, nucleus])):
        net.run({source: [1, 3], unit: 1}, num_trials=20, execution_mode=mode)
        assert_allclose([result[1][0] for result in net.results], wanted)
    nucleus.remove_modulated_mechanisms([unit])
    assert_allclose(net.run({unit: 1})[1], 1 / (1 + np.exp(-2)))


def test_ports_that_are_set_before_a_first_run_start_every_context(twins):
    layer = rv.RecurrentTransferMechanism(matrix=[[1.0]], name="layer")
    nucleus = rv.LCControlMechanism(
        monitor_for_control=layer, modulated_mechanisms=layer, initial_w_FitzHughNagumo=0.5
    )
    assert nucleus.output_port.value == 0.5 + 3 * 0.5
    layer.set_log_conditions(rv.VALUE)
    layer.output_port.parameters.value.set([3], override=True)
    for net in twins(C(nodes=[layer, nucleus])):
        assert net.run([1], num_trials=0) == 3
        assert not len(net.results)
        assert net.run([1]) == 2 * (1 + 3)
    assert layer.log.nparray()[1][1][4:] == [[rv.RESULT, None], [rv.VALUE, [[8]]]]


def test_a_new_controller_replaces_the_old_with_its_objective():
    unit = P()
    old = rv.ControlMechanism(objective_mechanism=[unit], control=(rv.SLOPE, unit))
    net = C([unit], controller=old)
    with pytest.warns(UserWarning, match="takes the place"):
        net.add_controller(rv.ControlMechanism(control=(rv.SLOPE, unit), default_allocation=7))
    assert net.nodes == [unit]
    assert not net.projections
    assert net.run([1]) == 7


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rv.ControlMechanism(objective_mechanism=P()), "an ObjectiveMechanism"),
        (lambda: rv.ControlMechanism(monitor_for_control=rv.ObjectiveMechanism()), "objective_m"),
        (lambda: rv.ControlSignal(cost_options="intensity"), "CostFunctions"),
        (lambda: rv.ControlSignal(allocation_samples=[]), "not empty"),
        (lambda: rv.ControlSignal(("slop", P())), "slope"),
        (lambda: rv.LCControlMechanism(modulated_mechanisms=P(function=np.tanh)), "a gain"),
        (lambda: rv.LCControlMechanism(a_v_FitzHughNagum=1), "a_v_FitzHughNagumo"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(rv.RanvierError, match=message):
        make()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (rv.ContentAddressableMemory, "storage_prob"),
        (rv.DictionaryMemory, "storage_prob"),
        (rv.AcceleratingTimer, "duration"),
        (rv.DeceleratingTimer, "duration"),
        (rv.AdaptiveIntegrator, "rate"),
    ],
)
def test_the_locus_coeruleus_acts_on_the_multiplicative_parameter(kind, name):
    """The names are those that PsyNeuLink 0.21 gives for ``multiplicative_param``."""
    node = rv.ProcessingMechanism(input_shapes=2, function=kind)
    (signal,) = rv.LCControlMechanism(modulated_mechanisms=node).control_signals
    assert [slot.name for slot in signal.targets] == [name]
    assert node.function.parameters.multiplicative_param.name == name
