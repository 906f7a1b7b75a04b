"""Conditions give the same time steps compiled, under callbacks and from a bare scheduler."""

import copy
import random

import numpy as np
import pytest

import ranvier as rv

PYTHON, NATIVE = rv.ExecutionMode.Python, rv.ExecutionMode.LLVMRun
STEP, PASS, TRIAL, RUN, LIFE = rv.TimeScale
NAMES = {name: getattr(rv, name) for name in rv.__all__} | {"RUN": RUN, "LIFE": LIFE}


def counter(name, **arguments):
    """Its value is the number of its executions, whatever it is sent."""
    function = rv.AccumulatorIntegrator(increment=1)
    return rv.ProcessingMechanism(name=name, function=function, **arguments)


def chain(names="abc"):
    nodes = [*map(counter, names)]
    return rv.Composition(nodes, name="net"), *nodes


def spelt(steps):
    return " ".join("".join(sorted(node.name for node in step)) or "-" for step in steps)


def ran(net):
    return spelt(net.scheduler.execution_list[net.name])


def nothing():
    pass


# Recorded from PsyNeuLink 0.21: b's condition in a -> b, over two runs of two trials of two passes.
RECORDED = {
    "AfterNCalls(a, 3, RUN)": "a a a b a b a a a b a b",
    "BeforeNCalls(a, 6, LIFE)": "a b a b a b a b a b a a a",
    "AtTimeStep(1)": "a b a a b a a b a a b a",
    "AfterNTimeSteps(3, RUN)": "a a a b a b a a a b a b",
    "EveryNPasses(3, LIFE)": "a b a a a b a a a b a",
    "AtTrial(2, LIFE)": "a a a a a b a b a a",
    "AtRun(1)": "a a a a a b a b a b a b",
    "AtRunStart()": "a b a b a a a b a b a a",
    "AtRunNStart(1)": "a a a a a b a b a a",
    "AtTrialNStart(1)": "a a a b a a a a b a",
    "NWhen(AtPass(1), 3)": "a a b a a b a a b a a",
    "Or(AtTrial(1), JustRan(b))": "a a a b a b a a a b a b",
    "AfterNCallsCombined(a, b, n=3, time_scale=RUN)": "a a a b a b a a a b a b",
}


@pytest.mark.parametrize("callback", [None, nothing])
@pytest.mark.parametrize("condition", RECORDED)
def test_recorded_time_steps(condition, callback):
    net, a, b = chain("ab")
    net.scheduler.add_condition(b, eval(condition, {**NAMES, "a": a, "b": b}))
    net.termination_processing = {TRIAL: rv.AfterNPasses(2)}
    for _ in range(2):
        net.run(num_trials=2, call_after_time_step=callback, execution_mode=PYTHON)
    assert ran(net) == RECORDED[condition]
    assert b.value == b.execution_count == RECORDED[condition].count("b")


