"""Train torch weights by pulses: the samples behind a gradient, and their optimizer."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ranvier import checks
from ranvier.analog.tiles import Tiles
from ranvier.errors import GradientError, SettingError

_DIGITAL_OPTIONS = ("momentum", "dampening", "weight_decay", "nesterov")


class Samples(NamedTuple):
    """What one read of a weight has seen, and the gradient that follows from it."""

    inputs: Tensor
    errors: Tensor
    gradient: Tensor


class Pending:
    """The samples whose gradients a weight's ``grad`` is the sum of. They go when that does."""

    def __init__(self, weight: Tensor, tiles: Tiles) -> None:
        self.tiles = tiles
        self.arriving: dict[int, Samples] = {}
        """By the key of their read. ``torch.autograd.grad`` lets none of them through."""
        self.samples: list[tuple[Tensor, Tensor]] = []
        self.has_other_source = self.was_edited = False
        self._incoming: Tensor | None = None
        self._versions = (-1, -1)
        self._address = 0
        weight.register_hook(self._before_sum)  # type: ignore[no-untyped-call]
        weight.register_post_accumulate_grad_hook(self._after_sum)  # type: ignore[no-untyped-call]

    def _before_sum(self, gradient: Tensor) -> None:
        self._incoming = gradient

    def _after_sum(self, weight: Tensor) -> None:
        assert weight.grad is not None
        assert self._incoming is not None
        reads, self.arriving = [*self.arriving.values()], {}
        if len(reads) != 1 or reads[0].gradient.data_ptr() != self._incoming.data_ptr():
            total = sum((read.gradient for read in reads), torch.zeros_like(weight))
            slack = 64 * torch.finfo(weight.dtype).eps * total.abs().max()
            self.has_other_source |= bool((total - self._incoming).abs().max() > slack)
        self.samples += [(read.inputs, read.errors) for read in reversed(reads)]
        self._versions, self._address = (weight._version, weight.grad._version), id(weight.grad)
        self._incoming = None

    def follow(self, weight: Tensor) -> None:
        """Notice what has been done to the gradient since the last backward pass."""
        grad = weight.grad
        if grad is not None and (id(grad), grad._version) == (self._address, self._versions[1]):
            return
        if grad is None or not grad.any():
            self.clear()
        else:
            self.was_edited = True

    def clear(self) -> None:
        """Forget all samples."""
        self.samples, self.has_other_source, self.was_edited = [], False, False

    def was_passed_over(self, weight: Tensor) -> bool:
        """Whether the weight has moved since its samples came, without their pulses."""
        return bool(self.samples) and weight._version != self._versions[0]


# Parameters lose attributes and hooks when they are copied, so each read enters its own here.
_PENDING: Any = WeakTensorKeyDictionary()


def pending_of(weight: Tensor, tiles: Tiles) -> Pending:
    """The samples that wait for a weight, which is on some tiles."""
    if weight not in _PENDING:
        _PENDING[weight] = Pending(weight, tiles)
    found: Pending = _PENDING[weight]
    return found


def forget_samples(weight: Tensor) -> None:
    """Drop whatever waits for a weight that has been replaced."""
    if weight in _PENDING:
        _PENDING[weight].clear()


class AnalogSGD(torch.optim.SGD):
    """Stochastic gradient descent, in which weights on crossbars move by pulses.

    It treats all other parameters as ``torch.optim.SGD`` does. Pulses come from each sample's input
    and error. So ``momentum``, ``weight_decay``, a penalty on the weights and any edit of their
    gradient, such as clipping, are refused for weights on crossbars; a group of the other
    parameters may have them.

    Args:
        params: The parameters, or dicts that describe groups of them.
        lr: The learning rate.
        *args: Further positional arguments of ``torch.optim.SGD``.
        **options: Its keyword arguments.
    """

    def __init__(self, params: Iterable[Any], lr: float = 1e-3, *args: Any, **options: Any) -> None:
        super().__init__(params, checks.number("lr of AnalogSGD", lr, 0), *args, **options)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Pulse the weights that are on crossbars, and update the rest digitally.

        Args:
            closure: A function that computes the gradients and returns the loss, which is passed
                on.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        pulsed = [(g, w) for g in self.param_groups for w in g["params"] if w in _PENDING]
        for group, weight in pulsed:
            _check(group, weight)
        gradients = [weight.grad for _, weight in pulsed]
        for group, weight in pulsed:
            pending, weight.grad = _PENDING[weight], None
            if pending.samples:
                x, errors = map(torch.cat, zip(*pending.samples, strict=True))
                pending.tiles.pulse(
                    x, -errors if group["maximize"] else errors, weight, group["lr"]
                )
            pending.clear()
        try:
            # Once any plain SGD exists, torch has wrapped its step in the hooks, as it has ours.
            digital = torch.optim.SGD.step
            (digital.__wrapped__ if hasattr(digital, "hooked") else digital)(self)  # type: ignore[attr-defined]
        finally:
            for (_, weight), gradient in zip(pulsed, gradients, strict=True):
                weight.grad = gradient
        return loss


def _check(group: dict[str, Any], weight: Tensor) -> None:
    pending, what = _PENDING[weight], f"a weight of shape {tuple(weight.shape)} on a crossbar"
    for name in filter(group.get, _DIGITAL_OPTIONS):
        raise SettingError(
            f"{name} of AnalogSGD cannot act on {what}, which moves by pulses; leave it out, or "
            "give it to a group of the other parameters"
        )
    checks.number("lr of AnalogSGD", group["lr"], 0)
    pending.follow(weight)
    if pending.was_edited:
        raise GradientError(
            f"the gradient of {what} was changed after backward(), as clip_grad_norm_ does, but "
            "pulses follow each sample's input and error; leave these weights out of that call"
        )
    if pending.has_other_source:
        raise GradientError(
            f"part of the gradient of {what} does not pass through its layer, as that of a penalty "
            "on the weights does not, so no pulse can carry it; drop that term"
        )
