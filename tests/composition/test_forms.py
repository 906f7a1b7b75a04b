"""The forms of pathways, ports and feedback. Values are PsyNeuLink 0.21's, or worked by hand."""

import copy
import pickle

import numpy as np
import pytest

import ranvier as rv

P, M, C, Role = rv.ProcessingMechanism, rv.MappingProjection, rv.Composition, rv.NodeRole
PYTHON = rv.ExecutionMode.Python


def named(names):
    return [P(name=name) for name in names]


def flat(net, inputs, mode=PYTHON):
    return np.concatenate(list(net.run(inputs, execution_mode=mode))).tolist()


def edges(net):
    return {
        link.sender.owner.name + link.receiver.owner.name: link.matrix.base.item()
        for link in net.projections
    }


def twins(net, folder):
    restored = rv.restore(net.checkpoint(folder / "net.checkpoint"))
    return [copy.deepcopy(net), pickle.loads(pickle.dumps(net)), restored, net]


PATHWAYS = {
    "a tuple": (lambda a, b, c, d: (a, b), {"ab": 1}),
    "a tuple with a matrix in it": (lambda a, b, c, d: (a, [[2]], b), {"ab": 2}),
    "tuples in a list": (lambda a, b, c, d: [(a, b), (c, d)], {"ab": 1, "cd": 1}),
    "a number": (lambda a, b, c, d: [a, 2, b], {"ab": 2}),
    "a vector": (lambda a, b, c, d: [a, [3], b], {"ab": 3}),
    "text": (lambda a, b, c, d: [a, "4", b], {"ab": 4}),
    "a default matrix": (lambda a, b, c, d: ([a, b, [[2]], c], [[5]]), {"ab": 5, "bc": 2}),
    "a default and a rule": (lambda a, b, c, d: ([a, b], [[5]], rv.BackPropagation), {"ab": 5}),
    "a template": (lambda a, b, c, d: {"p": (rv.Pathway([a, b]), [[5]])}, {"ab": 5}),
    "a set with a role": (lambda a, b, c, d: [({a, b}, Role.OUTPUT), c], {"ac": 1, "bc": 1}),
    "a set beside a list": (lambda a, b, c, d: [{a, b}, [c, d]], {"cd": 1}),
    "some pairs": (lambda a, b, c, d: [{a, b}, {M(a, c), M(b, d)}, {c, d}], {"ac": 1, "bd": 1}),
    "a pair and a default": (
        lambda a, b, c, d: [{a, b}, [M(a, c, [[5]]), [[2]]], {c, d}],
        {"ac": 5, "ad": 2, "bc": 2, "bd": 2},
    ),
    "a projection as the default": (
        lambda a, b, c, d: [a, M(matrix=3), {b, c}],
        {"ab": 3, "ac": 3},
    ),
    "a pair that was declared before": (
        lambda a, b, c, d: [M(a, b, 7).sender.owner, {M(matrix=3)}, {b, c}],
        {"ab": 7, "ac": 3},
    ),
}


@pytest.mark.parametrize("form", PATHWAYS)
def test_forms_of_pathways(form):
    spec, wanted = PATHWAYS[form]
    assert edges(C(spec(*named("abcd")))) == wanted


def test_a_pathway_with_two_defaults_changes_nothing():
    a, b, c = named("abc")
    net = C()
    with pytest.raises(rv.CompositionError, match="2 defaults"):
        net.add_pathway([a, [M(), [[2]]], {b, c}])
    assert not net.nodes
    assert not a.efferents


def test_pathways_know_their_roles_and_take_a_new_name(tmp_path):
    a, b, c, d = named("abcd")
    template = rv.Pathway([a, b], name="old")
    net = C()
    assert net.add_linear_processing_pathway(template, name="new").composition is net
    net.add_pathways([[b, c], ([c, d], rv.BackPropagation)])
    assert (template.roles, template.composition, template.name) == (None, None, "old")
    wanted = [{"ORIGIN", "INPUT"}, {"INTERNAL"}, {"OUTPUT", "TERMINAL", "LEARNING"}]
    for twin in twins(net, tmp_path):
        assert [{role.name for role in path.roles} for path in twin.pathways] == wanted
        assert twin.pathways["new"].composition is twin


