"""Multiply and update only those rows of a matrix whose input units are active.

Where each pattern in a table has few units that are not zero, two more tables list those units and
their values. ``x @ W`` then gathers rows of ``W``, and ``W - rate * (x.T @ error)`` adds to them.
Whatever else a program does with the patterns, it does as before, with the table that it still has.
The answer is the same as long as all other numbers are finite, since no zero meets them.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ranvier.ir import build
from ranvier.ir.node import Node, Program, placeholder
from ranvier.ir.ops import ANY, CONTROL, VIEWS, Kind, Op, Type

# From so many patterns on, a gradient that is needed whole is sooner added up than multiplied out.
_FEWEST_SCATTERED = 8


class _Patterns(NamedTuple):
    """A tensor that holds patterns of a table, each along one axis."""

    table: int
    """Its position among the program's inputs."""
    numbers: Node
    """Which patterns they are. This has the tensor's shape, with an extent of 1 on the axis."""
    axis: int


_Rows = list[tuple[Node, Node]]
"""A matrix that is zero but for some rows: the sum of pairs of their numbers and their contents."""


def with_active_units(program: Program, counts: Mapping[int, int]) -> Program:
    """An equal program that is also told which units are active in some of its tables.

    Args:
        program: One that has been simplified.
        counts: For the position of each such table, the most active units in one of its patterns.
            Two inputs with so many columns are appended for it: the units, and their values.
    """
    rewriter = _Rewriter(program, counts)
    return Program(rewriter.inputs, [rewriter.new[output] for output in program.outputs])


class _Rewriter:
    """Rebuilds one program or body. What it knows of a node, it keeps under the old one."""

    def __init__(self, program: Program, counts: Mapping[int, int]) -> None:
        self.program, self.counts = program, counts
        self.inputs = [placeholder(node.type) for node in program.inputs]
        self.new = dict(zip(program.inputs, self.inputs, strict=True))
        self.lists = {
            table: [placeholder(Type((ANY, count), kind)) for kind in (Kind.INT, Kind.FLOAT)]
            for table, count in counts.items()
        }
        self.inputs += [node for pair in self.lists.values() for node in pair]
        self.tables = {program.inputs[table]: table for table in counts}
        self.patterns: dict[Node, _Patterns] = {}
        self.rows: dict[Node, _Rows] = {}
        self.updates: dict[Node, tuple[Node, _Rows]] = {}
        self.numbered: dict[Node, dict[int, int]] = {}
        """For a loop or a branch: its results that now give a pattern's number, and the tables."""
        for node in program.nodes:
            if node.op is not Op.INPUT:
                self.new[node] = self._rewritten(node)

    def _rewritten(self, node: Node) -> Node:
        if node.op in CONTROL and any(x in self.tables or x in self.patterns for x in node.args):
            return self._control(node)
        if (found := self._as_patterns(node)) is not None:
            self.patterns[node] = found
            if found.numbers.size == 1:  # This is a view of the table, and copies nothing.
                pattern = build.gather(self.inputs[found.table], found.numbers.reshape(()))
                return pattern.reshape(node.shape)
        elif (rows := self._as_rows(node)) is not None:
            self.rows[node] = rows
            if node.op is Op.MATMUL and len(node.args[1]) >= _FEWEST_SCATTERED:
                return _added(build.full(node.type), rows)
        elif (update := self._as_update(node)) is not None:
            self.updates[node] = update
            return _added(self.new[update[0]], update[1])
        elif node.op is Op.MATMUL and self._has_patterns(node.args[0], axis=1):
            matrix, active = self.new[node.args[1]], self._active(node.args[0])
            terms = (values * build.gather(matrix, units) for units, values in active)
            return functools.reduce(operator.add, terms)
        elif node.op is Op.REDUCE and (squares := self._sum_of_squares(node)) is not None:
            return squares
        return node.on([self.new[arg] for arg in node.args])

    def _has_patterns(self, node: Node, axis: int) -> bool:
        return node.ndim == 2 and node in self.patterns and self.patterns[node].axis == axis

    def _active(self, node: Node) -> _Rows:
        """The first active unit of each pattern with a column of its values, then the second..."""
        table, numbers, _ = self.patterns[node]
        units, values = (build.gather(each, numbers.ravel()) for each in self.lists[table])
        return [(units[:, at], values[:, at : at + 1]) for at in range(self.counts[table])]

    def _as_patterns(self, node: Node) -> _Patterns | None:
        if node.op is Op.GATHER and node.args[0] in self.tables:
            return _Patterns(
                self.tables[node.args[0]], self.new[node.args[1]][..., None], node.ndim - 1
            )
        if node.op is Op.RESULT and node.attr in self.numbered.get(node.args[0], ()):
            table, number = (
                self.numbered[node.args[0]][node.attr],
                node.on([self.new[node.args[0]]]),
            )
            return _Patterns(table, number.reshape((1,) * node.ndim), node.shape.index(node.size))
        if node.op in VIEWS and node.args[0] in self.patterns:
            return _viewed(node, self.patterns[node.args[0]])
        return None

    def _as_rows(self, node: Node) -> _Rows | None:
        if node.ndim != 2:
            return None
        match node.op, node.args:
            case Op.MATMUL, (left, right) if self._has_patterns(left, axis=0):
                return _mapped(self._active(left), lambda values: values * self.new[right])
            case Op.ADD, (left, right) if left in self.rows and right in self.rows:
                return self.rows[left] + self.rows[right] if left.shape == right.shape else None
            case Op.NEG, (x,) if x in self.rows:
                return _mapped(self.rows[x], operator.neg)
            case Op.MUL, (left, right):
                return self._scaled(left, right) or self._scaled(right, left)
        return None

    def _scaled(self, x: Node, factor: Node) -> _Rows | None:
        """The product of some rows, or of one pattern as a column, with a number or a row."""
        is_column = self._has_patterns(x, axis=0) and x.shape[1] == 1
        if math.prod(factor.shape[:-1]) > 1 or not (is_column or x in self.rows):
            return None
        rows = self._active(x) if is_column else self.rows[x]
        return _mapped(rows, lambda row: row * self.new[factor])

    def _as_update(self, node: Node) -> tuple[Node, _Rows] | None:
        """A matrix that the program was given, and the rows that a node adds to it."""
        match node.op, node.args:
            case Op.ADD | Op.SUB, (matrix, change) if change in self.rows:
                if matrix.op is Op.INPUT and matrix.shape == change.shape:
                    rows = self.rows[change]
                    return matrix, rows if node.op is Op.ADD else _mapped(rows, operator.neg)
            case Op.WHERE, (flag, updated, kept) if flag.size == 1 and updated in self.updates:
                matrix, rows = self.updates[updated]
                if matrix is kept and node.shape == kept.shape:
                    return matrix, _mapped(rows, lambda row: build.where(self.new[flag], row, 0.0))
        return None

    def _sum_of_squares(self, node: Node) -> Node | None:
        """That of each column of some rows, with which a gradient's norm begins."""
        (square,) = node.args
        if node.attr != (Op.ADD, 0) or square.op is not Op.MUL:
            return None
        x, other = square.args
        if x is not other or x not in self.rows:
            return None
        units, rows = map(build.concatenate, zip(*self.rows[x], strict=True))
        if len(units) ** 2 > len(x):
            return None
        totals = build.cast(units[:, None] == units, Kind.FLOAT) @ rows
        return build.reduce(Op.ADD, totals * rows, 0, keepdims=True)

    def _control(self, node: Node) -> Node:
        """A loop or a branch that takes the lists too, and hands on numbers in place of patterns.

        An input's last value is then read from its table once, after the last step.
        """
        first, programs = int(node.op is Op.COND), list(node.bodies)
        args, tables = [self.new[arg] for arg in node.args], dict[int, int]()
        carries = node.attr.carries if node.op is Op.SCAN else len(node.item_types)
        for at in range(first or carries, len(node.args)):
            arg = node.args[at]
            if arg in self.tables and programs[0].inputs[at - first].type == arg.type:
                tables[at - first] = self.tables[arg]
            elif arg in self.patterns and self.patterns[arg].axis == arg.ndim - 1 > 0:
                table, numbers, _ = self.patterns[arg]
                args[at], tables[len(args) - first] = numbers[..., 0], table
                args.append(self.inputs[table])
                programs = [_gathering(body, at - first) for body in programs]
        counts = {at: self.counts[table] for at, table in tables.items()}
        bodies = [_Rewriter(body, counts) for body in programs]
        args += [each for table in tables.values() for each in self.lists[table]]
        outputs = [[body.new[output] for output in body.program.outputs] for body in bodies]
        numbered = self.numbered[node] = {}
        for at in _only_handed_on(node):
            found = [body.patterns.get(body.program.outputs[at]) for body in bodies]
            single = [each for each in found if each is not None and each.numbers.size == 1]
            if len(single) < len(found) or len({each.table for each in single}) > 1:
                continue
            numbered[at] = tables[single[0].table]
            for results, each in zip(outputs, single, strict=True):
                results[at] = each.numbers.reshape(())
            if node.op is Op.SCAN:
                args[at], bodies[0].inputs[at] = build.constant(0), placeholder(Type((), Kind.INT))
        programs = [Program(body.inputs, new) for body, new in zip(bodies, outputs, strict=True)]
        return Node(node.op, args, node.attr, programs)


