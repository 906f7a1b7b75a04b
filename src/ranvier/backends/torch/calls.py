"""Choose the torch call for each node. One call covers several nodes where torch has a kernel."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from ranvier.ir import Kind, Node, Op, Program, build
from ranvier.ir.ops import ELEMENTWISE

_FUNCTIONS = {
    Op.NEG: "neg", Op.ABS: "abs", Op.SQRT: "sqrt", Op.EXP: "exp", Op.EXPM1: "expm1",
    Op.LOG: "log", Op.LOG1P: "log1p", Op.TANH: "tanh", Op.LOGISTIC: "sigmoid", Op.ERF: "erf",
    Op.SIN: "sin", Op.COS: "cos", Op.ATAN: "atan", Op.FLOOR: "floor", Op.ROUND: "round",
    Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "div", Op.POW: "pow",
    Op.MAX: "maximum", Op.MIN: "minimum", Op.WHERE: "where",
    Op.LT: "lt", Op.LE: "le", Op.EQ: "eq", Op.NE: "ne",
    Op.AND: "bitwise_and", Op.OR: "bitwise_or", Op.XOR: "bitwise_xor",
    Op.SHIFT: "bitwise_right_shift",
}  # fmt: skip
_MIRRORED = {Op.LT: "gt", Op.LE: "ge"}
_SYMMETRIC = {Op.ADD, Op.MUL, Op.EQ, Op.NE, Op.AND, Op.OR, Op.XOR}
_TAKE_NUMBERS = {*_SYMMETRIC, *_MIRRORED, Op.SUB, Op.DIV, Op.POW}
_REDUCTIONS = {Op.ADD: "sum", Op.MAX: "amax", Op.MIN: "amin"}
_ACCUMULATORS = {
    Op.MATMUL: ("addmm", "alpha"),
    Op.MUL: ("addcmul", "value"),
    Op.DIV: ("addcdiv", "value"),
}

DTYPES = {Kind.BOOL: "torch.bool", Kind.INT: "torch.int64", Kind.FLOAT: "dtype"}

# torch refuses a number that the tensor's type cannot hold, and this one fits even float16.
_LARGEST_NUMBER = 65504.0


class Call(NamedTuple):
    """Source with a numbered field for each operand.

    ``targets`` are the positions of the operands that torch can take as ``out=``.
    """

    text: str
    operands: tuple[Node, ...]
    targets: tuple[int, ...] = ()


def number(node: Node) -> float | None:
    """The value of a constant that torch can take as a plain number."""
    if node.op is not Op.CONST or node.shape:
        return None
    value: float = node.literal.item()
    return value if node.kind is not Kind.FLOAT or abs(value) <= _LARGEST_NUMBER else None


class Selector:
    """Gives the calls for the nodes of a program that hold no other program.

    ``mapped`` nodes may have leading axes. ``fuses`` allows kernels that suit neither those nor
    autograd, and ``reads_scalars`` allows a scalar to be read back as a number.
    """

    def __init__(
        self, program: Program, mapped: Collection[Node], *, fuses: bool, reads_scalars: bool
    ) -> None:
        self.mapped, self.fuses, self.reads_scalars = mapped, fuses, reads_scalars
        self._uses = Counter(arg for node in program.nodes for arg in node.args)
        self._uses.update(program.outputs)

    def call(self, node: Node) -> Call:
        """The call that gives a node's value."""
        if node.op not in ELEMENTWISE:
            return Call(self._structural(node), node.args)
        fused = self._limited(node)
        if fused is None and self.fuses and node.kind is Kind.FLOAT:
            fused = self._accumulated(node) or self._backward_kernel(node)
        return fused or self._scaled_sum(node) or self._elementwise(node)

    def field(self, position: int, operand: Node, node: Node) -> str:
        """The field for an operand, made ready to broadcast against a node."""
        if operand in self.mapped and operand.ndim < node.ndim:
            return f"runtime.widen({{{position}}}, {operand.ndim}, {node.ndim})"
        return f"{{{position}}}"

    def _apply(self, function: str, node: Node, *operands: Node, numbers: str = "") -> Call:
        fields = ", ".join(self.field(at, operand, node) for at, operand in enumerate(operands))
        return Call(f"torch.{function}({fields}{numbers})", operands, tuple(range(len(operands))))

    def _elementwise(self, node: Node) -> Call:
        op, first, last = node.op, node.args[0], node.args[-1]
        left, right = number(first), number(last)
        match op:
            case Op.CAST:
                return Call(f"{{0}}.to({DTYPES[node.kind]})", node.args)
            case Op.TWO_TO:
                return Call("torch.exp2({0}.detach())", node.args)
            case Op.EXPONENT:
                return Call("runtime.exponent({0})", node.args)
            case Op.SHIFT if right is not None:
                return self._apply(_FUNCTIONS[op], node, first, numbers=f", {int(right) & 63}")
            case Op.SHIFT:
                return self._apply(_FUNCTIONS[op], node, first, last, numbers=" & 63")
        if op in _TAKE_NUMBERS and right is not None:
            return self._apply(_FUNCTIONS[op], node, first, numbers=f", {right!r}")
        if left is not None and (op in _SYMMETRIC or op in _MIRRORED):
            return self._apply(_MIRRORED.get(op, _FUNCTIONS[op]), node, last, numbers=f", {left!r}")
        return self._apply(_FUNCTIONS[op], node, *node.args)

    def _limited(self, node: Node) -> Call | None:
        """A ramp, a clip or a sign. ``torch.where`` and comparisons are several times slower."""
        if node.op is not Op.WHERE or node.kind is not Kind.FLOAT:
            return None
        flag, bound, x = node.args
        if (value := number(bound)) is None or flag.op not in (Op.LT, Op.LE):
            return None
        low, high = flag.args
        if x.op is Op.WHERE and self._is_sign(node, high):
            return Call("runtime.sign({0})", (high,))
        if flag.op is Op.LT and low is x and high is bound:
            return self._apply("clamp_min", node, x, numbers=f", {value!r}")
        if flag.op is Op.LT and low is bound and high is x:
            floor = number(x.args[1]) if x.op is Op.WHERE else None
            if floor is not None and x is build.clip(x.args[2], x.args[1], None):
                return self._apply("clamp", node, x.args[2], numbers=f", {floor!r}, {value!r}")
            return self._apply("clamp_max", node, x, numbers=f", {value!r}")
        if flag.op is Op.LE and (edge := number(high)) is not None:
            if low is x:
                return self._apply("threshold", node, x, numbers=f", {edge!r}, {value!r}")
            if self.fuses and value == 0 and low.shape == x.shape and low.kind is Kind.FLOAT:
                return Call(f"aten.threshold_backward({{0}}, {{1}}, {edge!r})", (x, low))
        return None

    def _is_sign(self, node: Node, x: Node) -> bool:
        """Whether a node is the sign of another. Outside autograd, that has lost its mark."""
        rest = x if self.fuses else build.stop_gradient(x)
        return node is build.where(x > 0, 1, build.where(x < 0, -1, rest))

    def _is_private(self, term: Node, node: Node, *ops: Op) -> bool:
        """Whether a term is of some op, is read once, and is no smaller than its reader."""
        return term.op in ops and self._uses[term] == 1 and term.shape == node.shape

    def _accumulated(self, node: Node) -> Call | None:
        """``a + s * b``, where ``b`` may be a product or a quotient that is never stored."""
        if node.op not in (Op.ADD, Op.SUB) or node.size == 1:
            return None
        sign = "-" if node.op is Op.SUB else ""
        for base, term in [node.args] if sign else [node.args, node.args[::-1]]:
            if not self._is_private(term, node, *_ACCUMULATORS):
                continue
            factor, term = self._factored(term)
            function, keyword, operands = "add", "alpha", (base, term)
            if self._is_private(term, node, *_ACCUMULATORS):
                (function, keyword), operands = _ACCUMULATORS[term.op], (base, *term.args)  # type: ignore[assignment]
            value = 1 if factor is None else number(factor)
            scale = f"{{{len(operands)}}}.item()" if value is None else repr(value)
            call = self._apply(function, node, *operands, numbers=f", {keyword}={sign}{scale}")
            return Call(
                call.text,
                (*operands, factor) if factor is not None and value is None else operands,
                (0,) if function == "addmm" else call.targets,
            )
        return None

    def _scaled_sum(self, node: Node) -> Call | None:
        """``a + number * b`` in one pass, which suits autograd and leading axes too."""
        if node.op is Op.ADD and node.kind is Kind.FLOAT:
            for base, term in (node.args, node.args[::-1]):
                is_scaled = self._is_private(term, node, Op.MUL) and number(base) is None
                if is_scaled and (factor := number(term.args[1])) is not None:
                    return self._apply("add", node, base, term.args[0], numbers=f", alpha={factor}")
        return None

    def _factored(self, term: Node) -> tuple[Node | None, Node]:
        """A term as a scalar times the rest."""
        if term.op is Op.MUL:
            for factor, rest in (term.args, term.args[::-1]):
                if number(factor) is not None or (self.reads_scalars and factor.size == 1):
                    return (factor, rest) if rest.shape == term.shape else (None, term)
        return None, term

    def _backward_kernel(self, node: Node) -> Call | None:
        """A gradient times the slope of the logistic or of tanh, written in their values."""
        if node.op is not Op.MUL or not self._is_private(node.args[1], node, Op.MUL, Op.SUB):
            return None
        gradient, slope = node.args
        first, second = slope.args
        if slope.op is Op.MUL and second is 1 - first:
            return Call("aten.sigmoid_backward({0}, {1})", (gradient, first))
        is_square = second.op is Op.MUL and second.args[0] is second.args[1]
        if slope.op is Op.SUB and number(first) == 1 and is_square:
            return Call("aten.tanh_backward({0}, {1})", (gradient, second.args[0]))
        return None

    def _structural(self, node: Node) -> str:
        x, attr, is_mapped = node.args[0], node.attr, node in self.mapped
        match node.op:
            case Op.RESHAPE if is_mapped:
                return f"{{0}}.reshape(runtime.leading({{0}}, {x.ndim}) + {attr})"
            case Op.RESHAPE:
                return f"{{0}}.reshape({attr})"
            case Op.TRANSPOSE if is_mapped:
                sources = tuple(axis - x.ndim for axis in attr)
                return f"{{0}}.movedim({sources}, {tuple(range(-x.ndim, 0))})"
            case Op.TRANSPOSE:
                return f"{{0}}.permute({attr})"
            case Op.BROADCAST if is_mapped:
                return f"{self.field(0, x, node)}.expand(runtime.leading({{0}}, {x.ndim}) + {attr})"
            case Op.BROADCAST:
                return f"{{0}}.expand({attr})"
            case Op.SLICE:
                axis, start, stop = attr
                return f"{{0}}.narrow({axis - x.ndim}, {start}, {stop - start})"
            case Op.CONCAT:
                count = len(node.args)
                parts = f"[{', '.join(f'{{{position}}}' for position in range(count))}]"
                parts = f"runtime.spread({parts}, {[x.ndim] * count})" if is_mapped else parts
                return f"torch.cat({parts}, {attr - x.ndim})"
            case Op.REDUCE:
                return f"torch.{_REDUCTIONS[attr[0]]}({{0}}, {attr[1] - x.ndim}, True)"
            case Op.MATMUL:
                return "torch.matmul({0}, {1})" if is_mapped else "torch.mm({0}, {1})"
            case Op.CONVOLVE | Op.CONVOLVE_BACK | Op.CORRELATE:
                window = f"{[*attr.rows]}, {[*attr.columns]}, {attr.groups}"
                return f"runtime.convolution('{node.op}', {window}, {{0}}, {{1}})"
            case Op.GATHER:
                return f"runtime.gather({{0}}, {{1}}, {x.ndim}, {node.args[1].ndim})"
            case Op.SCATTER | Op.SCATTER_ADD:
                adds = node.op is Op.SCATTER_ADD
                return (
                    f"runtime.scatter({{0}}, {{1}}, {{2}}, {x.ndim}, {node.args[1].ndim}, {adds})"
                )
            case Op.STOP_GRADIENT:
                return "{0}.detach()"
        return f"{{0}}[{attr}]"  # One of a tuple's results.
