"""Convolution and pooling of random shapes, and their gradients, against torch's own layers."""

import numpy as np
import pytest
import torch
from support.guards import Guarded
from torch.nn import functional

import ranvier as rv
from ranvier import ExecutionMode, ir
from ranvier.backends import compile_program, optimize
from ranvier.backends.llvm import host
from ranvier.component import Scope
from ranvier.ir import Node, Op, Type
from ranvier.ir.lanes import across_lanes
from ranvier.ir.ops import Span, Window


def with_gradients(forward, x, *shared):
    """A batch through a function of one sample, and the gradients of half its sum of squares."""
    one = ir.trace(forward, Type(x.shape[1:]), *(Type(a.shape) for a in shared))

    def both(*args):
        (y,) = ir.batched(one, args, {0}, len(x))
        return [y, *ir.gradients([y], [y], args)]

    return ir.trace(both, *(Type(a.shape) for a in (x, *shared)))


def by_torch(forward, *arrays):
    tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
    y = forward(*tensors)
    return [t.detach().numpy() for t in (y, *torch.autograd.grad(y, tensors, y))]


def assert_everywhere(program, args, wanted, seed):
    target = host()._replace(vector_bytes=[16, 32, 64][seed % 3])
    precision, tolerance = [("float64", 1e-10), ("float32", 1e-4)][seed % 2]
    runs = [(Guarded(optimize(program), precision, target=target), tolerance)] * 2
    runs += [
        (compile_program(program, m), 1e-10) for m in (ExecutionMode.Python, ExecutionMode.PyTorch)
    ]
    for run, tolerance in runs:
        for found, reference in zip(run(*args), wanted, strict=True):
            scale = tolerance * max(1, abs(reference).max())
            np.testing.assert_allclose(found.reshape(reference.shape), reference, 0, scale)


def random_convolution(seed):
    rng, spans = np.random.default_rng(seed), []
    for sizes in ([1, 2, 5, 9], [1, 3, 8, 16, 21, 37]):
        choices = sizes, [1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2], [0, 0, 1, 2], [0, 1, 3]
        span = Span(*(int(rng.choice(each)) for each in choices))
        spans.append(span if span.positions > 0 else span._replace(kernel=1))
    groups, batch = int(rng.choice([1, 1, 2, 3])), rng.choice([1, 1, 2, 3, 8, 16, 19, 33])
    channels, filters = rng.choice([1, 2, 5, 8]), groups * rng.choice([1, 3, 6, 16, 19])
    x = rng.normal(size=(batch, groups * channels, spans[0].size, spans[1].size))
    w = rng.normal(size=(filters, channels, spans[0].kernel, spans[1].kernel))
    window = Window(*spans, groups)
    return (
        x,
        w,
        window,
        lambda x, w: Node(Op.CONVOLVE, (x[..., None], w.transpose(1, 2, 3, 0)), window),
    )


@pytest.mark.parametrize("seed", range(90))
def test_convolution(seed):
    x, w, (rows, columns, groups), forward = random_convolution(seed)

    def reference(x, w):
        x = functional.pad(x, (*columns[4:], *rows[4:]))
        strides, dilations = zip(rows[2:4], columns[2:4], strict=True)
        return functional.conv2d(x, w, None, strides, 0, dilations, groups)

    program = with_gradients(forward, x, w)
    assert ir.serialize.from_data(ir.serialize.to_data(program)) == program
    assert_everywhere(program, (x, w), by_torch(reference, x, w), seed)


@pytest.mark.parametrize("varies", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("seed", range(4))
def test_members_in_lanes_do_what_each_does_alone(seed, varies):
    x, w, _, forward = random_convolution(seed)
    program, factors = with_gradients(forward, x, w), np.array([1, -2, 0.5])
    args = [a[..., None] * factors if flag else a for a, flag in zip((x, w), varies, strict=True)]
    found = compile_program(across_lanes(program, varies, 3).program, ExecutionMode.LLVMRun)(*args)
    for lane in range(3):
        own = [a[..., lane] if flag else a for a, flag in zip(args, varies, strict=True)]
        for a, b in zip(found, compile_program(program, ExecutionMode.Python)(*own), strict=True):
            np.testing.assert_allclose(a[..., lane], b, 1e-9, 1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_pooling_with_ties(seed):
    rng = np.random.default_rng(seed)
    kernel = [int(k) for k in rng.choice([1, 2, 2, 3, 6], 2)]
    image = (int(rng.choice([1, 3])), *(k + int(rng.integers(9)) for k in kernel))
    options = {"kernel_size": kernel, "ceil_mode": bool(rng.integers(2))}
    if seed % 3:
        options["stride"] = [int(s) for s in rng.integers(1, 4, 2)]
        options["padding"] = [int(rng.integers(k // 2 + 1)) for k in kernel]
    kind, reference = rv.MaxPool, functional.max_pool2d
    if seed % 4 > 1:
        kind, reference = rv.AveragePool, functional.avg_pool2d
        options["count_include_pad"] = bool(rng.integers(2))
    x, pool = 1.0 * rng.integers(-3, 2, (rng.choice([1, 5, 16]), *image)), kind(image, **options)
    window = Window(Span(image[1], 1), Span(image[2], 1), image[0])

    def forward(x):
        if seed % 5 > 1:  # After a convolution, the batch is the last axis.
            x = Node(Op.CONVOLVE, (x[..., None], ir.constant(np.ones((1, 1, 1, len(x))))), window)
        return pool.apply(x.ravel(), Scope())

    wanted = by_torch(lambda x: reference(x, **options), x)
    assert wanted[0].shape[1:] == pool.output_image
    assert_everywhere(with_gradients(forward, x), [x], wanted, seed)
