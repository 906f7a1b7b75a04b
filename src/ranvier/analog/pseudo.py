"""Weights that a layer reads through a transformation, while the stored ones stay ideal."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from ranvier import checks, ir
from ranvier.analog import signals
from ranvier.analog.kernel import is_differentiated
from ranvier.analog.reading import Reading
from ranvier.analog.tracing import function_of, transpose
from ranvier.backends.torch import TorchFunction
from ranvier.errors import NotFoundError, SettingError
from ranvier.functions.base import Function
from ranvier.functions.effects.base import straight_through

Transformation = Callable[[Tensor], Tensor]

_PROJECTING = (nn.Linear, nn.Conv1d, nn.Conv2d)
"""The layers that a projection can stand for."""

_SUFFIX = "_pseudo"
_RESETS = ("reset_parameters", "_reset_parameters")
_RECURRENT_UPKEEP = ("__getstate__", "_init_flat_weights")
_straight_through = TorchFunction(ir.trace(straight_through, ir.Type(), ir.Type()))


class PseudoParameter(nn.Module):
    """A parameter that is read through a transformation, such as noise, but stored without it.

    The transformation runs at each read, and the gradient of its result goes straight through to
    ``original``. A module that serves as the transformation is put in eval mode, and ``train()``
    leaves it there; its noise layers still know whether the network is training.

    Args:
        data: The stored values. A ``Parameter`` is kept as it is, and None is an empty tensor.
        requires_grad: False freezes the stored parameter.
        transformation: A layer, or a function that keeps a tensor's shape. None changes nothing.
    """

    _pinned: tuple[Tensor, ...] = ()

    def __init__(
        self,
        data: Tensor | None = None,
        requires_grad: bool = True,
        transformation: Transformation | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(data, nn.Parameter):
            tensor = torch.empty(0) if data is None else torch.as_tensor(data).detach()
            data = nn.Parameter(tensor, requires_grad)
        data.requires_grad_(requires_grad and data.requires_grad)
        self.data = data
        self._home: tuple[nn.Module, str] | None = None
        self.set_transformation(transformation)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transformation":
            self.set_transformation(value)
        else:
            super().__setattr__(name, value)

    @property
    def original(self) -> nn.Parameter:
        """The stored parameter, which optimizers update."""
        module, name = self._home or (self, "data")
        return stored(module, name)

    @staticmethod
    def identity(x: Tensor) -> Tensor:
        """The transformation that returns ``x`` as it is."""
        return x

    def set_original_data(self, data: Any) -> Self:
        """Overwrite the stored values with ``data``, which has their shape."""
        data, original = torch.as_tensor(data), self.original
        if data.shape != original.shape and original.numel():
            wanted = f"of shape {tuple(original.shape)}"
            raise checks.refuse(f"the new value of {self._label}", wanted, tuple(data.shape))
        with torch.no_grad():
            if original.numel():
                original.copy_(data)
            else:
                original.data = data.to(original, copy=True)
        return self

    def set_transformation(self, transformation: Transformation | None) -> Self:
        """Read through ``transformation`` from now on. None reads the original as it is."""
        if transformation is not None and (
            not callable(transformation) or isinstance(transformation, type)
        ):
            wanted = "a layer or a function of a tensor (put several in a Sequential)"
            raise checks.refuse(f"the transformation of {self._label}", wanted, transformation)
        with contextlib.suppress(AttributeError):
            del self.transformation
        super().__setattr__("transformation", transformation)  # type: ignore[arg-type]
        if isinstance(transformation, nn.Module):
            transformation.eval()
        return self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Tell the transformation's noise layers the ``mode``: whether the network is training."""
        self.training = mode
        for part in self.modules():
            if hasattr(part, "is_learning"):
                part.is_learning = mode  # type: ignore[assignment]
        return self

    def forward(self) -> Tensor:
        """The transformed value."""
        if self._pinned:
            return self._pinned[0]
        original = self.original
        if self.transformation is None:
            return original
        with torch.no_grad():
            # A copy for code that may work in place. Layers that say so never do.
            is_safe = getattr(self.transformation, "keeps_inputs", False)
            value = self.transformation(original.detach() if is_safe else original.clone())  # type: ignore[operator]
        if not isinstance(value, Tensor) or value.shape != original.shape:
            got = tuple(value.shape) if isinstance(value, Tensor) else checks.shown(value)
            raise SettingError(
                f"the transformation of {self._label} must give a tensor of shape "
                f"{tuple(original.shape)}, but it gives {got}"
            )
        return _straight_through(value, original)[0] if is_differentiated(original) else value

    @classmethod
    def parameterize(
        cls, module: nn.Module, param_name: str, transformation: Transformation | None
    ) -> Self:
        """Make a module read one of its parameters through a transformation.

        The parameter stays the same object under the same name, so ties, optimizers and state
        dicts hold. Assigning a tensor to the attribute overwrites the stored values.

        Args:
            module: The module that holds the parameter itself.
            param_name: The name of the parameter, such as "weight".
            transformation: A layer, a function that keeps a tensor's shape, or None.
        """
        original = stored(module, param_name)
        pseudo = cls(original, transformation=transformation).train(module.training)
        del pseudo.data
        pseudo._home = (module, param_name)
        module.add_module(param_name + _SUFFIX, pseudo)
        intercept(module, param_name)
        return pseudo

    @classmethod
    def parametrize_module(
        cls,
        module: nn.Module,
        transformation: Transformation | None,
        requires_grad: bool = True,
        types: type | tuple[type, ...] | None = None,
    ) -> None:
        """Make a module and all inside it read their parameters through one transformation.

        Args:
            module: Any torch module.
            transformation: A layer, a function that keeps a tensor's shape, or None.
            requires_grad: Whether to take only the trainable parameters.
            types: Takes only parameters of these classes, or in modules of these classes. None
                takes all.
        """
        for part in computing_modules(module):
            for name, parameter in list(part.named_parameters("", False, remove_duplicate=False)):
                is_wanted = types is None or isinstance(part, types) or isinstance(parameter, types)
                if is_wanted and (parameter.requires_grad or not requires_grad):
                    cls.parameterize(part, name, transformation)

    @property
    def _label(self) -> str:
        if self._home is None:
            return "a PseudoParameter"
        return f"{self._home[1]} of {type(self._home[0]).__name__}"


