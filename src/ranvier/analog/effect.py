"""Layers that wrap one function from ``ranvier.functions``, and run its formula in torch."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from ranvier import checks, ir
from ranvier.analog import draws
from ranvier.analog.backward import BackwardIdentity, BackwardModule, BackwardUsingForward
from ranvier.analog.kernel import Kernel
from ranvier.analog.layer import Call, Layer
from ranvier.analog.tracing import on_nodes
from ranvier.analog.values import ArgsKwargs
from ranvier.component import Component, Scope
from ranvier.composition.bridge.module import PytorchCompositionWrapper
from ranvier.errors import GradientError, SettingError
from ranvier.functions.base import Function
from ranvier.functions.custom import Chain, UserDefinedFunction
from ranvier.functions.effects import Effect, RandomEffect
from ranvier.functions.effects.base import SWITCH, is_on, straight_through
from ranvier.ir import Node

T = TypeVar("T")

Switch = bool | str


class _Constants(Scope):
    """Gives every parameter as a plain number, which torch takes without making a tensor."""

    def parameter(self, component: Component, name: str) -> float:
        return float(component.declared.get(name, component.specs[name].default))


class Shared(Generic[T]):
    """An attribute of a layer that is a parameter or a setting of its effect."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: "EffectLayer", owner: type) -> T:
        return self if layer is None else layer.setting(self._name)  # type: ignore[no-any-return]

    def __set__(self, layer: "EffectLayer", value: T) -> None:
        layer.configure(**{self._name: value})


