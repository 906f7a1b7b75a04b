"""A task for a policy, written in NumPy code, and that code traced into programs."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import ir
from ranvier.errors import TraceError
from ranvier.functions.surroundings import Surroundings
from ranvier.ir import Kind, Node, Program, Shape, Type
from ranvier.ir.arrays import TracedArray
from ranvier.ir.trigonometry import with_polynomial_sines

Size = int | Sequence[int] | None

_KEY = Type((), Kind.INT)


class Draws:
    """The random numbers of an environment, with the methods of NumPy's ``Generator``."""

    def __init__(self, key: Node) -> None:
        self._key, self._count = key, 0

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(method for method in vars(Draws) if not method.startswith("_"))
        raise AttributeError(f"random has no method {name!r}; it has {known}")

    def random(self, size: Size = None) -> Any:
        """Uniform draws between 0 and 1."""
        return self._drawn(ir.random.uniform, size)

    def standard_normal(self, size: Size = None) -> Any:
        """Normal draws of mean 0 and deviation 1."""
        return self._drawn(ir.random.normal, size)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Any:
        """Uniform draws between two limits."""
        start, end = _traced(low), _traced(high)
        return start + (end - start) * self._drawn(ir.random.uniform, size, start, end)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Any:
        """Normal draws of mean ``loc`` and deviation ``scale``."""
        mean, deviation = _traced(loc), _traced(scale)
        return mean + deviation * self._drawn(ir.random.normal, size, mean, deviation)

    def integers(self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None) -> Any:
        """Whole numbers from ``low`` to below ``high``, or from 0 to below ``low``."""
        start, end = map(_traced, (0, low) if high is None else (low, high))
        return start + np.floor(self.uniform(0, end - start, size)).astype(int)

    def choice(self, a: ArrayLike, size: Size = None, *, p: ArrayLike | None = None) -> Any:
        """Items of ``a``, or whole numbers below it, with equal chances or those in ``p``."""
        items = _traced(np.arange(a) if isinstance(a, int | np.integer) else a)
        if p is None:
            return items[self.integers(len(items), size=size)]
        return items[(self.random(size)[..., None] >= np.cumsum(_traced(p))).sum(-1)]

    def _drawn(self, law: Callable[[Node, Shape], Node], size: Size, *like: Any) -> Any:
        shape = np.broadcast_shapes(() if size is None else size, *(x.shape for x in like))
        self._count += 1
        return TracedArray(law(ir.random.fold(self._key, self._count), shape))


def _traced(value: ArrayLike) -> Any:
    return TracedArray(ir.as_node(value))


class Environment(ABC):
    """The base class of reinforcement-learning environments that ``Episodes`` compiles.

    Write ``reset`` and ``step`` as NumPy code for one episode. A state is a number or an array, or
    a tuple, named tuple or dict of those. It must hold all that changes: the methods may only read
    the object's attributes, and may draw random numbers only from ``random``.
    """

    max_steps: int | None = None
    """An episode is cut off after so many steps."""

    @abstractmethod
    def reset(self, random: Draws) -> Any:
        """Return the state that an episode starts in.

        Args:
            random: The source of random numbers. It has the methods ``random``, ``uniform``,
                ``normal``, ``standard_normal``, ``integers`` and ``choice`` of NumPy's
                ``Generator``.
        """

    @abstractmethod
    def step(self, state: Any, action: Any, random: Draws) -> tuple[Any, Any, Any]:
        """Take one step, and return the next state, the reward, and whether the episode is over.

        Args:
            state: The present state, in the form that ``reset`` returns.
            action: The vector of the policy's outputs.
            random: The source of random numbers, as in ``reset``.
        """

    def observe(self, state: Any) -> Any:
        """Return the policy's input for a ``state``. By default, it is all numbers of the state."""
        return state


class _Table(np.ndarray):
    """An array of constants, in which a traced index can look things up."""

    def __getitem__(self, key: Any) -> Any:
        is_traced = ir.build.holds_nodes(key)
        return _traced(self)[key] if is_traced else super().__getitem__(key)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        """What ``np.take`` calls, since that does not look at the type of its indices."""
        if not ir.build.holds_nodes(indices):
            return super().take(indices, axis, out, mode)
        if out is not None or mode != "raise":
            raise TraceError("np.take cannot be traced with out= or mode=; use np.clip or %")
        return np.take(_traced(self), indices, axis)


def _with_tables(environment: Environment) -> Environment:
    twin = copy.copy(environment)
    for name, value in inspect.getmembers_static(twin, _holds_arrays):
        if not name.startswith("__"):
            vars(twin)[name] = _as_tables(value)
    return twin


