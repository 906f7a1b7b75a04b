"""The arrays that a user's code is traced on. Unlike nodes, they have views and can be written to.

A write gives an array's memory a new node. NumPy itself decides what is a view of what: each step
that may give one is repeated on an array of the elements' positions in that memory.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ranvier.errors import TraceError
from ranvier.ir import build
from ranvier.ir.node import Node, NodeHolder, dispatch
from ranvier.ir.ops import Array, Kind

_MAY_GIVE_VIEWS = {
    operator.getitem, np.reshape, np.ravel, np.squeeze, np.expand_dims, np.atleast_1d,
    np.atleast_2d, np.transpose, np.swapaxes, np.moveaxis, np.flip, np.fliplr, np.flipud, np.rot90,
    np.split, np.array_split, np.hsplit, np.vsplit, np.broadcast_to, np.diag, np.diagonal, np.real,
}  # fmt: skip

# The IR computes these in a wider kind than NumPy, where a product of masks is a mask again and a
# remainder of indices an index.
_MAY_WIDEN = {
    np.multiply, np.absolute, np.outer, np.inner, np.dot, np.vdot, np.matmul, np.einsum,
    np.maximum, np.minimum, np.fmax, np.fmin, np.max, np.amax, np.min, np.amin, np.nanmax,
    np.nanmin, np.floor_divide, np.remainder, np.fmod, np.divmod, np.floor, np.ceil, np.trunc,
    np.round, np.around, np.multiply.outer, np.maximum.outer, np.minimum.outer, np.maximum.reduce,
    np.minimum.reduce,
}  # fmt: skip


class _Memory:
    """What an array shares with its views."""

    def __init__(self, node: Node) -> None:
        self.node = node


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: _call(function, args, options)


def _in_place(ufunc: np.ufunc) -> Callable[[TracedArray, Any], Any]:
    def update(target: TracedArray, other: Any) -> Any:
        result = ufunc(target, other)
        if not target.ndim:
            return result  # As with a NumPy scalar, `x += 1` makes a new value.
        if result.shape != target.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
            warnings.warn(
                f"NumPy cannot {ufunc.__name__} in place, since {result.node.type} does not fit "
                f"into {target.node.type}, so a new array is made; write x = x + y for x += y",
                stacklevel=2,
            )
            return result
        target[...] = result
        return target

    return update


class TracedArray(NDArrayOperatorsMixin, NodeHolder):
    """A node that behaves as an ndarray does, also under ``+=``, ``out=`` and ``x[i] = y``."""

    def __init__(self, node: Node) -> None:
        self._node, self._memory, self._read_from = node, _Memory(node), node
        self._find_places: Callable[[], Array] | None = None
        """For a view: gives the position of each element in the memory."""

    def __repr__(self) -> str:
        return f"<a traced array of {self._node.type}>"

    @property
    def node(self) -> Node:
        """The value after all writes so far."""
        whole = self._memory.node
        if whole is not self._read_from:
            is_view = self._find_places is not None
            self._node = build.gather(whole.ravel(), self._places()) if is_view else whole
            self._read_from = whole
        return self._node

    def _places(self) -> Array:
        if self._find_places is not None:
            return self._find_places()
        return np.arange(self._node.size).reshape(self._node.shape)

    def _view(self, node: Node, find_places: Callable[[], Array]) -> TracedArray:
        view = TracedArray(node)
        view._memory, view._read_from = self._memory, self._memory.node
        view._find_places = find_places
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        key, whole = _nodes(key), self._memory.node
        value = build.cast(value, whole.kind)
        if isinstance(key, Node) and key.kind is Kind.BOOL:
            if value.size != 1:
                raise TraceError("only one number can be assigned under a mask; use np.where")
            mask = key.reshape(key.shape + (1,) * (self.ndim - key.ndim))
            key, value = ..., build.where(mask, value.reshape(()), self.node)
        if key is ... and self._find_places is None:
            self._memory.node = _fitted(value, whole.shape)
            return
        places = self._places()
        if not places.flags.writeable:
            raise TraceError("it writes to a view that NumPy makes read-only; copy that first")
        if build.holds_nodes(key):
            chosen = build.constant(places)[key]
            is_hit = chosen.reshape(-1, 1) == np.arange(whole.size)
            last = build.where(is_hit, np.arange(chosen.size)[:, None], -1).max(0)
            sources: Any = build.where(last < 0, np.arange(whole.size), whole.size + last)
        elif (chosen := places[key]).size:
            sources = np.arange(whole.size)
            sources[chosen.ravel()] = whole.size + np.arange(chosen.size)
        else:
            return
        both = build.concatenate([whole.ravel(), _fitted(value, chosen.shape).ravel()])
        self._memory.node = build.gather(both, sources).reshape(whole.shape)

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        """The values as another kind of number."""
        is_same = not copy and np.dtype(dtype) == self.dtype
        return self if is_same else _call(np.astype, (self, dtype), {})

    def reshape(self, *shape: Any) -> Any:
        """The same elements in another shape."""
        return _call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), {})

    def transpose(self, *axes: Any) -> Any:
        """The axes in another order."""
        return _call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self) -> Any:
        """A copy with one axis."""
        return TracedArray(self.node.ravel())

    def __copy__(self, memo: object = None) -> TracedArray:
        return TracedArray(self.node)

    __deepcopy__ = __copy__
    T = property(transpose)
    __getitem__ = _method(operator.getitem)
    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)

    __bool__, __float__, __int__ = Node.__bool__, Node.__float__, Node.__int__
    __index__, __array__ = Node.__index__, Node.__array__

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._node, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in ("resize", "put") or not (
            hasattr(np, name) and callable(vars(np.ndarray)[name])
        ):
            raise TraceError(f"an array's {name} cannot be traced")
        return lambda *args, **options: _call(getattr(np, name), (self, *args), options)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise TraceError(f"assignment to an array's {name} cannot be traced")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._node)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if "where" in options and "out" in options and method == "__call__":
            (target,), mask = options.pop("out"), options.pop("where")
            return _written(target, np.where(mask, ufunc(*args, **options), target))
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        if function in _WRITERS:
            return _WRITERS[function](*args, **options)
        return _call(function, args, options)


def on_arrays(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call NumPy code with a traced array for each node, and give its result as nodes."""
    arrays = {name: _arrays(value) for name, value in options.items()}
    return _nodes(function(*map(_arrays, args), **arrays))


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(change, item) for item in value)
    return change(value)


