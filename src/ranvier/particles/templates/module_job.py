"""Run one module on some data for many rows of weights."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn import functional

from ranvier import checks
from ranvier.errors import DataError, RanvierError, SettingError
from ranvier.ir import Array
from ranvier.lowering.updating import NORM_FLOOR
from ranvier.parallel import pulse
from ranvier.particles.templates.base import Descent
from ranvier.training.schedule import factors_for
from ranvier.training.settings import Settings

Tensors = tuple[torch.Tensor, ...]

# A block of members works in about this many numbers. More would only fall out of the cache.
_BLOCK_ELEMENTS = 1 << 21
_LEAST_BLOCKS, _SHORT_BLOCK = 4, 64

_FILTERING = threading.RLock()  # Warning filters belong to the whole process.


class ModuleSource(Protocol):
    """A module's template, as a job sees it."""

    title: str
    start: Array

    @property
    def example(self) -> torch.Tensor:
        """A parameter, whose dtype and device the data is given."""

    def trainable(self) -> torch.Tensor:
        """For each weight in a row, whether gradient steps change it."""

    def borrowed(
        self, draw: int = 0
    ) -> AbstractContextManager[tuple[torch.nn.Module, Callable[..., Any]]]:
        """A module for this thread alone, and ``forward(row, *inputs)`` through it."""


def as_arguments(
    what: str, data: object, like: torch.Tensor, *, has_indices: bool = True
) -> Tensors:
    """Data as tensors beside a parameter. An array's integers stay such if they may be indices."""
    tensors = []
    for value in data if isinstance(data, tuple) else (data,):
        if isinstance(value, torch.Tensor):
            tensor = value.detach()
        elif has_indices and isinstance(value, np.ndarray) and value.dtype.kind in "iu":
            tensor = torch.from_numpy(value.astype(np.int64))
        else:
            tensor = torch.from_numpy(np.array(checks.real_array(what, value, error=DataError)))
        if not tensor.numel() or (what != "observations" and tensor.isnan().any()):
            raise DataError(f"{what} must not be empty or hold NaN, but is {checks.shown(value)}")
        tensors.append(tensor.to(like.device, like.dtype if tensor.is_floating_point() else None))
    return tuple(tensors)


