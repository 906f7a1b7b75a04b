"""Stand-ins for a rule's tensors, which have no shape and write down what NumPy does to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ranvier import checks, ir
from ranvier.errors import TraceError
from ranvier.ir import Kind, Node, Op
from ranvier.ir.ops import UFUNCS
from ranvier.updates.formula import Builder, Formula
from ranvier.updates.operations import (
    MATMUL,
    READ,
    SHAPE_SIGNALS,
    SIZE,
    TRANSPOSE,
    UNRESERVED,
    Extent,
)
from ranvier.updates.shapes import (
    AXES,
    COLUMNS,
    FIRST_AXIS,
    ROWS,
    SECOND_AXIS,
    broadcast,
    is_matrix,
    product_error,
    transposed,
)

_LOGIC = {Op.AND: "multiply", Op.OR: "maximum", Op.XOR: "not_equal"}
_NAMES = {op: ufunc.__name__ for op, ufunc in UFUNCS.items()} | _LOGIC | {Op.WHERE: "where"}

# These are terms as they stand, which spares the commonest functions the way through the IR.
_PLAIN = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.sqrt}

# Of flags, NumPy makes these a flag again, where the IR has a whole number.
_OF_FLAGS = (np.multiply, np.absolute, np.maximum, np.minimum, np.fmax, np.fmin)


def _refusal(operation: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise TraceError(f"{operation} cannot be part of a rule; {advice}")

    return refuse


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args, **options: _call(function, args, options)


class Symbol(NDArrayOperatorsMixin):
    """A term of a formula that is being built. It passes for an array of any shape."""

    def __init__(
        self, builder: Builder, position: int, extent: Extent, is_flag: bool = False
    ) -> None:
        self.builder, self.position, self.extent, self.is_flag = builder, position, extent, is_flag

    def __repr__(self) -> str:
        return "<a traced value>"

    @property
    def size(self) -> Any:
        """The number of elements, which is itself traced."""
        return self.count(self.extent)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type that stands for this value's kind."""
        return np.dtype(bool if self.is_flag else float)

    @property
    def T(self) -> Symbol:  # noqa: N802
        """The transpose."""
        varies = self.builder.extents[self.position]
        position = self.builder.add(TRANSPOSE, [self.position]) if varies else self.position
        return Symbol(self.builder, position, Extent(transposed(self.extent)), self.is_flag)

    mT = T  # noqa: N815

    def count(self, extent: Extent) -> Any:
        """The number of elements in an extent."""
        if not extent:
            return 1
        if extent in (ROWS, COLUMNS):
            return np.square(self.count(extent & Extent.FULL))
        if extent & Extent.TRANSPOSED:
            extent = Extent(transposed(extent))
        return Symbol(self.builder, self.builder.add(SIZE, value=int(extent)), Extent.SCALAR)

    sum, mean, max, min = map(_method, (np.sum, np.mean, np.max, np.min))
    var, std, any, all = map(_method, (np.var, np.std, np.any, np.all))
    argmax, argmin, clip, round = map(_method, (np.argmax, np.argmin, np.clip, np.round))
    astype, copy = _method(np.astype), _method(np.copy)
    dot, transpose = _method(np.dot), _method(np.transpose)

    shape = ndim = property(
        _refusal("a shape", "a rule holds for any shape, so use np.size(x, axis) or np.zeros_like")
    )
    reshape = ravel = flatten = __len__ = __iter__ = __getitem__ = __setitem__ = _refusal(
        "reshaping or indexing", "use np.where, with the signals row and column"
    )
    __bool__ = _refusal("a Python `if`, `and`, `or`, `max` or `min` on a value", "use np.where")
    __index__ = _refusal(
        "a traced value as a length or an index",
        "for np.eye use the signals, as in row == row.T, and for np.zeros use np.zeros_like",
    )
    __float__ = __int__ = item = _refusal(
        "conversion to a Python number (by float(), int() or the math module)",
        "use NumPy's functions",
    )
    __array__ = _refusal("conversion by np.array or np.asarray", "use the value itself")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__":
            raise TraceError(f"numpy.{ufunc.__name__}.{method} cannot be part of a rule")
        (target,) = options.pop("out", (None,))
        result = _call(ufunc, args, options)
        if target is None:
            return result
        if not isinstance(target, Symbol):
            raise TraceError("a traced value cannot be written into an array; assign it to a name")
        if not target.extent:
            return result  # As with a NumPy scalar, `x += 1` makes a new value.
        target.position, target.is_flag = result.position, result.is_flag
        target.extent = _extent([target, result])
        return target

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        return _call(function, args, options)


class Varying(NDArrayOperatorsMixin):
    """A number that becomes a term of whichever formula it meets. Arithmetic on it waits too."""

    def __init__(self, build: Callable[[Builder], Any]) -> None:
        self.build = build

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any) -> Any:
        if any(isinstance(arg, Symbol) for arg in args):
            return NotImplemented
        return Varying(lambda builder: ufunc(*_built(builder, args)))


