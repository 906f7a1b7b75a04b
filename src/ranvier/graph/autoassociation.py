"""The projection of a layer to itself, and its weights on and off the diagonal as parameters."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.component import ContextKey, Handle, Parameter, Scope, Slot
from ranvier.errors import SettingError
from ranvier.graph.projections import IN_USE, MappingProjection
from ranvier.ir import Array, Node

__all__ = ["AUTO", "AutoAssociativeProjection"]

AUTO = "auto"

# The mechanism is built from these, so its class cannot be named here.
Owner: TypeAlias = Any


class Part(Parameter):
    """The recurrent weights on the diagonal, or those off it, times a sign.

    The matrix is where they are kept, so the two always agree. The parameter's own slot is only for
    a call or a member of a sweep that puts other numbers in their place, and is otherwise infinite.
    """

    def __init__(self, *, is_diagonal: bool, sign: float = 1.0) -> None:
        super().__init__(np.inf)
        self.is_diagonal, self.sign = is_diagonal, sign

    def of(self, matrix: Any) -> Any:
        """This part of a matrix: a vector for the diagonal, and otherwise a hollow matrix."""
        eye = np.eye(len(matrix))
        return (matrix * eye).sum(0) if self.is_diagonal else matrix * (1 - eye) * self.sign + 0.0

    def put(self, matrix: Any, value: Any) -> Any:
        """A matrix with other numbers in this part."""
        return np.where(np.eye(len(matrix)) == self.is_diagonal, value * self.sign, matrix)

    def check(self, component: Owner, value: object) -> Array:
        """One number, or an array of the part's shape."""
        if isinstance(value, np.ndarray) and value.dtype == float and np.all(value == np.inf):
            return value
        array, shape = super().check(component, value), self._shape(component)
        if array.size != 1 and array.shape != shape:
            what = f"{self.name} of {component!r}"
            raise checks.refuse(what, f"a number or of shape {shape}", array)
        return array.reshape(()) if array.size == 1 else array

    def _shape(self, component: Owner) -> ir.Shape:
        return (component.input_port.width,) * (1 if self.is_diagonal else 2)

    def get(self, component: Owner, context: ContextKey) -> Array:
        """The weights in a context."""
        weights: Array = self.of(np.array(component.matrix.get(context)))
        return weights

    def fitted(self, component: Owner, value: object) -> Array:
        """A value for one call, or for a member of a sweep."""
        if not isinstance(component.recurrent_projection, AutoAssociativeProjection):
            raise SettingError(f"{self.name} of {component!r} cannot be varied; vary its matrix")
        array = self.check(component, value)
        if array.size > component.declared.get(self.name, np.zeros(())).size:
            self._widen(component, np.full(array.shape, np.inf))
        return super().fitted(component, array) if np.ndim(array) == 0 else array

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Change these weights in the matrix."""
        if np.isinf(array := self.check(component, value)).all():
            super().assign(component, array, context)  # A checkpoint gives the slot its shape.
            return
        state = None if context is None else component.state_in(context, create=True)
        component.matrix.set(self.put(np.array(component.matrix.get(state)), array), state)
        component.state_in(state).write(Slot(component, self.name), None)

    def in_use(self, component: Owner, matrix: Node, scope: Scope) -> Node:
        """The matrix under whatever replaces or controls this part."""
        slot = Slot(component, self.name)
        if self.name not in component.declared and slot not in scope.modulators:
            return matrix
        part = self.of(matrix)
        if self.name in component.declared:
            part = ir.where(scope.read(slot) == np.inf, part, scope.read(slot))
        return ir.as_node(self.put(matrix, scope.modulated(slot, part)))


class PartHandle(NDArrayOperatorsMixin, Handle):
    """The handle of a ``Part``, which also serves as the array of its weights."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, Handle) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, index: Any) -> Any:
        return self.base[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self.base

    def __len__(self) -> int:
        return len(self.base)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.base, name)


class AutoAssociativeProjection(MappingProjection):
    """The projection from a ``RecurrentTransferMechanism`` to itself.

    The mechanism makes it, and has it as ``recurrent_projection``. Its arguments are those of a
    ``MappingProjection``.
    """

    @property
    def auto(self) -> Handle:
        """The weight from each unit to itself."""
        return self._part(AUTO)

    @auto.setter
    def auto(self, value: object) -> None:
        self.auto.set(value)

    @property
    def hetero(self) -> Handle:
        """The weights between different units."""
        return self._part(kw.HETERO)

    @hetero.setter
    def hetero(self, value: object) -> None:
        self.hetero.set(value)

    def _part(self, name: str) -> Handle:
        handle: Handle = self.receiver.owner.handle(name)
        return handle

    def offers(self, name: str) -> bool:
        """It also has the parts of its matrix as parameters."""
        return name in (AUTO, kw.HETERO) or super().offers(name)

    def handle(self, name: str) -> Handle:
        """The handles of ``auto`` and ``hetero`` are its mechanism's."""
        return self._part(name) if name in (AUTO, kw.HETERO) else super().handle(name)

    def transmit(self, x: Node, scope: Scope) -> Node:
        """What reaches the receiver, through the weights as control and sweeps leave them."""
        owner, slot = self.receiver.owner, Slot(self, IN_USE)
        weights, seen = scope.read(slot), scope.branch()
        for part in owner.specs.values():
            if isinstance(part, Part):
                weights = part.in_use(owner, weights, scope)
        seen.write(slot, weights)
        return super().transmit(x, seen)
