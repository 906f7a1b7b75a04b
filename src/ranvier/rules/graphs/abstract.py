"""One call of a graph on parameters that have no shape and no values."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs import axes, symbolic
from ranvier.rules.graphs.checking import Checked
from ranvier.rules.graphs.curvature import RandomSigns
from ranvier.rules.graphs.graph import Block, Data, Node, copied
from ranvier.rules.graphs.guards import left_of
from ranvier.rules.graphs.interpreter import writes_in_place
from ranvier.rules.graphs.kinds import Overload, Work
from ranvier.rules.graphs.symbolic import (
    Cell,
    Opaque,
    Position,
    Rank,
    ShapeOf,
    Traced,
    UnliftableError,
    combine,
    extent_of,
    is_number,
    same,
)
from ranvier.rules.graphs.types import TENSOR
from ranvier.rules.graphs.walking import STEPS, Walk

Path = tuple[Any, ...]

MOST_LEAVES = 512
_LONGEST_TEXT = 4096
# Marks a parameter's name. It is a lone surrogate, so no text in a graph has it.
_MARK = "\ud800"
_STORES = ("prim::SetAttr", "aten::_set_item", "aten::append")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def name_of(parameter: int) -> str:
    """What stands for a parameter's name."""
    return f"{_MARK}{parameter}"


def as_cells(data: Any, origin: Node) -> Any:
    """Data with a cell for each tensor."""
    reason = "gives a tensor of several elements, while a rule's constants are single numbers"
    return copied(data, lambda x: Cell(x.item() if x.numel() == 1 else Opaque(origin, reason)))


