"""Elementwise work on a product, a strip of rows at a time, while the strip is in the cache.

The product is the formula's last source. The views are its other sources and its targets.
"""

from collections.abc import Sequence

from ranvier.backends.llvm.code import Code, Index, Module
from ranvier.backends.llvm.elementwise import Formula, map_elements
from ranvier.backends.llvm.memory import LINE, View, lanes_for
from ranvier.backends.llvm.product import block_shape, multiply

# To overlap pays only if the product leaves the formula some registers, and has work to hide it in.
_LONGEST_OVERLAPPED, _FEWEST_REGISTERS, _FEWEST_TERMS_FOR_A_ROW = 64, 32, 8
# The last strip of a part overlaps nothing, so parts are long. But threads need enough of them.
_MOST_STRIPS, _FEWEST_PARTS = 16, 8


def _finish(formula: Formula, code: Code, product: View, *views: View) -> None:
    sources, targets = formula.split(views)
    map_elements(code, [*sources, product], targets, formula.compute, formula.cost)


def _matrices(sources: Sequence[View]) -> list[View]:
    return [view for view in sources if view.strides[0] and view.strides[1] == view.itemsize]


def in_turn(
    formula: Formula, code: Code, strip: View, left: View, right: View, *views: View
) -> None:
    """Multiply a strip, and then finish it."""

    def write(first: Index, height: int) -> None:
        factor, *rows = (view.narrow(code, 0, first, height) for view in (left, *views))
        multiply(code, factor, right, product := strip.narrow(code, 0, 0, height))
        _finish(formula, code, product, *rows)

    code.tiles(left.shape[0], strip.shape[0], write)


def layout(formula: Formula, module: Module, left: View, right: View) -> tuple[int, int, int]:
    """A large product's strips: their height and width, and how many go to ``overlapped``."""
    (rows, depth), columns, target = left.shape, right.shape[1], module.target
    height, width = block_shape(module, left, right)
    if not _matrices(formula.split(formula.views)[0]):
        return height, width, 1
    strips = rows // height
    most = min(_MOST_STRIPS, strips * -(-columns // width) // _FEWEST_PARTS, strips)
    has_room = formula.cost <= _LONGEST_OVERLAPPED and target.registers >= _FEWEST_REGISTERS
    if has_room and depth >= _FEWEST_TERMS_FOR_A_ROW * height and most > 1:
        # Equal parts need no second copy of the code.
        even = (count for count in range(most, most // 2, -1) if not strips % count)
        return height, width, next(even, most)
    # The core's own prefetching needs long rows.
    return *block_shape(module, left, right, target.second_cache_bytes // 8), 1


def overlapped(
    formula: Formula, code: Code, strip: View, left: View, right: View, *views: View
) -> None:
    """Finish each strip in the course of the next one's product, and prefetch that one's sources.

    An optimizer's roots, divisions and loads from far caches then run beside the multiplications.
    """
    height, (rows, width) = strip.shape[0], views[-1].shape
    whole = rows - rows % height if rows >= 2 * height else 0
    fetched = _matrices(formula.split(views)[0])
    lanes = lanes_for(code.module, width)

    def write(first: Index, _: int) -> None:
        before = code.pure(f"sub i64 {first}, {height}")
        earlier = [strip, *(view.narrow(code, 0, before, height) for view in views)]
        factor, *coming = (view.narrow(code, 0, first, height) for view in (left, *fetched))

        def meanwhile(*lines: View) -> None:
            def finish(start: Index, count: int) -> None:
                run = (line.narrow(code, 0, start, count) for line in lines[len(coming) :])
                _finish(formula, code, *run)

            for line in lines[: len(coming)]:
                for offset in range(0, line.shape[0] * line.itemsize, LINE):
                    code.prefetch(line.address(code, offset))
            # One vector at a time needs the fewest registers.
            is_later = code.pure(f"icmp ne i64 {first}, 0")
            code.either(is_later, lambda: code.tiles(lines[0].shape[0], lanes, finish), lambda: 0)

        multiply(code, factor, right, strip, meanwhile, [*coming, *earlier])

    if whole:
        code.tiles(whole, height, write)
        _finish(formula, code, strip, *(v.narrow(code, 0, whole - height, height) for v in views))
    if whole < rows:
        factor, *rest = (view.narrow(code, 0, whole, rows - whole) for view in (left, *views))
        in_turn(formula, code, strip, factor, right, *rest)
