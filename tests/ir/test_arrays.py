"""Writes and views in traced code act as they do in NumPy, or are refused."""

import copy

import numpy as np
import pytest
import torch

import ranvier as rv
from ranvier import ir
from ranvier.backends import compile_program

X = np.random.default_rng(0).normal(size=(3, 4))

PROGRAMS = [
    "for row in x: row -= row.mean()",
    "y = x; y *= 2",
    "y = x.copy(); y *= 2; x += y",
    "y = copy.deepcopy(x); y *= 2",
    "y = +x; y *= 2; y = x.flatten(); y += 1; y = x.astype(float); y += 1",
    "y = x[:, 1:3]; x **= 2; x = y",
    "y = x.T; y[0] = 5; y[1:, ::2] /= 3",
    "y = x.ravel(); y[::-3] += 1",
    "y = x.T.ravel(); y += 1",
    "y = x[[0, 2]]; y += 1",
    "x[[0, 2, 0], [1, 1, 1]] = x[1, :3]",
    "s = x[0, 0]; s += 1; t = x.sum(); u = t; t *= 2; x = x + u",
    "s = x[0, 0]; x[0, 0] = x[1, 1]; x[1, 1] = s",
    "x[0], x[1] = x[1], x[0]",
    "x[:, 1:] += x[:, :-1]",
    "a, b = np.split(x, 2, 1); a *= b",
    "np.exp(x[0], out=x[1]); np.clip(x, -1, 1, out=x); np.add(x, 1, x)",
    "np.divide(1, x, out=x, where=x > 0)",
    "x.sum(0, out=x[2])",
    "x[x < 0] = 0",
    "x[x[:, 0] < 0] = 7",
    "y = np.zeros_like(x); y[1, x[1].argmax()] = 1; y[x[:, 0].argmin()] = x[0]; x = y",
    "x[0].fill(2); x[1].sort(); np.copyto(x[2], 0, where=x[2] < 0); np.fill_diagonal(x, 9)",
    "y = (x > 0).astype(int); y[0] = 2.7; x = y",
    "x[(x > 0) * (x < 1)] = 9",
    "x = x * ~np.maximum(x > 1, x < -1) + ~(x > 0).max(0) + ~abs(x > 0)",
    "x = x * ((x > 0) * (x < 1) + (x > 0) * (x < 2)) + (x > 0) * 2",
    "x[0] = np.dot(x[:, 0] > -9, x > -9); x[1, 2:] = np.diff(x[2] > 0, 2)",
    "at = x.argmax(); x = x + x[at // 4, (at - 13) % 4] + x[divmod(x.argmin(), 4)]",
    "x = x + x[np.floor(x[0].argmax() / 2).astype(int), (x[0] > 9) @ np.arange(4)]",
    "x[3:] = 1; x[0] = [x[1, 0], 1, 2, 3]; x[1] = x[None, 2]",
]


def function_of(text):
    def function(x):
        names = {"np": np, "copy": copy, "x": x}
        exec(text, names)
        return names["x"]

    return function


def traced(function):
    return ir.trace(lambda x: ir.on_arrays(function, x), ir.Type(X.shape))


@pytest.mark.parametrize("text", PROGRAMS)
def test_writes_act_as_in_numpy(text):
    (found,) = compile_program(traced(function_of(text)), rv.ExecutionMode.Python)(X)
    np.testing.assert_allclose(found, function_of(text)(X.copy()), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("row = x[x[:, 0].argmax()]; row += 1", "computed index"),
        ("row = x[x[:, 0].argmax()]; x += 1; x = row", "computed index"),
        ("y = np.zeros((3, 4)); y += x", "plain array"),
        ("np.diagonal(x)[0] = 1", "read-only"),
        ("x[x > 0] = x[0]", "mask"),
        ("x.shape = (4, 3)", "shape"),
        ("x.flat[0] = 1", "flat"),
        ("np.add.at(x, 0, 1)", "add.at"),
    ],
)
def test_other_writes_are_refused(text, named):
    with pytest.raises(rv.TraceError, match=named):
        traced(function_of(text))


def test_a_write_that_numpy_refuses_makes_a_new_array_with_a_warning():
    with pytest.warns(UserWarning, match="in place"):
        assert traced(function_of("y = x[0]; y += x; x = y")).outputs[0].shape == X.shape


def test_gradient_through_writes(mode):
    def function(x):
        y = x * 1
        y[:, :2] *= 3
        y[0] = y[1] + y[2]
        return (y * y).sum()

    program, x = traced(function), torch.tensor(X, requires_grad=True)
    slopes = ir.gradients(program.outputs, [ir.constant(1.0)], program.inputs)
    function(x).backward()
    (found,) = compile_program(ir.Program(program.inputs, slopes), mode)(X)
    np.testing.assert_allclose(found, x.grad, rtol=1e-12)
