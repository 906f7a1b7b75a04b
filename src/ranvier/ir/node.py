"""Nodes and programs, which hold each other, and the walks that every pass uses.

A node is one immutable value in a graph, which behaves like a NumPy array while it is traced. A
program is a closed graph of them, and may be the body of another node.
"""

from __future__ import annotations

import itertools
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ranvier.errors import ProgramError, TraceError
from ranvier.ir import verify
from ranvier.ir.ops import Array, Kind, Op, Shape, Type

T = TypeVar("T")

NUMPY: dict[Any, Callable[..., Any]] = {}
"""From each NumPy function that can be traced to what builds its nodes. ``numpy_api`` fills it."""

SCIPY: dict[str, Callable[..., Any]] = {}
"""The same for the ufuncs of ``scipy.special``, by name, since ranvier does not import SciPy."""


class _Pool:
    """Keeps one live object for each key, so that equal graphs are the same graph."""

    def __init__(self) -> None:
        self._objects: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def find(self, key: Hashable) -> Any:
        return self._objects.get(key)

    def keep(self, key: Hashable, candidate: T) -> T:
        with self._lock:
            kept: T = self._objects.setdefault(key, candidate)
        return kept


_POOL = _Pool()
_serials = itertools.count()


def _method(function: Callable[..., Any]) -> Callable[..., Node]:
    return lambda *args, **options: dispatch(function, args, options)


def _operator(ufunc: np.ufunc) -> Callable[[Node, Any], Node]:
    return lambda left, right: dispatch(ufunc, (left, right), {})


def _reflected(ufunc: np.ufunc) -> Callable[[Node, Any], Node]:
    return lambda right, left: dispatch(ufunc, (left, right), {})


