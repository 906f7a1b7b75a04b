"""The values that a graph works with while it is lifted, and what its tensor operators do to them.

A number that is known stays a Python number, also within a tensor of one element.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranvier.rules.graphs.graph import Data, Node
from ranvier.updates.operations import CONSTANT, READ, Extent
from ranvier.updates.tracing import Symbol

FLAT, MATRIX, VECTOR = LAYOUTS = (-1, -2, -3)
"""The selections that no mask made: all elements as a vector, all as rows and columns where the
parameter has more axes, and one value for each row or for each column as a vector."""

_BOOL, _FLOATS = 11, (5, 6, 7, 15)


class UnliftableError(Exception):
    """What a node does is nothing that a rule can do."""


@dataclass(frozen=True, eq=False)
class Traced:
    """A term of the rule. ``owner`` is the parameter that it depends on, if any.

    ``selection`` is the term of the mask that picked its elements, or one of ``LAYOUTS``.
    """

    symbol: Symbol
    owner: int | None = None
    selection: int | None = None


@dataclass(frozen=True)
class Opaque:
    """A value that no rule can compute. It does harm only if the update needs it."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node} {self.reason}"


@dataclass(eq=False)
class Cell:
    """A tensor, whose value can change in place unless other cells may share its memory."""

    value: Any
    is_shared: bool = False


@dataclass(frozen=True)
class ShapeOf:
    """The shape of a parameter."""

    like: Traced


@dataclass(frozen=True)
class Rank:
    """The number of a parameter's axes, which may be compared with small constants."""

    axes: int


class Position(int):
    """A place in the list of parameters, or a count that may follow from its length."""


def extent_of(value: object) -> Extent:
    """The axes of a parameter along which a value has its elements."""
    return value.symbol.extent if isinstance(value, Traced) else Extent.SCALAR


def is_full(value: object) -> bool:
    """Whether a value has an element for each of a parameter's."""
    return extent_of(value) == Extent.FULL


def is_flag(value: object) -> bool:
    """Whether a value is true or false."""
    return value.symbol.is_flag if isinstance(value, Traced) else isinstance(value, bool)


def is_number(value: object) -> bool:
    """Whether a value is a number, known or not."""
    return isinstance(value, Traced | Opaque | int | float) and not isinstance(value, Position)


def same(left: object, right: object) -> bool:
    """Whether two values are known to be equal."""
    if isinstance(left, Traced) and isinstance(right, Traced):
        keys = [(x.symbol.position, x.symbol.extent, x.owner, x.selection) for x in (left, right)]
        return keys[0] == keys[1]
    return left is right or left == right


def combine(function: Callable[..., Any], *operands: Any) -> Any:
    """A NumPy function of some values, element by element."""
    for operand in operands:
        if isinstance(operand, Opaque):
            return operand
    if any(isinstance(operand, Position) for operand in operands):
        raise UnliftableError("computes with the number or the order of the parameters")
    if any(isinstance(operand, Rank) for operand in operands):
        raise UnliftableError("does more with the number of axes than compare it with 0 to 5")
    traced = [operand for operand in operands if isinstance(operand, Traced)]
    owners = {operand.owner for operand in traced} - {None}
    selections = {operand.selection for operand in traced if extent_of(operand)}
    if len(owners) > 1:
        raise UnliftableError("combines several parameters, while a rule sees one at a time")
    if len(selections) > 1:
        raise UnliftableError("combines different selections of elements")
    with np.errstate(all="ignore"):
        result = function(*(x.symbol if isinstance(x, Traced) else x for x in operands))
    if not isinstance(result, Symbol):
        return np.asarray(result).item()
    selection = next(iter(selections), None) if result.extent else None
    if selection == VECTOR and result.extent == Extent.FULL:
        raise UnliftableError("pairs the rows of a parameter with its columns")
    return Traced(result, next(iter(owners), None), selection)


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    """One of two values."""
    return then if same(then, otherwise) else combine(np.where, condition, then, otherwise)


def filled(like: Any, value: Any) -> Any:
    """One value in the shape of another."""
    if isinstance(like, Opaque):
        return like
    if not extent_of(like):
        return value
    return combine(
        lambda x, y: np.full_like(x, y, dtype=bool if is_flag(value) else float), like, value
    )


