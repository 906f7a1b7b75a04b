"""Contexts in a checkpoint: every array of state, what is on record, and how far training came."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ranvier import checks
from ranvier.component import Rows, Slot, State
from ranvier.errors import FileError
from ranvier.graph.learning import Learner
from ranvier.graph.log import MODULATED, TIMES, log_slot
from ranvier.graph.projections import MappingProjection
from ranvier.graph.weights import is_optimizer_state
from ranvier.ir import Array, Kind
from ranvier.storage.optimizers import read_optimizer, write_optimizers
from ranvier.storage.records import Reader, Record, Writer, natural
from ranvier.training.curves import STEPS, CurveLog
from ranvier.training.history import Epoch, Fingerprint, History, Kept, Retained, Spans, Waiting
from ranvier.training.runtime import runtime_of


def write_contexts(writer: Writer, graph: Learner) -> list[Record]:
    """The contexts of one composition, the default one first. Call it after all other writing."""
    states, recent = list(runtime_of(graph).states.items()), graph.recent
    if graph is writer.network.root and recent is not None and recent.origin is not graph:
        # What users see of a nested network is in a context of the one around it.
        recent = _detached(writer, recent)
        states.append((recent.execution_id, recent))
    named: dict[Hashable, State] = {None: runtime_of(graph).default_state}
    for position, (key, state) in enumerate(states, 1):
        name = _name(key, position)
        while name in named or name == graph.name:
            name = f"{name} {position}"
        named[name] = state
    return [
        {"name": writer.value("a context", name), "is_recent": state is recent}
        | _write_state(writer, state)
        for name, state in named.items()
    ]


def read_contexts(reader: Reader, graph: Learner, records: list[Record]) -> None:
    """Give a composition its contexts. Those around it must have theirs already."""
    for record in records:
        state = runtime_of(graph).select(reader.value(record["name"]))
        for address, name in record["values"]:
            slot = reader.slot(address)
            state.write(slot, _fitted(slot, reader.array(name)))
        for entry in record["optimizers"]:
            for slot, array in read_optimizer(reader, entry).items():
                state.write(slot, _fitted(slot, array))
        for entry in record["histories"]:
            owner = reader.component(entry["composition"], Learner)
            state.histories[owner] = _read_history(reader, entry)
        for address, name in record["logs"]:
            slot = reader.slot(address)
            state.histories[slot] = _read_log(reader, slot, name)
        if checks.flag("is_recent", record["is_recent"]):
            runtime_of(graph).network.mark_used(state)


def _name(key: Hashable, position: int) -> Hashable:
    """A context that an object selects takes that object's name, or else a number."""
    parts = key if isinstance(key, tuple) else [key]
    if all(isinstance(part, str | int | float | np.number) for part in parts):
        return key
    return key.name if isinstance(key, Learner) else f"context {position}"


def _detached(writer: Writer, outer: State) -> State:
    """An outer composition's state, with the weights that it had yet to draw from its own seed."""
    outer.settle()
    state = State(outer.execution_id, outer.origin)
    weights = [slot for link in writer.network.projections for slot in link.weight_slots]
    state.values = outer.values | {slot: outer.read(slot) for slot in weights}
    state.histories = outer.histories
    return state


def _write_state(writer: Writer, state: State) -> Record:
    state.settle()
    return {
        "values": [
            [writer.slot(slot), writer.array(_fitted(slot, array))]
            for slot, array in state.values.items()
            if slot.owner in writer.described and not is_optimizer_state(slot)
        ],
        "optimizers": [*write_optimizers(writer, state)],
        "histories": [
            {"composition": writer.id(graph), **_write_history(writer, state.histories[graph])}
            for graph in writer.network.graphs
            if graph in state.histories
        ],
        "logs": [
            [writer.slot(slot), _write_rows(writer, rows)]
            for slot, rows in state.histories.items()
            if isinstance(slot, Slot) and slot.owner in writer.described and len(rows)
        ],
    }


def _read_log(reader: Reader, slot: Slot, name: str) -> Rows:
    member, entries = slot.owner, reader.array(name)
    columns = entries.shape[-1]
    for item, widths in member.log_widths().items():
        # A parameter under control is as wide as its signal.
        if log_slot(member, item) == slot and not item.startswith(MODULATED):
            columns = len(TIMES) + sum(widths)
    return _as_rows(entries, max(columns, len(TIMES) + 1))


def _fitted(slot: Slot, array: Array) -> Array:
    """An array, if a slot can hold it."""
    owner = slot.owner
    shape, kind = owner.type_of(slot)
    is_parameter = slot.name in owner.specs
    # A context may hold one number for a parameter that has since been given one a unit.
    is_shared = is_parameter and array.size == 1 and not isinstance(owner, MappingProjection)
    is_right_kind = array.dtype.kind == "f" if kind is Kind.FLOAT else array.dtype == kind.dtype()
    if not is_right_kind or not (array.shape == shape or is_shared):
        raise FileError(
            f"{slot.name} of {owner!r} is {array.dtype} of shape {array.shape}, "
            f"not {kind} of shape {shape}"
        )
    if is_parameter:
        owner.specs[slot.name].check(owner, array)
    return array


def _write_rows(writer: Writer, rows: Rows) -> str | None:
    return writer.array(rows.array()) if len(rows) else None


