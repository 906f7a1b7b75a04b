"""Each member of a sweep is the run that it would have been alone."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from support.sweeps import network, patterns, weights

import ranvier as rv
from ranvier import backends
from ranvier.errors import DivergenceError, SettingError
from ranvier.functions import effects
from ranvier.models import EMComposition, GRUComposition
from ranvier.training import plan

DATA = patterns()
WIDE = (2, 400, 1)


def assert_same(member, alone):
    np.testing.assert_allclose(weights(member), weights(alone), 1e-9, 1e-12)
    for name in ("torch_losses", "trial_losses", "value"):
        np.testing.assert_allclose(getattr(member, name), getattr(alone, name), 1e-9, 1e-12)


def check_seeds(make, data=DATA, seeds=(3, 1, 4), **options):
    """Members equal networks built with their seeds, also after both have learned some more."""
    runs = make(seed=99).sweep(**data, seeds=seeds, **options)
    for member, seed in zip(runs, seeds, strict=True):
        alone = make(seed=seed)
        alone.learn(**data, **options)
        assert_same(member, alone)
    for net in (member, alone):
        net.learn(**data, **options)
    assert_same(member, alone)
    assert not np.allclose(weights(runs[0]), weights(runs[1]))
    return runs


@pytest.fixture
def short_slices(monkeypatch):
    """A few steps to a slice, so that epochs and ends fall on both sides of their edges."""
    monkeypatch.setattr(plan, "_MOST_RECORDED_BYTES", 400)


def test_a_grid_of_everything(mode):
    axes = {"learning_rate": [0.01, 0.2], "weight_decay": [0, 0.1], "gain": [1, 2], "seed": [5, 6]}
    options = {"epochs": 2, "minibatch_size": 3, "randomize_minibatches": True}
    net = network(optimizer_type="adam")
    runs = net.sweep(
        **DATA,
        **options,
        learning_rate=axes["learning_rate"],
        weight_decay=axes["weight_decay"],
        parameters={net.nodes["hidden"].function.gain: axes["gain"]},
        seeds=axes["seed"],
        execution_mode=mode,
    )
    assert runs.shape == (2, 2, 2, 2)
    for number, values in enumerate(itertools.product(*axes.values())):
        assert tuple(runs.settings(number).values()) == values
        if number % 3 == 0:
            rate, decay, gain, seed = values
            alone = network(
                hidden=rv.Logistic(gain=gain),
                optimizer_type="adam",
                learning_rate=rate,
                weight_decay=decay,
                seed=seed,
            )
            alone.learn(**DATA, **options, execution_mode="Python")
            assert_same(runs[number], alone)
            np.testing.assert_allclose(runs.losses[number], alone.torch_losses[:, 0], 1e-9)
    assert runs[-1].last_execution_mode is mode
    for each in (runs[-1], alone):
        each.learn(**DATA, **options, execution_mode="Python")
    assert_same(runs[-1], alone)


@pytest.mark.usefixtures("short_slices")
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 17},
        {"steps": 17, "retain_torch_losses": rv.EPOCH},
        {"steps": 17, "retain_torch_losses": rv.RUN},
        {"steps": 3, "retain_torch_losses": None},
        {"epochs": 2, "num_trials": 10, "optimizations_per_minibatch": 2},
        {"epochs": 3, "minibatch_size": rv.TRAINING_SET},
        {"epochs": 2, "minibatch_size": 2, "target_mask": np.arange(7) % 3 == 0},
        {"epochs": 2, "target_mask": np.arange(7) % 3 == 0, "randomize_minibatches": True},
    ],
    ids=str,
)
def test_the_options_of_learn(options):
    check_seeds(lambda seed: network(seed=seed, optimizer_type="adam"), **options)


def test_a_wide_network_takes_one_member_at_a_time():
    options = {"epochs": 2, "minibatch_size": 2, "randomize_minibatches": True}
    check_seeds(lambda seed: network(WIDE, seed=seed), **options)


def test_sums_too_long_to_write_out():
    widths = (20, 18, 2)
    check_seeds(lambda seed: network(widths, seed=seed), patterns(7, widths), minibatch_size=2)


def test_noise_follows_each_seed():
    def make(seed):
        hidden = [rv.Tanh(), rv.Dropout(p=0.3), lambda x: x * x]
        noisy = {"matrix": np.eye(2, 5), "transformation": effects.GaussianNoise(std=0.1)}
        return network(hidden=hidden, links=(noisy, {"matrix": np.ones((5, 1))}), seed=seed)

    check_seeds(make, epochs=2)


def test_learning_through_time():
    def make(seed):
        hidden = rv.RecurrentTransferMechanism(
            input_shapes=5, function=rv.Tanh, matrix=rv.XavierMatrix(), name="hidden"
        )
        return network(hidden=hidden, seed=seed)

    options = {"minibatch_size": 4, "sequence_length": 4, "randomize_minibatches": True}
    check_seeds(make, patterns(12), epochs=2, **options)


def test_a_gru():
    def make(seed):
        return GRUComposition(2, 3, bias=True, learning_rate=0.3, seed=seed)

    data = {"inputs": DATA["inputs"]["in"], "targets": np.full((7, 3), 0.5)}
    check_seeds(make, data, minibatch_size=7, epochs=2)


def test_an_episodic_memory_whose_members_store_different_trials():
    def make(seed):
        memory = EMComposition(((0, 0), (0, 0)), 4, field_names=["a", "b"], storage_prob=0.5)
        first, last = (rv.TransferMechanism(input_shapes=2, name=name) for name in ("in", "out"))
        net = rv.AutodiffComposition(nodes=[first, memory, last], learning_rate=0.3, seed=seed)
        for node in memory.query_input_nodes + memory.value_input_nodes:
            net.add_projection(rv.MappingProjection(first, node, rv.XavierMatrix()))
        for node in memory.retrieved_nodes:
            net.add_projection(rv.MappingProjection(node, last, rv.XavierMatrix()))
        return net

    check_seeds(make, patterns(7, (2, 2)), epochs=2)


def test_local_rules_and_rewards():
    def rewarded(param, pre, post, reward, learning_rate):
        return {"param": param + learning_rate * reward * pre * post}

    def make(seed):
        return network(links=({"learning_rule": rv.updates.Rule(rewarded)}, {}), seed=seed)

    check_seeds(make, epochs=2, rewards=np.linspace(-1, 1, 7))


def test_state_that_starts_from_a_swept_parameter():
    def make(start=0.0, rate=0.5):
        hidden = rv.TransferMechanism(
            input_shapes=5,
            integrator_mode=True,
            initial_value=start,
            integration_rate=rate,
            name="hidden",
        )
        return network(hidden=hidden)

    starts, rates = [0.5, np.arange(5.0)], [0.2, 0.9]
    runs = make().sweep(
        **DATA, parameters={"hidden.initial_value": starts, "hidden.integration_rate": rates}
    )
    for member, values in zip(runs, itertools.product(starts, rates), strict=True):
        alone = make(*values)
        alone.learn(**DATA, execution_mode="Python")
        assert_same(member, alone)


def test_a_reset_goes_back_to_each_members_own_start():
    def run(method, start=0.0, **options):
        hidden = rv.TransferMechanism(
            input_shapes=5, integrator_mode=True, initial_value=start, name="hidden"
        )
        net = network(hidden=hidden)
        net.learn(**DATA, learning_rate=0, execution_mode="Python")
        options |= {"reset_stateful_functions_when": {hidden: rv.AtTrial(3)}}
        options |= {"reset_stateful_functions_to": {net.nodes["out"]: [0.5]}}
        options |= {"runtime_params": {hidden: {"slope": 2}}}
        return net, getattr(net, method)(**DATA, epochs=2, **options)

    _, runs = run("sweep", 0.7, parameters={"hidden.initial_value": [0.1, 0.7]})
    assert_same(runs[1], run("learn", 0.7)[0])
    assert not np.allclose(weights(runs[0]), weights(runs[1]))
    with pytest.raises(SettingError, match="both swept and in runtime_params"):
        run("sweep", parameters={"hidden.slope": [1, 2]})


def test_tied_device_parameters_and_rates_by_projection():
    def make(std=0.5):
        return network(links=[{"transformation": effects.GaussianNoise(std=std)} for _ in "01"])

    runs = make().sweep(
        **DATA,
        parameters={("w0.std", "w1.std"): [0.01, 0.3]},
        learning_rate={"w0": [0.1, 2.0], "w1": False},
    )
    assert list(runs.axes) == ["w0.learning_rate", "w0.std, w1.std"]
    alone = make(0.3)
    for _ in range(2):
        alone.learn(**DATA, learning_rate={"w0": 2.0, "w1": False}, execution_mode="Python")
    runs[3].learn(**DATA, execution_mode="Python")
    assert_same(runs[3], alone)


def test_starting_matrices_can_be_swept():
    matrices = np.random.default_rng(0).normal(size=(3, 2, 5))
    runs = network().sweep(**DATA, parameters={"w0.matrix": matrices})
    alone = network(links=({"matrix": matrices[2]}, {}))
    alone.learn(**DATA)
    assert_same(runs[2], alone)


def test_a_torch_loss_trains_in_torch():
    import torch

    runs = check_seeds(lambda seed: network(seed=seed, loss_spec=torch.nn.HuberLoss()))
    assert runs[0].last_execution_mode is rv.ExecutionMode.PyTorch


@pytest.mark.parametrize("context", [None, "other"])
def test_members_go_on_from_the_context_and_leave_it_alone(context):
    net = network(optimizer_type="adam")
    net.learn(**DATA, steps=10, context=context)
    net.projections["w0"].matrix.base[0, 0] = 3.0
    alone, before = copy.deepcopy(net), copy.deepcopy(net)
    runs = net.sweep(**DATA, epochs=2, learning_rate=[0.1, 0.2], weight_decay=0.0, context=context)
    assert_same(net, before)
    net.learn(**DATA, context=context)
    alone.learn(**DATA, epochs=2, learning_rate=0.2, context=context)
    assert runs.losses.shape == (2, 11)
    assert_same(runs[1], alone)
    np.testing.assert_allclose(runs.epoch_losses[1, 0], alone.torch_losses[7:14].mean())


def test_a_nested_network_keeps_its_trained_weights():
    def make(seed):
        inner = network(name="inner")
        inner.learn(**DATA)
        last = rv.TransferMechanism(input_shapes=2, name="last")
        link = rv.MappingProjection(matrix=rv.XavierMatrix())
        return rv.AutodiffComposition([inner, link, last], learning_rate=0.1, seed=seed)

    check_seeds(make, {"inputs": DATA["inputs"], "targets": {"last": np.ones((7, 2))}})


def test_a_member_takes_the_nodes_of_its_original_as_keys():
    net = network()
    member = net.sweep(**DATA, seeds=[1, 2])[1]
    found = member.run({net.nodes["in"]: [1, 2]})
    np.testing.assert_array_equal(found, member.run({"in": [1, 2]}))


def linear(widths=(2, 5, 1), **options):
    net = network(widths, rv.Linear, **options)
    net.nodes["out"].function = rv.Linear
    return net


@pytest.mark.parametrize("widths", [(2, 5, 1), WIDE])
@pytest.mark.parametrize("scale", [rv.MINIBATCH, rv.EPOCH])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_a_member_that_diverges_is_marked_and_the_rest_go_on(widths, scale, is_sliced, request):
    if is_sliced:
        request.getfixturevalue("short_slices")
    rates, options = (
        [1e308, 0.01, 3.0, 1e40, 0.02, 0.9],
        {"epochs": 6, "retain_torch_losses": scale},
    )
    runs = linear(widths).sweep(**DATA, learning_rate=rates, **options)
    assert runs.diverged.tolist() == [True, False, True, True, False, True]
    for number, rate in enumerate(rates):
        alone, steps = linear(widths), 42
        try:
            alone.learn(**DATA, learning_rate=rate, **options)
        except DivergenceError as error:
            steps = error.step - 1
        assert runs.steps[number] == steps
        assert np.isnan(runs.losses[number]).sum() == runs.losses.shape[1] - len(alone.torch_losses)
        assert np.isfinite(weights(runs[number])).all()
        np.testing.assert_allclose(weights(runs[number]), weights(alone), 1e-6)
        np.testing.assert_allclose(runs[number].torch_losses, alone.torch_losses, 1e-6)
    assert runs.best in (1, 4)
    assert np.isnan(runs.final_losses[runs.diverged]).all()


def test_weights_that_fail_unseen_by_the_loss():
    def runaway(param, learning_rate):
        return {"param": abs(param) * learning_rate}

    def make():
        return network(optimizer_type=rv.updates.Rule(runaway))

    data = {**DATA, "inputs": {"in": np.ones((7, 2))}}
    runs = make().sweep(**data, epochs=9, learning_rate=[1.0, 1e20])
    with pytest.raises(DivergenceError) as caught:
        make().learn(**data, epochs=9, learning_rate=1e20)
    assert runs.steps.tolist() == [63, caught.value.step - 1]


@pytest.mark.parametrize("is_sliced", [False, True])
def test_each_member_has_its_own_patience(is_sliced, request):
    if is_sliced:
        request.getfixturevalue("short_slices")
    options = {"epochs": 40, "patience": 2, "min_delta": 1e-3, "randomize_minibatches": True}
    runs = check_seeds(lambda seed: network(seed=seed), seeds=range(5), **options)
    assert len(set(runs.steps)) > 1
    assert "stopped" in runs.status


def test_a_trial_that_never_ends_stops_its_member_alone():
    def make(rate=0.5):
        net = network(links=({"learnable": False}, {"learning_rule": rv.updates.Rule(hebbian)}))
        net.add_node(
            clock := rv.TransferMechanism(integrator_mode=True, integration_rate=rate, name="clock")
        )
        net.scheduler.max_passes = 50
        ending = {rv.TimeScale.TRIAL: rv.Threshold(clock, "value", 0.9, ">=", indices=(0, 0))}
        return net, {
            "inputs": {**DATA["inputs"], "clock": [1.0]},
            "termination_processing": ending,
            "reset_stateful_functions_when": rv.Always(),
        }

    def hebbian(param, pre, post, learning_rate):
        return {"param": param + learning_rate * pre * post}

    net, options = make()
    runs = net.sweep(**options, epochs=2, parameters={"clock.integration_rate": [0.2, 0.001, 0.6]})
    assert runs.status.tolist() == ["finished", "endless", "finished"]
    alone, options = make(0.2)
    alone.learn(**options, epochs=2)
    np.testing.assert_allclose(weights(runs[0]), weights(alone), 1e-9)
    np.testing.assert_allclose(runs[0].nodes["clock"].value, alone.nodes["clock"].value, 1e-9)


@pytest.mark.parametrize("widths", [(2, 5, 1), WIDE])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_number_of_threads_changes_no_bit(widths, dtype, threads):
    found = []
    for count in (1, 2, 5):
        threads(count)
        runs = network(widths, dtype=dtype).sweep(
            **DATA, epochs=3, seeds=range(35), learning_rate=[0.1, 0.5], randomize_minibatches=True
        )
        found.append([runs.losses, runs.epoch_losses, runs.final_losses, weights(runs[-1])])
    assert runs.losses.dtype == dtype
    for other in found[1:]:
        for ours, theirs in zip(found[0], other, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_a_grid_compiles_once_and_other_values_compile_nothing():
    backends.compile_program.cache_clear()
    for rates, gains, epochs in (([0.1, 0.2], [1, 2], 2), ([0.3, 0.4, 0.5], [3, 4], 5)):
        network().sweep(
            **DATA,
            epochs=epochs,
            seeds=range(9),
            learning_rate=rates,
            parameters={"hidden.gain": gains},
        )
    assert backends.compile_program.cache_info().misses == 1


def test_results_pickle():
    runs = network().sweep(**DATA, seeds=range(3))
    assert_same(pickle.loads(pickle.dumps(runs))[2], runs[2])
