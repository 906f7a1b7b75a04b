"""What ports read, ports that are added later, masks, and the views of parameters."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import ranvier as rv

P, T, M = rv.ProcessingMechanism, rv.TransferMechanism, rv.MappingProjection
MODES = [rv.ExecutionMode.Python, rv.ExecutionMode.LLVMRun]


@pytest.mark.parametrize("mode", MODES)
def test_an_output_port_reads_what_its_variable_names(mode, tmp_path):
    both = [(rv.OWNER_VALUE, 0), (rv.OWNER_VALUE, 1)]
    ports = [
        {rv.VARIABLE: rv.OWNER_VALUE},
        {rv.VARIABLE: both, rv.FUNCTION: lambda x: x[1] - x[0]},
        {rv.VARIABLE: [(rv.OWNER_VARIABLE, 1, 0), rv.SLOPE]},
    ]
    unit = P(size=[2, 2], function=rv.Linear(slope=3), output_ports=ports, name="unit")
    rv.Composition([unit]).checkpoint(tmp_path / "net.checkpoint")
    net = rv.restore(tmp_path / "net.checkpoint")
    sent = net.run({"unit": [[1, 2], [5, 7]]}, execution_mode=mode)
    assert [x.tolist() for x in sent] == [[3, 6, 15, 21], [12, 15], [5, 3]]


def test_an_output_port_cannot_read_what_is_not_there():
    with pytest.raises(rv.SettingError, match=r"nothing at \[0, 2\]"):
        P(size=2, output_ports={rv.VARIABLE: (rv.OWNER_VALUE, 0, 2)})
    with pytest.raises(rv.NotFoundError, match="Did you mean 'slope'"):
        P(output_ports={rv.VARIABLE: "slop"})


def test_ports_from_dicts_and_params():
    a, b = P(), P()
    sent = [{rv.SENDER: b, rv.MATRIX: [[10]]}]
    c = P(params={rv.INPUT_PORTS: [{"from a": [a]}, {rv.PROJECTIONS: sent}]}, output_ports=[{}, {}])
    assert c.output_ports.names == ["from a", "OutputPort-1"]
    assert rv.Composition(nodes=[a, b, c]).run({a: 1, b: 2}).tolist() == [[1], [20]]
    with pytest.raises(rv.ArgumentError, match="both by position and in params"):
        P([0], params={"default_variable": [0, 0]})


def test_ports_added_later_take_part():
    a, b, total = P(), P(), P(function=rv.LinearCombination)
    net = rv.Composition([[a, total], b])
    rv.InputPort(owner=total, projections=[b])
    total.add_ports({rv.PORT_TYPE: rv.OutputPort, rv.FUNCTION: np.square})
    assert net.run({a: 1, b: 2}).tolist() == [[3], [9]]
    with pytest.raises(rv.SettingError, match="already run"):
        total.add_ports(rv.InputPort)


def test_ports_that_do_not_fit_leave_the_mechanism_as_it_was():
    unit = P(input_ports=["x"])
    with pytest.raises(rv.SettingError, match="its own name"):
        unit.add_ports([rv.InputPort(name="y"), rv.InputPort(name="x")])
    assert unit.execute(4).tolist() == [[4]]


def test_a_value_can_be_overridden_for_a_loop_to_carry():
    a, b = P(), P()
    net = rv.Composition([[a, b], [b, (M(), rv.FEEDBACK), a]])
    with pytest.raises(rv.SettingError, match="computed"):
        b.output_port.parameters.value.set([5])
    b.output_port.parameters.value.set([5], override=True)
    assert net.run({a: 1}).tolist() == [[6]]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [(rv.MULTIPLY, [2, 4]), (rv.ADD, [6, 7]), (rv.EXPONENTIATE, [2, 5])],
)
def test_a_mask_acts_on_the_matrix(operation, expected, tmp_path):
    a, b = P(size=2, name="a"), P(size=2)
    masked = rv.MaskedMappingProjection(a, b, [[1, 2], [3, 4]], [[2, 0], [0, 1]], operation)
    rv.Composition([a, masked, b]).checkpoint(tmp_path / "net.checkpoint")
    assert rv.restore(tmp_path / "net.checkpoint").run({"a": [1, 1]}).tolist() == [expected]
    network = rv.Composition([a, masked, b])
    network.run({a: [1, 1]})
    assert masked.value.tolist() == expected


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        (M, {"matrix": [[1, 2], [3, 4]], "bias": [10, 20]}, [17, 30]),
        (rv.MaskedMappingProjection, {"matrix": [[1, 2], [3, 4]], "mask": np.eye(2)}, [1, 8]),
        (
            rv.ConvolutionProjection,
            {"matrix": [[[3]]], "image": (1, 2), "filters": 1, "kernel_size": 1, "bias": 1},
            [4, 7],
        ),
    ],
)
def test_a_default_projection_is_the_same_for_every_pair(kind, arguments, expected):
    a, template = P(size=2), kind(**arguments)
    template.exclude_in_autodiff = True
    network = rv.Composition([a, template, {P(size=2), P(size=2)}])
    assert network.run({a: [1, 2]}).tolist() == [expected, expected]
    assert [link.exclude_in_autodiff for link in network.projections] == [True, True]


def test_a_control_projection_takes_the_name_that_it_is_added_with():
    link, network = rv.ControlProjection(), rv.Composition()
    ends = rv.ControlMechanism(), P().parameter_ports["slope"]
    with pytest.raises(rv.CompositionError, match="drop default_matrix"):
        network.add_projection(link, *ends, default_matrix=[[1]])
    assert network.add_projection(link, *ends, name="gain").name == "gain"


def test_ports_from_a_set_have_a_fixed_order():
    senders = [P() for _ in range(12)]
    assert rv.ObjectiveMechanism(set(senders)).senders == senders
    assert P(input_ports=set("abcdefgh")).input_ports.names == list("abcdefgh")


def test_a_masked_weight_does_not_learn():
    a, b = P(size=2), P(size=2)
    masked = rv.MaskedMappingProjection(matrix=np.ones((2, 2)), mask=np.eye(2))
    rv.AutodiffComposition([a, masked, b], learning_rate=0.5).learn({a: [1, 1]}, {b: [0, 0]})
    assert masked.matrix.base.tolist() == [[0.5, 1], [1, 0.5]]


def test_parameter_ports_by_name_alias_and_handle():
    unit = T(function=rv.Logistic(gain=2))
    gain, ports = unit.function.parameters.gain, unit.parameter_ports
    assert ports["gain"] is ports["gain-function"] is ports[gain] is gain
    assert unit.function.parameters.multiplicative_param is gain
    assert gain.owner is unit
    with pytest.raises(rv.NotFoundError, match="Did you mean 'gain'"):
        ports["gaim"]


def test_defaults_can_be_read_from_a_class_and_set_on_a_component():
    assert rv.Logistic.defaults.gain == 1
    unit = P(size=2, function_params={rv.SLOPE: 3})
    unit.defaults.variable = [1, 2]
    assert unit.execute().tolist() == unit.defaults.value.tolist() == [[3, 6]]
    with pytest.raises(rv.SettingError, match="give it to each component"):
        rv.Logistic.defaults.gain = 2


def test_the_interfaces_show_the_ports_at_the_edge():
    a, b, after = P(name="a"), P(name="b", function=rv.Linear(slope=2)), P()
    inner = rv.Composition([a, b])
    assert inner.input_CIM.input_ports.names == ["INPUT_CIM_a_InputPort-0"]
    link = M(inner.output_CIM.output_ports["OUTPUT_CIM_b_OutputPort-0"], after, 5)
    outer = rv.Composition(nodes=[inner, after], projections=[link])
    outer.run({a: 3})
    assert inner.efferents == [link]
    assert (outer.input_CIM.value.item(), outer.output_CIM.value.item()) == (3, 30)
    outer.results = []
    assert not len(outer.results)


def test_a_mechanism_plots_its_function():
    unit = T(size=3, function=rv.Logistic(gain=2))
    (line,) = unit.plot((-1, 1), ax=Figure().subplots()).lines
    np.testing.assert_allclose(line.get_ydata(), 1 / (1 + np.exp(-2 * line.get_xdata())))


def test_matrices_on_their_own():
    assert rv.get_matrix(rv.INVERSE_HOLLOW_MATRIX, 2, 2).tolist() == [[0, -1], [-1, 0]]
    tall = rv.get_matrix(rv.OrthogonalMatrix(gain=2), 5, 3)
    np.testing.assert_allclose(tall.T @ tall, 4 * np.eye(3), atol=1e-12)


def test_a_name_that_is_taken_gets_a_number():
    with pytest.warns(UserWarning, match="now called 'a-1'"):
        net = rv.Composition([P(name="a"), 2, P(name="a")])
    assert net.nodes.names == ["a", "a-1"]
    assert net.run({"a": 3}).item() == 6


@pytest.mark.parametrize("mode", MODES)
def test_the_port_prob_keeps_one_unit_by_chance(mode):
    unit, after = P(size=2, output_ports=[rv.PROB]), P(size=2)
    net = rv.Composition([unit, after], seed=0)
    net.run({unit: np.log([2, 6])}, num_trials=400, execution_mode=mode)
    is_kept = net.results[:, 0] != 0
    assert (is_kept.sum(1) == 1).all()
    assert is_kept[:, 1].mean() == pytest.approx(0.75, abs=0.07)
    assert np.array_equal(unit.output_port.value, after.value[0])


def test_a_gate_among_the_projections_of_a_port():
    source, gate = P(), rv.GatingMechanism()
    unit = P(input_ports=[[source, gate]])
    assert rv.Composition(nodes=[source, gate, unit]).run({source: 2, gate: 3}).item() == 6


def test_a_function_has_the_defaults_of_its_mechanism():
    function = P([1, 2], function=rv.Linear(slope=3)).function
    assert function.defaults.variable.tolist() == [[1, 2]]
    assert function.defaults.value.tolist() == [[3, 6]]


def test_each_port_may_get_its_vector_as_a_row():
    inner = rv.Composition([[P(size=2)], [P(size=2)]])
    assert rv.Composition([inner]).run({inner: [[[1, 2]], [[3, 4]]]}).tolist() == [[1, 2], [3, 4]]