FEEDBACK = {
    "on the projection": lambda net, a, c: net.add_projection(M(c, a, feedback=True)),
    "in a pathway": lambda net, a, c: net.add_pathway([c, M(feedback=rv.FEEDBACK), a]),
    "as an edge type": lambda net, a, c: net.add_pathway([c, (M(), rv.EdgeType.FEEDBACK), a]),
    "by the class": lambda net, a, c: net.add_pathway([c, (M, True), a]),
    "set later": lambda net, a, c: setattr(net.add_projection(M, c, a), "feedback", True),
    "if needed": lambda net, a, c: net.add_projection(None, c, a, rv.EdgeType.FLEXIBLE),
}


@pytest.mark.parametrize("form", FEEDBACK)
def test_forms_of_feedback(form, tmp_path):
    a, b, c = named("abc")
    FEEDBACK[form](net := C([a, b, c]), a, c)
    assert (net.feedback_senders, net.feedback_receivers) == ([c], [a])
    assert net.feedback_projections == c.efferents
    assert [*map(net.get_feedback_status, net.projections)] == [False, False, True]
    assert net.graph_processing.dependency_dict == {a: {c}, b: {a}, c: {b}}
    assert c.get_efferents(a) == a.get_afferents(net) == c.efferents != c.get_efferents(b)
    assert net.processing_graph == {a: set(), b: {a}, c: {b}}
    for twin in twins(net, tmp_path):
        assert flat(twin, {"a": [2, 2]}) == [4]


def test_only_the_first_flexible_projection_of_a_loop_is_feedback():
    a, b, c, d = named("abcd")
    first, second, outside = (M(feedback=rv.MAYBE) for _ in range(3))
    net = C([[a, first, b, c, second, a], [c, outside, d]])
    assert net.feedback_projections == [first]


def test_a_projection_back_into_the_middle_of_a_nested_composition_is_feedback():
    a, b, x, y = named("abxy")
    net = C([x, C([a, b]), y, b])
    net.run({x: [1, 1]})
    assert net.results.ravel().tolist() == [1, 2]


WIDE = np.array([[1, 2, 3], [4, 5, 6]])
INPUT_PORTS = {
    "a sender": (lambda a: [a], [2, 1]),
    "a list of senders": (lambda a: [[a, a.output_ports["twice"]]], [6, 3]),
    "a named port": (lambda a: [("twice", a)], [4, 2]),
    "a named port alone": (lambda a: ("twice", a), [4, 2]),
    "named ports": (lambda a: [(["once", "twice"], a)], [6, 3]),
    "a sender and a matrix": (lambda a: [(a, WIDE)], [6, 9, 12]),
    "a named port and a projection": (lambda a: [(("twice", a), M(matrix=WIDE))], [12, 18, 24]),
    "a projection": (lambda a: [M(a, matrix=WIDE)], [6, 9, 12]),
    "four items": (lambda a: [(a, None, None, WIDE)], [6, 9, 12]),
    "a value and a sender": (lambda a: [([0], a)], [3]),
    "a mechanism in a dict": (lambda a: {rv.MECHANISM: a, rv.OUTPUT_PORTS: ["twice"]}, [4, 2]),
    "params": (lambda a: {rv.PORT_TYPE: rv.InputPort, rv.PARAMS: {rv.PROJECTIONS: a}}, [2, 1]),
    "dicts by name": (lambda a: {"port": {rv.PROJECTIONS: (a, WIDE)}}, [6, 9, 12]),
}


@pytest.mark.parametrize("form", INPUT_PORTS)
def test_forms_of_input_ports(form):
    twice = {rv.NAME: "twice", rv.FUNCTION: rv.Linear(slope=2)}
    a = P(input_shapes=2, output_ports=["once", twice])
    spec, wanted = INPUT_PORTS[form]
    assert flat(C(nodes=[P(input_ports=spec(a)), a]), {a: [[2, 1]]}) == wanted


OUTPUT_PORTS = {
    "a receiver": (lambda b: [b], [2, 0]),
    "a named port": (lambda b: [("right", b)], [0, 2]),
    "a port and a matrix": (lambda b: [(b.input_ports[1], [[3]])], [0, 6]),
    "a projection": (lambda b: [M(receiver=b, matrix=3)], [6, 0]),
    "three items": (lambda b: [(b, (rv.OWNER_VALUE, 0), [[3]])], [6, 0]),
    "a dict": (lambda b: {rv.MECHANISM: b, rv.INPUT_PORTS: ["left", "right"]}, [2, 2]),
}


