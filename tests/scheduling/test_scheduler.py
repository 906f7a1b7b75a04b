"""Schedulers as objects: their order, their clocks, controllers' times, and values for one call."""

import pickle

import numpy as np
import pytest

import ranvier as rv

STEP, PASS, TRIAL, RUN, LIFE = rv.TimeScale
PYTHON = rv.ExecutionMode.Python


def chain(names="ab", **arguments):
    nodes = [rv.TransferMechanism(name=name) for name in names]
    return rv.Composition(nodes, name="net", **arguments), *nodes


def test_a_scheduler_for_one_call_leaves_the_composition_its_own():
    net, a, b = chain()
    other = rv.Scheduler(net, conditions={b: rv.EveryNCalls(a, 2)})
    net.run(scheduler=other)
    other.add_condition(b, rv.EveryNCalls(a, 3))
    net.run(scheduler=other, context="later")
    net.run()
    assert other.execution_list == {"net": [{a}, {a}, {b}], "later": [{a}, {a}, {a}, {b}]}
    assert net.scheduler.execution_list["net"] == [{a}, {b}]
    net.scheduler = other
    other.remove_condition(b)
    other.add_condition(b, rv.AfterPass(3))
    net.run()
    assert (a.num_executions.run, a.num_executions.life, a.execution_count) == (5, 8, 11)
    twin = pickle.loads(pickle.dumps(net))
    assert twin.nodes["a"].execution_count == 11
    with pytest.raises(rv.CompositionError, match="does not fit"):
        chain()[0].run(scheduler=other)


def test_callbacks_see_the_present_time_and_a_failed_trial_is_forgotten():
    net, a, b = chain()
    times = []

    def note(context):
        times.append(net.scheduler.get_clock(context).time.trial)
        if len(times) == 4:
            raise KeyError

    with pytest.raises(KeyError):
        net.run(num_trials=3, call_after_time_step=note)
    assert times == [0, 0, 1, 1]
    assert (net.scheduler.execution_list[net], b.execution_count) == ([{a}, {b}], 1)


def test_learning_counts_each_trial_once_at_every_depth():
    inner, a, b = chain()
    inner.scheduler.add_condition(b, rv.EveryNCalls(a, 2))
    net = rv.AutodiffComposition([inner, last := rv.TransferMechanism()])
    data = np.ones((5, 1))
    net.learn(data, data, epochs=2, minibatch_size=2, execution_mode=PYTHON)
    net.learn(data, data, call_after_pass=lambda: None, execution_mode=PYTHON)
    assert [node.execution_count for node in (a, b, last)] == [30, 15, 15]


# Recorded from graph-scheduler, for a -> b -> c -> d and a -> e.
@pytest.mark.parametrize(
    ("owner", "condition", "queue"),
    [
        ("d", rv.BeforeNode("b"), "a de b c"),
        ("d", rv.BeforeNodes("b", "e"), "a d be c"),
        ("b", rv.AfterNode("d"), "a ce d b"),
        ("a", rv.AfterNodes("c", "e"), "be c a d"),
        ("e", rv.WithNode("d"), "a b c de"),
        ("b", rv.WithNode("d"), "a ce bd"),
        ("c", rv.AddEdgeTo("e"), "a b c de"),
        ("c", rv.RemoveEdgeFrom("b"), "ac bde"),
        ("d", rv.BeforeNode("b", owner_senders="discard"), "ad be c"),
    ],
)
def test_the_order_of_a_graph(owner, condition, queue):
    scheduler = rv.Scheduler(graph={"b": "a", "c": "b", "d": "c", "e": "a"})
    before = scheduler.graph
    scheduler.add_condition(owner, condition)
    assert " ".join("".join(sorted(step)) for step in scheduler.run()) == queue
    assert scheduler.remove_condition(condition) is condition
    assert scheduler.graph == before


def test_a_cycle_in_the_order_is_refused_until_it_is_removed():
    net, a, b = chain()
    net.scheduler.add_graph_edge(b, a)
    with pytest.raises(rv.CompositionError, match="cycle"):
        net.run()
    net.scheduler.remove_graph_edge(a, b)
    net.run([1.0, 2.0])
    assert net.results.ravel().tolist() == [0, 1]


