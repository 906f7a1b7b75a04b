"""The edge of a model's graph: which results of one node go to which arguments of the next."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

from ranvier import checks
from ranvier.analog.backward import BackwardModule
from ranvier.analog.values import ArgsKwargs, Key
from ranvier.errors import CompositionError


class GraphEnum(enum.Enum):
    """The ends of a graph. What reaches ``STOP`` is dropped."""

    INPUT = "INPUT"
    OUTPUT = "OUTPUT"
    STOP = "STOP"


class Repeat:
    """A later use of a node. A graph tells nodes apart by identity, so each use needs its own."""

    def __init__(self, node: Any) -> None:
        self.node = node


def unwrapped(node: Any) -> Any:
    """What runs at a node."""
    return node.node if isinstance(node, Repeat) else node


def name_of(node: Any) -> str:
    """What messages call a node."""
    node = unwrapped(node)
    if isinstance(node, GraphEnum):
        return node.name
    return str(getattr(node, "label", None) or getattr(node, "__name__", type(node).__name__))


class Parcel(NamedTuple):
    """A value on an edge. With no key it is all results at once; with no slot it goes last."""

    key: Key | None
    slot: Key | None
    value: Any


class Edge(NamedTuple):
    """``in_*`` selects among the source's results, and ``out_*`` names the sink's slot.

    An edge of a backward graph that ``reverses`` a forward one follows whatever that carried.
    """

    source: Any
    sink: Any
    in_arg: int | bool | None = None
    in_kwarg: str | bool | None = None
    out_arg: int | bool | None = None
    out_kwarg: str | bool | None = None
    reverses: "Edge | None" = None

    @property
    def label(self) -> str:
        """What messages call it."""
        return f"the edge from {name_of(self.source)} to {name_of(self.sink)}"

    def carries_all(self) -> bool:  # With torch 2.6, torch.compile reads no property of a tuple.
        """Whether every result goes on as it is."""
        return self.in_arg is self.in_kwarg is self.out_arg is self.out_kwarg is None

    def checked(self) -> "Edge":
        """The edge, if it makes sense."""
        for node in (self.source, self.sink):
            is_node = isinstance(node, GraphEnum | BackwardModule | Repeat) or callable(node)
            if not is_node or isinstance(node, type):
                wanted = "a module, a function, INPUT, OUTPUT or STOP"
                raise checks.refuse("a node of a graph", wanted, node)
        for side, number, name in (
            ("in", self.in_arg, self.in_kwarg),
            ("out", self.out_arg, self.out_kwarg),
        ):
            if number is not None and name is not None:
                raise CompositionError(f"{self.label} has {side}_arg and {side}_kwarg; give one")
            if number is not None and number is not True:
                checks.whole(f"{side}_arg of {self.label}", number, 0)
            if name is not None and name is not True and not isinstance(name, str):
                raise checks.refuse(f"{side}_kwarg of {self.label}", "a name or True", name)
        if self.in_arg is not None and self.out_kwarg is True:
            raise CompositionError(
                f"{self.label} takes results that have no name; give out_kwarg one"
            )
        return self

    def parcels(self, results: ArgsKwargs) -> list[Parcel]:
        """What the edge carries, of the source's results."""
        chosen = self._chosen(results)
        slot = self.out_kwarg if self.out_arg is None else self.out_arg
        if slot is None or slot is True:
            keeps_names = self.out_arg is None
            return [
                Parcel(key, key if keeps_names and isinstance(key, str) else None, value)
                for key, value in chosen.items()
            ]
        if self.in_arg is True or self.in_kwarg is True:
            return [Parcel(None, slot, results.args if self.in_arg else results.kwargs)]
        return [Parcel(key, slot, value) for key, value in chosen.items()]

    def _chosen(self, results: ArgsKwargs) -> dict[Any, Any]:
        if self.carries_all():
            return results.by_key()
        key = self.in_kwarg if self.in_arg is None else self.in_arg
        if key is None and self.out_arg is not True and self.out_kwarg is not True:
            key = 0
        if key is None or key is True:
            is_named = self.in_kwarg is True or (key is None and self.out_kwarg is True)
            return dict(results.kwargs) if is_named else dict(enumerate(results.args))
        available = results.by_key()
        if key not in available:
            raise CompositionError(f"{self.label} wants result {key!r}, but has {list(available)}")
        return {key: available[key]}


def arranged(sink: Any, parcels: Iterable[Parcel]) -> tuple[ArgsKwargs, list[Key]]:
    """A node's arguments, with the numbered slots first, and where each parcel went."""
    parcels = list(parcels)
    slots = [parcel.slot for parcel in parcels if parcel.slot is not None]
    if len(set(slots)) < len(slots):
        raise CompositionError(
            f"several edges lead to one slot of {name_of(sink)}; give each a slot of its own"
        )
    numbers = sorted([slot for slot in slots if isinstance(slot, int)])
    values = ArgsKwargs([None] * len(numbers))
    keys: list[Key] = []
    for parcel in parcels:
        if isinstance(parcel.slot, str):
            keys.append(parcel.slot)
            values.kwargs[parcel.slot] = parcel.value
        elif parcel.slot is None:
            keys.append(len(values.args))
            values.args.append(parcel.value)
        else:
            keys.append(numbers.index(parcel.slot))
            values.args[numbers.index(parcel.slot)] = parcel.value
    return values, keys
