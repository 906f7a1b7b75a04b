"""The projection: a matrix from an output port to an input port."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier.compatibility import ported
from ranvier.component import (
    Component,
    ContextKey,
    Handle,
    Parameter,
    Scope,
    Setting,
    Slot,
    fresh_seed,
)
from ranvier.component.parameter import Owner
from ranvier.errors import SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.crossbars import Crossbar
from ranvier.functions.custom import as_function
from ranvier.graph import matrices
from ranvier.graph.crossbars import DEVICE_STATE, TAP, VARIATION, Mountable
from ranvier.graph.edges import EdgeType, as_feedback
from ranvier.graph.log import MODULATED
from ranvier.graph.matrices import MatrixLike
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.weights import (
    COLUMNS_BY_COLUMNS,
    COUNT,
    ROWS_BY_ROWS,
    Start,
    as_bias,
    forget_updates,
    item_shapes,
)
from ranvier.ir import Array, Node
from ranvier.keywords import BIAS, MATRIX, VALUE, VARIABLE
from ranvier.updates import Rule, as_rule
from ranvier.updates.local import LOCAL_RULES
from ranvier.updates.shapes import require_room

IN_USE = "matrix in use"
"""The slot of the weights as a forward pass sees them, after any transformation."""
TRACE = "eligibility trace"
"""Its slot has a row for each unit of the sender, and a last one for any bias."""

Rate = float | bool | None
Sender = OutputPort | Member | None
"""An output port, or a mechanism or composition for its first one."""
Receiver = InputPort | Member | None
"""An input port, or a mechanism or composition for its first one."""


def as_rate(what: str, value: object) -> Rate:
    """A learning rate: a number, False for no learning, or None to leave it to others.

    True leaves it to others too, but passes over those that say False.
    """
    if value is None or isinstance(value, bool):
        return value
    return checks.number(what, value, 0)


def _is_off(bias: object) -> bool:
    return bias is None or (isinstance(bias, bool | np.bool_) and not bias)


def _own_rule(what: str, spec: object) -> Rule | None:
    if isinstance(spec, str) and spec.lower() in LOCAL_RULES:
        return LOCAL_RULES[spec.lower()]()
    return None if spec is None else as_rule(what, spec)


def sending_port(spec: Any) -> OutputPort:
    """An output port, or the first one of a mechanism or composition."""
    port = spec if isinstance(spec, OutputPort) else getattr(spec, "output_port", None)
    if not isinstance(port, OutputPort) or port.parent is None:
        raise checks.refuse("a sender", "a mechanism, a composition or an output port of one", spec)
    return port


def receiving_port(spec: Any) -> InputPort:
    """An input port, or the first one of a mechanism or composition."""
    port = spec if isinstance(spec, InputPort) else getattr(spec, "input_port", None)
    if not isinstance(port, InputPort) or port.parent is None:
        raise checks.refuse(
            "a receiver", "a mechanism, a composition or an input port of one", spec
        )
    return port


class _OwnRule(Setting[Rule | None]):
    """A projection's ``learning_rule``. Setting one of another formula drops the old state."""

    def __set__(self, component: object, value: object) -> None:
        assert isinstance(component, MappingProjection)
        old = vars(component).get("learning_rule")
        super().__set__(component, value)
        new = component.learning_rule
        if (old and old.formula) != (new and new.formula):
            for host in component.all_hosts():
                for state in host.all_states():
                    forget_updates(state, {component})


