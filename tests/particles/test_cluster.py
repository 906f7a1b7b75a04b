"""Populations on a real Dask cluster give what they give on threads."""

import os

import pytest
import torch
from support.cluster import local_cluster
from support.particles import XOR_INPUTS, XOR_TARGETS, xor_composition, xor_module

from ranvier.particles import (
    PGPE,
    EachMember,
    Environment,
    Episodes,
    NytoModule,
    Population,
    Supervised,
)


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=2) as client:
        yield client


def xor_particle():
    class Particle(NytoModule):
        """Local, so that it travels to the workers by value, as a class in a script does."""

        def __init__(self):
            super().__init__()
            self.body = xor_module()

        def forward(self, x):
            return self.body(x)

    return Particle()


@pytest.mark.parametrize("make", [xor_particle, xor_composition])
def test_a_search_equals_the_local_one(client, make):
    def history(executor):
        search = PGPE(Population(make(), 130, seed=0, executor=executor))
        fitness = Supervised(XOR_INPUTS, XOR_TARGETS, gradient_steps=2, learning_rate=0.05)
        return search.minimize(fitness, 3).history

    assert history(client) == history(None)


def test_episodes_equal_the_local_ones(client):
    class Drift(Environment):
        max_steps = 20

        def reset(self, random):
            return random.uniform(-1, 1, size=2)

        def step(self, state, action, random):
            return state + 0.1 * action[0] + random.normal(0, 0.01), -abs(state).sum(), False

    def history(executor):
        search = PGPE(Population(xor_composition(), 130, seed=0, executor=executor))
        return search.minimize(Episodes(Drift(), episodes=3, seed=0), 2).history

    assert history(client) == history(None)


def test_a_worker_may_die_midway_and_each_gets_the_function_once(client, tmp_path):
    class Fitness:
        def __setstate__(self, state):
            with (tmp_path / "arrivals").open("a", encoding="utf-8") as file:
                print(os.getpid(), file=file)

        def __getstate__(self):
            return True

        def __call__(self, member):
            if (tmp_path / "doom").exists():
                try:
                    (tmp_path / "doom").unlink()
                    os._exit(1)
                except FileNotFoundError:
                    pass  # The other worker was first.
            return member.square().sum()

    def doom(search):
        if search.generation == 2:
            (tmp_path / "doom").touch()

    remote = PGPE(Population(torch.ones(3), 16, seed=0, executor=client))
    found = remote.minimize(EachMember(Fitness()), 4, callback=doom)
    wanted = PGPE(Population(torch.ones(3), 16, seed=0)).minimize(EachMember(Fitness()), 4)
    assert found.history == wanted.history
    assert not (tmp_path / "doom").exists()
    arrivals = (tmp_path / "arrivals").read_text("utf-8").split()
    assert len(arrivals) == len(set(arrivals)) >= 2
    assert str(os.getpid()) not in arrivals
