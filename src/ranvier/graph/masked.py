"""A projection whose matrix is seen through a mask."""

import operator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.component import Scope, Setting
from ranvier.errors import ProjectionError
from ranvier.functions.base import choice
from ranvier.graph import matrices
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.projections import (
    MappingProjection,
    Rate,
    Receiver,
    Sender,
    receiving_port,
    sending_port,
)
from ranvier.ir import Array, Node

__all__ = [
    "ADD",
    "EXPONENTIATE",
    "MULTIPLY",
    "MaskedMappingProjection",
    "MaskedMappingProjectionError",
]

T = TypeVar("T", Array, Node)

ADD, MULTIPLY, EXPONENTIATE = "add", "multiply", "exponentiate"
_OPERATIONS = {MULTIPLY: operator.mul, ADD: operator.add, EXPONENTIATE: operator.pow}

MaskedMappingProjectionError = ProjectionError


def _as_mask(what: str, value: object) -> Array | None:
    if value is None:
        return None
    mask = checks.finite_array(what, value)
    mask.flags.writeable = False  # It is compiled in, so an edit would go unnoticed.
    return mask


class MaskedMappingProjection(MappingProjection):
    """A ``MappingProjection`` whose matrix is combined with a mask, element by element.

    The stored matrix stays as it is, and gradients reach it through the mask, so a weight that is
    multiplied by zero does not learn.

    Args:
        sender: An output port, or a mechanism or composition for its first one. None leaves it to a
            pathway or to ``add_projection``.
        receiver: An input port, or a mechanism or composition for its first one. None leaves it
            open too.
        matrix: The starting weights: an array of (sender units, receiver units), a keyword such as
            ``IDENTITY_MATRIX``, or an initializer such as ``XavierMatrix()``. None means the
            identity between equal widths, and all ones otherwise.
        mask: One number, or an array of the matrix's shape. None means no mask.
        mask_operation: How each weight meets its element of the mask: ``MULTIPLY``, ``ADD`` or
            ``EXPONENTIATE``.
        name: Its name in compositions, logs and files. None means one after its ends.
        learnable: Whether learning may change the weights.
        learning_rate: Its own learning rate, or False for no learning. None leaves it to the
            composition. So does True, but it learns even where that says False.
        feedback: With True, the receiver does not wait for the sender, and gets its previous value.
            ``EdgeType.FLEXIBLE`` does that only if it closes a loop, and False never. None leaves
            it to each composition.
    """

    mask = Setting(_as_mask)
    mask_operation = choice(*_OPERATIONS)

    @ported
    def __init__(
        self,
        sender: Sender = None,
        receiver: Receiver = None,
        matrix: MatrixLike = None,
        mask: ArrayLike | None = None,
        mask_operation: str = MULTIPLY,
        name: str | None = None,
        *,
        learnable: bool = True,
        learning_rate: Rate = None,
        feedback: Any = None,
    ) -> None:
        super().__init__(None, None, matrix, learnable, learning_rate, name, feedback=feedback)
        self.mask, self.mask_operation = mask, mask_operation
        self.connect(sender, receiver)

    def _fixed_arguments(self) -> dict[str, Any]:
        mask = {"mask": self.mask, "mask_operation": self.mask_operation}
        return super()._fixed_arguments() | mask

    def connect(self, sender: Sender, receiver: Receiver) -> None:
        """Fix the ends that are given, if the mask fits them."""
        ends = self.ends[0] or sender, self.ends[1] or receiver
        if "mask" in vars(self) and None not in ends:
            self._check_mask((sending_port(ends[0]).width, receiving_port(ends[1]).width))
        super().connect(sender, receiver)

    def _check_mask(self, shape: tuple[int, int]) -> None:
        if self.mask is not None and self.mask.size > 1:
            matrices.check_fit(f"mask of {self!r}", np.atleast_2d(self.mask), shape)

    def in_use(self, scope: Scope) -> Node:
        """The weights under the mask."""
        return self._masked(super().in_use(scope))

    @property
    def value(self) -> Array:
        """The ``variable`` times the present matrix under the mask."""
        return self.variable @ self._masked(self.get_mod_matrix())

    def _masked(self, weights: T) -> T:
        if self.mask is None:
            return weights
        self._check_mask(self.shape)
        masked: T = _OPERATIONS[self.mask_operation](weights, self.mask)
        return masked
