"""Cut a large loop into parts that threads can share.

The parts follow from shapes alone, and one thread runs the same code on the same parts as many do.
So the number of threads changes no bit, and needs no compilation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ranvier.backends.llvm.code import Code, Index
from ranvier.backends.llvm.memory import LINE, Arena, View, round_up
from ranvier.ir import Kind, Shape, Type

THREAD_COST = 1 << 14
"""The least work, in vector instructions, that pays for handing it to another thread."""

PART_COST = 1 << 11
"""The work beside which starting a part costs nothing."""

_MOST_PARTS = (1 << 26) - 1


class Span(NamedTuple):
    """The positions along one axis that belong to a part, and which piece of the axis they are."""

    start: Index
    extent: int
    number: Index


def cut(code: Code, view: View, *spans: Span | None) -> View:
    """A view narrowed to a span on each of its first axes. None leaves an axis whole."""
    for axis, span in enumerate(spans):
        if span is not None:
            view = view.narrow(code, axis, span.start, span.extent)
    return view


def is_large(cost: float) -> bool:
    """Whether so many vector instructions are work for more than one thread."""
    return cost >= 2 * THREAD_COST


def part_shape(views: Sequence[View], cost: float, whole: int | None = None) -> Shape:
    """The extents of one part of a loop over views of one shape. One axis may stay ``whole``."""
    shape = views[0].shape
    sizes, wanted = [*shape], math.prod(shape) * PART_COST / cost
    wanted /= 1 if whole is None else shape[whole]
    for axis, extent in reversed([*enumerate(shape)]):
        if axis == whole:
            continue
        # Parts hold whole vectors, and two threads write to no cache line together.
        step = max(LINE // v.itemsize if v.strides[axis] == v.itemsize else 1 for v in views)
        size = round_up(math.ceil(wanted), step)
        # Equal parts need no second copy of the code.
        even = (n for n in range(size, min(2 * size, extent) + 1, step) if not extent % n)
        sizes[axis] = min(extent, next(even, size))
        wanted /= sizes[axis]
    return tuple(sizes)


class Sharing:
    """Writes the shared loops of one program, and keeps count of what they need."""

    def __init__(self, code: Code, arena: Arena) -> None:
        self._code, self._arena = code, arena
        self.call: View | None = None
        """Where the program finds ``share``, the team, its threads and their scratch memory."""
        self.threads = 1
        """The most threads that a loop has work for."""
        self.scratch = 0
        """The bytes of scratch memory that each of them needs."""

    def loop(
        self,
        cost: float,
        shape: Shape,
        sizes: Shape,
        write: Callable[..., None],
        views: Sequence[View],
        scratch: Sequence[Type] = (),
    ) -> None:
        """Call ``write(code, spans, *views, *scratch)`` for each part of some sizes in a shape.

        The first axis changes slowest, so it is the one along which threads stay apart.
        """
        code, counts = self._code, [-(-n // size) for n, size in zip(shape, sizes, strict=True)]
        kernel = Code(code.module, ["ptr", "ptr", "i64", "i64"])
        inner_frame, memory, first, stop = kernel.parameters
        frame, moved = self._hand_over(views, kernel, inner_frame)
        own = Arena(code.module, memory)
        moved += [own.allocate(of) for of in scratch]

        def enter(number: str, spans: list[Span]) -> None:
            if (axis := len(spans)) == len(shape):
                write(kernel, spans, *moved)
                return
            size, (whole, rest) = sizes[axis], divmod(shape[axis], sizes[axis])
            if counts[axis] == 1:
                enter(number, [*spans, Span(0, shape[axis], 0)])
                return
            piece = kernel.pure(f"udiv i64 {number}, {math.prod(counts[axis + 1 :])}")
            piece = kernel.pure(f"urem i64 {piece}, {counts[axis]}")
            span = Span(kernel.pure(f"mul i64 {piece}, {size}"), size, piece)
            if not rest:
                enter(number, [*spans, span])
                return
            kernel.either(
                kernel.pure(f"icmp ult i64 {piece}, {whole}"),
                lambda: enter(number, [*spans, span]),
                lambda: enter(number, [*spans, Span(whole * size, rest, whole)]),
            )

        trips = kernel.pure(f"sub i64 {stop}, {first}")
        kernel.each(trips, lambda trip: enter(kernel.pure(f"add i64 {first}, {trip}"), []))
        parts = math.prod(counts)
        threads = max(1, min(parts, int(cost // THREAD_COST))) if parts <= _MOST_PARTS else 1
        self.threads = max(self.threads, threads)
        self.scratch = max(self.scratch, round_up(own.size, 2 * LINE))
        self.call = self.call or self._arena.allocate(Type((5,), Kind.INT))
        call, name = self.call.address(code), code.module.define(kernel)
        share = code.get(f"load ptr, ptr {call}")
        code.do(
            f"call void {share}(ptr {call}, ptr @{name}, ptr {frame}, i64 {parts}, i64 {threads})"
        )

    def _hand_over(self, views: Sequence[View], kernel: Code, inner: str) -> tuple[str, list[View]]:
        """Store where views lie in a frame. Give that, and the views as a kernel finds them."""
        code, passed = self._code, dict[str, str]()
        frame = self._arena.allocate(Type((2 * len(views),), Kind.INT))

        def hand(of: str, name: str) -> str:
            if name not in passed:
                offset = frame.itemsize * len(passed)
                code.do(f"store {of} {name}, ptr {frame.address(code, offset)}")
                place = kernel.pure(f"getelementptr i8, ptr {inner}, i64 {offset}")
                passed[name] = kernel.get(f"load {of}, ptr {place}")
            return passed[name]

        return frame.address(code), [
            replace(
                view,
                pointer=hand("ptr", view.address(code)),
                offset=0,
                rows=hand("i64", view.rows) if isinstance(view.rows, str) else view.rows,
            )
            for view in views
        ]
