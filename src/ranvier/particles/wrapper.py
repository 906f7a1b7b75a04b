"""A particle whose structure holds still, as distributed training needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import torch
from torch import nn

from ranvier.errors import ArgumentError
from ranvier.particles.absent import absent
from ranvier.particles.arithmetic import Arithmetic, Operator, as_scalar, wrong_operand
from ranvier.particles.copying import duplicate
from ranvier.particles.errors import SpeciesError
from ranvier.particles.link import Link, links_of
from ranvier.particles.module import NytoModule
from ranvier.particles.product import ParamDict, ParamProduct, require_latest
from ranvier.particles.species import ParamConfig

N = TypeVar("N", bound=NytoModule)


class ParticleModule(Arithmetic, nn.Module, Generic[N]):
    """A wrapper that lets ``DistributedDataParallel`` train a particle, with the same arithmetic.

    The structure of a wrapped particle holds still, because its parameters must stay those that the
    other processes know. One that is behind its species raises, until it has been touched within
    ``GetNytoModule``.

    Args:
        root_module: A ``NytoModule`` that is no part of another.
    """

    root_module: N

    def __init__(self, root_module: N) -> None:
        super().__init__()
        if not isinstance(root_module, NytoModule):
            raise ArgumentError(
                f"ParticleModule wraps a NytoModule, but got a {type(root_module).__name__}; "
                "make it a child of one"
            )
        if not root_module.is_root:
            raise SpeciesError(
                f"this {type(root_module).__name__} is a part of another particle; "
                "wrap the root, or a detach() of the part"
            )
        self.root_module = root_module if links_of(root_module) else root_module.touch()
        self.clear_kernel_ref()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the wrapped particle with ``args`` and ``kwargs``."""
        return self.root_module(*args, **kwargs)

    def restore_kernel_ref(self) -> None:
        """Let the wrapped particle be edited, touched and combined on its own."""
        self._link.is_sealed = False

    def clear_kernel_ref(self) -> None:
        """Undo ``restore_kernel_ref``."""
        self._link.is_sealed = True

    def clone(self) -> Self:
        """A wrapped relative with the same values."""
        return self._wrapping(NytoModule.clone)

    def __copy__(self) -> Self:
        return self.clone()

    def rand(self, *, seed: int | None = None) -> Self:
        """A wrapped relative whose operational parameters are uniform on [0, 1).

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._wrapping(lambda root: root.rand(seed=seed))

    def randn(self, *, seed: int | None = None) -> Self:
        """A wrapped relative whose operational parameters are standard normal.

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._wrapping(lambda root: root.randn(seed=seed))

    def clone_from(self, source: nn.Module) -> Self:
        """A wrapped relative with the values of ``source``: a wrapper, or its kind of root."""
        plain = source.root_module if isinstance(source, ParticleModule) else source
        return self._wrapping(lambda root: root.clone_from(plain))

    def product(self) -> PMProduct[Self]:
        """A copy of the parameters alone."""
        with self._opened():
            return PMProduct(self, self.root_module.product())

    def product_(self, product: PMProduct[Any]) -> Self:
        """Write the values of ``product``, which a relative gave, into the existing parameters."""
        if not isinstance(product, PMProduct):
            raise ArgumentError(
                f"product_ takes a PMProduct, but got a {type(product).__name__}; "
                "make one with the product() of a ParticleModule"
            )
        with self._opened():
            self.root_module.product_(product._inner)
        return self

    @property
    def _link(self) -> Link:
        for link in links_of(self.root_module):
            if link.root is self.root_module:
                return link
        raise SpeciesError("this ParticleModule is now a part of another particle; use that one")

    @contextlib.contextmanager
    def _opened(self, other: object = None) -> Iterator[object]:
        """Unwrap this particle and an operand, if neither is behind, and give the operand."""
        wrappers = [self, other] if isinstance(other, ParticleModule) else [self]
        if other is not None and len(wrappers) == 1 and as_scalar(other) is None:
            raise wrong_operand(self, other)
        with contextlib.ExitStack() as stack:
            for wrapper in wrappers:
                wrapper._link.update(catch_up=False)
            for wrapper in wrappers:
                require_latest(wrapper._link)
                stack.enter_context(GetNytoModule(wrapper))
            yield other.root_module if isinstance(other, ParticleModule) else other

    def _around(self, root: N) -> Self:
        """A copy of this wrapper around another particle."""
        wrapper = duplicate(self, {id(self.root_module): root})
        wrapper.clear_kernel_ref()
        return wrapper

    def _wrapping(self, function: Callable[[N], N]) -> Self:
        with self._opened():
            return self._around(function(self.root_module))

    def _combine(self, function: Operator, other: object) -> Self:
        with self._opened(other) as operand:
            return self._around(self.root_module._combine(function, operand))

    def _combine_in_place(self, function: Operator, other: object) -> Self:
        with self._opened(other) as operand:
            self.root_module._combine_in_place(function, operand)
        return self


