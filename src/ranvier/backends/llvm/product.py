"""Matrix products, with the running sums of a whole tile held in registers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ranvier.backends.llvm.code import Code, Index, Module, Value, Values
from ranvier.backends.llvm.memory import LINE, View, lanes_for, round_up
from ranvier.backends.llvm.reduction import CHAINS, along_rows
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Kind, Op

# From this many rows on, it pays to transpose a right operand that is stored by columns.
_ROWS_WORTH_PACKING = 4
_UNROLLED_TERMS = 24


class Tile(NamedTuple):
    """How many rows, and how many vectors of columns, are summed at once."""

    rows: int
    vectors: int


def wants_packing(left: View, right: View) -> bool:
    """Whether the right operand should first be copied into rows."""
    by_rows = right.shape[1] == 1 or right.strides[1] in (0, right.itemsize)
    by_columns = right.strides[0] == right.itemsize
    return not by_rows and (left.shape[0] >= _ROWS_WORTH_PACKING or not by_columns)


def strip_height(module: Module, left: View, right: View) -> int:
    """How many rows of the result to finish at a time, so that the smaller operand stays cached."""
    rows, columns = left.shape[0], right.shape[1]
    if rows < columns or columns == 1:
        return rows
    return best_tile(rows, -(-columns // lanes_for(module, columns)), module.target.registers).rows


def _is_by_columns(right: View) -> bool:
    return right.strides[0] == right.itemsize and right.strides[1] != right.itemsize


def cost(module: Module, left: View, right: View) -> int:
    """About how many vector instructions a product takes. Few rows share no loads."""
    (rows, depth), columns = left.shape, right.shape[1]
    if columns == 1:
        rows, columns = columns, rows
    return max(rows, _ROWS_WORTH_PACKING) * depth * -(-columns // lanes_for(module, columns))


def block_shape(module: Module, left: View, right: View, room: int = 0) -> tuple[int, int]:
    """The rows and columns of a large product to make at a time.

    Blocks go down a panel of columns. If it can be so narrow, its part of the right operand fits
    in ``room`` bytes, or by default in half of the nearest cache.
    """
    (rows, depth), columns = left.shape, right.shape[1]
    lanes = lanes_for(module, columns)
    if columns == 1:
        return min(rows, 4 * lanes_for(module, rows)), 1
    if _is_by_columns(right):
        return rows, min(columns, max(lanes, LINE // right.itemsize))
    tile = best_tile(rows, -(-columns // lanes), module.target.registers)
    width = tile.vectors * lanes
    tiles = (room or module.target.first_cache_bytes // 2) // (depth * width * right.itemsize)
    panel = round_up(width * max(1, tiles), math.lcm(width, LINE // right.itemsize))
    return tile.rows, min(columns, panel)


@functools.cache
def best_tile(rows: int, vectors: int, registers: int) -> Tile:
    """The tile that needs the fewest cycles, on a core with two loads and two sums to a cycle."""

    def cycles(tile: Tile) -> float:
        def pieces(extent: int, size: int) -> list[tuple[int, int]]:
            return [(size, extent // size), (extent % size, extent % size > 0)]

        total = 0.0
        for height, down in pieces(rows, tile.rows):
            for width, along in pieces(vectors, tile.vectors):
                total += (
                    down
                    * along
                    * (max(height * width, height + width, CHAINS) + 0.3 * (height + width))
                )
        # Each ragged edge is more code to compile.
        return total * (1 + 0.02 * (rows % tile.rows > 0) + 0.02 * (vectors % tile.vectors > 0))

    fitting = (
        Tile(height, width)
        for height in range(1, min(rows, 12) + 1)
        for width in range(1, min(vectors, 16) + 1)
        if height * width + (width if height > 1 else 0) + 1 <= registers
    )
    return min(fitting, key=cycles)


def multiply(
    code: Code,
    left: View,
    right: View,
    target: View,
    meanwhile: Callable[..., None] | None = None,
    others: Sequence[View] = (),
) -> None:
    """Store the product of two matrices.

    Before a run of a row is stored, ``meanwhile`` gets that run of ``others``, which are shaped
    like the target. Where it can be, that work is spread among the multiplications.
    """
    if meanwhile and (right.shape[1] == 1 or _is_by_columns(right)):
        before = meanwhile
        code.each(target.shape[0], lambda at: before(*(view.row(code, at) for view in others)))
        meanwhile, others = None, ()
    if right.shape[1] == 1:
        left, right, target = (view.axes((1, 0)) for view in (right, left, target))
    (rows, depth), columns = left.shape, right.shape[1]
    if _is_by_columns(right):

        def dots(row: Index) -> None:
            factors = [left.row(code, row).broadcast((columns, depth)), right.axes((1, 0))]
            along_rows(code, factors, target.row(code, row), Op.ADD)

        code.each(rows, dots)
        return
    vectors = Vectors(code, lanes_for(code.module, columns))
    tile = best_tile(rows, -(-columns // vectors.lanes), code.module.target.registers)

    def panel(start: Index, width: int) -> None:
        factor, *results = (v.narrow(code, 1, start, width) for v in (right, target, *others))

        def block(first: Index, height: int) -> None:
            part, *sums = (view.narrow(code, 0, first, height) for view in (left, *results))
            _multiply_tile(vectors, part, factor, meanwhile, *sums)

        code.tiles(rows, tile.rows, block)

    code.tiles(columns, tile.vectors * vectors.lanes, panel)


def _multiply_tile(
    vectors: Vectors,
    left: View,
    right: View,
    meanwhile: Callable[..., None] | None,
    target: View,
    *others: View,
) -> None:
    code, (height, depth), width = vectors.code, left.shape, right.shape[1]
    runs = [(at, min(vectors.lanes, width - at)) for at in range(0, width, vectors.lanes)]
    size = height * len(runs)
    # A small tile sums alternate terms apart, so that no sum waits for the one before.
    ways = max(1, min(CHAINS // size, depth // 3))
    zero = vectors.constant(0, Kind.FLOAT)
    add = functools.partial(vectors.apply, Op.ADD, Kind.FLOAT)

    def add_run(first: Index, terms: int, sums: Values) -> Values:
        factors = left.narrow(code, 1, first, terms), right.narrow(code, 0, first, terms)
        unroll = max(1, _UNROLLED_TERMS // (size * ways))
        return code.fold_tiles(terms, ways, functools.partial(add_terms, *factors), sums, unroll)

    def add_terms(left: View, right: View, start: Index, count: int, sums: Values) -> Values:
        scales, lines = left.narrow(code, 1, start, count), right.narrow(code, 0, start, count)
        totals = list(sums)
        for term in range(count):
            line = lines.row(code, term)
            loaded = [vectors.load(line.narrow(code, 0, *run), run[1]) for run in runs]
            for row in range(height):
                scale = vectors.load(scales.row(code, row).row(code, term), 1)
                for at, vector in enumerate(loaded, (term % ways * height + row) * len(runs)):
                    product = vectors.apply(Op.MUL, Kind.FLOAT, scale, vector)
                    totals[at] = product if totals[at] is zero else add(product, totals[at])
        return totals

    def take_turns(row: Index, sums: Values) -> Values:
        assert meanwhile is not None
        meanwhile(*(view.row(code, row) for view in others))
        return add_run(code.pure(f"mul i64 {row}, {share}"), share, sums)

    sums: Values = [zero] * size * ways
    share = depth // height if meanwhile else 0
    if meanwhile:
        sums = code.loop(height, take_turns, sums)
    sums = add_run(share * height, depth - share * height, sums)
    for row in range(height):
        line = target.row(code, row)
        for at, run in enumerate(runs, row * len(runs)):
            parts: list[Value] = list(sums[at::size])
            while len(parts) > 1:
                parts = [*parts[2:], add(parts[0], parts[1])]
            vectors.store(line.narrow(code, 0, *run), run[1], parts[0])
