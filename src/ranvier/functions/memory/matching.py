"""Apply a user's distance and selection functions to a table that is only partly filled."""

from collections.abc import Callable

import numpy as np

from ranvier import ir
from ranvier.component import Component, Scope, State, evaluate
from ranvier.errors import ProgramError
from ranvier.functions.base import Function
from ranvier.functions.errors import FunctionError
from ranvier.functions.normalizing import SoftMax
from ranvier.ir import Array, Node

ROUNDING = 2.0**-44
"""Distances this close count as equal, so that no back end's rounding decides between entries."""

PROBE = 1 + 1e-6 * np.array([1.0, 0.0, 2.0])
"""Distances so alike that only a function which picks one entry leaves the others no weight."""

_FAR = 1e30


def distance_between(function: Function, a: Node, b: Node, scope: Scope) -> Node:
    """One number for two vectors."""
    result = function.apply(ir.stack([a, b]), scope)
    if result.size != 1:
        raise FunctionError(
            f"{function!r} is a distance_function, so it must give one number for two vectors, "
            f"not an array of shape {result.shape}"
        )
    return result.reshape(())


def for_each_entry(
    formula: Callable[[Node, Scope], Node], table: Node, count: Node, scope: Scope
) -> Node:
    """A number for each entry of a table, and zero for each of its other rows."""
    row, rehearsal = ir.placeholder(ir.Type(table.shape[1:])), scope.branch()
    result = formula(row, rehearsal)
    if scope.changes(rehearsal):
        # Code that runs as Python is called for each entry in turn, and for no other row.
        def step(scope: Scope, place: Node, found: Node) -> list[Node]:
            return [place + 1, ir.scatter(found, place, formula(ir.gather(table, place), scope))]

        start = [ir.constant(0), ir.full(ir.Type((len(table),)))]
        return scope.loop(step, start, until=lambda _, place, found: place >= count)[1]
    (program,), shared = ir.control.close([row], [result])
    is_held = count > np.arange(len(table))
    # The formula may have no value at a row of zeros, and its NaN would reach the gradient.
    rows = ir.where(is_held[:, None], table, 1.0 + np.arange(row.size))
    return ir.where(is_held, ir.batched(program, [rows, *shared], {0}, len(table))[0], 0.0)


def picks_one(function: Function) -> bool:
    """Whether a selection function picks one entry, and does not weigh them all."""
    return bool(np.count_nonzero(_tried(function, PROBE)) == 1)


def selected(function: Function, distances: Node, is_held: Node, scope: Scope) -> Node:
    """The weight that a selection function gives each entry."""
    empty = ir.as_node(_distance_of_no_entry(function))
    if isinstance(function, SoftMax):  # A sweep or a control signal may turn it around.
        empty = ir.where(ir.as_node(scope.parameter(function, "gain")) < 0, _FAR, -_FAR)
    weights = function.apply(ir.where(is_held, distances, empty), scope)
    return ir.where(is_held, weights.ravel(), 0.0)


def _distance_of_no_entry(function: Function) -> float:
    """A distance that gets no weight, and leaves the weights of the others as they are."""
    wanted = np.append(_tried(function, PROBE), 0.0)
    for distance in (_FAR, -_FAR, 0.0):
        if np.allclose(_tried(function, np.append(PROBE, distance)), wanted, rtol=0, atol=1e-12):
            return distance
    raise FunctionError(
        f"{function!r} is a selection_function, so it must disregard a very large or a very small "
        "distance, which stands for each empty place in the memory; use OneHot or SoftMax"
    )


def _tried(function: Function, distances: Array) -> Array:
    def formula(scope: Scope, arguments: list[Node]) -> list[Node]:
        return [function.apply(arguments[0], scope)]

    try:
        (weights,), _ = evaluate(formula, State(None, Component()), [distances], seed=0)
    except ProgramError:
        weights = np.zeros(0)
    if weights.size != distances.size:
        raise FunctionError(
            f"{function!r} is a selection_function, so it must give a weight for each of any "
            "number of distances"
        )
    return weights.ravel()