def _mean_squared_error(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if output.shape != target.shape:
        raise DataError(
            f"targets have the shape {tuple(target.shape)}, but the output has "
            f"{tuple(output.shape)}; reshape them, or give a loss that takes these"
        )
    return functional.mse_loss(output, target.to(output.dtype))


class ModuleJob:
    """Blocks of members under ``torch.vmap``, or one by one if the module does not allow that."""

    def __init__(
        self, template: ModuleSource, inputs: Tensors, targets: object, loss: Any, size: int
    ) -> None:
        if loss is not None and not callable(loss):
            raise checks.refuse("loss", "a function of (output, target)", loss)
        self._template, self._inputs = template, inputs
        self._targets = (
            () if targets is None else as_arguments("targets", targets, template.example)
        )
        self._loss = loss or _mean_squared_error
        with template.borrowed() as (module, _):
            # A seeded analog layer gives each member alone the same draws, and so the same devices.
            is_seeded = any(name.split(".")[-1] == "stream" for name, _ in module.named_buffers())
        self._randomness = "same" if is_seeded else "different"
        elements = self._try_one()
        self._can_vmap = {False: self._try_vmap(with_gradient=False)}
        """Without gradients and, once they are needed, with them."""
        longest = max(_SHORT_BLOCK, -(-size // _LEAST_BLOCKS))
        self.block = min(longest, max(1, _BLOCK_ELEMENTS // elements))

    def outputs(self, weights: Array) -> Array:
        """(members, the shape of one output)."""
        return self.respond(weights, ())

    def respond(self, weights: Array, observations: Tensors) -> Array:
        """The outputs for each member's own row of some observations, or else for the inputs."""
        shared = () if observations else self._inputs
        with self._template.borrowed() as (_, forward), torch.no_grad():
            run = self._mapped(lambda row, *own: forward(row, *own, *shared))
            blocks = [
                run(rows, *(own[at] for own in observations)) for at, rows in self._split(weights)
            ]
        return as_array(blocks)

    def losses(self, weights: Array, generation: int = 0) -> Array:
        """(members,)."""
        with self._template.borrowed(generation) as (_, forward), torch.no_grad():
            run = self._mapped(self._loss_of(forward, slice(None)))
            return as_array([run(rows) for _, rows in self._split(weights)])

    def descend(self, weights: Array, descent: Descent) -> Array:
        """Plain gradient descent, on minibatches in order. Frozen parameters stay."""
        if descent.learning_rate is None:
            raise SettingError("gradient steps on torch modules need a learning_rate")
        if descent.sequences_per_minibatch is not None:
            raise SettingError("sequences_per_minibatch is for compositions; give minibatch_size")
        factors = factors_for(Settings(schedule=descent.schedule), descent.steps)
        rates = descent.learning_rate * (
            np.ones(descent.steps) if factors is None else factors.values
        )
        if torch.is_inference_mode_enabled():
            raise SettingError("gradient steps cannot be taken in torch.inference_mode(); leave it")
        if True not in self._can_vmap:
            self._can_vmap[True] = self._try_vmap(with_gradient=True)
        trainable, patterns = self._template.trainable(), len(self._inputs[0])
        batch = descent.minibatch_size or patterns
        starts, result = range(0, patterns, batch), weights.copy()
        with self._template.borrowed(descent.start) as (_, forward), torch.enable_grad():
            for at, rows in self._split(weights):
                for step, rate in enumerate(rates.tolist()):
                    first = starts[(descent.start + step) % len(starts)]
                    chosen = slice(None) if batch >= patterns else slice(first, first + batch)
                    rows = rows.detach().requires_grad_()
                    losses = self._mapped(self._loss_of(forward, chosen))(rows)
                    # Each loss depends on one row, so the gradient of their sum is each one's own.
                    slopes = _gradient(losses, rows) * trainable
                    if descent.max_grad_norm is not None:
                        norms = slopes.norm(dim=1, keepdim=True) + NORM_FLOOR
                        slopes = slopes * (descent.max_grad_norm / norms).clamp(max=1)
                    rows = rows - rate * slopes
                    if descent.bounds is not None:
                        # Weights that have diverged stay so, and are found below.
                        within = rows.clamp(*map(torch.tensor, descent.bounds))
                        rows = torch.where(rows.isfinite(), within, rows)
                    pulse(at.start / len(weights))
                is_finite = rows.isfinite().all(dim=1, keepdim=True).numpy()
                np.copyto(result[at], rows.detach().numpy(), where=is_finite)
        return result

    def _split(self, weights: Array) -> Iterator[tuple[slice, torch.Tensor]]:
        for start in range(0, len(weights), self.block):
            pulse(start / len(weights))
            at = slice(start, start + self.block)
            yield at, torch.from_numpy(np.require(weights[at], requirements="W"))

    def _mapped(self, function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        if self._can_vmap[torch.is_grad_enabled()]:
            return torch.vmap(function, randomness=self._randomness)
        return lambda *rows: torch.stack([function(*own) for own in zip(*rows, strict=True)])

    def _loss_of(
        self, forward: Callable[..., Any], chosen: slice
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        if not self._targets:
            raise DataError("a loss needs targets")
        inputs, targets = (
            data if chosen == slice(None) else [tensor[chosen] for tensor in data]
            for data in (self._inputs, self._targets)
        )
        return lambda row: self._loss(forward(row, *inputs), *targets).reshape(())

    def _try_one(self) -> int:
        """Run one member, to find bad data early. Gives how many numbers it works in."""
        template, sizes = self._template, []
        row = torch.from_numpy(template.start)

        def measure(_: object, inputs: object, output: object) -> None:
            sizes.append(output.numel() if isinstance(output, torch.Tensor) else 0)

        with template.borrowed() as (module, forward), torch.no_grad():
            hooks = [part.register_forward_hook(measure) for part in module.modules()]
            try:
                output = forward(row, *self._inputs)
                result = self._loss(output, *self._targets) if self._targets else output
            except (RuntimeError, IndexError, ValueError, TypeError) as error:
                if isinstance(error, RanvierError):
                    raise
                raise DataError(f"{template.title} cannot take this data: {error}") from error
            finally:
                for hook in hooks:
                    hook.remove()
        if not isinstance(result, torch.Tensor) or (self._targets and result.numel() != 1):
            wanted = "loss must give one number" if self._targets else "forward must give a tensor"
            raise SettingError(f"{wanted} for {template.title}, but it gave {checks.shown(result)}")
        return len(row) + sum(sizes)

    def _try_vmap(self, *, with_gradient: bool) -> bool:
        """One member ran, so a failure here is vmap's: control flow, or an op with no rule."""
        rows = torch.from_numpy(self._template.start).repeat(2, 1).requires_grad_(with_gradient)
        with (
            _FILTERING,
            warnings.catch_warnings(),
            self._template.borrowed() as (_, forward),
            torch.set_grad_enabled(with_gradient),
        ):
            # With this warning, vmap falls back on a loop of its own.
            warnings.filterwarnings("error", "There is a performance drop")
            run = self._loss_of(forward, slice(None)) if self._targets else None
            try:
                run = run or (lambda row: forward(row, *self._inputs))
                _gradient(torch.vmap(run, randomness=self._randomness)(rows), rows)
            except (RuntimeError, ValueError, TypeError, UserWarning):
                return False
        return True


def _gradient(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Zero where nothing flows back, as through a step function."""
    if not values.requires_grad:
        return torch.zeros_like(rows)
    return torch.autograd.grad(values.sum(), rows, materialize_grads=True)[0]


def as_array(blocks: list[torch.Tensor]) -> Array:
    """Blocks of members' results, end to end, in a type that NumPy has."""
    joined = torch.cat(blocks).cpu()
    return (joined.float() if joined.dtype == torch.bfloat16 else joined).numpy()