def add(x: Any, y: Any) -> Any:
    """A sum. Zero is left out, and whole numbers that are added to ``step`` are gathered."""
    for zero, other in ((x, y), (y, x)):
        is_real = isinstance(other, Symbol) and not other.is_flag
        if is_real and _is_zero(zero) and getattr(zero, "extent", Extent.SCALAR) in other.extent:
            return other
    if isinstance(x, Symbol) and not x.extent and not isinstance(y, Symbol) and y % 1 == 0:
        terms = x.builder.terms
        op, args, _ = terms[x.position]
        if op == "add" and terms[args[0]] == (READ, (), "step") and terms[args[1]].op == CONSTANT:
            x, y = Symbol(x.builder, args[0], x.extent), y + terms[args[1]].value
        if y == 0:
            return x
    return np.add(x, y)


def _is_zero(x: Any) -> bool:
    is_traced = isinstance(x, Symbol)
    return bool(x.builder.terms[x.position] == (CONSTANT, (), 0) if is_traced else x == 0)


def _scaled(x: Any, factor: Any) -> Any:
    return x if not isinstance(factor, Symbol) and factor == 1 else factor * x


def _clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _truth(x: Any) -> Any:
    return x if isinstance(x, Symbol) and x.is_flag else x != 0


def _real(x: Any) -> Any:
    return x.astype(float) if isinstance(x, Symbol) else float(x)


def _bitwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_flags(*operands: Any) -> Any:
        if not all(x.is_flag if isinstance(x, Symbol) else isinstance(x, bool) for x in operands):
            raise UnliftableError("works on the bits of whole numbers")
        return function(*operands)

    return on_flags


_AS_IN_NUMPY = (
    "abs sign sqrt square exp expm1 log log1p tanh sin cos floor ceil remainder maximum minimum "
    "where isfinite isnan isinf logical_and logical_or logical_not"
)
_RENAMED = {
    np.greater: "gt",
    np.less: "lt",
    np.greater_equal: "ge",
    np.less_equal: "le",
    np.equal: "eq",
    np.not_equal: "ne",
    np.negative: "neg",
    np.rint: "round",
    np.multiply: "mul",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.float_power: "pow",
    np.maximum: "max clamp_min",
    np.minimum: "min clamp_max",
    np.trunc: "Int IntImplicit",
    np.logical_not: "__not__",
}

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{name: function for function, names in _RENAMED.items() for name in names.split()},
    "clamp": _clamp,
    "Bool": _truth,
    "Float": _real,
    "FloatImplicit": _real,
    "__and__": _bitwise(np.logical_and),
    "__or__": _bitwise(np.logical_or),
    "bitwise_not": _bitwise(np.logical_not),
    "add": lambda x, y, alpha=1: add(x, _scaled(y, alpha)),
    "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha: y - _scaled(x, alpha),
    "reciprocal": lambda x: np.divide(1.0, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0.0),
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "addcmul": lambda x, y, z, value: x + _scaled(y * z, value),
    "addcdiv": lambda x, y, z, value: x + _scaled(np.divide(y, z), value),
    "masked_fill": lambda x, mask, value: np.where(mask, value, x),
}
"""By the name of a kind, the NumPy function of all its arguments."""


def _norm(x: Any, order: float) -> Any:
    if order == 2:
        return np.sqrt(np.sum(np.square(x)))
    return np.max(abs(x)) if order == math.inf else np.sum(abs(x) ** order) ** (1 / order)


def _reduced(name: str, named: Data) -> Any:
    x, order = named["x"], named.get("ord")
    if named.get("dim") not in (None, []) or (name == "linalg_norm" and order is not None):
        raise UnliftableError("reduces along axes that are not the rows or columns of a matrix")
    if isinstance(x, Traced) and x.selection not in (None, *LAYOUTS):
        raise UnliftableError("reduces a selection of elements")
    if name.endswith("norm"):
        order = 2 if order is None else order
        if not isinstance(order, int | float) or not order > 0:
            raise UnliftableError("takes a norm whose order is not a constant above 0")
        return combine(_norm, x, order)
    if name in ("std", "var"):
        if not is_full(x) or not isinstance(named["unbiased"], bool):
            raise UnliftableError("takes the spread of one number")
        return combine(functools.partial(getattr(np, name), ddof=int(named["unbiased"])), x)
    return combine(np.size if name == "numel" else getattr(np, name), x)


