"""The tiles under one torch weight, which run a crossbar's formulas as native code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ranvier import ir
from ranvier.analog.draws import EVALUATION_CALLS, SEED, TRAINING_CALLS, derived_seed, new_stream
from ranvier.backends import ExecutionMode, compile_program
from ranvier.component import Scope
from ranvier.functions.crossbars import Crossbar
from ranvier.functions.crossbars.devices import WEIGHTS, Update
from ranvier.ir import Node

Formula = Callable[..., Sequence[Node]]
"""``formula(scope, tables, *arguments)``, where the tables are of (inputs, outputs)."""


def _fresh_seed() -> int:
    return int(torch.randint(2**62, ()))


def _padded(samples: Tensor) -> Tensor:
    """Rows of zeros fill up to a power of two, so that few shapes are ever compiled."""
    return functional.pad(samples, (0, 0, 0, (1 << (len(samples) - 1).bit_length()) - len(samples)))


class Tiles(nn.Module):
    """A crossbar with its devices, whose variations and state are buffers of (inputs, outputs).

    With a seed, its noise has a stream of its own. Otherwise it follows torch's generator.
    """

    stream: Tensor | None

    def __init__(self, crossbar: Crossbar, weight: Tensor, groups: int, seed: int | None) -> None:
        super().__init__()
        self.crossbar, shape = crossbar.copy_for(None), (weight[0].numel(), len(weight))
        self.tiles = self.crossbar.tiles(shape, groups)
        self.register_buffer("stream", None if seed is None else new_stream(seed))
        generator = np.random.default_rng(_fresh_seed() if seed is None else seed)
        for name in self.crossbar.device.drawn():
            self.register_buffer(
                name, torch.from_numpy(generator.standard_normal(shape)).to(weight)
            )
        for name, extents in self.crossbar.device.kept(shape).items():
            self.register_buffer(name, weight.new_zeros(extents))
        self._compiled: dict[object, Any] = {}
        self._within_bounds: object = None
        """What the weight and the numbers were when the bounds were last known to hold."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}, "_within_bounds": None}

    def extra_repr(self) -> str:
        """The kind of device, and the number of tiles."""
        return f"{type(self.crossbar.device).__name__}, tiles={len(self.tiles)}"

    def next_key(self, *, is_learning: bool) -> int:
        """The random key for one read or update."""
        if self.stream is None:
            return _fresh_seed()
        counter, state = TRAINING_CALLS if is_learning else EVALUATION_CALLS, self.stream.tolist()
        self.stream[counter] += 1
        return derived_seed(state[SEED], counter, state[counter])

    def limit(self, weight: Tensor) -> None:
        """Clip each weight to what its device can hold."""
        (held,) = self._run(self._limited, weight)
        weight.data.copy_(held.reshape(weight.shape))
        self._within_bounds = self._stamp(weight)

    def has_lost_track_of(self, weight: Tensor) -> bool:
        """Whether the weight or the bounds may have changed, other than by pulses."""
        return self._within_bounds != self._stamp(weight)

    def _stamp(self, weight: Tensor) -> object:
        parts = self.crossbar.device.parts()
        numbers = [(name, x.tolist()) for part in parts for name, x in part.declared.items()]
        return weight.data_ptr(), weight.is_inference() or weight._version, numbers

    def read(self, samples: Tensor, weight: Tensor, key: int, *, is_forward: bool) -> Tensor:
        """The outputs for some inputs, or the inputs' gradient for some errors."""
        formula = self._sent if is_forward else self._sent_back
        return self._run(formula, weight, _padded(samples), key)[0][: len(samples)]

    def pulse(self, x: Tensor, errors: Tensor, weight: Tensor, rate: float) -> None:
        """Learn from some samples, one after another."""
        key = self.next_key(is_learning=True)
        args = _padded(x), _padded(errors), len(x), float(rate), key
        moved, *state = self._run(self._updated, weight, *args)
        weight.detach().copy_(moved.reshape(weight.shape))
        self._within_bounds = self._stamp(weight)
        for name, table in zip(self.crossbar.device.kept(()), state, strict=True):
            self.get_buffer(name).copy_(table)

    def _limited(self, scope: Scope, tables: dict[str, Node]) -> list[Node]:
        return [self.crossbar.device.limited(tables, scope).T]

    def _sent(self, scope: Scope, tables: dict[str, Node], x: Node, key: Node) -> list[Node]:
        return [self.crossbar.send(x, tables[WEIGHTS], self.tiles, key, scope)]

    def _sent_back(self, scope: Scope, tables: dict[str, Node], y: Node, key: Node) -> list[Node]:
        return [self.crossbar.send_back(y, tables[WEIGHTS], self.tiles, key, scope)]

    def _updated(self, scope: Scope, tables: dict[str, Node], *args: Node) -> list[Node]:
        x, errors, count, rate, key = args
        device = self.crossbar.device
        update = Update(x, errors, count, rate, self.tiles, self.crossbar.update, key, scope)
        found = device.updated({**tables, WEIGHTS: device.limited(tables, scope)}, update)
        return [found[WEIGHTS].T, *(found[name] for name in device.kept(()))]

    def _run(self, formula: Formula, weight: Tensor, *args: Tensor | float) -> list[Tensor]:
        """Native code reads the CPU's memory, in float32 or float64."""
        dtype = torch.float64 if weight.dtype == torch.float64 else torch.float32
        tensors = {n: x for n, x in self._buffers.items() if n != "stream" and x is not None}
        given = [weight.flatten(1), *tensors.values(), *args]
        arrays = [
            x.detach().to("cpu", dtype).numpy() if isinstance(x, Tensor) else np.asarray(x)
            for x in given
        ]
        declared = tuple(tuple(part.declared) for part in self.crossbar.parts())
        signature = formula.__name__, dtype, declared, *(x.shape for x in arrays)
        if signature not in self._compiled:
            self._compiled[signature] = _compile(formula, [*tensors], arrays)
        run, used, slots = self._compiled[signature]
        results = run(*(arrays[at] for at in used), *(s.owner.initial(s) for s in slots))
        return [torch.from_numpy(x).to(weight) for x in results]


def _compile(formula: Formula, names: list[str], arrays: Sequence[ir.Array]) -> Any:
    """The executable, the positions of the arrays that it takes, and the parameters after them."""
    scope = Scope()
    inputs = [ir.placeholder(ir.Type(x.shape, ir.build.kind_of(x.dtype))) for x in arrays]
    tables = {WEIGHTS: inputs[0].T, **dict(zip(names, inputs[1:], strict=False))}
    outputs = formula(scope, tables, *inputs[len(tables) :])
    needed = set(ir.walk(outputs))
    used = [at for at, x in enumerate(inputs) if x in needed]
    program = ir.Program([*(inputs[at] for at in used), *scope.inputs.values()], outputs)
    run = compile_program(program, ExecutionMode.LLVMRun, arrays[0].dtype.name)
    return run, used, [*scope.inputs]
