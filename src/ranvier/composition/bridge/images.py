"""What torch's convolutions, pooling and normalizations do to the layers of a sketch."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from ranvier import ir
from ranvier.composition.bridge.activations import UnsupportedError
from ranvier.composition.bridge.operations import Builder, Signal, Stored, as_signal
from ranvier.composition.bridge.sketch import Link, Port
from ranvier.functions.images import Sizes, as_sizes
from ranvier.functions.pooling import AveragePool, MaxPool, Pool
from ranvier.functions.transfer import Linear
from ranvier.graph.convolution import ConvolutionProjection
from ranvier.ir import Node, Shape

_SLIDING = ("kernel_size", "stride", "padding")
_MAXIMUM = (*_SLIDING, "dilation", "ceil_mode", "return_indices")
_AVERAGE = (*_SLIDING, "ceil_mode", "count_include_pad")

IMAGE_MODULES: dict[type[nn.Module], tuple[str, ...]] = {
    nn.MaxPool1d: ("max_pool1d", *_MAXIMUM),
    nn.MaxPool2d: ("max_pool2d", *_MAXIMUM),
    nn.AvgPool1d: ("avg_pool1d", *_AVERAGE),
    nn.AvgPool2d: ("avg_pool2d", *_AVERAGE, "divisor_override"),
    nn.AdaptiveAvgPool1d: ("adaptive_avg_pool1d", "output_size"),
    nn.AdaptiveAvgPool2d: ("adaptive_avg_pool2d", "output_size"),
}
"""The function that each type of module calls, and the attributes that it passes."""


class ImageBuilder(Builder):
    """Also knows the functions that need the shape of a sample."""

    def convolve(
        self,
        axes: int,
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        is_bias_apart: bool = False,
    ) -> Signal:
        """A convolution. A bias that the projection cannot hold comes from a node of ones."""
        x = _as_image(input, axes)
        if not isinstance(weight, Stored) or not isinstance(bias, Stored | None):
            raise UnsupportedError(
                "its weights and its bias must be tensors that the module stores"
            )
        filters, _, *kernel = weight.array.shape
        options: dict[str, Any] = {"image": x.shape, "filters": filters, "kernel_size": kernel}
        options |= {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        shape = ConvolutionProjection(matrix=weight.array, **options).output_image
        x.layer.is_image = True
        links = [self._link(x.layer, weight, weight.array)]
        links[0].options.update(options, bias=False)
        if bias is not None:
            if is_bias_apart or bias.tensor.requires_grad != weight.tensor.requires_grad:
                links.append(self._spread(bias, shape))
            else:
                links[0].options["bias"] = bias.array
        return self.layer([Port(math.prod(shape), links)], shape)

    def _spread(self, bias: Stored, shape: Shape) -> Link:
        link, image = (
            self._link(None, bias, bias.array.reshape(-1, 1, 1)),
            (1, math.prod(shape[1:])),
        )
        link.options.update(image=image, filters=shape[0], kernel_size=1, bias=False)
        return link

    _on_conv1d = functools.partialmethod(convolve, 1)
    _on_conv2d = functools.partialmethod(convolve, 2)

    def _pool(self, x: Signal, function: Pool) -> Signal:
        x.layer.is_image = True
        return self.apply(x, function)._replace(shape=function.output_image)

    def _max_pool(
        self,
        axes: int,
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Signal:
        if return_indices or max(as_sizes("dilation", dilation)) > 1:
            raise UnsupportedError("pooling has neither dilation nor return_indices")
        x = _as_image(input, axes)
        return self._pool(x, MaxPool(x.shape, kernel_size, stride or None, padding, ceil_mode))

    def _average_pool(
        self,
        axes: int,
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Signal:
        if divisor_override is not None:
            raise UnsupportedError("pooling has no divisor_override; multiply its result instead")
        x, options = _as_image(input, axes), (stride or None, padding, ceil_mode, count_include_pad)
        return self._pool(x, AveragePool(x.shape, kernel_size, *options))

    def _adaptive_pool(self, axes: int, input: Any, output_size: Sizes) -> Signal:
        x = _as_image(input, axes)
        kernel, rest = np.divmod(x.shape[1:], as_sizes("output_size", output_size))
        if rest.any():
            raise UnsupportedError(f"its output_size must divide the image's {x.shape[1:]}")
        return self._pool(x, AveragePool(x.shape, kernel.tolist()))

    _on_max_pool1d = functools.partialmethod(_max_pool, 1)
    _on_max_pool2d = functools.partialmethod(_max_pool, 2)
    _on_avg_pool1d = functools.partialmethod(_average_pool, 1)
    _on_avg_pool2d = functools.partialmethod(_average_pool, 2)
    _on_adaptive_avg_pool1d = functools.partialmethod(_adaptive_pool, 1)
    _on_adaptive_avg_pool2d = functools.partialmethod(_adaptive_pool, 2)

    def _on_layer_norm(
        self,
        input: Any,
        normalized_shape: Sequence[int],
        weight: Any = None,
        bias: Any = None,
        eps: float = 1e-5,
    ) -> Signal:
        x, shape = as_signal(input), tuple(normalized_shape)
        if x.shape[-len(shape) :] != shape:
            raise UnsupportedError(f"it takes samples that end in {shape}, but gets {x.shape}")
        y = self.apply(x, functools.partial(_standardized, size=math.prod(shape), eps=eps))
        if weight is None and bias is None:
            return y
        if math.prod(shape) != x.width:
            raise UnsupportedError(
                f"its weights are shared within samples of {x.shape}; normalize each sample "
                "whole, or give elementwise_affine=False"
            )
        return self._scaled(y, x.width, weight, bias)

    def _on_batch_norm(
        self,
        input: Any,
        running_mean: Any,
        running_var: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Signal:
        x = as_signal(input)
        if training or not (isinstance(running_mean, Stored) and isinstance(running_var, Stored)):
            raise UnsupportedError(
                "it mixes the samples of a batch, which a mechanism cannot; call eval(), so that "
                "it uses its running statistics"
            )
        if (channels := running_mean.array.size) != x.shape[0]:
            raise UnsupportedError(f"it takes {channels} channels, but gets samples of {x.shape}")
        slope = 1 / np.sqrt(running_var.array + eps)
        slopes, intercepts = np.repeat([slope, -slope * running_mean.array], x.width // channels, 1)
        y = self.apply(x, Linear(slope=slopes, intercept=intercepts))
        return y if weight is None and bias is None else self._scaled(y, channels, weight, bias)

    def _scaled(self, x: Signal, channels: int, weight: Any, bias: Any) -> Signal:
        """A weight and a bias for each channel, which learn as kernels of one cell."""
        if not isinstance(weight, Stored):
            raise UnsupportedError("its weights must be a tensor that the module stores")
        weight = weight._replace(array=weight.array.reshape(-1, 1, 1))
        bias = bias._replace(array=bias.array.ravel()) if isinstance(bias, Stored) else bias
        image = x._replace(shape=(channels, x.width // channels))
        return self.convolve(1, image, weight, bias, groups=channels)._replace(shape=x.shape)


def _as_image(x: Any, axes: int) -> Signal:
    if len(as_signal(x).shape) != axes + 1:
        wanted = "(channels, height, width)" if axes == 2 else "(channels, length)"
        raise UnsupportedError(f"it takes samples of {wanted}, but gets {x.shape}")
    return as_signal(x)


def _standardized(x: Node, size: int, eps: float) -> Node:
    rows = x.reshape(-1, size)
    centred = rows - rows.mean(-1, keepdims=True)
    return (centred / ir.sqrt((centred * centred).mean(-1, keepdims=True) + eps)).reshape(x.shape)
