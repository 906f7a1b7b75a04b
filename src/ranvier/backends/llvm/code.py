"""Write LLVM functions as text: instructions, loops and branches.

No optimisation pass runs on the result, so loops are unrolled and repeated instructions are shared
here, as they are written. That is what keeps compilation to tens of milliseconds.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from ranvier.backends.llvm.jit import Target

Index: TypeAlias = int | str
"""A 64-bit integer: known now, or the name of a register."""

# LLVM's time grows with the square of the calls in one function.
_BUNDLED_CALLS = 32


class Value(NamedTuple):
    """A register or a literal, with its LLVM type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Values: TypeAlias = Sequence[Value]


class Module:
    """The functions of one program, for one processor and precision."""

    def __init__(self, target: Target, precision: str) -> None:
        self.target, self.precision = target, precision
        self.declarations: dict[str, None] = {}
        self._names: dict[str, str] = {}

    def define(self, code: "Code", name: str | None = None) -> str:
        """Add a function and give its name. Equal functions are added once."""
        return self._names.setdefault(code.text(), name or f"kernel{len(self._names)}")

    def __str__(self) -> str:
        bits = 8 * self.target.vector_bytes
        attributes = f'attributes #0 = {{ nounwind noinline "min-legal-vector-width"="{bits}" }}'
        functions = (f"define void @{name}{text}" for text, name in self._names.items())
        return "\n".join([*functions, *self.declarations, attributes])


class Code:
    """One function under construction, with parameters of some types."""

    def __init__(self, module: Module, types: Sequence[str]) -> None:
        self.module, self._types = module, types
        self.parameters = [f"%p{position}" for position in range(len(types))]
        self._lines = ["b0:"]
        self._block = "b0"
        self._run_of_calls = 0, 0
        self._numbers = itertools.count(1)
        self._known: ChainMap[str, str] = ChainMap()

    def text(self) -> str:
        """The function, from its parameters on."""
        parameters = ", ".join(map(str, map(Value, self._types, self.parameters)))
        return "\n".join([f"({parameters}) #0 {{", *self._lines, "ret void", "}"])

    def do(self, instruction: str) -> None:
        """An instruction with no result."""
        self._lines.append(instruction)

    def get(self, instruction: str) -> str:
        """An instruction whose result may differ each time, such as a load."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """An instruction whose result depends on its operands alone."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.get(instruction)
        return name

    def call(self, callee: "Code", places: Sequence[tuple[str, int]]) -> None:
        """Call a function with some pointers, each followed by an offset."""
        arguments = ", ".join(f"ptr {pointer}, i64 {offset}" for pointer, offset in places)
        self.do(f"call void @{self.module.define(callee)}({arguments})")
        if all(pointer == self.parameters[0] for pointer, _ in places):
            self._bundle()

    def _bundle(self) -> None:
        """Count a call that needs only the first parameter. A run of those becomes a function."""
        start, end = self._run_of_calls
        if end != len(self._lines) - 1:
            start = len(self._lines) - 1
        end = len(self._lines)
        if end - start == _BUNDLED_CALLS:
            bundle = Code(self.module, ["ptr"])
            bundle._lines += self._lines[start:]
            self._lines[start:] = [f"call void @{self.module.define(bundle)}(ptr %p0)"]
            start = end = len(self._lines)
        self._run_of_calls = start, end

    def intrinsic(self, name: str, *args: Value) -> Value:
        """Call one of LLVM's own functions, whose result has the type of its first argument."""
        result = args[0].type
        self.module.declarations[
            f"declare {result} @llvm.{name}({', '.join(arg.type for arg in args)})"
        ] = None
        return Value(result, self.pure(f"call {result} @llvm.{name}({', '.join(map(str, args))})"))

    def prefetch(self, address: str) -> None:
        """Start to bring a line into the nearest cache. The address need not be valid."""
        self.module.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        self.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)")

    def loop(
        self,
        stop: Index,
        body: Callable[[Index, Values], Values],
        carried: Values = (),
        *,
        step: int = 1,
        unroll: int = 1,
    ) -> Values:
        """Run ``body(index, carried) -> carried`` from 0 to ``stop``, a multiple of ``step``.

        Up to ``unroll`` trips are written out. A ``stop`` in a register must be above zero.
        """
        if isinstance(stop, int) and stop <= step * unroll:
            for start in range(0, stop, step):
                carried = body(start, carried)
            return carried
        before, head = self._block, self._label()
        self._jump(head)
        first = [Value("i64", "0"), *carried]
        current = [Value(value.type, self.get("")) for value in first]
        phis = len(self._lines) - len(first)
        following = body(current[0].name, current[1:])
        index = self.get(f"add nuw nsw i64 {current[0].name}, {step}")
        names = [index, *(value.name for value in following)]
        for line, (initial, name) in enumerate(zip(first, names, strict=True), phis):
            sources = f"[{initial.name}, %{before}], [{name}, %{self._block}]"
            self._lines[line] += f"phi {initial.type} {sources}"
        self._branch(self.get(f"icmp ne i64 {index}, {stop}"), head, after := self._label())
        self._begin(after)
        return following

    def fold_tiles(
        self,
        extent: int,
        size: int,
        body: Callable[[Index, int, Values], Values],
        carried: Values,
        unroll: int = 1,
    ) -> Values:
        """Run ``body(start, count, carried) -> carried`` on runs of ``size``, then on the rest."""
        whole = extent - extent % size
        carried = self.loop(
            whole,
            lambda start, values: body(start, size, values),
            carried,
            step=size,
            unroll=unroll,
        )
        return body(whole, extent - whole, carried) if whole < extent else carried

    def tiles(
        self, extent: int, size: int, body: Callable[[Index, int], object], unroll: int = 1
    ) -> None:
        """Run ``body(start, count)`` on runs of ``size``, then on the rest."""
        self.fold_tiles(extent, size, lambda at, count, _: (body(at, count), ())[1], (), unroll)

    def each(self, count: Index, body: Callable[[Index], object], unroll: int = 1) -> None:
        """Run ``body(index)`` for each index below ``count``."""
        self.loop(count, lambda index, _: (body(index), ())[1], unroll=unroll)

    def either(
        self, flag: str, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        """Run one of two bodies."""
        labels, after = (self._label(), self._label()), self._label()
        self._branch(flag, *labels)
        for label, body in zip(labels, (then, otherwise), strict=True):
            self._begin(label)
            with self._scope():
                body()
            self.do(f"br label %{after}")
        self._begin(after)

    def loop_while(self, test: Callable[[], str], body: Callable[[], object], limit: int) -> None:
        """Run a body for as long as a test gives true, at most ``limit`` times."""
        after = self._label()

        def trip(_: Index) -> None:
            self._branch(test(), inside := self._label(), after)
            self._begin(inside)
            body()

        with self._scope():
            self.each(limit, trip)
        self._jump(after)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Code that may be skipped, whose registers later code therefore cannot share."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _begin(self, label: str) -> None:
        self._block = label
        self.do(f"{label}:")

    def _jump(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._begin(label)

    def _branch(self, flag: str, then: str, otherwise: str) -> None:
        self.do(f"br i1 {flag}, label %{then}, label %{otherwise}")
