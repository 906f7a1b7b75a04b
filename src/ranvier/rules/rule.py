"""The rule as users hold it: one that can also drive torch, be lifted, saved and drawn."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

from ranvier import checks, updates
from ranvier.errors import ArgumentError
from ranvier.storage.atomic import PathLike, as_path, write_atomically
from ranvier.storage.reading import RULE, read_json, reading

if TYPE_CHECKING:
    from torch import nn

    from ranvier.drawing.dot import Picture
    from ranvier.rules.graphs.limits import Limits
    from ranvier.rules.optimizer import RuleOptimizer


class Rule(updates.Rule):
    """An optimizer or a local learning rule, written in plain NumPy for one tensor.

    The function names what it needs as its arguments, such as ``param``, ``grad``, ``step``,
    ``learning_rate``, ``progress``, ``noise``, ``loss`` and its own ``state``, which starts at
    zero. It returns a dict of the new ``param`` and state. ``print`` shows the equations.

    Args:
        function: NumPy code for one matrix, whose rows are senders and whose columns are receivers.
        state: The names of tensors that it keeps. A dict also gives each a shape: ("rows",
            "columns"), ("rows", "rows") or ("columns", "columns").
        name: By default, that of the function.
        learning_rate: The rate to use when none is given. By default, that of the function.
        offset: The name of a state that is added to the weights where the gradient is taken.
        axes: "stored" makes rows the first axis of a torch tensor, and columns all its others.
    """

    def optimizer(
        self,
        parameters: Iterable[Any] | nn.Module,
        learning_rate: float | None = None,
        *,
        lr: float | None = None,
        schedule_steps: int | None = None,
    ) -> RuleOptimizer:
        """A ``torch.optim.Optimizer`` for some tensors, groups of them, or a module.

        Args:
            parameters: What to train. The receivers are taken to lie along each tensor's first
                axis. Given a module, it knows that embeddings and transposed convolutions differ.
            learning_rate: It takes the place of the rule's own.
            lr: The same, as torch spells it.
            schedule_steps: The length of the schedule, for a rule that follows one.
        """
        checks.require_torch("optimizer()")
        from ranvier.rules.optimizer import RuleOptimizer

        if lr is not None and learning_rate is not None:
            raise ArgumentError("optimizer() got both learning_rate= and lr=; give one")
        rate = lr if learning_rate is None else learning_rate
        return RuleOptimizer(self, parameters, rate, schedule_steps)

    @classmethod
    def from_graph_dict(
        cls, graph_dict: Mapping[str, Any], *, name: str | None = None, limits: Limits | None = None
    ) -> Self:
        """Make a rule of the update that an optimizer's graph dict applies to each parameter.

        If there is no such rule, the ``GraphIRBuildError`` names what stands in the way.

        Args:
            graph_dict: A dict with ``serialized_module``, ``graph_ir`` or the arrays of a genome.
            name: The name of the rule. None keeps one from the graph.
            limits: How large the graph may be. None is ``Limits()``.
        """
        from ranvier.rules.graphs.lifting import lift
        from ranvier.rules.graphs.limits import DEFAULT_LIMITS
        from ranvier.rules.graphs.rebuilding import graph_in

        limits = DEFAULT_LIMITS if limits is None else limits
        return cls.of(lift(graph_in(graph_dict, limits), limits)).replace(name=name)

    def save(self, path: PathLike) -> None:
        """Write the rule to the file ``path``, as versioned JSON with a line for each term."""
        data = self.to_dict()
        terms = ",\n".join(f"    {json.dumps(term)}" for term in data.pop("terms"))
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}," for key, value in data.items()]
        text = "\n".join(["{", *lines, '  "terms": [', terms, "  ]", "}", ""])
        write_atomically(as_path("the path of a rule", path), text.encode())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the rule that ``save`` wrote to the file ``path``. No code in the file can run."""
        file = as_path("the path of a rule", path)
        with reading(file, RULE.title):
            return cls.from_dict(read_json(file, RULE))

    def draw(self, path: PathLike | None = None) -> Picture:
        """Draw the rule as a graph, which notebooks show.

        Args:
            path: A file to write too, whose suffix picks the format, or None.
        """
        from ranvier.rules.picture import picture_of

        picture = picture_of(self)
        if path is not None:
            file = as_path("the path of a picture", path)
            write_atomically(file, picture.rendered_for(file))
        return picture
