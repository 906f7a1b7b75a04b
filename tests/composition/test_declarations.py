"""Ports, names, starting weights, parameters, logs and reports, beyond what PsyNeuLink can run."""

import csv
import inspect
import io

import numpy as np
import pytest
from support.networks import START, T, X, by_torch, chain, close, integrator, layer

import ranvier as rv


def test_a_port_can_supply_its_own_bias(mode):
    bias = {rv.VARIABLE: [1, 2], rv.DEFAULT_INPUT: rv.DEFAULT_VARIABLE}
    node = rv.ProcessingMechanism(input_ports=[2, bias], function=rv.LinearCombination)
    net = rv.Composition([node])
    close(net.run({node: X}, execution_mode=mode), X[-1:] + np.array([1, 2]))
    assert net.input_ports == [node.input_port]


def test_a_required_input_adds_to_what_projections_bring(mode):
    a, b = layer(), layer()
    net = rv.Composition([a, (b, rv.NodeRole.INPUT)])
    close(net.run({a: 1, b: 10}, execution_mode=mode), [[11]])


def test_ragged_inputs_are_learned_from(mode):
    a, b = layer([1, 3], rv.Concatenate), layer(1)
    net = rv.AutodiffComposition([a, rv.ZEROS_MATRIX, b], learning_rate=0.5)
    net.learn({a: [[[1], [2, 3, 4]]]}, {b: [1]}, execution_mode=mode)
    close(net.projections[0].matrix.base, [[1], [2], [3], [4]])


@pytest.mark.parametrize("x", [[3], [2, 1], [5, 1, 1, 5], [4, -1, 4, 0, 4, 9, 2]])
def test_the_median(x, mode):
    net = rv.Composition([layer(len(x), output_ports=[rv.MEDIAN])])
    close(net.run([x], execution_mode=mode), [[np.median(x)]])


def test_default_names_are_numbered_within_each_composition_and_given_ones_are_kept():
    for _ in range(2):
        net = rv.Composition([layer(), layer(name="TransferMechanism-0"), layer()])
        assert net.nodes.names == [f"TransferMechanism-{n}" for n in (1, 0, 2)]
    with pytest.raises(rv.NotFoundError, match="Did you mean"):
        net.nodes["TransferMechanism-7"]


def test_a_pathway_knows_its_name_and_its_projections():
    a, b = layer(), layer()
    net = rv.Composition({"route": [a, b]})
    assert net.pathways["route"].pathway == [a, net.projections[0], b]


@pytest.mark.parametrize(
    ("matrix", "mean", "variance"),
    [
        (rv.RandomMatrix(center=2, range=3), 2, 9 / 12),
        (rv.RANDOM_CONNECTIVITY_MATRIX, 0.5, 1 / 12),
        (rv.XavierMatrix(), 0, 2 / 400),
        (rv.XavierMatrix("uniform"), 0, 2 / 400),
        (rv.KaimingMatrix(), 0, 2 / 100),
        (rv.KaimingMatrix(fan="out"), 0, 2 / 300),
    ],
)
def test_random_weights_have_their_moments_and_follow_the_seed(matrix, mean, variance):
    def drawn(seed):
        return (
            rv.Composition([layer(100), matrix, layer(300)], seed=seed).projections[0].matrix.base
        )

    weights = drawn(1)
    assert weights.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert weights.var() == pytest.approx(variance, rel=0.03)
    close(drawn(1), weights, 0)
    assert not np.array_equal(drawn(None), drawn(None))


def test_a_function_given_to_two_mechanisms_is_copied():
    shared = rv.Linear(slope=2)
    a, b = layer(1, shared), layer(1, shared)
    b.function.slope.base = 5
    assert rv.Composition([a, b]).run([1]).item() == 10


def test_a_parameter_can_differ_by_context_and_by_unit(mode):
    node = layer(2)
    net = rv.Composition([node])
    node.function.parameters.slope.set(3, "steep")
    node.function.parameters.slope.set([1, -1], "mixed")
    found = [
        net.run([1, 2], context=name, execution_mode=mode) for name in ("steep", "mixed", None)
    ]
    close(found, [[[3, 6]], [[1, -2]], [[1, 2]]])


