"""Looking changes nothing: random programs give the same bits with and without looks."""

import copy
import pickle

import numpy as np
import pytest
from support.networks import T, X, layer

import ranvier as rv
from ranvier import rules

CONTEXTS = [None, None, "a", "b"]


class Program:
    """A network with noise, state, a bias and fixed random weights, and what a user does to it."""

    def __init__(self, seed, mode, folder):
        self.random, self.mode, self.folder = np.random.default_rng(seed), mode, folder
        self.between = lambda: None
        """Called after each minibatch, by programs that have callbacks at all."""
        hidden = layer(4, rv.Tanh(gain=[1.0] * 4), noise=rv.NormalDist(), integrator_mode=True)
        fixed = rv.MappingProjection(matrix=rv.XavierMatrix(), learnable=False, name="fixed")
        trained = rv.MappingProjection(matrix=rv.XavierMatrix(), bias=True, name="trained")
        pathway = [layer(2), fixed, hidden, trained, layer(3, rv.Logistic)]
        self.net = rv.AutodiffComposition(pathway, "adam", learning_rate=0.05, seed=seed)

    @property
    def inner(self):
        return self.net if self.net.projections else self.net.nodes[0]

    def handles(self):
        fixed, trained = self.inner.projections
        return [fixed.matrix, trained.matrix, trained.bias, self.inner.nodes[1].function.gain]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def step(self):
        usual = [self.learn, self.learn, self.run, self.edit, self.edit, self.reseed]
        self.pick([*usual, self.assign, self.set_in_context, self.switch_rule, self.nest])()

    def learn(self):
        def prune():
            self.between()
            self.handles()[1].base[0, 0] = 0
            self.between()

        self.net.learn(
            X,
            T,
            steps=self.pick([1, 3]),
            randomize_minibatches=True,
            call_after_minibatch=self.pick([None, lambda: self.between(), prune]),
            context=self.pick(CONTEXTS),
            execution_mode=self.mode,
        )

    def run(self):
        self.net.run(X[:2], context=self.pick(CONTEXTS), execution_mode=self.mode)

    def edit(self):
        self.pick(self.handles()).base[0] = self.random.random()

    def assign(self):
        handle = self.pick(self.handles())
        handle.base = self.random.random(handle.base.shape)

    def set_in_context(self):
        self.handles()[-1].set(self.random.random(4), self.pick(["a", "b"]))

    def reseed(self):
        self.net.seed = int(self.random.integers(100))

    def switch_rule(self):
        self.net.optimizer_type = self.pick([rules.adam(0.05), rules.sgd(0.1, momentum=0.9)])

    def nest(self):
        if self.net is self.inner:
            self.net = rv.AutodiffComposition([self.net], learning_rate=0.1, seed=7, name="outer")

    def copies(self):
        return [
            lambda: copy.deepcopy(self.net),
            lambda: pickle.loads(pickle.dumps(self.net)),
            lambda: rv.restore(self.net.checkpoint(self.folder / "checkpoint")),
        ]

    def looks(self):
        states = [*self.net.all_states()]
        return [
            *self.copies(),
            lambda: [handle.base for handle in self.handles()],
            lambda: [handle.get(state) for handle in self.handles() for state in states],
            lambda: [(node.value, node.defaults) for node in self.inner.nodes],
            lambda: [link.value for link in self.inner.projections],
            lambda: (self.net.results, self.net.torch_losses, self.net.learning_results),
            lambda: self.net.show_graph(show_node_structure=True, output_fmt="source"),
            lambda: self.net.save(self.folder / "weights.pnl"),
            lambda: self.inner.checkpoint(self.folder / "inner"),
        ]

    def outcome(self):
        found = []
        for context in CONTEXTS[1:]:
            self.net.learn(X, T, steps=2, context=context, execution_mode=self.mode)
            found += [self.net.results, self.net.torch_losses, *(h.base for h in self.handles())]
        return [np.asarray(array).tobytes() for array in found]


def outcome_of(program, interlude=lambda: None):
    for _ in range(8):
        interlude()
        program.step()
    interlude()
    return program.outcome()


def assert_looks_change_nothing(seed, mode, folder):
    watched, random = Program(seed, mode, folder), np.random.default_rng(seed)

    def look():
        looks = watched.looks()
        for position in random.integers(len(looks), size=2):
            looks[position]()

    watched.between = look
    assert outcome_of(watched, look) == outcome_of(Program(seed, mode, folder))


@pytest.mark.parametrize("seed", range(1, 9))
def test_looks_anywhere_change_no_bit(seed, tmp_path):
    assert_looks_change_nothing(seed, rv.ExecutionMode.Python, tmp_path)


def test_nor_do_they_in_any_mode(mode, tmp_path):
    assert_looks_change_nothing(0, mode, tmp_path)


@pytest.mark.parametrize("seed", range(10, 16))
def test_a_program_can_go_on_with_a_copy_at_any_point(seed, tmp_path):
    plain, moved = (Program(seed, rv.ExecutionMode.Python, tmp_path) for _ in range(2))
    random = np.random.default_rng(seed)

    def move():
        if random.random() < 0.4:
            moved.net = moved.copies()[random.integers(3)]()

    assert outcome_of(moved, move) == outcome_of(plain)
