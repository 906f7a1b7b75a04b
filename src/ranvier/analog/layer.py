"""The layer: a module that remembers its last call, and may have a backward pass of its own."""

import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.analog import tracing
from ranvier.analog.backward import BackwardFunction, BackwardModule, collecting
from ranvier.analog.pseudo import PseudoParameter, pinned
from ranvier.analog.rerouting import rerouted, uncompiled
from ranvier.analog.signals import surrounded
from ranvier.analog.values import ArgsKwargs, as_gradients, is_signal, leaves, signals, with_signals
from ranvier.errors import GradientError, SettingError
from ranvier.functions.base import Function


class Call(NamedTuple):
    """What went into a layer, and what came out."""

    inputs: ArgsKwargs
    outputs: Any


class Layer(nn.Module):
    """The base of analog layers: a torch module that may have a backward pass of its own.

    A ``Model`` always uses the backward function of its layers. Anywhere else, autograd uses it if
    ``use_autograd_graph`` is on, and otherwise differentiates ``forward``.

    Args:
        *args: Passed on to any further base, such as ``nn.Linear``.
        **kwargs: Passed on likewise.
    """

    call_super_init = True
    """torch then also initialises the bases that come after ``nn.Module``."""
    always_uses_backward: ClassVar[bool] = False
    not_layers: ClassVar[tuple[str, ...]] = ()
    """The names of children that are no part of the computation."""

    use_autograd_graph: bool = False
    place: str | None = None
    """Its name in the model that was last compiled with it, for messages."""

    _backward: BackwardModule | None = None
    _call: Call | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A base that needs arguments is left for the subclass to initialise.
        if "call_super_init" not in vars(cls) and _needs_arguments(super(nn.Module, cls).__init__):
            cls.call_super_init = False

    def __setattr__(self, name: str, value: Any) -> None:
        # torch would take a module for a child, and never reach a property's setter.
        if name == "backward_function":
            self.set_backward_function(value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_call": None}  # type: ignore[no-untyped-call]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The layer's result."""
        uses_backward = self.use_autograd_graph or self.always_uses_backward
        return self.run(ArgsKwargs(args, kwargs), uses_backward=uses_backward)

    @property
    def label(self) -> str:
        """What messages call it."""
        return type(self).__name__ + (f" {self.place!r}" if self.place else "")

    @property
    def inputs(self) -> Any:
        """The arguments of its last call in training: one value, a list, or an ``ArgsKwargs``."""
        return None if self._call is None else self._call.inputs.plain()

    @property
    def outputs(self) -> Any:
        """The result of its last call in training."""
        return None if self._call is None else self._call.outputs

    @property
    def backward_function(self) -> BackwardModule | None:
        """Its backward pass, or None if that is left to autograd."""
        if self._backward is None and isinstance(self, BackwardModule):
            return self
        return self._backward

    def set_backward_function(self, backward: Any) -> Self:
        """Give the layer a backward pass of its own.

        Args:
            backward: A ``BackwardModule`` class or instance, or a function from the gradients of
                the outputs to those of the inputs.
        """
        if isinstance(backward, type) and issubclass(backward, BackwardModule):
            backward = backward(self)
        elif callable(backward) and not isinstance(backward, type | BackwardModule):
            backward = BackwardFunction(backward)
        if not isinstance(backward, BackwardModule):
            wanted = "a BackwardModule class or instance, or a function of the gradients"
            raise checks.refuse(f"the backward function of {self.label}", wanted, backward)
        vars(self)["_backward"] = None if backward is self else backward.set_layer(self)
        return self

    def overrides_autograd(self) -> bool:
        """Whether its backward pass may differ from what autograd makes of ``forward``."""
        return self.backward_function is not None

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The forward pass, which a subclass or the backward module must define.

        ``args`` and ``kwargs`` are the inputs. Most layers take one tensor, ``x`` or ``input``.
        """
        if not self._has_other_forward():
            raise SettingError(
                f"{self.label} must define forward, or have a BackwardModule that does"
            )
        return self._backward.forward(*args, **kwargs)  # type: ignore[union-attr]

    def train(self, mode: bool = True) -> Self:
        """Enter training, or with a ``mode`` of False leave it and forget the last call."""
        if not mode:
            self._call = None
        return super().train(mode)

    def named_registered_children(
        self, memo: Container[nn.Module] | None = None
    ) -> Iterator[tuple[str, nn.Module]]:
        """The children that compute, with their names. Those in ``memo`` are left out."""
        for name, child in self.named_children():
            computes = name not in self.not_layers and not isinstance(child, PseudoParameter)
            if computes and child not in (memo or ()):
                yield name, child

    def registered_children(self) -> Iterator[nn.Module]:
        """The children that compute."""
        return (child for _, child in self.named_registered_children())

    def as_function(self) -> Function:
        """Both of its passes, traced, for a mechanism or a projection."""
        return tracing.as_traced_function(self.label, self._quietly, self)

    def run(self, inputs: ArgsKwargs, *, uses_backward: bool) -> Any:
        """Call the layer on ``inputs``. With ``uses_backward``, autograd uses its backward pass."""
        if not (uses_backward and self.overrides_autograd() and torch.is_grad_enabled()):
            outputs = self._plainly(inputs)
        elif any(parameter.requires_grad for parameter in self.parameters()):
            outputs = uncompiled(self._with_weights)(inputs)
        else:
            outputs = self._without_weights(inputs)
        if self.training:
            # Assigning through torch's checks would take longer than a small effect does.
            object.__setattr__(self, "_call", Call(inputs, outputs))
        return outputs

    def backward_through(self, call: Call, gradients: Sequence[Any]) -> list[Tensor | None]:
        """The gradient of each float input of a ``call``, from the ``gradients`` of its outputs."""
        assert self.backward_function is not None
        latest = self._call
        # With torch 2.6, torch.compile takes `is` between two tuples for `==`.
        if latest is not None and call.inputs is latest.inputs and call.outputs is latest.outputs:
            results = self.backward_function.backward(*gradients)
        else:
            self._call = call
            try:
                results = self.backward_function.backward(*gradients)
            finally:
                self._call = latest
        return _fitted(f"the backward function of {self.label}", results, call.inputs)

    def _plainly(self, inputs: ArgsKwargs) -> Any:
        if not self._has_other_forward():
            return super().__call__(*inputs.args, **inputs.kwargs)
        vars(self)["forward"] = self._other_forward  # torch's call runs it between the hooks.
        try:
            return super().__call__(*inputs.args, **inputs.kwargs)
        finally:
            vars(self).pop("forward", None)

    def _has_other_forward(self) -> bool:
        """Whether its backward module has a forward pass, which takes the place of its own."""
        return self._backward is not None and self._backward.has_forward()

    def _other_forward(self, *args: Any, **kwargs: Any) -> Any:
        vars(self).pop("forward", None)  # The backward module may call the layer's own.
        return surrounded(self, self._backward.forward, *args, **kwargs)  # type: ignore[union-attr]

    def _quietly(self, x: Tensor) -> Any:
        latest = self._call
        try:
            return self.run(ArgsKwargs([x]), uses_backward=True)
        finally:
            self._call = latest

    def _pull(
        self,
        hollow: Call,
        gradients: Sequence[Tensor],
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
    ) -> list[Tensor | None]:
        call = Call(with_signals(hollow.inputs, inputs), with_signals(hollow.outputs, outputs))
        return self._pull_through(call, gradients)

    def _pull_through(
        self, call: Call, gradients: Sequence[Tensor], *_: object
    ) -> list[Tensor | None]:
        for_outputs = ArgsKwargs.of(as_gradients(call.outputs, gradients))
        return self.backward_through(call, list(for_outputs.by_key().values()))

    def _without_weights(self, inputs: ArgsKwargs) -> Any:
        with torch.no_grad():
            call = Call(inputs, self._plainly(inputs))
        ends = signals(call.outputs), signals(inputs)
        if torch.compiler.is_compiling():
            # The compiler traces the backward pass right here, and lets it assign no attribute.
            self._call = call
            values = rerouted(*ends, partial(self._pull_through, call))
            self._call = None
        else:
            values = rerouted(*ends, partial(self._pull, _hollow(call)))
        return with_signals(call.outputs, values)

    def _with_weights(self, inputs: ArgsKwargs) -> Any:
        """A call whose backward pass sees the same transformed weights, and can train them."""
        readings = {part: part() for part in self.modules() if isinstance(part, PseudoParameter)}
        weights = list({id(w): w for w in (*self.parameters(), *readings.values())}.values())
        with torch.no_grad(), pinned(readings):
            result = self._plainly(inputs)
        hollow, count = _hollow(Call(inputs, result)), len(signals(inputs))

        def pull(
            gradients: Sequence[Tensor], outputs: Sequence[Tensor], sources: Sequence[Tensor]
        ) -> list[Tensor | None]:
            with pinned(readings), collecting(self.label, weights) as totals:
                return [*self._pull(hollow, gradients, outputs, sources[:count]), *totals.values()]

        return with_signals(result, rerouted(signals(result), [*signals(inputs), *weights], pull))


def _needs_arguments(initialiser: Callable[..., None]) -> bool:
    try:
        inspect.signature(initialiser).bind(None)
    except TypeError:
        return True
    return False


def _hollow(call: Call) -> Call:
    """A call with an empty tensor for each signal: autograd keeps those, and frees them in time."""
    hollow: Call = with_signals(call, [_STAND_IN] * len(signals(call)))
    return hollow


_STAND_IN = torch.empty(0)


def _fitted(what: str, results: Any, inputs: ArgsKwargs) -> list[Tensor | None]:
    """One gradient for each signal, from one for each signal, each input or each positional one."""
    given, wanted = leaves(inputs), signals(inputs)
    named = ArgsKwargs.of(results)
    if any(key not in inputs.kwargs for key in named.kwargs):
        raise GradientError(f"{what} names {list(named.kwargs)}, but got {list(inputs.kwargs)}")
    found = leaves(
        [named.args, [named.kwargs[key] for key in inputs.kwargs if key in named.kwargs]]
    )
    lacks_keywords = len(found) == len(leaves(inputs.args)) != len(wanted)
    if lacks_keywords and not any(x.requires_grad for x in signals(inputs.kwargs)):
        found = found + [None] * (len(given) - len(found))
    if len(found) == len(given):
        found = [gradient for gradient, x in zip(found, given, strict=True) if is_signal(x)]
    if len(found) != len(wanted):
        raise GradientError(
            f"{what} must return one gradient for each of its {len(given)} inputs, but it returns "
            f"{len(found)}; give None for an input that has none"
        )
    for position, (gradient, x) in enumerate(zip(found, wanted, strict=True)):
        if gradient is not None and not (is_signal(gradient) and gradient.shape == x.shape):
            got = (
                f"shape {tuple(gradient.shape)}" if is_signal(gradient) else checks.shown(gradient)
            )
            raise GradientError(
                f"{what} must return a gradient of shape {tuple(x.shape)} for input {position}, "
                f"but it returns {got}"
            )
    return found
