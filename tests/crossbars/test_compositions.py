"""Crossbars under projections: in every mode, in sweeps, and in files."""

import copy
import pickle

import numpy as np
import pytest

import ranvier as rv
from ranvier import analog, rules, search
from ranvier.analog import Crossbar, IOParameters
from ranvier.errors import SettingError

CLEAN = dict.fromkeys(("dw_min_dtod", "dw_min_std", "up_down_dtod", "w_max_dtod", "w_min_dtod"), 0)
PERFECT = dict.fromkeys(("forward", "backward"), IOParameters(is_perfect=True))
X, Y = np.random.default_rng(0).uniform(-1, 1, (6, 5)), np.random.default_rng(1).random((6, 2))


class Stiffening(analog.PulsedDevice):
    stiffness = rv.Parameter(2.0, low=0)
    variations = ("luck",)

    def formula(self, w, pulse, stiffness, luck):
        return pulse / (1 + stiffness * np.exp(0.1 * luck) * w * w)


DEVICES = {
    "constant": analog.ConstantStepDevice(dw_min=0.01),
    "own": Stiffening(dw_min=0.01, stiffness=3),
    "transfer": analog.TransferCompound(
        [analog.ExpStepDevice(dw_min=0.01), Stiffening(dw_min=0.01)], gamma=0.1
    ),
    "chopped": analog.ChoppedTransferCompound(fast_lr=0.1),
    "mixed": analog.MixedPrecisionCompound(analog.LinearStepDevice(dw_min=0.01)),
}


def network(device=None, seed=0, chip=None, **options):
    chip = chip or Crossbar(device, size=3, forward=IOParameters(out_bound=0.5))
    nodes = [rv.TransferMechanism(input_shapes=n, function=rv.Tanh()) for n in (5, 4, 2)]
    start = rv.RandomMatrix(center=-0.5, range=1)
    links = [rv.MappingProjection(matrix=start, bias=True, crossbar=chip, name=n) for n in "ab"]
    pathway = [nodes[0], links[0], nodes[1], links[1], nodes[2]]
    return rv.AutodiffComposition(pathway, learning_rate=0.2, seed=seed, **options)


def weights(net):
    return np.concatenate([net.get_weights(name).ravel() for name in "ab"])


def one_layer(matrix, chip, rate=None, **options):
    ends = [rv.TransferMechanism(input_shapes=n) for n in np.shape(matrix)]
    link = rv.MappingProjection(matrix=matrix, crossbar=chip, learning_rate=rate, **options)
    return rv.AutodiffComposition([ends[0], link, ends[1]], seed=0), link


@pytest.mark.parametrize("device", DEVICES)
def test_every_mode_gives_the_same_answer(device):
    found = []
    for mode in rv.ExecutionMode:
        net = network(DEVICES[device])
        net.learn(X, Y, minibatch_size=3, execution_mode=mode)
        found.append(np.r_[weights(net), np.ravel(net.run(X, execution_mode=mode))])
    assert abs(weights(net) - weights(network(DEVICES[device]))).max() > 1e-3
    for other in found[1:]:
        np.testing.assert_allclose(other, found[0], atol=1e-9)


@pytest.mark.parametrize("device", DEVICES)
def test_training_goes_on_from_a_checkpoint_or_a_copy(device, tmp_path):
    net = network(DEVICES[device], seed=None)
    net.learn(X, Y)
    net.checkpoint(tmp_path / "net")
    others = [rv.restore(tmp_path / "net"), pickle.loads(pickle.dumps(net))]
    others[0].checkpoint(tmp_path / "again")
    others += [rv.restore(tmp_path / "again"), copy.deepcopy(net)]
    for each in (net, *others):
        each.learn(X, Y)
    for other in others:
        np.testing.assert_array_equal(weights(other), weights(net))


