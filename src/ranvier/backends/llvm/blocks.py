"""Translate a program step by step. The body of a loop or a branch is a block of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ranvier.backends.base import Passes
from ranvier.backends.llvm import product, tables
from ranvier.backends.llvm.code import Code, Index
from ranvier.backends.llvm.elementwise import Formula
from ranvier.backends.llvm.fused import FusedLoop
from ranvier.backends.llvm.fusion import Step, aliases, schedule
from ranvier.backends.llvm.kernels import Kernels
from ranvier.backends.llvm.memory import Arena, View, squeeze
from ranvier.backends.llvm.sharing import Sharing
from ranvier.backends.llvm.storage import Storage
from ranvier.errors import ProgramError
from ranvier.ir import ANY, Node, Op, Program, Type

# LLVM's time grows faster than a function's length. Past this many steps, each is a call, and
# equal steps share their code.
_LONGEST_INLINE_BLOCK = 120


@dataclass
class Unit:
    """What all blocks of one compilation share."""

    code: Code
    arena: Arena
    sharing: Sharing
    passes: Passes
    constants: dict[Node, View] = field(default_factory=dict)


def _is_turned(body: Program, matrix: Node) -> bool:
    """Whether a body reads a matrix only transposed, as the right operand of products."""
    if len(matrix.shape) != 2 or min(matrix.shape) < 2:
        return False
    readers = [node for node in body.nodes if matrix in set(node.args)]
    if [node.op for node in readers] != [Op.TRANSPOSE]:
        return False
    return any(node.op is Op.MATMUL and node.args[1] is readers[0] for node in body.nodes)


class Block:
    """Writes one program. An output with a destination ends there; the others end anywhere."""

    def __init__(
        self,
        unit: Unit,
        program: Program,
        inputs: Sequence[View],
        destinations: Sequence[View | None],
    ) -> None:
        self.unit, self.code, self.program = unit, unit.code, program
        self.destinations = destinations
        self.plan = schedule(program, unit.passes)
        is_long = len(self.plan.steps) > _LONGEST_INLINE_BLOCK
        self.kernels = Kernels(unit.code, unit.arena, unit.sharing, is_long)
        self.storage = Storage(unit.arena, self.plan.last_use, unit.passes.in_place)
        self.storage.now = -1
        for node, view in zip(program.inputs, inputs, strict=True):
            self.storage.bind(node, view)
        for node, destination in zip(program.outputs, destinations, strict=True):
            if destination is not None:
                self.storage.want(node, self.storage.own(destination))

    def write(self) -> list[View]:
        """Write every step, and give the views of the outputs."""
        for number, step in enumerate(self.plan.steps):
            self.storage.now = number
            if step.is_fused:
                self._fused(step)
            else:
                self._single(step.nodes[0])
        found = [self._view(node) for node in self.program.outputs]
        moves = {
            position: target
            for position, target in enumerate(self.destinations)
            if target is not None and not found[position].coincides(target)
        }
        # Outputs move all at once: one may lie where another must go.
        overwritten = {target.buffer for target in moves.values()}
        found = [self.duplicate(view) if view.buffer in overwritten else view for view in found]
        for position, target in moves.items():
            self.kernels.copy(found[position], target)
        return [target or source for source, target in zip(found, self.destinations, strict=True)]

    def _view(self, node: Node) -> View:
        if node.op is not Op.CONST:
            return self.storage.views[node]
        if node not in self.unit.constants:
            self.unit.constants[node] = self.unit.arena.allocate(node.type)
        return self.unit.constants[node]

    def duplicate(self, view: View) -> View:
        """A copy in new memory."""
        fresh = self.unit.arena.allocate(Type(view.shape, view.kind))
        self.kernels.copy(view, fresh)
        return fresh

    def _factors(self, node: Node) -> list[View]:
        left, right = map(self._view, node.args)
        return [left, self.duplicate(right) if product.wants_packing(left, right) else right]

    def _fused(self, step: Step) -> None:
        loop = FusedLoop(step)
        sources = [
            view.unsqueezed(shape) if node.size == math.prod(shape) else view.broadcast(shape)
            for (node, _), shape in loop.operands.items()
            for view in [self._view(node)]
        ]
        factors = [] if step.product is None else self._factors(step.product)
        targets = []
        if step.product is None and step.reduction is None and len(step.stored) == 1:
            targets = self._in_table(step.stored[0], [node for node, _ in loop.operands])
        targets = targets or [self.storage.place(node, factors, sources) for node in step.stored]
        formula = Formula(loop.compute, loop.cost, sources, targets)
        if step.reduction is not None:
            (combine, axis), (terms,) = step.reduction.attr, step.reduction.args
            total = self.storage.place(step.reduction, sources)
            self.kernels.fold(formula, total, combine, len(squeeze(terms.shape[:axis])))
        elif factors:
            self.kernels.map_product(formula, *factors)
        else:
            self.kernels.map(formula)

    def _in_table(
        self, result: Node, operands: Sequence[Node] = (), factors: Sequence[View] = ()
    ) -> list[View]:
        """The row that the next step would scatter a result to, if it can go there now.

        The result is elementwise in its ``operands``, or else the product of its ``factors``.
        """
        following = self.storage.now + 1
        if not self.plan.last_use[result] == following < len(self.plan.steps):
            return []
        if self.plan.steps[following].is_fused:
            return []
        (scatter,) = self.plan.steps[following].nodes
        if scatter.op is not Op.SCATTER or scatter.args[2] is not result or scatter.args[1].shape:
            return []
        table, index = map(self._view, scatter.args[:2])
        # Two whole rows are the same memory or none of it, and an elementwise loop allows both.
        reads_whole_rows = all(
            node.op is Op.GATHER and node.args[0] is scatter.args[0] and node.shape == result.shape
            for node in operands
            if self._view(node).buffer is table.buffer
        )
        is_apart = all(view.buffer is not table.buffer for view in (index, *factors))
        if not (reads_whole_rows and is_apart and self.storage.is_spent(table, following)):
            return []
        self.storage.bind(scatter, table)
        return [self.storage.bind(result, tables.chosen_row(self.code, table, index))]

    def _single(self, node: Node) -> None:
        if node.op is Op.RESULT or (node.op is Op.SCATTER and node in self.storage.views):
            return  # The step that made the tuple or the row has placed it.
        args = [self._view(arg) for arg in node.args]
        if aliases(node):
            self.storage.bind(node, self._alias(node, *args))
            return
        match node.op:
            case Op.MATMUL:
                left, right = self._factors(node)
                (target,) = self._in_table(node, factors=args) or [self.storage.place(node, args)]
                self.kernels.multiply(left, right, target)
            case Op.CONVOLVE | Op.CONVOLVE_BACK | Op.CORRELATE:
                self.kernels.convolve(node, args[0], args[1], self.storage.place(node, args))
            case Op.REDUCE:
                self.kernels.reduce(args[0], self.storage.place(node, args), *node.attr)
            case Op.CONCAT:
                target, start = self.storage.place(node, args), 0
                for part in args:
                    extent = part.shape[node.attr]
                    self.kernels.copy(part, target.narrow(self.code, node.attr, start, extent))
                    start += extent
            case Op.GATHER:
                self.kernels.gather(args[0], args[1], self.storage.place(node, args))
            case Op.SCATTER | Op.SCATTER_ADD:
                (table,) = self._carry([node], args)
                update = tables.scatter if node.op is Op.SCATTER else tables.scatter_add
                update(self.code, table, args[1], args[2])
            case Op.SCAN:
                self._scan(node, args)
            case Op.WHILE:
                self._while(node, args)
            case Op.COND:
                self._cond(node, args)
            case _:
                raise ProgramError(f"the native back end cannot run {node.op}")

    def _alias(self, node: Node, source: View, *others: View) -> View:
        match node.op:
            case Op.TRANSPOSE:
                return source.axes(node.attr)
            case Op.BROADCAST:
                return source.broadcast(node.shape)
            case Op.SLICE:
                axis, start, stop = node.attr
                return source.narrow(self.code, axis, start, stop - start)
            case Op.GATHER:
                return tables.chosen_row(self.code, source, others[0]).unsqueezed(node.shape)
        if (view := source.reshaped(node.shape)) is not None:
            return view
        # Padding is in the way, so the elements go through one long row.
        flat = self.unit.arena.allocate(Type((node.size,), node.kind))
        old, new = flat.reshaped(source.shape), flat.reshaped(node.shape)
        assert old is not None
        assert new is not None
        self.kernels.copy(source, old)
        return new

    def _carry(self, results: Sequence[Node], args: Sequence[View]) -> list[View]:
        """Memory for results that change in place, filled from the first arguments."""
        state = self.storage.carry(results, args)
        for start, view in zip(args, state, strict=False):
            if not start.coincides(view):
                self.kernels.copy(start, view)
        return state

    def _scan(self, node: Node, args: list[View]) -> None:
        (body,), (carries, sequences, length, reverse) = node.bodies, node.attr
        results, walked = node.results(), args[carries : carries + sequences]
        count = walked[0].rows if length == ANY else length
        if length == ANY and not all(result in self.storage.views for result in results[carries:]):
            raise ProgramError("only an outermost scan can give rows of a run-time length")
        stacks = [
            self.storage.views.get(result) or self.storage.place(result, args)
            for result in results[carries:]
        ]
        state = self._carry(results[:carries], args)
        read = set(body.nodes)
        # A carry that no step reads is only the last step's value. It is taken after the loop.
        is_last = [carry not in read for carry in body.inputs[:carries]]
        # A matrix that the steps only multiply by transposed is laid out for that once.
        shared = [
            self.duplicate(view.axes((1, 0))).axes((1, 0)) if _is_turned(body, given) else view
            for given, view in [*zip(body.inputs, args, strict=True)][carries + sequences :]
        ]
        found: list[View] = []

        def step(trip: Index) -> None:
            if reverse:
                final = (
                    count - 1 if isinstance(count, int) else self.code.pure(f"sub i64 {count}, 1")
                )
                trip = self.code.pure(f"sub i64 {final}, {trip}")
            rows, outputs = ([view.row(self.code, trip) for view in of] for of in (walked, stacks))
            kept = [None if last else view for view, last in zip(state, is_last, strict=True)]
            inputs = [*state, *rows, *shared]
            found.extend(Block(self.unit, body, inputs, [*kept, *outputs]).write())

        self.code.each(count, step)
        for last, source, target in zip(is_last, found, state, strict=False):
            if last:
                self.kernels.copy(source, target)

    def _while(self, node: Node, args: list[View]) -> None:
        state = self._carry(node.results(), args)
        body = Block(self.unit, node.bodies[0], [*state, *args[len(state) :]], state)
        self.code.loop_while(lambda: tables.flag(self.code, state[0]), body.write, node.attr)

    def _cond(self, node: Node, args: list[View]) -> None:
        # Each branch keeps its own writes clear of its reads, so results may lie on operands.
        results = [self.storage.place(result) for result in node.results()]
        then, otherwise = (Block(self.unit, body, args[1:], results) for body in node.bodies)
        self.code.either(tables.flag(self.code, args[0]), then.write, otherwise.write)
