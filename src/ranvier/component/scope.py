"""What a formula can reach while it is traced: parameters, state, random keys and loops."""

from __future__ import annotations

import copy
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.component.base import Component
from ranvier.component.state import Slot, State
from ranvier.errors import CompositionError, ProgramError, SettingError
from ranvier.ir import Array, Kind, Node, Operand
from ranvier.ir.build import broadcast

Modulator = Callable[[Operand, "Scope"], Operand]

MAX_ITERATIONS = 10_000

UNFINISHED = Slot(None, "unfinished")
"""Is true once a loop has met its limit. Whoever made the scope takes it out, and fails."""

_LOOP_STREAM = -2


class Scope:
    """What a formula reads and writes while it is traced: parameters, state and random keys.

    Each is a node of the IR, kept under a slot. One that is read before it is written becomes an
    input of the program. ``is_learning`` says whether that program is for training.
    """

    def __init__(self, *, is_learning: bool = False) -> None:
        self.is_learning = is_learning
        self.seed = self.position = self.place = ir.constant(0)
        """The position selects a stream for each place and trial; the place, one for all trials."""
        self.trial_seed: Node | None = None
        """Takes the place of the seed in ``key``, but not in ``lasting_key``."""
        self.repeat: int | Node = 0
        self.repeats = 1
        """After a step of learning: how many its minibatch had before, and how many it gets."""
        self.port = 0
        """Which port a function is being applied to, where it takes them one by one."""
        self.is_resting = False
        """Whether the formula is asked for its value before any execution. Loops then wait."""
        self.executes: bool | Node = True
        """Whether what is traced really runs. Otherwise no loop starts, and no Python is called."""
        self.max_iterations = MAX_ITERATIONS
        self.simulator: Callable[[Scope, Mapping[Component, Node]], Scope] | None = None
        """Runs a trial of the composition whose controller is executing."""
        self.feeder: Callable[..., Node] | None = None
        """Gives what feeds an input port of that composition."""
        self.inputs: dict[Slot, Node] = {}
        self.written: dict[Slot, Node] = {}
        self.modulators: Mapping[Slot, Sequence[Modulator]] = {}

    def read(self, slot: Slot, of: ir.Type | None = None) -> Node:
        """The latest value of a ``slot``. ``of`` is its type, or None to ask the slot's owner."""
        if slot in self.written:
            return self.written[slot]
        if slot not in self.inputs:
            self.inputs[slot] = ir.placeholder(of or slot.owner.type_of(slot))
        return self.inputs[slot]

    def write(self, slot: Slot, value: Node) -> None:
        """Give a ``slot`` a new ``value``."""
        self.written[slot] = value

    def write_if(self, flag: bool | Node, slot: Slot, value: Node) -> None:
        """Give a slot a new value if a flag holds, and otherwise leave it.

        Args:
            flag: A bool, or a traced one.
            slot: The slot to write.
            value: Its new value.
        """
        if flag is not False:
            self.write(slot, value if flag is True else ir.where(flag, value, self.read(slot)))

    def parameter(self, component: Component, name: str) -> Operand:
        """The parameter ``name`` of a ``component``, under any control signals.

        It is a plain number while it has its default and no signal acts on it.
        """
        slot, is_input = Slot(component, name), name in component.declared
        return self.modulated(slot, self.read(slot) if is_input else component.specs[name].default)

    def modulated(self, slot: Slot, value: Operand) -> Operand:
        """A ``value`` under the control signals that act on the parameter or port in ``slot``."""
        for modulate in self.modulators.get(slot, ()):
            value = modulate(value, self)
        return value

    def parameters(self, component: Component) -> dict[str, Operand]:
        """All parameters of a ``component`` by name, each as ``parameter`` gives it."""
        return {name: self.parameter(component, name) for name in component.specs}

    def state(self, function: Component, name: str) -> Node:
        """The latest value of the state variable ``name`` of a ``function``."""
        return self.read(self._state_slot(function, name))

    def set_state(self, function: Component, name: str, value: Operand) -> Node:
        """Give a state variable a new value, and return that as it is stored.

        Args:
            function: The function that has the state variable.
            name: The name of the state variable.
            value: The new value, which is broadcast to the variable's shape.
        """
        slot, x = self._state_slot(function, name), ir.as_node(value)
        self.write(slot, _fitted(f"{name} of {function!r}", x, function.type_of(slot)))
        return self.read(slot)

    def _state_slot(self, function: Component, name: str) -> Slot:
        checks.one_of(f"a state variable of {function!r}", name, function.observables)
        return Slot(function, name, self.port)

    def loop(
        self,
        step: Callable[..., Sequence[Operand]],
        start: Sequence[Operand] = (),
        *,
        until: Callable[..., Operand],
    ) -> list[Node]:
        """A while loop within a formula. It returns the last values.

        Each iteration gets a scope with a random stream of its own, and what it writes there is
        kept. A loop that has not ended after ``max_iterations`` makes the execution fail.

        Args:
            step: One iteration, as ``values = step(scope, *values)``. It returns a list or tuple.
            start: The values before the first iteration.
            until: The loop ends once ``until(scope, *values)`` holds, which is asked before each
                iteration.
        """
        values = [ir.as_node(value) for value in start]
        self.written.setdefault(UNFINISHED, ir.constant(False))

        def goes_on(scope: Scope, values: Sequence[Node]) -> Node:
            is_done = ir.cast(until(scope, *values), Kind.BOOL)
            if is_done.size != 1:
                raise SettingError(
                    f"the condition that ends a loop must be one flag, not {is_done.size}; "
                    "reduce it with .any() or .all()"
                )
            return ~(is_done.reshape(()) | scope.read(UNFINISHED))

        def iterate(
            number: Node, values: Sequence[Node], state: Mapping[Slot, Node]
        ) -> tuple[Scope, list[Node]]:
            inner = self.at(_LOOP_STREAM, number).branch()
            inner.written.update(state)
            following = step(inner, *values)
            if not isinstance(following, list | tuple) or len(following) != len(values):
                wanted = f"a list or tuple of {len(values)} values, as many as the loop starts with"
                raise checks.refuse("what the step of a loop returns", wanted, following)
            return inner, [*map(ir.as_node, following)]

        # A rehearsal shows which slots an iteration writes, and how wide the values become.
        count = ir.constant(0)
        rehearsed, after = iterate(ir.placeholder(count.type), values, {})
        types = [ir.where(False, old, new).type for old, new in zip(values, after, strict=True)]

        def fitted(values: Sequence[Node]) -> list[Node]:
            return [_fitted("a value of a loop", *pair) for pair in zip(values, types, strict=True)]

        def trip(carries: list[Node]) -> tuple[Node, list[Node]]:
            number, *rest = carries
            state = dict(zip(slots, rest[len(types) :], strict=True))
            inner, following = iterate(number, rest[: len(types)], state)
            following = fitted(following)
            return goes_on(inner, following), [number + 1, *following, *map(inner.read, slots)]

        values = fitted(values)
        if self.is_resting:
            return values
        goes_on(rehearsed, fitted(after))
        slots = [*self.changes(rehearsed)]
        begins = goes_on(self.at(_LOOP_STREAM, -1), values) & self.executes
        carries = [count, *values, *map(self.read, slots)]
        unfinished, (_, *last) = ir.while_loop(trip, begins, carries, limit=self.max_iterations)
        self.written.update(zip(slots, last[len(types) :], strict=True))
        self.write(UNFINISHED, self.read(UNFINISHED) | unfinished)
        return last[: len(types)]

    def simulate(self, inputs: Mapping[Component, Operand] | None = None) -> Scope:
        """A branch in which a controller's composition has run one more trial, without it.

        ``inputs`` replaces what feeds some input ports. The others get this trial's again.
        """
        if self.simulator is None:
            raise _not_a_controller()
        given = {port: ir.cast(x, Kind.FLOAT) for port, x in (inputs or {}).items()}
        return self.simulator(self, given)

    def fed_to(self, port: Component) -> Node:
        """For a controller, what now feeds an input ``port``: its input, or its projections."""
        if self.feeder is None:
            raise _not_a_controller()
        return self.feeder(self, port)

    def at(self, *path: Operand) -> Self:
        """The same slots, with a random stream of their own for each ``path`` of whole numbers."""
        scope = copy.copy(self)
        for number in path:
            scope.position = ir.random.fold(scope.position, number)
            scope.place = ir.random.fold(scope.place, number)
        return scope

    def at_port(self, port: int) -> Self:
        """The same slots, with the random stream and function state of port number ``port``."""
        scope = self.at(port)
        scope.port = port
        return scope

    def branch(self) -> Self:
        """A scope that starts with the same values, and whose writes stay its own."""
        scope = copy.copy(self)
        scope.written = dict(self.written)
        return scope

    def at_rest(self) -> Self:
        """A branch in which formulas give their values before any execution."""
        scope = self.branch()
        scope.is_resting = True
        return scope

    def changes(self, branch: Scope) -> dict[Slot, Node]:
        """What a ``branch`` of this scope has written, by slot."""
        return {slot: x for slot, x in branch.written.items() if x is not self.written.get(slot)}

    def key(self, seed: int | None = None) -> Node:
        """The random key for this place and trial, from a ``seed``, or for None the context's."""
        own = self.seed if self.trial_seed is None else self.trial_seed
        return ir.random.fold(own if seed is None else seed, self.position)

    def lasting_key(self, seed: int | None = None) -> Node:
        """A random key for this place, the same in every trial. ``seed`` is as in ``key``."""
        return ir.random.fold(ir.random.fold(self.seed if seed is None else seed, self.place), -1)


