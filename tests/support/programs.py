"""Seeded random IR programs, which use every structural op in awkward combinations."""

import numpy as np

from ranvier import ir
from ranvier.ir import Kind, Type

EXTENTS = (1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33)


class Generator:
    """Grows a graph by applying random ops to the values that it already has."""

    def __init__(self, rng, values, depth=0, differentiable=False):
        self.rng, self.values = rng, list(values)
        self.depth, self.differentiable = depth, differentiable

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def extent(self):
        return int(self.choose(EXTENTS))

    def value(self):
        recent = self.values[-4:] if self.rng.random() < 0.6 else self.values
        return self.choose(recent)

    def shaped(self, shape):
        """A value of some shape, made from those at hand."""
        fitting = [value for value in self.values if value.shape == shape]
        if fitting and self.rng.random() < 0.8:
            return self.choose(fitting[-3:] if self.rng.random() < 0.5 else fitting)
        return self.value().mean() + self.rng.normal(size=shape)

    def index(self, rows, shape=()):
        # Some indices fall outside the table. The offset keeps them off a rounding step.
        spread = np.tanh(self.shaped(shape)) * (rows + 1) + rows / 2 + 0.123
        return ir.cast(spread, Kind.INT)

    def grow(self, count):
        moves = [self.unary, self.binary, self.binary, self.product, self.reduce, self.view]
        moves += [self.view, self.join, self.table]
        moves += [self.control] * (self.depth < 2)
        for _ in range(count):
            x = self.value()
            made = self.choose(moves)(x if x.ndim else x[None])
            self.values += [
                v for v in (made if isinstance(made, list) else [made]) if v.size < 3000
            ]
        return self

    def unary(self, x):
        return self.choose([np.tanh, np.sin, np.negative, lambda v: np.log1p(v * v)])(x)

    def binary(self, x):
        shape = tuple(n if self.rng.random() < 0.8 else 1 for n in x.shape)
        y = self.shaped(shape[self.rng.integers(2) :])
        ops = [np.add, np.subtract, lambda a, b: a * np.tanh(b), np.maximum]
        return self.choose([*ops, lambda a, b: np.where(a > 0.123, b, a * 0.5)])(x, y)

    def product(self, x):
        depth, columns = x.shape[-1], self.extent()
        is_transposed = self.rng.random() < 0.4
        right = self.shaped((columns, depth)).T if is_transposed else self.shaped((depth, columns))
        return (x @ right) / depth

    def reduce(self, x):
        how = self.choose([np.mean, np.max, np.min])
        return how(x, int(self.rng.integers(x.ndim)), keepdims=bool(self.rng.integers(2)))

    def view(self, x):
        axis = int(self.rng.integers(x.ndim))
        start = int(self.rng.integers(x.shape[axis]))
        stop = int(self.rng.integers(start, x.shape[axis])) + 1
        factor = self.choose([n for n in range(1, 10) if x.size % n == 0])
        options = [
            x.transpose(self.rng.permutation(x.ndim).tolist()),
            ir.narrow(x, axis, start, stop),
            x.reshape(factor, -1),
            x.reshape(-1, 1, factor),
            np.broadcast_to(x, (self.extent(), *x.shape[-2:])) if x.ndim < 3 else x[0],
        ]
        return self.choose(options)

    def join(self, x):
        axis = int(self.rng.integers(x.ndim))
        other = self.shaped((*x.shape[:axis], self.extent(), *x.shape[axis + 1 :]))
        return ir.concatenate(self.choose([[x, other], [other, x], [x, other, x]]), axis)

    def table(self, x):
        shape = self.choose([(), (1,), (self.extent(),)])
        indices = self.index(len(x), shape)
        if self.rng.random() < 0.4:
            return ir.gather(x, indices)
        update = ir.scatter if not shape and self.rng.random() < 0.7 else ir.scatter_add
        return update(x, indices, self.shaped((*shape, *x.shape[1:])))

    def body(self, state, rows=()):
        inner = Generator(self.rng, [*self.values[-3:], *rows, *state], self.depth + 1)
        inner.differentiable = self.differentiable
        inner.grow(int(self.rng.integers(6)))
        return inner, [inner.shaped(carry.shape) for carry in state]

    def control(self, x):
        state = [x, self.value(), self.choose([x, self.value()])][: self.rng.integers(1, 4)]
        kind = self.rng.integers(2 if self.differentiable else 3)
        if kind == 0:

            def step(carries, rows):
                inner, following = self.body(carries, rows)
                return following, [inner.value(), inner.value()]

            sequence = x[:5]
            last, stacked = ir.scan(step, state, [sequence], reverse=bool(self.rng.integers(2)))
            return [value for value in (*last, *stacked) if value.ndim <= 3]
        if kind == 1:

            def branch(*operands):
                return self.body(operands)[1]

            return ir.cond(self.value().mean() > 0.0123, branch, branch, state)

        def trip(carries):
            inner, following = self.body(carries)
            return inner.value().mean() < 0.3123, following

        return ir.while_loop(trip, x.mean() < 0.5123, state, limit=3)[1]


def random_program(seed, size=14, differentiable=False):
    """A program and arguments for it."""
    rng = np.random.default_rng(seed)
    shapes = [tuple(int(n) for n in rng.choice(EXTENTS, rank)) for rank in (2, 2, 1)]

    def function(*inputs):
        graph = Generator(rng, inputs, differentiable=differentiable).grow(size)
        return [*graph.values[-3:], graph.value(), graph.choose(graph.values)]

    program = ir.trace(function, *map(Type, shapes))
    return program, [rng.normal(size=shape) for shape in shapes]
