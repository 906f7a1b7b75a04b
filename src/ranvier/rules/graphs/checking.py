"""Check that a graph can run: every kind is listed, and every value has the type that it claims."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.calls import inlined
from ranvier.rules.graphs.graph import CALLS, Block, Data, Graph, Node, Value, blaming
from ranvier.rules.graphs.kinds import OVERLOADS, REQUIRED, Overload
from ranvier.rules.graphs.pruning import pruned
from ranvier.rules.graphs.reading import as_text
from ranvier.rules.graphs.types import (
    BOOL,
    FLOAT,
    INT,
    NUMBER,
    OBJECT,
    STR,
    TENSOR,
    Type,
    blank,
    conformed,
    fits,
    optional,
    parse_type,
)

_STRUCTURAL = (
    *("Constant", "Uninitialized", "GetAttr", "SetAttr", "If", "Loop", "RaiseException"),
    *("ListConstruct", "ListUnpack", "DictConstruct", "TupleConstruct", "TupleUnpack"),
    *("TupleIndex", "unchecked_cast"),
)
KINDS = tuple(sorted([*OVERLOADS, *(f"prim::{name}" for name in _STRUCTURAL)]))
"""Every node kind that can run."""

ARGUMENTS = (TENSOR, TENSOR, parse_type("List[Tuple[str, Tensor]]"))
RESULT = parse_type("Dict[str, Tensor]")


@dataclass(eq=False)
class Checked:
    """A graph that can run, with what the check found out."""

    graph: Graph
    root: Block
    state: Data = field(default_factory=dict)
    state_types: dict[str, Type] = field(default_factory=dict)
    constants: dict[Value, Any] = field(default_factory=dict)
    overloads: dict[Node, Overload] = field(default_factory=dict)


def check(graph: Graph) -> Checked:
    """The graph as it will run. It is not changed."""
    checked = Checked(graph, pruned(inlined(graph.root)))
    _Checker(checked).check()
    return checked


def _listed(types: Sequence[Type]) -> str:
    return f"({', '.join(map(str, types[:12]))}{', ...' * (len(types) > 12)})"


def _expect(what: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    """Values must be usable as some types."""
    given = [value.type for value in values]
    if len(given) != len(wanted) or not all(map(fits, given, wanted)):
        raise GraphIRBuildError(f"{what} must be {_listed(wanted)}, not {_listed(given)}")


def _declare(what: str, values: Sequence[Value], found: Sequence[Type]) -> None:
    """Values must be able to hold some types."""
    declared = [value.type for value in values]
    if len(declared) != len(found) or not all(map(fits, found, declared)):
        raise GraphIRBuildError(f"{what} must be {_listed(found)}, not {_listed(declared)}")


def _only(what: str, values: Sequence[Value], name: str | None = None) -> Value:
    if len(values) != 1 or name not in (None, values[0].type.name):
        found = _listed([value.type for value in values])
        raise GraphIRBuildError(f"its {what} must be one {name or 'value'}, not {found}")
    return values[0]


def _is_usable(of: Type) -> bool:
    has_odd_keys = of.name == "Dict" and of.items[0] not in (STR, INT, FLOAT, BOOL)
    return of != OBJECT and not has_odd_keys and all(map(_is_usable, of.items))


class _Checker:
    def __init__(self, checked: Checked) -> None:
        self.checked, self.types = checked, checked.state_types
        self.writes: list[Node] = []

    def check(self) -> None:
        root, nodes = self.checked.root, list(self.checked.root.all_nodes())
        for node in nodes:
            with blaming(node):
                self._check_kind(node)
        with blaming("graph_ir"):
            _declare("its inputs after self", root.inputs[1:], ARGUMENTS)
            _expect("its outputs", root.outputs, [RESULT])
            if root.outputs[0] is root.inputs[0]:
                raise GraphIRBuildError("it cannot return self")
        for node in nodes:
            with blaming(node):
                self._check_values(node)
                self._check_node(node)
        for node in self.writes:
            with blaming(node):
                self._check_write(node)

    def _check_kind(self, node: Node) -> None:
        if node.kind in CALLS:
            constants = (n for n in self.checked.root.all_nodes() if n.outputs == node.inputs[:1])
            callee = node.attributes.get("name") or next(constants, node).attributes.get("name")
            raise GraphIRBuildError(
                f"it calls {checks.shown(callee)}, whose body was not exported; export the module "
                "with ranvier.rules.to_graph_dict, which inlines calls, or give serialized_module"
            )
        if node.kind not in KINDS:
            raise GraphIRBuildError(
                "this kind is not among those that can run, which ranvier.rules.KINDS lists."
                + checks.suggestion(node.kind, KINDS)
            )

    def _check_values(self, node: Node) -> None:
        is_access = node.kind in ("prim::GetAttr", "prim::SetAttr")
        module = self.checked.root.inputs[0]
        if is_access and node.inputs[:1] != [module]:
            raise GraphIRBuildError(
                "its first input must be self; ranvier.rules.to_graph_dict flattens submodules"
            )
        blocks = {"prim::If": 2, "prim::Loop": 1}.get(node.kind, 0)
        if len(node.blocks) != blocks:
            raise GraphIRBuildError(f"it must have {blocks} blocks, not {len(node.blocks)}")
        # Inlining leaves the constant that named a function, which nothing reads.
        is_name = node.kind == "prim::Constant" and [v.type for v in node.outputs] == [OBJECT]
        inner = [value for block in node.blocks for value in (*block.inputs, *block.outputs)]
        for value in (*node.inputs[is_access:], *node.outputs[is_name:], *inner):
            if value is module or not _is_usable(value.type):
                raise GraphIRBuildError(
                    f"it cannot work with {checks.shown(value.name)}, of type {value.spelling!r}"
                )

    def _check_node(self, node: Node) -> None:
        inputs, outputs = node.inputs, node.outputs
        given = [value.type for value in inputs]
        match node.kind.removeprefix("prim::"):
            case "Constant" | "Uninitialized":
                _expect("its inputs", inputs, [])
                output = _only("output", outputs)
                if output.type != OBJECT:
                    is_set, value = node.kind == "prim::Constant", node.attributes.get("value")
                    found = conformed(value, output.type) if is_set else blank(output.type)
                    self.checked.constants[output] = found
            case "GetAttr":
                _only("input", inputs)
                self._check_read(self._attribute(node), _only("output", outputs).type)
            case "SetAttr":
                _only("input after self", inputs[1:])
                _declare("its outputs", outputs, [])
                self.writes.append(node)
            case "If":
                _expect("its condition", inputs, [BOOL])
                for block in node.blocks:
                    _declare("the inputs of its blocks", block.inputs, [])
                    _expect("the outputs of its blocks", block.outputs, [v.type for v in outputs])
            case "Loop":
                body = node.blocks[0]
                carried = [value.type for value in body.inputs[1:]]
                _expect("the first input of its block", body.inputs[:1], [INT])
                _expect("its inputs", inputs, [INT, BOOL, *carried])
                _expect("the outputs of its block", body.outputs, [BOOL, *carried])
                _declare("its outputs", outputs, carried)
            case "RaiseException":
                _expect("its message", inputs[:1], [STR])
                _declare("its outputs", outputs, [])
            case "ListConstruct":
                items = _only("output", outputs, "List").type.items
                _expect("its inputs", inputs, items * len(inputs))
            case "DictConstruct":
                items = _only("output", outputs, "Dict").type.items
                _expect("its inputs", inputs, items * (len(inputs) // 2))
            case "TupleConstruct":
                _declare("its output", outputs, [Type("Tuple", tuple(given))])
            case "ListUnpack":
                items = _only("input", inputs, "List").type.items
                _declare("its outputs", outputs, items * len(outputs))
            case "TupleUnpack":
                _declare("its outputs", outputs, _only("input", inputs, "Tuple").type.items)
            case "TupleIndex":
                items = _only("first input", inputs[:1], "Tuple").type.items
                at = self.checked.constants.get(_only("index", inputs[1:], "int"))
                if at is None or not -len(items) <= at < len(items):
                    raise GraphIRBuildError(f"its index must be a constant below {len(items)}")
                _declare("its output", outputs, [items[at]])
            case "unchecked_cast":
                _expect("its input", inputs, [optional(_only("output", outputs).type)])
            case _:
                self.checked.overloads[node] = _resolved(node, given)

    def _attribute(self, node: Node) -> str:
        return as_text("its attribute 'name'", node.attributes.get("name"))

    def _check_read(self, name: str, of: Type) -> None:
        state = self.checked.graph.state
        if name not in state:
            raise GraphIRBuildError(
                f"module_state has no {checks.shown(name)}.{checks.suggestion(name, state)}"
            )
        if name not in self.types:
            with blaming(f"module_state[{checks.shown(name)}]"):
                self.types[name], self.checked.state[name] = of, conformed(state[name], of)
        if of != self.types[name]:
            raise GraphIRBuildError(f"{name!r} is read as {of}, and before as {self.types[name]}")

    def _check_write(self, node: Node) -> None:
        name, state, of = self._attribute(node), self.checked.graph.state, node.inputs[1].type
        if name not in self.types:
            # Nothing reads it, so only its writes tell its type.
            self.types[name] = optional(of) if state.get(name) is None else of
            self.checked.state[name] = conformed(state.get(name), self.types[name])
        _expect(f"the value for {name!r}", node.inputs[1:], [self.types[name]])


def _resolved(node: Node, given: list[Type]) -> Overload:
    for overload in OVERLOADS[node.kind]:
        known: dict[str, Type] = {}
        pairs = zip(given, overload.arguments, strict=False)
        if (
            len(given) <= len(overload.arguments)
            and all(left.default is not REQUIRED for left in overload.arguments[len(given) :])
            and all(any(_matches(of, p, known) for p in wanted.types) for of, wanted in pairs)
        ):
            break
    else:
        signatures = " or ".join(overload.signature for overload in OVERLOADS[node.kind])
        raise GraphIRBuildError(f"it cannot take {_listed(given)}; it takes {signatures}")
    numbers = {item for of in given for item in of.items or [of]}
    known["N"] = next((of for of in (NUMBER, FLOAT) if of in numbers), INT)
    found = [] if overload.result is None else [_filled(overload.result, known)]
    is_widened = found in ([INT], [NUMBER]) and [v.type for v in node.outputs] == [FLOAT]
    _declare("its outputs", node.outputs, [FLOAT] if is_widened else found)
    return overload


def _matches(given: Type, pattern: Type, known: dict[str, Type]) -> bool:
    if pattern.name in ("T", "K"):
        return fits(given, known.setdefault(pattern.name, given))
    if pattern.mentions(Type("T")):
        items = zip(given.items, pattern.items, strict=True)
        return given.name == pattern.name and all(_matches(*pair, known) for pair in items)
    return fits(given, pattern)


def _filled(pattern: Type, known: dict[str, Type]) -> Type:
    items = tuple(_filled(item, known) for item in pattern.items)
    if pattern.name == "Optional":
        return optional(items[0])
    return known.get(pattern.name, Type(pattern.name, items))
