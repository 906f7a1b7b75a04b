"""Put the linear and convolution layers of a torch model on crossbars."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ranvier import checks
from ranvier.analog.draws import derived_seed
from ranvier.analog.pulsed import Samples, forget_samples, pending_of
from ranvier.analog.tiles import Tiles
from ranvier.errors import SettingError
from ranvier.functions.crossbars import Crossbar


class _Read(torch.autograd.Function):
    """A read of some tiles, whose gradient is a read the other way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, tiles: Tiles, key: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.tiles, ctx.key = tiles, key
        return tiles.read(x, weight, key, is_forward=True).clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), returned, gradient = ctx.saved_tensors, None, None
        if ctx.needs_input_grad[0]:
            returned = ctx.tiles.read(errors, weight, ctx.key, is_forward=False)
        if ctx.needs_input_grad[1]:
            groups = x.shape[1] // weight[0].numel()
            pairs = zip(errors.chunk(groups, 1), x.chunk(groups, 1), strict=True)
            gradient = torch.cat([d.T @ part for d, part in pairs]).reshape(weight.shape)
        if gradient is not None and weight.is_leaf:
            pending = pending_of(weight, ctx.tiles)
            pending.follow(weight)
            pending.arriving[ctx.key] = Samples(x.detach().clone(), errors.clone(), gradient)
        return returned, gradient, None, None


class OnCrossbar(nn.Module):
    """A layer whose ``weight`` is on ``tiles``. Its bias is digital."""

    weight: Tensor
    bias: Any
    tiles: Tiles

    @property
    def crossbar(self) -> Crossbar:
        """Its own copy of the crossbar, whose numbers can be set."""
        return self.tiles.crossbar

    def get_weights(self) -> tuple[Tensor, Tensor | None]:
        """Copies of the weight, as the devices hold it, and of any bias."""
        self.tiles.limit(weight := self.weight.detach().clone())
        return weight, None if self.bias is None else self.bias.detach().clone()

    @torch.no_grad()
    def set_weights(self, weight: Tensor, bias: Tensor | None = None) -> None:
        """Set the weight, as far as each device can hold it, and any bias."""
        given = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
        for name, value in given.items():
            if (own := getattr(self, name)) is None or own.shape != torch.as_tensor(value).shape:
                wanted = "None" if own is None else f"of shape {tuple(own.shape)}"
                raise checks.refuse(f"{name} of set_weights", wanted, value)
        for name, value in given.items():
            getattr(self, name).copy_(torch.as_tensor(value))
        _after_loading(self)

    def _read(self, samples: Tensor) -> Tensor:
        """The outputs for inputs along the last axis."""
        weight, tiles = self.weight, self.tiles
        if samples.shape[-1] != (width := tiles.tiles[-1].inputs.stop):
            raise SettingError(f"{self!r} takes {width} inputs, not {samples.shape[-1]}")
        if weight.is_leaf and weight.requires_grad and torch.is_grad_enabled():
            (pending := pending_of(weight, tiles)).arriving.clear()
            if pending.was_passed_over(weight):
                checks.warn(
                    "a weight on a crossbar was changed exactly, and not by pulses; train it with "
                    "analog.AnalogSGD"
                )
        key = tiles.next_key(is_learning=self.training)
        y: Tensor = _Read.apply(samples.reshape(-1, width), weight, tiles, key)  # type: ignore[no-untyped-call]
        y = y.reshape(*samples.shape[:-1], len(weight))
        return y if self.bias is None else y + self.bias


class CrossbarLinear(OnCrossbar, nn.Linear):
    """What ``nn.Linear`` becomes."""

    def forward(self, input: Tensor) -> Tensor:
        """One read for each sample."""
        return self._read(input)


class _Convolution(OnCrossbar, nn.modules.conv._ConvNd):
    def forward(self, input: Tensor) -> Tensor:
        """One read for each place of the kernel."""
        axes = len(self.kernel_size)
        is_single = input.ndim == axes + 1
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        x = input[None] if is_single else input
        x = functional.pad(x, self._reversed_padding_repeated_twice, mode)
        sizes = zip(self.kernel_size, self.stride, self.dilation, strict=True)
        for axis, (size, stride, dilation) in enumerate(sizes, 2):
            x = x.unfold(axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
        patches = x.movedim(1, 1 + axes)
        width = x.shape[1] * math.prod(self.kernel_size)
        y = self._read(patches.reshape(*patches.shape[: 1 + axes], width)).movedim(-1, 1)
        return (y[0] if is_single else y).contiguous()


class CrossbarConv1d(_Convolution, nn.Conv1d):
    """What ``nn.Conv1d`` becomes."""


class CrossbarConv2d(_Convolution, nn.Conv2d):
    """What ``nn.Conv2d`` becomes."""


class CrossbarConv3d(_Convolution, nn.Conv3d):
    """What ``nn.Conv3d`` becomes."""


_MOUNTED: dict[type, type] = {
    nn.Linear: CrossbarLinear,
    nn.Conv1d: CrossbarConv1d,
    nn.Conv2d: CrossbarConv2d,
    nn.Conv3d: CrossbarConv3d,
}


def check_mountable(model: nn.Module, layers: Mapping[nn.Module, str], crossbar: object) -> None:
    """Refuse layers, given with their names, that no crossbar can hold."""
    if not isinstance(crossbar, Crossbar):
        raise checks.refuse("crossbar of convert", "an analog.Crossbar", crossbar)
    users = defaultdict(list)
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            users[id(weight)].append(module)
    for layer, name in layers.items():
        if type(layer) not in _MOUNTED:
            raise SettingError(
                f"layer {name!r} is a {type(layer).__name__}, but a crossbar holds only nn.Linear, "
                "nn.Conv1d, nn.Conv2d and nn.Conv3d themselves; name it in skip"
            )
        for other in (user for user in users[id(layer.weight)] if user not in layers):
            raise SettingError(
                f"layer {name!r} shares its weight with a {type(other).__name__} that stays "
                "digital, whose gradient no pulse can carry; name it in skip, or untie them"
            )


def mount(layers: Mapping[nn.Module, str], crossbar: Crossbar, seed: int | None) -> None:
    """Put each layer on tiles of its own. Those with one weight share theirs."""
    by_weight: dict[int, Tiles] = {}
    layer: Any
    for number, layer in enumerate(layers):
        if id(layer.weight) not in by_weight:
            own = None if seed is None else derived_seed(seed, number, -1)
            groups = getattr(layer, "groups", 1)
            by_weight[id(layer.weight)] = Tiles(crossbar, layer.weight.detach(), groups, own)
        layer.__class__, layer.tiles = _MOUNTED[type(layer)], by_weight[id(layer.weight)]
        layer.tiles.limit(layer.weight)
        layer.register_load_state_dict_post_hook(_after_loading)
        layer.register_forward_pre_hook(_before_reading)


def _after_loading(layer: Any, *_: object) -> None:
    layer.tiles.limit(layer.weight)
    forget_samples(layer.weight)


def _before_reading(layer: Any, args: object) -> None:
    """Clip a weight that was assigned. As a hook, it also makes torch's fused paths step aside."""
    if layer.tiles.has_lost_track_of(layer.weight):
        layer.tiles.limit(layer.weight)
