"""A particle's parameters on their own, for long formulas that should build no modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

import torch
from torch import nn

from ranvier import checks
from ranvier.errors import ArgumentError
from ranvier.particles.absent import absent
from ranvier.particles.arithmetic import Arithmetic, Operator, as_scalar, wrong_operand
from ranvier.particles.copying import Memo, duplicate, parameter_like
from ranvier.particles.errors import SpeciesError
from ranvier.particles.link import Link, links_of
from ranvier.particles.species import ParamConfig

M = TypeVar("M", bound=nn.Module)
Values = dict[int, torch.Tensor]

ModuleID = int
ParamID = int
ParamType = nn.Parameter
ParamDict = Mapping[ParamID, ParamType]


def strangers(first: object, second: object) -> SpeciesError:
    """The error for two particles of different species."""
    return SpeciesError(
        f"this {type(first).__name__} and that {type(second).__name__} are of different species, "
        "because each constructor call founds one; bring one over with first.clone_from(second)"
    )


class ParamProduct(Arithmetic, Generic[M]):
    """The values of a particle's parameters, with the same operators, but without the module.

    ``NytoModule.product()`` makes one, so that a long formula builds only one module, at its end.
    Its values are its own. Like a particle, it catches up with changes of structure when used.

    Args:
        source: The particle that it comes from.
        link: That particle's tie to its species.
        values: A tensor for each parameter, by its key. None takes the source's own.
    """

    def __init__(self, source: M, link: Link, values: Values | None = None) -> None:
        self._source, self._link, self._plan = source, link, link.plan
        self._values = self._own_parameters() if values is None else values
        link.species.has_relatives = True

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            raise absent(type(self).__name__, name, dir(type(self)))

    @property
    def params(self) -> ParamDict:
        """Its values, by the ids that ``get_param_id`` gives. Editing one in place changes it."""
        values, sources, ids = self._current(), self._own_parameters(), self._link.species.numbers
        ordered = sorted(values, key=ids.__getitem__)
        return MappingProxyType({ids[k]: _as_parameter(sources[k], values[k]) for k in ordered})

    def clone(self) -> Self:
        """A copy."""
        return self._mapped(lambda _, value: value.clone())

    def rand(self, *, seed: int | None = None) -> Self:
        """A copy whose operational parameters are uniform on [0, 1).

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._drawn(torch.rand, seed)

    def randn(self, *, seed: int | None = None) -> Self:
        """A copy whose operational parameters are standard normal.

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._drawn(torch.randn, seed)

    def unary_operator(self, fn: Callable[[nn.Parameter, ParamConfig], torch.Tensor]) -> Self:
        """The product of ``fn(param, config)`` for every parameter, operational or not."""
        return self._applied(fn, self._current())

    def binary_operator(
        self, other: Self, fn: Callable[[nn.Parameter, nn.Parameter, ParamConfig], torch.Tensor]
    ) -> Self:
        """The product of ``fn(left, right, config)`` for every parameter, operational or not.

        Args:
            other: The product of a relative, which gives ``right``.
            fn: A function that gives a tensor of the parameter's shape.
        """
        theirs = self._paired(other)
        return self._applied(fn, self._values, theirs)

    def module(self) -> M:
        """A new particle with these values, and copies of its source's buffers and attributes."""
        return self.clone()._built()

    def particle(self) -> M:
        """The same as ``module``."""
        return self.module()

    def _own_parameters(self) -> Values:
        key = self._link.key_of(self._source)
        if key is None:
            raise SpeciesError(
                f"this {type(self._source).__name__} was removed from the structure of its "
                "species, so its product no longer matches anything"
            )
        return self._link.parameters_below(key)

    def _current(self) -> Values:
        """The values for the species' latest structure."""
        species = self._link.species
        if self._plan is not species.plan:
            self._link.update(catch_up=not self._link.is_sealed)
            require_latest(self._link)
            with torch.no_grad():
                self._values = {
                    key: self._values[key] if key in self._values else own.clone()
                    for key, own in self._own_parameters().items()
                }
            self._plan = species.plan
        return self._values

    def _with_gradients(self) -> Self:
        """A copy whose operators can read ``grad``."""
        twin = self.clone()
        for key, value in twin._values.items():
            _copy_gradient(self._values[key], value)
        return twin

    def _with(self, values: Values) -> Self:
        product = type(self)(self._source, self._link, values)
        product._plan = self._plan
        return product

    def _mapped(self, function: Callable[[int, torch.Tensor], torch.Tensor]) -> Self:
        """Apply a function to the operational parameters, and take over the others."""
        values, configs = {}, self._link.species.configs
        with torch.no_grad():
            for key, value in self._current().items():
                if nn.parameter.is_lazy(value):
                    raise SpeciesError(
                        f"this {type(self._source).__name__} has a lazy parameter with no values "
                        "yet; run it once before doing arithmetic on it"
                    )
                if configs[key].operational:
                    values[key] = function(key, value)
                else:
                    values[key] = value if configs[key].is_shared else value.clone()
        return self._with(values)

    def _drawn(self, draw: Callable[..., torch.Tensor], seed: int | None) -> Self:
        generator = None
        if seed is not None:
            generator = torch.Generator().manual_seed(checks.whole("seed", seed, 0) % 2**64)

        def drawn(_: int, value: torch.Tensor) -> torch.Tensor:
            if not _is_real(value):
                return value.clone()
            return draw(value.shape, dtype=value.dtype, generator=generator).to(value.device)

        return self._mapped(drawn)

    def _paired(self, other: object) -> Values:
        """Another product's values for each of this one's parameters."""
        if not isinstance(other, ParamProduct) or type(other) is not type(self):
            is_particle = hasattr(other, "product_")
            raise wrong_operand(self, other, "; call product() on that first" * is_particle)
        if other._link.species is not self._link.species:
            raise strangers(self._source, other._source)
        own, theirs = self._current(), other._current()
        if not own.keys() <= theirs.keys():
            raise SpeciesError(
                f"this {type(self._source).__name__} and that {type(other._source).__name__} are "
                "different parts of their species; combine a part with the same part of a relative"
            )
        return theirs

    def _combine(self, function: Operator, other: object) -> Self:
        scalar = as_scalar(other)
        if isinstance(scalar, complex) and not all(v.is_complex() for v in self._values.values()):
            raise wrong_operand(self._source, other, ", since its parameters are real")
        theirs = self._paired(other) if scalar is None else {}

        def combined(key: int, own: torch.Tensor) -> torch.Tensor:
            result: torch.Tensor = function(own, theirs.get(key, scalar))
            return result.to(own.dtype) if _is_real(own) else result

        return self._mapped(combined)

    def _applied(self, fn: Callable[..., Any], *operands: Mapping[int, torch.Tensor]) -> Self:
        values, configs, sources = {}, self._link.species.configs, self._own_parameters()
        with torch.no_grad():
            for key, own in operands[0].items():
                # Copies, so that a function which works in place leaves its operands alone.
                given = [parameter_like(sources[key], side[key].clone()) for side in operands]
                for copy, side in zip(given, operands, strict=True):
                    _copy_gradient(side[key], copy)
                result = fn(*given, configs[key])
                if not isinstance(result, torch.Tensor) or result.shape != own.shape:
                    found = tuple(result.shape) if isinstance(result, torch.Tensor) else result
                    raise ArgumentError(
                        f"fn must return a Parameter of shape {tuple(own.shape)} for parameter "
                        f"{self._link.species.numbers[key]}, but it gave {checks.shown(found)}"
                    )
                is_kept = configs[key].is_shared and torch.equal(result, own)
                values[key] = own if is_kept else result.detach().clone()
        return self._with(values)

    def _built(self) -> M:
        """The particle, which takes over this product's tensors."""
        self._link.update(catch_up=False)
        values, memo = self._current(), Memo()
        for key, own in self._own_parameters().items():
            memo[id(own)] = _as_parameter(own, values[key])
        return relative_of(self._source, memo)

    def _write(self, other: ParamProduct[Any], *, only_operational: bool = False) -> None:
        """Copy another product's values into the source's own parameters: all of them, or none."""
        theirs, configs = self._paired(other), self._link.species.configs
        targets = {
            key: own
            for key, own in self._values.items()
            if theirs[key] is not own and (configs[key].operational or not only_operational)
        }
        for key, own in targets.items():
            if not torch.can_cast(theirs[key].dtype, own.dtype):
                number = self._link.species.numbers[key]
                raise SpeciesError(
                    f"parameter {number} of this {type(self._source).__name__} holds {own.dtype}, "
                    f"and cannot take {theirs[key].dtype}; set its operational flag to False"
                )
        with torch.no_grad():
            for key, own in targets.items():
                own.copy_(theirs[key])


def _copy_gradient(source: torch.Tensor, target: torch.Tensor) -> None:
    if source is not target and source.grad is not None:
        target.grad = source.grad.clone()


def _as_parameter(own: torch.Tensor, value: torch.Tensor) -> nn.Parameter:
    """A value that is a parameter already is one that relatives share."""
    return cast(
        nn.Parameter, value if isinstance(value, nn.Parameter) else parameter_like(own, value)
    )


def _is_real(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def require_latest(link: Link) -> None:
    """Refuse a wrapped particle that is behind: touching it would change it under its wrappers."""
    if link.is_behind:
        raise SpeciesError(
            "this ParticleModule is behind its species, whose structure has changed; bring it up "
            "to date with `with GetNytoModule(wrapper) as root: root.touch()`"
        )
    link.plan = link.species.plan


def relative_of(source: M, memo: Memo) -> M:
    """A copy of a particle or a part, in each species that it belongs to."""
    twin = duplicate(source, memo)
    for link in links_of(source):
        link.copied(memo)
    return twin
