"""Run native code on NumPy arrays.

Tensors of a fixed shape are copied into and out of the arena. Those of a run-time length are used
where they lie: the arena starts with a table of their addresses and lengths.
"""

import copy
import ctypes
import struct
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ranvier.backends.base import ALL_PASSES, Executable, Passes, common_length
from ranvier.backends.llvm.blocks import Block, Unit
from ranvier.backends.llvm.code import Code, Module
from ranvier.backends.llvm.flushing import FLUSH_TO_ZERO, with_mode
from ranvier.backends.llvm.jit import MachineCode, Target, host
from ranvier.backends.llvm.memory import LINE, Arena, View, outside, round_up
from ranvier.backends.llvm.sharing import Sharing
from ranvier.backends.llvm.team import Team, team
from ranvier.backends.threads import threads_for_program
from ranvier.ir import ANY, Array, Kind, Node, Op, Program, Shape, Type
from ranvier.ir.ops import ROLES

# A smaller arena is kept between calls; a larger one would hold too much in the cache of programs.
_KEPT_ARENA_BYTES = 8 << 20
# Fresh memory can cost more than the steps that use it, so the process keeps two larger arenas too:
# as a rule, those of a training loop and of its validation.
_LARGE_ARENA_BYTES = 256 << 20
_LARGE_ARENAS: deque["Workspace"] = deque(maxlen=2)

_SMALLEST_MATRIX = 256

_BYTE = np.dtype(np.uint8)


class Translation(NamedTuple):
    """A program as LLVM text, and the layout of the arena that it works in."""

    text: str
    size: int
    table: View
    open_ended: list[Node]
    views: dict[Node, View]
    constants: dict[Node, View]
    outputs: list[View]
    call: View | None
    """Where shared loops find the team, if there are any."""
    threads: int
    scratch: int


def translate(
    program: Program, precision: str, target: Target, passes: Passes = ALL_PASSES
) -> Translation:
    """Write a program for a processor."""
    if target.splits_vectors and _is_online(program):
        # Such a step waits for stores and for sums across lanes, which are quicker by halves.
        target = target._replace(vector_bytes=min(32, target.vector_bytes))
    module = Module(target, precision)
    code = Code(module, ["ptr"])
    arena = Arena(module, code.parameters[0])
    sharing = Sharing(code, arena)
    unit = Unit(code, arena, sharing, passes)
    scans = [node for node in program.nodes if node.op is Op.SCAN]
    tensors = [*program.inputs, *(result for scan in scans for result in scan.results())]
    open_ended = [node for node in tensors if ANY in node.shape]
    table = unit.arena.allocate(Type((2 * len(open_ended) + 2,), Kind.INT))
    views = {
        node: unit.arena.allocate(node.type) for node in program.inputs if ANY not in node.shape
    }
    for position, node in enumerate(open_ended):
        pointer = code.get(f"load ptr, ptr {table.address(code, 8 * position)}")
        rows = code.get(f"load i64, ptr {table.address(code, 8 * (len(open_ended) + position))}")
        views[node] = outside(module, node.type, pointer, rows)
    block = Block(
        unit, program, [views[node] for node in program.inputs], [None] * len(program.outputs)
    )
    for node, view in views.items():
        block.storage.bind(node, block.storage.own(view) if view.buffer.in_arena else view)
    outputs = [
        view if view.pointer == table.pointer or ANY in view.shape else block.duplicate(view)
        for view in block.write()
    ]
    module.define(with_mode(code), "run")
    shared = sharing.call, sharing.threads, sharing.scratch
    return Translation(
        str(module), arena.size, table, open_ended, views, unit.constants, outputs, *shared
    )


def _is_online(program: Program) -> bool:
    """Whether a program's matrices meet one vector at a time, as sums over their rows."""
    nodes = [*program.all_nodes()]
    if any(n.op in ROLES or (n.op is Op.MATMUL and 1 not in n.shape) for n in nodes):
        return False
    summed = (node.args[0] for node in nodes if node.op is Op.REDUCE and node.attr == (Op.ADD, 0))
    return any(len(terms.shape) == 2 and terms.size >= _SMALLEST_MATRIX for terms in summed)


class Workspace:
    """One arena, with NumPy arrays laid over the tensors that go in and come out."""

    def __init__(self, executable: "NativeExecutable", memory: Array) -> None:
        layout, precision = executable.layout, executable.precision
        start = -memory.ctypes.data % LINE
        self.address = memory.ctypes.data + start

        def over(view: View) -> Array:
            dtype = view.kind.dtype(precision)
            return np.ndarray(view.shape, dtype, memory, start + view.offset, view.strides)

        with np.errstate(over="ignore"):
            for node, view in layout.constants.items():
                over(view)[...] = node.literal
        self.table = over(layout.table).data
        inputs = [layout.views[node] for node in executable.program.inputs]
        self.inputs = [(at, over(view)) for at, view in enumerate(inputs) if view.buffer.in_arena]
        self.outputs = [over(view) for view in layout.outputs if view.buffer.in_arena]
        self.call = None if layout.call is None else over(layout.call)
        self.scratch: Array = np.empty(0, _BYTE)
        self.team: Team | None = None


