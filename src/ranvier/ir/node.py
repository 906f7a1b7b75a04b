"""The node: one immutable value in a graph, which behaves like a NumPy array while it is traced."""

from __future__ import annotations

import itertools
import math
import operator
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ranvier.errors import TraceError
from ranvier.ir import verify
from ranvier.ir.ops import Array, Kind, Op, Shape, Type

if TYPE_CHECKING:
    from ranvier.ir.program import Program

T = TypeVar("T")

NUMPY: dict[Any, Callable[..., Any]] = {}
"""From each NumPy function that can be traced to what builds its nodes. ``numpy_api`` fills it."""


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


POOL = _Pool()
_serials = itertools.count()


def _method(function: Callable[..., Any]) -> Callable[..., Node]:
    return lambda *args, **options: _dispatch(function, args, options)


def _operator(ufunc: np.ufunc) -> Callable[[Node, Any], Node]:
    return lambda left, right: _dispatch(ufunc, (left, right), {})


def _reflected(ufunc: np.ufunc) -> Callable[[Node, Any], Node]:
    return lambda right, left: _dispatch(ufunc, (left, right), {})


def _dispatch(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Node:
    if function not in NUMPY:
        module = getattr(function, "__module__", None)
        name = f"{module}.{function.__name__}" if module else function.__name__
        raise TraceError(f"{name} cannot be traced; write it with other NumPy functions")
    try:
        result: Node = NUMPY[function](*args, **options)
    except TraceError:
        raise
    except TypeError as error:
        given = "".join(f", {key}=..." for key in options)
        raise TraceError(f"{function.__name__}(...{given}) cannot be traced: {error}") from None
    return result


def _refusal(operation: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise TraceError(f"{operation} cannot be traced; {advice}")

    return refuse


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
        node: Node | None = POOL.find(key)
        if node is None:
            node = object.__new__(cls)
            node.op, node.args, node.attr, node.bodies = op, tuple(args), attr, tuple(bodies)
            node.shape, node.kind = verify.infer(node)
            node.item_types = verify.result_types(node) if node.kind is Kind.TUPLE else ()
            node.serial = next(_serials)
            node = POOL.keep(key, node)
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
        return _dispatch(np.transpose, (self,), {})

    def reshape(self, *shape: Any) -> Node:
        """The same elements in another shape."""
        return _dispatch(np.reshape, (self, shape[0] if len(shape) == 1 else shape), {})

    def transpose(self, *axes: Any) -> Node:
        """The node with its axes in another order."""
        return _dispatch(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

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
        "conversion to a Python number (by float(), int() or the math module)",
        "use NumPy's functions",
    )
    __array__ = _refusal(
        "conversion by np.array or np.asarray", "use the value itself, or np.stack"
    )
    __setitem__ = _refusal("assignment to an element", "use np.where or np.concatenate")

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Node]:
        return (self[position] for position in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Node:
        if method != "__call__":
            raise TraceError(f"numpy.{ufunc.__name__}.{method} cannot be traced")
        return _dispatch(ufunc, args, options)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], options: dict[str, Any]
    ) -> Node:
        return _dispatch(function, args, options)