class EffectLayer(Layer, BackwardModule):
    """A torch layer that applies an effect, whose parameters and settings are its attributes.

    Compositions get copies of the effect, which follow later changes to the layer.

    Args:
        effect: An ``Effect``, or another ranvier function whose parameters are single numbers.
        **values: Parameters or settings of the effect to change, by name.
    """

    always_uses_backward = True
    keeps_inputs: ClassVar[bool] = True
    shown: ClassVar[tuple[str, ...]] = ()

    def __init__(self, effect: Function, **values: Any) -> None:
        super().__init__()
        if not isinstance(effect, Function):
            raise checks.refuse(f"the effect of {self.label}", "an instance of a Function", effect)
        for name, value in effect.declared.items():
            checks.number(f"{name} of {effect!r}, in a layer,", value)
        self.effect = effect
        self._handed_over: weakref.WeakSet[Function] = weakref.WeakSet()
        self.configure(**values)

    def __getattr__(self, name: str) -> Any:
        return self.setting(name) if self._forwards(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._forwards(name):
            self.configure(**{name: value})
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_handed_over": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_handed_over": weakref.WeakSet()})  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        """Its settings."""
        return ", ".join(f"{name}={getattr(self, name):g}" for name in self.shown)

    def setting(self, name: str) -> Any:
        """The value of the effect's parameter or setting that is called ``name``."""
        is_parameter = name in self.effect.specs
        return (
            _Constants().parameter(self.effect, name) if is_parameter else vars(self.effect)[name]
        )

    def configure(self, **values: Any) -> None:
        """Set parameters or settings of the effect to ``values``: all, or none if one is wrong."""
        changed = self._copy_of_effect()
        changed.name = changed.name if self._is_generic else type(self).__name__
        for name, value in values.items():
            is_parameter = name in changed.specs
            checked = checks.number(f"{name} of {self.label}", value) if is_parameter else value
            setattr(changed, name, checked)
        self._check(changed)
        self.effect = changed
        self._trace()
        for function in self._handed_over:
            for name in values:
                setattr(function, name, self.setting(name))

    def forward(self, x: Tensor) -> Tensor:
        """Apply the effect to ``x``, a real tensor of any shape."""
        if not isinstance(x, Tensor) or x.is_complex():
            raise checks.refuse(f"the input of {self.label}", "a tensor of real numbers", x)
        if x.dtype not in (torch.float32, torch.float64):
            # Narrow floats cannot hold a count of levels or of events.
            dtype = x.dtype if x.is_floating_point() else torch.get_default_dtype()
            return EffectLayer.forward(self, x.to(torch.promote_types(dtype, torch.float32))).to(
                dtype
            )
        return self._compute(x)

    def backward(self, *gradients: Any) -> Any:
        """The gradient of the input, from the ``gradients`` of the output.

        Unless gradients pass straight through, the slope is taken at the last input in training.
        """
        if isinstance(self.effect, Effect):
            return BackwardIdentity.backward(self, *gradients)  # type: ignore[arg-type]
        if self.inputs is None:
            raise GradientError(f"{self.label} has no slope until it has been called in training")
        return torch.func.vjp(functools.partial(EffectLayer.forward, self), self.inputs)[1](
            *gradients
        )[0]

    def overrides_autograd(self) -> bool:
        """Whether its passes differ from the effect's, whose formula holds its own gradient."""
        if self._backward is not None or type(self).backward is not EffectLayer.backward:
            return True
        # A subclass inherits the backward pass, unless that would leave its weights unlearned.
        return type(self).forward is not EffectLayer.forward and not any(
            parameter.requires_grad for parameter in self.parameters()
        )

    def as_function(self) -> Function:
        """The effect, with the layer's backward pass."""
        has_own_backward = self.overrides_autograd()
        has_own_forward = type(self).forward is not EffectLayer.forward or self._has_other_forward()
        if has_own_forward or (has_own_backward and not isinstance(self.effect, Effect)):
            return super().as_function()
        function = self._copy_of_effect()
        self._handed_over.add(function)
        if not has_own_backward:
            return function
        mirrors = type(self.backward_function).backward is BackwardUsingForward.backward  # type: ignore[union-attr]
        if mirrors and isinstance(function, RandomEffect):
            function.acts_on_gradient = True
            return function
        # The gradient passes the effect untouched, and meets the backward function before it.
        backward = on_nodes(self.label, self._gradient_at)
        return Chain([UserDefinedFunction(lambda x: x, backward=backward), function])

    @property
    def _is_generic(self) -> bool:
        return type(self) in (EffectLayer, RandomLayer)

    def _forwards(self, name: str) -> bool:
        """Whether an attribute is the effect's. A subclass lists its own, as ``Shared``."""
        if not self._is_generic or "effect" not in vars(self):
            return False
        return name in self.effect.specs or name in self.effect.settings

    def _gradient_at(self, gradient: Tensor, x: Tensor) -> Tensor:
        y = None if isinstance(self.effect, RandomEffect) else self.forward(x)
        (found,) = self.backward_through(Call(ArgsKwargs([x]), y), [gradient])
        return torch.zeros_like(x) if found is None else found

    def _copy_of_effect(self) -> Function:
        settings = {name: vars(self.effect)[name] for name in self.effect.settings}
        return type(self.effect)(**self.effect.declared, **settings)

    def _check(self, effect: Function) -> None:
        """Refuse settings that are wrong only together."""

    def _trace(self) -> None:
        self._kernel = Kernel(self.effect.name, lambda x: self.effect.apply(x, _Constants()), 1)

    def _compute(self, x: Tensor) -> Tensor:
        return self._kernel(x)


