"""Losses. Each takes outputs and targets of shape (minibatch, width), and gives one number."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks, ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import SettingError, TraceError
from ranvier.functions.traced import Traced
from ranvier.functions.transfer import below_peak
from ranvier.ir import Array, Node, Op, Shape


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

# A margin loss is like NLL in what matters here: it takes the output as it is, and only labels.
_TORCH_CLASS_LOSSES = {
    "CrossEntropyLoss": Loss.CROSS_ENTROPY,
    "NLLLoss": Loss.NLL,
    "MultiMarginLoss": Loss.NLL,
}


class _Range(NamedTuple):
    """The targets that a loss is defined for."""

    low: float
    high: float
    words: str
    ends_only: bool = False

    def first_outside(self, table: Array, mask: Array | None) -> int | None:
        """The flat position of the first unmasked number that is out of range, if any is."""
        low, high, _, ends_only = self
        if not ends_only:
            # For a few numbers, Python's own min and max are quicker.
            few = table.ravel().tolist() if table.size <= 32 else [table.min(), table.max()]
            if low <= min(few) and max(few) <= high:
                return None
        is_inside = np.isin(table, (low, high)) if ends_only else (low <= table) & (table <= high)
        if mask is not None and len(mask) in (1, len(table)):
            is_inside |= mask == 0
        return None if is_inside.all() else int(is_inside.argmin())


# Probabilities that were computed in float32 may be off by a rounding error.
_PROBABILITIES = _Range(-1e-6, 1 + 1e-6, "probabilities from 0 to 1")
_LOG_PROBABILITIES = _Range(-np.inf, 1e-6, "log probabilities, of at most 0")
_COUNTS = _Range(0, np.inf, "counts, of at least 0")
_SIGNS = _Range(-1, 1, "-1 or 1", ends_only=True)

_RANGES: dict[Loss | str, _Range] = {
    Loss.CROSS_ENTROPY: _PROBABILITIES,
    Loss.BINARY_CROSS_ENTROPY: _PROBABILITIES,
    Loss.NLL: _PROBABILITIES,
    Loss.KL_DIV: _PROBABILITIES,
    Loss.POISSON_NLL: _COUNTS,
    # Torch's modules and functions, by name.
    **dict.fromkeys(("CrossEntropyLoss", "cross_entropy"), _PROBABILITIES),
    **dict.fromkeys(("BCELoss", "binary_cross_entropy"), _PROBABILITIES),
    **dict.fromkeys(("BCEWithLogitsLoss", "binary_cross_entropy_with_logits"), _PROBABILITIES),
    **dict.fromkeys(("MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss"), _PROBABILITIES),
    **dict.fromkeys(("KLDivLoss", "kl_div"), _PROBABILITIES),
    **dict.fromkeys(("PoissonNLLLoss", "poisson_nll_loss"), _COUNTS),
    **dict.fromkeys(("SoftMarginLoss", "soft_margin_loss"), _SIGNS),
    **dict.fromkeys(("HingeEmbeddingLoss", "hinge_embedding_loss"), _SIGNS),
}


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

    @property
    def needs_labels(self) -> bool:
        """Whether it is a torch loss that cannot take rows, and so gets each row's class."""
        ignores_class = self.takes_labels and getattr(self.spec, "ignore_index", -1) >= 0
        return self.traced is not None and (self._like is Loss.NLL or ignores_class)

    @property
    def weighs_classes(self) -> bool:
        """Whether it has class weights. Torch then takes another mean for labels than for rows."""
        return self.takes_labels and getattr(self.spec, "weight", None) is not None

    def ignored_labels(self) -> list[int]:
        """The labels that add nothing to a torch loss, nor to what its mean is divided by."""
        if self.traced is None or not hasattr(self.spec, "ignore_index"):
            return []
        ignored = [self.spec.ignore_index]
        if self.weighs_classes and not getattr(self.spec, "label_smoothing", 0):
            ignored += np.flatnonzero(checks.real_array(self.what, self.spec.weight) == 0).tolist()
        return ignored

    @property
    def _range(self) -> _Range | None:
        if self.traced is None:
            return _RANGES.get(self.spec)
        if not str(getattr(self.spec, "__module__", "")).startswith("torch."):
            return None
        is_logarithm = getattr(self.spec, "log_target", False)
        return _LOG_PROBABILITIES if is_logarithm else _RANGES.get(self.traced.name)

    def doubt(self, targets: Array, mask: Array | None = None) -> str | None:
        """Why the loss cannot have a table of targets, and what to do; or None if it can."""
        if self.takes_labels and targets.shape[1] == 1:
            return (
                "one output unit is one class, which leaves nothing to tell apart; give each class "
                "a unit, or use Loss.BINARY_CROSS_ENTROPY"
            )
        if (wanted := self._range) and (place := wanted.first_outside(targets, mask)) is not None:
            trial, found = place // targets.shape[1], targets.flat[place]
            return f"it takes {wanted.words}, but trial {trial} has {found:g}; recode them"
        if self.needs_labels and (is_soft := _are_soft(targets)).any():
            return (
                f"it takes labels, but trial {is_soft.argmax()} is no one-hot row, and only its "
                "largest unit counts; use a loss that takes probabilities"
            )
        return None

    def is_torch(self, width: int) -> bool:
        """Whether it is torch code, which cannot be traced."""
        trial = ir.Type((1, width))
        return self.traced is not None and _has_foreign(ir.trace(self, trial, trial))

    def __call__(
        self, y: Node, t: Node, mask: Node | None = None, *, has_labels: bool = False
    ) -> Node:
        """The loss of a minibatch.

        The rest is for torch code alone. It gets only the trials that ``mask`` leaves, and with
        ``has_labels`` it gets the labels that the rows of ``t`` were made from.
        """
        if self.traced is None:
            return _FORMULAS[self.spec](y, t)
        try:
            results = self.traced(self.what, [y, t])
        except TraceError as untraceable:
            if self.spec is None:
                raise
            return self._in_torch(y, [t] if mask is None else [t, mask], has_labels, untraceable)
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
        # A user's code shows which it is when its trials grow in number.
        trials, width = shape
        sizes = [trials, 2 * trials] if self.spec is not None else self._traced_sizes(width)
        if len(sizes) < 2:  # It can only meet minibatches of one size, which weigh alike.
            return False
        few, many = sizes[:2]
        output, target = np.full((many, width), 0.25), np.eye(1, width).repeat(many, 0)
        first, second = (self.evaluate(output[:n], target[:n]) for n in (few, many))
        return abs(second - first * many / few) < abs(second - first)

    def _traced_sizes(self, width: int) -> list[int]:
        """The sizes of minibatch that a loss can take once a file has left its code behind."""
        shapes = (types[0].shape for types in (self.traced.programs if self.traced else ()))
        return sorted({shape[0] for shape in shapes if shape[1:] == (width,)})

    def couples_trials(self, width: int) -> bool:
        """Whether a user's code is neither the sum nor the mean of what it gives for each trial."""
        if self.traced is None or (self.spec is None and 2 not in self._traced_sizes(width)):
            return False
        target = np.concatenate([np.eye(1, width), np.eye(1, width, max(1, width - 1))])
        output = 0.1 + 0.8 * target[[0, 0]]  # It is nearly right, and then quite wrong.
        apart = sum(self.evaluate(y, t) for y, t in zip(output, target, strict=True))
        together = self.evaluate(output, target)
        return bool(np.isfinite(apart)) and not np.isclose(together, [apart, apart / 2]).any()

    def evaluate(self, output: object, target: object) -> float:
        """The loss of some numbers: one trial, or a minibatch of them."""
        arrays = [np.atleast_2d(checks.real_array(self.what, x)) for x in (output, target)]
        if arrays[0].ndim != 2 or arrays[0].shape != arrays[1].shape:
            shapes = [array.shape for array in arrays]
            raise SettingError(f"{self.what} takes two arrays of (minibatch, width), not {shapes}")
        program = ir.trace(self, *(ir.Type(array.shape) for array in arrays))
        mode = ExecutionMode.PyTorch if _has_foreign(program) else ExecutionMode.Python
        return float(compile_program(program, mode)(*arrays)[0])

    def _in_torch(
        self, y: Node, given: list[Node], has_labels: bool, untraceable: TraceError
    ) -> Node:
        from ranvier.backends.torch import Differentiated

        function = Differentiated(self.spec, self.what, has_labels or self.needs_labels)
        function.rehearse(y.shape, untraceable)
        args = [*map(ir.stop_gradient, (y, *given))]
        loss, slope = ir.foreign(function, args, [ir.Type(), y.type])
        return ir.custom_gradient(loss, [y], lambda g, *_: [g * slope])


def _has_foreign(program: ir.Program) -> bool:
    return any(node.op is Op.FOREIGN for node in program.nodes)


def _are_soft(rows: Array) -> Array:
    """Whether each row is neither one-hot nor all zeros."""
    return np.asarray(np.count_nonzero(rows, axis=1) != (rows == 1).any(1))
