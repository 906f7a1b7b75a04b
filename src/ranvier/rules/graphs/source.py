"""Write a checked graph as TorchScript, with the same guards as when it is interpreted.

No text from the graph reaches the source: names are numbered, and constants become attributes.
"""

import keyword
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ranvier.rules.graphs.checking import ARGUMENTS, RESULT, Checked
from ranvier.rules.graphs.graph import Block, Node, Value
from ranvier.rules.graphs.interpreter import ELEMENTS, GRADIENT_GRAPHS, GRADIENTS
from ranvier.rules.graphs.kinds import CODES, Overload, Work
from ranvier.rules.graphs.limits import Limits
from ranvier.rules.graphs.types import BOOL, FLOAT, INT, NUMBER, OBJECT, STR, TENSOR, Type, optional
from ranvier.rules.graphs.walking import STEPS

PREFIX = "ranvier_"
"""What begins the names of the attributes that are not the graph's own."""

_PARAMETERS = ("loss", "prev_loss", "named_parameters")
# Python's keywords are TorchScript's too, and it has a few more.
_RESERVED = {*keyword.kwlist, "NoneType", "Ellipsis"}


class Source:
    """The text of ``forward``, and the attributes that it needs, each with its value and type."""

    def __init__(self, checked: Checked, limits: Limits, taken: Collection[str]) -> None:
        self.checked = checked
        self.attributes: dict[str, tuple[Any, Type]] = {}
        self.state_names: dict[str, str] = {}
        """The attribute that holds each part of the state, under its own name if it can."""
        for name, value in checked.state.items():
            is_free = name not in taken and name not in _RESERVED
            is_plain = name.isascii() and name.isidentifier() and not name.startswith((PREFIX, "_"))
            own = name if is_free and is_plain else None
            self.state_names[name] = self._hold(value, checked.state_types[name], own)
        # TorchScript works out what is constant while it compiles, where no guard has run, and
        # dies of a whole number divided by zero. So each number is made to depend on this one.
        self._one = f"self.{self._hold(1, INT)}"
        self._lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._depth, self._count, self._place = 0, 0, "graph_ir"
        self._forward(checked.root, limits)
        self.text = "\n".join(self._lines) + "\n"

    def _hold(self, value: object, of: Type, name: str | None = None) -> str:
        name = name or f"{PREFIX}{len(self.attributes)}"
        self.attributes[name] = value, of
        return name

    def _line(self, text: str) -> None:
        # TorchScript quotes the lines that failed, which then name the node.
        self._lines.append(f"{'  ' * self._depth}{text}  # {self._place}")

    def _guard(self, name: str, *arguments: str, into: str | None = None) -> None:
        call = f"guards.{name}({', '.join(arguments)}, '{self._place}: ')"
        self._line(call if into is None else f"{into} = {call}")

    @contextmanager
    def _under(self, header: str) -> Iterator[None]:
        self._line(header)
        self._depth += 1
        yield
        self._depth -= 1

    def _variable(self, of: Type, expression: str) -> str:
        self._count += 1
        self._line(f"v{self._count}: {of} = {expression}")
        return f"v{self._count}"

    def _define(self, values: Sequence[Value], expressions: Sequence[str]) -> None:
        for value, expression in zip(values, expressions, strict=True):
            self._names[value] = self._variable(value.type, expression)

    def _spend(self, allowance: str, amount: str, what: str) -> None:
        self._guard("left_of", allowance, amount, repr(what), into=allowance)

    def _forward(self, root: Block, limits: Limits) -> None:
        declared = ", ".join(f"{n}: {of}" for n, of in zip(_PARAMETERS, ARGUMENTS, strict=True))
        count, weights = "len(named_parameters)", "guards.in_parameters(named_parameters)"
        with self._under(f"def forward(self, {declared}) -> {RESULT}:"):
            for name, base, each, units in (
                ("steps", limits.steps, limits.steps_per_parameter, count),
                ("elements", limits.elements, limits.elements_per_weight, weights),
                ("gradients", limits.gradients, limits.gradients_per_parameter, count),
            ):
                self._line(f"{name} = {float(base)} + {float(each)} * {units}")
            self._line(f"gradient_graphs = {float(limits.gradient_graphs)}")
            self._define(root.inputs[1:], ["loss", "prev_loss", "list(named_parameters)"])
            (moved,) = self._block(root)
            self._line(f"guards.check_result({moved}, named_parameters)")
            self._line(f"return {moved}")

    def _block(self, block: Block, extra_steps: int = 0) -> list[str]:
        outer = self._place
        self._spend("steps", f"{len(block.nodes) + extra_steps}.0", STEPS)
        for node in block.nodes:
            self._place = f"node {node.place} ({node.kind})"
            self._node(node, [self._names.get(value, "self") for value in node.inputs])
        self._place = outer
        return [self._names[value] for value in block.outputs]

    def _node(self, node: Node, inputs: list[str]) -> None:
        outputs = node.outputs
        match node.kind.removeprefix("prim::"):
            case "Constant" | "Uninitialized":
                if outputs[0].type != OBJECT:
                    value = self.checked.constants[outputs[0]]
                    self._define(outputs, [self._literal(value, outputs[0].type)])
            case "GetAttr":
                self._define(outputs, [f"self.{self.state_names[node.attributes['name']]}"])
            case "SetAttr":
                held = self.state_names[node.attributes["name"]]
                # An attribute cannot be of the type `number`, so there a float stands for one.
                is_number = self.attributes[held][1] in (NUMBER, optional(NUMBER))
                is_number &= node.inputs[1].type in (INT, NUMBER)
                self._line(f"self.{held} = {f'float({inputs[1]})' if is_number else inputs[1]}")
            case "If":
                self._branch(node, inputs[0])
            case "Loop":
                self._loop(node, *inputs)
            case "RaiseException":
                self._guard("require", "False", inputs[0])
            case "ListConstruct":
                self._define(outputs, [f"[{', '.join(inputs)}]"])
            case "TupleConstruct":
                self._define(outputs, [f"({''.join(f'{name}, ' for name in inputs)})"])
            case "DictConstruct":
                pairs = map("{}: {}".format, inputs[::2], inputs[1::2])
                self._define(outputs, [f"{{{', '.join(pairs)}}}"])
            case "ListUnpack" | "TupleUnpack":
                if node.kind == "prim::ListUnpack":
                    count = len(outputs)
                    self._guard(
                        "require", f"len({inputs[0]}) == {count}", f"'it needs {count} items'"
                    )
                self._define(outputs, [f"{inputs[0]}[{at}]" for at in range(len(outputs))])
            case "TupleIndex":
                self._define(outputs, [f"{inputs[0]}[{self.checked.constants[node.inputs[1]]}]"])
            case "unchecked_cast":
                value = self._variable(optional(outputs[0].type), inputs[0])
                if optional(outputs[0].type) != outputs[0].type:
                    self._line(f"assert {value} is not None, 'its input is None'")
                self._define(outputs, [value])
            case _:
                self._compute(node, self.checked.overloads[node], inputs)

    def _literal(self, value: Any, of: Type) -> str:
        if value is None:
            return "None"
        if of.name == "Optional":
            return self._literal(value, of.items[0])
        if of.name == "Tuple":
            return f"({''.join(f'{item}, ' for item in map(self._literal, value, of.items))})"
        held = (
            f"self.{self._hold(value, Type(type(value).__name__) if of.name == 'number' else of)}"
        )
        # A graph may change what a constant gave it.
        if of.name == "List":
            return f"[x.clone() for x in {held}]" if of.items[0] == TENSOR else f"list({held})"
        return {"Tensor": f"{held}.clone()", "Dict": f"{held}.copy()"}.get(of.name, held)

    def _branch(self, node: Node, condition: str) -> None:
        self._count += 1
        results = [f"v{self._count}_{at}" for at in range(len(node.outputs))]
        for header, block in zip((f"if {condition}:", "else:"), node.blocks, strict=True):
            with self._under(header):
                found = self._block(block)
                for result, output, value in zip(results, node.outputs, found, strict=True):
                    self._line(f"{result}: {output.type} = {value}")
        self._names.update(zip(node.outputs, results, strict=True))

    def _loop(self, node: Node, trips: str, *starts: str) -> None:
        (body,) = node.blocks
        types = [BOOL, *(value.type for value in body.inputs[1:])]
        trip = self._variable(INT, f"{self._one} - 1")
        carried = list(map(self._variable, types, starts))
        with self._under(f"while {carried[0]} and {trip} < {trips}:"):
            self._define(body.inputs, [trip, *carried[1:]])
            for name, value in zip(carried, self._block(body, 1), strict=True):
                self._line(f"{name} = {value}")
            self._line(f"{trip} += 1")
        self._define(node.outputs, carried[1:])

    def _compute(self, node: Node, overload: Overload, inputs: list[str]) -> None:
        defaults = [repr(left.default) for left in overload.arguments[len(inputs) :]]
        named = dict(zip((a.name for a in overload.arguments), inputs + defaults, strict=True))
        for name in CODES:
            if name in named:
                self._guard("check_code", repr(name), named[name])
        if work := self._work(node, overload.work, named):
            self._spend("elements", work, ELEMENTS)
        listed = (f"{a.name}=" * a.is_keyword + named[a.name] for a in overload.arguments)
        expression = overload.template.format(*named.values(), arguments=", ".join(listed))
        if not node.outputs:
            self._line(expression)
        elif (of := node.outputs[0].type) in (INT, FLOAT):
            self._define(node.outputs, [f"{of}({expression}) * {self._one}"])
        else:
            self._define(node.outputs, [expression])

    def _work(self, node: Node, work: Work, named: dict[str, str]) -> str | None:
        typed = [(self._names[value], value.type) for value in node.inputs]
        tensors = f"[{', '.join(name for name, of in typed if of == TENSOR)}]"
        sized = [f"len({name})" for name, of in typed if of == STR or of.name in ("List", "Dict")]
        lengths = f"float({' + '.join(sized) or 0})"
        match work:
            case Work.BROADCAST:
                return f"guards.in_broadcast({tensors})"
            case Work.TENSORS:
                return f"{lengths} + guards.in_all({named.get('tensors', tensors)})"
            case Work.SIZE:
                return f"guards.in_shape({named['size']})"
            case Work.SELECTION:
                indices = self._variable(Type("List", (optional(TENSOR),)), "[]")
                with self._under(f"for index in {named['indices']}:"):
                    self._line(f"{indices}.append(index)")
                return f"guards.in_selection({named['x']}, {indices})"
            case Work.DIVISION:
                self._guard("check_division", f"float({named['x']})", f"float({named['y']})")
            case Work.GRADIENT:
                self._spend("gradients", "1.0", GRADIENTS)
                self._spend("gradient_graphs", f"float({named['create_graph']})", GRADIENT_GRAPHS)
                return f"guards.in_all({named['inputs']})"
            case Work.LENGTHS:
                return lengths
        return None
