"""Vectors of a fixed number of lanes: their loads and stores, and each elementwise op on them."""

import math
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from ranvier.backends.llvm.code import Code, Value
from ranvier.backends.llvm.memory import View
from ranvier.ir import Kind, Node, Op, Program
from ranvier.ir.approximations import EXPANDED, expansion, log_of_uniform

# `contract` lets a product and a sum fuse. No other liberty is taken with floats.
_FLOAT_INSTRUCTIONS = {
    Op.NEG: "fneg contract",
    Op.ADD: "fadd contract",
    Op.SUB: "fsub contract",
    Op.MUL: "fmul contract",
    Op.DIV: "fdiv",
    Op.LT: "fcmp olt",
    Op.LE: "fcmp ole",
    Op.EQ: "fcmp oeq",
    Op.NE: "fcmp une",
}
_INT_INSTRUCTIONS = {
    Op.ADD: "add",
    Op.SUB: "sub",
    Op.MUL: "mul",
    Op.AND: "and",
    Op.OR: "or",
    Op.XOR: "xor",
    Op.LT: "icmp slt",
    Op.LE: "icmp sle",
    Op.EQ: "icmp eq",
    Op.NE: "icmp ne",
}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.SQRT: "sqrt",
    Op.SIN: "sin",
    Op.COS: "cos",
    Op.ATAN: "atan",
    Op.FLOOR: "floor",
    Op.ROUND: "rint",
    Op.POW: "pow",
}