def _converted(value: Any, dtype: Any) -> Any:
    is_of_parameter = isinstance(dtype, Opaque) and dtype.node.kind == "prim::dtype"
    if dtype is None:
        return value
    if is_of_parameter or dtype in _FLOATS:
        return combine(_real, value)
    if not isinstance(dtype, int):
        raise UnliftableError("has a dtype that is not a constant")
    return combine(_truth if dtype == _BOOL else np.trunc, value)


def _mask(indices: list[Any]) -> Traced:
    mask = indices[0].value if len(indices) == 1 and indices[0] is not None else None
    if not isinstance(mask, Traced) or not (is_full(mask) and is_flag(mask)) or mask.selection:
        raise UnliftableError("indexes by something other than a mask of the parameter's shape")
    return mask


def _selected(x: Any, mask: Traced) -> Any:
    picked = combine(lambda value, _: value, x, mask)
    if not is_full(picked):
        raise UnliftableError("indexes something that is not shaped like the parameter")
    return replace(picked, selection=mask.symbol.position)


def _reshaped(name: str, x: Any, named: Data) -> Any:
    target: Any = named.get("y", named.get("shape"))
    target = target.like if isinstance(target, ShapeOf) else target
    if isinstance(x, Opaque) or not (extent_of(x) or extent_of(target)):
        return x
    if is_full(x) and x.selection in (None, *LAYOUTS):
        if is_full(target) and target.owner == x.owner:
            return replace(x, selection=target.selection)
        if target == [-1] or (name == "flatten" and (named["start"], named["stop"]) == (0, -1)):
            return replace(x, selection=FLAT)
    raise UnliftableError("reshapes, while a rule holds for any shape")


VIEWS = ("reshape", "view", "reshape_as", "view_as", "flatten", "squeeze", "unsqueeze", "select")
_REDUCTIONS = ("sum", "mean", "all", "any", "max", "min", "std", "var", "numel")
_FILLS = {"zeros": 0.0, "zero": 0.0, "ones": 1.0, "full": None, "fill": None, "copy": None}


def evaluate(name: str, named: Data) -> Any:
    """The value that an operator gives, from its arguments by name. Cells come as their values."""
    x: Any = named.get("x")
    dtype = named.get("dtype")
    if name.endswith("norm") or (name in _REDUCTIONS and "y" not in named):
        return _converted(_reduced(name, named), dtype)
    if name in ELEMENTWISE:
        return combine(ELEMENTWISE[name], *named.values())
    if name == "dot":
        return _reduced("sum", {"x": combine(np.multiply, x, named["y"])})
    if name in VIEWS:
        return _reshaped(name, x, named)
    if (fill := name.removesuffix("_like")) in _FILLS:
        size, value = named.get("size"), named.get("value", named.get("y", _FILLS[fill]))
        if isinstance(size, ShapeOf):
            x = size.like
        elif size is not None and not (isinstance(size, list) and all(same(n, 1) for n in size)):
            raise UnliftableError("makes a tensor that is not shaped like the parameter")
        return filled(x, _converted(value, _BOOL if dtype is None and is_flag(x) else dtype))
    match name:
        case "clone" | "item" | "ScalarImplicit":
            return x
        case "to" | "type_as":
            return _converted(x, (_BOOL if is_flag(named["y"]) else 7) if "y" in named else dtype)
        case "tensor":
            data = named["data"]
            if isinstance(data, list) and len(data) != 1:
                raise UnliftableError("makes a tensor that is not shaped like the parameter")
            # As TorchScript does, a single float is rounded to float32.
            data = combine(np.float32, data) if isinstance(data, float) else data
            return _converted(data[0] if isinstance(data, list) else data, dtype)
        case "dtype" if is_flag(x):
            return _BOOL
        case "size" if "dim" not in named and is_full(x) and x.selection is None:
            return ShapeOf(x)
        case "index":
            return _selected(x, _mask(named["indices"]))
        case "index_put" if named["accumulate"] is False:
            mask, values = _mask(named["indices"]), named["values"]
            if extent_of(values) and values.selection != mask.symbol.position:
                raise UnliftableError("writes elements that another mask selected")
            values = replace(values, selection=None) if is_full(values) else values
            return combine(np.where, mask, values, x)
        case "size" | "dim" | "len" | "dtype":
            raise UnliftableError("asks for a shape or a dtype, while a rule holds for any")
        case "stack" | "cat":
            raise UnliftableError("joins tensors, while a rule sees one parameter at a time")
    if name.startswith("rand"):
        raise UnliftableError("draws random numbers")
    raise UnliftableError("has no counterpart in a rule")