@pytest.mark.parametrize("form", OUTPUT_PORTS)
def test_forms_of_output_ports(form):
    b = P(input_ports=["left", "right"])
    spec, wanted = OUTPUT_PORTS[form]
    a = P(output_ports=spec(b))
    assert flat(C(nodes=[a, b]), {a: [2]}) == wanted


def test_ports_by_class_keyword_and_name():
    node = P(input_ports=[rv.InputPort, rv.INPUT_PORT, "c"], output_ports=[rv.OutputPort, "e"])
    assert node.input_ports.names == ["InputPort-0", "InputPort-1", "c"]
    inputs = {port.full_name: [port.index + 1] for port in node.input_ports}
    assert flat(C([node]), inputs) == [1, 2]


def test_a_port_that_fails_leaves_its_sender_no_projection():
    a = P()
    with pytest.raises(rv.SettingError, match="shape"):
        P(input_ports=[a, (a, WIDE)])
    assert not a.efferents


def test_weights_and_exponents_of_ports():
    ports = [{rv.WEIGHT: 2, rv.EXPONENT: 2}, ([0], -1, None)]
    assert P(input_ports=ports, function=rv.LinearCombination).execute([[3], [5]]).item() == 13
    with pytest.raises(rv.InputPortError, match="only a LinearCombination"):
        P(input_ports=ports)


def test_functions_of_input_ports(mode, tmp_path):
    a, b = named("ab")
    scaled = P(input_ports={rv.FUNCTION: rv.LinearCombination(scale=2, offset=1)})
    squared = P(input_ports={rv.FUNCTION: lambda x: x * x})
    assert scaled.execute([3]).item() == 7
    for twin in twins(C([{a, b}, {scaled, squared}]), tmp_path)[2:]:
        assert flat(twin, {a: [2], b: [3]}, mode) == [11, 25]


def test_a_shadow_gets_the_inputs_of_a_nested_node(mode, tmp_path):
    a = P(input_shapes=[1, 2], name="a")
    shadow = P(input_ports={rv.SHADOW_INPUTS: a})
    net = C(nodes=[shadow, C([a])])
    assert Role.INPUT in net.get_roles_by_node(shadow)
    assert net.shadowing_dict == dict(zip(shadow.input_ports, a.input_ports, strict=True))
    for twin in twins(net, tmp_path):
        assert flat(twin, {"a": [[[1], [2, 3]]]}, mode) == [1, 2, 3, 1, 2, 3]


def test_a_shadow_follows_the_senders_through_edits_and_copies(tmp_path):
    a, b, c = named("abc")
    net = C([[a, 5, b], [P(input_ports=[b.input_port], name="s")], [c]])
    for twin in twins(net, tmp_path):
        twin.add_projection(sender=twin.nodes["c"], receiver=twin.nodes["b"])
        assert flat(twin, {"a": [2], "c": [1]}) == [11, 3]
        twin.remove_projection(twin.nodes["b"].path_afferents[0])
        assert edges(twin) == {"cb": 1, "cs": 1}


def test_gradients_cross_shadows_and_functions_of_ports(mode):
    a = P()
    shadow, b = P(input_ports=[a.input_port]), P(input_ports={rv.FUNCTION: rv.Linear(slope=3)})
    net = rv.AutodiffComposition([[a, b], [shadow, b]], learning_rate=0.001)
    net.learn({a: [2]}, {b: [2]}, execution_mode=mode)
    gradient = 2 * (3 * (2 + 2) - 2) * 3 * 2
    np.testing.assert_allclose([*edges(net).values()], 1 - 0.001 * gradient)


def test_a_shadow_needs_its_original():
    with pytest.raises(rv.CompositionError, match="add both"):
        C([P(input_ports=[P().input_port])]).run()


@pytest.mark.parametrize(("how", "wanted"), [(None, 6), (rv.ADDITIVE, 5), (rv.OVERRIDE, 2)])
def test_control_of_an_input_port(how, wanted, mode, tmp_path):
    a, c = named("ac")
    control = rv.ControlMechanism(monitor_for_control=c, control=a.input_port, modulation=how)
    for twin in twins(C([[c, control], [a]]), tmp_path)[2:]:
        assert flat(twin, {a: [3], c: [2]}, mode) == [2, wanted]