class NativeExecutable(Executable):
    """A program compiled for this processor. Several threads may call it at once."""

    def __init__(
        self,
        program: Program,
        precision: str,
        passes: Passes = ALL_PASSES,
        target: Target | None = None,
    ) -> None:
        super().__init__(program, precision)
        target = target or host()
        layout = translate(program, precision, target, passes)
        self._code = MachineCode(layout.text, target)
        self._mode = 0
        self.layout = layout._replace(text="")
        self._idle: list[Callable[[], Workspace | None]] = []
        positions = {node: position for position, node in enumerate(layout.open_ended)}
        self._given = [node.attr[0] for node in layout.open_ended if node.op is Op.INPUT]
        self._stacks = [
            _Stack(_sequences(node, positions), node.shape[1:], node.kind.dtype(precision))
            for node in layout.open_ended[len(self._given) :]
        ]
        self._returned = [
            (at, positions[node]) for at, node in enumerate(program.outputs) if node in positions
        ]
        self._write_table = struct.Struct(f"{2 * len(positions)}q").pack_into

    def flushing(self) -> Self:
        """The same code, run with subnormal results rounded to zero."""
        twin = copy.copy(self)
        twin._mode = FLUSH_TO_ZERO
        return twin

    def allocate(self, shape: Sequence[int], dtype: np.dtype) -> Array:
        """Memory for native code to write in."""
        # Rows are written whole. The arena's padding is read, and leftovers could be subnormal.
        return np.zeros(shape, dtype) if dtype == _BYTE else np.empty(shape, dtype)

    def _run(self, args: Sequence[Array]) -> list[Array]:
        space = self._workspace()
        for position, array in space.inputs:
            array[...] = args[position]
        arrays = [*map(args.__getitem__, self._given)]
        for sequences, row, dtype in self._stacks:
            length = len(arrays[sequences[0]])
            if len(sequences) > 1:
                length = common_length([len(arrays[position]) for position in sequences])
            arrays.append(self.allocate((length, *row), dtype))
        self._write_table(space.table, 0, *_addresses(arrays), *map(len, arrays))
        if space.call is not None:
            space.call[:] = self._enlist(space)
        self._code.run(space.address, self._mode)
        outputs = [*map(np.ndarray.copy, space.outputs)]
        for at, position in self._returned:
            is_given = position < len(self._given)
            outputs.insert(at, arrays[position].copy() if is_given else arrays[position])
        self._keep(space)
        return outputs

    def _workspace(self) -> Workspace:
        try:
            kept = self._idle.pop()()
        except IndexError:
            kept = None
        return kept or Workspace(self, self.allocate((self.layout.size + LINE,), _BYTE))

    def _keep(self, space: Workspace) -> None:
        size = self.layout.size + len(space.scratch)
        if size <= _KEPT_ARENA_BYTES:
            self._idle.append(lambda: space)
        elif size <= _LARGE_ARENA_BYTES:
            if space not in _LARGE_ARENAS:
                _LARGE_ARENAS.append(space)
            self._idle.append(weakref.ref(space))

    def _enlist(self, space: Workspace) -> list[int]:
        """Find threads and their scratch memory, and give what shared loops need to know."""
        threads, stride = min(threads_for_program(), self.layout.threads), self.layout.scratch
        # The workspace keeps the team's memory alive, should a fork replace the team meanwhile.
        space.team = helpers = team()
        helpers.grow(threads)
        if len(space.scratch) < threads * stride + LINE:
            space.scratch = self.allocate((threads * stride + LINE,), _BYTE)
        start = round_up(space.scratch.ctypes.data, LINE)
        return [helpers.share, helpers.address, threads, start, stride]


class _Stack(NamedTuple):
    """Rows that a scan gives: its sequences among the open-ended arrays, and a row's type."""

    sequences: list[int]
    row: Shape
    dtype: np.dtype[Any]


def _sequences(result: Node, positions: dict[Node, int]) -> list[int]:
    (scan,) = result.args
    return [positions[node] for node in scan.args[scan.attr.carries :][: scan.attr.sequences]]


def _addresses(arrays: Sequence[Any]) -> list[int]:
    try:
        return [*map(ctypes.addressof, map(ctypes.c_char.from_buffer, arrays))]
    except TypeError:  # One is read-only. This way takes several times longer.
        return [array.ctypes.data for array in arrays]
