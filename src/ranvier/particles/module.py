"""The module that does arithmetic with its relatives."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import nn

from ranvier import checks
from ranvier.errors import ArgumentError, NotFoundError
from ranvier.particles.arithmetic import Arithmetic, Operator, as_scalar, wrong_operand
from ranvier.particles.copying import LINKS, duplicate
from ranvier.particles.errors import SpeciesError
from ranvier.particles.link import Link, links_of
from ranvier.particles.plan import TABLES
from ranvier.particles.product import ParamProduct, relative_of, strangers
from ranvier.particles.species import LOCK, ParamConfig

# The module that torch's own code is changing just now. Its methods call each other.
_changing: ContextVar[nn.Module | None] = ContextVar("changing", default=None)


class NytoModule(Arithmetic, nn.Module):
    """A torch module with arithmetic: ``+ - * / **`` act on all of its parameters.

    Such a module is called a *particle*. Each constructor call founds a *species*, and each result
    joins its operand's. Only members of one species, called *relatives*, combine. Adding, replacing
    or removing a parameter, buffer or submodule changes the structure of the whole species. Each
    relative catches up in ``touch``, which arithmetic calls by itself.

    Args:
        *args: Passed on to any further base.
        **kwargs: Passed on likewise.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self)[LINKS] = []
        super().__init__(*args, **kwargs)

    @property
    def is_root(self) -> bool:
        """Whether this is a whole particle, and not a part of one."""
        hosts = [link for link in links_of(self) if link.root is not self]
        return not hosts or (
            len(hosts) < len(links_of(self)) and all(h.root is None for h in hosts)
        )

    def touch(self) -> Self:
        """Catch up with the changes of structure that relatives have made."""
        self._touched()
        return self

    def clone(self) -> Self:
        """A relative with the same values."""
        link = self._touched()[0]
        parameters = ParamProduct(self, link)._values
        shared = [own for key, own in parameters.items() if link.species.configs[key].is_shared]
        return relative_of(self, {id(parameter): parameter for parameter in shared})

    def __copy__(self) -> Self:
        return self.clone()

    def rand(self, *, seed: int | None = None) -> Self:
        """A relative whose operational parameters are uniform on [0, 1).

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._view().rand(seed=seed)._built()

    def randn(self, *, seed: int | None = None) -> Self:
        """A relative whose operational parameters are standard normal.

        Args:
            seed: Fixes the draw. None draws from torch's global generator.
        """
        return self._view().randn(seed=seed)._built()

    def clone_from(self, source: nn.Module) -> Self:
        """A relative with the parameters and saved buffers of ``source``, of the same layout."""
        if not isinstance(source, nn.Module):
            raise ArgumentError(f"clone_from takes a module, but got {checks.shown(source)}")
        twin = relative_of(self.touch(), {})
        try:
            twin.load_state_dict(source.state_dict())
        except RuntimeError as error:
            raise SpeciesError(
                f"that {type(source).__name__} does not have the layout of this "
                f"{type(self).__name__}: {' '.join(str(error).splitlines()[1:]).strip()}"
            ) from None
        return twin

    def detach(self) -> Self:
        """The founder of a new species, with the same ``Parameter`` objects and equal settings."""
        old = self._touched()[0]
        parameters = ParamProduct(self, old)._values
        twin = duplicate(self, {id(parameter): parameter for parameter in parameters.values()})
        new = twin._touched()[0]
        keys = {id(member): key for key, member in new.members().items()}
        for key, parameter in parameters.items():
            new.species.configs[keys[id(parameter)]] = copy.deepcopy(old.species.configs[key])
            new.species.numbers[keys[id(parameter)]] = old.species.numbers[key]
        return twin

    def product(self) -> ParamProduct[Self]:
        """A copy of the parameters and their gradients, on which formulas build no modules."""
        return self._view()._with_gradients()

    def product_(self, product: ParamProduct[Any]) -> Self:
        """Write the values of ``product``, which a relative gave, into the existing parameters."""
        if type(product) is not ParamProduct:
            raise ArgumentError(
                f"product_ takes a ParamProduct, but got a {type(product).__name__}; "
                "make one with product()"
            )
        links = [link for link in self._touched() if link.species is product._link.species]
        if not links:
            raise strangers(self, product._source)
        ParamProduct(self, links[0])._write(product)
        return self

    def get_param_id(self, target_param: nn.Parameter) -> int:
        """The id of ``target_param``, one of this particle's own. Ids count in order of arrival."""
        link = self._touched()[0]
        key = link.key_of(target_param)
        if key is None or key not in link.species.numbers:
            raise NotFoundError(
                f"that is not a parameter of this {type(self).__name__}; "
                "each relative has its own, so ask the particle that holds it"
            )
        return link.species.numbers[key]

    def apply_param_config(
        self, fn: Callable[[int, ParamConfig], object], name: str | None = None
    ) -> None:
        """Read or change the ``ParamConfig`` of some parameters, throughout the species.

        Args:
            fn: Called as ``fn(id, config)`` for each parameter.
            name: A direct parameter or submodule to limit it to. None takes all parameters below.
        """
        for link in self._touched():
            species, chosen = link.species, {id(parameter) for parameter in self._named(name)}
            keys = [key for key, member in link.members().items() if id(member) in chosen]
            species.config_edits += 1
            for key in sorted(keys, key=species.numbers.__getitem__):
                fn(species.numbers[key], species.configs[key])

    def set_param_config(
        self, operational: bool | None = None, clone: bool | None = None, name: str | None = None
    ) -> None:
        """Set how some parameters take part in arithmetic, throughout the species.

        Args:
            operational: Whether arithmetic acts on them. None leaves that as it is.
            clone: For those that it does not act on, whether a result gets a copy, and not the left
                operand's own. None leaves that as it is.
            name: A direct parameter or submodule to limit it to. None takes all parameters below.
        """
        given = {"operational": operational, "clone": clone}
        flags = {flag: checks.flag(flag, on) for flag, on in given.items() if on is not None}
        self.apply_param_config(lambda _, config: vars(config).update(flags), name)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        """Add or replace the parameter ``name`` throughout the species. ``param`` may be None."""
        with self._editing(name, param):
            super().register_parameter(name, param)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        """Add or replace the submodule ``name`` throughout the species. ``module`` may be None."""
        with self._editing(name, module):
            super().add_module(name, module)

    def register_buffer(
        self, name: str, tensor: torch.Tensor | None, persistent: bool = True
    ) -> None:
        """Add or replace a buffer throughout the species. Each relative gets a copy.

        Args:
            name: The attribute that it becomes.
            tensor: Its value, or None.
            persistent: Whether it is in the state dict.
        """
        with self._editing(name, tensor):
            super().register_buffer(name, tensor, persistent)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._only_rebinds(name, value):
            self._buffers[name] = value
        elif isinstance(value, nn.Parameter | nn.Module | nn.Buffer) or self._has_member(name):
            with self._editing(name, value):
                if isinstance(value, nn.Module) and self._has_member(name):
                    self._parameters.pop(name, None)
                super().__setattr__(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
            return
        with self._editing(name, None):
            super().__delattr__(name)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        # With assign=True torch sets attributes, but loading changes values and not structure.
        with self._unwatched():
            super()._load_from_state_dict(*args, **kwargs)

    def _secede(self) -> None:
        """Found a new species in place, with equal settings. ``analog.convert`` asks for this."""
        old = list(links_of(self))
        settings = [pair for link in old for pair in link.settings()]
        for module in self.modules():
            links_of(module).clear()
        link = Link.founded(self)
        link.update()
        link.is_sealed = any(former.is_sealed for former in old)
        keys = {id(member): key for key, member in link.members().items()}
        link.species.configs |= {
            keys[id(tensor)]: copy.deepcopy(config)
            for tensor, config in settings
            if id(tensor) in keys
        }

    def _has_member(self, name: str) -> bool:
        return any(name in vars(self).get(table, ()) for table in TABLES)

    def _only_rebinds(self, name: str, value: object) -> bool:
        """Whether an assignment gives a buffer other values, which concerns no relative."""
        buffers = self.__dict__.get("_buffers", {})
        if name not in buffers or isinstance(value, nn.Parameter):
            return False
        if isinstance(value, torch.Tensor) and buffers[name] is not None:
            return value is buffers[name] or not hasattr(value, "_is_buffer")
        is_buffer = value is None or isinstance(value, torch.Tensor)
        return is_buffer and any(link.is_sealed for link in links_of(self))

    def _named(self, name: str | None) -> list[nn.Parameter]:
        if name is None:
            return list(self.parameters())
        members = {**self._parameters, **self._modules}
        member = members.get(name) if isinstance(name, str) else None
        if member is None:
            raise NotFoundError(
                f"this {type(self).__name__} has no parameter or submodule {name!r} of its own."
                + checks.suggestion(name, members.keys() - {name})
            )
        return list(member.parameters()) if isinstance(member, nn.Module) else [member]

    def _links(self) -> list[Link]:
        """This module's links, unless it is wrapped. A module in no particle founds a species."""
        links = links_of(self) or [Link.founded(self)]
        if any(link.is_sealed for link in links):
            raise SpeciesError(
                f"this {type(self).__name__} is wrapped in a ParticleModule; use the wrapper, or "
                "borrow the module in a `with GetNytoModule(wrapper) as root:` block"
            )
        return list(links)

    def _touched(self) -> list[Link]:
        with LOCK:
            links = self._links()
            # With several links, what one brings in is news to those before it.
            for link in [*links, *links[:-1]]:
                link.update()
            # Catching up may have removed this very part from its particle.
            return self._links() if links_of(self) else self._touched()

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        token = _changing.set(self)
        try:
            yield
        finally:
            _changing.reset(token)

    @contextlib.contextmanager
    def _editing(self, name: str, value: object) -> Iterator[None]:
        """Catch up, let torch change one member, and tell the species."""
        if _changing.get() is self or "_modules" not in vars(self) or LINKS not in vars(self):
            yield
            return
        links = self._links()
        if (host := _other_host(value, links)) is not None:
            warnings.warn(
                f"{name!r} of this {type(self).__name__} is already a part of another particle, a "
                f"{type(host).__name__}, so changing either changes both; assign a clone() of it "
                "to keep them apart",
                stacklevel=4,
            )
        # A constructor only adds, and no relative is waiting, so one survey at the end will do.
        can_wait = not self._has_member(name) and not any(
            link.species.has_relatives for link in links
        )
        with LOCK:
            links = links if can_wait else self._touched()
            with self._unwatched():
                yield
            for link in links:
                link.welcome(value)
                if not can_wait:
                    link.update((self, name))
        roots = [link.root for link in links]
        if isinstance(value, nn.Module) and any(module in roots for module in value.modules()):
            warnings.warn(
                f"{name!r} of this {type(self).__name__} leads back to the root of its particle; "
                "arithmetic works, but torch's state_dict() and to() cannot follow a cycle",
                stacklevel=4,
            )

    def _view(self) -> ParamProduct[Self]:
        """A product over the parameters themselves, which must not outlast the operation."""
        return ParamProduct(self, self._touched()[0])

    def _views(self, other: object) -> tuple[ParamProduct[Self], object]:
        """Both operands in the form that products combine."""
        if as_scalar(other) is not None:
            return self._view(), other
        if not isinstance(other, NytoModule):
            is_product = isinstance(other, ParamProduct)
            raise wrong_operand(self, other, "; call module() on that first" * is_product)
        # Each may have edits of its own that the other has to take over.
        self.touch()
        theirs = {link.species: link for link in other._touched()}
        for link in self._touched():
            if link.species in theirs:
                return ParamProduct(self, link), ParamProduct(other, theirs[link.species])
        raise strangers(self, other)

    def _combine(self, function: Operator, other: object) -> Self:
        own, operand = self._views(other)
        return own._combine(function, operand)._built()

    def _combine_in_place(self, function: Operator, other: object) -> Self:
        own, operand = self._views(other)
        own._write(own._combine(function, operand), only_operational=True)
        return self


def _other_host(part: object, links: list[Link]) -> nn.Module | None:
    """The root of a particle that holds a part, if the part is new to those of some links."""
    theirs = links_of(part)
    if any(link in links for link in theirs):
        return None
    return next((root for link in theirs if (root := link.root) not in (None, part)), None)
