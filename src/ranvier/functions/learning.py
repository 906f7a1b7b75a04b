"""Functions that give the change in a matrix of weights."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ranvier import checks, ir
from ranvier.component import Parameter, Scope, Setting
from ranvier.functions.base import Function, choice
from ranvier.functions.calling import Items
from ranvier.functions.errors import FunctionError
from ranvier.functions.losses import Loss
from ranvier.functions.transfer import Logistic
from ranvier.ir import Array, Node

__all__ = [
    "ACTIVATION_INPUT",
    "ACTIVATION_OUTPUT",
    "ERROR_MATRIX",
    "EXPONENTIAL",
    "GAUSSIAN",
    "BackPropagation",
    "ContrastiveHebbian",
    "Hebbian",
    "Kohonen",
    "LearningFunction",
    "Reinforcement",
    "TDLearning",
]

ACTIVATION_INPUT, ACTIVATION_OUTPUT = "activation_input", "activation_output"
ERROR_MATRIX = "error_matrix"
EXPONENTIAL, GAUSSIAN = "exponential", "gaussian"


class LearningFunction(Function):
    """The base of the functions that give a change in weights.

    Args:
        learning_rate: Multiplies the change.
    """

    items: ClassVar[tuple[str, ...]] = (ACTIVATION_INPUT, ACTIVATION_OUTPUT, "error_signal")
    """What the items of the variable are."""
    learning_rate = Parameter(0.05)

    def results(self, *items: Node, scope: Scope) -> list[Node]:
        """The items of the result, in their own shapes. A subclass writes this.

        Args:
            *items: The items of the variable, as vectors.
            scope: Gives the parameters, the state and the random keys while a program is traced.
        """
        raise NotImplementedError(f"{type(self).__name__} must define results()")

    def _results(self, items: Sequence[Node], scope: Scope) -> list[Node]:
        if len(items) != len(self.items):
            raise FunctionError(
                f"{self!r} takes {len(self.items)} items ({', '.join(self.items)}), but its "
                f"variable has {len(items)}"
            )
        return self.results(*(item.ravel() for item in items), scope=scope)

    def apply_to_ports(self, ports: Sequence[Node], scope: Scope) -> list[Node]:
        """A port sends a vector, so a matrix goes row by row."""
        return [result.ravel() for result in self._results(ports, scope)]

    def _apply_alone(self, x: Items, scope: Scope) -> Items:
        results = self._results(list(x), scope)
        return results[0] if len(results) == 1 else results

    def _zero_variable(self) -> Array:
        return np.zeros((len(self.items), 1))


class Hebbian(LearningFunction):
    """``learning_rate * outer(x, x)`` with a diagonal of zeros, for a recurrent layer's activity.

    ``learning_rate`` is a number, one for each receiving unit, or one for each weight.
    """

    items = ("activity",)

    def _results(self, items: Sequence[Node], scope: Scope) -> list[Node]:
        if len(items) > 1 and any(item.size > 1 for item in items):
            raise FunctionError(f"{self!r} takes one vector, but its variable has {len(items)}")
        x = ir.concatenate(item.ravel() for item in items)
        return [scope.parameter(self, "learning_rate") * x[:, None] * x * (1 - np.eye(len(x)))]


class ContrastiveHebbian(Hebbian):
    """Hebb's rule, for the difference between a layer's activity in two phases."""


class Kohonen(LearningFunction):
    """``learning_rate * nearness * (input - matrix)``, of an input, an activity and a matrix.

    Each column moves towards the input by its unit's nearness to the most active one. At a distance
    ``d``, ``distance_function`` makes that ``exp(-d**2 / 2)`` (``GAUSSIAN``) or ``exp(-d)``
    (``EXPONENTIAL``).
    """

    items = (ACTIVATION_INPUT, ACTIVATION_OUTPUT, "matrix")
    distance_function = choice(GAUSSIAN, EXPONENTIAL)
    settings: ClassVar[dict[str, object]] = {"distance_function": GAUSSIAN}

    def results(self, x: Node, y: Node, matrix: Node, *, scope: Scope) -> list[Node]:  # type: ignore[override]
        """The change in the matrix.

        Args:
            x: The input of the layer.
            y: Its activity.
            matrix: Its weights, row by row.
        """
        distance = abs(np.arange(len(y), dtype=float) - np.argmax(y))
        falloff = distance**2 / 2 if self.distance_function == GAUSSIAN else distance
        gap = x[:, None] - matrix.reshape(len(x), len(y))
        return [scope.parameter(self, "learning_rate") * np.exp(-falloff) * gap]


class Reinforcement(LearningFunction):
    """``learning_rate * error`` for the unit that was chosen, which is the one that is not zero.

    The variable is the input, the output and the error, which is one number. The result is the
    change in the diagonal of the matrix, twice: as the learning signal, and as the error signal.
    """

    def results(self, x: Node, y: Node, error: Node, *, scope: Scope) -> list[Node]:  # type: ignore[override]
        """The change in each unit's weight.

        Args:
            x: The input of the layer.
            y: Its output.
            error: One error, or one for each unit.
        """
        if len(error) not in (1, len(y)):
            raise FunctionError(
                f"{self!r} takes one error, or one for each of {len(y)} outputs, not {len(error)}"
            )
        return [ir.where(y != 0, scope.parameter(self, "learning_rate") * error, 0.0)] * 2


class TDLearning(Reinforcement):
    """Temporal differences: ``Reinforcement`` with a unit and an error for each moment."""


def _derivative_of(what: str, spec: Any) -> Function:
    function = Logistic() if spec is None else getattr(spec, "__self__", spec)
    if not (isinstance(function, Function) and function.is_elementwise):
        raise checks.refuse(what, "an elementwise function or its derivative", spec)
    return function


class BackPropagation(LearningFunction):
    """The delta rule for one layer. It also marks a pathway, as in ``([a, b], BackPropagation)``.

    The variable is the layer's input and output, and the error of the next layer. The result is the
    change in the matrix, ``learning_rate * outer(input, delta)``, and this layer's own error,
    ``delta = (error_matrix @ error) * slope``. Compositions find the same changes by
    differentiating the whole network.

    Args:
        learning_rate: Multiplies the change.
        error_matrix: The weights to the next layer, through which its error comes back.
        activation_derivative_fct: The layer's function or its ``derivative``, which gives the
            slope. None is a ``Logistic``.
        loss_spec: ``Loss.MSE`` or ``Loss.SSE`` in the last layer, whose error is then ``target -
            output``. None in any other.
    """

    error_matrix = Parameter(1.0)
    activation_derivative_fct = Setting(_derivative_of)
    loss_spec = choice(None, Loss.MSE, Loss.SSE)
    settings: ClassVar[dict[str, object]] = {"activation_derivative_fct": None, "loss_spec": None}

    def results(self, x: Node, y: Node, error: Node, *, scope: Scope) -> list[Node]:  # type: ignore[override]
        """The change in the matrix, and the error to pass back.

        Args:
            x: The input of the layer.
            y: Its output.
            error: The error of the next layer.
        """
        weights = ir.as_node(scope.parameter(self, ERROR_MATRIX))
        factor = {None: 1, Loss.SSE: 2, Loss.MSE: 2 / len(error)}[self.loss_spec]
        slope = self.activation_derivative_fct._derivative_at_result(y, scope)
        delta = factor * (weights @ error if weights.ndim == 2 else weights * error) * slope
        return [scope.parameter(self, "learning_rate") * x[:, None] * delta, delta]
