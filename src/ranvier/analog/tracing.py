"""Carry a layer that is written in torch into the IR, with the gradient that autograd gives it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ranvier import ir
from ranvier.errors import SettingError, TraceError
from ranvier.functions.base import Function
from ranvier.functions.custom import UserDefinedFunction, as_function
from ranvier.functions.effects.normalization import COLUMNS, ROWS, LPNorm
from ranvier.functions.traced import Traced
from ranvier.functions.transfer import ELU, GELU, SoftMax
from ranvier.ir import Kind, Node, Op


def function_of(node: Any) -> Function:
    """A layer, a module or a function of a tensor, as a function for a composition."""
    if hasattr(node, "as_function"):
        return as_function(type(node).__name__, node)
    return as_traced_function(getattr(node, "__name__", type(node).__name__), node, node)


def as_traced_function(label: str, forward: Callable[[Tensor], Any], owner: object) -> Function:
    """A function of one tensor. It is traced when it is lowered, with the owner as it is then."""
    stored = [*owner.parameters(), *owner.buffers()] if isinstance(owner, nn.Module) else []
    if any(tensor.requires_grad for tensor in stored):
        raise SettingError(
            f"{label} has trainable parameters, which would not learn inside a function; freeze "
            "them, or make the weights a MappingProjection (as from_torch does for Linear)"
        )
    like = next((tensor for tensor in stored if tensor.is_floating_point()), None)

    def pull(gradient: Tensor, x: Tensor) -> Tensor:
        with torch.enable_grad():
            y = forward(x.requires_grad_())
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y, x, gradient, allow_unused=True, materialize_grads=True)[0]

    return UserDefinedFunction(on_nodes(label, forward, like), backward=on_nodes(label, pull, like))


def transpose(function: Function) -> None:
    """Make a transformation of torch's (out, in) weights fit a projection's (in, out) matrix."""
    for part in function.parts():
        if isinstance(part, LPNorm) and part.over == ROWS:
            part.over = COLUMNS
        elif isinstance(part, UserDefinedFunction):
            # A transformation's own gradient is never used.
            part.forward, part.backward = _transposed(part.forward), None


def _transposed(traced: Traced) -> Traced:
    return Traced(lambda x: traced.function(x.T).T, traced.name)  # type: ignore[misc]


def on_nodes(
    label: str, function: Callable[..., Any], like: Tensor | None = None
) -> Callable[..., Node]:
    """A function of tensors, as one of nodes."""

    def traced(*args: Node) -> Node:
        examples = [torch.zeros(arg.shape, dtype=torch.float64) for arg in args]
        examples = examples if like is None else [example.to(like) for example in examples]
        return _translated(_recorded(function, examples), args)

    traced.__name__ = label
    return traced


@functools.cache
def _decompositions() -> Any:
    return torch.export.default_decompositions().materialize()


def _recorded(function: Callable[..., Any], examples: list[Tensor]) -> torch.fx.GraphModule:
    """The function as torch's core operators, of which none works in place."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # Two passes, because functionalize cannot see through an autograd.Function.
    with torch.random.fork_rng(devices=[]):
        recording = make_fx(lambda *xs: function(*xs))(*examples)
        pure = torch.func.functionalize(recording, remove="mutations")
        return make_fx(pure, _decompositions())(*[example.detach() for example in examples])


def _translated(recording: torch.fx.GraphModule, args: Sequence[Node]) -> Node:
    recording.graph.eliminate_dead_code()
    values: dict[torch.fx.Node, Any] = {}
    inputs = iter(args)
    *steps, last = recording.graph.nodes
    for step in steps:
        if step.op == "placeholder":
            values[step] = next(inputs)
        elif step.op == "get_attr":
            values[step] = ir.constant(getattr(recording, str(step.target)).numpy(force=True))
        else:
            operands, options = torch.fx.map_arg((step.args, step.kwargs), values.__getitem__)
            values[step] = _operation(step, operands, options)
    if not isinstance(last.args[0], torch.fx.Node):
        raise TraceError("it must return one tensor")
    return ir.as_node(values[last.args[0]])