def test_a_function_may_rewrite_the_order():
    def last(self, graph):
        return {n: set(graph) - {n} if n == self.owner else set() for n in graph}

    conditions = rv.ConditionSet({"a": [rv.CustomGraphStructureCondition(last), rv.AtPass(1)]})
    scheduler = rv.Scheduler(graph={"b": "a", "c": "a"}, conditions=conditions)
    assert [*scheduler.run()] == [{"b", "c"}, {"b", "c"}, {"a"}]


@pytest.mark.parametrize("callback", [None, lambda: None])
@pytest.mark.parametrize("mode", [rv.BEFORE, rv.AFTER])
@pytest.mark.parametrize(
    ("scale", "condition", "count"),
    [(STEP, None, 9), (PASS, None, 6), (TRIAL, None, 3), (RUN, None, 1), (PASS, rv.AtTrial(1), 2)],
)
def test_a_controller_runs_at_its_time_scale(scale, condition, count, mode, callback):
    net, a, b = chain(controller_mode=mode, controller_time_scale=scale)
    counting = rv.AccumulatorIntegrator(increment=1)
    net.add_controller(rv.ControlMechanism(function=counting, control_signals=[(rv.SLOPE, b)]))
    net.controller_condition = condition
    net.scheduler.add_condition(b, rv.EveryNCalls(a, 2))
    net.run(num_trials=3, call_after_pass=callback, execution_mode=PYTHON)
    assert net.controller.value == net.controller.execution_count == count
    assert net.scheduler.execution_list[net] == [{a}, {a}, {b}] * 3


@pytest.mark.parametrize("mode", rv.ExecutionMode)
def test_runtime_params_reach_ports_and_projections(mode):
    port = rv.InputPort(name="in", function=rv.LinearCombination(scale=2))
    a, b = rv.TransferMechanism(), rv.TransferMechanism(input_ports=[port])
    net = rv.Composition([a, rv.MappingProjection(matrix=[[3.0]], name="link"), b])
    of_links = {rv.VARIABLE: (5, rv.AtTrial(1)), rv.VALUE: (7, rv.AfterTrial(1))}
    changes = {
        "in": {rv.VALUE: (-1, rv.AtTrial(5))},
        rv.FUNCTION_PARAMS: ({"intercept": (0.5, rv.EveryNTrials(2))}, rv.BeforeTrial(2)),
        rv.INPUT_PORT_PARAMS: {
            "link": {rv.VALUE: (9, rv.AtTrial(3))},
            rv.MAPPING_PROJECTION_PARAMS: of_links,
            rv.VARIABLE: (11, rv.AfterTrial(3)),
            "scale": (10, rv.AtTrial(4)),
        },
    }
    net.run([1.0], num_trials=6, runtime_params={b: changes}, execution_mode=mode)
    net.run([1.0], execution_mode=mode)
    assert net.results.ravel().tolist() == [6.5, 30, 14, 18, 110, -1, 6]
    assert b.execute(1.0, runtime_params={rv.INPUT_PORT_PARAMS: {"scale": 4}}) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({rv.INPUT_PORT_PARAMS: {"scale": 2}}, "no 'scale'"),
        ({rv.INPUT_PORT_PARAMS: {"other": {}}}, "InputPort-0"),
        ({rv.OUTPUT_PORT_PARAMS: {rv.VALUE: 2}}, "projections out of it"),
        ({rv.INPUT_PORT_PARAMS: {rv.VALUE: [1, 2]}}, "one number"),
    ],
)
def test_runtime_params_that_would_do_nothing_are_refused(changes, message):
    net, _, b = chain()
    with pytest.raises(rv.RanvierError, match=message):
        net.run(runtime_params={b: changes})


def test_a_starting_value_outside_any_loop_is_warned_of():
    net, a, b = chain()
    with pytest.warns(UserWarning, match="in no loop"):
        assert net.run([1.0], initialize_cycle_values={b: 5}) == 1
    net.add_projection(sender=b, receiver=a, feedback=True)
    assert net.run([1.0], initialize_cycle_values={b: 5}) == 6
