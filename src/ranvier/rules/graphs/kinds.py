"""The node kinds that compute, each with its signatures. Nothing that is not listed here can run.

A signature is written as torch writes its schemas, with ``|`` between the types that an argument
may have. ``T`` and ``K`` stand for any type, and ``N`` for the widest number among the arguments.
"""

import ast
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import torch

from ranvier.rules.graphs.types import Type, parse_type

REQUIRED = object()
CODES = ("dtype", "layout", "memory_format")
"""The arguments that are numbers for one of torch's enumerations."""

DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))),
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    11: torch.bool,
    15: torch.bfloat16,
}


class Work(Enum):
    """How the elements that a node reads or allocates are counted, before it runs."""

    NONE = auto()
    TENSORS = auto()
    BROADCAST = auto()
    SIZE = auto()
    SELECTION = auto()
    LENGTHS = auto()
    GRADIENT = auto()
    DIVISION = auto()


class Argument(NamedTuple):
    """One argument in a signature."""

    name: str
    types: tuple[Type, ...]
    default: Any
    is_keyword: bool


class Overload(NamedTuple):
    """One meaning of a kind: what it takes and gives, how it runs, and its TorchScript."""

    signature: str
    arguments: tuple[Argument, ...]
    result: Type | None
    work: Work
    run: Callable[..., Any]
    template: str


OVERLOADS: dict[str, list[Overload]] = defaultdict(list)

_SIGNATURE = re.compile(r"\((.*)\)(?: -> (.*))?")
_ARGUMENT = re.compile(r"\*|((?:[^,\[\s]|\[[^\]]*\])+) (\w+)(?:=([^,]+))?")


def _declare(
    names: str,
    signature: str,
    work: Work = Work.NONE,
    run: Callable[..., Any] | None = None,
    template: str | None = None,
) -> None:
    """Add a signature to some kinds. By default each runs as torch's operator of its name."""
    listed, result = _SIGNATURE.fullmatch(signature).groups()  # type: ignore[union-attr]
    arguments, is_keyword = [], False
    for match in _ARGUMENT.finditer(listed):
        if match[0] == "*":
            is_keyword = True
            continue
        types = tuple(parse_type(text, "TKN") for text in match[1].split("|"))
        default = REQUIRED if match[3] is None else ast.literal_eval(match[3])
        arguments.append(Argument(match[2], types, default, is_keyword))
    gives = None if result is None else parse_type(result, "TKN")
    for name in names.split():
        space, _, short = (name if "::" in name else f"aten::{name}").partition("::")
        OVERLOADS[f"{space}::{short}"].append(
            Overload(
                signature,
                tuple(arguments),
                gives,
                work,
                run or _operator(short, arguments),
                template or f"torch.ops.{space}.{short}({{arguments}})",
            )
        )


def _operator(name: str, arguments: Iterable[Argument]) -> Callable[..., Any]:
    function = getattr(torch.ops.aten, name)
    keywords = [argument.name for argument in arguments if argument.is_keyword]

    def run(*values: Any) -> Any:
        split = len(values) - len(keywords)
        return function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))

    return run


def _elementwise(names: str, signature: str, in_place: bool = True) -> None:
    _declare(names, f"{signature} -> Tensor", Work.BROADCAST)
    if in_place:
        _elementwise(" ".join(f"{name}_" for name in names.split()), signature, False)


def _on_numbers(signature: str, work: Work = Work.NONE, **functions: Callable[..., Any]) -> None:
    """As in TorchScript, whole numbers wrap around, and floats give infinity or NaN."""
    for name, function in functions.items():

        def run(*numbers: Any, function: Callable[..., Any] = function) -> Any:
            with np.errstate(all="ignore"):
                return np.asarray(function(*numbers)).item()

        _declare(name, signature, work, run)


def _new_tensor(data: Any, dtype: int | None, device: Any, requires_grad: bool) -> torch.Tensor:
    # TorchScript rounds a single float through the default dtype, whichever dtype is asked for.
    data = torch.tensor(data).item() if isinstance(data, float) else data
    kind = None if dtype is None else DTYPES[dtype]
    return torch.tensor(data, dtype=kind, device=device, requires_grad=requires_grad)


