"""Members that are torch modules, which run side by side under ``torch.func``."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from ranvier import checks
from ranvier.composition.loading import from_torch
from ranvier.errors import DataError, ModeError, RanvierError, SettingError
from ranvier.ir import Array
from ranvier.parallel import Ensemble
from ranvier.particles.copying import Memo, duplicate, parameter_like
from ranvier.particles.link import links_of
from ranvier.particles.module import NytoModule
from ranvier.particles.product import strangers
from ranvier.particles.species import ParamConfig
from ranvier.particles.templates.base import Template
from ranvier.particles.templates.module_job import ModuleJob, as_arguments, as_array

_CALLS_OF_A_DRAW = 4096
"""How far the counts in the stream of a seeded analog layer lie apart, from draw to draw."""


def _configs(module: nn.Module) -> dict[int, ParamConfig]:
    """The settings of the parameters that are in any particle, by id, once each is up to date."""
    configs: dict[int, ParamConfig] = {}
    for link in dict.fromkeys(link for part in module.modules() for link in links_of(part)):
        link.update(catch_up=not link.is_sealed)
        configs |= {id(tensor): config for tensor, config in link.settings()}
    return configs


def _copy(module: nn.Module, memo: Memo) -> nn.Module:
    """A copy in which each particle is a relative of its original."""
    twin = duplicate(module, memo)
    for link in dict.fromkeys(link for part in module.modules() for link in links_of(part)):
        link.copied(memo)
    return twin


@contextlib.contextmanager
def _attributes_kept(module: nn.Module) -> Iterator[None]:
    """Undo what a call does to plain attributes, in which many modules keep their state."""
    before = [(vars(part), dict(vars(part))) for part in module.modules()]
    for own, saved in before:
        own.update({name: x.clone() for name, x in saved.items() if type(x) is torch.Tensor})
    try:
        yield
    finally:
        for own, saved in before:
            own.clear()
            own.update(saved)


def _species(module: nn.Module) -> set[object]:
    root = getattr(module, "root_module", module)
    return {link.species for link in links_of(root)}


class ModuleTemplate(Template):
    """A row holds the operational floating-point parameters. All else is alike in all members."""

    def __init__(self, module: nn.Module) -> None:
        self.title = f"a {type(module).__name__}"
        if isinstance(module, NytoModule) and not links_of(module):
            module.touch()
        configs = _configs(module)
        named = dict(module.named_parameters())
        for name, parameter in named.items():
            if nn.parameter.is_lazy(parameter) or parameter.is_complex():
                raise SettingError(
                    f"a Population needs real values, but {name!r} of {self.title} is "
                    + ("complex" if parameter.is_complex() else "lazy; run the module once first")
                )
        settings = {name: configs.get(id(own), ParamConfig()) for name, own in named.items()}
        varied = {
            n: p for n, p in named.items() if p.is_floating_point() and settings[n].operational
        }
        if not sum(parameter.numel() for parameter in varied.values()):
            raise SettingError(
                f"{self.title} has no operational parameters for a Population to vary"
            )
        self.shapes = {name: tuple(parameter.shape) for name, parameter in varied.items()}
        self._shared = [name for name, config in settings.items() if config.is_shared]
        self._module = _copy(module, {id(named[name]): named[name] for name in self._shared})
        is_double = any(parameter.dtype == torch.float64 for parameter in varied.values())
        self._dtype = torch.float64 if is_double else torch.float32
        self._columns = self.columns()
        self._idle: list[nn.Module] = []
        self._responders: dict[object, ModuleJob] = {}
        self.start = self._row(varied)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_responders": {}}

    @property
    def example(self) -> torch.Tensor:
        """A parameter, whose dtype and device the inputs are given."""
        return dict(self._module.named_parameters())[next(iter(self.shapes))]

    def member(self, row: Array) -> nn.Module:
        """A new module. One made from a particle is a relative of that."""
        named = dict(self._module.named_parameters())
        memo: Memo = {id(named[name]): named[name] for name in self._shared}
        for name, values in self._parameters(torch.from_numpy(row), named).items():
            memo[id(named[name])] = parameter_like(named[name], values.clone())
        return _copy(self._module, memo)

    def row_of(self, member: object) -> Array | None:
        """The weights of a module with the same parameters, which must be a relative if it can."""
        if not isinstance(member, nn.Module):
            return None
        self._require_relative(member)
        fixed = dict(self._module.named_parameters()).keys() - self.shapes.keys()
        named = {name: own for name, own in member.named_parameters() if name not in fixed}
        shapes = {name: tuple(own.shape) for name, own in named.items()}
        self.require_shapes(f"that {type(member).__name__}", shapes)
        return self._row(named)

    def require_like(self, other: Template) -> None:
        """Also refuse another species."""
        if isinstance(other, ModuleTemplate):
            self._require_relative(other._module)
        super().require_like(other)

    def job(self, inputs: object, targets: object, loss: object, size: int) -> ModuleJob:
        """``inputs`` is the argument of ``forward``, or a tuple of several."""
        return ModuleJob(self, self._arguments("inputs", inputs), targets, loss, size)

    def respond(self, weights: Array, observations: object) -> Array:
        """Each member is called on its own row of the observations."""
        job, arguments = self._responder(weights, observations)
        return job.respond(weights, arguments)

    def advance(
        self, weights: Array, observations: object, states: list[nn.Module | None] | None
    ) -> tuple[Array, list[nn.Module | None]]:
        """Each member has a module of its own, since one may keep its state in any attribute."""
        _, arguments = self._responder(weights, observations)
        modules = [self._twin() if own is None else own for own in states or [None] * len(weights)]
        named, outputs = dict(self._module.named_parameters()), []
        with torch.no_grad():
            for module, row, *inputs in zip(
                modules, torch.tensor(weights), *arguments, strict=True
            ):
                parameters = self._parameters(row, named)
                output = torch.func.functional_call(module, parameters, tuple(inputs))
                outputs.append(output[None])
        return as_array(outputs), [*modules]

    def restarted(self, states: list[nn.Module | None], members: Array) -> list[nn.Module | None]:
        """Those members get a new copy of the original when they next respond."""
        ended = set(members.ravel().tolist())
        return [None if position in ended else own for position, own in enumerate(states)]

    def ensemble(self, inputs: int) -> tuple[Ensemble, Array]:
        """The module as ``from_torch`` reads it."""
        problem = f"{self.title} cannot play episodes as native code"
        advice = "use a composition, or play them with respond(observations, keep_state=True)"
        # With each weight set to the number of its column, the composition shows where it went.
        numbers = np.arange(len(self.start), dtype=self.start.dtype)
        numbered = self.member(numbers).eval().requires_grad_()
        try:
            example = torch.zeros(1, inputs, dtype=self._dtype)
            ensemble = Ensemble(from_torch(numbered, example, bias_nodes=False))
        except RanvierError as error:
            raise ModeError(f"{problem} on {inputs} inputs ({error}); {advice}") from error
        columns = ensemble.vector()
        if not np.array_equal(np.sort(columns), numbers):
            raise ModeError(f"{problem}, as it varies other weights than its layers'; {advice}")
        return ensemble, columns.astype(int)

    def _responder(
        self, weights: Array, observations: object
    ) -> tuple[ModuleJob, tuple[torch.Tensor, ...]]:
        """Checked observations, and a job that has tried the module on one of them."""
        arguments = self._arguments("observations", observations)
        for argument in arguments:
            if argument.shape[:1] != weights.shape[:1]:
                raise DataError(
                    f"observations must have a row for each of the {len(weights)} members, "
                    f"but have the shape {checks.shown(tuple(argument.shape))}"
                )
        kind = (len(weights), *((argument.shape, argument.dtype) for argument in arguments))
        if (job := self._responders.get(kind)) is None:
            job = ModuleJob(self, tuple(a[0] for a in arguments), None, None, len(weights))
            self._responders = {kind: job}
        return job, arguments

    def _twin(self) -> nn.Module:
        """A copy of the module in eval mode, which shares only its parameters."""
        same = {id(parameter): parameter for parameter in self._module.parameters()}
        return duplicate(self._module, same).eval()

    def trainable(self) -> torch.Tensor:
        """For each column, whether gradient steps change it."""
        named = dict(self._module.named_parameters())
        flags = [named[name].requires_grad for name in self.shapes]
        return torch.from_numpy(np.repeat(flags, [math.prod(s) for s in self.shapes.values()]))

    @contextlib.contextmanager
    def borrowed(self, draw: int = 0) -> Iterator[tuple[nn.Module, Callable[..., Any]]]:
        """A module in eval mode for this thread alone, and ``forward(row, *inputs)`` through it.

        Seeded analog layers have other noise for each ``draw``, on the same devices.
        """
        try:
            module = self._idle.pop()
        except IndexError:
            module = self._twin()
        named = dict(module.named_parameters())

        def forward(row: torch.Tensor, *inputs: torch.Tensor) -> Any:
            fixed = {name: own.detach() for name, own in named.items() if name not in self.shapes}
            # Fresh buffers, so that no member sees what another left behind.
            buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
            for name, buffer in buffers.items():
                if name.split(".")[-1] == "stream" and buffer.shape == (3,):
                    buffer[1:] += draw * _CALLS_OF_A_DRAW
            tensors = fixed | buffers | self._parameters(row, named)
            with _attributes_kept(module):
                return torch.func.functional_call(module, tensors, inputs)

        yield module, forward
        self._idle.append(module)

    def _arguments(self, what: str, data: object) -> tuple[torch.Tensor, ...]:
        embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self._module.modules())
        return as_arguments(what, data, self.example, has_indices=embeds)

    def _parameters(self, row: torch.Tensor, named: dict[str, Any]) -> dict[str, torch.Tensor]:
        return {
            name: row[columns].reshape(self.shapes[name]).to(named[name].device, named[name].dtype)
            for name, columns in self._columns.items()
        }

    def _row(self, named: dict[str, nn.Parameter]) -> Array:
        flat = [own.detach().reshape(-1).to("cpu", self._dtype) for own in named.values()]
        return torch.cat(flat).numpy()

    def _require_relative(self, module: nn.Module) -> None:
        own, theirs = _species(self._module), _species(module)
        if own and theirs and own.isdisjoint(theirs):
            raise strangers(self._module, module)
