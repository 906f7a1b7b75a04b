"""Sums, maxima and minima along the last axis, across the lanes of vectors."""

import functools
from collections.abc import Callable, Sequence

from ranvier.backends.llvm.code import Code, Index, Value, Values
from ranvier.backends.llvm.memory import View, lanes_for
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Op

CHAINS = 8
"""How many independent sums keep a core busy: two units, each with a latency of four."""


def reduce(code: Code, source: View, target: View, combine: Op, axis: int) -> None:
    """Combine a tensor's elements along an axis."""
    kept = [other for other, extent in enumerate(source.shape) if other != axis and extent > 1]
    source, target = source.axes([*kept, axis]), target.axes(kept)
    if not kept:
        source, target = source.broadcast((1, *source.shape)), target.broadcast((1,))

    def enter(source: View, target: View) -> None:
        if len(target.shape) > 1:
            code.each(target.shape[0], lambda at: enter(source.row(code, at), target.row(code, at)))
        else:
            along_rows(code, [source], target, combine)

    enter(source, target)


def along_rows(code: Code, factors: Sequence[View], target: View, combine: Op) -> None:
    """Reduce each row of the elementwise product of some matrices, a vector of rows at a time."""
    rows, width = factors[0].shape
    kind = target.kind
    across, results = (Vectors(code, lanes_for(code.module, extent)) for extent in (width, rows))
    neutral = across.neutral(combine, kind)
    join = functools.partial(across.apply, combine, kind)

    def terms(views: Sequence[View], count: int) -> list[Value]:
        """One vector of each row, with the lanes beyond ``count`` made neutral."""
        shared = {view: across.load(view, count) for view in views if not view.strides[0]}
        found = []
        for row in range(views[0].shape[0]):
            parts = [shared.get(view) or across.load(view.row(code, row), count) for view in views]
            term = functools.reduce(functools.partial(across.apply, Op.MUL, kind), parts)
            found.append(across.masked(term, count, neutral))
        return found

    def tile(first: Index, height: int) -> None:
        band = [factor.narrow(code, 0, first, height) for factor in factors]
        ways = max(1, min(CHAINS // height, width // (4 * across.lanes)))

        def add_run(start: Index, count: int, totals: Values) -> Values:
            run, totals = [view.narrow(code, 1, start, count) for view in band], list(totals)
            for way, lane in enumerate(range(0, count, across.lanes)):
                used = min(across.lanes, count - lane)
                found = terms([view.narrow(code, 1, lane, used) for view in run], used)
                for at, term in enumerate(found, way * height):
                    totals[at] = term if totals[at] is neutral else join(term, totals[at])
            return totals

        totals = code.fold_tiles(width, ways * across.lanes, add_run, [neutral] * ways * height, 3)
        partials = [functools.reduce(join, totals[row::height]) for row in range(height)]
        partials += [neutral] * (results.lanes - height)
        total = across_lanes(
            code, partials, across.lanes, lambda v: functools.partial(v.apply, combine, kind)
        )
        results.store(target.narrow(code, 0, first, height), height, total)

    code.tiles(rows, results.lanes, tile)


def across_lanes(
    code: Code,
    partials: list[Value],
    lanes: int,
    joiner: Callable[[Vectors], Callable[[Value, Value], Value]],
) -> Value:
    """A vector whose nth lane combines all lanes of the nth partial. Neighbours pair off."""
    to_join = lanes
    while to_join > 1 or len(partials) > 1:
        is_alone = len(partials) == 1
        pairs = (
            [(partials[0], None)] if is_alone else zip(partials[::2], partials[1::2], strict=True)
        )
        both = lanes if is_alone else 2 * lanes
        lanes = both // 2 if to_join > 1 else both
        vectors = Vectors(code, lanes)
        if to_join > 1:
            partials = [
                joiner(vectors)(*(vectors.shuffle(a, b, range(odd, both, 2)) for odd in (0, 1)))
                for a, b in pairs
            ]
        else:
            partials = [vectors.shuffle(a, b, range(both)) for a, b in pairs]
        to_join //= 2
    return partials[0]