W = TypeVar("W", bound=ParticleModule[Any])


class PMProduct(Arithmetic, Generic[W]):
    """The values of a ``ParticleModule``'s parameters, which its ``product()`` gives.

    It works as a ``ParamProduct`` does, but builds wrapped particles.

    Args:
        wrapper: The ``ParticleModule`` that it comes from.
        inner: The product of the wrapped particle.
    """

    def __init__(self, wrapper: W, inner: ParamProduct[Any]) -> None:
        self._wrapper, self._inner = wrapper, inner

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            raise absent(type(self).__name__, name, dir(type(self)))

    @property
    def params(self) -> ParamDict:
        """Its values, by the ids that ``get_param_id`` gives. Editing one in place changes it."""
        return self._inner.params

    def clone(self) -> Self:
        """A copy."""
        return self._with(self._inner.clone())

    def rand(self, *, seed: int | None = None) -> Self:
        """A copy whose operational parameters are uniform on [0, 1).

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._with(self._inner.rand(seed=seed))

    def randn(self, *, seed: int | None = None) -> Self:
        """A copy whose operational parameters are standard normal.

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._with(self._inner.randn(seed=seed))

    def unary_operator(self, fn: Callable[[nn.Parameter, ParamConfig], torch.Tensor]) -> Self:
        """The product of ``fn(param, config)`` for every parameter, operational or not."""
        return self._with(self._inner.unary_operator(fn))

    def binary_operator(
        self, other: Self, fn: Callable[[nn.Parameter, nn.Parameter, ParamConfig], torch.Tensor]
    ) -> Self:
        """The product of ``fn(left, right, config)`` for every parameter, operational or not.

        Args:
            other: The product of a relative, which gives ``right``.
            fn: A function that gives a tensor of the parameter's shape.
        """
        return self._with(self._inner.binary_operator(self._unwrapped(other), fn))

    def module(self) -> W:
        """A new wrapped particle with these values."""
        return self._wrapper._around(self._inner.module())

    def particle(self) -> W:
        """The same as ``module``."""
        return self.module()

    def _with(self, inner: ParamProduct[Any]) -> Self:
        return type(self)(self._wrapper, inner)

    def _unwrapped(self, other: object) -> ParamProduct[Any]:
        if not isinstance(other, PMProduct):
            raise wrong_operand(self, other)
        return other._inner

    def _combine(self, function: Operator, other: object) -> Self:
        operand = self._unwrapped(other) if as_scalar(other) is None else other
        return self._with(self._inner._combine(function, operand))


class GetNytoModule(Generic[N]):
    """A ``with`` block that gives the particle inside ``particle_module``, to edit or ``touch``."""

    def __init__(self, particle_module: ParticleModule[N]) -> None:
        if not isinstance(particle_module, ParticleModule):
            raise ArgumentError(
                f"GetNytoModule takes a ParticleModule, but got a {type(particle_module).__name__}"
            )
        self._wrapper = particle_module
        self._was_sealed: list[bool] = []

    def __enter__(self) -> N:
        self._was_sealed.append(self._wrapper._link.is_sealed)
        self._wrapper.restore_kernel_ref()
        return self._wrapper.root_module

    def __exit__(self, *exception: object) -> None:
        self._wrapper._link.is_sealed = self._was_sealed.pop()