class RandomLayer(EffectLayer):
    """A torch layer that applies a random effect, such as noise, in training and in eval alike.

    Args:
        effect: A ``RandomEffect``.
        seed: Gives the layer a random stream of its own, whose position is in its state dict.
            Assigning the seed starts that stream again. None keeps the effect's seed, and if that
            has none, the layer draws from torch's global generator.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone. None keeps
            the effect's choice.
        **values: Parameters or settings of the effect to change, by name.
    """

    effect: RandomEffect
    stream: Tensor | None

    seed = Shared[int | None]()
    enabled = Shared[Switch]()

    def __init__(
        self,
        effect: Function,
        seed: int | None = None,
        enabled: Switch | None = None,
        **values: Any,
    ) -> None:
        if not isinstance(effect, RandomEffect):
            raise checks.refuse("the effect of RandomLayer", "a RandomEffect", effect)
        seed = effect.seed if seed is None else seed
        enabled = effect.enabled if enabled is None else enabled
        super().__init__(effect, seed=seed, enabled=enabled, **values)
        if effect.acts_on_gradient:
            self.set_backward_function(BackwardUsingForward)
        self.is_learning = True

    def configure(self, **values: Any) -> None:
        """As ``EffectLayer.configure``. A seed among the ``values`` starts the stream again."""
        super().configure(**values)
        if "seed" in values:
            seed = self.seed
            if seed is None and any(draw.is_lasting for draw in self.effect.draws):
                seed = int(torch.randint(2**62, ()))
            self.register_buffer("stream", None if seed is None else draws.new_stream(seed))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        stream = self.stream
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        # Module.type() casts integers too, and a float cannot hold a seed.
        if stream is not None and self.stream is not None and self.stream.dtype != stream.dtype:
            self.stream = stream.to(self.stream.device)
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state.get(prefix + "stream")
        if isinstance(saved, Tensor) and saved.shape == (3,) and not saved.is_meta:
            if self.stream is None or self.seed not in (None, int(saved[draws.SEED])):
                self.seed = int(saved[draws.SEED])
        elif self.stream is not None:
            # The weights of a model with no noise, or no seed, leave the stream where it is.
            state = {prefix + "stream": self.stream, **state}
        super()._load_from_state_dict(state, prefix, *args)

    def train(self, mode: bool = True) -> Self:
        """Enter or leave training, each of which has draws of its own."""
        self.is_learning = mode
        return super().train(mode)

    @contextlib.contextmanager
    def noise_off(self) -> Iterator[None]:
        """Switch it off for a while."""
        enabled, self.enabled = self.enabled, False
        try:
            yield
        finally:
            self.enabled = enabled

    def program(self) -> ir.Program:
        """Its formula, of a small matrix and the draws for that."""
        parameters: dict[str, Any] = _Constants().parameters(self.effect)
        formula = functools.partial(self.effect.formula, **parameters)
        return ir.trace(formula, *[ir.Type((2, 3))] * (1 + len(self.effect.draws)))

    def _trace(self) -> None:
        effect, parameters = self.effect, _Constants().parameters(self.effect)

        def kernel(formula: Callable[..., Node], arity: int) -> Kernel:
            def passed_through(x: Node, *drawn: Node) -> Node:
                if _adds_to(value := ir.as_node(formula(x, *drawn, **parameters)), x):
                    return value  # Its own slope is already 1.
                return straight_through(formula(ir.stop_gradient(x), *drawn, **parameters), x)

            return Kernel(effect.name, passed_through, arity)

        self._draws, self._switch = effect.draws, effect.enabled
        self._kernel = kernel(effect.formula, 1 + len(effect.draws))
        is_idle = type(effect).when_off is RandomEffect.when_off
        self._kernel_when_off = None if is_idle else kernel(effect.when_off, 1)

    def _compute(self, x: Tensor) -> Tensor:
        if is_on(self._switch, self.is_learning):
            return self._kernel(x, *draws.drawn(self._draws, x, self.stream, self.is_learning))
        return x if self._kernel_when_off is None else self._kernel_when_off(x)


def _adds_to(value: Node, x: Node) -> bool:
    """Whether a value is ``x`` plus something that does not depend on it."""
    others = [term for term in value.args if term is not x]
    is_sum = value.op is ir.Op.ADD and len(others) == 1
    return is_sum and not any(node is x for node in ir.walk(others))


def random_layers(module: nn.Module) -> list[RandomLayer]:
    """The layers that draw, in a module or in the transformations of its weights."""
    if not isinstance(module, nn.Module):
        raise checks.refuse("module", "a torch module", module)
    if any(isinstance(part, PytorchCompositionWrapper) for part in module.modules()):
        raise SettingError(
            "the noise in a module from to_torch() is fixed; set `enabled` on the composition's "
            "effects, and call to_torch() again"
        )
    return [part for part in module.modules() if isinstance(part, RandomLayer)]


def set_noise(module: nn.Module, enabled: Switch) -> None:
    """Switch all noise in a module on or off.

    Args:
        module: A torch module. The effects on its weights count too.
        enabled: True, False, or "training" or "evaluation" to act in that mode alone.
    """
    enabled = checks.one_of("enabled", enabled, SWITCH)
    for layer in random_layers(module):
        layer.enabled = enabled


@contextlib.contextmanager
def noise_off(module: nn.Module) -> Iterator[None]:
    """A ``with`` block in which all noise in ``module`` is off."""
    with contextlib.ExitStack() as stack:
        for layer in random_layers(module):
            stack.enter_context(layer.noise_off())
        yield
