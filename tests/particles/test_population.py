"""Populations against their own members, taken one at a time."""

import copy
import operator
import pickle

import numpy as np
import pytest
import torch
from support.particles import (
    XOR_INPUTS,
    XOR_TARGETS,
    Holder,
    flat,
    param,
    seeded,
    xor_composition,
    xor_module,
)
from torch import nn
from torch.nn import functional

import ranvier as rv
from ranvier.errors import ArgumentError, DataError, NotFoundError, SettingError
from ranvier.particles import ParticleModule, Population, SpeciesError, Supervised

X, Y = torch.tensor(XOR_INPUTS).float(), torch.tensor(XOR_TARGETS).float()


@pytest.fixture
def threads():
    yield rv.set_num_threads
    rv.set_num_threads(None)


class Branching(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y if y.sum() > 0 else -2 * y


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        y = super().forward(x)
        self.total += y.detach().sum()
        return y + self.total


def tied():
    twice = nn.Linear(2, 2)
    return nn.Sequential(twice, nn.Tanh(), twice, nn.Linear(2, 1))


MODULES = {
    "plain": xor_module,
    "particle": lambda: Holder(body=xor_module()),
    "wrapped": lambda: ParticleModule(Holder(body=xor_module())),
    "normed": lambda: nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), nn.Linear(2, 1)),
    "tied": tied,
    "branching": lambda: Branching(2, 1),
    "recurrent": lambda: Recurrent(2, 1),
    "stateful": Counting,
}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
class TestModules:
    def test_outputs_and_losses(self, make):
        population = Population(seeded(make), 5, seed=0)
        wanted = torch.stack([member.eval()(X) for member in population])
        torch.testing.assert_close(population(X), wanted)
        torch.testing.assert_close(population.losses(X, Y), (wanted - Y).square().mean(dim=(1, 2)))

    def test_observations_of_their_own(self, make):
        population, seen = Population(seeded(make), 3, seed=0), torch.stack([X, -X, 2 * X])
        wanted = torch.stack([m.eval()(own) for m, own in zip(population, seen, strict=True)])
        torch.testing.assert_close(population.respond(seen), wanted)

    def test_gradient_steps(self, make):
        population = Population(seeded(make), 3, seed=0)
        member = population[2].eval()
        buffers = copy.deepcopy(dict(member.named_buffers()))
        optimizer = torch.optim.SGD(member.parameters(), lr=0.1)
        for batch in (slice(0, 3), slice(3, 4), slice(0, 3)):
            member.load_state_dict(buffers, strict=False)
            optimizer.zero_grad()
            functional.mse_loss(member(X[batch]), Y[batch]).backward()
            optimizer.step()
        population.learn(X, Y, steps=3, learning_rate=0.1, minibatch_size=3)
        assert population.weights[2].tolist() == pytest.approx(flat(member), abs=1e-5)


class Step(nn.Module):
    def forward(self, x):
        return torch.heaviside(x, torch.zeros(()))


@pytest.mark.parametrize("function", [nn.Tanh, Step])
def test_modules_run_in_blocks_even_if_they_have_no_gradient(function):
    calls, module = [], nn.Sequential(nn.Linear(2, 1), function())
    module.register_forward_hook(lambda *_: calls.append(1))
    Population(module, 1000).losses(X, Y)
    assert len(calls) < 10


def test_several_inputs_labels_and_a_loss_of_one_s_own():
    population = Population(seeded(lambda: nn.Bilinear(2, 2, 3)).double(), 4, seed=0)
    labels = np.array([0, 2, 1, 0])
    losses = population.losses((XOR_INPUTS, X), labels, functional.cross_entropy)
    x = X.double()
    wanted = [functional.cross_entropy(m(x, x), torch.tensor(labels)).item() for m in population]
    assert losses.tolist() == pytest.approx(wanted, rel=1e-12)


def test_frozen_parameters_vary_but_do_not_learn_and_others_are_left_out():
    module = Holder(body=xor_module(), fixed=param(3.0))
    module.body[0].requires_grad_(False)
    module.set_param_config(operational=False, clone=False, name="fixed")
    population = Population(module, 3, seed=0)
    before = {name: view.clone() for name, view in population.named_weights().items()}
    population.learn(X, Y, learning_rate=0.1)
    changed = [n for n, view in population.named_weights().items() if (view != before[n]).any()]
    assert changed == ["body.2.weight", "body.2.bias"]
    assert "fixed" not in before
    assert (population * 2)[1].fixed is module.fixed


