"""A formula that is being edited. Whatever comes out of an edit is a valid formula."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from ranvier.errors import TraceError
from ranvier.updates.formula import Builder, Formula, Term
from ranvier.updates.operations import CONSTANT, READ, Extent
from ranvier.updates.tracing import Symbol, position_of

# For each operation, the operations on its operand that make no difference to it.
_IGNORES = {
    "absolute": ("negative", "absolute"),
    "square": ("negative", "absolute"),
    "sign": ("sign", "tanh"),
}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}


class Tidy(Builder):
    """Leaves out work that changes nothing, which edits would otherwise pile up."""

    def add(self, op: str, args: Iterable[int] = (), value: Any = None) -> int:
        """The position of a term, or of a simpler one that equals it."""
        args = tuple(args)
        if not args:
            return super().add(op, args, value)
        first, last = self.terms[args[0]], self.terms[args[-1]]
        if first.op in _IGNORES.get(op, ()):
            return self.add(op, first.args)
        if op == first.op == "negative":
            return first.args[0]
        if op == "subtract" and first.op == "add" and args[1] in first.args:
            return first.args[first.args[0] == args[1]]
        if op == "subtract" and first.op == "subtract" and args[1] == first.args[0]:
            return self.add("negative", first.args[1:])
        if op in ("add", "subtract") and last.op == "negative":
            return self.add("add" if op == "subtract" else "subtract", (args[0], *last.args))
        if op == "absolute" and first.op in ("square", "sqrt", "exp"):
            return args[0]
        if op == "where" and first.op == CONSTANT:
            return args[1] if first.value else args[2]
        if op in ("where", "maximum", "minimum") and args[-2] == args[-1]:
            return args[-1]
        if last == Term(CONSTANT, value=_NEUTRAL.get(op)):
            return args[0]
        if op in ("add", "multiply") and first == Term(CONSTANT, value=_NEUTRAL[op]):
            return args[1]
        if op == "multiply" and last.op == CONSTANT and first.op != CONSTANT:
            return self.add(op, args[::-1])
        if op == last.op == "multiply" and first.op == self.terms[last.args[0]].op == CONSTANT:
            return self.add(op, (self.add(op, (args[0], last.args[0])), last.args[1]))
        return super().add(op, args, value)


class Draft:
    """Offers a formula's terms as symbols, from which NumPy code makes their replacements.

    A replacement may use any term, the replaced one and those after it included. It gets their
    values from before the edit, so no edit can make a cycle. Each symbol has its ``extent``, and
    an edit whose shapes do not fit raises a ``TraceError``.
    """

    def __init__(self, formula: Formula) -> None:
        self.formula, self.terms, self.extents = formula, formula.terms, formula.extents()
        self._builder = Tidy(formula.shapes)
        self._old: list[int] = []
        for op, args, value in formula.terms:
            self._old.append(self._builder.add(op, map(self._old.__getitem__, args), value))
        self._added: dict[str, int] = {}

    def __getitem__(self, position: int) -> Any:
        return Symbol(self._builder, self._old[position], Extent(self.extents[position]))

    def term(self, op: str, *operands: object, value: Any = None) -> Any:
        """An operation on symbols and numbers."""
        args = [position_of(self._builder, operand) for operand in operands]
        position = self._builder.add(op, args, value)
        return Symbol(self._builder, position, Extent(self._builder.extents[position]))

    def read(self, name: str) -> Any:
        """A signal, or the old value of a state."""
        return self.term(READ, value=name)

    def new_state(self, update: Callable[[Any], Any], extent: int = Extent.FULL) -> Any:
        """The new value of a new state, which a function makes from its old one."""
        shapes = self._builder.shapes
        name = next(f"s{n}" for n in itertools.count(1) if f"s{n}" not in shapes)
        shapes[name] = int(extent)
        value = update(self.read(name))
        self._added[name] = position_of(self._builder, value)
        return value

    def grafted(self, donor: Formula) -> list[Any]:
        """The terms of another formula. State of one name is shared, and the rest comes along."""
        for name, extent in donor.shapes.items():
            if self._builder.shapes.setdefault(name, extent) != extent:
                raise TraceError(f"two formulas give the state {name!r} different shapes")
        symbols: list[Any] = []
        for op, args, value in donor.terms:
            symbols.append(self.term(op, *map(symbols.__getitem__, args), value=value))
        for name, output in zip(donor.state, donor.outputs[1:], strict=True):
            if name not in self.formula.state:
                self._added[name] = symbols[output].position
        return symbols

    def replacing(self, replacements: dict[int, Any]) -> Formula:
        """The formula with other values at some positions, and without what is then dead."""
        builder, new = self._builder, list[int]()
        for position, (op, args, value) in enumerate(self.terms):
            if position in replacements:
                new.append(position_of(builder, replacements[position]))
            else:
                new.append(builder.add(op, map(new.__getitem__, args), value))
        outputs = zip(self.formula.names, self.formula.outputs, strict=True)
        formula = builder.finish(
            {name: new[at] for name, at in outputs} | self._added, self.formula.offset
        )
        return formula.without_unused_state()
