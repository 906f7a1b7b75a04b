"""Draw the graph that autograd has recorded behind some tensors."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from ranvier import checks
from ranvier.analog.inspecting import trial_copy
from ranvier.analog.model import Model
from ranvier.analog.pictures import saved
from ranvier.analog.values import ArgsKwargs, leaves, signals, with_signals
from ranvier.drawing.dot import Picture, new_picture, text
from ranvier.storage.atomic import PathLike

Named = Mapping[str, object] | Iterable[tuple[str, object]]

_LEAF, _SAVED, _OUTPUT = "#dbeafe", "#fef3c7", "#dcfce7"
_SAVED_PREFIX = "_saved_"


def get_autograd_dot_from_outputs(
    outputs: object,
    named_params: Named = (),
    additional_params: Named | None = None,
    show_attrs: bool = True,
    show_saved: bool = True,
    max_attr_chars: int = 50,
) -> Picture:
    """Draw the autograd graph behind some tensors, as a ``graphviz.Digraph``.

    Args:
        outputs: A tensor, or lists and dicts of them.
        named_params: Names for tensors, such as ``model.named_parameters()``.
        additional_params: More names for tensors, as a dict or as (name, tensor) pairs.
        show_attrs: Whether to list the numbers and flags that each function keeps for backward.
        show_saved: Whether to draw the tensors that each function keeps for backward.
        max_attr_chars: The length to which each listed value is cut.
    """
    tensors = [leaf for leaf in leaves(outputs) if isinstance(leaf, Tensor)]
    if not tensors:
        raise checks.refuse("outputs", "a tensor, or a list or dict of tensors", outputs)
    named = [*dict(named_params).items(), *dict(additional_params or {}).items()]
    drawing = _Drawing(
        {id(tensor): name for name, tensor in named},
        checks.flag("show_attrs", show_attrs),
        checks.flag("show_saved", show_saved),
        checks.whole("max_attr_chars", max_attr_chars),
    )
    for output in tensors:
        drawing.add_output(output)
    return drawing.picture


def get_autograd_dot_from_module(
    module: nn.Module,
    *args: object,
    additional_params: Named | None = None,
    show_attrs: bool = True,
    show_saved: bool = True,
    max_attr_chars: int = 50,
    from_forward: bool = False,
    **kwargs: object,
) -> Picture:
    """Draw the autograd graph of one call of a module, as a ``graphviz.Digraph``.

    It shows the backward pass that training uses.

    Args:
        module: The module. A copy is run, so it does not change.
        *args: The positional arguments of the call.
        additional_params: More names for tensors, as a dict or as (name, tensor) pairs.
        show_attrs: Whether to list the numbers and flags that each function keeps for backward.
        show_saved: Whether to draw the tensors that each function keeps for backward.
        max_attr_chars: The length to which each listed value is cut.
        from_forward: Whether autograd retraces the forward graph of each ``Model``, whatever its
            backward edges.
        **kwargs: The keyword arguments of the call.
    """
    given, from_forward = ArgsKwargs(args, kwargs), checks.flag("from_forward", from_forward)
    inputs = with_signals(given, [x.detach().clone().requires_grad_() for x in signals(given)])
    with trial_copy(module) as twin, torch.enable_grad():
        for model in (part for part in twin.modules() if isinstance(part, Model)):
            model.graphs.finds_input_gradients = False
            model.graphs.use_autograd_graph |= from_forward
        outputs = twin(*inputs.args, **inputs.kwargs)
    named = [
        *((f"input {key}", value) for key, value in inputs.by_key().items()),
        *((f"output {key}", value) for key, value in ArgsKwargs.of(outputs).by_key().items()),
        *twin.named_parameters(),
    ]
    return get_autograd_dot_from_outputs(
        outputs, named, additional_params, show_attrs, show_saved, max_attr_chars
    )


def save_autograd_graph_from_outputs(filename: PathLike, *args: Any, **kwargs: Any) -> str:
    """Draw the autograd graph behind some tensors into an SVG file, and return its path.

    Args:
        filename: The path, to which ".svg" is added.
        *args: The positional arguments of ``get_autograd_dot_from_outputs``.
        **kwargs: Its keyword arguments.
    """
    return saved(get_autograd_dot_from_outputs(*args, **kwargs), filename, "svg")


def save_autograd_graph_from_module(filename: PathLike, *args: Any, **kwargs: Any) -> str:
    """Draw the autograd graph of one call of a module into an SVG file, and return its path.

    Args:
        filename: The path, to which ".svg" is added.
        *args: The positional arguments of ``get_autograd_dot_from_module``.
        **kwargs: Its keyword arguments.
    """
    return saved(get_autograd_dot_from_module(*args, **kwargs), filename, "svg")


class _Drawing:
    def __init__(
        self, names: Mapping[int, str], shows_values: bool, shows_saved: bool, longest: int
    ) -> None:
        self.picture = new_picture("TB")
        self._names, self._longest = names, longest
        self._shows_values, self._shows_saved = shows_values, shows_saved
        # Tensors and functions are hashed by identity, and being keys keeps them alive.
        self._ids: dict[Tensor | Node, str] = {}

    def add_output(self, output: Tensor) -> None:
        """Draw a tensor, and all that is behind it and not yet drawn."""
        pending = [(output.grad_fn, self._tensor(output, _OUTPUT))]
        while pending:
            function, reader = pending.pop()
            if function is None:
                continue
            if hasattr(function, "variable"):
                source = self._tensor(function.variable, _LEAF)
            elif function in self._ids:
                source = self._ids[function]
            else:
                source = self._function(function)
                pending += [(earlier, source) for earlier, _ in function.next_functions]
            self.picture.edge(source, reader)

    def _tensor(self, tensor: Tensor, colour: str, role: str = "") -> str:
        if tensor not in self._ids:
            name = self._names.get(id(tensor), role)
            label = text(*filter(None, [name, str(tuple(tensor.shape))]))
            self.picture.node(self._new_id(tensor), label, style="rounded,filled", fillcolor=colour)
        return self._ids[tensor]

    def _function(self, function: Node) -> str:
        node, lines = self._new_id(function), [function.name()]
        for role, value in _kept_by(function).items():
            tensors = [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]
            for tensor in tensors if self._shows_saved else ():
                colour = _LEAF if tensor.is_leaf and tensor.requires_grad else _SAVED
                kept = self._tensor(tensor, colour, role)
                self.picture.edge(kept, node, dir="none", style="dashed")
            if self._shows_values and not tensors and value not in (None, ()):
                shown = str(value)
                cut = shown if len(shown) <= self._longest else shown[: self._longest - 1] + "…"
                lines.append(f"{role}: {cut}")
        self.picture.node(node, text(*lines))
        return node

    def _new_id(self, item: Tensor | Node) -> str:
        return self._ids.setdefault(item, f"n{len(self._ids)}")


def _kept_by(function: Node) -> dict[str, object]:
    """What a function keeps for the backward pass, and has not yet freed."""
    kept = {}
    for name in dir(function):
        if name.startswith(_SAVED_PREFIX) or name == "saved_tensors":
            with contextlib.suppress(RuntimeError):
                kept[name.removeprefix(_SAVED_PREFIX)] = getattr(function, name)
    return kept
