"""Add the nodes that run only while a composition learns: targets, errors, losses and updates."""

from functools import partial

import numpy as np

from ranvier import checks
from ranvier import keywords as kw
from ranvier.errors import CompositionError
from ranvier.functions.base import FunctionLike
from ranvier.functions.learning import Reinforcement, TDLearning
from ranvier.functions.losses import Criterion
from ranvier.graph.learning import Learner, Objective
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import numbered_name
from ranvier.graph.pathways import Pathway
from ranvier.graph.ports import Link, OutputPort
from ranvier.graph.projections import Rate
from ranvier.graph.roles import NodeRole
from ranvier.graph.targets import update_name
from ranvier.mechanisms.comparator import ComparatorMechanism
from ranvier.mechanisms.learning import (
    LearningMechanism,
    LossMechanism,
    PredictionErrorMechanism,
    TargetMechanism,
    answering,
)


def add_by_signal(
    graph: Learner, template: Pathway, rate: Rate, error_function: FunctionLike
) -> Pathway:
    """Add a pathway with nodes for its target, its error and the change in its weights."""
    function = template.learning_function
    with graph.editing() as on_failure:
        added = template.added_to(graph)
        if len(added.projections) != 1:
            raise CompositionError(
                f"a pathway of {graph!r} that learns by {checks.shown(function)} needs two nodes "
                "and one projection; use BackPropagation for more"
            )
        (link,) = added.projections
        if link.learning_rule is not None:
            raise CompositionError(f"{link!r} already learns, by {link.learning_rule!r}")
        sample = answering(link.receiver)
        for port in (link.sender, sample):
            on_failure(partial(_keep_only, port, list(port.links)))
        target, error = _compared(graph, sample, function, error_function)
        learner = LearningMechanism(
            error_sources=error,
            function=function,
            learning_signals=link,
            name=_free_name(graph, update_name(link)),
        )
        graph.require_node_roles(added.output, NodeRole.OUTPUT)
        _add_helper(graph, target, NodeRole.TARGET)
        _add_helper(graph, error, NodeRole.LEARNING_OBJECTIVE)
        _add_helper(graph, learner)
        graph.pathway_rates[link] = rate
        return graph._keep(added)


def add_loss(graph: Learner, node: LossMechanism) -> None:
    """Train the sample of a loss mechanism, which then shows the loss of each trial."""
    sample, teacher = node.sample, node.target
    if sample is None or teacher is None or node.loss is None:
        raise CompositionError(
            f"{node!r} trains nothing without a sample, a target and a loss=; for targets that "
            "come as data, give (node, TARGET) in its place"
        )
    for port in (sample, teacher):
        if not graph.holds(port):
            raise CompositionError(f"{node!r} hears {port!r}; add that to a pathway of {graph!r}")
    with graph.editing():
        if sample in graph.structure.output_ports:
            graph.require_node_roles(graph.structure.holder[sample.owner], NodeRole.OUTPUT)
        _add_helper(graph, node, NodeRole.LEARNING_OBJECTIVE)
        graph.add_objective(Objective(sample, Criterion(f"loss of {node!r}", node.loss), teacher))


def _keep_only(port: OutputPort, links: list[Link]) -> None:
    """Drop the projections to nodes that were made in vain."""
    port.links = [link for link in port.links if link in links]


def _add_helper(graph: Learner, node: Mechanism, *roles: NodeRole) -> None:
    with graph.editing():
        graph.add_node(node)
        graph.required_roles[node] |= {NodeRole.LEARNING, *roles}


def _compared(
    graph: Learner, sample: OutputPort, learning_function: object, error_function: FunctionLike
) -> tuple[TargetMechanism, ComparatorMechanism]:
    """A node for the targets of a port, and one for its error. A choice has just one reward."""
    kind = learning_function if isinstance(learning_function, type) else type(learning_function)
    is_timed = issubclass(kind, TDLearning)
    width = 1 if issubclass(kind, Reinforcement) and not is_timed else sample.width
    name = _free_name(graph, f"TARGET for {sample.owner.name}")
    target = TargetMechanism(input_shapes=width, name=name)
    target.port = sample
    error = (PredictionErrorMechanism if is_timed else ComparatorMechanism)(
        default_variable=np.zeros((2, width)),
        sample=sample,
        target=target,
        function=error_function,
        output_ports=[kw.OUTCOME] if is_timed else [kw.OUTCOME, "MSE"],
        name=_free_name(graph, "PredictionError" if is_timed else "Comparator"),
    )
    return target, error


def _free_name(graph: Learner, name: str) -> str:
    index = graph._index_for(graph)
    return name if index.find(name) is None else numbered_name(name, 1, [index])