def dispatch(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Node:
    """Trace a NumPy function, or a method of a ufunc, on arguments that hold nodes."""
    try:
        result: Node = (NUMPY.get(function) or _from_scipy(function))(*args, **options)
    except TraceError:
        raise
    except TypeError as error:
        given = "".join(f", {key}=..." for key in options)
        raise TraceError(f"{function.__name__}(...{given}) cannot be traced: {error}") from None
    return result


def _from_scipy(function: Any) -> Callable[..., Any]:
    name = function.__name__
    if name in SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is function:
        return SCIPY[name]
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        name = f"{ufunc.__name__}.{name}"
    elif module := getattr(function, "__module__", None):
        name = f"{module}.{name}"
    raise TraceError(f"{name} cannot be traced; write it with other NumPy functions")


def _refusal(operation: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise TraceError(f"{operation} cannot be traced; {advice}")

    return refuse


class NodeHolder:
    """Something that may be given wherever a node may."""

    @property
    def node(self) -> Node:
        """The node that it stands for now."""
        raise NotImplementedError


class Node:
    """An op applied to other nodes. Equal nodes are one object: compare them with ``is``."""

    __slots__ = (
        "__weakref__", "args", "attr", "bodies", "item_types", "kind", "op", "serial", "shape",
    )  # fmt: skip

    op: Op
    args: tuple[Node, ...]
    attr: Any
    bodies: tuple[Program, ...]
    shape: Shape
    kind: Kind
    item_types: tuple[Type, ...]
    serial: int

    def __new__(
        cls, op: Op, args: Sequence[Node] = (), attr: Any = None, bodies: Sequence[Program] = ()
    ) -> Node:
        """The one node with these parts, verified."""
        key = (op, attr, *map(id, args), *map(id, bodies))
        node: Node | None = _POOL.find(key)
        if node is None:
            node = object.__new__(cls)
            node.op, node.args, node.attr, node.bodies = op, tuple(args), attr, tuple(bodies)
            node.shape, node.kind = verify.infer(node)
            node.item_types = verify.result_types(node) if node.kind is Kind.TUPLE else ()
            node.serial = next(_serials)
            node = _POOL.keep(key, node)
        return node

    def on(self, args: Sequence[Node]) -> Node:
        """The same op on other arguments."""
        if all(map(operator.is_, args, self.args)):
            return self
        return Node(self.op, args, self.attr, self.bodies)

    def results(self) -> list[Node]:
        """The items of a tuple node."""
        return [Node(Op.RESULT, (self,), position) for position in range(len(self.item_types))]

    @property
    def type(self) -> Type:
        """Shape and kind together."""
        return Type(self.shape, self.kind)

    @property
    def literal(self) -> Array:
        """The array that a ``CONST`` holds."""
        return np.frombuffer(self.attr[0], self.kind.dtype()).reshape(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}>"

    # What follows makes a node pass for an ndarray.

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that stands for this node's kind."""
        return self.kind.dtype()

    @property
    def T(self) -> Node:  # noqa: N802
        """The node with its axes reversed."""
        return dispatch(np.transpose, (self,), {})

    def reshape(self, *shape: Any) -> Node:
        """The same elements in another shape."""
        return dispatch(np.reshape, (self, shape[0] if len(shape) == 1 else shape), {})

    def transpose(self, *axes: Any) -> Node:
        """The node with its axes in another order."""
        return dispatch(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, var, std = _method(np.max), _method(np.min), _method(np.var), _method(np.std)
    any, all = _method(np.any), _method(np.all)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ravel), _method(np.squeeze)
    astype, copy, dot = _method(np.astype), _method(np.copy), _method(np.dot)
    clip, round, cumsum = _method(np.clip), _method(np.round), _method(np.cumsum)

    __neg__, __pos__ = _method(np.negative), _method(np.positive)
    __abs__, __invert__ = _method(np.absolute), _method(np.invert)
    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __pow__, __rpow__ = _operator(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _operator(np.matmul), _reflected(np.matmul)
    __and__, __rand__ = _operator(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _operator(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lt__, __gt__ = _operator(np.less), _reflected(np.less)
    __le__, __ge__ = _operator(np.less_equal), _reflected(np.less_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __getitem__ = _method(operator.getitem)

    __bool__ = _refusal("a Python `if`, `and`, `or`, `max` or `min` on a value", "use np.where")
    __float__ = __int__ = __index__ = _refusal(
        "conversion to a Python number (by float(), int(), the math module or indexing a list)",
        "use NumPy's functions and arrays",
    )
    __array__ = _refusal(
        "conversion to a plain array (by np.array, np.asarray or indexing such an array)",
        "use the value itself or np.stack, and look up a table by (table + 0 * index)[index]",
    )
    __setitem__ = _refusal("assignment to an element", "use np.where or np.concatenate")

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[position] for position in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Node:
        return dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], options: dict[str, Any]
    ) -> Node:
        return dispatch(function, args, options)


def placeholder(of: Type) -> Node:
    """An input that equals no other, to trace a function with."""
    return Node(Op.INPUT, attr=(object(), of))


def numbered_inputs(types: Iterable[Type]) -> list[Node]:
    """The inputs of any program that takes these types."""
    return [Node(Op.INPUT, attr=(position, of)) for position, of in enumerate(types)]


def walk(outputs: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node behind the outputs, after its arguments, in an order that the graph fixes."""
    order: list[Node] = []
    seen: set[Node] = set()
    # An explicit stack, because graphs are deeper than Python's own.
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if is_leaf is None or not is_leaf(node):
                stack.extend((arg, False) for arg in reversed(node.args) if arg not in seen)
    return order


def dependents(outputs: Iterable[Node], sources: Iterable[Node]) -> list[Node]:
    """The nodes behind the outputs that are computed from the sources, in ``walk``'s order."""
    reached = set(sources)
    # A node that was made before every source cannot depend on one.
    oldest = min((source.serial for source in reached), default=None)
    if oldest is None:
        return []
    found = []
    for node in walk(outputs, lambda node: node.serial < oldest or node in reached):
        if node not in reached and not reached.isdisjoint(node.args):
            reached.add(node)
            found.append(node)
    return found


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The outputs, recomputed with some nodes replaced."""
    new = dict(replacements)
    for node in dependents(outputs, replacements):
        new[node] = node.on([new.get(arg, arg) for arg in node.args])
    return [new.get(output, output) for output in outputs]


class Program:
    """A pure function of tensors. Equal programs are one object, which keys compiled code."""

    __slots__ = ("__weakref__", "inputs", "nodes", "outputs")

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    nodes: tuple[Node, ...]

    def __new__(cls, inputs: Sequence[Node], outputs: Sequence[Node]) -> Program:
        """The program that computes the outputs from the inputs, which it renumbers."""
        numbered = numbered_inputs(node.type for node in inputs)
        renamed = {old: new for old, new in zip(inputs, numbered, strict=True) if old is not new}
        if renamed:
            outputs = substitute(outputs, dict(zip(inputs, numbered, strict=True)))
        key = (cls, len(numbered), *map(id, numbered), *map(id, outputs))
        program: Program | None = _POOL.find(key)
        if program is None:
            program = object.__new__(cls)
            program.inputs, program.outputs = tuple(numbered), tuple(outputs)
            program.nodes = tuple(walk(outputs))
            program._check_closed()
            program = _POOL.keep(key, program)
        return program

    def _check_closed(self) -> None:
        declared = set(self.inputs)
        for node in self.nodes:
            if node.op is Op.INPUT and node not in declared:
                raise ProgramError(f"the program reads {node!r}, which is not among its inputs")
        if any(output.kind is Kind.TUPLE for output in self.outputs):
            raise ProgramError("a program cannot return a tuple node; return its results")

    def __call__(self, *args: Node) -> list[Node]:
        """The outputs for these arguments, inlined into the caller's graph."""
        if [arg.type for arg in args] != [node.type for node in self.inputs]:
            wanted, given = (", ".join(str(n.type) for n in nodes) for nodes in (self.inputs, args))
            raise ProgramError(f"the program takes ({wanted}), but got ({given})")
        return substitute(self.outputs, dict(zip(self.inputs, args, strict=True)))

    def all_nodes(self) -> Iterator[Node]:
        """Every node, with those inside loops and branches."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def __repr__(self) -> str:
        return f"<Program of {len(self.nodes)} nodes>"
