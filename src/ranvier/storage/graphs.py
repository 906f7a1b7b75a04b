"""Compositions in a checkpoint: their members, schedules, pathways and what they train."""

from typing import Any, cast

from ranvier import checks
from ranvier.backends import ExecutionMode
from ranvier.component import Component, Host, Slot
from ranvier.errors import FileError
from ranvier.functions.learning import BackPropagation
from ranvier.graph.conditions import Never, TimeScale
from ranvier.graph.control import ControlMechanism
from ranvier.graph.learning import Learner, Objective, as_rates
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.member import Member
from ranvier.graph.pathways import Pathway
from ranvier.graph.ports import OutputPort, Port
from ranvier.graph.projections import MappingProjection, as_rate
from ranvier.graph.structure import NodeRole
from ranvier.graph.targets import learned_by
from ranvier.storage import kinds
from ranvier.storage.formulas import read_loss, write_loss
from ranvier.storage.members import write_member
from ranvier.storage.records import Reader, Record, Writer, natural
from ranvier.training.runtime import runtime_of

# The fronts are in the layer above, so they are known here by name and typed as Any.
_FRONTS = ("AutodiffComposition", "Composition")


def write_graph(writer: Writer, graph: Any) -> Record:
    """A composition, without the members that it refers to and without its contexts."""
    mode = runtime_of(graph).last_mode
    return write_member(writer, graph) | {
        "nodes": [
            {
                "id": writer.id(node),
                "number": number,
                "roles": sorted(role.name for role in graph.required_roles[node]),
            }
            for node, number in graph.members.items()
        ],
        "projections": [
            {"id": writer.id(link), "number": number, "feedback": link in graph.feedback}
            | ({"flexible": True} if link in graph.flexible else {})
            for link, number in graph.links.items()
        ],
        "controller": graph.controller and writer.id(graph.controller),
        "numbers_used": graph.numbers_used,
        "entropy": graph.entropy,
        "schedule": _write_schedule(writer, graph),
        "learning": _write_learning(writer, graph),
        "pathways": [
            _write_pathway(writer, pathway)
            for pathway in graph.pathways
            if all(writer.holds(node) for layer in pathway.layers for node in layer)
        ],
        "device": runtime_of(graph).device,
        "last_execution_mode": mode and mode.name,
    }


def read_graph(reader: Reader, record: Record) -> Learner:
    """A composition of members that have been read. ``finish_graph`` gives it the rest."""
    cls = reader.kind(Learner, record)
    fronts = [base for base in cls.__mro__ if kinds.name_of(base) in _FRONTS]
    if not fronts:
        raise ValueError(f"{cls.__name__} is not a kind of composition")
    graph: Learner = cls.__new__(cls)
    fronts[0].__init__(graph, name=record["name"])
    # Adding members in the usual way would number and name them afresh.
    for entry in record["nodes"]:
        node = _adopt(graph, reader.component(entry["id"], Member), Mechanism, Learner)
        graph.members[node] = natural(entry["number"])
        graph.required_roles[node] = {NodeRole[role] for role in entry["roles"]}
    if record["controller"] is not None:
        controller = reader.component(record["controller"], Member)
        graph._controller = _adopt(graph, controller, ControlMechanism)
    for entry in record["projections"]:
        link = _adopt(graph, reader.component(entry["id"], Member), MappingProjection)
        if not (graph.holds(link.sender) and graph.holds(link.receiver)):
            raise ValueError(f"an end of {link!r} is outside {graph!r}")
        graph.links[link] = natural(entry["number"])
        if checks.flag("feedback", entry["feedback"]):
            graph.feedback.add(link)
        if checks.flag("flexible", entry.get("flexible", False)):
            graph.flexible.add(link)
    graph.numbers_used, graph.entropy = natural(record["numbers_used"]), natural(record["entropy"])
    runtime_of(graph).device, mode = str(record["device"]), record["last_execution_mode"]
    runtime_of(graph).last_mode = None if mode is None else ExecutionMode[mode]
    return reader.define(graph, record)


def finish_graph(reader: Reader, record: Record) -> None:
    """Read what may refer to members of the compositions around this one."""
    graph: Any = reader.component(record["id"], Learner)
    _read_schedule(reader, graph, record["schedule"])
    _read_learning(reader, graph, record["learning"])
    graph.pathways = [_read_pathway(reader, graph, entry) for entry in record["pathways"]]


def _adopt(graph: Learner, member: Member, *allowed: type) -> Any:
    if not isinstance(member, allowed) or next(member.all_hosts(), None) is not None:
        raise ValueError(f"{member!r} cannot be where it is in {graph!r}")
    member.join(cast(Host, graph))
    return member


