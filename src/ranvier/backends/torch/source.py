"""Write a program as Python source that calls torch. No text from a user ever enters it."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ranvier.backends.torch import runtime
from ranvier.backends.torch.calls import DTYPES, Call, Selector, number
from ranvier.backends.torch.foreign import Supplied
from ranvier.backends.torch.memory import Detached, Lifetimes, fresh_outputs
from ranvier.errors import ModeError
from ranvier.ir import Node, Op, Program, dependents
from ranvier.ir.approximations import expansion
from ranvier.ir.simplify import simplify

Positions = frozenset[int]

# Every function takes these after its tensors.
_SETTINGS = "dtype, device, supplied"

_CUSTOM_GRADIENT = """\
class {name}(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward({args}):
        return runtime.spread([{args}], {ranks})[0].detach()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.shapes = [x.shape for x in inputs]
        ctx.save_for_backward({saved})

    @staticmethod
    def backward(ctx, gradient):
        {args} = [None] * {count}
        [{kept}] = ctx.saved_tensors
        parts = {body}(gradient, {args} gradient.dtype, gradient.device, ())
        lead = runtime.leading(gradient, {rank})
        return ({gradients})

# Otherwise torch works it out again at every call.
{name}.forward.__signature__ = signature({name}.forward)
"""


class Source(NamedTuple):
    """Text that defines a function, and the arrays and foreign functions that it names."""

    text: str
    entry: str
    objects: dict[str, Any]

    def load(self, tensor: Callable[[Any], torch.Tensor]) -> Callable[..., list[torch.Tensor]]:
        """The function, of its tensors and then a dtype, a device and any supplied functions."""
        namespace: dict[str, Any] = {"torch": torch, "aten": torch.ops.aten, "runtime": runtime}
        namespace["signature"] = inspect.signature
        for name, item in self.objects.items():
            namespace[name] = tensor(item) if isinstance(item, np.ndarray) else item
        exec(compile(self.text, "<ranvier program>", "exec"), namespace)
        return namespace[self.entry]  # type: ignore[no-any-return]


# Calls that have a twin which works in place, under vmap too. `out=` suits neither.
_WITH_METHOD = re.compile(r"torch\.(add|sub|mul|div|floor|abs|neg)\(\{0\}(?:, (.*))?\)")


def differentiable_source(program: Program, mapped: Iterable[int]) -> Source:
    """Source for autograd, in any dtype and on any device. Mapped inputs may have leading axes."""
    return _Writer(is_differentiable=True, reads_scalars=False).source(program, frozenset(mapped))


def inference_source(program: Program, device: torch.device) -> Source:
    """Source that overwrites its temporaries. Its constants must be loaded ready for use."""
    # Reading a number back from an accelerator would make the host wait for it.
    writer = _Writer(is_differentiable=False, reads_scalars=device.type == "cpu")
    return writer.source(program, frozenset())


def _fields(positions: Iterable[int]) -> str:
    return "".join(f"{{{position}}}, " for position in positions)


def _ranks(nodes: Iterable[Node]) -> list[int]:
    return [node.ndim for node in nodes]


class _Writer:
    """Collects one function for a program and one for each body inside it."""

    def __init__(self, *, is_differentiable: bool, reads_scalars: bool) -> None:
        self.is_differentiable, self.reads_scalars = is_differentiable, reads_scalars
        self.definitions: list[str] = []
        self.objects: dict[str, Any] = {}
        self._functions: dict[tuple[Program, Positions, Positions], str] = {}

    def source(self, program: Program, mapped: Positions) -> Source:
        entry = self.function(program, mapped)
        return Source("\n\n".join(self.definitions), entry, self.objects)

    def function(self, program: Program, mapped: Positions, owned: Positions = frozenset()) -> str:
        """The name of the function for a program, which may overwrite its owned inputs."""
        key = (program, mapped, owned)
        if key not in self._functions:
            name = self._functions[key] = f"program_{len(self._functions)}"
            lines = _Function(self, program, mapped, owned).lines()
            inputs = "".join(f"x{position}, " for position in range(len(program.inputs)))
            self.definitions.append("\n    ".join([f"def {name}({inputs}{_SETTINGS}):", *lines]))
        return self._functions[key]

    def name_of(self, item: object) -> str:
        """A global name for an array or a foreign function."""
        name = f"global_{len(self.objects)}"
        self.objects[name] = item
        return name

    def custom_gradient(self, node: Node, mapped: Positions) -> str:
        """The name of an ``autograd.Function``, which saves only what its backward pass reads."""
        (body,), count = node.bodies, len(node.args)
        body = simplify(body)
        backward = self.function(body, frozenset(range(count + 1) if mapped else ()))
        needed = set(body.nodes)
        kept = [position for position, x in enumerate(body.inputs[1:]) if x in needed]
        gradients = ["None"] * count
        for at, part in enumerate(body.outputs, 1):
            gradients[at] = (
                f"runtime.fit_gradient(parts[{at - 1}], {part.ndim}, lead, ctx.shapes[{at}])"
            )
        name = f"Custom{len(self.definitions)}"
        self.definitions.append(
            _CUSTOM_GRADIENT.format(
                name=name,
                args="".join(f"x{position}, " for position in range(count)),
                ranks=_ranks(node.args),
                saved=", ".join(f"inputs[{position}]" for position in kept),
                count=count,
                kept=", ".join(f"x{position}" for position in kept),
                body=backward,
                rank=node.ndim,
                gradients="".join(f"{gradient}, " for gradient in gradients),
            )
        )
        return name


class _Function:
    """The statements of one function."""

    def __init__(self, writer: _Writer, program: Program, mapped: Positions, owned: Positions):
        self.writer, self.program = writer, program
        sources = [program.inputs[position] for position in mapped]
        self.mapped = {*sources, *dependents(program.outputs, sources)}
        self.selector = Selector(
            program,
            self.mapped,
            fuses=not writer.is_differentiable,
            reads_scalars=writer.reads_scalars,
        )
        self.calls = self._select()
        self.lifetimes, self.detached = None, Detached(program, self.calls)
        if not writer.is_differentiable:
            self.lifetimes = Lifetimes(program, self.calls, {program.inputs[at] for at in owned})

    def _select(self) -> Mapping[Node, Call]:
        """The calls in the order that they run. Those that hold programs get their text later."""
        needed, calls = set(self.program.outputs), {}
        for node in reversed(self.program.nodes):
            if node in needed and node.op is not Op.INPUT:
                is_plain = node.args and not node.bodies and node.op not in _COMPOUND
                calls[node] = self.selector.call(node) if is_plain else Call("", node.args)
                needed.update(calls[node].operands)
        # Outputs that nothing reads go last, when a weight's other readers are done with it.
        read = {operand for call in calls.values() for operand in call.operands}
        chosen = (node for node in self.program.nodes if node in calls)
        order = sorted(chosen, key=lambda node: node not in read)
        return {node: calls[node] for node in order}

    def lines(self) -> list[str]:
        names = {node: f"x{position}" for position, node in enumerate(self.program.inputs)}
        last_reader = {x: node for node, call in self.calls.items() for x in call.operands}
        for output in self.program.outputs:
            last_reader.pop(output, None)
        lines, temporaries = [], set()
        for node, call in self.calls.items():
            if node.op is Op.CONST and not self.writer.is_differentiable:
                names[node] = self.writer.name_of(node.literal)
                continue
            text = self._overwriting(node, call) if call.text else self._compound(node)
            names[node] = f"v{len(names)}"
            temporaries.add(node)
            lines.append(f"{names[node]} = {text.format(*map(names.get, call.operands))}")
            done = [x for x in call.operands if x in temporaries and last_reader.get(x) is node]
            if done:
                lines.append(f"del {', '.join(dict.fromkeys(names[x] for x in done))}")
        return [*lines, f"return [{', '.join(names[x] for x in self.program.outputs)}]"]

    def _overwriting(self, node: Node, call: Call) -> str:
        """The text of a call, with its result in the memory of a spent operand if there is one."""
        method = _WITH_METHOD.fullmatch(call.text) if self.writer.is_differentiable else None
        if method and self.detached.is_spent(call.operands[0], node):
            return f"{{0}}.{method[1]}_({method[2] or ''})"
        for position in call.targets if self.lifetimes and node.size > 1 else ():
            operand = call.operands[position]
            # An elementwise kernel may read the very element that it writes.
            others = [
                x
                for at, x in enumerate(call.operands)
                if x is not operand or at not in call.targets
            ]
            if operand.type == node.type and self._is_spent(operand, node, others):
                return f"{call.text[:-1]}, out={{{position}}})"
        return call.text

    def _is_spent(self, operand: Node, node: Node, others: list[Node]) -> bool:
        return self.lifetimes is not None and self.lifetimes.is_spent(operand, node, others)

    def _compound(self, node: Node) -> str:
        """The text for a constant, or for a node that runs other code."""
        writer, fields = self.writer, _fields(range(len(node.args)))
        mapped = frozenset(at for at, arg in enumerate(node.args) if arg in self.mapped)
        match node.op:
            case Op.CONST if (value := number(node)) is not None:
                # As a global, a 0-d tensor makes torch.compile start again for each one.
                return f"torch.full((), {value!r}, dtype={DTYPES[node.kind]}, device=device)"
            case Op.CONST:
                return (
                    f"{writer.name_of(node.literal)}.to(dtype={DTYPES[node.kind]}, device=device)"
                )
            case Op.RANDOM:
                key, counter = (self.selector.field(at, x, node) for at, x in enumerate(node.args))
                return f"{self._expanded(node, 'float64')}({key}, {counter}, {_SETTINGS})[0]"
            case Op.UNIFORM:
                wide, narrow = (self._expanded(node, name) for name in ("float64", "float32"))
                return (
                    f"{wide}({fields}{_SETTINGS})[0] if dtype == torch.float64 else "
                    f"{narrow}({fields}torch.float32, device, supplied)[0].to(dtype)"
                )
            case Op.FOREIGN if isinstance(node.attr[0], Supplied):
                return f"supplied[{int(node.attr[0].position)}]({fields})"
            case Op.FOREIGN:
                return f"{writer.name_of(node.attr[0])}({fields})"
            case Op.CALLBACK if writer.is_differentiable:
                raise ModeError(
                    f"{node.attr[0]} runs as Python ({node.attr[0].reason}), so it cannot be part "
                    "of a torch module; write it so that it can be traced"
                )
            case Op.CALLBACK:
                return f"runtime.call_back({writer.name_of(node.attr[0])}, dtype, device, {fields})"
            case Op.CUSTOM_GRADIENT:
                return self._custom_gradient(node, mapped)
            case Op.COND:
                return self._cond(node, mapped)
        return self._loop(node, mapped)

    def _expanded(self, node: Node, precision: str) -> str:
        # The operands have any shape, unlike the scalars that the expansion was traced on.
        program = simplify(expansion(node.op, precision))
        return self.writer.function(program, frozenset(range(len(node.args))))

    def _custom_gradient(self, node: Node, mapped: Positions) -> str:
        count = len(node.bodies[0].outputs)
        # torch.compile refuses a tensor that is passed twice, but not another view of it.
        fields = [
            f"{{{at}}}.detach()"
            if not 0 < at <= count
            else f"{{{at}}}[...]"
            if any(arg is earlier for earlier in node.args[1:at])
            else f"{{{at}}}"
            for at, arg in enumerate(node.args)
        ]
        return f"{self.writer.custom_gradient(node, mapped)}.apply({', '.join(fields)})"

    def _cond(self, node: Node, mapped: Positions) -> str:
        flag, *operands = node.args
        owned = frozenset(
            at
            for at, operand in enumerate(operands)
            if self._is_spent(operand, node, [flag, *operands[:at], *operands[at + 1 :]])
        )
        inside = frozenset(at - 1 for at in mapped if at)
        then, otherwise = (self.writer.function(body, inside, owned) for body in node.bodies)
        args = f"({_fields(range(1, len(node.args)))}{_SETTINGS})"
        ranks = _ranks(node.bodies[0].outputs)
        return f"runtime.cond({{0}}, {then}, {otherwise}, {args}, ranks={ranks})"

    def _loop(self, node: Node, mapped: Positions) -> str:
        (body,), is_scan = node.bodies, node.op is Op.SCAN
        carries = node.attr.carries if is_scan else len(node.item_types)
        first_shared = carries + node.attr.sequences if is_scan else carries
        # A carry that the body makes anew is copied once, and from then on updated where it is.
        owned: Positions = frozenset()
        if self.lifetimes is not None:
            read = set(body.nodes)
            owned = frozenset(
                at for at in fresh_outputs(body) if at < carries and body.inputs[at] in read
            )
        name = self.writer.function(body, mapped | {*range(carries)} if mapped else mapped, owned)
        state = "".join(f"{{{at}}}{'.clone()' * (at in owned)}, " for at in range(carries))
        shared = f"({_fields(range(first_shared, len(node.args)))}{_SETTINGS})"
        if not is_scan:
            options = f"ranks={_ranks(body.outputs)}, limit={node.attr}"
            return f"runtime.while_loop({name}, ({state}), {shared}, {options})"
        return (
            f"runtime.scan({name}, ({state}), ({_fields(range(carries, first_shared))}), {shared}, "
            f"ranks={_ranks(node.args[carries:first_shared])}, "
            f"row_ranks={_ranks(body.outputs[carries:])}, "
            f"length={node.attr.length}, reverse={bool(node.attr.reverse)})"
        )


_COMPOUND = (Op.RANDOM, Op.UNIFORM, Op.FOREIGN, Op.CALLBACK)
