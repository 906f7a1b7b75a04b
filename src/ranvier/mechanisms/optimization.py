"""The controller that simulates its composition, to find the best allocation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ranvier import checks, ir
from ranvier import keywords as kw
from ranvier.compatibility import GUIDE, ported
from ranvier.component import Fixed, Scope, Setting, Slot, State
from ranvier.errors import ComponentError, CompositionError, RanvierError, SettingError
from ranvier.functions.base import Function, FunctionLike, choice, split
from ranvier.functions.custom import as_function
from ranvier.functions.optimization import GridSearch, grid_of, over_rows
from ranvier.functions.samples import search_tables
from ranvier.graph import outcomes
from ranvier.graph.control import ControlMechanism
from ranvier.graph.graph import Graph
from ranvier.graph.log import log_slot
from ranvier.graph.named import Named
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import InputPort, Port
from ranvier.ir import Array, Node
from ranvier.mechanisms.simulation import Simulation
from ranvier.mechanisms.state_features import StateFeature, StateFeatures

__all__ = ["OptimizationControlMechanism", "OptimizationControlMechanismError"]

OptimizationControlMechanismError = ComponentError

SAVED_VALUES, OPTIMAL_NET_OUTCOME = "saved_values", "optimal_net_outcome"
SIMULATION_RESULTS = "simulation_results"
_FOUND = (SAVED_VALUES, OPTIMAL_NET_OUTCOME)

_FEATURES = -4
"""The random stream of the state features' functions."""


def _count(what: str, value: object) -> int | None:
    return None if value is None else checks.count(what, value)


