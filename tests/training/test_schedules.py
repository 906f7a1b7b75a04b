"""Schedules of the learning rate, and clipping of gradients."""

import copy
import math

import numpy as np
import pytest
import torch
from support.child import run_in_child
from support.networks import START, T, X, chain, close, layer
from torch.optim import lr_scheduler

import ranvier as rv
from ranvier import particles, rules, schedules, search
from ranvier.backends import compile_program

SCHEDULERS = {
    "cosine": ("cosine", lambda o: lr_scheduler.CosineAnnealingLR(o, 12)),
    "floor": (schedules.cosine(0.2), lambda o: lr_scheduler.CosineAnnealingLR(o, 12, 0.02)),
    "linear": (schedules.linear, lambda o: lr_scheduler.LinearLR(o, 1, 0, 12)),
    "step": (schedules.step_decay(5, 0.5), lambda o: lr_scheduler.StepLR(o, 5, 0.5)),
    "thirds": ("step", lambda o: lr_scheduler.StepLR(o, 4)),
    "warm-up": (
        schedules.warmup(4, then="cosine"),
        lambda o: lr_scheduler.SequentialLR(
            o, [lr_scheduler.LinearLR(o, 0.25, 1, 3), lr_scheduler.CosineAnnealingLR(o, 8)], [4]
        ),
    ),
    "arrays": (lambda k, n: 0.9**k, lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
    "numbers": (
        lambda k, n: 1.0 if k < n / 2 else math.exp(-1),
        lambda o: lr_scheduler.MultiStepLR(o, [6], math.exp(-1)),
    ),
}


def by_torch(scheduler, limit, kind=torch.optim.AdamW, decay=0.1):
    weights = [torch.tensor(matrix, requires_grad=True) for matrix in START]
    optimizer = kind(weights, lr=0.1, weight_decay=decay)
    schedule = scheduler(optimizer)
    for x, t in [*zip(torch.tensor(X).split(2), torch.tensor(T).split(2), strict=True)] * 4:
        optimizer.zero_grad()
        ((torch.sigmoid(torch.tanh(x @ weights[0]) @ weights[1]) - t) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, limit)
        optimizer.step()
        schedule.step()
    return [matrix.detach().numpy() for matrix in weights]


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", SCHEDULERS)
def test_schedules_and_clipping_agree_with_torch(name, mode):
    schedule, scheduler = SCHEDULERS[name]
    network = chain(optimizer_type=rules.adamw(weight_decay=0.1), learning_rate=0.1)
    options = {"schedule": schedule, "max_grad_norm": 0.05, "execution_mode": mode}
    network.learn(epochs=4, minibatch_size=2, **options)
    close(network.weights(), by_torch(scheduler, 0.05))


def test_biases_adamw_cosine_decay_and_clipping_together(mode):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(*matrix.shape).double() for matrix in START]
    links = [
        rv.MappingProjection(matrix=each.weight.detach().T, bias=each.bias.detach())
        for each in layers
    ]
    path = [layer(2), links[0], layer(4, rv.Tanh), links[1], layer(3)]
    net = rv.AutodiffComposition(path, rules.adamw(weight_decay=0.1), learning_rate=0.1)
    net.learn(X, T, epochs=8, schedule="cosine", max_grad_norm=0.5, execution_mode=mode)
    module = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1])
    optimizer = torch.optim.AdamW(module.parameters(), 0.1, weight_decay=0.1)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, 40)
    for x, t in [*zip(torch.tensor(X), torch.tensor(T), strict=True)] * 8:
        optimizer.zero_grad()
        ((module(x) - t) ** 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
        schedule.step()
    for link, each in zip(links, layers, strict=True):
        close(link.matrix.base, each.weight.detach().T)
        close(link.parameters.bias.get(net), each.bias.detach())


def test_every_driver_clips_before_it_decays():
    wanted = by_torch(SCHEDULERS["cosine"][1], 0.05, torch.optim.SGD, 0.2)
    net = chain(learning_rate=0.1, weight_decay=0.2).net
    options = {"steps": 12, "minibatch_size": 2, "schedule": "cosine", "max_grad_norm": 0.05}
    members = particles.Population.of([net, net])
    members.learn(X, T, **options)
    task = search.Task(net, X, T, **options)
    runs = net.sweep(X, T, learning_rate=[0.5, 0.1], **options)
    net.learn(X, T, call_after_trial=lambda: None, **options)
    for trained in (net, runs[1], members[1]):
        close([link.matrix.base for link in trained.projections], wanted)
    close(search.evaluate([rules.sgd(0.1)], task).ravel(), [net.score(X, T)["loss"]])


def test_a_population_of_modules_follows_a_schedule_and_clips():
    layers = [torch.nn.Linear(*matrix.shape, bias=False).double() for matrix in START]
    for each, matrix in zip(layers, START, strict=True):
        each.weight.data = torch.tensor(matrix.T.copy())
    module = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Sigmoid())
    members = particles.Population.of([module, module])
    options = {"steps": 12, "minibatch_size": 2, "schedule": "cosine", "max_grad_norm": 0.05}
    members.learn(torch.tensor(X), torch.tensor(T), learning_rate=0.1, **options)
    wanted = by_torch(SCHEDULERS["cosine"][1], 0.05, torch.optim.SGD, 0)
    close([p.detach().numpy().T for p in members[0].parameters()], wanted)