def test_an_argument_of_a_numpy_function_can_be_set(mode):
    node = layer(1, lambda x, power=2, height=0.0: x**power + height)
    net = rv.Composition([node])
    close(net.run([3], execution_mode=mode), [[9]])
    node.function.height = 1
    close(net.run([3], execution_mode=mode), [[10]])


def test_a_network_deeper_than_the_stack_is_ordered():
    nodes = [rv.ProcessingMechanism(function=rv.Identity) for _ in range(1100)]
    queue = rv.Composition(nodes).scheduler.consideration_queue
    assert queue == [{node} for node in nodes]


def test_a_log_has_an_entry_for_each_trial_of_each_minibatch(mode):
    built = chain()
    built.last.set_log_conditions(rv.VALUE)
    built.links[0].set_log_conditions(rv.MATRIX)
    built.learn(minibatch_size=3, execution_mode=mode)
    log = built.last.log.nparray_dictionary()[built.net.name]
    close(log[rv.VALUE], by_torch(batch=3).outputs[:, None])
    close(log["Trial"].ravel(), range(5))
    second = by_torch(x=X[:3], t=T[:3], batch=3).weights[0]
    matrices = built.links[0].log.nparray_dictionary()[built.net.name][rv.MATRIX]
    close(matrices, [START[0]] * 3 + [second] * 2)


def test_a_log_follows_a_trial_of_open_length(mode):
    node = integrator()
    node.set_log_conditions(rv.VALUE)
    net = rv.Composition([node])
    net.scheduler.max_passes = 50
    ending = {rv.TimeScale.TRIAL: rv.Threshold(node, rv.VALUE, 0.8, rv.GREATER_THAN)}
    net.run([1], termination_processing=ending, execution_mode=mode)
    close(node.log.to_dataframe()[["Pass", "value[0][0]"]], [[0, 0.5], [1, 0.75], [2, 0.875]])


def test_csv_keeps_names_as_text_and_marks_what_was_not_logged():
    node = layer([1, 2])
    net = rv.Composition([node], name='=1+1,"x"\n')
    node.set_log_conditions(rv.VALUE)
    net.run([[1], [2, 3]])
    net.run([[4], [5, 6]], log=True)
    first, second = csv.DictReader(io.StringIO(node.log.csv()))
    assert first["Context"] == "'" + net.name
    assert [first["value[1][1]"], first["variable[0][0]"]] == ["3.0", "nan"]
    assert [second["Run"], second["variable[1][0]"]] == ["1", "5.0"]
    node.log.clear_entries()
    assert node.log.nparray_dictionary() == {}


def test_reports_show_inputs_outputs_and_controlled_parameters(mode, capsys):
    a, b = layer(name="cue"), layer(name="out")
    control = rv.ControlMechanism(monitor_for_control=a, control_signals=(rv.SLOPE, b))
    net = rv.Composition([a, control, b])
    net.run([2, 3], report_output=rv.ReportOutput.ON, execution_mode=mode)
    terse = capsys.readouterr().out
    assert "trial 1\n  input of 'cue': [3.]\n  output of 'out[RESULT]': [9.]" in terse
    net.run([2], report_params=rv.ReportParams.CONTROLLED, execution_mode=mode)
    assert "slope: 1.0, under a signal of [2.]" in capsys.readouterr().out


def test_the_progress_bar_shows_the_loss_and_the_name_as_it_is(capsys):
    chain(name="[bold]net").learn(report_progress=True)
    bar = capsys.readouterr().err
    assert "[bold]net" in bar
    assert "loss 0." in bar


def test_the_plot_of_the_losses(tmp_path):
    built = chain()
    with pytest.raises(rv.CompositionError, match="no losses"):
        built.net.plot_losses()
    built.learn()
    axes = built.net.plot_losses(tmp_path / "pertes é.png")
    close(axes.lines[0].get_ydata(), by_torch().losses)
    assert (tmp_path / "pertes é.png").read_bytes().startswith(b"\x89PNG")


def test_older_ways_to_name_functions_and_signals():
    node = layer(1, rv.Linear(slope=2).function, noise=rv.UniformDist(low=1, high=1).function)
    signal = rv.ControlSignal(projections=[(rv.SLOPE, node)])
    control = rv.ControlMechanism(control_signals=signal)
    assert rv.Composition(nodes=[control, node]).run({node: 1, control: 3}).item() == 12
    close(node.mod_slope, [6])


