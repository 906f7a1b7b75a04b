"""Every kind of failure, in every driver, leaves the last whole step."""

import copy
import random

import numpy as np
import pytest
from support import stored
from support.networks import close, integrator, layer, normal

import ranvier as rv
from ranvier import particles, rules, search
from ranvier.training import plan

TRIALS = 12
T = normal(1, TRIALS, 1)


@pytest.fixture(autouse=True, params=[False, True], ids=["long slices", "short slices"])
def slices(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(plan, "_MOST_RECORDED_BYTES", 200)


def network(rule="adam"):
    """A gate that settles only for a positive input, then two layers that learn, with noise."""
    gate = integrator(1, name="gate")
    gate.reset_stateful_function_when = rv.AtTrialStart()
    settled = {rv.TimeScale.TRIAL: rv.Threshold(gate, "value", 0.3, ">")}
    inner = rv.Composition([gate], termination_processing=settled, name="inner")
    inner.scheduler.max_passes = 20
    hidden = layer(3, noise=rv.NormalDist(standard_deviation=0.1), name="hidden")
    hidden.set_log_conditions(rv.VALUE)
    path = [inner, normal(2, 1, 3), hidden, normal(3, 3, 1), layer(1, name="out")]
    return rv.AutodiffComposition(path, rule, learning_rate=0.01, seed=0, name="net")


def overflowing(at):
    def rule(param, grad, learning_rate, step):
        return {"param": param - learning_rate * grad + np.where(step == at, np.inf, 0)}

    return rules.Rule(rule)


def failing(kind, trial, batch):
    """A network and inputs that go wrong at the step of some trial; and the error for that."""
    x = 1 + abs(normal(0, TRIALS, 1))
    if kind == "weights":
        return network(overflowing(trial // batch + 1)), x, rv.DivergenceError
    x[trial] = {"loss": 1e200, "endless": -1}[kind]
    return network(), x, rv.DivergenceError if kind == "loss" else rv.CompositionError


def case(kind, seed):
    """That, with the size of a minibatch, and a twin that stopped just before the failure."""
    rng = random.Random(seed)
    trial, batch = rng.choice([0, TRIALS - 1, rng.randrange(TRIALS)]), rng.choice([1, 2, 5])
    net, x, error = failing(kind, trial, batch)
    twin, steps = copy.deepcopy(net), trial // batch
    if steps:
        twin.learn(x, T, minibatch_size=batch, steps=steps)
    return net, x, error, batch, twin, steps


def weights(net):
    return list(stored.weights(net).values())


each_kind = pytest.mark.parametrize("kind", ["loss", "weights", "endless"])
each_seed = pytest.mark.parametrize("seed", range(4))


@each_kind
@each_seed
@pytest.mark.parametrize("watch", [None, "call_after_minibatch", "call_after_pass"])
def test_learn(kind, seed, watch):
    net, x, error, batch, twin, _ = case(kind, seed)
    with pytest.raises(error):
        net.learn(x, T, minibatch_size=batch, epochs=2, **({watch: lambda: None} if watch else {}))
    assert stored.snapshot(net) == stored.snapshot(twin)


@each_kind
@each_seed
def test_sweep(kind, seed):
    net, x, _, batch, twin, steps = case(kind, seed)
    runs = net.sweep(x, T, minibatch_size=batch, epochs=2, learning_rate=[0.01, 0.02, 0.03])
    assert runs.status.tolist() == ["endless" if kind == "endless" else "diverged"] * 3
    assert runs.steps.tolist() == [steps] * 3
    close(weights(runs[0]), weights(twin))
    close(runs[0].torch_losses, twin.torch_losses)


@each_kind
@each_seed
def test_population(kind, seed):
    net, x, _, batch, twin, _ = case(kind, seed)
    members = particles.Population(net, 2, seed=0)
    members.learn(x, T, steps=2 * TRIALS, minibatch_size=batch)
    close(weights(members[0]), weights(twin))


@each_kind
@each_seed
def test_task(kind, seed):
    net, x, error, batch, *_ = case(kind, seed)
    task = search.Task(net, x, T, steps=2 * TRIALS, minibatch_size=batch)
    rule = net.optimizer.replace(learning_rate=0.01)
    if kind == "endless":
        with pytest.raises(error, match=r"did not end|within 20"):
            search.evaluate([rule], task)
    else:
        assert search.evaluate([rule], task).item() == np.inf


@each_seed
@pytest.mark.parametrize("watch", [None, "call_after_trial", "call_after_time_step"])
def test_run(seed, watch):
    trial = random.Random(seed).randrange(1, TRIALS)
    net, x, error = failing("endless", trial, 1)
    twin = copy.deepcopy(net)
    twin.run(x[:trial])
    with pytest.raises(error):
        net.run(x, **({watch: lambda: None} if watch else {}))
    assert stored.snapshot(net) == stored.snapshot(twin)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("method", ["run", "learn"])
@pytest.mark.parametrize("span", ["before_trial", "after_pass", "after_time_step", "data"])
def test_a_callback_or_a_generator_that_raises_within_the_fourth_trial(error, method, span):
    net, x = network(), 1 + abs(normal(0, TRIALS, 1))
    twin, finished = copy.deepcopy(net), []
    items = [
        {"inputs": x[i], "targets": T[i]} if method == "learn" else x[i] for i in range(TRIALS)
    ]
    getattr(twin, method)(iter(items[:3]))

    def fail():
        if len(finished) == 3:
            raise error

    def stream():
        for item in items:
            if span == "data":
                fail()
            yield item

    callbacks = {} if span == "data" else {f"call_{span}": fail}
    with pytest.raises(error):
        getattr(net, method)(stream(), call_after_trial=lambda: finished.append(1), **callbacks)
    assert stored.snapshot(net) == stored.snapshot(twin)


def test_lanes_that_fail_at_different_steps_each_end_as_they_would_alone():
    net = rv.AutodiffComposition([layer(1), normal(2, 1, 3), layer(3), normal(3, 3, 1), layer(1)])
    x, rates = 3 * normal(0, TRIALS, 1), [0.001, 0.3, 1, 3, 30, 1e30, 1e200]
    runs = net.sweep(x, T, epochs=40, learning_rate=rates, patience=3, min_delta=0.01)
    assert len(set(runs.steps)) > 4
    for member, rate, status in zip(runs, rates, runs.status, strict=True):
        alone, found = copy.deepcopy(net), "stopped"
        try:
            alone.learn(x, T, epochs=40, learning_rate=rate, patience=3, min_delta=0.01)
        except rv.DivergenceError:
            found = "diverged"
        assert (status, len(member.torch_losses)) == (found, len(alone.torch_losses))
        close(weights(member), weights(alone), 1e-6)
