"""What a formula can reach while it is traced: parameters, state and random keys."""

from __future__ import annotations

import copy
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.component.base import Component
from ranvier.component.state import Slot, State
from ranvier.ir import Array, Node, Operand

Modulator = Callable[[Operand, "Scope"], Operand]


class Scope:
    """Slots as nodes. One that is read before it is written becomes an input of the program."""

    def __init__(self, *, is_learning: bool = False) -> None:
        self.is_learning = is_learning
        self.seed = self.position = self.place = ir.constant(0)
        """The position selects a stream for each place and trial; the place, one for all trials."""
        self.repeat: int | Node = 0
        self.repeats = 1
        """After a step of learning: how many its minibatch had before, and how many it gets."""
        self.executes: bool | Node = True
        """Whether what is traced really runs. False for a value that is only asked about."""
        self.inputs: dict[Slot, Node] = {}
        self.written: dict[Slot, Node] = {}
        self.modulators: Mapping[Slot, Sequence[Modulator]] = {}

    def read(self, slot: Slot, of: ir.Type | None = None) -> Node:
        """The latest value of a slot, whose type its owner knows unless that is given."""
        if slot in self.written:
            return self.written[slot]
        if slot not in self.inputs:
            self.inputs[slot] = ir.placeholder(of or slot.owner.type_of(slot))
        return self.inputs[slot]

    def write(self, slot: Slot, value: Node) -> None:
        """Give a slot a new value."""
        self.written[slot] = value

    def parameter(self, component: Component, name: str) -> Operand:
        """A parameter as control leaves it. It is a plain number while it has its default."""
        slot = Slot(component, name)
        value: Operand = component.specs[name].default
        if name in component.declared:
            value = self.read(slot)
        for modulate in self.modulators.get(slot, ()):
            value = modulate(value, self)
        return value

    def parameters(self, component: Component) -> dict[str, Operand]:
        """All parameters of a component, by name."""
        return {name: self.parameter(component, name) for name in component.specs}

    def at(self, *path: Operand) -> Self:
        """The same slots, with a random stream of their own for each path."""
        scope = copy.copy(self)
        for number in path:
            scope.position = ir.random.fold(scope.position, number)
            scope.place = ir.random.fold(scope.place, number)
        return scope

    def branch(self) -> Self:
        """A scope that starts with the same values, and whose writes stay its own."""
        scope = copy.copy(self)
        scope.written = dict(self.written)
        return scope

    def changes(self, branch: Scope) -> dict[Slot, Node]:
        """What a branch of this scope has written."""
        return {slot: x for slot, x in branch.written.items() if x is not self.written.get(slot)}

    def key(self, seed: int | None = None) -> Node:
        """The random key for this place and trial, from the context's seed or from another."""
        return ir.random.fold(self.seed if seed is None else seed, self.position)

    def lasting_key(self, seed: int | None = None) -> Node:
        """The random key for this place, which is the same in every trial."""
        return ir.random.fold(ir.random.fold(self.seed if seed is None else seed, self.place), -1)


def fresh_seed() -> int:
    """A seed from the operating system, so that no global generator is disturbed."""
    return secrets.randbits(63)


def evaluate(
    formula: Callable[[Scope, list[Node]], Sequence[Node]],
    state: State,
    arrays: Sequence[Array] = (),
    seed: int | None = None,
) -> tuple[list[Array], dict[Slot, Array]]:
    """Run ``formula(scope, arguments)`` once on NumPy: its results, and the slots that it wrote."""
    scope = Scope()
    scope.executes = seed is None  # With a seed, the caller wants a result that can be had again.
    scope.seed = ir.placeholder(ir.Type((), ir.Kind.INT))
    arguments = [ir.placeholder(ir.Type(array.shape)) for array in arrays]
    results = formula(scope, arguments)
    inputs = [scope.seed, *arguments, *scope.inputs.values()]
    run = compile_program(
        ir.Program(inputs, [*results, *scope.written.values()]), ExecutionMode.Python
    )
    key = np.asarray(fresh_seed() if seed is None else seed)
    outputs = run(key, *arrays, *map(state.read, scope.inputs))
    return outputs[: len(results)], dict(zip(scope.written, outputs[len(results) :], strict=True))
