"""Log conditions, histories, labels and preferences."""

import copy

import numpy as np
import pytest

import ranvier as rv

P, T = rv.ProcessingMechanism, rv.TransferMechanism
COLORS = {"red": [1, 0], "green": [0, 1]}


def three_passes():
    unit = T(integrator_mode=True, integration_rate=0.5, name="unit")
    ending = {rv.TimeScale.TRIAL: rv.AfterNCalls(unit, 3)}
    return rv.Composition([unit], termination_processing=ending, name="net"), unit


def reloaded(net, tmp_path):
    net.checkpoint(tmp_path / "net.checkpoint")
    return rv.restore(tmp_path / "net.checkpoint")


@pytest.mark.parametrize(("condition", "executions"), [("TRIAL", [3, 6, 9]), ("RUN", [6, 9])])
def test_a_condition_keeps_the_last_execution_of_its_span(condition, executions, tmp_path):
    net, unit = three_passes()
    unit.set_log_conditions([(rv.VALUE, rv.LogCondition[condition]), rv.RESULT])
    net.run({unit: 1}, num_trials=2)
    net = reloaded(net, tmp_path)
    net.run({"unit": 1})
    unit = net.nodes["unit"]
    assert unit.logged_items == {"RESULT": "EXECUTION", "value": condition}
    values = unit.log.nparray_dictionary(rv.VALUE)["net"][rv.VALUE]
    np.testing.assert_allclose(values.ravel(), 1 - 0.5 ** np.array(executions))


def test_listed_entries_keep_their_order_and_parameters_are_logged_with_and_without_control():
    unit = T(function=rv.Linear(slope=2))
    control = rv.ControlMechanism(control_signals=[("slope", unit)], default_variable=[3])
    net = rv.Composition(nodes=[control, unit], name="net")
    items = ["value", "mod_slope", "func_slope"]
    unit.set_log_conditions(items)
    net.run({unit: 1, control: 3})
    log = unit.log.nparray_dictionary(items)["net"]
    assert [*log][4:] == items
    assert [log[item].item() for item in items] == [6, 6, 2]


def test_executions_alone_are_logged_by_index():
    unit = P(function=rv.Linear(slope=2))
    unit.parameters.value.log_condition = True
    for x in (1, 2, 3):
        unit.execute(x)
    log = unit.log.nparray_dictionary()[None]
    assert log["Index"].tolist() == [[0], [1], [2]]
    assert log["value"].tolist() == [[[2]], [[4]], [[6]]]
    assert unit.log.csv().splitlines()[1] == '"None",0,2.0'
    unit.parameters.value.clear_log()
    assert unit.parameters.value.log == {}


def test_earlier_values_alone():
    unit = P(function=rv.Linear(intercept=7))
    with pytest.raises(rv.ParameterNoValueError, match="0 earlier values"):
        unit.parameters.value.get_previous()
    unit.parameters.value.history_max_length = 3
    unit.execute(1)
    assert unit.parameters.value.get_previous() == 7
    for x in (2, 3, 5):
        unit.execute(x)
    assert np.ravel(unit.parameters.value.get_previous(stop=3)).tolist() == [10, 9, 8]
    assert unit.parameters.value.get_delta() == 2


def test_earlier_values_in_a_composition_come_from_the_log():
    net, unit = three_passes()
    unit.output_port.set_log_conditions(rv.VALUE)
    net.run({unit: 1})
    assert unit.output_port.parameters.value.get_previous(net) == 0.75
    assert [e.time[2] for e in unit.log.logged_entries[rv.RESULT]["net"]] == [0, 1, 2]


@pytest.mark.parametrize("trials", [["red", "green"], [["red"], ["green"]], [[1, 0], "green"]])
def test_inputs_may_be_labels(trials, tmp_path):
    a, b = P(size=2, input_labels=COLORS, name="a"), P(size=2, output_labels={0: COLORS}, name="b")
    net = reloaded(rv.Composition([a, b]), tmp_path)
    net.run({"a": trials})
    assert net.results.tolist() == [[[1, 0]], [[0, 1]]]
    assert net.nodes["a"].labeled_input_values == ["green"]
    assert net.get_results_by_nodes(use_names=True, use_labels=True) == {"b": ["green"]}


def test_each_port_has_its_own_labels():
    table = {"color": COLORS, 1: {"loud": 9}}
    a = P(size=[2, 1], input_ports=["color", "sound"], params={rv.INPUT_LABELS_DICT: table})
    assert [x.tolist() for x in a.execute(["green", "loud"])] == [[0, 1], [9]]
    net = rv.Composition([a])
    net.run(net.get_input_format(num_trials=2, use_labels=True))
    assert [trial[0].tolist() for trial in net.results] == [[1, 0], [0, 1]]
    with pytest.raises(rv.DataError, match="Did you mean 'loud'"):
        net.run({a: ["red", "lout"]})
    with pytest.raises(rv.SettingError, match="must be 2 numbers"):
        a.input_labels_dict = {"red": [1]}


def test_targets_may_be_labels():
    a, b = P(size=2), P(size=2, output_labels=COLORS)
    net = rv.AutodiffComposition([a, b], learning_rate=0.5)
    twin = copy.deepcopy(net)
    net.learn({a: [[1, 0], [0, 1]]}, {b: ["green", "red"]})
    twin.learn({a: [[1, 0], [0, 1]]}, {b: [[0, 1], [1, 0]]})
    assert net.projections[0].matrix.base.tolist() == [[0.5, 0.5], [0.5, 0.5]]
    assert np.array_equal(net.torch_losses, twin.torch_losses)


def test_a_preference_selects_what_is_reported(capsys):
    loud, quiet = P(name="loud", prefs={rv.REPORT_OUTPUT_PREF: True}), P(name="quiet")
    middle = P(name="middle")
    net = rv.Composition([quiet, loud, middle, P()])
    net.run({quiet: 2})
    assert not capsys.readouterr().out
    net.run({quiet: 2}, report_output=rv.ReportOutput.USE_PREFS)
    printed = capsys.readouterr().out
    assert "'loud': [2.] -> [2.]" in printed
    assert "middle" not in printed
    loud.execute(3)
    assert capsys.readouterr().out == "ProcessingMechanism 'loud': [[3.0]] -> [[3.0]]\n"


def test_a_preference_is_of_one_component_only():
    entry = rv.PreferenceEntry(rv.LogCondition.TRIAL, rv.PreferenceLevel.INSTANCE)
    assert P(prefs={rv.LOG_PREF: entry}).logged_items == {"value": "TRIAL"}
    with pytest.raises(rv.SettingError, match="INSTANCE"):
        P(prefs={rv.LOG_PREF: entry._replace(level=rv.PreferenceLevel.TYPE)})
