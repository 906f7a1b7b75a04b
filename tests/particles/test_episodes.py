"""Environments in NumPy code, against Gymnasium's, and policies against the same network alone."""

import copy
import math
import pickle
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
import torch
from cartpole import CartPole
from torch import nn

import ranvier as rv
from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import DataError, ModeError, NotFoundError, SettingError, TraceError
from ranvier.ir.trigonometry import with_polynomial_sines
from ranvier.particles import PGPE, Environment, Episodes, Population


class Swing(NamedTuple):
    angle: float
    speed: float


class Pendulum(Environment):
    """A rod of unit mass and length, to be swung up with a weak motor."""

    max_steps = 200

    def reset(self, random):
        return Swing(*random.uniform([-np.pi, -1], [np.pi, 1]))

    def observe(self, state):
        return np.cos(state.angle), np.sin(state.angle), state.speed

    def step(self, state, action, random):
        torque = np.clip(action[0], -2, 2)
        from_top = (state.angle + np.pi) % (2 * np.pi) - np.pi
        cost = from_top**2 + state.speed**2 / 10 + torque**2 / 1000
        speed = np.clip(state.speed + 0.05 * (15 * np.sin(state.angle) + 3 * torque), -8, 8)
        return Swing(state.angle + 0.05 * speed, speed), -cost, False


class MountainCar(Environment):
    """A car in a valley, with a continuous throttle."""

    max_steps = 999

    def reset(self, random):
        return {"place": random.uniform(-0.6, -0.4), "pace": 0}

    def step(self, state, action, random):
        pull = 0.0015 * np.clip(action, -1, 1) - 0.0025 * np.cos(3 * state["place"])
        pace = np.clip(state["pace"] + pull, -0.07, 0.07)
        place = np.clip(state["place"] + pace, -1.2, 0.6)
        pace = np.where((place <= -1.2) & (pace < 0), 0, pace)
        has_arrived = (place >= 0.45) & (pace >= 0)
        return {"pace": pace, "place": place}, 100 * has_arrived - action**2 / 10, has_arrived


def policy(inputs, *, is_recurrent=False, noise=0.0, dtype="float64"):
    kind = rv.RecurrentTransferMechanism if is_recurrent else rv.TransferMechanism
    hidden = kind(input_shapes=3, function=rv.Tanh, integrator_mode=is_recurrent, noise=noise)
    ends = [rv.TransferMechanism(input_shapes=width) for width in (inputs, 1)]
    pathway = [ends[0], rv.XavierMatrix(), hidden, rv.XavierMatrix(), ends[1]]
    return rv.AutodiffComposition(pathway, seed=0, dtype=dtype)


def alone(net, observations):
    net.run({net.nodes[0]: np.asarray(observations)})
    return np.reshape(net.results[-len(observations) :], (len(observations), -1))


def pumping(inputs):
    """A policy that pushes the way that things are moving, by its last input."""
    population = Population(policy(inputs), 1)
    first, second = population.named_weights().values()
    first[:], first[:, -1], second[:] = 0, 200, 0.5
    return population[0]


@pytest.mark.parametrize(
    ("name", "environment", "member", "tolerance"),
    [
        ("CartPole-v1", CartPole(), lambda: policy(4), 1e-12),
        ("Pendulum-v1", Pendulum(), lambda: policy(3), 1e-12),
        # Gymnasium keeps this state in float32.
        ("MountainCarContinuous-v0", MountainCar(), lambda: pumping(2), 1e-6),
    ],
)
def test_each_step_is_gymnasiums(name, environment, member, tolerance):
    fitness, member = Episodes(environment, 3, seed=0), member()
    population, game = Population.of([member]), gymnasium.make(name)
    for number in range(3):
        episode = fitness.replay(member, number)
        states = episode.states
        if not isinstance(states, np.ndarray):
            states = np.column_stack([*states.values()] if isinstance(states, dict) else states)
        game.reset(seed=0)
        for step, action in enumerate(episode.actions):
            game.unwrapped.state = states[step].copy()
            seen, reward, has_ended, is_cut_off, _ = game.step(
                int(action[0] > 0) if name == "CartPole-v1" else action
            )
            np.testing.assert_allclose(states[step + 1], game.unwrapped.state, 0, tolerance)
            assert episode.rewards[step] == pytest.approx(reward, abs=tolerance)
            assert (has_ended or is_cut_off) == (step == len(episode.actions) - 1)
            if not (has_ended or is_cut_off):
                np.testing.assert_allclose(episode.observations[step + 1], seen, 0, 1e-6)
        assert episode.terminated == has_ended == (name != "Pendulum-v1")
        assert fitness.lengths(population)[0, number] == len(episode.rewards)
        assert fitness.returns(population)[0, number] == pytest.approx(episode.rewards.sum())
    assert fitness(population).item() == pytest.approx(-fitness.returns(population).mean().item())