def test_a_callback_may_edit_the_graph(mode):
    a, b = integrator(), layer(1, rv.Linear(slope=10))
    net = rv.Composition([a])

    def extend():
        if b not in net.nodes:
            net.add_linear_processing_pathway([a, b])

    net.run({a: [2, 2]}, call_after_trial=extend, execution_mode=mode)
    close(net.results.ravel(), [1, 15])


def test_a_reset_may_be_kept_to_some_nodes(mode):
    a, b = integrator(), integrator()
    net = rv.Composition(nodes=[a, b])
    net.run({a: 2, b: 2}, execution_mode=mode)
    net.reset({a: 8}, include_unspecified_nodes=False, clear_results=True)
    net.run(execution_mode=mode)
    close(net.results, [[[4], [0.5]]])


def test_a_controller_may_watch_and_act_inside_a_nested_network(mode):
    a, b = layer(), layer(1, rv.Linear(slope=2, intercept=1))
    controller = rv.ControlMechanism(monitor_for_control=b, control_signals=(rv.SLOPE, a))
    net = rv.Composition([rv.Composition([a, b])], controller=controller)
    net.run({a: [1, 2, 3]}, execution_mode=mode)
    close(net.results.ravel(), [3, 13, 79])
    net.enable_controller = False
    close(net.run({a: 1}, execution_mode=mode, context="uncontrolled"), [[3]])


def test_an_outer_seed_fixes_the_weights_that_a_nested_network_shows():
    projection = rv.MappingProjection(matrix=rv.XavierMatrix())
    inner = rv.Composition([layer(), projection, layer()])
    outer = rv.Composition([inner], seed=0)
    close(np.array(projection.matrix.base), outer.run([1]))


def test_a_controlled_or_monitored_node_that_is_missing_is_reported():
    a, b = layer(), layer()
    control = rv.ControlMechanism(monitor_for_control=a, control_signals=(rv.SLOPE, b))
    for present in (a, b):
        with pytest.raises(rv.CompositionError, match="needs TransferMechanism"):
            rv.Composition(nodes=[present, control]).run()


@pytest.mark.parametrize(
    "make",
    [
        rv.AutodiffComposition,
        rv.EMComposition,
        rv.GRUComposition,
        lambda: rv.MappingProjection(layer(), layer()),
        rv.RecurrentTransferMechanism,
        lambda: rv.ControlMechanism(control_signals=[("slope", layer())]),
    ],
)
def test_no_argument_can_be_assigned_to_no_effect(make):
    component = make()
    for name, argument in inspect.signature(type(component)).parameters.items():
        if argument.kind is not argument.VAR_KEYWORD and not hasattr(component, name):
            with pytest.raises(rv.SettingError, match=f"{name} of .* cannot be changed"):
                setattr(component, name, 1)


@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_a_loose_projection_says_which_end_it_lacks(end):
    with pytest.raises(rv.SettingError, match=f"'loose'.* has no {end} yet"):
        getattr(rv.MappingProjection(name="loose"), end)


def test_effects_and_backward_weights_can_be_assigned_after_training(mode):
    weights = np.ones((4, 3))
    assigned = chain()
    assigned.learn(learning_rate=0.0, execution_mode=mode)
    assigned.links[1].transformation, assigned.links[1].backward_matrix = [rv.Tanh()], weights
    link = rv.MappingProjection(matrix=START[1], transformation=rv.Tanh, backward_matrix=weights)
    given = rv.AutodiffComposition(
        [layer(2), START[0], layer(4, rv.Tanh), link, layer(3, rv.Logistic)], learning_rate=0.3
    )
    given.learn(X, T)
    assigned.learn(execution_mode=mode)
    close(assigned.weights(), [projection.matrix.base for projection in given.projections])
    with pytest.raises(rv.RanvierError, match="backward_matrix"):
        link.backward_matrix = weights.T


@pytest.mark.parametrize(("name", "value"), [("learning_rate", 0), ("learning_enabled", False)])
def test_a_recurrent_layer_stops_learning_when_told(name, value):
    units = rv.RecurrentTransferMechanism(input_shapes=2, enable_learning=True)
    net = rv.AutodiffComposition([layer(2), units])
    setattr(units, name, value)
    net.learn(X, X)
    assert units.matrix.base.tolist() == [[0, 1], [1, 0]]
