"""Lift a graph to a rule: find what it does to one parameter, and that it does so to all.

The graph is called on symbols. Its first call shows what state it keeps. Further calls, with
symbols in that state, show which parts vary, which only count the steps, and what they start from.
"""

import math
import re
from typing import Any, NamedTuple

from ranvier.errors import GraphIRBuildError, SettingError
from ranvier.rules.graphs.abstract import AbstractCall, Path, as_cells, leaves, values_in
from ranvier.rules.graphs.axes import RANKS
from ranvier.rules.graphs.checking import Checked, check
from ranvier.rules.graphs.graph import Data, Graph, blaming
from ranvier.rules.graphs.interpreter import writes_in_place
from ranvier.rules.graphs.limits import Limits
from ranvier.rules.graphs.symbolic import (
    FLAT,
    LAYOUTS,
    Cell,
    Opaque,
    Traced,
    UnliftableError,
    add,
    choose,
    combine,
    extent_of,
    filled,
    is_flag,
    is_full,
    is_number,
    same,
)
from ranvier.rules.graphs.types import FLOAT
from ranvier.updates import Rule
from ranvier.updates.encoding import state_shapes
from ranvier.updates.formula import Builder, Formula
from ranvier.updates.operations import NDIM, READ, SIGNALS, Extent
from ranvier.updates.rule import STORED
from ranvier.updates.tracing import Symbol, inlined, position_of

RATE_NAMES = ("lr", "learning_rate", "step_size")
"""A constant attribute with one of these names becomes the rule's ``learning_rate``."""

# Models of these sizes must give one formula, or it depends on the number of parameters.
_MODEL_SIZES = (3, 1)


def lift(graph: Graph, limits: Limits) -> Rule:
    """The rule that a graph applies to each parameter."""
    checked = check(graph)
    name = (graph.module_type or "").rpartition(".")[2] or "lifted"
    with blaming(f"{name} cannot be lifted to a rule"):
        rate = _rate_attribute(checked)
        try:
            formula = _formula(checked, limits, rate)
        except GraphIRBuildError:
            if rate is None:
                raise
            # The graph may need to know its rate, if only to check it.
            formula = _formula(checked, limits, None)
        default = checked.state[rate] if rate and "learning_rate" in formula.reads else None
        try:
            state_shapes("its state", formula.state)
            return Rule.from_formula(formula, name=name, learning_rate=default, axes=STORED)
        except SettingError as error:
            raise GraphIRBuildError(str(error)) from None


def _rate_attribute(checked: Checked) -> str | None:
    written = {n.attributes["name"] for n in checked.root.all_nodes() if n.kind == "prim::SetAttr"}
    for name in RATE_NAMES:
        is_constant = checked.state_types.get(name) == FLOAT and name not in written
        if is_constant and 0 <= checked.state[name] < math.inf:
            return name
    return None


def _formula(checked: Checked, limits: Limits, rate: str | None) -> Formula:
    if not any(node.kind == "aten::dim" for node in checked.root.all_nodes()):
        return _formula_at(None, checked, limits, rate)
    formulas = []
    for rank in RANKS:
        with blaming(f"where a parameter has ndim {rank}"):
            formulas.append(_formula_at(rank, checked, limits, rate))
    return _by_rank(formulas)


def _by_rank(formulas: list[Formula]) -> Formula:
    """One formula that does what the first does with no axes, the second with one, and so on."""
    builder = Builder()
    state = dict.fromkeys(name for formula in formulas for name in formula.state)
    known = {name: Symbol(builder, builder.read(name), Extent.FULL) for name in (*SIGNALS, *state)}
    outputs = []
    for formula in formulas:
        positions = (output.position for output in inlined(formula, known, builder))
        outputs.append(dict(zip(formula.names, positions, strict=True)))

    def chosen(name: str) -> int:
        options = [found.get(name, builder.constant(0)) for found in outputs]
        result = options[-1]
        for rank in reversed(RANKS[:-1]):
            if options[rank] != options[rank + 1]:
                is_low = builder.add("less_equal", [builder.read(NDIM), builder.constant(rank)])
                result = builder.add("where", [is_low, options[rank], result])
        return result

    return builder.finish({name: chosen(name) for name in ("param", *state)})