class Weights(Parameter):
    """Weights differ from other parameters: once they have been used, they belong to a context."""

    def __init__(self, name: str) -> None:
        super().__init__(0.0)
        self.name = name

    def get(self, component: Owner, context: ContextKey) -> Any:
        """The weights as users see them. Editing their elements counts."""
        assert isinstance(component, MappingProjection)
        slot, start = Slot(component, self.name), component.starts[self.name]
        state = component.state_in(context)
        if None in component.ends:
            spec = start.spec
            return start.lend(spec) if isinstance(spec, np.ndarray) else spec
        if self.name == MATRIX and (clipped := component._clipped_in(state)) is not None:
            return clipped
        if context is None and component.recent is None:
            states = (each for host in component.all_hosts() for each in host.all_states())
            if not any(each.holds(slot) for each in states):
                return start.lend(state.read(slot))
        return state.show(slot)

    def fitted(self, component: Owner, value: object, entropy: tuple[int, ...] = ()) -> Array:
        """The weights that a specification gives. Without ``entropy``, random ones never repeat."""
        assert isinstance(component, MappingProjection)
        shape = component.type_of(Slot(component, self.name)).shape
        return Start(component._checked(self.name, value)).built(shape, entropy or (fresh_seed(),))

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Set the weights of a context or, before their first use, those that all start from."""
        assert isinstance(component, MappingProjection)
        if context is None and component.recent is None:
            component._declare(self.name, value)
        else:
            array = self.fitted(component, value, component._next_entropy())
            component.state_in(context, create=True).write(Slot(component, self.name), array)


def is_weights(slot: Slot) -> bool:
    """Whether a slot holds the matrix or the bias of a projection."""
    return isinstance(slot.owner, MappingProjection) and slot.name in slot.owner.starts


def weights_name(path: str, slot: Slot) -> str:
    """What files and tables call a matrix or a bias, given the name of its projection."""
    return path if slot.name == MATRIX else f"{path}.{slot.name}"


class MappingProjection(Mountable):
    """A weighted connection from one node to another. It sends ``x @ matrix + bias``.

    Read and set the weights as ``projection.matrix.base``, or in one context with
    ``projection.matrix.get(context)`` and ``set``.

    Args:
        sender: An output port, or a mechanism or composition for its first one. None leaves it to a
            pathway or to ``add_projection``.
        receiver: An input port, or a mechanism or composition for its first one. None leaves it
            open too.
        matrix: The starting weights: an array of (sender units, receiver units), a keyword such as
            ``IDENTITY_MATRIX``, or an initializer such as ``XavierMatrix()``. None means the
            identity between equal widths, and all ones otherwise.
        learnable: Whether learning may change the weights.
        learning_rate: Its own learning rate, or False for no learning. None leaves it to the
            composition. So does True, but it learns even where that says False.
        name: Its name in compositions, logs and files. None means one after its ends.
        bias: A vector that is added to what it sends, and learns as the matrix does. Give True to
            start from zeros, or a number, or one for each unit of the receiver.
        transformation: A function, or a list of them, that is applied to the matrix in the forward
            pass, such as a quantizer. The gradient reaches the stored matrix unchanged.
        backward_matrix: An array of the matrix's shape that takes its place when the gradient goes
            back to the sender, as in feedback alignment.
        learning_rule: A rule, such as ``rules.oja()``, or its name, by which it learns in any
            composition. None means the composition's optimizer.
        feedback: With True, the receiver does not wait for the sender, and gets its previous value.
            ``EdgeType.FLEXIBLE`` does that only if it closes a loop, and False never. None leaves
            it to each composition.
        exclude_in_autodiff: Whether an ``AutodiffComposition`` leaves its weights alone. Gradients
            still pass through it.
        crossbar: An ``analog.Crossbar`` that holds the matrix, which is then read through
            converters and trained by pulses. It cannot go with ``transformation`` or
            ``backward_matrix``.

    Examples:
        >>> import ranvier as rv
        >>> a, b = rv.ProcessingMechanism(input_shapes=2), rv.ProcessingMechanism()
        >>> link = rv.MappingProjection(a, b, matrix=[[1], [2]], bias=0.5)
        >>> rv.Composition([a, link, b]).run({a: [3, 4]}).tolist()
        [[11.5]]
    """

    inherited = (MATRIX, BIAS, VARIATION, DEVICE_STATE)
    _kind = "MappingProjection"
    """What its default name starts with."""
    _logged_in_rows = (MATRIX,)
    _assignments = 0

    matrix = Weights(MATRIX)
    feedback = Setting(as_feedback)
    learnable = Setting(checks.flag)
    exclude_in_autodiff = Setting(checks.flag)
    """Whether an ``AutodiffComposition`` leaves its weights alone. Gradients still pass it."""
    learning_rule = _OwnRule(_own_rule)
    learning_rate = Setting(as_rate, is_code=False)

    @ported
    def __init__(
        self,
        sender: Sender = None,
        receiver: Receiver = None,
        matrix: MatrixLike = None,
        learnable: bool = True,
        learning_rate: Rate = None,
        name: str | None = None,
        *,
        bias: ArrayLike | None = False,
        transformation: FunctionLike = None,
        backward_matrix: ArrayLike | None = None,
        learning_rule: Rule | str | None = None,
        feedback: bool | str | EdgeType | None = None,
        exclude_in_autodiff: bool = False,
        crossbar: Crossbar | None = None,
    ) -> None:
        super().__init__(name)
        self.feedback, self.exclude_in_autodiff = feedback, exclude_in_autodiff
        self.ends: tuple[OutputPort | None, InputPort | None] = (None, None)
        self.entropy = fresh_seed()
        self.learnable, self.learning_rate = learnable, learning_rate
        self.learning_rule = learning_rule
        if not learnable and (self.learning_rate or learning_rule is not None):
            raise SettingError(
                f"{self!r} is told how to learn, but has learnable=False; drop one of the two"
            )
        self.starts = {MATRIX: Start(self.checked(matrix))}
        if not _is_off(bias):
            self.starts[BIAS] = Start(self._checked(BIAS, bias))
            self.specs = {**self.specs, BIAS: Weights(BIAS)}
        self.transformation, self.backward_matrix = transformation, backward_matrix
        self.crossbar = crossbar
        self.connect(sender, receiver)

    def _fixed_arguments(self) -> dict[str, Any]:
        """The arguments that give another of its class the same starting weights and formula."""
        return {name: start.spec for name, start in self.starts.items()}

    @property
    def spec(self) -> matrices.MatrixSpec:
        """What the matrix starts as."""
        return self.starts[MATRIX].spec

    @property
    def bias(self) -> Handle | None:
        """The bias, as a parameter like ``matrix``, or None if there is none."""
        return self.handle(BIAS) if BIAS in self.starts else None

    @bias.setter
    def bias(self, value: object) -> None:
        if BIAS in self.starts:
            self.assign(BIAS, value)
        elif not _is_off(value):
            raise SettingError(f"{self!r} has no bias to set; give bias=True to the constructor")

    @property
    def transformation(self) -> Function | None:
        """The function through which the forward pass sees the matrix."""
        return self._transformation

    @transformation.setter
    def transformation(self, spec: object) -> None:
        what = f"transformation of {self!r}"
        self._require_alone(self.crossbar, spec, None)
        self._transformation = None if spec is None else as_function(what, spec).owned_by(self)
        self._edited()

    @property
    def backward_matrix(self) -> Array | None:
        """What takes the place of the matrix when the gradient goes back. It is read-only."""
        if self._backward_matrix is None:
            return None
        # It is compiled in, so an edit of its elements would go unnoticed.
        return np.broadcast_to(self._backward_matrix, self._backward_matrix.shape)

    @backward_matrix.setter
    def backward_matrix(self, value: object) -> None:
        what = f"backward_matrix of {self!r}"
        self._require_alone(self.crossbar, None, value)
        array = None if value is None else checks.finite_array(what, value)
        if array is not None and None not in self.ends:
            matrices.check_fit(what, array, self.shape)
        self._backward_matrix = array
        self._edited()

    @property
    def sender(self) -> OutputPort:
        """The port that it reads."""
        return sending_port(self._connected("sender", self.ends[0]))

    @property
    def receiver(self) -> InputPort:
        """The port that it feeds."""
        return receiving_port(self._connected("receiver", self.ends[1]))

    def _connected(self, role: str, port: object) -> object:
        if port is None:
            raise SettingError(f"{self!r} has no {role} yet; give it one, or put it in a pathway")
        return port

    @property
    def shape(self) -> tuple[int, int]:
        """The widths of sender and receiver."""
        if None in self.ends:
            raise SettingError(f"{self!r} has no shape until it has a sender and a receiver")
        return self.sender.width, self.receiver.width

    @property
    def slot(self) -> Slot:
        """Where a context keeps its weights."""
        return Slot(self, MATRIX)

    @property
    def weight_slots(self) -> list[Slot]:
        """The slot of the matrix, and then that of any bias."""
        return [Slot(self, name) for name in self.starts]

    def rules_under(self, compositions: Iterable[Any]) -> dict[Component, Rule]:
        """The rules that may train it within some ``compositions``, by the owner of each rule."""
        if self.learning_rule is not None:
            return {self: self.learning_rule}
        return {composition: composition.rule for composition in compositions}

    def connect(self, sender: Sender, receiver: Receiver) -> None:
        """Set its ``sender`` and ``receiver``. None leaves one as it is, and neither can change."""
        given = (
            None if sender is None else sending_port(sender),
            None if receiver is None else receiving_port(receiver),
        )
        for role, old, new in zip(("sender", "receiver"), self.ends, given, strict=True):
            if old is not None and new is not None and old is not new:
                raise SettingError(f"the {role} of {self!r} is {old!r}, so it cannot be {new!r}")
        start, end = self.ends[0] or given[0], self.ends[1] or given[1]
        if start is not None and end is not None:
            label = f"{self._kind} from {start.full_name} to {end.full_name}"
            shape = self._shape_between(start, end)
            what = f"{self!r}" if self.has_own_name else label
            matrices.check_fit(f"matrix of {what}", self.spec, shape)
            if BIAS in self.starts:
                as_bias(f"bias of {what}", self.starts[BIAS].spec, shape[1])
            if self.backward_matrix is not None:
                matrices.check_fit(f"backward_matrix of {what}", self.backward_matrix, shape)
            for port in (start, end):
                port.links += [self] * (self not in port.links)
            if not self.has_own_name and next(self.all_hosts(), None) is None:
                self.name = self.default_name = label
        self.ends = (start, end)

    def _shape_between(self, start: OutputPort, end: InputPort) -> tuple[int, int]:
        """The shape of its matrix, once it joins these ports."""
        return start.width, end.width

    def disconnect(self, ends: tuple[OutputPort | None, InputPort | None]) -> None:
        """Undo ``connect``. ``ends`` is the pair of ports, or of None, that it had before."""
        for port in self.ends:
            if port is not None and self in port.links:
                port.links.remove(self)
        self.ends = ends

    def checked(self, matrix: MatrixLike) -> matrices.MatrixSpec:
        """A ``matrix`` as an array, a keyword or an initializer. It must fit the ends."""
        spec = matrices.as_spec(f"matrix of {self!r}", matrix)
        if None not in self.ends:
            matrices.check_fit(f"matrix of {self!r}", spec, self.shape)
        return spec

    def _checked(self, name: str, value: Any) -> matrices.MatrixSpec:
        if name == MATRIX:
            return self.checked(value)
        return as_bias(f"bias of {self!r}", value, None if None in self.ends else self.shape[1])

    def declare(self, matrix: MatrixLike) -> None:
        """Set the ``matrix`` that every context starts from: an array, keyword or initializer."""
        self._declare(MATRIX, matrix)

    def _declare(self, name: str, value: object) -> None:
        self.starts[name], slot = Start(self._checked(name, value)), Slot(self, name)
        for host in self.all_hosts():
            if (state := host.state_for(None, create=False)) is not None:
                state.write(slot, None)
                state.write(slot.drawn, None)

    def starting_weights(self, entropy: tuple[int, ...] | None = None) -> Array:
        """The matrix before any learning.

        A random one is drawn with the integers in ``entropy`` as its seed. None means its own seed.
        """
        return self.initial_by(self.slot, entropy)

    def _next_entropy(self) -> tuple[int, ...]:
        """What makes each assigned initializer draw anew, and yet follow a composition's seed."""
        self._assignments += 1
        hosts: Iterable[Any] = self.all_hosts()
        seeds = [host.seed for host in hosts if host.seed is not None]
        return (*seeds, self._assignments, *self.name.encode()) if seeds else ()

    def _random_slots(self) -> list[Slot]:
        return [self.slot] * isinstance(self.spec, matrices.Initializer) + super()._random_slots()

    def initial_by(self, slot: Slot, entropy: tuple[int, ...] | None) -> Array:
        """The starting matrix or bias, or what the devices start as."""
        if slot.name not in self.starts:
            return self._device_start(slot, entropy or (self.entropy,))
        return self.starts[slot.name].built(self.type_of(slot).shape, entropy or (self.entropy,))

    def initial(self, slot: Slot) -> Array:
        """The starting weights. What learning keeps beside them starts at zero."""
        if slot.name in (*self.starts, VARIATION):
            return self.initial_by(slot, None)
        shape, kind = self.type_of(slot)
        if slot.item in (ROWS_BY_ROWS, COLUMNS_BY_COLUMNS):
            require_room(self, shape, kind.dtype().itemsize)
        return np.zeros(shape, kind.dtype())

    def type_of(self, slot: Slot) -> ir.Type:
        """A slot has the shape of the matrix, unless its item says otherwise."""
        rows, columns = self.shape
        if slot.name in (TAP, DEVICE_STATE):
            return self._device_type(slot)
        if slot.name == BIAS:
            return ir.Type((columns,))
        rows += slot.name == TRACE and BIAS in self.starts
        kind = ir.Kind.INT if slot.item == COUNT else ir.Kind.FLOAT
        return ir.Type(item_shapes(rows, columns).get(slot.item, (rows, columns)), kind)

    def _check_shapes(self) -> None:
        if None not in self.ends:
            self.in_use(Scope())

    def functions(self) -> Iterator[Function]:
        """The functions of the transformation, or the parts of the crossbar."""
        yield from super().functions()
        if self.transformation is not None:
            yield from self.transformation.parts()

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """The matrix can be logged as it is stored, and as the forward pass sees it."""
        rows = () if None in self.ends else (self.shape[1],) * self.shape[0]
        return {MATRIX: rows, MODULATED + MATRIX: rows}

    def get_mod_matrix(self, context: ContextKey = None) -> Array:
        """The weights before any transformation, in a ``context``: by default the latest used."""
        weights: Array = self.matrix.get(context)
        return weights

    mod_matrix = property(get_mod_matrix)

    @property
    def variable(self) -> Array:
        """What the sender now sends, in the context where the projection was last used."""
        return self.sender.observe(VALUE, self.state_in())

    @property
    def value(self) -> Array:
        """The ``variable`` times the present matrix, before any transformation, plus any bias."""
        product = self.variable @ self.get_mod_matrix()
        return product if self.bias is None else product + self.bias.base

    def _starts(self) -> dict[str, Any]:
        widths = () if None in self.ends else self.shape
        return dict(zip((VARIABLE, VALUE), map(np.zeros, widths), strict=False))

    def in_use(self, scope: Scope) -> Node:
        """The formula of the weights in the forward pass, from the stored ones in ``scope``."""
        stored = scope.read(self.slot) if self.crossbar is None else self._within_bounds(scope)
        if self.transformation is None:
            return stored
        seen = self.transformation.apply(stored, scope)
        if seen.shape != stored.shape:
            raise SettingError(
                f"transformation of {self!r} must keep the shape {stored.shape}, not {seen.shape}"
            )
        return ir.custom_gradient(seen, [stored], lambda gradient, *_: [gradient])

    def transmit(self, x: Node, scope: Scope) -> Node:
        """The formula of what reaches the receiver for the vector ``x``, traced in ``scope``."""
        weights = scope.read(Slot(self, IN_USE))
        if self.crossbar is None:
            return self._biased(self.deliver(x, weights), scope)
        return self._biased(self._through_crossbar(x, weights, scope), scope)

    def _biased(self, sent: Node, scope: Scope) -> Node:
        return sent + scope.read(Slot(self, BIAS)) if BIAS in self.starts else sent

    def deliver(self, x: Node, weights: Node) -> Node:
        """The formula of the product of the sender's vector ``x`` and some ``weights``."""
        if (backward := self.backward_matrix) is None:
            return x @ weights
        zeros = ir.full(ir.Type((self.shape[1],)))
        detour = ir.custom_gradient(zeros, [x], lambda gradient, *_: [gradient @ backward.T])
        return ir.stop_gradient(x) @ weights + detour
