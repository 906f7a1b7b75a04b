"""Models whose layers follow one another."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Self

from torch import nn

from ranvier import checks
from ranvier.analog.edges import Edge, GraphEnum, Repeat
from ranvier.analog.model import Device, Model


class Sequential(Model):
    """Wires the forward graph, and compiles itself when called. A layer may be listed twice.

    Gradients retrace the chain, unless the backward graph is given edges. If no sequence was
    added, the chain is the modules that were assigned as attributes.
    """

    def __init__(
        self,
        *modules: nn.Module | Mapping[str, nn.Module],
        tensorboard_log_dir: None = None,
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

    @property
    def keeps_inputs(self) -> bool:
        """Whether every layer is known not to work in place."""
        return all(getattr(layer, "keeps_inputs", False) for layer in self._layers())

    @property
    def mixes_samples(self) -> bool:
        """Whether the result for one sample depends on the others of its batch."""
        return any(getattr(layer, "mixes_samples", False) for layer in self._layers())

    def add_sequence(self, *modules: nn.Module | Mapping[str, nn.Module]) -> Self:
        """Add layers at the end: modules, or dicts of them by name."""
        named: list[tuple[str, nn.Module]] = []
        for item in modules:
            number = str(len(self._names) + len(named))
            named += item.items() if isinstance(item, Mapping) else [(number, item)]
        for position, (name, module) in enumerate(named):
            if not isinstance(module, nn.Module):
                raise checks.refuse(f"layer {name!r} of {self.label}", "a torch module", module)
            is_taken = hasattr(self, name) or name in dict(named[:position])
            if is_taken or not name or "." in name:
                raise checks.refuse(
                    f"the name of a layer of {self.label}", "new, with no dot", name
                )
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
        """Add one layer at the end."""
        return self.add_sequence(module)

    def compile(self, device: Device = None, layer_data: bool = True) -> Self:  # type: ignore[override]
        """Wire the chain anew, and check the graphs."""
        self._wire()
        return super().compile(device, layer_data)

    def _layers(self) -> list[nn.Module]:
        if self._names:
            return [getattr(self, name) for name in self._names]
        return [
            child for name, child in self.named_registered_children() if name not in self.adopted
        ]

    def _prepare(self) -> None:
        # Modules are equal only to themselves, so this also finds a layer that was replaced.
        if not self.graphs.is_compiled or self._layers() != self._wired:
            self.compile()

    def _wire(self) -> None:
        layers = self._wired = self._layers()
        uses = [Repeat(x) if x in layers[:at] else x for at, x in enumerate(layers)]
        path = [GraphEnum.INPUT, *uses, GraphEnum.OUTPUT]
        self.forward_graph.generated = [Edge(*pair) for pair in itertools.pairwise(path)]
        if self.backward_graph.generated:
            self.backward_graph.from_forward(self.forward_graph)


class FullSequential(Sequential):
    """Also wires the backward graph, as the reverse of the chain."""

    def _wire(self) -> None:
        super()._wire()
        self.backward_graph.from_forward(self.forward_graph)