def test_a_member_that_diverges_keeps_its_weights_and_the_others_learn():
    population = Population(xor_module(), 3, seed=0)
    population.weights[1] = 1e30
    before = population.losses(X, Y)
    after = population.learn(X, Y, steps=3, learning_rate=0.02)
    assert (population.weights[1] == 1e30).all()
    assert (after < before).tolist() == [True, False, True]


class TestCompositions:
    def test_outputs_and_losses(self, mode):
        population = Population(xor_composition(), 3, seed=0)
        members = list(population)
        for member in members:
            member.run(XOR_INPUTS, execution_mode=mode)
        wanted = np.array([member.results[:, 0] for member in members])
        np.testing.assert_allclose(population(XOR_INPUTS), wanted, atol=1e-12)
        np.testing.assert_allclose(population.respond(XOR_INPUTS[1:]), wanted[[0, 1, 2], [1, 2, 3]])
        losses = population.losses(XOR_INPUTS, XOR_TARGETS)
        np.testing.assert_allclose(losses, ((wanted - XOR_TARGETS) ** 2).mean(axis=(1, 2)))

    def test_gradient_steps_are_those_of_learn(self):
        population = Population(xor_composition(optimizer_type="adam"), 3, seed=0)
        member = population[1]
        member.learn(XOR_INPUTS, XOR_TARGETS, epochs=3, learning_rate=0.1, minibatch_size=2)
        population.learn(XOR_INPUTS, XOR_TARGETS, steps=6, learning_rate=0.1, minibatch_size=2)
        np.testing.assert_allclose((population - member).weights[1], 0, atol=1e-12)

    def test_data_may_be_keyed_by_the_original_s_nodes_and_the_original_stays(self):
        net = xor_composition()
        population = Population(net, 3, seed=0)
        keyed = {net.nodes["in"]: XOR_INPUTS}, {net.nodes["out"]: XOR_TARGETS}
        assert torch.equal(population.losses(*keyed), population.losses(XOR_INPUTS, XOR_TARGETS))
        before = Population.of([net]).weights
        population.learn(*keyed, learning_rate=0.5)
        assert torch.equal(Population.of([net]).weights, before)


@pytest.mark.parametrize("make", [xor_module, xor_composition])
def test_the_number_of_threads_changes_nothing(make, threads):
    found = []
    for count in (1, 3):
        threads(count)
        population = Population(make(), 150, seed=0)
        losses = population.learn(XOR_INPUTS, XOR_TARGETS, steps=2, learning_rate=0.1)
        found.append(torch.cat([losses, population.weights.ravel()]))
    assert torch.equal(*found)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_arithmetic_is_that_of_the_members(name):
    apply, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    particle = Holder(gain=param(1.5, 2.0), part=Holder(shift=param(0.5)))
    a = Population(particle, 3, seed=0).rand() + 1
    b = a.rand() + 1
    for left, right in [(a, b), (a, 2.5), (2.5, a), (a, particle), (particle, a), (a[:1], b)]:
        sides = [side[-1] if isinstance(side, Population) else side for side in (left, right)]
        assert flat(apply(left, right)[2] - apply(*sides)) == pytest.approx([0] * 3, abs=1e-14)
    wanted, weights = apply(a, b).weights, a.weights
    assert in_place(a, b) is a
    assert torch.equal(weights, wanted)