def _gradients(outputs: Any, inputs: Any, weights: Any, *flags: Any) -> list[Any]:
    retain_graph, create_graph, allow_unused = flags
    options = {"retain_graph": retain_graph, "create_graph": create_graph}
    return list(torch.autograd.grad(outputs, inputs, weights, allow_unused=allow_unused, **options))


def _appended(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _replaced(items: list[Any], position: int, item: Any) -> list[Any]:
    items[position] = item
    return items


def _pairs(items: dict[Any, Any]) -> list[Any]:
    return list(items.items())


def _formatted(template: str, *values: Any) -> str:
    first, *rest = template.split("{}")
    return first + "".join(f"{values[at]}{text}" for at, text in enumerate(rest))


def _dtype_code(tensor: torch.Tensor) -> int:
    return {dtype: code for code, dtype in DTYPES.items()}[tensor.dtype]


# Arithmetic on tensors

_PAIR = "(Tensor x, Tensor|number y)"
_elementwise("add sub", "(Tensor x, Tensor|number y, *, number alpha=1)")
_elementwise("mul div pow remainder", _PAIR)
_elementwise("neg abs sign sqrt rsqrt square reciprocal exp expm1 log log1p", "(Tensor x)")
_elementwise("tanh sigmoid sin cos floor ceil round relu", "(Tensor x)")
_elementwise("clamp", "(Tensor x, number? min=None, number? max=None)")
_elementwise("clamp", "(Tensor x, Tensor|None min=None, Tensor|None max=None)")
_elementwise("clamp_min clamp_max", _PAIR)
_elementwise("lerp", "(Tensor x, Tensor y, Tensor|number weight)")
_elementwise("addcmul addcdiv", "(Tensor x, Tensor y, Tensor z, *, number value=1)")
_elementwise("masked_fill", "(Tensor x, Tensor mask, Tensor|number value)")
_elementwise("rsub", "(Tensor x, number y, number alpha=1)", False)
_elementwise("pow", "(number x, Tensor y)", False)
_elementwise("gt lt ge le eq ne", _PAIR, False)
_elementwise("maximum minimum max min __and__ __or__", "(Tensor x, Tensor y)", False)
_elementwise("logical_and logical_or", "(Tensor x, Tensor y)", False)
_elementwise("isfinite isnan isinf logical_not bitwise_not zero_", "(Tensor x)", False)
_elementwise("where", "(Tensor condition, Tensor|number x, Tensor|number y)", False)
_elementwise("copy_", "(Tensor x, Tensor y, bool non_blocking=False)", False)
_elementwise("fill_", _PAIR, False)

# Reductions

_ALONG = "int[]? dim=None, bool keepdim=False, *, int? dtype=None"
for _names, _signature in (
    ("sum mean", "(Tensor x, *, int? dtype=None)"),
    ("sum mean", f"(Tensor x, {_ALONG})"),
    ("all any max min", "(Tensor x)"),
    ("all any", "(Tensor x, int dim, bool keepdim=False)"),
    ("dot", "(Tensor x, Tensor y)"),
    ("std var", "(Tensor x, bool unbiased=True)"),
    ("norm", "(Tensor x, number ord=2)"),
    ("norm", "(Tensor x, number? ord, int[] dim, bool keepdim=False)"),
    ("linalg_norm", f"(Tensor x, number?|str ord=None, {_ALONG})"),
    ("linalg_vector_norm", f"(Tensor x, number ord=2, {_ALONG})"),
    ("frobenius_norm", "(Tensor x, int[] dim, bool keepdim=False)"),
):
    _declare(_names, f"{_signature} -> Tensor", Work.TENSORS)

# Making, copying and reshaping tensors

_OPTIONS = "int? layout=None, Device? device=None, bool? pin_memory=None"
_FORMAT = "int? memory_format=None"
_LIKE = f"*, int? dtype=None, {_OPTIONS}, {_FORMAT}"
_CONVERSION = f"bool non_blocking=False, bool copy=False, {_FORMAT}"
for _names, _signature in (
    ("zeros_like ones_like rand_like randn_like", f"(Tensor x, {_LIKE})"),
    ("full_like", f"(Tensor x, number value, {_LIKE})"),
    ("clone", f"(Tensor x, *, {_FORMAT})"),
    ("detach", "(Tensor x)"),
    ("to", f"(Tensor x, int dtype, {_CONVERSION})"),
    ("to", f"(Tensor x, Tensor y, {_CONVERSION})"),
    ("to", f"(Tensor x, Device device, int dtype, {_CONVERSION})"),
    ("type_as reshape_as view_as", "(Tensor x, Tensor y)"),
    ("reshape view", "(Tensor x, int[] shape)"),
    ("unsqueeze squeeze", "(Tensor x, int dim)"),
    ("squeeze", "(Tensor x)"),
    ("select", "(Tensor x, int dim, int index)"),
    ("flatten", "(Tensor x, int start=0, int stop=-1)"),
    ("stack cat", "(Tensor[] tensors, int dim=0)"),
):
    _declare(_names, f"{_signature} -> Tensor", Work.TENSORS)
for _names, _signature in (
    ("zeros ones rand randn", "(int[] size, *, int? dtype=None"),
    ("full", "(int[] size, number value, *, int? dtype=None"),
    ("randint", "(int low, int high, int[] size, *, int? dtype=4"),
    ("randint", "(int high, int[] size, *, int? dtype=4"),
):
    _declare(_names, f"{_signature}, {_OPTIONS}) -> Tensor", Work.SIZE)
_declare(
    "to",
    "(Tensor x, Device? device, int? dtype=None, bool non_blocking=False, bool copy=False)"
    " -> Tensor",
    Work.TENSORS,
    lambda x, device, dtype, *flags: x.to(device or x.device, DTYPES.get(dtype, x.dtype), *flags),
)
_declare(
    "tensor",
    "(int|float|bool|int[]|float[]|bool[] data, *, int? dtype=None, Device? device=None,"
    " bool requires_grad=False) -> Tensor",
    Work.LENGTHS,
    _new_tensor,
)
_INDICES = "Tensor x, Tensor?[]|Tensor[] indices"
_declare("index", f"({_INDICES}) -> Tensor", Work.SELECTION)
_declare(
    "index_put_", f"({_INDICES}, Tensor values, bool accumulate=False) -> Tensor", Work.SELECTION
)
_declare(
    "grad",
    "(Tensor[] outputs, Tensor[] inputs, Tensor?[]? grad_outputs=None, bool? retain_graph=None,"
    " bool create_graph=False, bool allow_unused=False) -> Tensor?[]",
    Work.GRADIENT,
    _gradients,
    "torch.autograd.grad({arguments})",
)

# Facts about tensors, and conversions

_run: Callable[..., Any]
for _names, _signature, _run, _template in (
    ("size", "(Tensor x) -> int[]", lambda x: list(x.shape), "{0}.size()"),
    ("size", "(Tensor x, int dim) -> int", torch.Tensor.size, "{0}.size({1})"),
    ("len", "(Tensor x) -> int", len, "len({0})"),
    ("dim", "(Tensor x) -> int", torch.Tensor.dim, None),
    ("numel", "(Tensor x) -> int", torch.numel, None),
    ("prim::dtype", "(Tensor x) -> int", _dtype_code, "{0}.dtype"),
    ("prim::layout", "(Tensor x) -> int", lambda x: int(x.is_sparse), "{0}.layout"),
    ("prim::device", "(Tensor x) -> Device", lambda x: x.device, "{0}.device"),
    ("prim::type", "(Device x) -> str", lambda x: x.type, "{0}.type"),
    ("prim::data", "(Tensor x) -> Tensor", lambda x: x.data, "{0}.data"),
    ("prim::requires_grad", "(Tensor x) -> bool", lambda x: x.requires_grad, "{0}.requires_grad"),
    ("item ScalarImplicit", "(Tensor x) -> number", torch.Tensor.item, "{0}.item()"),
    ("Bool", "(Tensor|int|float x) -> bool", bool, "bool({0})"),
    ("Float FloatImplicit", "(Tensor x) -> float", lambda x: float(x.detach()), "float({0})"),
    ("Float", "(number|bool x) -> float", float, "float({0})"),
    ("Int IntImplicit", "(Tensor|number|bool x) -> int", int, "int({0})"),
):
    _declare(_names, _signature, Work.NONE, _run, _template)

# Plain numbers

_TWO = "(number x, number y)"
_on_numbers(f"{_TWO} -> N", add=np.add, sub=np.subtract, mul=np.multiply)
_on_numbers(f"{_TWO} -> N", **{"prim::min": min, "prim::max": max})  # type: ignore[arg-type]
_on_numbers(f"{_TWO} -> N", Work.DIVISION, remainder=np.remainder, floordiv=np.floor_divide)
_on_numbers(f"{_TWO} -> float", div=np.divide, pow=np.float_power)
_on_numbers("(number x) -> float", sqrt=np.sqrt, exp=np.exp, log=np.log, sin=np.sin, cos=np.cos)
_on_numbers("(number x) -> N", neg=np.negative, **{"prim::abs": np.abs})  # type: ignore[arg-type]
_on_numbers(
    "(int|float x) -> int", floor=lambda x: int(np.floor(x)), ceil=lambda x: int(np.ceil(x))
)
_on_numbers("(float x) -> bool", isfinite=np.isfinite, isnan=np.isnan, isinf=np.isinf)
for _name in ("gt", "lt", "ge", "le", "eq", "ne"):
    _declare(_name, f"{_TWO} -> bool", run=getattr(operator, _name))
for _name in ("eq", "ne"):
    for _of in ("bool", "str", "int[]", "Device"):
        _declare(_name, f"({_of} x, {_of} y) -> bool", Work.LENGTHS, getattr(operator, _name))
_declare("prim::min", "(int[]|float[] items) -> N", Work.LENGTHS, min)
_declare("prim::max", "(int[]|float[] items) -> N", Work.LENGTHS, max)
_declare("__not__", "(bool x) -> bool", run=operator.not_, template="not {0}")
_declare("__and__", "(bool x, bool y) -> bool", run=operator.and_, template="{0} and {1}")
_declare("__or__", "(bool x, bool y) -> bool", run=operator.or_, template="{0} or {1}")

# Lists, dicts and text

for _names, _signature, _run, _template in (
    ("__is__", "(T x, None y) -> bool", operator.is_, "{0} is None"),
    ("__isnot__", "(T x, None y) -> bool", operator.is_not, "{0} is not None"),
    ("len", "(T[]|Dict[K, T]|str items) -> int", len, "len({0})"),
    ("append", "(T[] items, T item) -> T[]", _appended, None),
    ("_set_item", "(T[] items, int key, T item) -> T[]", _replaced, None),
    ("__getitem__", "(T[] items, int key) -> T", operator.getitem, "{0}[{1}]"),
    ("__getitem__", "(Dict[K, T] items, K key) -> T", operator.getitem, "{0}[{1}]"),
    ("get", "(Dict[K, T] items, K key) -> T?", dict.get, "{0}.get({1})"),
    ("get", "(Dict[K, T] items, K key, T default) -> T", dict.get, "{0}.get({1}, {2})"),
    ("_set_item", "(Dict[K, T] items, K key, T item)", operator.setitem, "{0}[{1}] = {2}"),
    ("__contains__", "(Dict[K, T] items, K key) -> bool", operator.contains, "{1} in {0}"),
):
    _declare(_names, _signature, Work.NONE, _run, _template)
for _names, _signature, _run, _template in (
    ("__contains__", "(int[] items, int key) -> bool", operator.contains, "{1} in {0}"),
    ("__contains__", "(str[] items, str key) -> bool", operator.contains, "{1} in {0}"),
    ("list", "(T[] items) -> T[]", list, "list({0})"),
    ("keys", "(Dict[K, T] items) -> K[]", list, "list({0}.keys())"),
    ("values", "(Dict[K, T] items) -> T[]", lambda items: [*items.values()], "list({0}.values())"),
    ("items", "(Dict[K, T] items) -> Tuple[K, T][]", _pairs, "list({0}.items())"),
    ("add", "(str x, str y) -> str", operator.add, "{0} + {1}"),
):
    _declare(_names, _signature, Work.LENGTHS, _run, _template)
for _count in range(5):
    _values = "".join(f", str|number|bool|int[] value{at}" for at in range(_count))
    _declare("format", f"(str template{_values}) -> str", Work.LENGTHS, _formatted)

OVERLOADS = dict(OVERLOADS)
