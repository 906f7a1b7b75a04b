"""The sizes of images and of the windows that slide over them, as users write them."""

import math
from collections.abc import Sequence

from ranvier import checks
from ranvier.errors import SettingError
from ranvier.ir import Shape
from ranvier.ir.ops import Span

Sizes = int | Sequence[int]
"""One number for all axes of an image apart from its channels, or one for each."""

MOST_CELLS = 1 << 27
"""In one padded image, and in all the windows over it."""


def as_sizes(what: str, value: object, least: int = 1) -> Shape:
    """One or two whole numbers."""
    values = [*value] if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(values) not in (1, 2):
        raise checks.refuse(what, "a number, or one for rows and one for columns", value)
    return tuple(checks.count(what, each, least) for each in values)


def as_image(what: str, value: object) -> Shape:
    """The shape (channels, length) or (channels, height, width)."""
    if not isinstance(value, Sequence) or len(value) not in (2, 3):
        raise checks.refuse(what, "(channels, height, width) or (channels, length)", value)
    return tuple(checks.count(f"each size in {what}", size) for size in value)


def per_axis(what: str, sizes: Shape, image: Shape) -> Shape:
    """A number for each axis of an image, apart from its channels."""
    if len(sizes) not in (1, len(image) - 1):
        raise checks.refuse(what, f"one number, since the image {image} has one axis", sizes)
    return sizes * (len(image) - 1) if len(sizes) == 1 else sizes


def as_plane(owner: object, image: Shape, spans: Sequence[Span]) -> tuple[Span, Span]:
    """The rows and the columns, if the window fits. An image of one axis is a single row."""
    if any(span.positions < 1 for span in spans):
        reach = tuple(span.dilation * (span.kernel - 1) + 1 for span in spans)
        raise SettingError(
            f"the window of {owner!r} spans {reach}, but its image with the padding is only "
            f"{tuple(span.padded for span in spans)}; use a smaller kernel_size, or more padding"
        )
    cells = image[0] * math.prod(max(span.padded, span.positions * span.kernel) for span in spans)
    if cells > MOST_CELLS:
        raise SettingError(
            f"the windows of {owner!r} would have {cells:,} cells; the limit is {MOST_CELLS:,}"
        )
    rows, columns = [Span(1, 1), *spans][-2:]
    return rows, columns
