"""What stands for the targets, the losses and the updates of learning by gradient.

Such learning is one program, so these are no nodes of the graph, and they never run. They are keys
for data, and they show the latest target and how far the output is from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.component import Component, ContextKey, Handle, Slot, State
from ranvier.errors import SettingError
from ranvier.functions.losses import Loss
from ranvier.graph.named import Named
from ranvier.graph.ports import OutputPort
from ranvier.graph.projections import MappingProjection, Rate
from ranvier.ir import Array

LATEST_TARGET = "latest target"
"""The slot of an output port that holds its target in the last trial that was learned."""


class StandIn(Component):
    """A placeholder component that never runs, and reads the contexts of another."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def _subject(self) -> Component:
        raise NotImplementedError

    def state_in(self, context: ContextKey = None, *, create: bool = False) -> State:
        """The state that a ``context=`` selects for what it stands for."""
        return self._subject().state_in(context, create=create)

    @property
    def log(self) -> Any:
        """It has no log: reading this raises an error that says where to look."""
        raise SettingError(
            f"{self!r} never runs, so it has no log; read the composition's torch_losses, "
            "torch_targets and torch_sample_values, or log the projection's matrix"
        )

    set_log_conditions = log


class _Showing(StandIn):
    """A placeholder that has a value and output ports."""

    observables = (kw.VALUE,)
    port: OutputPort

    def _subject(self) -> Component:
        return self.port

    def _sent(self, state: State) -> dict[str, Array]:
        """What each output port sends. The first is also the value."""
        raise NotImplementedError

    def observe(self, name: str, state: State) -> Array:
        """The value, as (1, width)."""
        return next(iter(self._sent(state).values()))[None]

    @property
    def value(self) -> Array:
        """The value in the context most recently used."""
        return self.observe(kw.VALUE, self.state_in())

    @property
    def output_ports(self) -> Named[Outlet]:
        """Its ports, by position or name."""
        made = vars(self).setdefault("_outlets", {})
        names = self._port_names()
        return Named([made.setdefault(name, Outlet(self, name)) for name in names], "output port")

    def _port_names(self) -> list[str]:
        return ["OutputPort-0"]

    @property
    def output_port(self) -> Outlet:
        """The first of them."""
        return self.output_ports[0]

    @property
    def output_values(self) -> list[Array]:
        """What each of them sends."""
        return list(self._sent(self.state_in()).values())


class Outlet(StandIn):
    """An output port of a target node or a loss node."""

    observables = (kw.VALUE,)

    def __init__(self, owner: _Showing, name: str) -> None:
        super().__init__(name)
        self.owner = owner

    def _subject(self) -> Component:
        return self.owner

    def observe(self, name: str, state: State) -> Array:
        """What it sends."""
        return self.owner._sent(state)[self.name]

    @property
    def value(self) -> Array:
        """What it sends in the context most recently used."""
        return self.observe(kw.VALUE, self.state_in())


def label(port: OutputPort) -> str:
    """The name of a port's mechanism, and its own too if there are others."""
    return port.owner.name if len(port.owner.output_ports) == 1 else port.full_name


class TargetNode(_Showing):
    """Stands for the targets of one output port. Give them with it, or its port, as the key.

    Its value is the target of the last trial that was learned, and zeros before that.
    """

    def __init__(self, port: OutputPort) -> None:
        super().__init__(f"TARGET for {label(port)}")
        self.port = port

    def _sent(self, state: State) -> dict[str, Array]:
        target = state.values.get(Slot(self.port, LATEST_TARGET), np.zeros(self.port.width))
        return {self._port_names()[0]: target.copy()}


class LossNode(_Showing):
    """Stands for the loss of one output port, which is its value."""

    def __init__(self, name: str, graph: Any, port: OutputPort) -> None:
        super().__init__(name)
        self._graph, self.port = graph, port

    @property
    def _objective(self) -> Any:
        for objective in self._graph._trained():
            if objective.port is self.port:
                return objective
        raise SettingError(f"{self!r} is out of date: {self.port!r} is no longer trained")

    @property
    def loss(self) -> Any:
        """The loss, as it was given."""
        return self._objective.criterion.spec

    @property
    def sample(self) -> OutputPort:
        """The port that is trained."""
        return self.port

    @property
    def target(self) -> OutputPort | Outlet:
        """The port of its teacher, or of its target node."""
        return self._objective.teacher or self._graph.target_node(self.port).output_port  # type: ignore[no-any-return]

    def _port_names(self) -> list[str]:
        return [kw.OUTCOME]

    def _latest(self, state: State) -> tuple[Array, Array]:
        return self.sample.observe(kw.VALUE, state), self.target.observe(kw.VALUE, state)

    def _sent(self, state: State) -> dict[str, Array]:
        return {kw.OUTCOME: np.ravel(self._objective.criterion.evaluate(*self._latest(state)))}


class ComparatorNode(LossNode):
    """The end of a backpropagation pathway: ``target - sample``, and the loss at a second port."""

    def _port_names(self) -> list[str]:
        return [kw.OUTCOME, self.loss.name if isinstance(self.loss, Loss) else "LOSS"]

    def _sent(self, state: State) -> dict[str, Array]:
        (sample, target), (loss,) = self._latest(state), super()._sent(state).values()
        return dict(zip(self._port_names(), (target - sample, loss), strict=True))


class UpdateNode(StandIn):
    """Stands for the learning of one projection. Its ``learning_rate`` is the projection's."""

    def __init__(self, projection: MappingProjection) -> None:
        super().__init__(update_name(projection))
        self.learned_projections = [projection]

    def _subject(self) -> Component:
        return self.learned_projections[0]

    @property
    def learning_rate(self) -> Handle:
        """The rate at which the projection learns, unless a call gives another."""
        return self.handle(kw.LEARNING_RATE)

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        self.assign(kw.LEARNING_RATE, rate)

    def offers(self, name: str) -> bool:
        """It has just the rate."""
        return name == kw.LEARNING_RATE

    def observe(self, name: str, state: State) -> Rate:
        """The rate."""
        return declared_rate(self.learned_projections[0])

    def assign(self, name: str, value: Any, context: ContextKey = None) -> None:
        """Set the projection's own rate, which all contexts share."""
        self.learned_projections[0].learning_rate = value


def update_name(projection: MappingProjection) -> str:
    """The name of what changes a projection's weights."""
    return f"Learning Mechanism for {projection.name}"


def declared_rate(projection: MappingProjection) -> Rate:
    """The rate of a projection in the outermost composition around it, if a call gives none."""
    hosts: list[Any] = [host for host in projection.all_hosts() if not any(host.all_hosts())]
    return hosts[0]._rate_of(projection) if hosts else projection.learning_rate


def learned_by(node: Component) -> Sequence[MappingProjection]:
    """The projections that a node changes, if it is a ``LearningMechanism``."""
    links: Sequence[MappingProjection] = vars(node).get("learned_projections", ())
    return links


def is_updating(what: str, value: object) -> bool:
    """Whether weights change. ``ONLINE`` and ``AFTER`` both have them ready for the next trial."""
    return checks.one_of(what, value, (None, True, False, kw.ONLINE, kw.AFTER)) is not False
