"""What torch's functions do to the layers of a sketch."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ranvier import checks
from ranvier import keywords as kw
from ranvier.composition.bridge.activations import (
    FUNCTIONS,
    UnsupportedError,
    columns,
    require_last_axis,
)
from ranvier.composition.bridge.sketch import Layer, Link, Port, copy_of
from ranvier.functions.transfer import Linear
from ranvier.ir import Array, Shape

_BATCH = object()
"""Stands for the size of the batch, which a module may ask for in order to reshape."""


class Signal(NamedTuple):
    """A value that depends on the input, with the shape of one sample."""

    layer: Layer
    shape: Shape

    @property
    def width(self) -> int:
        """The units in one sample."""
        return math.prod(self.shape)


class Stored(NamedTuple):
    """A parameter, a buffer or a constant, and its numbers as they are used."""

    name: str
    tensor: Tensor
    array: Array


class Builder:
    """Collects layers. A method ``_on_x`` does what torch's function or method ``x`` does."""

    def __init__(self) -> None:
        self.name = ""
        """What the next layer is called."""
        self.layers: list[Layer] = []
        self.projections: dict[str, Tensor] = {}
        """The tensor behind each projection that has a name."""

    def call(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """The result of torch's function or method of some name."""
        function: Callable[..., Any] | None = FUNCTIONS.get(name)
        if function is None:
            return _invoke(getattr(self, f"_on_{name}", None), args, options)
        x, *rest = args or [options.pop("input", None)]
        if not all(isinstance(v, int | float | str | None) for v in (*rest, *options.values())):
            raise UnsupportedError("its settings must be plain numbers")
        made = _invoke(function, rest, options)
        return self.apply(as_vector(x) if "softmax" in name else as_signal(x), made)

    # Making layers

    def layer(self, ports: list[Port], shape: Shape) -> Signal:
        """A new layer."""
        self.layers.append(layer := Layer(self.name, ports))
        layer.is_image = len(shape) > 1 and any(sender.is_image for sender in layer.senders)
        return Signal(layer, shape)

    def relay(self, x: Signal) -> Signal:
        """A new layer with the same value."""
        return self.layer([Port(x.width, [copy_of(x.layer, x.width)])], x.shape)

    def apply(self, x: Signal, function: Any) -> Signal:
        """A function of a signal: in the same layer, unless something else reads that."""
        x = self.relay(x) if x.layer.is_sealed else x
        x.layer.functions.append(function)
        return x

    def _link(self, sender: Layer | None, stored: Stored, matrix: Array) -> Link:
        name, learns = stored.name, stored.tensor.requires_grad
        for other, tensor in self.projections.items():
            if learns and tensor is stored.tensor:
                raise UnsupportedError(
                    f"it uses the weights {other!r} a second time, but projections share no weights"
                )
        while name in self.projections:
            name += "'"
        self.projections[name] = stored.tensor
        if sender is not None:
            sender.is_sealed = True
        return Link(sender, {"matrix": matrix, "learnable": learns, "name": name})

    def _terms(self, x: Signal) -> list[Link]:
        """Links that add up to a signal: its own, if it is a plain sum that nothing else reads."""
        layer, port = x.layer, x.layer.ports[0]
        is_sum = len(layer.ports) == 1 and port.links and port.combine == kw.SUM
        return (
            port.links
            if is_sum and not (layer.functions or layer.is_sealed)
            else [copy_of(layer, x.width)]
        )

    def _combined(self, links: Sequence[Link], shape: Shape, combine: str) -> Signal:
        # One pair of ports has one projection, so a second from the same sender takes a detour.
        distinct: list[Link] = []
        name = self.name
        for link in links:
            if link.sender is not None and any(link.sender is seen.sender for seen in distinct):
                self.name = f"{name} term"
                link = copy_of(
                    self.layer([Port(math.prod(shape), [link])], shape).layer, math.prod(shape)
                )
            distinct.append(link)
        self.name = name
        return self.layer([Port(math.prod(shape), distinct, combine)], shape)

    # Torch's functions

    def _on_linear(self, input: Any, weight: Any, bias: Any = None) -> Signal:
        y = self._on_matmul(input, self._on_t(weight))
        if bias is not None:
            y.layer.ports[0].links.append(self._bias(bias, y))
        return y

    def _on_matmul(self, input: Any, other: Any) -> Signal:
        x = as_vector(input)
        if not isinstance(other, Stored) or other.array.ndim != 2:
            raise UnsupportedError("its weights must be a matrix that the module stores")
        rows, width = other.array.shape
        if rows != x.width:
            raise UnsupportedError(f"it takes {rows} units, but example_input gives it {x.width}")
        return self.layer([Port(width, [self._link(x.layer, other, other.array)])], (width,))

    def _bias(self, bias: Any, x: Signal) -> Link:
        if not isinstance(bias, Stored) or bias.array.size != x.width:
            raise UnsupportedError(f"a bias must be {x.width} numbers that the module stores")
        return self._link(None, bias, _per_unit(bias.array, x).reshape(1, -1))

    def _on_add(self, input: Any, other: Any) -> Signal:
        x, other = _signal_first(input, other)
        if isinstance(other, Signal):
            links = [*self._terms(x), *self._terms(_alike(other, x))]
        elif isinstance(other, Stored) and other.tensor.requires_grad:
            links = [*self._terms(x), self._bias(other, x)]
        else:
            return self.apply(x, Linear(intercept=_fixed(other, x)))
        return self._combined(links, x.shape, kw.SUM)

    def _on_sub(self, input: Any, other: Any) -> Signal:
        if isinstance(other, Signal):
            return self._on_add(input, self._on_mul(other, -1.0))
        return self.apply(as_signal(input), Linear(intercept=-_fixed(other, input)))

    def _on_mul(self, input: Any, other: Any) -> Signal:
        x, other = _signal_first(input, other)
        if not isinstance(other, Signal):
            return self.apply(x, Linear(slope=_fixed(other, x)))
        links = [copy_of(x.layer, x.width), copy_of(_alike(other, x).layer, x.width)]
        return self._combined(links, x.shape, kw.PRODUCT)

    def _on_div(self, input: Any, other: Any) -> Signal:
        if isinstance(other, Signal):
            return self._on_mul(input, self.apply(other, FUNCTIONS["pow"](-1.0)))
        with np.errstate(divide="ignore"):
            return self.apply(as_signal(input), Linear(slope=1 / _fixed(other, input)))

    def _on_cat(self, tensors: Sequence[Any], dim: int = 0) -> Signal:
        require_last_axis(dim)
        # The channels of images lie end to end, as the units of vectors do.
        cells = as_signal(tensors[0]).shape[1:] if dim == 1 else ()
        if any(as_signal(x).shape[1:] != cells for x in tensors):
            raise UnsupportedError("it must join vectors, or the channels of images of one size")
        ports = [Port(x.width, [copy_of(x.layer, x.width)]) for x in tensors]
        return self.layer(ports, (sum(x.shape[0] for x in tensors), *cells))

    def _on_getitem(self, input: Any, key: Any) -> Any:
        if not isinstance(input, Signal | Stored):
            return input[key]
        x, every = as_vector(input), slice(None)
        match key:
            case (rows, slice() as part) if rows in (every, ...) and range(x.width)[part]:
                y = self.apply(x, functools.partial(columns, part=part))
                return y._replace(shape=(len(range(x.width)[part]),))
        raise UnsupportedError("the only indexing that is supported is x[:, start:stop]")

    def _on_chunk(self, input: Any, chunks: int, dim: int = 0) -> tuple[Signal, ...]:
        return self._on_split(input, -(-as_vector(input).width // chunks), dim)

    def _on_split(
        self, input: Any, split_size_or_sections: Any, dim: int = 0
    ) -> tuple[Signal, ...]:
        require_last_axis(dim)
        x, sizes = as_vector(input), split_size_or_sections
        x.layer.is_sealed = True
        starts = (
            range(0, x.width, sizes)
            if isinstance(sizes, int)
            else np.cumsum([0, *sizes[:-1]]).tolist()
        )
        parts = map(slice, starts, [*starts[1:], x.width])
        return tuple(self._on_getitem(x, (..., part)) for part in parts)

    def _on_flatten(self, input: Any, start_dim: int = 0, end_dim: int = -1) -> Signal:
        x = as_signal(input)
        if start_dim != 1 or end_dim not in (-1, len(x.shape)):
            raise UnsupportedError("it must flatten each sample whole, from start_dim=1")
        return x._replace(shape=(x.width,))

    def _on_reshape(self, input: Any, *shape: Any) -> Signal:
        x, wanted = as_signal(input), tuple(shape[0]) if len(shape) == 1 else shape
        batch, *sample = wanted
        if batch not in (_BATCH, -1) or _BATCH in sample or (batch == -1 and -1 in sample):
            raise UnsupportedError("its shape must start with the batch, and keep samples whole")
        return x._replace(shape=_filled(sample, x.width))

    def _on_unflatten(self, input: Any, dim: int, sizes: Sequence[int]) -> Signal:
        x = as_signal(input)
        if not 0 < abs(dim) <= len(x.shape):
            raise UnsupportedError(f"it must split an axis of a sample, which dim={dim} is not")
        axis = dim - 1 if dim > 0 else len(x.shape) + dim
        sizes = _filled(sizes, x.shape[axis])
        return x._replace(shape=(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))

    def _on_unsqueeze(self, input: Any, dim: int) -> Signal:
        if dim != 1:
            raise UnsupportedError("the only axis that it may add is that of the channels, dim=1")
        return as_signal(input)._replace(shape=(1, *input.shape))

    def _on_contiguous(self, input: Any) -> Signal:
        return as_signal(input)

    def _on_size(self, input: Any, dim: int | None = None) -> Any:
        shape = (_BATCH, *as_signal(input).shape)
        return shape if dim is None else shape[dim]

    def _on_t(self, input: Any) -> Stored:
        if not isinstance(input, Stored):
            raise UnsupportedError("its weights must be a matrix that the module stores")
        return input._replace(array=input.array.T)

    def _on_getattr(self, input: Any, name: str) -> Any:
        method = {"shape": self._on_size, "T": self._on_t}.get(name)
        return _invoke(method, [input], {})


def _invoke(
    function: Callable[..., Any] | None, args: Sequence[Any], options: dict[str, Any]
) -> Any:
    if function is None:
        raise UnsupportedError(
            "a composition has nothing like it. It can take linear layers, convolutions, pooling "
            "and normalization; sums, products and joins of their outputs; "
            f"and the functions {', '.join(sorted(FUNCTIONS))}"
        )
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError as error:
        raise UnsupportedError(f"it is not supported with these arguments ({error})") from None
    return function(*args, **options)


def as_signal(x: Any) -> Signal:
    """A value that must depend on the input."""
    if not isinstance(x, Signal):
        raise UnsupportedError("it must be a tensor that is computed from the input")
    return x


def _filled(sizes: Sequence[int], width: int) -> Shape:
    """A shape of so many units, of which one size may be left open as -1."""
    try:
        return np.broadcast_to(0, width).reshape(sizes).shape
    except (TypeError, ValueError):
        raise UnsupportedError(f"{width} units cannot take the shape {tuple(sizes)}") from None


def _signal_first(left: Any, right: Any) -> tuple[Signal, Any]:
    return (left, right) if isinstance(left, Signal) else (as_signal(right), left)


def as_vector(x: Any) -> Signal:
    """A signal whose samples must be vectors."""
    if len(as_signal(x).shape) != 1:
        raise UnsupportedError(f"it gets samples of shape {x.shape}; flatten them to vectors first")
    return as_signal(x)


def _alike(x: Signal, other: Signal) -> Signal:
    if x.shape != other.shape:
        raise UnsupportedError(f"its operands must have one shape, not {other.shape} and {x.shape}")
    return x


def _per_unit(array: Array, x: Signal) -> Array:
    try:
        return np.broadcast_to(array, (1, *x.shape)).ravel()
    except ValueError:
        raise UnsupportedError(f"{array.shape} does not fit samples of shape {x.shape}") from None


def _fixed(value: Any, x: Signal) -> Array:
    """A number, or one for each unit, that does not learn."""
    if not isinstance(value, Stored):
        return np.asarray(checks.number("its other operand", value))
    if value.tensor.requires_grad:
        raise UnsupportedError(f"{value.name!r} learns, but it is neither a matrix nor a bias")
    return value.array.reshape(()) if value.array.size == 1 else _per_unit(value.array, x)
