"""A whole checkpoint: the tables of its description, each referring to those before it."""

from pathlib import Path

from ranvier.errors import FileError, RanvierError
from ranvier.graph.learning import Learner
from ranvier.storage import container, contexts, graphs, members, migration
from ranvier.storage.reading import CHECKPOINT, reading
from ranvier.storage.records import Reader, Record, Writer
from ranvier.training.runtime import runtime_of

MOST_MEMBERS = 20_000
"""Mechanisms, projections and compositions together."""
MOST_DEPTH = 64
"""Of compositions within compositions."""

_TABLES = ("mechanisms", "projections", "compositions")


def write_checkpoint(path: Path, root: Learner) -> None:
    """Write a composition with all of its contexts."""
    writer = Writer(runtime_of(root).network)
    try:
        content = _describe(writer)
    except RanvierError as error:
        raise FileError(f"{root!r} cannot be stored in a checkpoint: {error}") from error
    container.write(path, content, writer.arrays)


def read_checkpoint(path: Path) -> Learner:
    """A new composition, as a checkpoint describes it."""
    with reading(path, CHECKPOINT.title):
        version, content, arrays = container.read(path)
        migration.upgrade(version, content, arrays)
        root = _build(Reader(arrays), content)
        if version == 1:
            migration.keep_draws(root)
        return root


def _describe(writer: Writer) -> Record:
    network = writer.network
    network.check()
    _check_size(len(network.lineage), max(map(len, network.lineage.values())))
    inner_first = network.graphs[::-1]
    content = {
        "mechanisms": [
            members.write_mechanism(writer, mechanism) for mechanism in network.mechanisms
        ],
        "projections": [members.write_projection(writer, link) for link in network.projections],
        "compositions": [graphs.write_graph(writer, graph) for graph in inner_first],
    }
    writer.check_closed()
    for record, graph in zip(content["compositions"], inner_first, strict=True):
        record["contexts"] = contexts.write_contexts(writer, graph)
    return content


def _build(reader: Reader, content: Record) -> Learner:
    records = [record for table in _TABLES for record in content[table]]
    _check_size(len(records), 0)
    for record in content["mechanisms"]:
        members.read_mechanism(reader, record)
    for record in content["projections"]:
        members.read_projection(reader, record)
    compositions = [graphs.read_graph(reader, record) for record in content["compositions"]]
    for record in content["mechanisms"]:
        members.attach_projections(reader, record)
    for record in records:
        members.finish_member(reader, record)
    for record in content["compositions"]:
        graphs.finish_graph(reader, record)
    network = runtime_of(compositions[-1]).network
    _check_size(len(records), max(map(len, network.lineage.values())))
    if len(network.lineage) != len(records):
        raise ValueError("some of its members are in no composition")
    network.check()
    for mechanism in network.mechanisms:
        members.rehearse(mechanism)
    # The outermost goes first: a nested one marks a context as recent only if it ran alone since.
    for graph, record in zip(compositions[::-1], content["compositions"][::-1], strict=True):
        contexts.read_contexts(reader, graph, record["contexts"])
    return compositions[-1]


def _check_size(count: int, depth: int) -> None:
    if count > MOST_MEMBERS:
        raise FileError(f"it has {count:,} members, and the limit is {MOST_MEMBERS:,}")
    if depth > MOST_DEPTH:
        raise FileError(f"it is nested {depth} deep, and the limit is {MOST_DEPTH}")