def _nodes(value: Any) -> Any:
    return _mapped(lambda x: x.node if isinstance(x, TracedArray) else x, value)


def _arrays(value: Any) -> Any:
    return _mapped(lambda x: TracedArray(x) if isinstance(x, Node) else x, value)


def _fitted(value: Node, shape: tuple[int, ...]) -> Node:
    """A value in the shape that it is assigned to. As in NumPy, it may lose leading unit axes."""
    while value.ndim > len(shape) and len(value) == 1:
        value = value[0]
    return build.broadcast(value, shape)


def _call(function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    target = options.pop("out", None)
    operands = _nodes(tuple(args))
    result = dispatch(function, operands, {name: _nodes(x) for name, x in options.items()})
    if function in _MAY_WIDEN:
        result = _in_numpys_kind(result, function, operands, options)
    if target is not None:
        return _written(target[0] if isinstance(target, tuple) else target, result)
    if function not in _MAY_GIVE_VIEWS or not isinstance(source := args[0], TracedArray):
        return _arrays(result)
    if isinstance(result, Node) and not result.ndim:
        return TracedArray(result)
    if build.holds_nodes(operands[1:]):
        return _picked(source, result, operands[1])
    places = source._places()
    found = function(places, *operands[1:], **options)

    def view(node: Node, part: Array) -> TracedArray:
        is_view = np.may_share_memory(part, places)
        return source._view(node, lambda: part) if is_view else TracedArray(node)

    return view(result, found) if isinstance(result, Node) else [*map(view, result, found)]


def _in_numpys_kind(
    result: Any, function: Callable[..., Any], operands: Sequence[Any], options: dict[str, Any]
) -> Any:
    """A result as flags or whole numbers, if NumPy gives those for operands of the same kinds."""
    if any(isinstance(x, Node) and x.kind is Kind.FLOAT for x in operands):
        return result
    ones = _mapped(lambda x: np.ones(x.shape, x.dtype) if isinstance(x, Node) else x, operands)
    with np.errstate(all="ignore"):
        kind = build.kind_of(np.asarray(function(*ones, **options)).dtype)
    return _mapped(lambda x: build.cast(x, kind), result)


def _picked(source: TracedArray, result: Node, key: Any) -> TracedArray:
    """Rows at a traced index. One index gives a view, whose place only the run will know."""

    def refuse() -> Array:
        raise TraceError("a view at a computed index cannot be traced beside writes; copy it")

    items = key if isinstance(key, tuple) else (key,)
    is_copy = any(isinstance(x, list) or getattr(x, "ndim", 0) for x in items)
    return TracedArray(result) if is_copy else source._view(result, refuse)


def _written(target: Any, value: Any) -> TracedArray:
    if not isinstance(target, TracedArray):
        raise TraceError(
            "a traced value cannot be written into a plain array; start from np.zeros_like(x)"
        )
    target[...] = value
    return target


def _copy_to(dst: Any, src: Any, *, where: Any = None) -> None:
    _written(dst, src if where is None else np.where(where, src, dst))


def _fill_diagonal(a: Any, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


_WRITERS: dict[Any, Callable[..., None]] = {np.copyto: _copy_to, np.fill_diagonal: _fill_diagonal}
