"""What users read off a composition after it has run."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier.compatibility import OLD_ATTRIBUTES
from ranvier.component import Rows, State
from ranvier.component.rows import by_port
from ranvier.drawing import curves
from ranvier.errors import CompositionError
from ranvier.graph.named import Named
from ranvier.graph.ports import listed
from ranvier.ir import Array
from ranvier.keywords import VALUE
from ranvier.training.history import by_step
from ranvier.training.runner import Runner

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Observable:
    """An attribute that shows the context most recently used."""

    def __init__(self, description: str) -> None:
        self.__doc__ = description

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, composition: Inspected | None, owner: type) -> Any:
        return (
            self if composition is None else composition.observe(self._name, composition.state_in())
        )

    def __set__(self, composition: Inspected, value: object) -> None:
        raise AttributeError(f"{self._name} of {composition!r} is computed, and cannot be set")


class Inspected(Runner):
    """Results, losses and retained values. ``parameters`` offers each by context."""

    results = _Observable("Each trial's output, as (trials, ports, width). It grows over calls.")
    learning_results = _Observable("The results of the latest epoch of learning.")
    value = _Observable("The output of the last trial, as (ports, width).")
    output_values = _Observable("The output of the last trial, as a list of vectors.")
    torch_losses = _Observable("The retained losses, as (steps, 1). They grow over calls.")
    trial_losses = _Observable("The loss of each step of the latest epoch.")
    torch_sample_values = _Observable(
        "The trained outputs: (minibatch, 1, 1, width) for each step."
    )
    torch_targets = _Observable("Their targets, in the same form.")

    observables = (
        "results", "learning_results", "value", "output_values",
        "torch_losses", "trial_losses", "torch_sample_values", "torch_targets",
    )  # fmt: skip

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in OLD_ATTRIBUTES:
                return getattr(self, OLD_ATTRIBUTES[name])
            return super().__getattr__(name)

    @property
    def default_execution_id(self) -> str:
        """The name of the default context."""
        return self.name

    def get_output_values(self, context: object = None) -> list[Array]:
        """The output of the last trial in a context, as a list of vectors."""
        state = self.state_in(context)
        return [port.observe(VALUE, state) for port in self.output_ports]

    def get_results_by_nodes(
        self, nodes: object = None, use_names: bool = False, context: object = None
    ) -> dict[Any, Array]:
        """The output of the last trial for each OUTPUT mechanism, or for some: a row a port."""
        vectors: dict[Any, list[Array]] = {}
        for port, vector in zip(self.output_ports, self.get_output_values(context), strict=True):
            vectors.setdefault(port.owner, []).append(vector)
        outputs = Named(vectors, "OUTPUT node")
        return {
            node.name if use_names else node: (
                by_port(vectors[node]) if len(vectors[node]) > 1 else vectors[node][0]
            )
            for node in [outputs[key] for key in listed(nodes)] or outputs
        }

    @property
    def most_recent_context(self) -> State:
        """The context that ``results``, ``value`` and ``matrix.base`` show."""
        return self.state_in()

    def observe(self, name: str, state: State) -> Any:
        """A parameter, or something on record."""
        history = self.history(state)
        match name:
            case "results":
                return history.results()
            case "learning_results":
                return history.learning_results()
            case "value" | "output_values":
                vectors = self.get_output_values(state)
                return by_port(vectors) if name == VALUE else vectors
            case "torch_losses":
                return history.losses.array()[:, None]
            case "trial_losses":
                return history.epoch_losses.array()
            case "torch_sample_values" | "torch_targets":
                return by_step(history.targets if name == "torch_targets" else history.samples)
        return super().observe(name, state)

    def clear_losses(self, context: object = None) -> None:
        """Forget the retained losses."""
        self.history(self.state_in(context)).losses = Rows()

    def plot_losses(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        ax: Axes | None = None,
        context: object = None,
    ) -> Axes:
        """Draw the retained losses, on new axes or on ``ax``, and save them if given a path."""
        losses: Array = np.ravel(self.observe("torch_losses", self.state_in(context)))
        if not len(losses):
            raise CompositionError(
                f"{self!r} has no losses to plot; call learn(), with retain_torch_losses set"
            )
        axes = curves.plot_losses(losses, self.name, ax)
        if path is not None:
            curves.save_figure(axes.figure, path)
        return axes