def _write_schedule(writer: Writer, graph: Learner) -> Record:
    scheduler, endings = graph.scheduler, graph.scheduler.termination_conds
    if scheduler.composition is None:
        raise FileError(
            f"{graph!r} has a scheduler with a graph of its own, which cannot be stored; make one "
            "with Scheduler(composition=...), and change its order with conditions"
        )
    basic = scheduler.conditions.conditions_basic
    parts = {
        "conditions": basic,
        "order": scheduler.conditions.pairs()[len(basic) :],
        "ending": endings[TimeScale.TRIAL],
        "run_ending": endings[TimeScale.RUN],
        "max_passes": scheduler.max_passes,
    }
    return {name: writer.value(f"{name} of {scheduler!r}", part) for name, part in parts.items()}


def _read_schedule(reader: Reader, graph: Learner, record: Record) -> None:
    scheduler, parts = graph.scheduler, reader.values(record)
    scheduler.add_condition_set(parts["conditions"])
    for owner, condition in parts.get("order", ()):
        scheduler.add_condition(owner, condition)
    run_ending = parts.get("run_ending", Never())
    scheduler.termination_conds = {TimeScale.TRIAL: parts["ending"], TimeScale.RUN: run_ending}
    scheduler.max_passes = parts["max_passes"]


def _write_learning(writer: Writer, graph: Any) -> Record:
    def loss(objective: Objective) -> Record | None:
        is_own = objective.criterion is graph.criterion
        return None if is_own else write_loss(writer, objective.criterion, can_be_set=False)

    def held(rates: dict[Any, Any]) -> Any:
        kept = {key: r for key, r in rates.items() if isinstance(key, str) or writer.holds(key)}
        return writer.value(f"learning_rate of {graph!r}", kept)

    optimizer = getattr(graph, "optimizer_type", graph.rule)
    return {
        "optimizer": writer.value(f"optimizer_type of {graph!r}", optimizer),
        "loss": write_loss(writer, graph.criterion, can_be_set=True),
        "rates": held(graph.rates),
        "pathway_rates": held(graph.pathway_rates),
        "objectives": [
            {
                "port": writer.id(objective.port),
                "teacher": objective.teacher and writer.id(objective.teacher),
                "loss": loss(objective),
            }
            for objective in graph.objectives
            if writer.holds(objective.port)
        ],
        "column_names": [
            [writer.id(slot.owner), slot.name, [*names]]
            for slot, names in graph.column_names.items()
            if writer.holds(slot.owner)
        ],
        "trains_outputs": graph.trains_outputs,
        "lists_targets": graph.lists_targets,
    }


def _read_learning(reader: Reader, graph: Any, record: Record) -> None:
    if graph.trains_everything:
        graph.optimizer_type = reader.value(record["optimizer"])
    else:
        graph.use_rule(reader.value(record["optimizer"]))
    graph.criterion = read_loss(f"loss_spec of {graph!r}", record["loss"])
    graph.rates = as_rates(f"learning_rate of {graph!r}", reader.value(record["rates"]))
    graph.pathway_rates = {
        link: as_rate("learning_rate of a learning pathway", rate)
        for link, rate in reader.value(record["pathway_rates"]).items()
    }
    for entry in record["objectives"]:
        criterion, teacher = graph.criterion, None
        if entry["loss"] is not None:
            criterion = read_loss("loss_spec of a learning pathway", entry["loss"])
        if entry["teacher"] is not None:
            teacher = reader.component(entry["teacher"], OutputPort)
        port = reader.component(entry["port"], OutputPort)
        graph.add_objective(Objective(port, criterion, teacher))
    graph.column_names = {
        Slot(reader.component(port, Port), str(kind)): tuple(map(str, names))
        for port, kind, names in record.get("column_names", ())
    }
    graph.trains_outputs = checks.flag("trains_outputs", record["trains_outputs"])
    graph.lists_targets = checks.flag("lists_targets", record["lists_targets"])


def _write_pathway(writer: Writer, pathway: Pathway) -> Record:
    return {
        "name": writer.value("the name of a pathway", pathway.name),
        "items": writer.ids(pathway.pathway),
        "layers": [writer.ids(layer) for layer in pathway.layers],
        "projections": writer.ids(pathway.projections),
        "learns": pathway.learns,
    }


def _read_pathway(reader: Reader, graph: Learner, record: Record) -> Pathway:
    layers = [reader.components(layer, Component) for layer in record["layers"]]
    if not (layers and all(layers)):
        raise ValueError(f"a pathway of {graph!r} has no nodes")
    items = [layer[0] if len(layer) == 1 else set(layer) for layer in layers]
    pathway = Pathway(items, reader.value(record["name"]))
    pathway.layers, pathway.composition = layers, graph
    pathway.pathway = reader.components(record["items"], Component)
    pathway.projections = reader.components(record["projections"], MappingProjection)
    # The first release wrote a "target" for a learning pathway.
    if checks.flag("learns", record.get("learns", record.get("target") is not None)):
        links = set(pathway.projections)
        found = (type(node.function) for node in graph.members if links & {*learned_by(node)})
        pathway.learning_function = next(found, BackPropagation)
    return pathway
