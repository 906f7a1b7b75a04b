"""Losses. Each takes outputs and targets of shape (minibatch, width), and gives one number."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import SettingError, TraceError
from ranvier.functions.traced import Traced
from ranvier.functions.transfer import below_peak
from ranvier.ir import Node, Op, Shape


class Loss(Enum):
    """The built-in losses, of an output ``y`` and a target ``t``."""

    MSE = auto()
    """The mean of ``(y - t)**2``."""
    SSE = auto()
    """The sum of ``(y - t)**2``."""
    L1 = auto()
    """The sum of ``abs(y - t)``."""
    L0 = auto()
    """The same as ``L1``, which is how PsyNeuLink defines it."""
    CROSS_ENTROPY = auto()
    """``-sum(t * log(softmax(y)))``, averaged over the minibatch. A SoftMax gives its logits."""
    BINARY_CROSS_ENTROPY = auto()
    """The mean of ``-t * log(y) - (1 - t) * log(1 - y)``."""
    NLL = auto()
    """The sum of ``-t * y``, for log probabilities ``y``."""
    POISSON_NLL = auto()
    """The sum of ``exp(y) - t * y``, for log rates ``y``."""
    KL_DIV = auto()
    """The sum of ``t * (log(t) - y)``, for log probabilities ``y``."""


def _weighted(t: Node, logarithm: Node) -> Node:
    """``t * logarithm``, where a target of zero outweighs an infinite logarithm."""
    return ir.where(t == 0, 0.0, t * logarithm)


def _cross_entropy(y: Node, t: Node) -> Node:
    shifted = below_peak(y)
    grown = ir.exp(shifted)
    total = grown.sum(-1, keepdims=True)
    loss = _weighted(t, ir.log(total) - shifted).sum() / len(y)
    # Written out, the gradient reuses the softmax and does not wait for the logarithm.
    slope = (grown * (t.sum(-1, keepdims=True) / total) - t) / len(y)
    return ir.custom_gradient(loss, [y], lambda g, *_: [g * slope])


def _binary_cross_entropy(y: Node, t: Node) -> Node:
    # Both floors are torch's. They keep a saturated output finite.
    hit, miss = (ir.clip(log, -100.0, None) for log in (ir.log(y), ir.apply(Op.LOG1P, -y)))
    slope = (y - t) / ir.clip(y * (1 - y), 1e-12, None) / y.size
    return ir.custom_gradient(-(t * hit + (1 - t) * miss).mean(), [y], lambda g, *_: [g * slope])


_FORMULAS: dict[Loss, Callable[[Node, Node], Node]] = {
    Loss.MSE: lambda y, t: ((y - t) ** 2).mean(),
    Loss.SSE: lambda y, t: ((y - t) ** 2).sum(),
    Loss.L1: lambda y, t: abs(y - t).sum(),
    Loss.L0: lambda y, t: abs(y - t).sum(),
    Loss.CROSS_ENTROPY: _cross_entropy,
    Loss.BINARY_CROSS_ENTROPY: _binary_cross_entropy,
    Loss.NLL: lambda y, t: -_weighted(t, y).sum(),
    Loss.POISSON_NLL: lambda y, t: (ir.exp(y) - t * y).sum(),
    Loss.KL_DIV: lambda y, t: _weighted(t, ir.log(t) - y).sum(),
}

_SUMMED = (Loss.SSE, Loss.L0, Loss.L1, Loss.NLL, Loss.POISSON_NLL, Loss.KL_DIV)

_TORCH_CLASS_LOSSES = {"CrossEntropyLoss": Loss.CROSS_ENTROPY, "NLLLoss": Loss.NLL}


class Criterion:
    """A ``loss_spec`` as a formula: a member of ``Loss``, NumPy code, or torch code."""

    def __init__(self, what: str, spec: Any) -> None:
        if not isinstance(spec, Loss) and (isinstance(spec, type) or not callable(spec)):
            wanted = "a member of Loss, a function of (output, target) or a torch loss module"
            raise checks.refuse(what, wanted, spec)
        self.what = what
        self.spec: Any = spec
        self.traced = None if isinstance(spec, Loss) else Traced(spec)
        self._like = spec if self.traced is None else _TORCH_CLASS_LOSSES.get(type(spec).__name__)
        self.takes_logits = self._like is Loss.CROSS_ENTROPY
        """Whether a SoftMax's logits stand in for its output."""
        self.takes_labels = self._like in (Loss.CROSS_ENTROPY, Loss.NLL)
        """Whether targets may be class labels."""

    def __deepcopy__(self, memo: object) -> "Criterion":
        return self  # It never changes, and a lambda would be lost on the way through its state.

    def __getstate__(self) -> dict[str, Any]:
        if self.traced is None:
            return vars(self)
        return {**vars(self), "spec": self.traced.__getstate__()["function"]}

    def __repr__(self) -> str:
        return str(self.spec) if self.traced is None else self.traced.name

    def __call__(self, y: Node, t: Node) -> Node:
        """The loss of a minibatch."""
        if self.traced is None:
            return _FORMULAS[self.spec](y, t)
        try:
            results = self.traced(self.what, [y, t])
        except TraceError as untraceable:
            if self.spec is None:
                raise
            return self._in_torch(y, t, untraceable)
        if len(results) != 1 or results[0].size != 1:
            shapes = [result.shape for result in results]
            raise SettingError(
                f"{self.what} must return one number, but returns the shapes {shapes}"
            )
        return ir.cast(results[0], ir.Kind.FLOAT).reshape(())

    def is_summed(self, shape: Shape) -> bool:
        """Whether it adds up over the trials of a minibatch. Otherwise it is their mean."""
        if self.traced is None or hasattr(self.spec, "reduction"):
            return self.spec in _SUMMED or getattr(self.spec, "reduction", None) == "sum"
        # A user's code shows which it is when its trials are doubled.
        trials, width = shape
        output, target = np.full((2 * trials, width), 0.25), np.eye(1, width).repeat(2 * trials, 0)
        once, twice = (self.evaluate(output[:n], target[:n]) for n in (trials, 2 * trials))
        return abs(twice - 2 * once) < abs(twice - once)

    def evaluate(self, output: object, target: object) -> float:
        """The loss of some numbers: one trial, or a minibatch of them."""
        arrays = [np.atleast_2d(checks.real_array(self.what, x)) for x in (output, target)]
        if arrays[0].ndim != 2 or arrays[0].shape != arrays[1].shape:
            shapes = [array.shape for array in arrays]
            raise SettingError(f"{self.what} takes two arrays of (minibatch, width), not {shapes}")
        program = ir.trace(self, *(ir.Type(array.shape) for array in arrays))
        is_torch = any(node.op is Op.FOREIGN for node in program.nodes)
        mode = ExecutionMode.PyTorch if is_torch else ExecutionMode.Python
        return float(compile_program(program, mode)(*arrays)[0])

    def _in_torch(self, y: Node, t: Node, untraceable: TraceError) -> Node:
        from ranvier.backends.torch import Differentiated

        function = Differentiated(self.spec, self.what, wants_labels=self._like is Loss.NLL)
        function.rehearse(y.shape, untraceable)
        loss, slope = ir.foreign(function, [*map(ir.stop_gradient, (y, t))], [ir.Type(), y.type])
        return ir.custom_gradient(loss, [y], lambda g, *_: [g * slope])