def random_condition(draw, nodes, depth=0):
    node, n = draw.choice(nodes), draw.randint(1, 3)
    span = draw.choice([TRIAL, RUN, LIFE])
    if depth < 2 and draw.random() < 0.5:
        one, other = (random_condition(draw, nodes, depth + 1) for _ in range(2))
        return draw.choice([rv.And(one, other), rv.Or(one, other), rv.Not(one), rv.NWhen(one, n)])
    return draw.choice(
        [
            rv.EveryNCalls(node, n),
            rv.BeforeNCalls(node, n, draw.choice([*rv.TimeScale])),
            rv.AfterNCallsCombined(*nodes, n=3 * n, time_scale=span),
            rv.JustRan(node),
            rv.AfterTimeStep(n, draw.choice([PASS, span])),
            rv.EveryNPasses(n, span),
            rv.EveryNTrials(n, LIFE),
            rv.AtRun(1),
            rv.AllHaveRun(node, time_scale=draw.choice([PASS, span])),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_every_route_takes_the_same_steps(seed):
    draw, nodes = random.Random(seed), [*map(counter, "abcd")]
    net = rv.Composition([nodes[:3], [nodes[0], nodes[3]]], name="net")
    net.scheduler.add_condition_set({n: random_condition(draw, nodes) for n in nodes[seed % 2 :]})
    net.termination_processing = {TRIAL: rv.Or(rv.AfterNPasses(4), rv.AfterNCalls(nodes[2], 2))}
    watched, bare = copy.deepcopy(net), copy.deepcopy(net)
    for _ in range(2):
        net.run(num_trials=3, execution_mode=NATIVE if seed % 2 else PYTHON)
        watched.run(num_trials=3, call_before_pass=nothing, execution_mode=PYTHON)
        for _ in range(3):
            list(bare.scheduler.run())
        bare.scheduler.end_run()
    assert ran(net) == ran(watched) == ran(bare)
    np.testing.assert_array_equal(net.results, watched.results)
    for node in nodes:
        assert node.execution_count == ran(bare).count(node.name)
        assert node.value == max(1, node.execution_count)
    clocks = [each.scheduler.get_clock() for each in (net, watched, bare)]
    assert len({clock.get_total_times_relative(STEP, LIFE) for clock in clocks}) == 1
    assert [clock.time for clock in clocks] == [rv.Time(run=2)] * 3


def test_counts_over_a_life_include_runs_before_the_condition_and_a_checkpoint(tmp_path):
    net, a, b = chain("ab")
    net.run(num_trials=3)
    net.scheduler.add_condition(a, rv.BeforeNCalls(a, 6, LIFE))
    net.scheduler.add_condition(b, rv.AfterRun(2))
    net.termination_processing = {TRIAL: rv.AfterNPasses(1)}
    net.run(num_trials=2)
    net.checkpoint(tmp_path / "net")
    twin = rv.restore(tmp_path / "net")
    for each in (net, twin):
        each.run(num_trials=2)
        each.run(num_trials=2)
        assert [node.value.item() for node in each.nodes] == [6, 5]


@pytest.mark.parametrize("mode", rv.ExecutionMode)
def test_when_finished_follows_a_criterion(mode):
    settling = rv.TransferMechanism(
        integrator_mode=True, termination_threshold=0.1, execute_until_finished=False
    )
    net = rv.Composition([settling, after := counter("after")], name="net")
    net.scheduler.add_condition(after, rv.And(rv.AfterCall(settling, 0), rv.WhenFinished(settling)))
    net.run([1.0], execution_mode=mode)
    assert settling.value == 1 - 0.5**4
    assert (settling.execution_count, after.execution_count) == (4, 1)
    with pytest.raises(rv.CompositionError, match="call_after_time_step"):
        ran(net)


def test_a_class_may_say_in_python_when_it_has_finished():
    class Impatient(rv.ProcessingMechanism):
        def is_finished(self, context=None):
            return self.parameters.value.get(context) >= 3

    node = Impatient(function=rv.AccumulatorIntegrator(increment=1))
    net = rv.Composition([node], termination_processing={TRIAL: rv.WhenFinished(node)})
    assert net.run(execution_mode=PYTHON) == 3


@pytest.mark.parametrize("is_nested", [False, True])
def test_python_sees_present_values_and_time(is_nested):
    net, a, b = chain("ab")
    seen = []

    def is_below(limit, scheduler, context):
        seen.append((scheduler.get_clock(context).time.pass_, a.value.item()))
        return a.value < limit

    net.scheduler.add_condition(b, rv.And(rv.AfterPass(0), rv.WhileNot(is_below, 3)))
    outer = rv.Composition([net]) if is_nested else net
    with pytest.warns(UserWarning, match="is_below") as caught:
        outer.run()
    assert len(caught) == 1
    assert seen == [(1, 2), (2, 3)]
    outer.run()
    assert (a.execution_count, b.execution_count) == (5, 2)
    with pytest.raises(rv.ModeError, match="is_below"):
        outer.run(execution_mode=NATIVE)


def test_python_can_end_a_trial_by_its_log():
    net, a = chain("a")
    a.set_log_conditions(rv.VALUE)
    is_long = rv.While(lambda: a.num_executions.trial and len(a.log.to_dataframe()) == 4)
    assert net.run(termination_processing={TRIAL: is_long}, execution_mode=PYTHON) == 4


def test_a_condition_ends_a_run_within_a_trial():
    net, a, _ = chain("ab")
    net.termination_processing = {"run": rv.AfterNCalls(a, 3, RUN)}
    net.run([1.0] * 9)
    assert (ran(net), len(net.results)) == ("a b a b a", 3)
    with pytest.raises(rv.CompositionError, match="only run"):
        net.predict([1.0])


def test_a_composition_resets_the_mechanisms_that_have_no_condition():
    a, b = counter("a"), counter("b", reset_stateful_function_when=rv.AtTrial(2))
    net = rv.Composition([[a], [b]], reinitialize_mechanisms_when=rv.AtTrialStart())
    net.run(num_trials=4)
    assert net.results[..., 0].T.tolist() == [[1, 1, 1, 1], [1, 2, 1, 2]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rv.AtPass(1, PASS), "TimeScale.TRIAL or a longer one"),
        (lambda: rv.EveryNCalls("a", 1, RUN), "AfterNCalls"),
        (lambda: rv.AfterNCallsCombined("a"), "n="),
        (lambda: rv.While(3), "a function"),
        (lambda: rv.WhenFinished(None), "a mechanism"),
        (lambda: rv.AtPass(0).is_satisfied(), "scheduler="),
        (lambda: rv.Composition(termination_processing={PASS: rv.Never()}), "TimeScale.PASS"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(rv.SettingError, match=message):
        make()
