"""Write each step's loop: in line, as a function that equal steps share, or in parts for threads.

A cost counts vector instructions.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ranvier.backends.llvm import epilogue, product, reduction, tables
from ranvier.backends.llvm.code import Code, Values
from ranvier.backends.llvm.columns import BAND_ROWS, ColumnFold, is_far
from ranvier.backends.llvm.convolution import Convolution
from ranvier.backends.llvm.elementwise import Formula, copy, map_elements
from ranvier.backends.llvm.memory import Arena, View, lanes_for, round_up
from ranvier.backends.llvm.sharing import Sharing, Span, cut, is_large, part_shape
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Kind, Node, Op, Type

# A large copy waits for the caches, so each vector takes as long as several instructions.
_COPY_COST = 12
# A long sum is cut into at most so many partial sums, whatever the number of threads.
_PARTIAL_SUMS = 16


@dataclass
class Kernels:
    """Writes the loops of one block. With ``are_calls``, each is a function."""

    code: Code
    arena: Arena
    sharing: Sharing
    are_calls: bool

    def _whole(self, write: Callable[..., None], *views: View) -> None:
        """Call ``write(code, *views)``, in this function or in one of its own."""
        if not self.are_calls:
            write(self.code, *views)
            return
        # Offsets go as literals. As pointers, they would be thousands of values live at once.
        inner = Code(self.code.module, ["ptr", "i64"] * len(views))
        pairs = zip(inner.parameters[::2], inner.parameters[1::2], strict=True)
        starts = [
            inner.get(f"getelementptr i8, ptr {base}, i64 {offset}") for base, offset in pairs
        ]
        moved = zip(views, starts, strict=True)
        write(inner, *(replace(view, pointer=start, offset=0) for view, start in moved))
        self.code.call(inner, [(view.pointer, view.offset) for view in views])

    def _vectors(self, view: View) -> int:
        *outer, width = view.squeezed().shape or (1,)
        return math.prod(outer) * -(-width // lanes_for(self.code.module, width))

    def _apart(
        self, write: Callable[..., None], views: Sequence[View], cost: int, axis: int | None = None
    ) -> None:
        """Call ``write(code, *views)``, where only positions along ``axis`` affect each other."""
        cost *= self._vectors(views[0])
        if not is_large(cost):
            self._whole(write, *views)
            return

        def part(code: Code, spans: list[Span], *views: View) -> None:
            others = [None if at == axis else span for at, span in enumerate(spans)]
            write(code, *(cut(code, view, *others) for view in views))

        self.sharing.loop(cost, views[0].shape, part_shape(views, cost, axis), part, views)

    def copy(self, source: View, target: View) -> None:
        """Copy a tensor into another of the same shape, unit axes apart."""
        self._apart(copy, [source.squeezed(), target.squeezed()], _COPY_COST)

    def map(self, formula: Formula) -> None:
        """Store a formula's results."""

        def write(code: Code, *views: View) -> None:
            map_elements(code, *formula.split(views), formula.compute, formula.cost)

        self._apart(write, formula.views, formula.cost)

    def reduce(self, source: View, target: View, combine: Op, axis: int) -> None:
        """Combine elements across the lanes of vectors."""
        write = functools.partial(reduction.reduce, combine=combine, axis=axis)
        self._apart(write, [source, target], 2, axis)

    def fold(self, formula: Formula, total: View, combine: Op, axis: int) -> None:
        """Store a formula's results, and combine its terms along an axis that is not the last."""
        views, module = formula.views, self.code.module
        shape, total = views[0].shape, total.squeezed()
        is_banded = is_far(module, shape[axis] * shape[-1] * total.itemsize)

        def write(code: Code, *views: View) -> None:
            fold = ColumnFold(code, combine, formula.compute, formula.cost, is_banded)
            fold.write(*formula.split(views[:-1]), views[-1].row(code, 0, axis), axis)

        cost = formula.cost * self._vectors(views[0])
        if len(shape) > 2 or shape[0] < 4 * BAND_ROWS or not is_large(cost):
            kept = total.unsqueezed((*shape[:axis], 1, *shape[axis + 1 :]))
            self._apart(write, [*views, kept], formula.cost, axis)
            return
        # Each thread gets whole rows of a matrix, which lie together in memory.
        rows = round_up(-(-shape[0] // _PARTIAL_SUMS), BAND_ROWS)
        partials = self.arena.allocate(Type((-(-shape[0] // rows), shape[1]), total.kind))

        def part(code: Code, spans: list[Span], partials: View, *views: View) -> None:
            own = partials.narrow(code, 0, spans[0].number)
            write(code, *(cut(code, view, *spans) for view in views), own)

        self.sharing.loop(cost, shape[:1], (rows,), part, [partials, *views])
        self.fold(Formula(lambda _, terms: terms, 2, [partials], []), total, combine, 0)

    def gather(self, table: View, indices: View, target: View) -> None:
        """Copy the chosen rows out of a table."""
        cost = _COPY_COST * self._vectors(target)
        if not is_large(cost):
            tables.gather(self.code, table, indices, target)
            return

        def part(code: Code, spans: list[Span], table: View, *views: View) -> None:
            tables.gather(code, table, *(cut(code, view, *spans) for view in views))

        sizes = part_shape([target], cost)[: len(indices.shape)]
        self.sharing.loop(cost, indices.shape, sizes, part, [table, indices, target])

    def multiply(self, left: View, right: View, target: View) -> None:
        """Store the product of two matrices."""
        if not is_large(cost := product.cost(self.code.module, left, right)):
            self._whole(product.multiply, left, right, target)
            return

        def part(code: Code, spans: list[Span], left: View, right: View, target: View) -> None:
            columns, rows = spans
            factors = cut(code, left, rows), cut(code, right, None, columns)
            product.multiply(code, *factors, cut(code, target, rows, columns))

        block = product.block_shape(self.code.module, left, right)
        self.sharing.loop(cost, target.shape[::-1], block[::-1], part, [left, right, target])

    def map_product(self, formula: Formula, left: View, right: View) -> None:
        """Store a formula whose last source is a product, which is made a block at a time."""
        module, shape = self.code.module, (left.shape[0], right.shape[1])
        cost = product.cost(module, left, right) + formula.cost * self._vectors(formula.views[-1])
        views = [left, right, *formula.views]
        if not is_large(cost):
            strip = self.arena.allocate(Type((product.strip_height(module, left, right), shape[1])))
            self._whole(functools.partial(epilogue.in_turn, formula), strip, *views)
            return
        height, width, strips = epilogue.layout(formula, module, left, right)

        def part(code: Code, spans: list[Span], left: View, right: View, *views: View) -> None:
            (columns, rows), (*others, strip) = spans, views
            factors = cut(code, left, rows), cut(code, right, None, columns)
            others = [cut(code, view, rows, columns) for view in others]
            strip = strip.narrow(code, 1, 0, columns.extent)
            epilogue.overlapped(formula, code, strip, *factors, *others)

        sizes = width, height * strips
        self.sharing.loop(cost, shape[::-1], sizes, part, views, [Type((height, width))])

    def convolve(self, node: Node, first: View, second: View, target: View) -> None:
        """Store a convolution or one of its transposes."""
        kernel = Convolution(self.code.module, node)
        if not is_large(kernel.cost):
            buffers = [self.arena.allocate(of) for of in kernel.buffers()]
            self._whole(kernel.write, first, second, target, *buffers)
            return
        shape, sizes = kernel.parts(_PARTIAL_SUMS)
        # Each part of the batch has its own share of the kernels' gradient.
        count = -(-shape[0] // sizes[0]) if node.op is Op.CORRELATE else 1
        partials = target.broadcast((1, *target.shape))
        if count > 1:
            partials = self.arena.allocate(Type((count, *target.shape)))

        def part(code: Code, spans: list[Span], *views: View) -> None:
            given = [*views[:2], views[2].row(code, spans[0].number if count > 1 else 0)]
            kernel.write(code, *kernel.narrowed(code, given, *spans), *views[3:])

        def add(vectors: Vectors, terms: Values) -> Values:
            return [functools.reduce(functools.partial(vectors.apply, Op.ADD, Kind.FLOAT), terms)]

        views = [first, second, partials]
        self.sharing.loop(kernel.cost, shape, sizes, part, views, kernel.buffers(sizes[1]))
        if count > 1:
            terms = [partials.row(self.code, at) for at in range(count)]
            self.map(Formula(add, 2 * count, terms, [target]))