def _formula_at(rank: int | None, checked: Checked, limits: Limits, rate: str | None) -> Formula:
    found = set()
    for size in _MODEL_SIZES:
        try:
            found |= set(_Lifting(checked, limits, rate, size, rank).formulas())
        except UnliftableError as error:
            raise GraphIRBuildError(f"its state {error}") from None
    if len(found) > 1:
        raise GraphIRBuildError("its update depends on the number or the order of the parameters")
    return found.pop()


class _Outcome(NamedTuple):
    moved: list[Any]
    values: dict[Path, Any]

    def equals(self, other: "_Outcome") -> bool:
        pairs = [*zip(self.moved, other.moved, strict=True)]
        pairs += [(value, other.values[path]) for path, value in self.values.items()]
        return all(same(*pair) for pair in pairs)


class _Lifting:
    def __init__(
        self, checked: Checked, limits: Limits, rate: str | None, size: int, rank: int | None
    ) -> None:
        self.checked, self.builder, self.rate, self.rank = checked, Builder(), rate, rank
        # A symbol takes much longer than a tensor, so all the calls share a part of one's steps.
        self.steps = limits.steps / 4
        self.params, self.grads = (
            [self._read(n, at) for at in range(size)] for n in ("param", "grad")
        )
        self.step, self.loss = self._read("step"), self._read("loss")
        self.is_first = combine(lambda step: step == 1, self.step)
        # A graph sees a previous loss of 0 at first, where a rule sees the loss itself.
        self.prev_loss = choose(self.is_first, 0.0, self._read("prev_loss"))

        readers = {n.attributes.get("name"): n for n in checked.root.all_nodes() if n.attributes}
        self.template = {n: as_cells(value, readers[n]) for n, value in checked.state.items()}
        if rate is not None:
            self.template[rate] = self._read("learning_rate")
        call, self.first = self._call(self.template)
        self.starts = call.first_values
        self.names = {path: f"state {at}" for at, path in enumerate(self.first.values)}

    def _read(self, name: str, owner: int | None = None) -> Traced:
        return Traced(Symbol(self.builder, self.builder.read(name), SIGNALS[name]), owner)

    def _call(self, state: Data) -> tuple[AbstractCall, _Outcome]:
        call = AbstractCall(self.checked, state, self.steps, self.grads, self.rank)
        moved = call.run(self.loss, self.prev_loss, self.params)
        self.steps = call.steps
        self._check_sharing(state)
        return call, _Outcome(moved, values_in(state))

    def _check_sharing(self, state: Data) -> None:
        cells = [leaf for _, leaf in leaves(state) if isinstance(leaf, Cell)]
        if len(set(cells)) < len(cells):
            for node in filter(writes_in_place, self.checked.root.all_nodes()):
                raise GraphIRBuildError(f"{node} writes in place, and state shares memory")

    def _later(self, given: dict[Path, Any]) -> _Outcome:
        """A call with the state that the first one left, in which some values are replaced."""

        def rebuilt(data: Any, path: Path) -> Any:
            if isinstance(data, dict):
                return {key: rebuilt(item, (*path, key)) for key, item in data.items()}
            if isinstance(data, list | tuple):
                return type(data)(rebuilt(item, (*path, at)) for at, item in enumerate(data))
            value = given.get(path, self.first.values[path])
            return Cell(value, data.is_shared) if isinstance(data, Cell) else value

        outcome = self._call(rebuilt(self.template, ()))[1]
        for path in outcome.values.keys() ^ self.first.values.keys():
            raise GraphIRBuildError(f"its state {path[0]!r} gains or loses entries after step 1")
        return outcome

    def _symbol(self, path: Path, *values: Any) -> Any:
        """What stands for a part of the state that may hold any of some values."""
        if not all(map(is_number, values)):
            raise GraphIRBuildError(f"its state {path[0]!r} changes, and is not a number")
        for value in values:
            if isinstance(value, Opaque):
                return value
        owners = {value.owner for value in values if isinstance(value, Traced)} - {None}
        if len(owners) > 1:
            raise GraphIRBuildError(f"its state {path[0]!r} follows several parameters")
        (extent, layout), *others = {(extent_of(v), getattr(v, "selection", None)) for v in values}
        if others or layout == FLAT or layout not in (None, *LAYOUTS):
            raise GraphIRBuildError(f"its state {path[0]!r} does not keep the parameter's shape")
        position = self.builder.read(self.names[path])
        symbol = Symbol(self.builder, position, extent, all(map(is_flag, values)))
        return Traced(symbol, next(iter(owners), None), layout)

    def _varying(self) -> tuple[dict[Path, Any], _Outcome]:
        """A symbol for each part of the state that is not constant, and a call with those."""
        symbols = {
            path: self._symbol(path, value)
            for path, value in self.first.values.items()
            if isinstance(value, Traced | Opaque) and path != (self.rate,)
        }
        while True:
            later, known = self._later(symbols), dict(symbols)
            for path, value in later.values.items():
                before = symbols.get(path, self.first.values[path])
                if path in symbols or not same(before, value):
                    symbols[path] = self._symbol(path, before, value)
            if all(path in known and same(known[path], symbols[path]) for path in symbols):
                return symbols, later

    def formulas(self) -> list[Formula]:
        """The formula for each parameter."""
        symbols, later = self._varying()
        counters = {
            path: self.first.values[path] - 1
            for path, symbol in symbols.items()
            if isinstance(self.first.values[path], int | float)
            and not isinstance(symbol, Opaque)
            and same(later.values[path], combine(add, symbol, 1))
        }
        kept = {p: s for p, s in symbols.items() if p not in counters and isinstance(s, Traced)}
        given = symbols | {p: combine(add, self.step, start - 1) for p, start in counters.items()}
        zeros = {path: filled(symbol, 0.0) for path, symbol in kept.items()}
        candidates = (zeros, {path: self.starts.get(path) for path in kept})
        fitting = (c for c in candidates if self._begins_with(symbols | c | counters, kept))
        if (starts := next(fitting, None)) is not None:
            for path, start in starts.items():
                if not same(start, zeros[path]):
                    given[path] = choose(self.is_first, start, kept[path])
            moved, values = self._later(given)
        else:
            moved, values = self._later(given)
            moved = [
                choose(self.is_first, *two) for two in zip(self.first.moved, moved, strict=True)
            ]
            values = {p: choose(self.is_first, self.first.values[p], values[p]) for p in kept}
        state = {path: values[path] for path in kept}
        return [self._formula(at, value, state) for at, value in enumerate(moved)]

    def _begins_with(self, starts: dict[Path, Any], kept: dict[Path, Traced]) -> bool:
        """Whether the first step is like any other, from some starting state."""
        for path, symbol in kept.items():
            if not is_number(starts[path]) or extent_of(starts[path]) != extent_of(symbol):
                return False
        return self._later(starts).equals(self.first)

    def _formula(self, parameter: int, moved: Any, state: dict[Path, Any]) -> Formula:
        if isinstance(moved, Opaque):
            raise GraphIRBuildError(str(moved))
        if not is_full(moved) or moved.owner != parameter or moved.selection is not None:
            raise GraphIRBuildError("a new value is not shaped like its own parameter")
        outputs = {"param": moved.symbol.position}
        for path, value in state.items():
            known = value.symbol if isinstance(value, Traced) else value
            outputs[self.names[path]] = position_of(self.builder, known)
        formula = self.builder.finish(outputs).without_unused_state()
        renamed: dict[str, str] = {}
        for path in state:
            if self.names[path] in formula.state:
                renamed[self.names[path]] = _fresh_name(path[0], [*SIGNALS, *renamed.values()])
        terms = [
            term._replace(value=renamed.get(term.value, term.value)) if term.op == READ else term
            for term in formula.terms
        ]
        return Formula(tuple(terms), formula.outputs, tuple(renamed.values()))


def _fresh_name(attribute: str, taken: list[str]) -> str:
    name = re.sub(r"\W|^(?=\d)|^$", "_", attribute, flags=re.ASCII)
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(candidate for candidate in (name, *numbered) if candidate not in taken)