def _gathering(body: Program, position: int) -> Program:
    """A body that takes the numbers of some patterns in their place, and their table at the end."""
    *shape, width = body.inputs[position].shape
    numbers, table = placeholder(Type(tuple(shape), Kind.INT)), placeholder(Type((ANY, width)))
    inputs = [placeholder(node.type) for node in body.inputs]
    before, after = inputs[:position], inputs[position + 1 :]
    outputs = body(*before, build.gather(table, numbers), *after)
    return Program([*before, numbers, *after, table], outputs)


def _only_handed_on(node: Node) -> Sequence[int]:
    """The results of a branch, or the carries of a scan that no step reads."""
    body = node.bodies[0]
    if node.op is Op.SCAN:
        read = set(body.nodes)
        return [at for at in range(node.attr.carries) if body.inputs[at] not in read]
    return range(len(body.outputs)) if node.op is Op.COND else ()


def _viewed(view: Node, source: _Patterns) -> _Patterns | None:
    """The patterns in a view of some, if it leaves each of them whole."""
    (table, numbers, axis), shape = source, view.args[0].shape
    match view.op:
        case Op.TRANSPOSE:
            return _Patterns(table, build.transpose(numbers, view.attr), view.attr.index(axis))
        case Op.SLICE if view.attr[0] != axis:
            return _Patterns(table, build.narrow(numbers, *view.attr), axis)
        case Op.RESHAPE:
            for at, extent in enumerate(view.shape):
                before, after = view.shape[:at], view.shape[at + 1 :]
                if extent == shape[axis] and math.prod(before) == math.prod(shape[:axis]):
                    return _Patterns(table, numbers.reshape(*before, 1, *after), at)
    return None


def _mapped(rows: _Rows, function: Callable[[Node], Node]) -> _Rows:
    return [(units, function(contents)) for units, contents in rows]


def _added(matrix: Node, rows: _Rows) -> Node:
    for units, contents in rows:
        matrix = build.scatter_add(matrix, units, contents)
    return matrix