def test_a_recurrent_noisy_member_acts_in_an_episode_as_under_run():
    population = Population(policy(3, is_recurrent=True, noise=rv.NormalDist()), 3, seed=0)
    fitness = Episodes(Pendulum(), 2, max_steps=20, seed=0)
    for member, found in zip(population, fitness.returns(population), strict=True):
        first, second = (fitness.replay(member, number) for number in range(2))
        np.testing.assert_allclose(first.actions, alone(member, first.observations), 0, 1e-9)
        np.testing.assert_allclose(found, [first.rewards.sum(), second.rewards.sum()], 1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lanes_and_threads_change_no_bit(dtype):
    class Gusty(CartPole):
        def step(self, state, action, random):
            state, _, has_fallen = super().step(state, action + random.normal(), random)
            return state, np.cos(state[2]) - state[0] ** 2, has_fallen

    population = Population(policy(4, is_recurrent=True, dtype=dtype), 300, spread=2, seed=0)
    fitness, found = Episodes(Gusty(), 3, seed=0), []
    try:
        for threads in (1, 3):
            rv.set_num_threads(threads)
            found.append(fitness.returns(population))
    finally:
        rv.set_num_threads(None)
    assert torch.equal(*found)
    assert torch.equal(fitness.returns(population[[299, 7]]), found[0][[299, 7]])
    assert len(found[0].unique()) > 400


def test_a_module_plays_with_its_own_weights():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1)).double()
    module[0].bias.requires_grad_(False)
    population, fitness = Population(module, 2, seed=0), Episodes(Pendulum(), max_steps=9, seed=0)
    episode = fitness.replay(population[1])
    wanted = population[1](torch.tensor(episode.observations)).detach()
    np.testing.assert_allclose(episode.actions, wanted, 0, 1e-12)
    assert fitness(population)[1] == pytest.approx(-episode.rewards.sum())
    with pytest.raises(ModeError, match="keep_state=True"):
        fitness(Population(nn.GRUCell(3, 1), 2))


def test_draws_follow_their_laws_and_generations_meet_new_ones():
    class Dice(Environment):
        max_steps = 3000

        def reset(self, random):
            return np.zeros(5)

        def observe(self, state):
            return 0.0

        def step(self, state, action, random):
            state[:2] = random.uniform(1, 4), random.normal(2, 3)
            state[2] = random.integers(1, 7)
            state[3] = random.choice([5, 9], p=[0.25, 0.75])
            state[4] = random.choice(3)
            return state, 0, False

    fitness, member = Episodes(Dice(), seed=0), policy(1)
    draws = fitness.replay(member).states[1:]
    assert len(draws) == 3000
    np.testing.assert_allclose(draws.mean(axis=0), [2.5, 2, 3.5, 8, 1], rtol=0.08)
    np.testing.assert_allclose(draws.var(axis=0), [0.75, 9, 35 / 12, 3, 2 / 3], rtol=0.08)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(5), atol=0.07)
    assert not np.isin(fitness.replay(member, generation=1).states[1:, 0], draws[:, 0]).any()


def test_whole_numbers_index_the_tables_of_an_environment():
    class Grid(Environment):
        max_steps, moves = 12, np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

        def __init__(self):
            self.prizes = np.arange(25.0).reshape(5, 5)

        def reset(self, random):
            return random.integers(4, size=2)

        def step(self, state, action, random):
            row, column = state = np.clip(state + self.moves[action.argmax()], 0, 4)
            return state, self.prizes[row, column], row == 4

    nodes = [rv.TransferMechanism(input_shapes=width) for width in (2, 4)]
    population = Population(rv.AutodiffComposition(nodes, seed=0), 20, spread=3, seed=0)
    (matrices,), grid = population.named_weights().values(), Grid()
    fitness = Episodes(grid, 3, seed=0)
    starts = [fitness.replay(population[0], number).states[0] for number in range(3)]

    def play(matrix, state):
        total = 0
        for _ in range(grid.max_steps):
            state, reward, is_done = grid.step(state, state @ matrix, None)
            total += reward
            if is_done:
                break
        return total

    wanted = [[play(matrix, start) for start in starts] for matrix in matrices.numpy()]
    np.testing.assert_array_equal(fitness.returns(population), wanted)


TABLE = np.arange(6.0).reshape(3, 2) ** 2


@pytest.mark.parametrize(
    "reward",
    [
        lambda self, at: np.take(self.table, at),
        lambda self, at: self.table.take(at, axis=0).sum(),
        lambda self, at: self.nested["tables"][0][at, 1],
        lambda self, at: (TABLE + 0 * at)[at, 0],
    ],
)
def test_other_ways_to_look_up_a_table(reward):
    class Walk(Environment):
        def __init__(self):
            self.table, self.nested = TABLE, {"tables": [TABLE]}

        def reset(self, random):
            return 0

        def step(self, state, action, random):
            return state + 1, reward(self, state), False

    found = Episodes(Walk(), max_steps=3).replay(policy(1)).rewards
    assert found.tolist() == [reward(Walk(), at) for at in range(3)]


def test_a_search_resumes_and_its_best_is_evaluated_again(tmp_path):
    population, fitness = Population(policy(4), 16, seed=0), Episodes(CartPole(), seed=0)
    whole = PGPE(population).minimize(fitness, 4)
    PGPE(population).minimize(fitness, 2, checkpoint=tmp_path / "search")
    fitness = pickle.loads(pickle.dumps(Episodes(CartPole(), seed=0)))
    resumed = PGPE(population).load(tmp_path / "search").minimize(fitness, 2)
    assert (resumed.history, resumed.fitness) == (whole.history, whole.fitness)
    assert whole.evaluations == (4 + 16) * 16