def test_indexing_gives_copies_and_assignment_writes_rows():
    population = Population.of([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
    population[0].add_(100)
    population[1:].weights.add_(100)
    assert population[torch.tensor([True, False, True])].weights.tolist() == [[0, 1], [4, 5]]
    assert population[torch.tensor(-1)].tolist() == [4, 5]
    assert population.mean().tolist() == [2, 3]
    population[[0, 1]] = population[[1, 0]]
    population[2] = torch.tensor([7.0, 8.0])
    assert [member.tolist() for member in population] == [[2, 3], [0, 1], [7, 8]]
    assert population.map(torch.sum).tolist() == [5, 1, 15]
    for index in (3, "a", 0.5, slice(2, 1), (0, 0)):
        with pytest.raises(NotFoundError, match="population of 3"):
            population[index]


def test_a_seed_fixes_the_members_and_the_first_is_the_original():
    module, state = xor_module(), torch.get_rng_state()
    a, b, c = (Population(module, 400, spread=0.25, seed=seed) for seed in (1, 1, 2))
    assert flat(a[0]) == flat(module)
    assert (a - module).weights.std().item() == pytest.approx(0.25, rel=0.05)
    assert torch.equal(a.weights, b.weights)
    assert torch.equal(a.randn().weights, b.randn().weights)
    assert not torch.equal(a.weights, c.weights)
    assert not torch.equal(a.rand().weights, a.rand().weights)
    assert torch.equal(state, torch.get_rng_state())


def test_members_and_pickles_stay_relatives_and_strangers_are_refused():
    particle = Holder(gain=param(1.0))
    population = Population(particle, 2, spread=0)
    assert (pickle.loads(pickle.dumps(population)) + population).weights.tolist() == [[2], [2]]
    for stranger in (Holder(gain=param(1.0)), Population(Holder(gain=param(1.0)), 2)):
        with pytest.raises(SpeciesError, match="different species"):
            population + stranger
    particle.extra = param(4.0)
    assert flat(population[1] + particle) == [2, 8]
    with pytest.raises(SpeciesError, match="extra"):
        population + particle


def test_half_precision_members_keep_their_dtype():
    population = Population(xor_module().bfloat16(), 3, seed=0)
    assert population.weights.dtype == torch.float32
    torch.testing.assert_close(
        population(X)[2], population[2](X.bfloat16()).float(), atol=0.02, rtol=0.02
    )


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"1000000000000 members .* needs 61\.85 TiB"):
        Population(xor_module(), 10**12)
    with pytest.raises(MemoryError, match="output of 1000000 members needs"):
        Population(nn.Linear(1, 1), 10**6)(torch.ones(10**6, 1))


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (SettingError, "size", lambda p: Population(xor_module(), 0)),
        (SettingError, "a torch module", lambda p: Population("net", 2)),
        (SettingError, "no operational", lambda p: Population(nn.Tanh(), 2)),
        (SettingError, "run the module once", lambda p: Population(nn.LazyLinear(1), 2)),
        (SettingError, "executor", lambda p: Population(xor_module(), 2, executor="dask")),
        (SettingError, "learning_rate", lambda p: p.learn(X, Y)),
        (SettingError, "without gradient_steps", lambda p: Supervised(X, Y, learning_rate=1)),
        (SettingError, "one number", lambda p: p.losses(X, Y, torch.sub)),
        (SpeciesError, "3 and 2", lambda p: p + p[:2]),
        (SpeciesError, "1 and 3", lambda p: operator.iadd(p[:1], p)),
        (SpeciesError, "has the weights", lambda p: p + xor_module(hidden=5)),
        (ArgumentError, "weights tensor", lambda p: p * torch.ones(3, 1)),
        (ArgumentError, "takes no inputs", lambda p: Population([1.0], 2)(X)),
        (ArgumentError, "loss_spec", lambda p: Population(xor_composition(), 2).losses(X, Y, max)),
        (DataError, "cannot take this data", lambda p: p(torch.ones(4, 3))),
        (DataError, r"shape \(4,\)", lambda p: p.losses(X, Y[:, 0])),
        (DataError, "NaN", lambda p: p.losses(X * np.nan, Y)),
        (DataError, "needs targets", lambda p: p.losses(X)),
        (DataError, "each of the 3", lambda p: p.respond(X)),
        (DataError, "one number", lambda p: p.map(lambda member: member(X))),
    ],
)
def test_bad_input(error, message, action):
    population = Population(xor_module(), 3, seed=0)
    before = population.weights.clone()
    with pytest.raises(error, match=message):
        action(population)
    assert torch.equal(population.weights, before)


@pytest.mark.parametrize("make", [xor_module, xor_composition])
def test_each_generation_goes_on_to_the_next_minibatches(make):
    whole, parts = (Population(make(), 2, seed=0) for _ in range(2))
    options = {"learning_rate": 0.1, "minibatch_size": 1}
    whole.learn(XOR_INPUTS, XOR_TARGETS, steps=6, **options)
    for parts.generation in range(2):
        Supervised(XOR_INPUTS, XOR_TARGETS, gradient_steps=3, **options)(parts)
    assert torch.equal(parts.weights, whole.weights)


def test_an_array_of_integers_is_values_unless_the_module_looks_them_up():
    bits = XOR_INPUTS.astype(int)
    dense, table = Population(xor_module(), 2, seed=0), Population(nn.Embedding(2, 3), 2, seed=0)
    assert torch.equal(dense(bits), dense(X))
    assert torch.equal(table(bits)[1], table[1](X.long()))