def test_members_of_a_sweep_do_what_they_would_alone():
    axes = {("a.stiffness", "b.stiffness"): [0, 9], ("a.w_max_dtod", "b.w_max_dtod"): [0.6]}
    axes["a.forward.out_noise"] = [0.1]
    runs = network(DEVICES["own"]).sweep(X, Y, epochs=2, parameters=axes, seeds=[1, 2])
    for member, (stiffness, seed) in enumerate([(0, 1), (0, 2), (9, 1), (9, 2)]):
        net = network(Stiffening(dw_min=0.01, stiffness=stiffness, w_max_dtod=0.6), seed)
        net.projections["a"].crossbar.forward.out_noise = 0.1
        net.learn(X, Y, epochs=2)
        np.testing.assert_allclose(weights(runs[member]), weights(net), atol=1e-9)


def layered(chip, kind):
    if kind == "convolution":
        sizes = {"image": (2, 4, 3), "filters": 4, "kernel_size": 2, "padding": 1, "stride": 2}
        second, width = rv.ConvolutionProjection(groups=2, crossbar=chip, name="b", **sizes), 24
    else:
        second, width = rv.MappingProjection(matrix=rv.XavierMatrix(), crossbar=chip, name="b"), 24
    first = rv.MappingProjection(matrix=rv.XavierMatrix(), crossbar=chip, name="a")
    nodes = [rv.TransferMechanism(input_shapes=n, function=rv.Tanh()) for n in (5, 24, width)]
    net = rv.AutodiffComposition([nodes[0], first, nodes[1], second, nodes[2]], seed=0)
    if kind == "recurrent":
        loop = rv.MappingProjection(nodes[1], nodes[1], rv.XavierMatrix(), crossbar=chip, name="c")
        net.add_projection(loop)
    return net


@pytest.mark.parametrize("kind", ["dense", "convolution", "recurrent"])
def test_fine_devices_follow_the_gradient(kind):
    device = analog.ConstantStepDevice(**CLEAN, dw_min=1e-7, w_max=9, w_min=-9)
    chip = Crossbar(device, update=analog.UpdateParameters(desired_bl=10**6), size=16, **PERFECT)
    changes = []
    for net in (layered(chip, kind), layered(None, kind)):
        before = [np.array(link.matrix.base) for link in net.projections]
        net.learn(X, np.ones((6, 24)), minibatch_size=3, learning_rate=0.1)
        changes.append(
            [link.matrix.base - w for link, w in zip(net.projections, before, strict=True)]
        )
    for pulsed, exact in zip(*changes, strict=True):
        assert 0 < np.linalg.norm(pulsed - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("own", "options", "change"),
    [
        (0.01, {}, -0.0025),
        (None, {"learning_rate": 0.02}, -0.005),
        (0.01, {"schedule": lambda step, steps: 2 + 0 * step}, -0.005),
        (1.0, {}, -0.031),
    ],
)
def test_the_rate_reaches_the_first_step(own, options, change):
    chip = Crossbar(analog.ConstantStepDevice(**CLEAN), **PERFECT)
    net, link = one_layer(np.zeros((100, 100)), chip, own)
    # The mean squared error's slope at each output is 2 * 25 / 100.
    net.learn(np.full((1, 100), 0.5), np.full((1, 100), -25.0), **options)
    assert link.matrix.base.mean() == pytest.approx(change, rel=0.08)