def _fitted(what: str, x: Node, of: ir.Type) -> Node:
    x = ir.cast(x, of.kind)
    try:
        return x.reshape(of.shape) if x.size == ir.full(of).size else broadcast(x, of.shape)
    except ProgramError:
        raise SettingError(f"{what} must keep the shape {of.shape}, not take {x.shape}") from None


def _not_a_controller() -> CompositionError:
    return CompositionError(
        "only the controller of a composition can simulate it, while that runs; give the "
        "mechanism as controller="
    )


def endless_loop(owner: object, limit: int) -> CompositionError:
    """The error for a loop that reached the limit."""
    return CompositionError(
        f"a loop in {owner!r} did not end within the limit of {limit} iterations; check its "
        "threshold or condition, or raise max_iterations of the mechanism"
    )


def fresh_seed() -> int:
    """A seed from the operating system, so that no global generator is disturbed."""
    return secrets.randbits(63)


def evaluate(
    formula: Callable[[Scope, list[Node]], Sequence[Node]],
    state: State,
    arrays: Sequence[Array] = (),
    seed: int | None = None,
    owner: Component | None = None,
) -> tuple[list[Array], dict[Slot, Array]]:
    """Run ``formula(scope, arguments)`` once on NumPy: its results, and the slots that it wrote.

    If a loop does not end, the error names ``owner``.
    """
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
    written = dict(zip(scope.written, outputs[len(results) :], strict=True))
    if written.pop(UNFINISHED, False):
        raise endless_loop(owner, scope.max_iterations)
    return outputs[: len(results)], written