def _read_rows(reader: Reader, name: str | None, *row: int) -> Rows:
    return Rows() if name is None else _as_rows(reader.array(name), *row)


def _as_rows(array: Array, *row: int) -> Rows:
    if not array.ndim or array.shape[1:] != row:
        raise ValueError(f"a record has the shape {array.shape}, where each row must be {row}")
    return Rows(array)


def _write_history(writer: Writer, history: History) -> Record:
    waiting, curves = history.waiting, history.curves.of_lane() if history.curves else {}
    unfinished = [_write_epoch(writer, epoch) for epoch in history.unfinished]
    return {
        "calls": history.calls,
        "epochs": history.epochs,
        "latest": history.latest and _write_epoch(writer, history.latest),
        "unfinished": unfinished,
        # A best loss may be infinite, which JSON cannot say.
        "waiting": waiting and waiting._asdict() | {"best": writer.array(np.array(waiting.best))},
        "schedule": list(history.schedule),
        "curves": [[name, writer.array(values)] for name, values in curves.items()],
        "results": [
            {"widths": list(widths), "rows": _write_rows(writer, rows)}
            for widths, rows in history.segments
        ],
        "batches": _write_spans(history.batches),
        "last_epoch": _write_spans(history.last_epoch),
        "losses": _write_rows(writer, history.losses),
        "samples": _write_kept(writer, history.samples.blocks),
        "targets": _write_kept(writer, history.targets.blocks),
    }


def _read_history(reader: Reader, record: Record) -> History:
    history = History()
    history.calls, history.epochs = _counts([record["calls"], record["epochs"]])
    history.latest = record["latest"] and _read_epoch(reader, record["latest"])
    history.unfinished = tuple(_read_epoch(reader, epoch) for epoch in record["unfinished"])
    if (waiting := record["waiting"]) is not None:
        weights = None if waiting["weights"] is None else natural(waiting["weights"])
        best, waited = float(reader.array(waiting["best"]).item()), natural(waiting["waited"])
        history.waiting = Waiting(_counts(waiting["task"]), best, waited, weights)
    taken, total = _counts(record["schedule"])
    history.schedule, history.curves = (taken, total), _read_curves(reader, record["curves"])
    for segment in record["results"]:
        widths = _counts(segment["widths"])
        history.segments.append((widths, _read_rows(reader, segment["rows"], sum(widths))))
    history.result_count = sum(len(rows) for _, rows in history.segments)
    history.batches = _read_spans(record.get("batches", []))
    history.last_epoch = _read_spans(record["last_epoch"])
    history.losses = _read_rows(reader, record["losses"])
    history.samples = Retained(*(_read_kept(reader, block) for block in record["samples"]))
    history.targets = Retained(*(_read_kept(reader, block) for block in record["targets"]))
    return history


def _read_curves(reader: Reader, record: list[Any]) -> CurveLog | None:
    curves = {str(name): reader.array(array) for name, array in record}
    if any(x.ndim not in (1, 3) or len(x) != len(curves[STEPS]) for x in curves.values()):
        raise ValueError("its curves differ in length")
    return CurveLog.of(curves) if curves else None


def _write_epoch(writer: Writer, epoch: Epoch) -> Record:
    data = epoch.data
    return {
        "number": epoch.number,
        "losses": writer.array(epoch.table()[..., 0]),
        "results": _write_spans(epoch.results),
        "data": data and {"signature": list(data.signature), "digest": data.digest()},
    }


def _read_epoch(reader: Reader, record: Record) -> Epoch:
    losses, data = reader.array(record["losses"]), record["data"]
    if losses.ndim != 2 or not len(losses) or losses.shape[1] % 2 == 0:
        raise ValueError(f"the losses of an epoch have the shape {losses.shape}")
    data = data and Fingerprint(_counts(data["signature"]), natural(data["digest"]))
    results = _read_spans(record["results"])
    return Epoch(natural(record["number"]), len(losses), Rows(losses[..., None]), results, data)


def _write_spans(spans: Spans) -> list[int]:
    return [int(edge) for span in spans for edge in span]


def _read_spans(record: list[Any]) -> Spans:
    edges = _counts(record)
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _write_kept(writer: Writer, blocks: Sequence[Kept]) -> list[Record]:
    """Training with callbacks keeps a block for each step. Like ones become one array."""
    records = []
    alike = itertools.groupby(blocks, lambda kept: (kept.values.shape[1:], kept.widths))
    for (_, widths), run in alike:
        values, sizes, _ = zip(*run, strict=True)
        records.append(
            {
                "values": writer.array(np.concatenate(values)),
                "sizes": writer.array(np.concatenate(sizes)),
                "widths": list(widths),
            }
        )
    return records


def _read_kept(reader: Reader, record: Record) -> Kept:
    values, sizes = reader.array(record["values"]), reader.array(record["sizes"])
    widths = _counts(record["widths"])
    fits = values.shape[2:] == (sum(widths),) and sizes.shape == values.shape[:1]
    if not fits or sizes.dtype != np.int64:
        raise ValueError(f"retained values of shape {values.shape} do not fit their sizes")
    return Kept(values, sizes, widths)


def _counts(values: list[Any]) -> tuple[int, ...]:
    return tuple(map(natural, values))
