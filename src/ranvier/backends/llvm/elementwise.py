"""The loop nest that computes element by element. It also copies, transposes and broadcasts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ranvier.backends.llvm.code import Code, Index, Value, Values
from ranvier.backends.llvm.memory import View, lanes_for, round_up
from ranvier.backends.llvm.vectors import Vectors

Compute = Callable[[Vectors, Values], Values]

# About this many instructions make the cost of going round a loop negligible.
_UNROLLED = 40

# A long formula is one chain of dependent instructions, so it works on several vectors in lockstep.
_LONG_FORMULA, _LOCKSTEP = 30, 4


@dataclass
class Formula:
    """Elementwise work: ``compute`` turns a vector of each source into one for each target."""

    compute: Compute
    cost: int
    sources: Sequence[View]
    targets: Sequence[View]

    @property
    def views(self) -> list[View]:
        """The sources and then the targets, without their unit axes."""
        return [view.squeezed() for view in (*self.sources, *self.targets)]

    def split(self, views: Sequence[View]) -> tuple[Sequence[View], Sequence[View]]:
        """Some stand-ins for ``views``, as sources and targets."""
        return views[: len(self.sources)], views[len(self.sources) :]


def copy(code: Code, source: View, target: View) -> None:
    """Copy a tensor into another of the same shape, unit axes apart."""
    source, target = source.squeezed(), target.squeezed()
    if len(source.shape) == 2 and source.strides[0] == target.strides[1] == source.itemsize:
        _transpose(code, source.axes((1, 0)), target)
    else:
        map_elements(code, [source], [target], lambda _, values: values, cost=2)


def _transpose(code: Code, source: View, target: View) -> None:
    """Copy a matrix's rows into another's columns, turning one square at a time in registers."""
    vectors = Vectors(code, min(lanes_for(code.module, extent) for extent in source.shape))
    side = vectors.lanes

    def square(top: Index, height: int, left: Index, width: int) -> None:
        old = source.narrow(code, 0, top, height).narrow(code, 1, left, width)
        new = target.narrow(code, 0, left, width).narrow(code, 1, top, height)
        rows = [vectors.load(old.row(code, row), width) for row in range(height)]
        rows += rows[:1] * (side - height)
        # Swap the two corners off the diagonal of every block: the largest blocks first.
        for half in (side >> shift for shift in range(1, side.bit_length())):
            upper = [lane + side - half if lane & half else lane for lane in range(side)]
            lower = [lane + side if lane & half else lane + half for lane in range(side)]
            rows = [
                vectors.shuffle(rows[row & ~half], rows[row | half], lower if row & half else upper)
                for row in range(side)
            ]
        for row in range(width):
            vectors.store(new.row(code, row), height, rows[row])

    def band(top: Index, height: int) -> None:
        code.tiles(source.shape[1], side, lambda left, width: square(top, height, left, width))

    code.tiles(source.shape[0], side, band)


def map_elements(
    code: Code, sources: Sequence[View], targets: Sequence[View], compute: Compute, cost: int
) -> None:
    """Store ``compute(vectors, loaded)`` in the targets; it takes about ``cost`` instructions.

    All views have one shape, unit axes apart. A target may coincide with a source.
    """
    views = [view.squeezed() for view in (*sources, *targets)]
    if not views[-1].shape:
        views = [view.broadcast((1,)) for view in views]
    _Nest(code, len(sources), views[-1].shape[-1], compute, cost).enter(views, {})


class _Nest:
    def __init__(self, code: Code, sources: int, width: int, compute: Compute, cost: int) -> None:
        self.code, self.sources, self.width, self.compute = code, sources, width, compute
        self.vectors = Vectors(code, lanes_for(code.module, width))
        self.unroll = max(1, _UNROLLED // cost)
        self.lockstep = _LOCKSTEP if cost >= _LONG_FORMULA else 1

    def enter(self, views: list[View], loaded: dict[int, Value]) -> None:
        """Write the loops over the axes that the views still have."""
        *outer, _ = shape = views[-1].shape
        lanes = self.vectors.lanes
        # What no remaining loop changes is loaded here, once.
        loaded = loaded | {
            position: self.vectors.load(view, min(lanes, self.width))
            for position, view in enumerate(views[: self.sources])
            if position not in loaded
            and not any(view.strides[:-1])
            and (self.width <= lanes or not view.strides[-1])
        }
        if not outer:
            self._sweep(views, loaded)
            return
        vectors_in_row = -(-self.width // lanes)
        for extent in outer[1:]:
            vectors_in_row *= extent
        self.code.each(
            shape[0],
            lambda index: self.enter([view.row(self.code, index) for view in views], loaded),
            unroll=max(1, self.unroll // vectors_in_row),
        )

    def _sweep(self, views: list[View], loaded: dict[int, Value]) -> None:
        lanes = self.vectors.lanes
        padded = round_up(self.width, lanes)
        is_padded = all(
            view.strides[0] == 0 or (view.strides[0] == view.itemsize and view.buffer.in_arena)
            for view in views
        ) and all(view.room >= padded for view in views[self.sources :])
        if is_padded:
            views = [replace(view, shape=(padded,)) for view in views]

        def tile(start: Index, count: int) -> None:
            run, lane = [view.narrow(self.code, 0, start, count) for view in views], 0
            while lane < count:
                together = min(self.lockstep, max(1, (count - lane) // lanes))
                vectors = Vectors(self.code, lanes << (together.bit_length() - 1))
                used = min(vectors.lanes, count - lane)
                parts = [view.narrow(self.code, 0, lane, used) for view in run]
                self._vector(vectors, parts, loaded, used)
                lane += used

        size = lanes * max(self.lockstep, 1 << (min(self.unroll, 8).bit_length() - 1))
        self.code.tiles(views[-1].shape[0], size, tile, max(1, self.unroll * lanes // size))

    def _vector(
        self, vectors: Vectors, views: list[View], loaded: dict[int, Value], count: int
    ) -> None:
        if vectors.lanes > self.vectors.lanes:  # What was loaded before is one number, repeated.
            loaded = {at: vectors.shuffle(x, None, [0] * count) for at, x in loaded.items()}
        values = [
            loaded.get(position) or vectors.load(view, count)
            for position, view in enumerate(views[: self.sources])
        ]
        results = self.compute(vectors, values)
        for view, result in zip(views[self.sources :], results, strict=True):
            vectors.store(view, count, result)
