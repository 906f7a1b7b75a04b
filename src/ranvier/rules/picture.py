"""Draw a rule's formula, from what it reads down to the new values."""

from ranvier.drawing.dot import Picture, new_picture, text
from ranvier.updates import Rule
from ranvier.updates.equations import label
from ranvier.updates.formula import Term
from ranvier.updates.operations import CONSTANT, LEAVES, MATRIX_FUNCTIONS, OPERATIONS

_SIGNAL, _STATE, _RESULT = "#dbeafe", "#fef3c7", "#dcfce7"


def picture_of(rule: Rule) -> Picture:
    """A node for each operation. Constants are written into the operations that use them."""
    picture, terms = new_picture("TB"), rule.formula.terms
    picture.attr(label=text(rule.name), labelloc="t", ranksep="0.3")
    picture.attr("node", height="0.3", width="0.3")

    def colour(name: str, otherwise: str) -> dict[str, str]:
        return {"style": "rounded,filled", "fillcolor": _STATE if name in rule.state else otherwise}

    for at, term in enumerate(terms):
        if term.op not in LEAVES:
            drawn = [arg for arg in term.args if terms[arg].op != CONSTANT]
            is_ordered = len(drawn) > 1 and not OPERATIONS[term.op].commutes
            letters = iter("abc" if is_ordered else "xxx")
            names = [next(letters) if arg in drawn else label(terms[arg]) for arg in term.args]
            is_bare = len(drawn) == len(term.args) and not is_ordered
            picture.node(f"n{at}", text(label(term) if is_bare else _applied(term, names)))
            for arg, name in zip(term.args, names, strict=True):
                if arg in drawn:
                    picture.edge(f"n{arg}", f"n{at}", f" {name}" if is_ordered else None)
        elif term.op != CONSTANT or at in rule.formula.outputs:
            picture.node(f"n{at}", text(label(term)), **colour(label(term), _SIGNAL))
    for number, (name, at) in enumerate(zip(rule.formula.names, rule.formula.outputs, strict=True)):
        picture.node(f"new{number}", text(f"{name}'"), penwidth="2", **colour(name, _RESULT))
        picture.edge(f"n{at}", f"new{number}")
    return picture


def _applied(term: Term, operands: list[str]) -> str:
    name = label(term)
    if term.op in MATRIX_FUNCTIONS:
        return f"{term.op}({', '.join(operands)}{name.removeprefix(term.op)})"
    return f"{name}({', '.join(operands)})" if name[0].isalpha() else f" {name} ".join(operands)