def slopes(own_rate=None, width=1, **options):
    """Two weights of zero, whose gradients are the two inputs."""
    first, second, out = layer(width, name="a"), layer(name="b"), layer(name="out")
    links = [
        rv.MappingProjection(matrix=np.zeros((width, 1))),
        rv.MappingProjection(matrix=[[0.0]], learning_rate=own_rate),
    ]
    pathways = [[first, links[0], out], [second, links[1], out]]
    return rv.AutodiffComposition(pathways, loss_spec=lambda y, t: y.sum(), **options)


def weights(net):
    return np.array([link.matrix.base[0, 0] for link in net.projections])


@pytest.mark.parametrize("width", [1, 300])
@pytest.mark.parametrize(("scale", "limit", "wanted"), [(1, 1, 0.2), (1, 10, 1), (0, 1, 0)])
def test_gradients_are_clipped_together(width, scale, limit, wanted, mode):
    net, inputs = slopes(width=width, learning_rate=1), 3 * scale * np.eye(1, width)
    net.learn({"a": inputs, "b": 4 * scale}, 0, max_grad_norm=limit, execution_mode=mode)
    close(weights(net), [-3 * wanted, -4 * wanted], 1e-6)


@pytest.mark.parametrize("rule", ["sgd", rules.lion()])
def test_an_infinite_norm_is_a_divergence(rule, mode):
    net = slopes(optimizer_type=rule, learning_rate=1e-200)
    twin, options = copy.deepcopy(net), {"max_grad_norm": 1, "execution_mode": mode}
    twin.learn({"a": [3], "b": [4]}, 0, **options)
    with pytest.raises(rv.DivergenceError, match=r"norm of its gradient.*step 2"):
        net.learn({"a": [3, 1e200], "b": [4, 4]}, 0, **options)
    close(weights(net), weights(twin), 0)


ONES = {"a": np.ones(4), "b": np.ones(4)}
SPANNING = {"schedule": "cosine", "schedule_steps": 10}


def test_a_schedule_spans_calls():
    net, rates = slopes(0.3, learning_rate=0.1), []
    for _ in range(11):
        before = weights(net)
        net.learn(ONES, 0, steps=1, **SPANNING)
        rates.append(before - weights(net))
    close(np.array(rates)[[0, 5, 6, 10]], np.outer([0.1, 0.05, 0.034549, 0.1], [1, 3]), 1e-6)
    with pytest.raises(rv.SettingError, match="9 of the schedule's 10"):
        net.learn(ONES, 0, steps=10, **SPANNING)


def resume(path):
    net = rv.restore(path)
    net.learn(X, T, steps=5, minibatch_size=2, randomize_minibatches=True, **SPANNING)
    net.checkpoint(path)


def test_a_schedule_spans_a_checkpoint(tmp_path):
    whole, part = (chain(optimizer_type="adam", seed=0) for _ in range(2))
    options = {"minibatch_size": 2, "randomize_minibatches": True}
    whole.learn(steps=10, schedule="cosine", **options)
    part.learn(steps=5, **SPANNING, **options)
    part.net.checkpoint(tmp_path / "net")
    run_in_child(resume, tmp_path / "net")
    close([p.matrix.base for p in rv.restore(tmp_path / "net").projections], whole.weights(), 0)


def test_a_member_goes_on_with_its_schedule():
    whole, options = chain(), {"steps": 5, **SPANNING}
    member = whole.net.sweep(X, T, learning_rate=[0.3], **options)[0]
    member.learn(X, T, **options)
    whole.learn(steps=10, schedule="cosine")
    close([link.matrix.base for link in member.projections], whole.weights())


def test_a_schedule_moves_local_rules():
    link = rv.MappingProjection(matrix=[[0.0]], learning_rule=rules.hebbian(), learning_rate=1)
    net = rv.Composition([layer(), link, layer(function=rv.Linear(slope=0, intercept=1))])
    net.learn([1.0], epochs=4, schedule="linear")
    close(link.matrix.base, [[1 + 0.75 + 0.5 + 0.25]])
    with pytest.raises(rv.SettingError, match="max_grad_norm has no effect"):
        net.learn([1.0], max_grad_norm=1)


def test_other_schedules_and_limits_compile_nothing():
    network = chain()
    network.learn(schedule="cosine", max_grad_norm=1)
    compiled = compile_program.cache_info().misses
    network.learn(schedule=lambda k, n: 1 / (1 + k), max_grad_norm=2, epochs=3)
    assert compile_program.cache_info().misses == compiled


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": lambda k, n: 1 - k / 3}, r"gives -0.333333 at step 4 of 5"),
        ({"schedule": lambda k, n: 1 / (k - 2) ** 2}, "gives inf at step 2"),
        ({"schedule": lambda k, n: np.nan}, "gives nan at step 0"),
        ({"schedule": lambda k, n: [1, 2]}, "one factor for each step"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"schedule_steps": 5}, "without a schedule"),
        ({"schedule": "cosine", "learning_rate": False}, "schedule has no effect"),
        ({"max_grad_norm": 0}, "max_grad_norm must be above 0"),
        ({"max_grad_norm": np.nan}, "max_grad_norm"),
    ],
)
def test_bad_options_are_refused_before_any_step(options, message):
    network = chain()
    with pytest.raises(rv.SettingError, match=message):
        network.learn(**options)
    close(network.weights(), START, 0)


def test_a_stream_needs_the_length_of_its_schedule():
    network, wanted = chain(), chain()
    trials = [{"inputs": x, "targets": t} for x, t in zip(X, T, strict=True)]
    with pytest.raises(rv.SettingError, match="give steps= or schedule_steps="):
        network.net.learn(iter(trials), schedule="cosine")
    network.net.learn(iter(trials), schedule="cosine", schedule_steps=5)
    wanted.learn(schedule="cosine")
    close(network.weights(), wanted.weights())