def leaves(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What nested containers hold, by the keys that lead to it."""
    if isinstance(data, dict | list | tuple):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(item, (*path, key))
    else:
        yield path, data


def values_in(state: Data) -> dict[Path, Any]:
    """The state as single values, with those of tensors in place of their cells."""
    found = {}
    for path, leaf in leaves(state):
        found[path] = _opened(leaf)
        if len(found) > MOST_LEAVES:
            raise GraphIRBuildError(f"its state is over the limit of {MOST_LEAVES} values")
    return found


def _opened(value: Any) -> Any:
    return value.value if isinstance(value, Cell) else value


def _is_known(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_known, value))
    return not isinstance(value, Traced | Opaque | Cell | ShapeOf | Position | Rank)


class AbstractCall(Walk):
    """Runs both sides of a branch that depends on the data, and joins what they did.

    ``rank`` is the number of axes that each parameter is taken to have, if the graph asks.
    """

    def __init__(
        self, checked: Checked, state: Data, steps: float, grads: list[Traced], rank: int | None
    ) -> None:
        super().__init__(checked, state, steps)
        self.grads, self.rank, self._signs = grads, rank, RandomSigns()
        self.first_values = values_in(state)
        """The first value that each part of the state had."""
        self._heap: dict[int, Any] = {}
        self._remember(state)

    def run(self, loss: Traced, prev_loss: Traced, params: list[Traced]) -> list[Any]:
        """The new value of each parameter."""
        self.loss, self.params = loss, params
        named = [(name_of(at), Cell(param)) for at, param in enumerate(params)]
        arguments = [None, Cell(loss), Cell(prev_loss), named]
        self._remember(arguments)
        (moved,) = self.block(self.checked.root, arguments)
        if isinstance(moved, Opaque):
            raise GraphIRBuildError(str(moved))
        if any(_MARK not in key for key in moved):
            raise GraphIRBuildError("its result has keys other than the parameters' own names")
        return [_opened(moved.get(name_of(at), param)) for at, param in enumerate(params)]

    def failure(self, node: Node, error: Exception) -> GraphIRBuildError:
        """The error for whatever stopped a node."""
        if isinstance(error, UnliftableError):
            return GraphIRBuildError(f"{node} {error}")
        return super().failure(node, error)

    def _remember(self, value: Any) -> None:
        if isinstance(value, Cell | dict | list | tuple) and id(value) not in self._heap:
            self._heap[id(value)] = value
            if not isinstance(value, Cell):
                for item in value.values() if isinstance(value, dict) else value:
                    self._remember(item)

    def node(self, node: Node, arguments: list[Any]) -> list[Any]:
        """The outputs of a node."""
        if node.kind in ("prim::If", "prim::Loop", "prim::ListUnpack", "prim::TupleUnpack"):
            _require_clear(arguments[: 2 if node.kind == "prim::Loop" else 1])
        if node.kind == "prim::If" and isinstance(arguments[0], Traced):
            results = self._both(node, arguments[0])
        elif node.kind in ("prim::Constant", "prim::Uninitialized"):
            results = as_cells(super().node(node, arguments), node)
        else:
            if node.kind == "prim::DictConstruct":
                _require_keys(arguments[::2])
            results = super().node(node, arguments)
        for result in results:
            self._remember(result)
        if node.kind in _STORES:
            self.first_values = values_in(self.state) | self.first_values
            self.steps = left_of(self.steps, len(self.first_values) / 20, STEPS)
        return results

    def loop(self, body: Block, trips: Any, goes_on: Any, *carried: Any) -> list[Any]:
        """The values that a loop carries, once it is unrolled."""
        if isinstance(trips, Traced):
            raise UnliftableError("makes a number of trips that changes from step to step")
        return super().loop(body, trips, goes_on, *carried)

    def goes_on(self, condition: Any) -> bool:
        """Whether a loop makes another trip."""
        _require_clear([condition])
        if isinstance(condition, Traced):
            raise UnliftableError("makes a number of trips that depends on the data")
        return bool(condition)

    def trip_number(self, trip: int, trips: Any) -> Any:
        """What a loop's body sees as the number of a trip."""
        return Position(trip) if isinstance(trips, Position) else trip

    def _both(self, node: Node, condition: Traced) -> list[Any]:
        held = [item for item in self._heap.values() if not isinstance(item, tuple)]
        self.steps = left_of(self.steps, len(held) / 20, STEPS)
        before, sides = list(map(_contents, held)), []
        for block in node.blocks:
            sides.append((self.block(block, []), list(map(_contents, held))))
            for container, contents in zip(held, before, strict=True):
                _restore(container, contents)

        def joined(then: Any, otherwise: Any) -> Any:
            if same(then, otherwise) and not isinstance(then, list | dict):
                return then
            if isinstance(then, Cell) and isinstance(otherwise, Cell):
                then.is_shared = otherwise.is_shared = True
                cell = Cell(joined(then.value, otherwise.value), is_shared=True)
                self._remember(cell)
                return cell
            if isinstance(then, tuple) and isinstance(otherwise, tuple):
                return tuple(map(joined, then, otherwise))
            if is_number(then) and is_number(otherwise):
                return _guarded(node, _chosen, condition, then, otherwise)
            if then is not otherwise:
                raise UnliftableError("chooses by the data between things that are not numbers")
            return then

        (results, ends), (other_results, other_ends) = sides
        for container, then, otherwise in zip(held, ends, other_ends, strict=True):
            if then.keys() != otherwise.keys():
                raise UnliftableError("lets the data decide which entries a list or dict has")
            _restore(container, {key: joined(then[key], otherwise[key]) for key in then})
        return list(map(joined, results, other_results))

    def compute(self, node: Node, overload: Overload, arguments: list[Any]) -> Any:
        """What a node with a signature gives."""
        name = node.kind.partition("::")[2]
        named = {a.name: value for a, value in zip(overload.arguments, arguments, strict=True)}
        if name in ("__is__", "__isnot__"):
            return overload.run(*arguments)
        if name == "grad":
            return self._gradients(named)
        if name == "__getitem__" and isinstance(arguments[0], ShapeOf):
            return _guarded(
                node, self._evaluate, "size", {"x": arguments[0].like, "dim": named["key"]}
            )
        if "items" in named or (overload.work is Work.LENGTHS and name != "tensor"):
            return _guarded(node, _on_containers, name, overload, arguments)
        if name in ("detach", "data"):
            return arguments[0]
        if name in ("device", "layout", "requires_grad"):
            return {"device": torch.device("cpu"), "layout": 0, "requires_grad": True}[name]
        if all(map(_is_known, arguments)) and overload.result != TENSOR:
            return overload.run(*arguments)
        if name in (*_COMPARISONS, "min", "max") and _are_positions(arguments):
            return overload.run(*arguments)
        if name in _COMPARISONS and (numbers := axes.compared(arguments)):
            return overload.run(*numbers)
        is_in_place = writes_in_place(node)
        opened = {key: _opened(value) for key, value in named.items()}
        value = _guarded(node, self._evaluate, name[:-1] if is_in_place else name, opened)
        if is_in_place:
            if arguments[0].is_shared:
                raise UnliftableError("changes in place a tensor that may share another's memory")
            arguments[0].value = value
            return arguments[0]
        if name in (*symbolic.VIEWS, "to", "type_as"):
            arguments[0].is_shared = True
            return Cell(value, is_shared=True)
        return Cell(value) if overload.result == TENSOR else value

    def _evaluate(self, name: str, named: Data) -> Any:
        if name == "randint":
            return self._signs.bits(named)
        if self.rank is not None and (found := axes.evaluate(name, named, self.rank)) is not None:
            return found
        return self._signs.simplified(name, named, symbolic.evaluate(name, named))

    def _gradients(self, named: Data) -> list[Cell]:
        _require_clear([named["outputs"], named["inputs"]])
        outputs, weights = [cell.value for cell in named["outputs"]], named["grad_outputs"] or []
        found = []
        for cell in named["inputs"]:
            if not any(same(cell.value, param) for param in self.params):
                raise UnliftableError("differentiates by something other than a parameter")
            slope: Traced | None = self.grads[cell.value.owner]
            if len(outputs) != 1 or any(weights):
                slope = None
            elif not same(outputs[0], self.loss):
                slope = self._signs.hessian_product(outputs[0], self.grads[cell.value.owner])
            if slope is None:
                raise UnliftableError(
                    "differentiates something other than the loss itself, or the sum of a "
                    "parameter's gradient times its random signs"
                )
            found.append(Cell(slope))
        return found


def _guarded(node: Node, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except UnliftableError as error:
        if node.kind in _STORES:
            raise
        return Opaque(node, str(error))


def _chosen(condition: Traced, then: Any, otherwise: Any) -> Any:
    is_clear = not isinstance(then, Opaque) and not isinstance(otherwise, Opaque)
    if is_clear and extent_of(then) != extent_of(otherwise):
        raise UnliftableError("chooses by the data between tensors of different shapes")
    return symbolic.choose(condition, then, otherwise)


def _require_clear(values: list[Any]) -> None:
    for value in values:
        if isinstance(value, Opaque):
            raise GraphIRBuildError(str(value))
        if isinstance(value, ShapeOf | Rank):
            raise UnliftableError("takes a shape apart, while a rule holds for any shape")


def _require_keys(keys: list[Any]) -> None:
    _require_clear(keys)
    if any(isinstance(key, Traced) for key in keys):
        raise UnliftableError("has a key that changes from step to step")


def _are_positions(values: list[Any]) -> bool:
    """Positions may be compared with each other and with 0, as lifting tries enough of them."""
    return all(isinstance(value, Position) or same(value, 0) for value in values)


def _on_containers(name: str, overload: Overload, arguments: list[Any]) -> Any:
    """What an operator on a list, a dict or text gives."""
    items, *rest = arguments
    shapes = [value for value in arguments if isinstance(value, ShapeOf)]
    if name in ("eq", "ne") and len(shapes) == 2 and shapes[0].like.owner == shapes[1].like.owner:
        return name == "eq"
    if isinstance(items, Opaque) and name not in ("append", "_set_item"):
        return items
    _require_clear([items])
    if name == "len":
        return Position(len(items))
    if name in ("min", "max"):
        # TorchScript gives `enumerate` the largest length that there is.
        if _are_positions([item for item in items if not same(item, 2**63 - 1)]):
            return Position(overload.run(items))
        return functools.reduce(functools.partial(combine, symbolic.ELEMENTWISE[name]), items)
    # What is stored may be anything, but keys and what is compared or formatted must be known.
    _require_keys(rest[: {"append": 0, "_set_item": 1, "get": 1}.get(name)])
    is_comparison = name in ("eq", "ne", "__contains__") and not isinstance(items, dict)
    if is_comparison or (isinstance(items, dict) and name != "_set_item"):
        _require_nameless([items, *rest] if isinstance(items, str) else [*_keys(items), *rest[:1]])
    if is_comparison and not _is_known(arguments):
        raise UnliftableError("compares lists that are not constant")
    result = overload.run(*arguments)
    if isinstance(result, str) and len(result) > _LONGEST_TEXT:
        raise ValueError(f"its text is over the limit of {_LONGEST_TEXT} characters")
    return result


def _keys(items: object) -> list[Any]:
    return list(items) if isinstance(items, dict | list) else []


def _require_nameless(texts: list[Any]) -> None:
    """A parameter's name may be compared with other names, but not with constant text."""
    if len({_MARK in text for text in texts if isinstance(text, str)}) > 1:
        raise UnliftableError("treats parameters by their names, which a rule does not see")


def _contents(container: Any) -> dict[Any, Any]:
    if isinstance(container, Cell):
        return {0: container.value}
    return dict(container if isinstance(container, dict) else enumerate(container))


def _restore(container: Any, contents: dict[Any, Any]) -> None:
    if isinstance(container, Cell):
        container.value = contents[0]
    elif isinstance(container, dict):
        container.clear()
        container.update(contents)
    else:
        container[:] = contents.values()