def test_weights_stay_within_their_devices_bounds(tmp_path):
    chip = Crossbar(analog.ConstantStepDevice(**CLEAN, w_max=0.1, w_min=-0.1), **PERFECT)
    net, link = one_layer([[0.5, -0.05]], chip, 1.0, bias=True)
    assert link.matrix.base.tolist() == [[0.1, -0.05]]
    assert np.ravel(net.run([[1.0]])).tolist() == [0.1, -0.05]
    link.matrix.base = [[-0.05, 0.5]]
    assert link.matrix.base.tolist() == [[-0.05, 0.1]]
    net.learn([[1.0]], [[-0.05, -9]], learning_rate=1.0)
    assert link.matrix.base[0] == pytest.approx([-0.05, 0.069])
    net.learn([[1.0]] * 20, [[1e4 * n] * 2 for n in range(1, 21)])
    assert link.matrix.base.tolist() == [[0.1, 0.1]]
    plain, _ = one_layer([[0.5, -0.05]], None, bias=True)
    net.load(plain.save(tmp_path / "weights.npz"))
    assert link.matrix.base.tolist() == [[0.1, -0.05]]


def test_each_device_keeps_bounds_of_its_own(tmp_path):
    net, link = one_layer(np.full((30, 30), 9.0), Crossbar(size=15), 0.1)
    bounds = np.array(link.matrix.base)
    assert (bounds.mean(), bounds.std()) == pytest.approx((0.6, 0.18), rel=0.08)
    assert len(np.unique(bounds)) == bounds.size
    net.learn(np.ones((3, 30)), np.full((3, 30), 1e3))
    net.seed = 5
    net.checkpoint(tmp_path / "net")
    (loaded,) = rv.restore(tmp_path / "net").projections
    loaded.matrix.base = np.full((30, 30), 9.0)
    np.testing.assert_array_equal(loaded.matrix.base, bounds)


@pytest.mark.parametrize(("is_convolution", "spread"), [(False, 0.104), (True, 0.134)])
def test_each_tile_adds_noise_of_its_own(is_convolution, spread):
    def outputs(io):
        chip = io and Crossbar(analog.ConstantStepDevice(**CLEAN), size=4, forward=io)
        given = {"matrix": rv.RandomMatrix(range=0.1), "bias": 1.0, "crossbar": chip}
        sizes = {"image": (2, 3, 3), "filters": 2, "kernel_size": 3}
        link = (
            rv.ConvolutionProjection(**sizes, **given)
            if is_convolution
            else rv.MappingProjection(**given)
        )
        ends = [rv.TransferMechanism(input_shapes=n) for n in (18 if is_convolution else 10, 2)]
        x = np.random.default_rng(0).random((4000, ends[0].input_port.width))
        return rv.AutodiffComposition([ends[0], link, ends[1]], seed=0).predict(x)

    plain, noisy = outputs(None), IOParameters(inp_res=-1, out_res=-1, noise_management="NONE")
    np.testing.assert_allclose(outputs(PERFECT["forward"]), plain, atol=1e-12)
    assert (outputs(noisy) - plain).std() == pytest.approx(spread, rel=0.03)


@pytest.mark.parametrize(
    ("built", "called", "name"),
    [
        ({"optimizer_type": "adam"}, {}, "adam"),
        ({"optimizer_type": rules.sgd(momentum=0.9)}, {}, "no other option"),
        ({"weight_decay": 0.1}, {}, "weight_decay"),
        ({}, {"max_grad_norm": 1.0}, "max_grad_norm"),
    ],
)
def test_options_that_pulses_cannot_follow_are_refused(built, called, name):
    with pytest.raises(SettingError, match=f"'a' is on a crossbar.*{name}"):
        network(**built).learn(X, Y, **called)


