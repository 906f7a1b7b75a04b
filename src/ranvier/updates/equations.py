"""A formula as equations that people can read. A prime marks a new value."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ranvier.updates.formula import Formula, Term
from ranvier.updates.matrix import DEFAULTS
from ranvier.updates.operations import (
    CONSTANT,
    LEAVES,
    MATMUL,
    MATRIX_FUNCTIONS,
    READ,
    REDUCTIONS,
    SIZE,
    TRANSPOSE,
    Extent,
)
from ranvier.updates.shapes import FIRST_AXIS, described, is_matrix

_COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(6)

_INFIX = {
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    MATMUL: ("@", _PRODUCT),
    "power": ("**", _POWER),
}
_SHORT = {"absolute": "abs", "rint": "round"}
_SIZES = {Extent.DOWN: "rows", Extent.ACROSS: "columns", Extent.FULL: "size"}

# A part that is longer than this gets a line of its own, even if it is used only once.
_LONGEST_PART = 60


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def label(term: Term) -> str:
    """A short name for one term."""
    if term.op == READ:
        return str(term.value)
    if term.op == CONSTANT:
        return f"{term.value:.6g}"
    if term.op == SIZE:
        return _SIZES[term.value]
    if term.op in _INFIX:
        return _INFIX[term.op][0]
    return _SHORT.get(term.op, term.op) + _options(term)


def _options(term: Term) -> str:
    """The arguments that are no terms, unless they are the defaults."""
    if term.op in MATRIX_FUNCTIONS:
        pairs = zip(DEFAULTS[term.op].items(), term.value.numbers, strict=True)
        return "".join(f", {name}={x:.6g}" for (name, default), x in pairs if x != default)
    if term.op in REDUCTIONS and not is_matrix(term.value):
        return f", axis={0 if term.value & FIRST_AXIS else 1}"
    return ""


def _written(term: Term, args: list[_Text]) -> _Text:
    if term.op in LEAVES:
        return _Text(label(term), _SIGN if term.op == CONSTANT and term.value < 0 else _ATOM)
    if term.op == "negative":
        return _Text(f"-{args[0].within(_POWER)}", _SIGN)
    if term.op == TRANSPOSE:
        return _Text(f"{args[0].within(_ATOM)}.T")
    if term.op in MATRIX_FUNCTIONS and args[1:] == [_Text("0"), _Text("1")]:
        args = args[:1]
    if term.op == "square":
        return _Text(f"{args[0].within(_ATOM)} ** 2", _POWER)
    if term.op in _INFIX:
        symbol, binding = _INFIX[term.op]
        left = args[0].within(binding if binding in (_SUM, _PRODUCT) else binding + 1)
        return _Text(f"{left} {symbol} {args[1].within(binding + 1)}", binding)
    listed = ", ".join(arg.text for arg in args)
    return _Text(f"{_SHORT.get(term.op, term.op)}({listed}{_options(term)})")


def _fresh_names(formula: Formula) -> Iterator[str]:
    return (name for number in itertools.count(1) if (name := f"t{number}") not in formula.state)


def equations(formula: Formula) -> list[str]:
    """A line for each new value, and for each part that is shared or long."""
    uses = Counter(arg for term in formula.terms for arg in term.args)
    names, texts = _fresh_names(formula), list[_Text]()
    lines = [f"{name} has the shape {described(extent)}" for name, extent in formula.squares]
    if formula.offset is not None:
        lines.append(f"grad is taken at param + {formula.offset}")
    for position, term in enumerate(formula.terms):
        text = _written(term, [texts[arg] for arg in term.args])
        outputs = zip(formula.names, formula.outputs, strict=True)
        targets = [f"{name}'" for name, output in outputs if output == position]
        is_part = term.op not in LEAVES
        is_shared = uses[position] > 1 and term.op != TRANSPOSE
        if is_part and not targets and (is_shared or len(text.text) > _LONGEST_PART):
            targets = [next(names)]
        lines += [f"{target} = {text.text}" for target in targets]
        texts.append(_Text(targets[0]) if targets and is_part else text)
    return lines