def stored(module: nn.Module, name: str) -> nn.Parameter:
    """A parameter of a module, untransformed."""
    parameter = module._parameters.get(name)
    if parameter is None:
        hint = checks.suggestion(name, module._parameters)
        raise NotFoundError(f"{type(module).__name__} has no parameter {name!r} of its own.{hint}")
    return parameter


def computing_modules(module: nn.Module) -> list[nn.Module]:
    """A module and all inside it, other than pseudo-parameters and their transformations."""
    if isinstance(module, PseudoParameter):
        return []
    inside = (part for child in module.children() for part in computing_modules(child))
    return list(dict.fromkeys([module, *inside]))


@contextlib.contextmanager
def pinned(readings: Mapping[PseudoParameter, Tensor]) -> Iterator[None]:
    """Have each pseudo-parameter give an earlier reading again."""
    before = {pseudo: pseudo._pinned for pseudo in readings}
    for pseudo, reading in readings.items():
        pseudo._pinned = (reading,)
    try:
        yield
    finally:
        for pseudo, earlier in before.items():
            pseudo._pinned = earlier


def transformation_of(module: nn.Module, name: str) -> Function | None:
    """The transformation of a layer's parameter, as a function for a projection, or None.

    Args:
        module: A linear or convolution layer.
        name: "weight" or "bias". For a weight, the function takes a matrix of (in, out).
    """
    forward = getattr(module, "plain_class", type(module)).forward
    if forward not in [kind.forward for kind in _PROJECTING]:
        raise SettingError(
            f"{type(module).__name__} has a forward pass of its own, which a projection lacks"
        )
    pseudo = getattr(module, name + _SUFFIX, None)
    if pseudo is None or pseudo.transformation is None:
        return None
    function = function_of(pseudo.transformation)
    if name == "weight":
        transpose(function)
    return function


class _Intercepting(nn.Module):
    """Stands before the class of a module, some of whose parameters are read transformed."""

    plain_class: type[nn.Module]
    intercepted: tuple[str, ...]

    def __setattr__(self, name: str, value: Any) -> None:
        is_data = isinstance(value, Reading) or not isinstance(value, nn.Parameter)
        if name in self.intercepted and is_data:
            getattr(self, name + _SUFFIX).set_original_data(value)
        else:
            super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # The class has no name to be imported by, so a pickle says how to make it.
        return _blank, (self.plain_class, self.intercepted), self.__getstate__()  # type: ignore[no-untyped-call]


def intercept(module: nn.Module, *names: str) -> None:
    """Give a module a subclass of its class, which reads some more parameters transformed."""
    plain: type = getattr(module, "plain_class", type(module))
    known = getattr(module, "intercepted", ())
    module.__class__ = _subclass(plain, tuple(sorted({*known, *names})))


@functools.cache
def _subclass(plain: type[nn.Module], names: tuple[str, ...]) -> type[nn.Module]:
    members: dict[str, Any] = {name: _reader(name + _SUFFIX) for name in names}
    if issubclass(plain, _PROJECTING):
        members["transformation_of"] = transformation_of
    members |= {
        name: _on_originals(getattr(plain, name)) for name in _RESETS if hasattr(plain, name)
    }
    if (forward := signals.forward_for(plain)) is not None:
        members["forward"] = forward
    if issubclass(plain, nn.RNNBase):
        members["_update_flat_weights"] = _read_flat_weights
        members |= {name: _on_originals(getattr(plain, name)) for name in _RECURRENT_UPKEEP}
    members.update(plain_class=plain, intercepted=names, __doc__=plain.__doc__)
    return type(plain.__name__, (_Intercepting, plain), members)


def _on_originals(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that edits parameters in place, and so must be shown the stored ones."""

    @functools.wraps(method)
    def unveiled(module: Any, *args: Any, **kwargs: Any) -> Any:
        pseudos = (getattr(module, name + _SUFFIX) for name in module.intercepted)
        with pinned({pseudo: pseudo.original for pseudo in pseudos}):
            return method(module, *args, **kwargs)

    return unveiled


def _reader(child: str) -> property:
    def read(module: Any) -> Any:
        pseudo = module._modules[child]
        value = pseudo()
        if torch.compiler.is_compiling() or pseudo._pinned or signals.computing.get() is module:
            return value
        if value is pseudo.original:
            return value
        bypassed = f"a converted {type(module).__name__}" if signals.has_effects(module) else None
        return Reading.of(value, pseudo.original, bypassed)

    return property(read)


def _read_flat_weights(module: Any) -> None:
    """A recurrent layer computes with a list of its weights, which each call must read anew."""
    names = module._flat_weights_names
    module._flat_weights = [
        module._modules[name + _SUFFIX]() if name in module.intercepted else getattr(module, name)
        for name in names
    ]


def _blank(plain: type, names: tuple[str, ...]) -> nn.Module:
    return object.__new__(_subclass(plain, names))
