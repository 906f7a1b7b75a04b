"""What users read off a composition after it has run."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ranvier import checks
from ranvier.component import ContextKey, Rows, State
from ranvier.component.assignment import ReadOnlyError
from ranvier.component.rows import by_port
from ranvier.composition.curves import Curves
from ranvier.drawing import curves
from ranvier.errors import CompositionError
from ranvier.graph.learning import Learner
from ranvier.graph.named import Named
from ranvier.graph.ports import OutputPort, listed
from ranvier.ir import Array
from ranvier.keywords import VALUE
from ranvier.training.history import Spans
from ranvier.training.runtime import runtime_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Observable:
    """An attribute that shows the context most recently used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, composition: Learner | None, owner: type) -> Any:
        if composition is None:
            return self
        return composition.observe(self._name, composition.state_in())

    def __set__(self, composition: Learner, value: object) -> None:
        is_empty = isinstance(value, list | tuple | np.ndarray) and not np.size(value)
        clear = {"torch_losses": clear_losses, "results": _clear_results}.get(self._name)
        if clear is None or not is_empty:
            hint = "" if clear is None else "; assign [] to clear them"
            raise ReadOnlyError(
                f"{self._name} of {composition!r} is computed, and cannot be set{hint}"
            )
        clear(composition)


def observe(composition: Learner, name: str, state: State) -> Any:
    """One of a composition's records in a state, such as its results or its losses."""
    history = runtime_of(composition).history(state)
    match name:
        case "results":
            return _in_batches(history.results(), history.batches)
        case "learning_results":
            return history.learning_results()
        case "curves":
            return Curves(
                {} if history.curves is None else history.curves.of_lane(), composition.name
            )
        case "torch_losses":
            return history.losses.array()[:, None]
        case "trial_losses":
            return np.empty(0) if history.latest is None else history.latest.table()[:, 0, 0].copy()
        case "torch_sample_values":
            return history.samples.by_step()
        case "torch_targets":
            return history.targets.by_step()
    vectors = get_output_values(composition, state)
    return by_port(vectors) if name == VALUE else vectors


def _in_batches(results: Any, batches: Spans) -> Any:
    """Results in which the trials of each span are one entry: an array, unless they differ."""
    if not batches:
        return results
    entries, done = [], 0
    for start, stop in (span for span in batches if span[1] <= len(results)):
        entries += [*results[done:start], results[start:stop]]
        done = stop
    entries += [*results[done:]]
    is_uniform = isinstance(results, np.ndarray) and len({x.shape for x in entries}) == 1
    return np.stack(entries) if is_uniform else entries


def get_input_values(self: Learner, context: ContextKey = None) -> list[Array]:
    """Return the last trial's input to each INPUT port, as a list of vectors.

    Args:
        context: The context to use. None is the one that was used most recently.
    """
    state = self.state_in(context)
    return [port.observe(VALUE, state) for port in self.input_ports]


def get_output_values(self: Learner, context: ContextKey = None) -> list[Array]:
    """Return the output of the last trial, as a list with a vector for each output port.

    Args:
        context: The context to use. None is the one that was used most recently.
    """
    state = self.state_in(context)
    return [port.observe(VALUE, state) for port in self.output_ports]


def get_results_by_nodes(
    self: Learner,
    nodes: object = None,
    use_names: bool = False,
    context: ContextKey = None,
    *,
    use_labels: bool = False,
) -> dict[Any, Any]:
    """Return the output of the last trial, as a dict by OUTPUT mechanism.

    A mechanism with one output port has a vector, and one with several has a row for each.

    Args:
        nodes: The mechanisms to include, or their names. None includes all OUTPUT mechanisms.
        use_names: Whether the keys are the names of the mechanisms.
        context: The context to use. None is the one that was used most recently.
        use_labels: Whether each mechanism gets a list with an item for each port: the label of its
            value, if it has one.
    """
    state, ports = self.state_in(context), dict[Any, list[OutputPort]]()
    for port in self.output_ports:
        ports.setdefault(port.owner, []).append(port)

    def result(node: object) -> Any:
        if checks.flag("use_labels", use_labels):
            return [port.get_label(state) for port in ports[node]]
        vectors = [port.observe(VALUE, state) for port in ports[node]]
        return by_port(vectors) if len(vectors) > 1 else vectors[0]

    outputs = Named(ports, "OUTPUT node")
    chosen = [outputs[key] for key in listed(nodes)] or outputs
    return {node.name if use_names else node: result(node) for node in chosen}


def _clear_results(self: Learner, context: ContextKey = None) -> None:
    runtime_of(self).history(self.state_in(context)).clear_results()


def clear_losses(self: Learner, context: ContextKey = None) -> None:
    """Empty ``torch_losses``.

    Args:
        context: The context to use. None is the one that was used most recently.
    """
    runtime_of(self).history(self.state_in(context)).losses = Rows()


def plot_losses(
    self: Learner,
    path: str | os.PathLike[str] | None = None,
    *,
    ax: Axes | None = None,
    context: ContextKey = None,
) -> Axes:
    """Plot the retained losses against the steps, and return the axes.

    Args:
        path: Where to save the figure, if anywhere.
        ax: The axes to draw on. By default, pyplot's current axes if they are empty and there is
            no path, and otherwise those of a new figure.
        context: The context whose losses are drawn.
    """
    losses: Array = np.ravel(self.observe("torch_losses", self.state_in(context)))
    if not len(losses):
        raise CompositionError(
            f"{self!r} has no losses to plot; call learn(), with retain_torch_losses set"
        )
    axes = curves.plot_losses(losses, self.name, ax or curves.new_axes(path))
    if path is not None:
        curves.save_figure(axes.figure, path)
    return axes