@pytest.mark.parametrize("is_controller_first", [True, False])
def test_a_parameter_given_as_control_gets_a_signal_of_the_controller(
    is_controller_first, tmp_path
):
    a, b = P(), P(function=rv.Linear(slope=(2, rv.CONTROL), intercept=rv.CONTROL))
    net = C([a]) if is_controller_first else C([a, b])
    net.add_controller(rv.ControlMechanism(monitor_for_control=a))
    if is_controller_first:
        net.add_pathway([a, b])
    assert len(net.controller.control_signals) == 2
    for twin in twins(net, tmp_path):
        twin.run([3, 4, 5], execution_mode=PYTHON)
        assert twin.results.ravel().tolist() == [6, 24, 40]
    with pytest.warns(UserWarning, match="no controller"):
        assert flat(C([b]), [3]) == [6]


def test_a_projection_that_is_never_feedback_is_not_added_as_that():
    with pytest.raises(rv.CompositionError, match="of its own"):
        C([P(), (M(feedback=False), True), P()])


def test_aux_components_come_with_their_node():
    a, b, c = named("abc")
    a.aux_components = [(b, Role.OUTPUT), M(a, b, 2)]
    b.aux_components = [M(b, c, 3), (M(c, a), True)]
    assert flat(C(nodes=a), {a: [1, 1]}) == [14, 42]


def test_the_default_variable_of_a_port_can_be_set(mode):
    bias = P(input_ports={rv.VARIABLE: [2], rv.DEFAULT_INPUT: rv.DEFAULT_VARIABLE})
    net = C([bias, P()])
    assert flat(net, None, mode) == [2]
    bias.input_port.defaults.variable = [3]
    assert flat(net, None, mode) == [3]


def test_roles_at_any_depth():
    a, b, c = named("abc")
    net = C([inner := C([a, b, c])])
    net.require_node_roles(b, Role.OUTPUT, scope=rv.ALL)
    net.exclude_node_roles(c, Role.OUTPUT, scope=rv.ALL)
    assert net.get_nodes_by_role(Role.OUTPUT, scope=rv.ALL) == [inner, b]
    assert net.get_roles_by_node(b, rv.ALL) == [Role.OUTPUT]
    assert inner.nodes_to_roles[a] == {Role.ORIGIN, Role.INPUT}
    assert inner.required_node_roles == [(b, Role.OUTPUT)]
    assert inner.excluded_node_roles == [(c, Role.OUTPUT)]
    assert net.get_nested_input_nodes_at_all_levels() == [a]
    assert net.get_nested_output_nodes_at_all_levels() == [b]
    with pytest.raises(rv.NodeRoleError):
        inner.require_node_roles(b, Role.ORIGIN)


@pytest.mark.parametrize("use_names", [False, True])
def test_the_input_format_can_be_run(use_names):
    inner = C([P(default_variable=[[1], [2, 3]], name="deep")])
    net = C(nodes=[inner, P(default_variable=[4, 5])])
    assert flat(net, net.get_input_format(num_trials=3, use_names=use_names)) == [1, 2, 3, 4, 5]
    assert len(net.results) == 3
    assert "deep: ports of widths [1, 2]" in net.get_input_format(
        rv.TEXT, show_nested_input_nodes=True
    )


def test_importing_a_composition():
    a, b, c, d = named("abcd")
    net, other = C([[a], [d]]), C([(b, Role.OUTPUT), 3, c])
    with pytest.raises(rv.CompositionError, match="nodes must include it"):
        net.import_composition(other, [b], send_output_to={c: d})
    net.import_composition(other, get_input_from={a: b}, send_output_to={c: d})
    assert flat(net, {a: [2]}) == [6, 2]


def test_initializing_loops():
    a, b = named("ab")
    net = C([a, b, a])
    net.initialize({a: 5, b: 7})
    assert flat(net, {a: [1]}) == [8, 5]
    net.initialize({a: rv.DEFAULT}, include_unspecified_nodes=False)
    assert (a.value.item(), b.value.item()) == (0, 5)
    net.initialize({a: 3})
    assert (a.value.item(), b.value.item()) == (3, 0)
    with pytest.warns(UserWarning, match="in no loop"):
        C([lone := P()]).initialize({lone: 1})


def test_learning_from_a_function_that_runs_out():
    a, b, rows = P(), P(), [[1], [2], [3]]
    net = rv.AutodiffComposition([a, b], learning_rate=0.1)
    last = net.learn(lambda n: {"inputs": {a: [rows[n]]}, "targets": {b: [[2]]}})
    np.testing.assert_allclose(last, [[3.12]])