def _holds_arrays(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return any(map(_holds_arrays, value.values() if type(value) is dict else value))
    return type(value) is np.ndarray


def _as_tables(value: Any) -> Any:
    if type(value) is dict:
        return {key: _as_tables(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_tables, value))
    return value.view(_Table) if type(value) is np.ndarray else value


def _parts(value: Any) -> list[Node]:
    value = tuple(value[name] for name in sorted(value)) if isinstance(value, dict) else value
    try:
        return [*map(ir.as_node, value if isinstance(value, tuple) else [value])]
    except (TraceError, ValueError) as error:
        raise TraceError(
            "a state or an observation must be a number or an array, or one tuple, named tuple or "
            f"dict of those, with no nesting ({error})"
        ) from None


class Dynamics:
    """An environment's methods as programs, which take and give the parts of a state."""

    def __init__(self, environment: Environment, precision: str) -> None:
        self._environment, self._precision = _with_tables(environment), precision
        self.title = type(environment).__name__
        self._form: Any = None
        self.reset = self._trace("reset", self._reset, _KEY)
        """From a random key to a state."""
        self.types = [part.type for part in self.reset.outputs]

    def assembled(self, parts: Sequence[Any]) -> Any:
        """Parts of a state, in the container that ``reset`` gave them in."""
        form = self._form
        if isinstance(form, dict):
            named = dict(zip(sorted(form), parts, strict=True))
            return {name: named[name] for name in form}
        if isinstance(form, tuple):
            return getattr(form, "_make", tuple)(parts)
        return parts[0]

    def observe(self) -> Program:
        """From a state to a vector."""
        return self._trace("observe", self._observe, *self.types)

    def step(self, actions: int) -> Program:
        """From a key, an action and a state to the reward, the end and the next state."""
        while True:
            program = self._trace("step", self._step, _KEY, Type((actions,)), *self.types)
            types = [part.type for part in program.outputs[2:]]
            if types == self.types:
                return program
            self.types = types  # A part that starts as a whole number may not stay one.

    def _reset(self, key: Node) -> list[Node]:
        self._form = self._environment.reset(Draws(key))
        if self._form is None:
            raise TraceError("it must return the state")
        return _parts(self._form)

    def _observe(self, *parts: Node) -> Node:
        seen = self._environment.observe(self.assembled([*map(TracedArray, parts)]))
        seen = tuple(seen.values()) if isinstance(seen, dict) else seen
        return ir.concatenate([ir.cast(part, Kind.FLOAT).ravel() for part in _parts(seen)])

    def _step(self, key: Node, action: Node, *parts: Node) -> list[Node]:
        state = self.assembled([*map(TracedArray, parts)])
        result = self._environment.step(state, TracedArray(action), Draws(key))
        if not isinstance(result, tuple) or len(result) != 3:
            raise TraceError("it must return three things: the next state, the reward and done")
        reward, is_done = ir.cast(result[1], Kind.FLOAT), ir.cast(result[2], Kind.BOOL)
        for name, x in (("the reward", reward), ("done", is_done)):
            if x.size != 1:
                raise TraceError(f"{name} must be one value, but has the shape {x.shape}")
        following = _parts(result[0])
        if isinstance(result[0], list | tuple) and len(parts) == 1 < len(result[0]):
            following = [ir.stack(result[0])]
        if _layout(result[0], following) != _layout(self._form, parts):
            raise TraceError(
                f"the state must keep the form that reset gave it, {_described(self._form, parts)}"
                f", but has become {_described(result[0], following)}"
            )
        pairs = zip(parts, following, strict=True)
        promoted = [ir.build.promote([old, new])[1].reshape(old.shape) for old, new in pairs]
        return [reward.reshape(()), is_done.reshape(()), *promoted]

    def _trace(self, method: str, function: Callable[..., Any], *types: Type) -> Program:
        what = f"{self.title}.{method} cannot run as native code"
        surroundings = Surroundings(getattr(self._environment, method), {})
        with surroundings.kept():
            try:
                program, effect = ir.trace(function, *types), surroundings.effect()
                if effect is None and ir.trace(function, *types) is not program:
                    raise TraceError("it gives another result each time; draw only from random")
            except Exception as error:
                # NumPy hides our error behind its own, when an element is assigned.
                cause = error.__cause__ if isinstance(error.__cause__, TraceError) else error
                raise TraceError(f"{what}: {cause}") from error
        if effect is not None:
            raise TraceError(
                f"{what}: {effect}, which would happen only once; keep all that changes in the "
                "state, and draw from the argument random"
            )
        return with_polynomial_sines(program, self._precision)


def _layout(state: Any, parts: Sequence[Node]) -> object:
    """What two states must share. A part may gain or lose axes of length 1."""
    names = sorted(state) if isinstance(state, dict) else None
    return names, [[extent for extent in part.shape if extent != 1] for part in parts]


def _described(state: Any, parts: Sequence[Node]) -> str:
    shapes = [part.shape for part in parts]
    if isinstance(state, dict):
        return f"a dict of the shapes {dict(zip(sorted(state), shapes, strict=True))}"
    return f"a tuple of the shapes {shapes}" if isinstance(state, tuple) else f"shape {shapes[0]}"