class Vectors:
    """Writes instructions on vectors with one number of lanes."""

    def __init__(self, code: Code, lanes: int) -> None:
        self.code, self.lanes = code, lanes
        self._limits = np.finfo(code.module.precision)
        self._float = "double" if self._limits.bits == 64 else "float"

    def type(self, kind: Kind) -> str:
        """The LLVM type of a vector in a register."""
        return self._of({Kind.BOOL: "i1", Kind.INT: "i64", Kind.FLOAT: self._float}[kind])

    def _of(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def _stored(self, kind: Kind) -> str:
        return {Kind.BOOL: "i8", Kind.INT: "i64", Kind.FLOAT: self._float}[kind]

    def constant(self, number: float, kind: Kind) -> Value:
        """One number in every lane."""
        if kind is Kind.FLOAT:
            with np.errstate(over="ignore"):
                rounded = float(self._limits.dtype.type(number))
            return self._splat(self._float, f"0x{struct.pack('>d', rounded).hex()}")
        return self._splat("i1" if kind is Kind.BOOL else "i64", str(int(number)))

    def neutral(self, combine: Op, kind: Kind) -> Value:
        """What a sum, a maximum or a minimum starts from."""
        largest = math.inf if kind is Kind.FLOAT else 2**63 - 1
        return self.constant({Op.ADD: 0, Op.MIN: largest, Op.MAX: -largest - 1}[combine], kind)

    def _splat(self, element: str, literal: str | int) -> Value:
        return Value(self._of(element), f"splat ({element} {literal})")

    def shuffle(self, first: Value, second: Value | None, picks: Iterable[int]) -> Value:
        """The lanes at some positions of two vectors laid end to end."""
        mask = [f"i32 {pick}" for pick in picks]
        other = second or Value(first.type, "poison")
        text = f"shufflevector {first}, {other}, <{len(mask)} x i32> <{', '.join(mask)}>"
        return Value(f"<{len(mask)} x {first.type.partition(' x ')[2]}", self.code.pure(text))

    def masked(self, value: Value, count: int, filling: Value) -> Value:
        """The first ``count`` lanes of a vector, and the further lanes of another."""
        if count == self.lanes:
            return value
        picks = (at + self.lanes * (at >= count) for at in range(self.lanes))
        return self.shuffle(value, filling, picks)

    def load(self, view: View, count: int) -> Value:
        """The first ``count`` elements along a view's last axis. Further lanes hold anything."""
        element, stride = self._stored(view.kind), view.strides[-1] if view.shape else 0

        def read(lanes: int, further: int = 0) -> Value:
            of, address = f"<{lanes} x {element}>", view.address(self.code, further)
            return Value(of, self.code.get(f"load {of}, ptr {address}, align {view.itemsize}"))

        if stride == view.itemsize and (count == self.lanes or view.buffer.in_arena):
            value = read(self.lanes)
        elif stride in (0, view.itemsize):
            count = count if stride else 1
            value = read(count)
            if self.lanes > 1:
                value = self.shuffle(value, None, (at % count for at in range(self.lanes)))
        else:
            value = Value(self._of(element), "zeroinitializer")
            for lane in range(count):
                scalar = self.code.get(
                    f"load {element}, ptr {view.address(self.code, lane * stride)}"
                )
                text = f"insertelement {value}, {element} {scalar}, i32 {lane}"
                value = Value(value.type, self.code.get(text))
        return self._convert("trunc", value, "i1") if view.kind is Kind.BOOL else value

    def store(self, view: View, count: int, value: Value) -> None:
        """Write the first ``count`` lanes along a view's last axis, and over its own padding."""
        element, stride = self._stored(view.kind), view.strides[-1] if view.shape else 0
        if view.kind is Kind.BOOL:
            value = self._convert("zext", value, element)
        if stride == view.itemsize or count == 1:
            if count < self.lanes and (view.room < self.lanes or stride != view.itemsize):
                value = self.shuffle(value, None, range(count))
            self.code.do(f"store {value}, ptr {view.address(self.code)}, align {view.itemsize}")
            return
        for lane in range(count):
            scalar = self.code.get(f"extractelement {value}, i32 {lane}")
            self.code.do(f"store {element} {scalar}, ptr {view.address(self.code, lane * stride)}")

    def evaluate(self, nodes: Iterable[Node], values: dict[Node, Value]) -> None:
        """Compute elementwise nodes in order, adding each to the values that are known."""
        for node in nodes:
            if node.op is Op.CONST:
                values[node] = self.constant(node.literal.item(), node.kind)
            elif node.op is Op.CAST:
                values[node] = self._cast(values[node.args[0]], node.args[0].kind, node.kind)
            elif node.op is Op.LOG and node.args[0].op is Op.UNIFORM:
                program = log_of_uniform(self.code.module.precision)
                values[node] = self._inlined(program, [values[node.args[0]]])
            elif node.op is not Op.INPUT:
                values[node] = self.apply(
                    node.op, node.args[-1].kind, *map(values.__getitem__, node.args)
                )

    def apply(self, op: Op, kind: Kind, *args: Value) -> Value:
        """An elementwise op on operands of a kind."""
        instructions = _FLOAT_INSTRUCTIONS if kind is Kind.FLOAT else _INT_INSTRUCTIONS
        if op in instructions:
            return self._instruction(instructions[op], *args)
        if op in _FLOAT_INTRINSICS and kind is Kind.FLOAT:
            suffix = f"v{self.lanes}f{self._limits.bits}"
            return self.code.intrinsic(f"{_FLOAT_INTRINSICS[op]}.{suffix}", *args)
        if op in EXPANDED and op is not Op.UNIFORM:
            return self._inlined(expansion(op, self.code.module.precision), args)
        return self._composite(op, kind, args)

    def _inlined(self, program: Program, args: Sequence[Value]) -> Value:
        values = dict(zip(program.inputs, args, strict=True))
        self.evaluate(program.nodes, values)
        return values[program.outputs[0]]

    def _composite(self, op: Op, kind: Kind, args: Sequence[Value]) -> Value:
        first, last = args[0], args[-1]
        match op:
            case Op.WHERE:
                return Value(last.type, self.code.pure(f"select {', '.join(map(str, args))}"))
            case Op.MAX | Op.MIN:
                beats = self.apply(Op.LT, kind, *(args[::-1] if op is Op.MAX else args))
                chosen = self.apply(Op.WHERE, kind, beats, first, last)
                if kind is not Kind.FLOAT:
                    return chosen
                # The plain choice is one instruction, but keeps only the last operand's NaN.
                return self.apply(
                    Op.WHERE, kind, self.apply(Op.NE, kind, first, first), first, chosen
                )
            case Op.NEG:
                return self.apply(Op.SUB, kind, self.constant(0, kind), first)
            case Op.ABS:
                return self.apply(Op.MAX, kind, first, self.apply(Op.NEG, kind, first))
            case Op.SHIFT:
                count = self.apply(Op.AND, kind, last, self.constant(63, kind))
                return self._instruction("ashr", first, count)
            case Op.UNIFORM:
                return self._uniform(first)
            case Op.TWO_TO | Op.EXPONENT:
                return self._exponent_field(op, first)
        return first  # a reshape that only adds or drops unit axes

    def _exponent_field(self, op: Op, x: Value) -> Value:
        """Move a whole number into or out of a float's exponent.

        The low bits of ``2**mantissa + n`` are n, which spares a conversion that AVX2 lacks.
        """
        bits, mantissa, bias = f"i{self._limits.bits}", self._limits.nmant, self._limits.maxexp - 1
        biased = self.constant(2.0**mantissa + bias, Kind.FLOAT)
        if op is Op.TWO_TO:
            low = self._convert("bitcast", self._instruction("fadd", x, biased), bits)
            high = self._instruction("shl", low, self._splat(bits, mantissa))
            return self._convert("bitcast", high, self._float)
        low = self._instruction(
            "lshr", self._convert("bitcast", x, bits), self._splat(bits, mantissa)
        )
        lifted = self._instruction("or", low, self._splat(bits, (mantissa + bias) << mantissa))
        return self._instruction("fsub", self._convert("bitcast", lifted, self._float), biased)

    def _uniform(self, random: Value) -> Value:
        """Random bits as the mantissa of a number from 1 to 2, which needs no conversion either."""
        bits, mantissa, bias = f"i{self._limits.bits}", self._limits.nmant, self._limits.maxexp - 1
        top = self._instruction("lshr", random, self._splat("i64", 64 - mantissa))
        top = top if bits == "i64" else self._convert("trunc", top, bits)
        above_one = self._instruction("or", top, self._splat(bits, bias << mantissa))
        almost_one = self.constant(1 - 2.0 ** -(mantissa + 1), Kind.FLOAT)
        return self._instruction(
            "fsub", self._convert("bitcast", above_one, self._float), almost_one
        )

    def _cast(self, x: Value, old: Kind, new: Kind) -> Value:
        if new is Kind.BOOL:
            return self.apply(Op.NE, old, x, self.constant(0, old))
        if old is Kind.BOOL:
            return self.apply(Op.WHERE, new, x, self.constant(1, new), self.constant(0, new))
        if new is Kind.FLOAT:
            return self._convert("sitofp", x, self._float)
        # Out of range the result is poison, and an index must be a number to be clamped.
        return self._instruction("freeze", self._convert("fptosi", x, "i64"))

    def _convert(self, instruction: str, x: Value, element: str) -> Value:
        return Value(self._of(element), self.code.pure(f"{instruction} {x} to {self._of(element)}"))

    def _instruction(self, instruction: str, first: Value, *others: Value) -> Value:
        operands = ", ".join([str(first), *(other.name for other in others)])
        result = self._of("i1") if "cmp" in instruction else first.type
        return Value(result, self.code.pure(f"{instruction} {operands}"))
