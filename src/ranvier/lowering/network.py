"""A composition with its nesting flattened: all members, and what learning does to them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from ranvier import checks
from ranvier.caching import cached_property
from ranvier.component import Component, Scope, Slot, State
from ranvier.component.scope import Modulator, endless_loop
from ranvier.errors import CompositionError
from ranvier.functions.stateful import require_plain
from ranvier.graph.control import ControlMechanism, ControlSignal, asked_for, in_order
from ranvier.graph.convolution import ConvolutionProjection
from ranvier.graph.learning import Learner, Objective
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.ports import InputPort, OutputPort, Port
from ranvier.graph.projections import MappingProjection
from ranvier.graph.scheduler import endless_trial
from ranvier.graph.structure import NodeRole, loops
from ranvier.graph.transfer import TransferMechanism
from ranvier.keywords import SUM, VALUE
from ranvier.updates import Rule

_CONTROLLER_NUMBER = 0


class Network:
    """A snapshot of a graph at every depth. It is made anew after any edit."""

    def __init__(self, root: Learner) -> None:
        self.root = root
        self.graphs: list[Learner] = []
        self.mechanisms: list[Mechanism] = []
        self.projections: list[MappingProjection] = []
        self.lineage: dict[Component, tuple[Learner, ...]] = {root: ()}
        """For each member, the compositions around it, from the outermost in."""
        self.paths: dict[Component, tuple[int, ...]] = {root: ()}
        """For each member, its number in each of those."""
        self._repeated: list[Member] = []
        self._is_checked = False
        self._visit(root)
        self.input_ports: list[InputPort] = root.structure.input_ports
        self.output_ports: list[OutputPort] = root.structure.output_ports

    def _visit(self, graph: Learner) -> None:
        self.graphs.append(graph)
        lineage, path = (*self.lineage[graph], graph), self.paths[graph]
        for member in (*graph.own_nodes(), *graph.links):
            if member in self.lineage:
                self._repeated.append(member)
                continue
            number = graph.members.get(member) or graph.links.get(member, _CONTROLLER_NUMBER)
            self.lineage[member], self.paths[member] = lineage, (*path, number)
            if isinstance(member, Learner):
                self._visit(member)
            elif isinstance(member, Mechanism):
                self.mechanisms.append(member)
            else:
                self.projections.append(member)

    def check(self) -> None:
        """Refuse a graph that cannot run."""
        if self._is_checked:
            return
        for member in self._repeated:
            raise CompositionError(
                f"{member!r} is in {self.root!r} twice; remove it from one place"
            )
        if not self.mechanisms:
            raise CompositionError(f"{self.root!r} has no mechanisms; add some before running it")
        waiting = [link for graph in self.graphs for link in graph.waiting]
        needs = [(link.receiver.owner, link.sender.owner) for link in waiting]
        for port in (port for mechanism in self.mechanisms for port in mechanism.input_ports):
            if port.shadow_inputs is not None and port.shadow_inputs.owner not in self.lineage:
                needs.append((port.owner, port.shadow_inputs.owner))
        for slot, signals in self.signals.items():
            if slot.owner.root not in self.lineage:
                needs.append((signals[0].owner, slot.owner.root))
        for node, needed in needs:
            raise CompositionError(f"{node!r} needs {needed!r}; add both to one composition")
        for projection in self.projections:
            if projection.transformation is not None:
                projection.in_use(scope := Scope())
                require_plain(projection.transformation, scope)
        for slot in (slot for mechanism in self.mechanisms for slot in asked_for(mechanism)):
            if slot not in self.signals:
                checks.warn(
                    f"{slot.name} of {slot.owner!r} is given as CONTROL, but {self.root!r} has no "
                    "controller, so it keeps its base value"
                )
        self._is_checked = True

    @cached_property
    def runners(self) -> list[Learner | Mechanism]:
        """All whose trial or loop can fail to end. A record of that numbers them from 1."""
        return [*self.graphs, *self.mechanisms]

    def mark_used(self, state: State) -> None:
        """Make a context the one that ``value``, ``matrix.base`` and ``results`` show."""
        for member in self.lineage:
            vars(member)["recent"] = state  # Each call does this, so it skips the checks.

    def path_name(self, member: Member) -> str:
        """A member's name, after those of the nested compositions around it."""
        return "/".join([*(graph.name for graph in self.lineage[member][1:]), member.name])

    def entropy(self, member: Component, seed: int | None) -> tuple[int, ...] | None:
        """What fixes a member's random start, if the root has this seed: the innermost seed."""
        seeds = [seed, *(graph.seed for graph in self.lineage[member][1:])]
        for depth, chosen in reversed(list(enumerate(seeds))):
            if chosen is not None:
                return (chosen, *self.paths[member][depth:])
        return None

    def own(self, key: Component) -> Component:
        """A component, or the one here that is a copy of it."""
        return key if key.root in self.lineage else self._by_identity.get(key.identity, key)

    @cached_property
    def _by_identity(self) -> dict[int, Component]:
        ports = [port for m in self.mechanisms for port in (*m.input_ports, *m.output_ports)]
        return {component.identity: component for component in (*ports, *self.lineage)}

    @cached_property
    def signals(self) -> dict[Slot, list[ControlSignal]]:
        """The control signals on each parameter."""
        signals = defaultdict(list)
        for mechanism in self.mechanisms:
            if isinstance(mechanism, ControlMechanism):
                for signal in mechanism.control_signals:
                    for target in signal.targets:
                        signals[target].append(signal)
        return {slot: in_order(slot, several) for slot, several in signals.items()}

    @cached_property
    def modulators(self) -> dict[Slot, list[Modulator]]:
        """What those signals do to each parameter."""
        return {
            slot: [partial(s.modulate, target=slot) for s in several]
            for slot, several in self.signals.items()
        }

    @cached_property
    def output_widths(self) -> tuple[int, ...]:
        """The width of each port in the results."""
        return tuple(port.width for port in self.output_ports)

    @cached_property
    def arriving(self) -> dict[tuple[Component, Component], list[MappingProjection]]:
        """For each composition and node of it, its own projections that end in that node."""
        arriving: dict[tuple[Component, Component], list[MappingProjection]] = defaultdict(list)
        for projection in self.projections:
            lineage, receiver = self.lineage[projection], projection.receiver.owner
            arriving[lineage[-1], (*self.lineage[receiver], receiver)[len(lineage)]].append(
                projection
            )
        return dict(arriving)

    @cached_property
    def trainers(self) -> dict[MappingProjection, Learner]:
        """The projections that learn, each with the composition whose optimizer changes it."""
        trainers = {}
        for projection in self.projections:
            lineage = self.lineage[projection]
            # A nested composition that is enabled learns even if the outermost one is not.
            if projection.learnable and all(g.enable_learning for g in lineage[1:] or lineage):
                willing = [graph for graph in lineage if _trains(graph, projection)]
                if willing or projection.learning_rule is not None:
                    trainers[projection] = (willing or lineage)[0]
        return trainers

    @property
    def connections(self) -> int:
        """The pairs of a sending and a receiving unit, over all projections."""
        return sum(math.prod(projection.shape) for projection in self.projections)

    def groups_of(self, projection: MappingProjection) -> list[str]:
        """The names that stand for a projection together with others, in a dict of rates."""
        owner: Any = self.lineage[projection][-1]
        # A component that lacks an attribute takes milliseconds to suggest another.
        groups = owner.projection_groups if hasattr(type(owner), "projection_groups") else {}
        return [name for name, members in groups.items() if projection in members]

    def rule_of(self, projection: MappingProjection) -> Rule:
        """The rule that changes a projection that learns."""
        own = projection.learning_rule
        return self.trainers[projection].rule if own is None else own

    @cached_property
    def learns_locally(self) -> bool:
        """Whether any projection learns with no gradient."""
        return any(self.rule_of(projection).is_local for projection in self.trainers)

    @cached_property
    def taught(self) -> dict[Port, Objective]:
        """The trained ports whose targets are data."""
        return {o.port: o for o in self.objectives if o.teacher is None}

    @cached_property
    def rewarded(self) -> list[Any]:
        """The nodes whose inputs are the targets of reinforcement and TD pathways."""
        fed = dict.fromkeys(port.owner for port in self.input_ports)
        return [n for n in fed if NodeRole.TARGET in self.lineage[n][-1].required_roles.get(n, ())]

    @cached_property
    def inputs_by_key(self) -> dict[Component, list[Port]]:
        """For each port, mechanism and composition that takes inputs, the ports that they go to."""
        return self._by_key(self.input_ports)

    @cached_property
    def targets_by_key(self) -> dict[Component, list[Port]]:
        """The same for targets."""
        return self._by_key(self.taught)

    def _by_key(self, ports: Iterable[Port]) -> dict[Component, list[Port]]:
        by_key: dict[Component, list[Port]] = {}
        for port in ports:
            for key in (port, port.owner, *self.lineage[port.owner]):
                by_key.setdefault(key, []).append(port)
        return by_key

    @cached_property
    def objectives(self) -> list[Objective]:
        """The ports that are trained."""
        return list(self.root._trained())

    @cached_property
    def downstream(self) -> set[Component]:
        """The mechanisms whose value can depend on a projection that learns by its gradient."""
        followers = defaultdict(list)
        for start, end in self._edges():
            followers[start].append(end)
        reached: set[Component] = set()
        stack = [p.receiver.owner for p in self.trainers if not self.rule_of(p).is_local]
        while stack:
            if (mechanism := stack.pop()) not in reached:
                reached.add(mechanism)
                stack += followers[mechanism]
        return reached

    @cached_property
    def integrated(self) -> list[MappingProjection]:
        """The projections into integrators that learn by their gradient, or may come to.

        One that is frozen for a while must still follow the integral, so it is among them.
        """
        return [
            p
            for p in self.projections
            if isinstance(owner := p.receiver.owner, TransferMechanism)
            and owner.may_integrate
            and (
                any(g.trains_everything or p in g.pathway_rates for g in self.lineage[p])
                or (p.learning_rule is not None and not p.learning_rule.is_local)
            )
        ]

    @cached_property
    def eligible(self) -> list[MappingProjection]:
        """Those that keep an eligibility trace: into a port that only sums, and in no loop."""
        candidates = [
            projection
            for projection in self.integrated
            if (port := projection.receiver).combine == SUM
            and port.function is None
            and not isinstance(projection, ConvolutionProjection)
            and Slot(port, VALUE) not in self.signals
        ]
        if not candidates:
            return []
        leaders = loops(self.mechanisms, self._edges())
        looped = {end for start, end in self._edges() if leaders[start] is leaders[end]}
        return [projection for projection in candidates if projection.receiver.owner not in looped]

    def _edges(self) -> Iterator[tuple[Mechanism, Mechanism]]:
        for projection in self.projections:
            yield projection.sender.owner, projection.receiver.owner
        for slot, signals in self.signals.items():
            for signal in signals:
                yield signal.owner, slot.owner.root


def _trains(graph: Learner, projection: MappingProjection) -> bool:
    if graph.trains_everything:
        return not projection.exclude_in_autodiff
    return projection in graph.pathway_rates


def endless(node: Learner | Mechanism) -> CompositionError:
    """The error for one of a network's ``runners`` that reached its limit."""
    if isinstance(node, Learner):
        return endless_trial(node)
    return endless_loop(node, node.max_iterations)
