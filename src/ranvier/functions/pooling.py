"""Pooling: functions that shrink an image, by reducing each of its windows to one number."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ranvier import checks
from ranvier.component import Once, Scope
from ranvier.errors import SettingError
from ranvier.functions.images import Sizes, as_image, as_plane, as_sizes, per_axis
from ranvier.functions.reshaping import Reshaping
from ranvier.ir import Node, Shape, pooling
from ranvier.ir.ops import Span

__all__ = ["AveragePool", "MaxPool"]


class Pool(Reshaping):
    """What the kinds of pooling share. Their sizes are fixed by the constructor."""

    settings: ClassVar = dict.fromkeys(("image", "kernel_size", "stride", "padding", "ceil_mode"))

    image, kernel_size, stride, padding = (Once[Shape]() for _ in range(4))
    ceil_mode = Once[bool]()

    def __init__(
        self,
        image: Sequence[int],
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
    ) -> None:
        name = type(self).__name__
        self.image = as_image(f"image of {name}", image)

        def sizes(argument: str, value: object, least: int) -> Shape:
            what = f"{argument} of {name}"
            return per_axis(what, as_sizes(what, value, least), self.image)

        self.kernel_size = sizes("kernel_size", kernel_size, 1)
        self.stride = self.kernel_size if stride is None else sizes("stride", stride, 1)
        self.padding = sizes("padding", padding, 0)
        self.ceil_mode = checks.flag(f"ceil_mode of {name}", ceil_mode)
        if any(2 * p > k for p, k in zip(self.padding, self.kernel_size, strict=True)):
            raise checks.refuse(f"padding of {name}", "at most half of kernel_size", padding)
        super().__init__()
        self._plane()

    def _take_arguments(self, default_variable: object, given: dict[str, object]) -> None:
        """The constructor has taken them all."""

    def _plane(self) -> tuple[Span, Span]:
        spans = []
        for size, kernel, stride, padding in zip(
            self.image[1:], self.kernel_size, self.stride, self.padding, strict=True
        ):
            span = Span(size, kernel, stride, 1, padding, padding)
            # One more window may hang over the edge, if it starts within the image.
            if self.ceil_mode and span.positions * stride < padding + size:
                span = span._replace(after=padding + stride - 1)
            spans.append(span)
        return as_plane(self, self.image, spans)

    @property
    def output_image(self) -> Shape:
        """The shape of the result, as an image."""
        return self.image[0], *(span.positions for span in self._plane()[3 - len(self.image) :])

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """The pooled image of each port, flat."""
        rows, columns = self._plane()
        for x in ports:
            if x.size != (size := math.prod(self.image)):
                raise SettingError(
                    f"{self!r} takes an image of {self.image}, which is {size} units, but it is "
                    f"given {x.size}; change its image, or the mechanism's input_shapes"
                )
        images = [x.reshape(-1, rows.size, columns.size) for x in ports]
        return [self._pooled(x, rows, columns).ravel() for x in images]

    def _pooled(self, images: Node, rows: Span, columns: Span) -> Node:
        raise NotImplementedError


class MaxPool(Pool):
    """The largest value in each window of an image, as torch's ``MaxPool1d`` or ``MaxPool2d``.

    Args:
        image: The shape that the units stand for: (channels, height, width) or (channels, length).
        kernel_size: The size of a window: one number, or one for each axis.
        stride: The distance between windows. By default, their size.
        padding: How many cells, which never win, are added at each edge.
        ceil_mode: Whether a last window may hang over the edge.
    """

    def _pooled(self, images: Node, rows: Span, columns: Span) -> Node:
        return pooling.max_pool(images, rows, columns)


class AveragePool(Pool):
    """The mean of each window of an image, as torch's ``AvgPool1d`` or ``AvgPool2d``.

    Args:
        image: The shape that the units stand for: (channels, height, width) or (channels, length).
        kernel_size: The size of a window: one number, or one for each axis.
        stride: The distance between windows. By default, their size.
        padding: How many zeros are added at each edge.
        ceil_mode: Whether a last window may hang over the edge. What hangs over does not count.
        count_include_pad: Whether the zeros of the padding count in a mean.
    """

    settings: ClassVar = {**Pool.settings, "count_include_pad": True}

    count_include_pad = Once[bool]()

    def __init__(
        self,
        image: Sequence[int],
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.count_include_pad = checks.flag("count_include_pad of AveragePool", count_include_pad)
        super().__init__(image, kernel_size, stride, padding, ceil_mode)

    def _pooled(self, images: Node, rows: Span, columns: Span) -> Node:
        counts = []
        for span in (rows, columns):
            cells, margin = pooling.cells_of(span), span.before * self.count_include_pad
            counts.append(((cells >= -margin) & (cells < span.size + margin)).sum(1))
        return pooling.average_pool(images, rows, columns, 1.0 * np.outer(*counts))
