"""Models whose layers follow one another."""

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, Self

from torch import nn

from ranvier import checks
from ranvier.analog.edges import Edge, GraphEnum, Repeat, name_of
from ranvier.analog.model import Device, Model
from ranvier.errors import CompositionError, NotFoundError
from ranvier.storage.atomic import PathLike

Entry = tuple[str | None, nn.Module]
"""A layer, and its name unless it goes by its position."""


def _unless_inherited(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Let another base keep its meaning of an operator: a particle's ``+`` adds weights."""

    @functools.wraps(operator)
    def deferring(model: "Sequential", other: object) -> Any:
        inherited = getattr(super(Sequential, model), operator.__name__, None)
        return operator(model, other) if inherited is None else inherited(other)

    return deferring


class Sequential(Model):
    """A ``Model`` whose layers run one after another. It compiles itself when it is called.

    Gradients retrace the chain, unless the backward graph is given edges. It can be edited as a
    list: layers that have names keep them, and the others are numbered anew.

    Args:
        *modules: Layers, or dicts of them by name. A layer may be listed twice. With none, the
            chain is the modules that are assigned as attributes.
        tensorboard_log_dir: A folder for a TensorBoard log, or None for no log.
        device: Where ``compile`` moves the model. None leaves it where it is.
    """

    def __init__(
        self,
        *modules: nn.Module | Mapping[str, nn.Module],
        tensorboard_log_dir: PathLike | None = None,
        device: Device = None,
    ) -> None:
        super().__init__(tensorboard_log_dir, device)
        self._names: list[str] = []
        self._wired: list[nn.Module] | None = None
        self.add_sequence(*modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter(self._layers())

    def __len__(self) -> int:
        return len(self._layers())

    def __getitem__(self, position: Any) -> Any:
        return self._layers()[position]

    def __setitem__(self, position: int, module: nn.Module) -> None:
        entries = self._entries()
        at = self._index(position)
        entries[at] = entries[at][0], module
        self._relist(entries)

    def __delitem__(self, position: int | slice) -> None:
        entries = self._entries()
        del entries[position if isinstance(position, slice) else self._index(position)]
        self._relist(entries)

    @_unless_inherited
    def __add__(self, modules: Iterable[nn.Module]) -> "Sequential":
        return Sequential(*self, *self._listed(modules))

    @_unless_inherited
    def __iadd__(self, modules: Iterable[nn.Module]) -> Self:
        return self.extend(modules)

    @_unless_inherited
    def __mul__(self, times: int) -> "Sequential":
        return Sequential(*self._repeated(times))

    @_unless_inherited
    def __rmul__(self, times: int) -> "Sequential":
        return Sequential(*self._repeated(times))

    @_unless_inherited
    def __imul__(self, times: int) -> Self:
        return self.extend(self._repeated(times)[len(self) :])

    @property
    def keeps_inputs(self) -> bool:
        """Whether every layer is known not to work in place."""
        return all(getattr(layer, "keeps_inputs", False) for layer in self._layers())

    @property
    def mixes_samples(self) -> bool:
        """Whether the result for one sample depends on the others of its batch."""
        return any(getattr(layer, "mixes_samples", False) for layer in self._layers())

    def add_sequence(self, *modules: nn.Module | Mapping[str, nn.Module]) -> Self:
        """Add ``modules`` at the end: layers, or dicts of them by name."""
        named: list[tuple[str, nn.Module]] = []
        for item in modules:
            number = str(len(self._names) + len(named))
            named += item.items() if isinstance(item, Mapping) else [(number, item)]
        self._check(named, leaving=())
        for name, module in named:
            self.add_module(name, module)
            self._names.append(name)
        if not (self.backward_graph.added or self.forward_graph.added) and self._device is None:
            # Ready at once, since torch.compile could not trace the wiring.
            self._wire()
            self._name_layers()
            self.graphs.compile()
        if self.use_autograd_graph:
            self.use_autograd_graph = True
        return self

    def append(self, module: nn.Module) -> Self:
        """Add the layer ``module`` at the end."""
        return self.add_sequence(module)

    def extend(self, modules: Iterable[nn.Module]) -> Self:
        """Add each of the layers ``modules`` at the end."""
        return self._relist([*self._entries(), *((None, m) for m in self._listed(modules))])

    def insert(self, index: int, module: nn.Module) -> Self:
        """Add ``module`` before the layer at ``index``, or with ``len(self)`` at the end."""
        entries = self._entries()
        entries.insert(index if index == len(self) else self._index(index), (None, module))
        return self._relist(entries)

    def pop(self, key: int | slice = -1) -> Any:
        """Remove the layers at ``key``, a position or a slice, and return what was removed."""
        removed = self[key if isinstance(key, slice) else self._index(key)]
        del self[key]
        return removed

    def compile(self, device: Device = None, layer_data: bool = True) -> Self:  # type: ignore[override]
        """Join the layers in the forward graph anew, and then do as ``Model.compile`` does."""
        self._wire()
        return super().compile(device, layer_data)

    def _layer_names(self) -> list[str]:
        assigned = (name for name, _ in self.named_registered_children())
        return self._names or [name for name in assigned if name not in self.adopted]

    def _layers(self) -> list[nn.Module]:
        return [getattr(self, name) for name in self._layer_names()]

    def _entries(self) -> list[Entry]:
        return [(None if n.isdigit() else n, getattr(self, n)) for n in self._layer_names()]

    def _index(self, position: int) -> int:
        what = f"a position in {self.label}"
        if not -len(self) <= checks.whole(what, position, -(2**63)) < len(self):
            raise NotFoundError(f"{self.label} has {len(self)} layers, and so none at {position}")
        return position

    def _listed(self, modules: Iterable[nn.Module]) -> list[nn.Module]:
        if not isinstance(modules, Iterable):
            raise checks.refuse(f"what follows {self.label}", "a Sequential or a list", modules)
        return list(modules)

    def _repeated(self, times: int) -> list[nn.Module]:
        return self._layers() * checks.whole(f"the number of repeats of {self.label}", times)

    def _check(self, named: list[tuple[str, nn.Module]], leaving: Container[str]) -> None:
        for position, (name, module) in enumerate(named):
            if not isinstance(module, nn.Module):
                raise checks.refuse(f"layer {name!r} of {self.label}", "a torch module", module)
            is_held = hasattr(self, name) and name not in leaving
            if is_held or name in dict(named[:position]) or not name or "." in name:
                raise checks.refuse(
                    f"the name of a layer of {self.label}", "new, with no dot", name
                )

    def _relist(self, entries: list[Entry]) -> Self:
        """Make these the layers, or refuse them and change nothing."""
        named = [(name or str(at), module) for at, (name, module) in enumerate(entries)]
        leaving = self._layer_names()
        self._check(named, leaving)
        removed = set(self._layers()) - {module for _, module in named}
        for edge in (*self.forward_graph.added, *self.backward_graph.added):
            for layer in removed.intersection(edge[:2]):
                raise CompositionError(
                    f"{name_of(layer)} cannot leave {self.label}, since {edge.label} was added "
                    "by hand; make a new Sequential of the layers that stay"
                )
        for name in leaving:
            delattr(self, name)
        self._names = []
        return self.add_sequence(dict(named))

    def _prepare(self) -> None:
        # Modules are equal only to themselves, so this also finds a layer that was replaced.
        if not self.graphs.is_compiled or self._layers() != self._wired:
            self.compile(layer_data=self._log is None or self._log.layer_data)

    def _wire(self) -> None:
        layers = self._wired = self._layers()
        uses = [Repeat(x) if x in layers[:at] else x for at, x in enumerate(layers)]
        path = [GraphEnum.INPUT, *uses, GraphEnum.OUTPUT]
        self.forward_graph.generated = [Edge(*pair) for pair in itertools.pairwise(path)]
        if self.backward_graph.generated:
            self.backward_graph.from_forward(self.forward_graph)


class FullSequential(Sequential):
    """A ``Sequential`` that also fills its backward graph, with the reverse of the chain."""

    def _wire(self) -> None:
        super()._wire()
        self.backward_graph.from_forward(self.forward_graph)