def _built(builder: Builder, args: Sequence[Any]) -> list[Any]:
    return [arg.build(builder) if isinstance(arg, Varying) else arg for arg in args]


def position_of(builder: Builder, value: object) -> int:
    """The term for a traced value or a number."""
    if not isinstance(value, Symbol):
        return builder.constant(_number(value))
    if value.builder is not builder:
        raise TraceError("a value was kept from the tracing of another rule; make it state")
    return value.position


def inlined(formula: Formula, known: Mapping[str, Any], builder: Builder) -> list[Symbol]:
    """The outputs of a formula, as part of another that is being traced."""
    positions: list[int] = []
    for op, args, value in formula.terms:
        if op == READ and (value in formula.state or value not in (*SHAPE_SIGNALS, *UNRESERVED)):
            positions.append(position_of(builder, known[value]))
        else:
            positions.append(builder.add(op, (positions[arg] for arg in args), value))
    outputs = zip(formula.outputs, (Extent.FULL, *formula.shapes.values()), strict=True)
    return [Symbol(builder, positions[output], Extent(extent)) for output, extent in outputs]


def _extent(symbols: Sequence[Symbol]) -> Extent:
    return Extent(broadcast([int(symbol.extent) for symbol in symbols]))


def _number(value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TraceError(
            f"{checks.shown(value)} cannot be part of a rule; its constants must be single numbers"
        )
    return float(array.item())


def _call(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if function not in _HANDLERS and not isinstance(function, np.ufunc):
        raise TraceError(
            f"{function.__module__}.{function.__name__} cannot be part of a rule, which works "
            "element by element, with sums, means, norms and extremes, and with @, .T, "
            "rules.orthogonalize, rules.eigenbasis and rules.inverse_root"
        )
    if any(isinstance(arg, Varying) for arg in args):
        args = _built(next(arg.builder for arg in args if isinstance(arg, Symbol)), args)
    is_plain = not options and not any(getattr(arg, "is_flag", False) for arg in args)
    if is_plain and function in _PLAIN and not (function is np.multiply and args[0] is args[1]):
        return _term(function.__name__, *args)
    try:
        return _HANDLERS.get(function, partial(_expanded, function))(*args, **options)
    except TraceError:
        raise
    except TypeError:
        given = "".join(f", {key}=..." for key in options)
        raise TraceError(f"{function.__name__}(...{given}) cannot be part of a rule") from None


def _term(op: str, *operands: Any) -> Symbol:
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    builder = symbols[0].builder
    position = builder.add(op, [position_of(builder, operand) for operand in operands])
    return Symbol(builder, position, _extent(symbols))


def _expanded(function: Callable[..., Any], *operands: Any) -> Symbol:
    """An elementwise function, in the operations that the IR writes it with."""
    symbols = [operand for operand in operands if isinstance(operand, Symbol)]
    builder, positions = symbols[0].builder, {}

    def stand_in(operand: Any) -> Node:
        if not isinstance(operand, Symbol):
            is_flag = isinstance(operand, bool | np.bool_)
            return ir.constant(operand if is_flag else _number(operand))
        node = ir.placeholder(ir.Type((), Kind.BOOL if operand.is_flag else Kind.FLOAT))
        positions[node] = position_of(builder, operand)
        return node

    result = function(*map(stand_in, operands))
    for node in ir.walk([result]):
        args = [positions[arg] for arg in node.args]
        if node.op is Op.CONST:
            positions[node] = builder.constant(node.literal.item())
        elif node.op is Op.CAST and node.kind is Kind.BOOL:
            positions[node] = builder.add("not_equal", [*args, builder.constant(0)])
        elif node.op in (Op.CAST, Op.STOP_GRADIENT):
            positions[node] = args[0]
        elif node.op is Op.MUL and args[0] == args[1]:
            positions[node] = builder.add("square", args[:1])
        elif node.op is not Op.INPUT:
            positions[node] = builder.add(_NAMES[node.op], args)
    stays_flag = function in _OF_FLAGS and all(getattr(x, "is_flag", False) for x in operands)
    is_flag = stays_flag or result.kind is Kind.BOOL
    return Symbol(builder, positions[result], _extent(symbols), is_flag)


def _reduced_extent(x: Symbol, axis: Any, keepdims: bool) -> Extent:
    if axis is None or (isinstance(axis, tuple) and sorted(axis) in ([0, 1], [-2, -1])):
        return x.extent
    if axis not in (0, 1, -2, -1) or not keepdims:
        raise TraceError("a rule reduces a whole tensor, or with axis=0 or 1 and keepdims=True")
    return x.extent & AXES[axis]


def _reduce(op: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    extent = _reduced_extent(x, axis, keepdims)
    position = x.builder.add(op, [x.position], int(extent)) if extent else x.position
    return Symbol(x.builder, position, x.extent & ~extent, x.is_flag and op in ("max", "min"))


def _var(x: Symbol, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.square(x - _reduce("mean", x, axis, keepdims=keepdims))
    if not ddof:
        return squares.mean(axis, keepdims=keepdims)
    count = x.count(_reduced_extent(x, axis, keepdims))
    return squares.sum(axis, keepdims=keepdims) / (count - ddof)


def _norm(x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None or (ord == "fro" and not isinstance(axis, int)):
        return np.sqrt(np.square(x).sum(axis, keepdims=keepdims))
    if not isinstance(axis, int) or isinstance(ord, str) or not ord > 0:
        raise TraceError("in a rule, numpy.linalg.norm takes 'fro', or an ord above 0 and one axis")
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _first(op: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the first extreme."""
    extent, builder = _reduced_extent(x, axis, keepdims), x.builder
    if is_matrix(extent):
        raise TraceError(f"in a rule, numpy.arg{op} needs axis=0 or 1, and keepdims=True")
    if not extent:
        return _filled(x, 0)
    name, along = ("row", Extent.DOWN) if extent & ROWS else ("column", Extent.ACROSS)
    positions = Symbol(builder, builder.read(name), along)
    positions = positions if along == extent else positions.T
    is_extreme = (x == _reduce(op, x, axis, keepdims=keepdims)) | (x != x)
    return _expanded(np.where, is_extreme, positions, math.inf).min(axis, keepdims=keepdims)


def _filled(x: Symbol, fill_value: Any, dtype: Any = None) -> Any:
    extent = _extent([x, fill_value]) if isinstance(fill_value, Symbol) else x.extent
    filled = Symbol(x.builder, position_of(x.builder, fill_value), extent)
    return _astype(filled, x.dtype if dtype is None else dtype)


def _astype(x: Symbol, dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    if kind == "b":
        return x != 0
    whole: Any = x if kind == "f" or x.is_flag else np.trunc(x)
    return Symbol(x.builder, whole.position, x.extent)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _product(left: Any, right: Any) -> Any:
    if not all(isinstance(x, Symbol) and x.extent for x in (left, right)):
        raise TraceError("both sides of @ in a rule must be traced tensors; scale by * instead")
    inner = left.extent & SECOND_AXIS
    if transposed(inner) != right.extent & FIRST_AXIS:
        raise product_error(left.extent, right.extent)
    if not inner:
        return left * right
    length, builder = Extent.DOWN if inner & ROWS else Extent.ACROSS, left.builder
    position = builder.add(MATMUL, [left.position, position_of(builder, right)], int(length))
    return Symbol(builder, position, left.extent & FIRST_AXIS | right.extent & SECOND_AXIS)


def _outer(left: Any, right: Any) -> Any:
    if [getattr(x, "extent", None) for x in (left, right)] != [Extent.DOWN, Extent.ACROSS]:
        raise TraceError(
            "numpy.outer in a rule takes a column and a row, as in np.outer(pre, post); write "
            "other products with @ and .T"
        )
    return left * right


def _diagonal(x: Symbol) -> Any:
    """Whether each element of a square lies on its diagonal."""
    if x.extent not in (ROWS, COLUMNS):
        raise TraceError("numpy.trace in a rule takes a square, such as grad @ grad.T")
    name = "row" if x.extent == ROWS else "column"
    positions = Symbol(x.builder, x.builder.read(name), x.extent & Extent.FULL)
    return positions == positions.T


_HANDLERS: dict[Any, Callable[..., Any]] = {
    np.sign: partial(_term, "sign"),
    np.where: partial(_expanded, np.where),
    np.round: lambda x, decimals=0: _expanded(partial(np.round, decimals=decimals), x),
    np.clip: _clip,
    np.astype: _astype,
    np.copy: lambda x: Symbol(x.builder, x.position, x.extent, x.is_flag),
    np.size: lambda x, axis=None: x.count(_reduced_extent(x, axis, True)),
    np.zeros_like: lambda x, dtype=None: _filled(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _filled(x, 1, dtype),
    np.full_like: _filled,
    np.sum: partial(_reduce, "sum"),
    np.mean: partial(_reduce, "mean"),
    **dict.fromkeys((np.max, np.amax), partial(_reduce, "max")),
    **dict.fromkeys((np.min, np.amin), partial(_reduce, "min")),
    np.any: lambda x, *args, **options: _reduce("max", x != 0, *args, **options),
    np.all: lambda x, *args, **options: _reduce("min", x != 0, *args, **options),
    np.argmax: partial(_first, "max"),
    np.argmin: partial(_first, "min"),
    np.var: _var,
    np.std: lambda *args, **options: np.sqrt(_var(*args, **options)),
    np.linalg.norm: _norm,
    **dict.fromkeys((np.matmul, np.dot), _product),
    np.outer: _outer,
    np.transpose: lambda x: x.T,
    np.trace: lambda x: (x * _diagonal(x)).sum(),
}
