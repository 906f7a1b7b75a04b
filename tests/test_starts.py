"""Tasks, populations and sweeps start from a network as it is, and leave nothing behind."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.networks import T, X, chain, close, integrator, layer

import ranvier as rv
from ranvier import particles, rules, search
from ranvier.cli import main


def scored_by_hand(net, rule, inputs, targets, **options):
    net.optimizer_type = rule
    net.learn(inputs, targets, **options)
    net.run(inputs)
    return np.mean((net.results[-len(targets) :, 0] - targets) ** 2)


def test_a_task_keeps_an_episodic_memory():
    memory = rv.EMComposition([[0, 0], [0, 0, 0]], 5, softmax_gain=10, memory_decay_rate=0)
    cue, item, out = layer(2), layer(3), layer(3)
    net = rv.AutodiffComposition(nodes=[cue, item, memory, out])
    ends = [(cue, memory.input_nodes[0]), (item, memory.input_nodes[1])]
    for sender, receiver in [*ends, *((node, out) for node in memory.retrieved_nodes)]:
        net.add_projection(rv.MappingProjection(), sender, receiver)
    net.run({cue: X, item: T})
    memory.storage_prob, rule = 0, rules.sgd(0.01)
    (score,) = search.evaluate([rule], search.Task(net, {cue: X}, T, steps=7))
    close(score, scored_by_hand(net, rule, {cue: X}, T, steps=7))


def test_a_task_goes_on_with_the_state_noise_and_order_of_a_trained_network():
    hidden = integrator(4, rv.Tanh, noise=rv.NormalDist(standard_deviation=0.1))
    built, rule = chain(hidden, optimizer_type="lion", seed=1), rules.adam(0.02)
    built.learn(steps=7, randomize_minibatches=True)
    options = {"steps": 9, "randomize_minibatches": True}
    (score,) = search.evaluate([rule], search.Task(built.net, X, T, **options))
    close(score, scored_by_hand(built.net, rule, X, T, **options))


def test_a_task_with_a_pinned_rate_is_another_task():
    free, pinned = chain(seed=0), chain(seed=0)
    digests = [search.Task(free.net, X, T).digest(), search.Task(pinned.net, X, T).digest()]
    pinned.links[0].learning_rate = pinned.net.learning_rate
    assert digests[0] == digests[1] != search.Task(pinned.net, X, T).digest()


def test_members_take_no_moments_from_a_trained_network():
    built = chain(optimizer_type="adam")
    built.learn(epochs=5)
    members = particles.Population(built.net, 2, seed=0)
    before = members.weights.clone()
    members.learn(X, T, steps=1, learning_rate=0.1)
    close((members.weights - before).abs(), np.full(before.shape, 0.1), 1e-3)


class Leaky(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.calls = torch.nn.Linear(2, 3), 0
        self.rebound, self.edited = torch.zeros(3), torch.zeros(3)

    def forward(self, x):
        self.calls += 1
        self.edited += 1
        self.rebound = 0.5 * self.rebound + self.linear(x)
        return self.rebound * self.calls + self.edited


def test_members_do_not_see_what_others_left_in_attributes():
    members = particles.Population(Leaky(), 3, seed=0)
    x, t = torch.tensor(X).float(), torch.tensor(T).float()
    alone = [((member(x) - t) ** 2).mean().item() for member in members]
    for _ in range(2):
        close(members.losses(x, t), alone, 1e-5)


def test_noise_that_is_a_distribution_is_swept_by_its_parameters():
    built = chain(layer(4, noise=rv.NormalDist(), name="hidden"))
    with pytest.raises(rv.SettingError, match="standard_deviation"):
        built.net.sweep(X, T, parameters={"hidden.noise": [0.0, 0.5]})


def test_members_of_a_sweep_are_picked_by_arrays():
    runs = chain().net.sweep(X, T, learning_rate=[0.1, 0.2, 0.3])
    assert runs[np.array([2, 0])] == [runs[2], runs[0]]
    assert runs[np.array([False, True, False])] == [runs[1]]
    with pytest.raises(rv.RanvierError, match="no members"):
        runs[[3]]


@pytest.mark.parametrize(
    "act",
    [
        lambda: chain().net.sweep(X, T, learning_rate=[0.1]).plot(by=0),
        lambda: rules.Rule.of("adam"),
        lambda: particles.Population.of(chain().net),
        lambda: (
            rules.adam()
            .optimizer(Leaky().parameters())
            .load_state_dict({"state": {}, "param_groups": [{}]})
        ),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(act):
    with pytest.raises(rv.SettingError, match="must be"):
        act()


def test_a_file_of_tasks_imports_its_neighbours(tmp_path):
    (tmp_path / "neighbour.py").write_text("raise SystemExit(7)", "utf-8")
    (tmp_path / "tasks.py").write_text("import neighbour", "utf-8")
    command = [sys.executable, "-P", "-m", "ranvier", "search", tmp_path / "tasks.py"]
    assert subprocess.run([*command, "--output", tmp_path / "out"], check=False).returncode == 7


def test_a_file_of_tasks_must_be_python(tmp_path, capsys):
    path = chain().net.checkpoint(tmp_path / "net")
    assert main(["search", str(path), "--output", str(tmp_path / "out")])
    assert "not a Python file" in " ".join(capsys.readouterr().err.split())