def counting(self, state, action, random):
    self.time = 1
    return state, 1, False


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda _, s, a, r: (s if a[0] > 0 else -s, 1, False), "Python `if`.*np.where"),
        (lambda _, s, a, r: (s, math.cos(s[0]), False), "math module"),
        (lambda _, s, a, r: (np.array([*s]), 1, False), "np.stack"),
        (lambda _, s, a, r: (s, np.ones(4)[s.argmax()], False), "indexing.*look up a table"),
        (lambda _, s, a, r: (s, s[a[0]], False), "whole number, not a float"),
        (lambda _, s, a, r: (s, np.random.default_rng().random(), False), "each time"),
        (lambda _, s, a, r: (s, np.random.random(), False), "np.random"),
        (lambda _, s, a, r: (s, r.gamma(2), False), "no method 'gamma'; it has random"),
        (lambda _, s, a, r: (s[:3], 1, False), r"shape \(4,\), but has become shape \(3,\)"),
        (lambda _, s, a, r: ({"inner": {"x": s}}, 1, False), "dict of those, with no nesting"),
        (lambda _, s, a, r: (s, s, False), "the reward must be one value"),
        (lambda _, s, a, r: (s, 1, False, False, {}), "three things"),
        (counting, "keep all that changes in the state"),
    ],
)
def test_code_that_cannot_be_traced_is_refused_plainly(step, message):
    fitness = Episodes(type("Broken", (CartPole,), {"step": step, "__module__": __name__})())
    with pytest.raises(TraceError, match=f"Broken.step cannot run as native code: .*{message}"):
        fitness(Population(policy(4), 2))


def test_other_mistakes_are_named():
    with pytest.raises(DataError, match=r"CartPole has 4 numbers, but .* takes 3"):
        Episodes(CartPole())(Population(policy(3), 2))
    with pytest.raises(SettingError, match="give max_steps"):
        Episodes(type("Endless", (CartPole,), {"max_steps": None})())
    with pytest.raises(SettingError, match=r"subclass of particles\.Environment"):
        Episodes(CartPole)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_polynomial_sines_are_as_close_as_they_claim(dtype):
    angles = np.concatenate([np.linspace(-r, r, 4000) for r in (7, 1e4)]).astype(dtype)
    program = ir.trace(lambda x: [np.sin(x), np.cos(x)], ir.Type(angles.shape))
    run = compile_program(with_polynomial_sines(program, dtype), ExecutionMode.LLVMRun, dtype)
    wanted = np.sin(angles.astype(float)), np.cos(angles.astype(float))
    np.testing.assert_allclose(run(angles), wanted, 0, 3 * np.finfo(dtype).eps)
    assert np.isnan(run(np.resize([np.nan, np.inf], angles.shape))).all()


# Policies in environments that Python steps


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state = nn.LSTMCell(2, 3), None
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.state = self.cell(x, self.state)
        self.total += self.state[0]
        return self.total


def by_itself(member, observations):
    if not isinstance(member, nn.Module):
        return alone(member, observations)
    with torch.no_grad():
        return np.stack([member(x).clone() for x in torch.tensor(observations)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: policy(2, is_recurrent=True),
        lambda: rv.GRUComposition(input_size=2, hidden_size=3, seed=0),
        lambda: Remembering().double(),
    ],
)
def test_respond_keeps_each_members_state_until_it_is_reset(make):
    population = Population(make(), 3, seed=0)
    seen = np.random.default_rng(0).normal(size=(6, 3, 2))
    stateless, found = population.respond(seen[0]), []
    for step, observations in enumerate(seen):
        population.reset(np.array([False, step == 4, False]))
        twin = copy.copy(population) if step % 2 else pickle.loads(pickle.dumps(population))
        found.append(population.respond(observations, keep_state=True))
        assert torch.equal(twin.respond(observations, keep_state=True), found[-1])
        assert torch.equal(population.respond(seen[0]), stateless)
    found = np.stack(found)
    for at, steps in [(0, slice(6)), (1, slice(4)), (1, slice(4, 6)), (2, slice(6))]:
        wanted = by_itself(population[at], seen[steps, at])
        np.testing.assert_allclose(found[steps, at], wanted, 0, 1e-9)
    population.reset()
    np.testing.assert_array_equal(population.respond(seen[0], keep_state=True), found[0])
    with pytest.raises(NotFoundError):
        population.reset([3])


def test_kept_state_meets_the_noise_of_run_over_several_patterns():
    population = Population(policy(2, is_recurrent=True, noise=rv.NormalDist()), 2, seed=0)
    seen = np.random.default_rng(0).normal(size=(2, 6, 2))
    found = np.hstack([population.respond(x, keep_state=True) for x in np.split(seen, 2, axis=1)])
    np.testing.assert_allclose(found, [*map(alone, population, seen)], 0, 1e-9)
