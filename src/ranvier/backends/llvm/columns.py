"""Reduce along an axis that is not the last, a vector at a time, computing terms on the way."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ranvier.backends.llvm.code import Code, Index, Module, Value, Values
from ranvier.backends.llvm.elementwise import Compute
from ranvier.backends.llvm.memory import View, lanes_for
from ranvier.backends.llvm.vectors import Vectors
from ranvier.ir import Op

_MOST_VECTORS = 8
_CHAINS = 8
_MOST_INSTRUCTIONS = 96

BAND_ROWS = 16


def is_far(module: Module, size: int) -> bool:
    """Whether so many bytes are likely to come from beyond the core's own caches."""
    return size > module.target.second_cache_bytes // 4


@dataclass
class ColumnFold:
    """``compute`` gives a value for each target and then the term, in ``cost`` instructions."""

    code: Code
    combine: Op
    compute: Compute
    cost: int
    is_banded: bool
    """Whether to go through bands of rows, in memory order, as suits a far cache."""

    def write(
        self, sources: Sequence[View], targets: Sequence[View], total: View, axis: int
    ) -> None:
        """Combine terms along an axis. The views have one shape, and ``total`` lacks that axis."""
        self._sources = len(sources)
        self._vectors = Vectors(self.code, lanes_for(self.code.module, total.shape[-1]))
        *outer, last = (other for other in range(len(total.shape) + 1) if other != axis)
        self._enter([view.axes([*outer, axis, last]) for view in (*sources, *targets)], total)

    def _enter(self, views: list[View], total: View) -> None:
        code = self.code
        if len(total.shape) > 1:
            code.each(
                total.shape[0],
                lambda at: self._enter([view.row(code, at) for view in views], total.row(code, at)),
            )
            return
        rows, width = views[0].shape
        if not self.is_banded:
            self._band(views, total, is_first=True)
            return

        def band(first: Index, count: int) -> None:
            self._band(
                [view.narrow(code, 0, first, count) for view in views], total, is_first=False
            )

        neutral = self._vectors.neutral(self.combine, total.kind)
        code.tiles(
            width,
            self._vectors.lanes,
            lambda at, count: self._vectors.store(total.narrow(code, 0, at, count), count, neutral),
        )
        code.tiles(rows, BAND_ROWS, band)

    def _band(self, views: list[View], total: View, is_first: bool) -> None:
        # Each vector of a tile needs a register for its total, and one for each operand it keeps.
        kept = sum(not view.strides[0] and bool(view.strides[1]) for view in views)
        fitting = (self.code.module.target.registers - 6) // (1 + kept)
        size = max(1, min(fitting, _MOST_VECTORS, _MOST_INSTRUCTIONS // self.cost))

        def tile(start: Index, count: int) -> None:
            columns = [view.narrow(self.code, 1, start, count) for view in views]
            self._tile(columns, total.narrow(self.code, 0, start, count), is_first)

        self.code.tiles(total.shape[0], self._vectors.lanes << (size.bit_length() - 1), tile)

    def _tile(self, views: list[View], total: View, is_first: bool) -> None:
        code, vectors, (rows, width) = self.code, self._vectors, views[0].shape
        runs = [(at, min(vectors.lanes, width - at)) for at in range(0, width, vectors.lanes)]
        sources, size = views[: self._sources], self.cost * len(runs)

        def load(view: View, run: tuple[int, int]) -> Value:
            return vectors.load(view.narrow(code, 0, *run), run[1])

        kept = {
            (position, run): load(view.row(code, 0), run)
            for position, view in enumerate(sources)
            if not view.strides[0]
            for run in runs
        }

        def add_row(lines: list[View], totals: Values) -> Values:
            following = []
            shared = {
                position: load(lines[position], runs[0])
                for position, view in enumerate(sources)
                if view.strides[0] and not view.strides[1]
            }
            for run, so_far in zip(runs, totals, strict=True):
                operands = [
                    kept.get((position, run)) or shared.get(position) or load(line, run)
                    for position, line in enumerate(lines[: self._sources])
                ]
                *results, term = self.compute(vectors, operands)
                for line, result in zip(lines[self._sources :], results, strict=True):
                    vectors.store(line.narrow(code, 0, *run), run[1], result)
                following.append(vectors.apply(self.combine, total.kind, term, so_far))
            return following

        # Few totals would each wait for its own last sum, so alternate rows have their own.
        ways = max(1, min(_CHAINS // len(runs), _MOST_INSTRUCTIONS // size, rows // 8))

        def add_rows(start: Index, count: int, totals: Values) -> Values:
            band, found = [view.narrow(code, 0, start, count) for view in views], [*totals]
            for row in range(count):
                own = slice(row * len(runs), (row + 1) * len(runs))
                found[own] = add_row([view.row(code, row) for view in band], found[own])
            return found

        neutral = vectors.neutral(self.combine, total.kind)
        first = [neutral if is_first else load(total, run) for run in runs]
        first += [neutral] * len(runs) * (ways - 1)
        unroll = max(1, _MOST_INSTRUCTIONS // (size * ways))
        totals = code.fold_tiles(rows, ways, add_rows, first, unroll)
        join = functools.partial(vectors.apply, self.combine, total.kind)
        for at, run in enumerate(runs):
            value = functools.reduce(join, totals[at :: len(runs)])
            vectors.store(total.narrow(code, 0, *run), run[1], value)
