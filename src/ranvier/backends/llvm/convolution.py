"""A convolution and its transposes, as matrix products on a view of an image's windows.

Vectors lie along the batch if that fills them, and otherwise along the rows of one image. Either
way, a part of the batch at a time is copied into buffers that have the padding and stay in the
cache. From there on, a tensor's last three axes are one that is looped over, one that is tiled,
and the lanes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from ranvier.backends.llvm.code import Code, Index, Module, Value, Values
from ranvier.backends.llvm.columns import is_far
from ranvier.backends.llvm.elementwise import copy, map_elements
from ranvier.backends.llvm.memory import LINE, View, lanes_for, round_up
from ranvier.backends.llvm.product import best_tile
from ranvier.backends.llvm.reduction import across_lanes
from ranvier.backends.llvm.sharing import Span, cut
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Kind, Node, Op, Shape, Type
from ranvier.ir.ops import IMAGES, KERNELS, RESULTS, ROLES, Window

# About this many multiplications make the cost of going round a loop negligible.
_UNROLLED_TERMS = 48
# With fewer parts of the batch than this, threads share the filters or channels too.
_ENOUGH_PARTS = 8
_TERMS_FOR_A_COPY = 128
_PARTIAL_SUM_BYTES = 4 << 20
# What is left of the speed when vectors are put together from single numbers.
_COPIED_SINGLY, _LOADED_SINGLY = 0.7, 0.25


class Convolution:
    """Writes one of the three ops."""

    def __init__(self, module: Module, node: Node) -> None:
        self._op, self._registers = node.op, module.target.registers
        self._window: Window = node.attr
        shapes = dict(zip(ROLES[node.op], (x.shape for x in (*node.args, node)), strict=True))
        self._channels, (self._filters, _, width, batch) = shapes[IMAGES][0], shapes[RESULTS]
        most = lanes_for(module, 1 << 30)
        along_rows = width / round_up(width, most) * (_COPIED_SINGLY if batch > 1 else 1)
        along_rows *= _LOADED_SINGLY if self._window.columns.stride > 1 else 1
        self._is_along_batch = batch > 1 and batch / round_up(batch, most) > along_rows
        self._lanes = lanes_for(module, batch if self._is_along_batch else width)
        self._batch, self._weights = batch, math.prod(shapes[KERNELS])
        self._itemsize = Kind.FLOAT.dtype(module.precision).itemsize
        self.cost = self._weights * math.prod(shapes[RESULTS][1:]) // self._lanes
        """About how many vector instructions it takes."""

    def parts(self, most_sums: int) -> tuple[Shape, Shape]:
        """The samples and the layers that can be worked on apart, and how many make a part.

        The layers are the channels on the way back, and otherwise the filters.
        """
        # Samples in one cache line stay with one thread.
        samples = max(self._lanes if self._is_along_batch else 1, LINE // self._itemsize)
        if self._op is Op.CORRELATE:
            sums = min(most_sums, max(1, _PARTIAL_SUM_BYTES // (self._weights * self._itemsize)))
            samples = round_up(-(-self._batch // sums), self._lanes if self._is_along_batch else 1)
        layers = self._channels if self._op is Op.CONVOLVE_BACK else self._filters
        # Each part copies all that it reads, which only many taps and layers make up for.
        taps = self._window.rows.kernel * self._window.columns.kernel
        pieces = -(-_ENOUGH_PARTS // -(-self._batch // samples)) if self._window.groups == 1 else 1
        size = round_up(
            max(-(-layers // pieces), _TERMS_FOR_A_COPY // taps), LINE // self._itemsize
        )
        return (self._batch, layers), (min(samples, self._batch), min(size, layers))

    def narrowed(
        self, code: Code, views: Sequence[View], samples: Span, layers: Span
    ) -> list[View]:
        """The two operands and the target, for one part."""
        spans: dict[str, list[Span | None]] = {
            IMAGES: [None, None, None, samples],
            RESULTS: [layers, None, None, samples],
            KERNELS: [None, None, None, layers],
        }
        if self._op is Op.CONVOLVE_BACK:
            spans[IMAGES][0], spans[RESULTS][0] = layers, None
            spans[KERNELS] = [layers] if self._window.groups == 1 else []
        roles = zip(views, ROLES[self._op], strict=True)
        return [cut(code, view, *spans[role]) for view, role in roles]

    def buffers(self, layers: int | None = None) -> list[Type]:
        """The memory for some of the padded images, and for the same samples of the results."""
        (rows, columns, _), is_back = self._window, self._op is Op.CONVOLVE_BACK
        shapes = [
            (layers if layers and is_back else self._channels, rows.padded, columns.padded),
            (
                layers if layers and not is_back else self._filters,
                rows.positions,
                columns.positions,
            ),
        ][: 1 if self._op is Op.CONVOLVE else 2]
        if not self._is_along_batch:
            return [Type(shape) for shape in shapes]
        # A cell's channels lie together. An odd number of them spreads cells over the cache's sets.
        return [Type((*cells, channels | 1, self._lanes)) for channels, *cells in shapes]

    def write(self, code: Code, *views: View) -> None:
        """Store the result. The views are the two operands, the target and the buffers."""
        self._code, self._vectors = code, Vectors(code, self._lanes)
        given, (rows, columns, _) = dict(zip(ROLES[self._op], views, strict=False)), self._window
        is_padded = (rows.padded, columns.padded) != (rows.size, columns.size)
        if is_padded and self._op is not Op.CONVOLVE_BACK:
            _clear(code, views[3])
        if self._op is Op.CORRELATE:
            _clear(code, given[KERNELS])

        def part(first: Index, count: int) -> None:
            images, results = (given[r].narrow(code, 3, first, count) for r in (IMAGES, RESULTS))
            padded = self._in_buffer(views[3], images.shape[0], count)
            inside = padded.narrow(code, 1, rows.before, rows.size)
            inside = inside.narrow(code, 2, columns.before, columns.size)
            if self._op is Op.CONVOLVE_BACK:
                _clear(code, views[3])
            else:
                copy(code, images, inside)
            if self._op is not Op.CONVOLVE:
                copy(code, results, results := self._in_buffer(views[4], results.shape[0], count))
            self._groups(self._windows(padded), given[KERNELS], results)
            if self._op is Op.CONVOLVE_BACK:
                copy(code, inside, images)

        code.tiles(given[IMAGES].shape[3], self._lanes if self._is_along_batch else 1, part)

    def _in_buffer(self, buffer: View, channels: int, count: int) -> View:
        """A buffer as (channels, rows, columns, batch)."""
        if not self._is_along_batch:
            return buffer.unsqueezed((*buffer.shape, 1)).narrow(self._code, 0, 0, channels)
        used = buffer.narrow(self._code, 2, 0, channels).narrow(self._code, 3, 0, count)
        return replace(used, room=self._lanes).axes((2, 0, 1, 3))

    def _windows(self, padded: View) -> View:
        """As (channels, the kernel's rows and columns, the result's rows and columns, batch)."""
        (rows, columns, _), (channel, down, along, sample) = self._window, padded.strides
        shape = (rows.kernel, columns.kernel, rows.positions, columns.positions)
        steps = (rows.dilation, columns.dilation, rows.stride, columns.stride)
        strides = (step * stride for step, stride in zip(steps, (down, along) * 2, strict=True))
        return replace(
            padded,
            shape=(padded.shape[0], *shape, padded.shape[3]),
            strides=(channel, *strides, sample),
            room=padded.room if self._is_along_batch else 0,
        )

    def _groups(self, windows: View, kernels: View, results: View) -> None:
        code, groups = self._code, self._window.groups
        if not self._is_along_batch:
            windows, results = windows.axes((0, 1, 2, 5, 3, 4)), results.axes((0, 3, 1, 2))
        write = {Op.CONVOLVE: self._forward, Op.CONVOLVE_BACK: self._back}.get(self._op, self._sums)

        def share(view: View, axis: int, group: Index) -> View:
            size = view.shape[axis] // groups
            first = (
                group * size if isinstance(group, int) else code.pure(f"mul i64 {group}, {size}")
            )
            return view.narrow(code, axis, first, size)

        code.each(
            groups,
            lambda at: write(share(windows, 0, at), share(kernels, 3, at), share(results, 0, at)),
        )

    def _blocks(self, views: Sequence[View], size: int, write: Callable[..., None]) -> None:
        """Call ``write`` on each tile of so many vectors, with views that end in (tile, lanes)."""
        code = self._code

        def narrowed(views: Sequence[View], axis: int, first: Index, count: int) -> list[View]:
            return [view.narrow(code, len(view.shape) + axis, first, count) for view in views]

        def line(at: Index) -> None:
            lines = [view.row(code, at, len(view.shape) - 3) for view in views]
            code.tiles(length, size, lambda first, n: tile(narrowed(lines, -2, first, n)))

        def tile(parts: list[View]) -> None:
            code.tiles(width, self._lanes, lambda first, n: write(*narrowed(parts, -1, first, n)))

        lines, length, width = views[0].shape[-3:]
        code.each(lines, line)

    def _forward(self, windows: View, kernels: View, results: View) -> None:
        code, filters = self._code, results.shape[0]
        tile = best_tile(filters, results.shape[2], self._registers)

        def block(cells: View, target: View) -> None:
            def some(first: Index, count: int) -> None:
                sums = self._products(kernels.narrow(code, 3, first, count), cells)
                self._store(sums, target.narrow(code, 0, first, count), adds=False)

            code.tiles(filters, tile.rows, some)

        self._blocks([windows, results], tile.vectors, block)

    def _back(self, windows: View, kernels: View, results: View) -> None:
        """Each tap adds its share to the cells that it met, so strides waste no work."""
        code, channels = self._code, windows.shape[0]
        tile = best_tile(channels, results.shape[2], self._registers)

        def block(cells: View, source: View) -> None:
            def some(first: Index, count: int) -> None:
                views = [view.narrow(code, 0, first, count) for view in (kernels, cells)]
                _each(code, views, (1, 1), tap)

            def tap(weights: View, target: View) -> None:
                self._store(self._products(weights.axes((1, 0)), source), target, adds=True)

            code.tiles(channels, tile.rows, some)

        self._blocks([windows, results], tile.vectors, block)

    def _products(self, weights: View, lines: View) -> Values:
        """The sums of (..., rows) times (..., tile, lanes), for each row and then each vector."""
        code, vectors, (*_, length, count) = self._code, self._vectors, lines.shape
        height = weights.shape[-1]

        def add(weights: View, lines: View, sums: Values) -> Values:
            if len(weights.shape) > 1:
                terms = height * length * math.prod(weights.shape[1:-1])
                return code.loop(
                    weights.shape[0],
                    lambda at, sums: add(weights.row(code, at), lines.row(code, at), sums),
                    sums,
                    unroll=max(1, _UNROLLED_TERMS // terms),
                )
            loaded = [vectors.load(lines.row(code, at), count) for at in range(length)]
            return self._added(
                sums, height, lambda row: vectors.load(weights.row(code, row), 1), loaded
            )

        return add(weights, lines, [vectors.constant(0, Kind.FLOAT)] * (height * length))

    def _added(
        self, sums: Values, height: int, load: Callable[[int], Value], held: Values
    ) -> Values:
        """Sums with an outer product added, whose left factors are loaded one at a time."""
        apply, found = self._vectors.apply, list[Value]()
        for row in range(height):
            factor = load(row)
            for vector in held:
                product = apply(Op.MUL, Kind.FLOAT, factor, vector)
                found.append(apply(Op.ADD, Kind.FLOAT, product, sums[len(found)]))
        return found

    def _store(self, sums: Values, target: View, *, adds: bool) -> None:
        code, vectors, (_, length, count) = self._code, self._vectors, target.shape
        for at, total in enumerate(sums):
            place = target.row(code, at // length).row(code, at % length)
            if adds:
                total = vectors.apply(Op.ADD, Kind.FLOAT, vectors.load(place, count), total)
            vectors.store(place, count, total)

    def _sums(self, windows: View, kernels: View, results: View) -> None:
        """The kernels, a tile of channels or of taps by a tile of filters at a time."""
        code, (channels, _, taps, filters) = self._code, kernels.shape
        order = (1, 2, 0) if channels >= min(taps, 4) else (0, 1, 2)
        windows, kernels = windows.axes((*order, 3, 4, 5)), kernels.axes((*order, 3))
        tile = best_tile(kernels.shape[2], filters, self._registers)
        axis = 0 if self._is_along_batch else 1
        extent = results.shape[1 + axis]
        size = results.itemsize * math.prod(results.shape[2 + axis : 3])
        size *= round_up(results.shape[3], self._lanes) * (channels + filters)
        # Bands of equal height need no second copy of the code.
        height = max(
            n
            for n in range(1, extent + 1)
            if n == 1 or (not extent % n and not is_far(code.module, n * size))
        )

        def band(top: Index, rows: int) -> None:
            def some(first: Index, count: int) -> None:
                source = results.narrow(code, 1 + axis, top, rows).narrow(code, 0, first, count)
                views = (
                    windows.narrow(code, 3 + axis, top, rows),
                    kernels.narrow(code, 3, first, count),
                )
                _each(code, views, (0, 0), functools.partial(tiles, source))

            code.tiles(filters, tile.vectors, some)

        def tiles(source: View, cells: View, target: View) -> None:
            code.tiles(
                target.shape[0],
                tile.rows,
                lambda at, n: self._dots(
                    cells.narrow(code, 0, at, n), source, target.narrow(code, 0, at, n)
                ),
            )

        code.tiles(extent, height, band)

    def _dots(self, cells: View, source: View, target: View) -> None:
        """Add to a matrix the sums of all products of a row of one tensor and a row of another."""
        code, vectors, (height, width) = self._code, self._vectors, target.shape
        zero = vectors.constant(0, Kind.FLOAT)

        def load(view: View, row: int) -> Value:
            count = view.shape[1]
            return vectors.masked(vectors.load(view.row(code, row), count), count, zero)

        def add(left: View, right: View, sums: Values) -> Values:
            if len(left.shape) > 2:
                return code.loop(
                    left.shape[1],
                    lambda at, sums: add(left.row(code, at, 1), right.row(code, at, 1), sums),
                    sums,
                )

            def run(first: Index, count: int, sums: Values) -> Values:
                one, other = (view.narrow(code, 1, first, count) for view in (left, right))
                held = [load(other, row) for row in range(width)]
                return self._added(sums, height, functools.partial(load, one), held)

            return code.fold_tiles(left.shape[1], vectors.lanes, run, sums)

        sums = add(cells, source, [zero] * (height * width))
        totals = Vectors(code, 1 << (width - 1).bit_length())
        for row in range(height):
            partials = [*sums[row * width :][:width], *[zero] * (totals.lanes - width)]
            total = across_lanes(
                code,
                partials,
                vectors.lanes,
                lambda v: functools.partial(v.apply, Op.ADD, Kind.FLOAT),
            )
            place = replace(target.row(code, row), room=0)
            totals.store(
                place, width, totals.apply(Op.ADD, Kind.FLOAT, totals.load(place, width), total)
            )


def _each(
    code: Code, views: Sequence[View], axes: Sequence[int], write: Callable[..., None]
) -> None:
    """Call ``write`` for each position along some axes, which are taken away one after another."""
    if not axes:
        write(*views)
        return
    code.each(
        views[0].shape[axes[0]],
        lambda at: _each(code, [view.row(code, at, axes[0]) for view in views], axes[1:], write),
    )


def _clear(code: Code, view: View) -> None:
    map_elements(code, [], [view], lambda vectors, _: [vectors.constant(0, Kind.FLOAT)], cost=1)