class OptimizationControlMechanism(ControlMechanism):
    """A controller that tries each allocation in a simulation, and sends the best.

    An allocation is worth its ``net_outcome`` at the end of a simulation. Simulations start from
    the present state, and leave it and its noise as they are. Give the mechanism to a composition
    as ``controller=``. Its other arguments are those of a ``ControlMechanism``.

    Args:
        agent_rep: The composition that the state features are inputs of: the controller's own,
            which None stands for, or one within it.
        state_features: The inputs of the simulations, for each port that takes an input of
            ``agent_rep``: a list in the order of the ports, a dict by port or node, a set of those
            to shadow, or one feature for all. A feature is an input port or a mechanism, whose
            input is taken; an output port; numbers; None for the port's default; or
            ``SHADOW_INPUTS`` for the port's own present input. It may be in a pair with its
            function.
        state_feature_default: The feature of the ports that ``state_features`` leaves out.
        state_feature_function: The function of the features that have none of their own.
        function: A ``GridSearch`` with no objective, which says the direction and what is saved.
            None maximizes.
        control_signals: Its signals. It tries every combination of their ``allocation_samples``.
        search_space: The samples of each signal, in place of its ``allocation_samples``.
        num_estimates: How many simulations, with different noise, are averaged for each allocation.
            None is 1.
        num_trials_per_estimate: The trials of a simulation. None is as many as the features have
            rows, which is usually 1.
        initial_seed: Fixes the noise of the simulations. None follows the composition's seed.
        same_seed_for_all_allocations: Whether all allocations meet the same noise.
        outcome_input_ports_option: As in a ``ControlMechanism``, but None is ``CONCATENATE``.
        search_statefulness: Must be True, since no simulation changes the real state.
        comp_execution_mode: "Python" or "LLVM", which PsyNeuLink needs. Here simulations always run
            in the mode of the real trials.
    """

    observables = (*ControlMechanism.observables, *_FOUND)
    checkpointed = ("_agent_identity",)
    num_estimates, num_trials_per_estimate = Setting(_count), Setting(_count)
    search_space, initial_seed = Setting(search_tables), Setting(checks.seed)
    same_seed_for_all_allocations = Setting(checks.flag)
    comp_execution_mode = choice("Python", "LLVM")
    state_feature_default, state_feature_function = Fixed(), Fixed()
    search_statefulness = Fixed()

    _agent_identity: int | None = None
    """Copies keep it, and it does not tie the controller's life to its composition's."""

    @ported
    def __init__(
        self,
        agent_rep: object = None,
        state_features: object = kw.SHADOW_INPUTS,
        state_feature_default: object = kw.SHADOW_INPUTS,
        state_feature_function: FunctionLike = None,
        function: FunctionLike = None,
        *,
        control_signals: PortsLike = None,
        search_space: object = None,
        monitor_for_control: PortsLike = None,
        objective_mechanism: object = None,
        num_estimates: int | None = None,
        num_trials_per_estimate: int | None = None,
        initial_seed: int | None = None,
        same_seed_for_all_allocations: bool = True,
        outcome_input_ports_option: str | None = None,
        modulation: str | None = None,
        default_allocation: ArrayLike | None = None,
        combine_costs: FunctionLike = None,
        compute_reconfiguration_cost: FunctionLike = None,
        compute_net_outcome: FunctionLike = None,
        allow_probes: bool = True,
        search_statefulness: bool = True,
        comp_execution_mode: str = "Python",
        name: str | None = None,
    ) -> None:
        label = type(self).__name__
        if not isinstance(agent_rep, Graph | None):
            raise checks.refuse(f"agent_rep of {label}", "a composition", agent_rep)
        if not checks.flag("search_statefulness", search_statefulness):
            raise SettingError(
                f"the simulations of an {label} never change the real state, so it does not "
                f"support search_statefulness=False; {GUIDE}"
            )
        self.features = StateFeatures(state_features, state_feature_default, state_feature_function)
        super().__init__(
            monitor_for_control=monitor_for_control,
            function=GridSearch if function is None else function,
            control_signals=control_signals,
            name=name,
            modulation=modulation,
            default_allocation=default_allocation,
            objective_mechanism=objective_mechanism,
            outcome_input_ports_option=outcome_input_ports_option or outcomes.CONCATENATE,
            combine_costs=combine_costs,
            compute_reconfiguration_cost=compute_reconfiguration_cost,
            compute_net_outcome=compute_net_outcome,
            allow_probes=allow_probes,
        )
        self._agent_identity = None if agent_rep is None else agent_rep.identity
        self.num_estimates, self.num_trials_per_estimate = num_estimates, num_trials_per_estimate
        self.search_space, self.initial_seed = search_space, initial_seed
        self.same_seed_for_all_allocations = same_seed_for_all_allocations
        self.comp_execution_mode = comp_execution_mode

    # Declaration

    def take_function(self, what: str, spec: object) -> tuple[Function, tuple[int, ...]]:
        """The search. The value has an item for each signal."""
        function = as_function(what, spec)
        if not isinstance(function, GridSearch) or function.objective_function is not None:
            raise checks.refuse(what, "a GridSearch with no objective_function", function)
        return function.owned_by(self), self.widths or self._signal_widths()

    def _signal_widths(self) -> tuple[int, ...]:
        tables = [signal.samples for signal in self.control_signals] or [None]
        return tuple(1 if table is None else table.shape[1] for table in tables)

    def _item_carried(self, position: int) -> int:
        self._fit_value()
        return position

    def drop_signal(self) -> None:
        """Undo ``add_signal``."""
        super().drop_signal()
        self._fit_value()

    def _fit_value(self) -> None:
        kept = max(len(self.output_ports), 1)
        if len(self.widths) != len(widths := self._signal_widths()) or not self.output_ports:
            starts = [*self.allocation, *[np.ones(1)] * len(widths)]
            self.widths = (*self.widths[:kept], *widths[kept:]) if self.output_ports else widths
            self.allocation = [*map(np.resize, starts, self.widths)]

    def _edited(self, *, is_code: bool = True) -> None:
        super()._edited(is_code=is_code)
        self._forget_other_searches()

    def _forget_other_searches(self) -> None:
        """Drop what was kept of searches of another size, which no longer fits."""
        states = [state for host in self.all_hosts() for state in host.all_states()]
        for state, name in itertools.product(states, (SAVED_VALUES, SIMULATION_RESULTS)):
            slot = Slot(self, name)
            with suppress(RanvierError):  # An edit may leave it without a grid for a while.
                if state.holds(slot) and state.read(slot).shape != self.type_of(slot).shape:
                    state.write(slot, None)
                    state.histories.pop(log_slot(self, name), None)

    def functions(self) -> Iterator[Function]:
        """The search, and the functions of the state features."""
        yield from super().functions()
        for feature in self.features.made.values():
            yield from feature.function.parts() if feature.function is not None else ()

    def _check_shapes(self) -> None:
        """Its formula can be traced only within its composition's."""
        self.charge(Scope(), Scope())

    @property
    def agent_rep(self) -> Graph | None:
        """The composition whose inputs the state features are, once it is that one's controller."""
        for host in reversed(self._direct_hosts()):
            for graph in host._graphs() if host.controller is self else ():
                if self._agent_identity in (None, graph.identity):
                    return graph  # type: ignore[no-any-return]
        return None

    def features_by_port(self) -> dict[InputPort, StateFeature | None]:
        """The state feature of each port that takes an input, or None for its default."""
        return {} if self.agent_rep is None else self.features.resolve(self, self.agent_rep)

    def grid(self) -> Array:
        """A row for each allocation that is tried, with the units of all signals."""
        given = self.search_space or self.function.search_space
        tables = given or [signal.samples for signal in self.control_signals]
        if len(tables) != len(self.control_signals) or not tables:
            raise CompositionError(
                f"{self!r} has {len(self.control_signals)} control signals, and samples for "
                f"{len(tables)}; give it signals, and search_space an item for each"
            )
        for signal, table, width in zip(self.control_signals, tables, self.widths, strict=True):
            if table is None or table.shape[1] != width:
                raise CompositionError(
                    f"{signal!r} has no samples of width {width} to try; give it "
                    "allocation_samples=, or its mechanism search_space="
                )
        return grid_of(f"{self!r}", tables, self.num_estimates or 1)

    # Formulas

    def respond(self, variable: Sequence[Node], scope: Scope) -> list[Node]:
        """The best allocation."""
        self._check_place()
        self._forget_other_searches()
        grid, estimates = self.grid(), self.num_estimates or 1
        features = self.features_by_port()
        inputs = {
            port: ir.constant(port.default[None])
            if feature is None
            else feature.update(scope.at(_FEATURES, number))
            for number, (port, feature) in enumerate(features.items())
        }
        simulation = Simulation(self, inputs, [each for each in features.values() if each])
        streams = np.arange(len(grid) * estimates)
        tables = [np.repeat(grid, estimates, axis=0)]
        if estimates > 1 or not self.same_seed_for_all_allocations:
            tables.append(streams % estimates if self.same_seed_for_all_allocations else streams)
        values, *results = over_rows(simulation.run, tables, scope, simulation.lasting)
        if results:
            scope.write(Slot(self, SIMULATION_RESULTS), results[0])
        values = values.reshape(len(grid), estimates).mean(1)
        best = self.function.best(values, scope)
        scope.write(Slot(self, OPTIMAL_NET_OUTCOME), ir.gather(values, best).ravel())
        if self.function.save_values:
            scope.write(Slot(self, SAVED_VALUES), values)
        return self.items_of(ir.gather(ir.constant(grid), best))

    def _check_place(self) -> None:
        if self.agent_rep is None:
            raise CompositionError(
                f"{self!r} must be the controller of its agent_rep, or of a composition around "
                "that; give it as controller="
            )
        for feature in filter(None, self.features_by_port().values()):
            if isinstance(feature.source, Port) and not self.composition.holds(feature.source):
                raise CompositionError(
                    f"{feature!r} reads {feature.source!r}; add that to {self.composition!r}"
                )

    def items_of(self, sample: Node) -> list[Node]:
        """A ``sample``, which is a row of the grid, as the items of a value."""
        return split(sample, self.widths)

    def type_of(self, slot: Slot) -> ir.Type:
        """What a search found is kept too."""
        if slot.name == SAVED_VALUES:
            return ir.Type((len(self.grid()),))
        if slot.name == SIMULATION_RESULTS:
            count = len(self.grid()) * (self.num_estimates or 1)
            return ir.Type((count, sum(port.width for port in self.composition.output_ports)))
        return ir.Type((1,)) if slot.name == OPTIMAL_NET_OUTCOME else super().type_of(slot)

    # Looking

    @property
    def logged(self) -> tuple[str, ...]:
        """What is logged. A composition may also retain the results of the simulations."""
        own = tuple(item for item in vars(self)["logged"] if item != SIMULATION_RESULTS)
        return (*own, SIMULATION_RESULTS) if self.retains_results else own

    @logged.setter
    def logged(self, items: tuple[str, ...]) -> None:
        vars(self)["logged"] = items

    @property
    def retains_results(self) -> bool:
        """Whether its composition has ``retain_old_simulation_data``."""
        return bool(getattr(self.composition, "retain_old_simulation_data", False))

    def log_widths(self) -> dict[str, tuple[int, ...]]:
        """Also what the search found."""
        names = [OPTIMAL_NET_OUTCOME]
        names += [SAVED_VALUES] * self.function.save_values
        names += [SIMULATION_RESULTS] * self.retains_results
        sizes = {name: int(np.prod(self.type_of(Slot(self, name)).shape)) for name in names}
        return super().log_widths() | {name: (size,) for name, size in sizes.items()}

    def logged_parts(self, item: str, scope: Scope) -> list[Node]:
        """What a log records of an item."""
        if item in (*_FOUND, SIMULATION_RESULTS):
            return [scope.read(Slot(self, item))]
        return super().logged_parts(item, scope)

    def observe(self, name: str, state: State) -> Any:
        """A parameter, or something that it computes."""
        if name not in _FOUND:
            return super().observe(name, state)
        return state.read(Slot(self, name)).copy() if state.holds(Slot(self, name)) else None

    def results_of_simulations(self, state: State) -> Array:
        """A row for each simulation retained in ``state``, with the units of all output ports."""
        count, width = self.type_of(Slot(self, SIMULATION_RESULTS)).shape
        rows = state.histories.get(log_slot(self, SIMULATION_RESULTS))
        entries = rows.array()[:, -count * width :] if rows else np.zeros(0)
        return np.array(entries).reshape(-1, width)

    @property
    def saved_values(self) -> Array | None:
        """The value of each allocation in the latest search, if the function saves them."""
        return self._seen(SAVED_VALUES)

    @property
    def saved_samples(self) -> Array | None:
        """A column for each allocation, if the function saves them."""
        samples: Array | None = self.function.saved_samples
        return samples

    @property
    def optimal_net_outcome(self) -> Array | None:
        """The value of the best allocation in the latest search."""
        return self._seen(OPTIMAL_NET_OUTCOME)

    @property
    def optimal_control_allocation(self) -> Array:
        """That allocation."""
        return self.control_allocation

    @property
    def state_input_ports(self) -> Named[StateFeature]:
        """The state features, in the order of the ports that they are for."""
        return Named(filter(None, self.features_by_port().values()), "state feature")

    @property
    def state_features(self) -> dict[str, object]:
        """The source of each port's inputs, by name: the name of a port, numbers or None."""
        sources = {
            port: feature and feature.source for port, feature in self.features_by_port().items()
        }
        return {
            port.full_name: source.tolist()
            if isinstance(source, np.ndarray)
            else source and source.full_name
            for port, source in sources.items()
        }

    @property
    def state_feature_values(self) -> dict[InputPort, Array]:
        """Each port's inputs in the latest simulations, as (trials, width)."""
        return {feature.target: feature.value for feature in self.state_input_ports}
