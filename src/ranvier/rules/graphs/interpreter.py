"""Run a graph on torch tensors, within its limits and without TorchScript."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs import guards
from ranvier.rules.graphs.checking import Checked, check
from ranvier.rules.graphs.graph import Data, Graph, Node, blaming, copied
from ranvier.rules.graphs.kinds import CODES, Overload, Work
from ranvier.rules.graphs.limits import Limits
from ranvier.rules.graphs.types import FLOAT, INT, conformed
from ranvier.rules.graphs.walking import Walk

Named = list[tuple[str, Tensor]]

ELEMENTS = "elements that are read or allocated (Limits.elements)"
GRADIENTS = "calls of aten::grad (Limits.gradients)"
GRADIENT_GRAPHS = "calls of aten::grad with create_graph (Limits.gradient_graphs)"

_INVALID_SHAPE = "INVALID_GRAPH_SHAPE"
_ABOUT_SHAPES = re.compile(r"shape|size|dimension|broadcast|elements cannot|one value|scalar", re.I)


def writes_in_place(node: Node) -> bool:
    """Whether a node changes the tensor that is its first input."""
    return node.kind.endswith("_") and not node.kind.endswith("__")


class _Call(Walk):
    def __init__(self, checked: Checked, state: Data, limits: Limits, named: Named) -> None:
        super().__init__(checked, state, limits.steps + limits.steps_per_parameter * len(named))
        self.elements = limits.elements + limits.elements_per_weight * guards.in_parameters(named)
        self.gradients: float = limits.gradients + limits.gradients_per_parameter * len(named)
        self.gradient_graphs: float = limits.gradient_graphs
        self.overwritten: list[tuple[Tensor, Tensor]] = []

    def compute(self, node: Node, overload: Overload, arguments: list[Any]) -> Any:
        if overload.work is not Work.NONE:
            named = {a.name: value for a, value in zip(overload.arguments, arguments, strict=True)}
            for name in named.keys() & CODES:
                guards.check_code(name, named[name])
            self.elements = guards.left_of(self.elements, self._work(overload, named), ELEMENTS)
        if writes_in_place(node):
            self.overwritten.append((arguments[0].data, arguments[0].detach().clone()))
        result = overload.run(*arguments)
        of = node.outputs[0].type if node.outputs else None
        if of == INT and not -(2**63) <= result < 2**63:
            raise OverflowError("the result does not fit in 64 bits")
        return float(result) if of == FLOAT else result

    def _work(self, overload: Overload, named: Data) -> float:
        tensors = [value for value in named.values() if isinstance(value, Tensor)]
        lengths = sum(len(v) for v in named.values() if isinstance(v, list | dict | str))
        match overload.work:
            case Work.BROADCAST:
                return guards.in_broadcast(tensors)
            case Work.TENSORS:
                return lengths + guards.in_all(named.get("tensors", tensors))
            case Work.SIZE:
                return guards.in_shape(named["size"])
            case Work.SELECTION:
                return guards.in_selection(named["x"], named["indices"])
            case Work.DIVISION:
                guards.check_division(named["x"], named["y"])
            case Work.GRADIENT:
                self.gradients = guards.left_of(self.gradients, 1, GRADIENTS)
                graphs = named["create_graph"]
                self.gradient_graphs = guards.left_of(self.gradient_graphs, graphs, GRADIENT_GRAPHS)
                return guards.in_all(named["inputs"])
        return lengths

    def failure(self, node: Node, error: Exception) -> GraphIRBuildError:
        reason = str(error)
        is_from_torch = isinstance(error, RuntimeError | IndexError)
        if is_from_torch and _ABOUT_SHAPES.search(reason):
            reason = f"{_INVALID_SHAPE}: {reason}"
        if reason.startswith(_INVALID_SHAPE):
            rest = reason.removeprefix(_INVALID_SHAPE)
            return GraphIRBuildError(f"{_INVALID_SHAPE} at {node}{rest}")
        return super().failure(node, error)


class GraphModule(torch.nn.Module):
    """An optimizer that runs its graph as data. A call that fails changes nothing.

    Its state is in ``module_state``, and can be read and set as attributes too.
    """

    def __init__(self, graph: Graph, limits: Limits) -> None:
        super().__init__()
        self._checked, self.limits = check(graph), limits
        self.module_state: Data = copied(graph.state) | self._checked.state

    def forward(
        self, loss: Tensor, prev_loss: Tensor, named_parameters: Iterable[tuple[str, Tensor]]
    ) -> dict[str, Tensor]:
        """The new value of each parameter, by name. ``loss`` must be attached to them."""
        named = _as_named(named_parameters)
        for name, value in (("loss", loss), ("prev_loss", prev_loss)):
            if not isinstance(value, Tensor):
                raise checks.refuse(name, "a tensor", value)
        state = copied(self.module_state, Tensor.detach)
        call = _Call(self._checked, state, self.limits, named)
        try:
            arguments = [None, loss, prev_loss, list(named)]
            moved: dict[str, Tensor] = call.block(self._checked.root, arguments)[0]
            try:
                guards.check_result(moved, named)
            except ValueError as error:
                raise GraphIRBuildError(str(error)) from None
        except BaseException:
            for tensor, before in reversed(call.overwritten):
                tensor.copy_(before)
            raise
        # State that stayed attached would keep the autograd graph of every step alive.
        self.module_state.update(copied(state, Tensor.detach))
        return moved

    def to_graph(self) -> Graph:
        """The graph, starting from the present state."""
        graph = self._checked.graph
        return Graph(graph.root, copied(self.module_state), graph.module_type)

    def get_extra_state(self) -> Any:
        """The state, which ``state_dict`` includes."""
        return copied(self.module_state)

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        """Take the state that ``load_state_dict`` found."""
        if state.keys() != self.module_state.keys():
            raise checks.refuse("the state's names", str(list(self.module_state)), list(state))
        self.module_state.update({name: self._fitted(name, state[name]) for name in state})

    def _fitted(self, name: str, value: object) -> Any:
        of = self._checked.state_types.get(name)
        with blaming(f"module_state[{name!r}]"):
            return copied(value) if of is None else conformed(value, of)

    def _is_state(self, name: str) -> bool:
        attributes = vars(self)
        is_own = name in attributes or hasattr(type(self), name)
        return name in attributes.get("module_state", ()) and not is_own

    def __getattr__(self, name: str) -> Any:
        return self.module_state[name] if self._is_state(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_state(name):
            self.module_state[name] = self._fitted(name, value)
        else:
            super().__setattr__(name, value)

    def __getstate__(self) -> Data:
        return vars(self) | {"_checked": self._checked.graph}

    def __setstate__(self, state: Data) -> None:
        super().__setstate__(state | {"_checked": check(state["_checked"])})  # type: ignore[no-untyped-call]


def _as_named(pairs: Any) -> Named:
    named = list(pairs) if isinstance(pairs, Iterable) else [pairs]
    for pair in named:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], str) and isinstance(pair[1], Tensor)):
            raise checks.refuse("each of named_parameters", "a name and a tensor", pair)
    return [(name, tensor) for name, tensor in named]