def _operation(step: torch.fx.Node, operands: Any, options: Any) -> Node:
    name, example = step.target.__name__.partition(".")[0], step.meta.get("val")  # type: ignore[union-attr]
    if not isinstance(example, Tensor) or not (name in _OPERATIONS or name in _SHAPED):
        raise TraceError(
            f"torch's {name} has no equal inside a composition; use other operations, and for "
            "noise list a built-in layer beside this one"
        )
    shape = tuple(example.shape)
    if name in _SHAPED:
        result = _SHAPED[name](shape, *operands)
    else:
        result = _OPERATIONS[name](*operands, **options)
    is_flag, is_float = example.dtype is torch.bool, example.is_floating_point()
    kind = Kind.BOOL if is_flag else Kind.FLOAT if is_float else Kind.INT
    return ir.cast(result, kind).reshape(shape)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False, dtype=None: function(x, tuple(dim) if dim else None)


def _divide(x: Node, y: Any, rounding_mode: str | None = None) -> Any:
    return {None: np.positive, "floor": np.floor, "trunc": np.trunc}[rounding_mode](x / y)


def _gelu(x: Node, approximate: str = "none") -> Node:
    if approximate != "none":
        raise TraceError("only the exact form of gelu has an equal inside a composition")
    return GELU().formula(x)


def _softmax(x: Node, dim: int, *_: object) -> Any:
    last: Any = np.swapaxes(x, dim, -1)
    return np.swapaxes(SoftMax().formula(last, 1.0), dim, -1)


def _slice(x: Node, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Node:
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))]


_NAMED_AS_IN_NUMPY = (
    "abs", "ceil", "cos", "cosh", "exp", "exp2", "expm1", "floor", "isinf", "isnan", "log", "log10",
    "log1p", "log2", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum",
    "minimum", "remainder", "round", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "where",
    "atan", "atanh", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "pow",
)  # fmt: skip
_NAMED_AS_IN_PYTHON = ("eq", "ge", "gt", "le", "lt", "mul", "ne", "neg")

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NAMED_AS_IN_NUMPY},
    **{name: getattr(operator, name) for name in _NAMED_AS_IN_PYTHON},
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "div": _divide,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / ir.sqrt(x),
    "erf": functools.partial(ir.apply, Op.ERF),
    "sigmoid": functools.partial(ir.apply, Op.LOGISTIC),
    "relu": lambda x: ir.clip(x, 0.0, None),
    "leaky_relu": lambda x, slope=0.01: ir.where(x > 0, x, x * slope),
    "elu": lambda x, alpha=1, scale=1, rate=1: (
        ELU().formula(ir.where(x > 0, x, x * rate), alpha) * scale
    ),
    "gelu": _gelu,
    "_softmax": _softmax,
    "clamp": lambda x, min=None, max=None: ir.clip(x, min, max),
    "hardtanh": lambda x, low=-1, high=1: ir.clip(x, low, high),
    "sum": _reduction(np.sum),
    "mean": _reduction(np.mean),
    "amax": _reduction(np.max),
    "amin": _reduction(np.min),
    "max": lambda x: x.max(),
    "min": lambda x: x.min(),
    "linalg_vector_norm": lambda x, order=2, dim=None, keepdim=False: (
        _reduction(np.sum)(abs(x) ** order, dim) ** (1 / order)
    ),
    "mm": operator.matmul,
    "addmm": lambda bias, x, y, beta=1, alpha=1: bias * beta + (x @ y) * alpha,
    "permute": lambda x, order: x.transpose(order),
    "flip": lambda x, dims: np.flip(x, tuple(dims)),
    "cat": ir.concatenate,
    "slice": _slice,
    "select": lambda x, dim, index: np.take(x, index, dim),
}

_RESHAPES = (
    "_to_copy", "_unsafe_view", "alias", "clone", "detach", "lift_fresh_copy", "squeeze",
    "unsqueeze", "view",
)  # fmt: skip

# These need only the shape of the result, and their first operands.
_SHAPED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_RESHAPES, lambda shape, x, *_: x),
    **dict.fromkeys(("full", "full_like"), lambda shape, _, value: ir.full(ir.Type(shape), value)),
    "scalar_tensor": lambda shape, value: value,
    "expand": lambda shape, x, *_: np.broadcast_to(x, shape),
    "copy": lambda shape, _, x, *rest: np.broadcast_to(x, shape),
}
