"""The mechanisms that compute errors and losses, and the one that turns them into new weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.component import ContextKey, Handle, Scope, Slot, State
from ranvier.errors import ArgumentError, ComponentError, SettingError
from ranvier.functions.base import Function, FunctionLike
from ranvier.functions.learning import (
    ACTIVATION_INPUT,
    ACTIVATION_OUTPUT,
    Hebbian,
    Kohonen,
    Reinforcement,
)
from ranvier.functions.losses import Loss
from ranvier.functions.objective import LossFunction
from ranvier.functions.transform import PredictionErrorDeltaFunction
from ranvier.graph.mechanisms import Mechanism, ProcessingMechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import InputPort, OutputPort, listed
from ranvier.graph.projections import MappingProjection, sending_port
from ranvier.graph.targets import declared_rate, is_updating
from ranvier.ir import Node
from ranvier.mechanisms.comparator import ComparatorMechanism
from ranvier.updates.local import by_signal

__all__ = [
    *("LearningMechanism", "LearningMechanismError", "LossMechanism", "LossMechanismError"),
    *("PredictionErrorMechanism", "PredictionErrorMechanismError"),
]

LearningMechanismError = LossMechanismError = PredictionErrorMechanismError = ComponentError


class LossMechanism(ComparatorMechanism):
    """Computes the loss of a sample against a target, as one number.

    Among the ``targets`` of an ``AutodiffComposition``, it trains the sample towards the target.
    Its other arguments are those of ``ComparatorMechanism``.

    Args:
        sample: The mechanism or output port that is trained.
        target: The one that sends what the sample should be.
        function: Gives the loss from the sample and the target, in place of ``loss``.
        loss: A member of ``Loss``, or its name. None is ``Loss.MSE``.
    """

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        sample: PortsLike = None,
        target: PortsLike = None,
        function: FunctionLike = None,
        loss: object = None,
        output_ports: PortsLike = None,
        name: str | None = None,
    ) -> None:
        if function is not None and loss is not None:
            raise ArgumentError("LossMechanism got both function= and loss=; give one")
        function = LossFunction(loss=loss or Loss.MSE) if function is None else function
        super().__init__(default_variable, sample, target, function, output_ports, name)

    @property
    def loss(self) -> Loss | None:
        """The loss of its ``LossFunction``, or None if it has another function."""
        return Loss[self.function.loss] if isinstance(self.function, LossFunction) else None


class PredictionErrorMechanism(ComparatorMechanism):
    """The temporal difference at each moment: ``target[t + 1] + sample[t + 1] - sample[t]``.

    Each unit is a moment of the trial. Its other arguments are those of ``ComparatorMechanism``.

    Args:
        sample: The mechanism or output port that sends the predicted reward.
        target: The one that sends the actual reward.
        function: To discount, give ``PredictionErrorDeltaFunction(gamma=...)``.
    """

    @ported
    def __init__(
        self,
        sample: PortsLike = None,
        target: PortsLike = None,
        function: FunctionLike = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        default_variable: ArrayLike | None = None,
    ) -> None:
        function = PredictionErrorDeltaFunction if function is None else function
        super().__init__(default_variable, sample, target, function, output_ports, name)

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """Each error moves one moment back, to the prediction that it corrects."""
        delta, *others = super().respond(variable, scope)
        return [
            ir.where(np.arange(1, len(delta) + 1) < len(delta), np.roll(delta, -1), 0.0),
            *others,
        ]


class TargetMechanism(ProcessingMechanism):
    """The node that takes the rewards of a reinforcement or TD pathway."""

    checkpointed = ("port",)
    port: OutputPort
    """The port that is trained towards it."""


class LearningMechanism(Mechanism):
    """Changes the matrix of one projection after each trial of ``learn``.

    Its three input ports receive the values of the projection's sender, of its receiver, and of the
    ``error_sources``.

    Args:
        default_variable: The three inputs where nothing is sent. Without a projection, it gives
            their widths.
        input_shapes: Those three widths.
        error_sources: The mechanisms or output ports that send the error.
        function: Makes the change from the three inputs: a whole matrix, row by row, or only its
            diagonal. None is ``Reinforcement``.
        learning_signals: The ``MappingProjection`` that it trains.
        learning_rate: Overrules the rates of the pathway, the call and the composition, as one of
            the function's own does. None follows those.
        learning_enabled: With False, the weights stay as they are.
        name: Its name in errors, drawings and checkpoints.
    """

    checkpointed = ("learned_projections",)
    learned_projections: Sequence[MappingProjection] = ()

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        input_shapes: Sequence[int] | None = None,
        error_sources: PortsLike = None,
        function: FunctionLike = None,
        learning_signals: PortsLike = None,
        learning_rate: float | None = None,
        learning_enabled: bool | str | None = None,
        name: str | None = None,
    ) -> None:
        link = _one_projection(learning_signals)
        is_enabled = is_updating("learning_enabled of LearningMechanism", learning_enabled)
        ends = [None, None] if link is None else [link.sender, answering(link.receiver)]
        sources = {
            ACTIVATION_INPUT: listed(ends[0]),
            ACTIVATION_OUTPUT: listed(ends[1]),
            kw.ERROR_SIGNAL: [*map(sending_port, listed(error_sources))],
        }
        ports = [InputPort(name=key, projections=found or None) for key, found in sources.items()]
        super().__init__(
            default_variable, input_shapes, function or Reinforcement, ports, None, name
        )
        for projection in self.own_projections:
            projection.learnable = False
        if learning_rate is not None:
            self.learning_rate = learning_rate
        if link is not None:
            self.learned_projections = [link]
            self.change(ir.placeholder(ir.Type(self.widths[:1])))
            link.learning_rule = by_signal()
            link.learning_rate = link.learning_rate if is_enabled else False

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """Refuse the learning functions that compositions offer in another way."""
        if (spec if isinstance(spec, type) else type(spec)) in (Hebbian, Kohonen):
            raise SettingError(f"{what} takes no error; make it the projection's learning_rule")
        return super().take_function(what, spec)

    def _result_names(self) -> list[str]:
        return [kw.LEARNING_SIGNAL, kw.ERROR_SIGNAL, *super()._result_names()[2:]][
            : len(self.widths)
        ]

    def change(self, signal: Node) -> Node:
        """A learning ``signal``, in the shape of the matrix that it changes."""
        (link,) = self.learned_projections
        rows, columns = link.shape
        if signal.size == rows * columns:
            return signal.reshape(rows, columns)
        if not signal.size == rows == columns:
            raise SettingError(
                f"{self!r} gives {signal.size} changes, which are neither all nor the diagonal of "
                f"the {rows} by {columns} weights of {link!r}; give both of its ends one width"
            )
        return signal * np.eye(rows)

    @property
    def rate_slot(self) -> Slot | None:
        """The function's ``learning_rate``, if it has one."""
        has_rate = self.function.offers(kw.LEARNING_RATE)
        return Slot(self.function, kw.LEARNING_RATE) if has_rate else None

    @property
    def has_own_rate(self) -> bool:
        """Whether the function was given a rate, and does not follow the projection's."""
        return kw.LEARNING_RATE in self.function.declared

    @property
    def learning_rate(self) -> Handle:
        """The rate at which it learns, unless a call gives another."""
        return self.handle(kw.LEARNING_RATE)

    @learning_rate.setter
    def learning_rate(self, rate: object) -> None:
        self.assign(kw.LEARNING_RATE, rate)

    def observe(self, name: str, state: State) -> Any:
        """The rate is the function's own, or else the projection's."""
        if name != kw.LEARNING_RATE:
            return super().observe(name, state)
        if self.learned_projections and not self.has_own_rate:
            return declared_rate(self.learned_projections[0])
        return self.function.observe(name, state)

    def assign(self, name: str, value: object, context: ContextKey = None) -> None:
        """A rate becomes the function's own."""
        if name == kw.LEARNING_RATE:
            function = self.find_parameter(name).owner
            function.assign(name, value, context)
            function.specs[name].vary(function)
        else:
            super().assign(name, value, context)

    learning_signal = property(lambda self: self.value[0], doc="The latest change in the weights.")
    error_signal = property(lambda self: self.value[-1], doc="The latest error that it passed on.")


def answering(port: InputPort) -> OutputPort:
    """The output port in the same place as an input port, or else the mechanism's first."""
    ports: Sequence[OutputPort] = port.owner.output_ports
    return ports[port.index if port.index < len(ports) else 0]


def _one_projection(spec: object) -> MappingProjection | None:
    found = listed(spec)
    if len(found) > 1 or not all(isinstance(link, MappingProjection) for link in found):
        raise checks.refuse("learning_signals of LearningMechanism", "one MappingProjection", spec)
    return next(iter(found), None)