def test_each_pass_pulses_until_a_trial_is_too_long_to_tell_them_apart():
    chip = Crossbar(analog.ConstantStepDevice(**CLEAN), **PERFECT)
    source, total = rv.TransferMechanism(), rv.RecurrentTransferMechanism(auto=1.0)
    link = rv.MappingProjection(matrix=[[0.0]], crossbar=chip)
    net = rv.AutodiffComposition([source, link, total], learning_rate=0.001)
    net.scheduler.termination_conds = {rv.TimeScale.TRIAL: rv.AfterNCalls(total, 3)}
    net.learn([[1.0]], [[0.5]])
    assert link.matrix.base.item() == pytest.approx(0.003)
    net.scheduler.termination_conds = {rv.TimeScale.TRIAL: rv.AfterNCalls(total, 200)}
    with pytest.raises(SettingError, match="passes"):
        net.learn([[1.0]], [[0.5]])


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: analog.ConstantStepDevice(dw_min=0), "dw_min"),
        (lambda: analog.ConstantStepDevice(dw_min=[0.1, 0.2]), "dw_min"),
        (lambda: analog.SoftBoundsDevice(w_min=0.7), "w_min"),
        (lambda: analog.ExpStepDevice(dw_min_dtod=-1), "dw_min_dtod"),
        (lambda: analog.UpdateParameters(desired_bl=2.5), "desired_bl"),
        (lambda: analog.UpdateParameters(fixed_bl=False), "fixed_bl"),
        (lambda: analog.TransferCompound([DEVICES["own"]]), "unit_cell_devices"),
        (lambda: analog.PulsedDevice(), "formula"),
        (lambda: IOParameters(out_bound=np.inf), "out_bound"),
        (lambda: IOParameters(w_noise=0.1), "w_noise_type"),
        (lambda: IOParameters(inp_bound=2), "noise_management"),
        (lambda: IOParameters(is_perfect=True, out_noise=0.1), "is_perfect"),
        (lambda: IOParameters(bound_management="SHIFT"), "bound_management"),
        (lambda: Crossbar(size=-1), "size"),
        (lambda: Crossbar(forward=analog.UpdateParameters()), "forward"),
        (lambda: setattr(Crossbar(), "size", 4), "size"),
        (
            lambda: rv.MappingProjection(crossbar=Crossbar(), transformation=rv.Tanh()),
            "transformation",
        ),
        (lambda: network().sweep(X, Y, parameters={"a.dw_min": [0.1, 0]}), "dw_min"),
    ],
)
def test_impossible_settings_are_refused_by_name(make, name):
    with pytest.raises(rv.RanvierError, match=name):
        make()


@pytest.mark.parametrize(
    "rule",
    [
        rules.adamw(0.02),
        rules.muon(0.05),
        rules.Rule(
            lambda param, grad, loss, prev_loss: {"param": param - grad * prev_loss / loss / 9}
        ),
    ],
    ids=["adamw", "muon", "by the last loss"],
)
def test_mixed_precision_follows_any_optimizer_but_for_the_chance_in_its_trains(rule):
    device = analog.ConstantStepDevice(dw_min=1e-5, w_min=-9, w_max=9, **CLEAN)
    chips = Crossbar(analog.MixedPrecisionCompound(device), **PERFECT), None
    found = []
    for chip in chips:
        ends = [rv.TransferMechanism(input_shapes=n) for n in (5, 2)]
        link = rv.MappingProjection(matrix=np.full((5, 2), 0.1), crossbar=chip, bias=True)
        net = rv.AutodiffComposition([ends[0], link, ends[1]], optimizer_type=rule)
        net.learn(X, Y, epochs=3, minibatch_size=3)
        found.append(link.matrix.base)
    assert 0 < abs(found[0] - found[1]).max() < 2e-3 < 0.02 < abs(found[1] - 0.1).max()


def test_a_search_scores_rules_on_mixed_precision_as_they_learn():
    task = search.Task(network(DEVICES["mixed"]), X, Y, steps=6, minibatch_size=2)
    for seed in (0, 1):
        net = network(DEVICES["mixed"], seed, optimizer_type=rules.adam(0.05))
        net.learn(
            X,
            Y,
            steps=6,
            minibatch_size=2,
            learning_rate=0.05,
            execution_mode=rv.ExecutionMode.Python,
        )
        found = search.evaluate([rules.adam(0.05)], task.varied(seed=seed))
        assert found == pytest.approx(
            net.score(X, Y, execution_mode=rv.ExecutionMode.Python)["loss"], 1e-9
        )
