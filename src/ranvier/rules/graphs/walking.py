"""Walk a checked graph node by node. Running and lifting differ only in what their values are."""

from abc import ABC, abstractmethod
from typing import Any

from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.checking import Checked
from ranvier.rules.graphs.graph import Block, Data, Node, Value, copied
from ranvier.rules.graphs.guards import left_of
from ranvier.rules.graphs.kinds import Overload
from ranvier.rules.graphs.types import NONE, fits

STEPS = "nodes and loop trips (Limits.steps)"


class Walk(ABC):
    """One call of a graph, which changes ``state`` as it goes."""

    def __init__(self, checked: Checked, state: Data, steps: float) -> None:
        self.checked, self.state, self.steps = checked, state, steps
        self.values: dict[Value, Any] = {}

    @abstractmethod
    def compute(self, node: Node, overload: Overload, arguments: list[Any]) -> Any:
        """What a node with a signature gives. Defaults are among the arguments."""

    def failure(self, node: Node, error: Exception) -> GraphIRBuildError:
        """The error for whatever stopped a node."""
        missing = "there is no key " if isinstance(error, KeyError) else ""
        return GraphIRBuildError(f"{node}: {missing}{error}")

    def block(self, block: Block, arguments: list[Any]) -> list[Any]:
        """The outputs of a block."""
        values = self.values
        values.update(zip(block.inputs, arguments, strict=True))
        for node in block.nodes:
            try:
                self.spend_step()
                results = self.node(node, [values[value] for value in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
            except GraphIRBuildError:
                raise
            except Exception as error:
                raise self.failure(node, error) from None
        return [values[value] for value in block.outputs]

    def spend_step(self) -> None:
        """Count a node or a loop trip."""
        self.steps = left_of(self.steps, 1, STEPS)

    def node(self, node: Node, arguments: list[Any]) -> list[Any]:
        """The outputs of a node."""
        if (overload := self.checked.overloads.get(node)) is not None:
            defaults = [left.default for left in overload.arguments[len(arguments) :]]
            return [self.compute(node, overload, arguments + defaults)][: len(node.outputs)]
        match node.kind.removeprefix("prim::"):
            case "Constant" | "Uninitialized":
                return [copied(self.checked.constants.get(node.outputs[0]))]
            case "GetAttr":
                return [self.state[node.attributes["name"]]]
            case "SetAttr":
                self.state[node.attributes["name"]] = arguments[1]
                return []
            case "If":
                return self.block(node.blocks[0 if arguments[0] else 1], [])
            case "Loop":
                return self.loop(node.blocks[0], *arguments)
            case "RaiseException":
                raise ValueError(f"the graph raised an error: {arguments[0]}")
            case "ListConstruct":
                return [arguments]
            case "TupleConstruct":
                return [tuple(arguments)]
            case "DictConstruct":
                return [dict(zip(arguments[::2], arguments[1::2], strict=True))]
            case "ListUnpack" | "TupleUnpack":
                if len(arguments[0]) != len(node.outputs):
                    raise ValueError(f"it needs {len(node.outputs)} items, not {len(arguments[0])}")
                return list(arguments[0])
            case "TupleIndex":
                return [arguments[0][arguments[1]]]
        if arguments[0] is None and not fits(NONE, node.outputs[0].type):
            raise ValueError("its input is None")
        return arguments

    def loop(self, body: Block, trips: Any, goes_on: Any, *carried: Any) -> list[Any]:
        """The values that a loop carries, after its last trip."""
        trip, values = 0, list(carried)
        while trip < trips and self.goes_on(goes_on):
            self.spend_step()
            goes_on, *values = self.block(body, [self.trip_number(trip, trips), *values])
            trip += 1
        return values

    def goes_on(self, condition: Any) -> bool:
        """Whether a loop makes another trip."""
        return bool(condition)

    def trip_number(self, trip: int, trips: Any) -> Any:
        """What a loop's body sees as the number of a trip."""
        return trip
