"""Programs as text, for people."""

from collections.abc import Iterator

import numpy as np

from ranvier.ir.node import Node, Program
from ranvier.ir.ops import Op


def to_text(program: Program) -> str:
    """One line for each op, with bodies indented under the op that runs them."""
    return "\n".join(_lines(program))


def _lines(program: Program) -> Iterator[str]:
    names = {node: f"in{position}" for position, node in enumerate(program.inputs)}
    yield f"program({', '.join(f'{names[node]}: {node.type}' for node in program.inputs)}):"
    count = 0
    for node in program.nodes:
        if node.op is Op.CONST:
            names[node] = _literal(node)
        elif node.op is not Op.INPUT:
            names[node] = f"v{count}"
            count += 1
            operands = ", ".join(names[arg] for arg in node.args)
            attr = "" if node.attr is None else f"; {_attribute(node.attr)}"
            yield f"  {names[node]}: {node.type} = {node.op}({operands}{attr})"
            for body in node.bodies:
                yield from (f"    {line}" for line in _lines(body))
    yield f"  return {', '.join(names[node] for node in program.outputs)}"


def _literal(node: Node) -> str:
    if node.size > 8:
        return f"<{node.type}>"
    return str(np.asarray(node.literal).tolist())


def _attribute(attr: object) -> str:
    if type(attr) is tuple:
        return f"({', '.join(map(_attribute, attr))})"
    return str(attr)
