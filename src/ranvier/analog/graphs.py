"""The forward and the backward graph of a model."""

import graphlib
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from ranvier import checks
from ranvier.analog.edges import Edge, GraphEnum, name_of, unwrapped
from ranvier.analog.pictures import picture_of, saved
from ranvier.analog.rerouting import uncompiled
from ranvier.analog.values import ArgsKwargs, as_gradients, leaves, signals, with_signals
from ranvier.analog.walks import Record, Step, Tape, walk_forward
from ranvier.drawing.dot import Picture
from ranvier.errors import ArgumentError, CompositionError, GradientError
from ranvier.storage.atomic import PathLike, as_path


class _Ends:
    INPUT, OUTPUT, STOP = GraphEnum.INPUT, GraphEnum.OUTPUT, GraphEnum.STOP


class Graph(_Ends):
    """Nodes joined by edges, without cycles. A node is a module, a function or one of the ends.

    Args:
        graphs: The ``ModelGraph`` that it is a part of, and that makes it.
    """

    direction: ClassVar[str]
    start: ClassVar[GraphEnum]
    end: ClassVar[GraphEnum]

    def __init__(self, graphs: "ModelGraph") -> None:
        self.graphs = graphs
        self.added: list[Edge] = []
        self.generated: list[Edge] = []
        """The edges that the model makes itself, and replaces when it changes."""

    @property
    def edges(self) -> list[Edge]:
        """All edges."""
        return [*self.generated, *self.added]

    @property
    def nodes(self) -> list[Any]:
        """All nodes, in the order in which they were first named."""
        return list(dict.fromkeys(node for edge in self.edges for node in edge[:2]))

    def add_connection(self, *nodes: Any) -> Self:
        """Join ``nodes`` in a path, along which each gets all results of the one before."""
        return self._add([Edge(*pair) for pair in itertools.pairwise(nodes)])

    def add_edge(
        self,
        u_of_edge: Any,
        v_of_edge: Any,
        in_arg: int | bool | None = None,
        in_kwarg: str | bool | None = None,
        out_arg: int | bool | None = None,
        out_kwarg: str | bool | None = None,
    ) -> Self:
        """Add an edge, which sends results of one node to the arguments of another.

        With no option, all results go on as they are. With a destination alone, result 0 goes.

        Args:
            u_of_edge: The node that sends.
            v_of_edge: The node that receives.
            in_arg: The position of the result to send, or True for all that go by position.
            in_kwarg: The name of the result to send, or True for all that have names.
            out_arg: The position of the argument that receives it, or True to pass each by
                position.
            out_kwarg: The name of the argument that receives it, or True to pass each by its name.
        """
        return self._add([Edge(u_of_edge, v_of_edge, in_arg, in_kwarg, out_arg, out_kwarg)])

    def compile(self, is_static: bool = True) -> Self:
        """Check and order both graphs. ``is_static`` is as in ``ModelGraph.compile``."""
        self.graphs.compile(is_static)
        return self

    def render(
        self,
        filename: PathLike | None = None,
        directory: PathLike = ".",
        *,
        format: str = "pdf",
        cleanup: bool = False,
        real_label: bool = False,
    ) -> str:
        """Draw the graph into the file ``directory/filename.format``, and return that path.

        Args:
            filename: The name without a suffix. None is "forward.gv" or "backward.gv".
            directory: The folder, which is made if need be.
            format: One of Graphviz's formats, such as "pdf", "svg" or "png".
            cleanup: Whether to leave out Graphviz's source, which is otherwise kept as
                ``filename``.
            real_label: Whether each edge shows its arguments to ``add_edge``.
        """
        name = as_path("filename", f"{self.direction}.gv" if filename is None else filename)
        path = as_path("directory", directory) / name
        keeps_source = not checks.flag("cleanup", cleanup)
        return saved(to_graphviz_digraph(self, real_label), path, format, keeps_source)

    save = render

    def schedule(self) -> list[Step]:
        """Each node after those that it reads."""
        what, nodes = f"the {self.direction} graph", self.nodes
        if self.start not in nodes:
            raise CompositionError(f"{what} has no edge from {self.start.name}; add one")
        incoming = {node: [edge for edge in self.edges if edge.sink == node] for node in nodes}
        sorter = graphlib.TopologicalSorter({n: [e.source for e in incoming[n]] for n in nodes})
        try:
            order = list(sorter.static_order())
        except graphlib.CycleError as error:
            raise CompositionError(
                f"{what} has a cycle: {' -> '.join(map(name_of, error.args[1]))}. To use a layer "
                "twice, list it twice in a Sequential or call it from a function"
            ) from None
        places = {node: position for position, node in enumerate(order)}
        return [
            Step(node, tuple(incoming[node]), tuple(places[e.source] for e in incoming[node]))
            for node in order
        ]

    def _add(self, edges: list[Edge]) -> Self:
        for edge in map(Edge.checked, edges):
            if edge.source in (self.end, self.STOP) or edge.sink is self.start:
                raise CompositionError(
                    f"{edge.label} cannot be in the {self.direction} graph, which runs from "
                    f"{self.start.name} to {self.end.name}"
                )
        for edge in edges:
            # Paths that share a stretch name its edges again. True equals 1, so is told apart.
            if not any(edge == old and _flags(edge) == _flags(old) for old in self.added):
                self._insert(edge)
        self.graphs.is_compiled = False
        return self

    def _insert(self, edge: Edge) -> None:
        self.added.append(edge)


def to_graphviz_digraph(from_graph: Graph, real_label: bool = False) -> Picture:
    """Draw a model's graph as a ``graphviz.Digraph``, which notebooks show.

    Args:
        from_graph: The model's ``forward_graph`` or ``backward_graph``.
        real_label: Whether each edge shows its arguments to ``add_edge``.
    """
    if not isinstance(from_graph, Graph):
        raise checks.refuse("from_graph", "a model's forward_graph or backward_graph", from_graph)
    return picture_of(from_graph.edges, checks.flag("real_label", real_label))


def _slot(edge: Edge) -> tuple[object, ...] | None:
    """An edge's two nodes and the one slot that it fills, if it names one."""
    slot = edge.out_kwarg if edge.out_arg is None else edge.out_arg
    return None if slot is None or slot is True else (edge.source, edge.sink, slot)


def _flags(edge: Edge) -> list[bool]:
    return [option is True for option in edge]


class ForwardGraph(Graph):
    """The graph by which a model computes its outputs, from INPUT to OUTPUT."""

    direction, start, end = "forward", GraphEnum.INPUT, GraphEnum.OUTPUT

    @property
    def is_chain(self) -> bool:
        """Whether it is one path, along which each node gets all results of the one before."""
        edges = self.edges
        sources, sinks = {edge.source for edge in edges}, {edge.sink for edge in edges}
        is_path = len(sources) == len(sinks) == len(edges) == len(self.nodes) - 1
        return is_path and all(edge.carries_all() for edge in edges)

    def __call__(self, inputs: Any, is_training: bool) -> Any:
        """The outputs: one value, a list of several, or a dict if they have names."""
        outputs = self.graphs.forward(ArgsKwargs.of(inputs), is_training)
        return outputs.kwargs if outputs.kwargs and not outputs.args else outputs.plain()

    def calculate(self, inputs: Any, is_training: bool = True) -> Any:
        """The outputs for ``inputs``. With ``is_training``, the pass is kept for ``backward``."""
        return self(inputs, is_training)

    def schedule(self) -> list[Step]:
        """Each node after those that it reads."""
        steps, reached = super().schedule(), {self.INPUT}
        for step in steps:
            if not (isinstance(step.node, GraphEnum) or callable(unwrapped(step.node))):
                raise CompositionError(f"{name_of(step.node)} can only be in a backward graph")
            if any(edge.source in reached for edge in step.edges):
                reached.add(step.node)
        if self.OUTPUT not in reached:
            raise CompositionError("the forward graph has no path from INPUT to OUTPUT; add one")
        return steps

    def _insert(self, edge: Edge) -> None:
        others = [old for old in self.added if _slot(edge) is None or _slot(old) != _slot(edge)]
        if len(others) < len(self.added):
            warnings.warn(
                f"{edge.label} takes the place of an earlier one into the same slot; give each a "
                "slot of its own to keep both",
                stacklevel=4,
            )
        self.added = [*others, edge]


class BackwardGraph(Graph):
    """The graph along which a model's gradients go back, from OUTPUT to INPUT.

    While it has no edges, they retrace the forward graph.
    """

    direction, start, end = "backward", GraphEnum.OUTPUT, GraphEnum.INPUT

    def __call__(self, gradient: Any = None) -> Any:
        """Run backward from the loss, or from the outputs' gradients; give the inputs' ones."""
        return self.graphs.backward([] if gradient is None else leaves(gradient))

    def calculate(self, *gradients: Tensor | None, **named: Tensor | None) -> Any:
        """Run the backward pass, and give the gradients of the inputs.

        Args:
            *gradients: The gradients of the outputs, by position. With none, it starts from the
                loss.
            **named: The gradients of the outputs that have names.
        """
        outputs = self.graphs.outputs
        if named and outputs is not None:
            if unknown := sorted(named.keys() - outputs.kwargs.keys()):
                raise GradientError(
                    f"calculate() got a gradient for {unknown[0]!r}, but the outputs with names "
                    f"are {list(outputs.kwargs)}"
                )
            gradients += tuple(named.get(key) for key, y in outputs.kwargs.items() if signals(y))
        return self(gradients)

    def from_forward(self, forward_graph: ForwardGraph) -> Self:
        """Add the reverse of each edge of ``forward_graph``. Gradients are summed at forks."""
        if forward_graph is not self.graphs.forward_graph:
            raise checks.refuse("forward_graph", "the same model's forward graph", forward_graph)
        self.generated = [
            Edge(edge.sink, edge.source, reverses=edge)
            for edge in forward_graph.edges
            if edge.sink is not self.STOP
        ]
        self.graphs.is_compiled = False
        return self

    def retraces(self, forward: ForwardGraph) -> bool:
        """Whether it does just what autograd would do with the graph ``forward``."""
        wanted = [edge for edge in forward.edges if edge.sink is not self.STOP]
        if not self.added:
            reversed_edges = {id(edge.reverses) for edge in self.generated}
            return not self.generated or reversed_edges == set(map(id, wanted))
        pairs = {(edge.sink, edge.source) for edge in self.edges}
        return (
            forward.is_chain
            and all(edge.carries_all() for edge in self.added)
            and len(self.edges) == len(wanted)
            and pairs == {edge[:2] for edge in wanted}
        )


class ModelGraph(_Ends):
    """A model's forward and backward graph, and the last pass through them in training.

    ``finds_input_gradients`` may be turned off to save the work for the gradients that ``backward``
    returns. ``forward_input_output_graph`` has what went into and came out of each node in the last
    pass.

    Args:
        use_autograd_graph: Whether to ignore the backward edges.
        allow_loops: It must be False. Put a loop inside a layer.
    """

    allow_loops = False
    forward_input_output_graph: Record | None = None

    def __init__(self, use_autograd_graph: bool = False, allow_loops: bool = False) -> None:
        if checks.flag("allow_loops", allow_loops):
            raise ArgumentError("a ModelGraph cannot have loops; put the loop inside a layer")
        self.use_autograd_graph = checks.flag("use_autograd_graph", use_autograd_graph)
        self.finds_input_gradients = True
        self.forward_graph, self.backward_graph = ForwardGraph(self), BackwardGraph(self)
        self.is_compiled, self.is_static = False, True
        self.steps: list[Step] = []
        self._backward_steps: list[Step] | None = None
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        last_pass = ("inputs", "outputs", "loss", "forward_input_output_graph")
        return {**vars(self), **dict.fromkeys(last_pass), "_probes": []}

    @property
    def follows_autograd(self) -> bool:
        """Whether gradients simply retrace the forward graph."""
        return self.use_autograd_graph or self._backward_steps is None

    def compile(self, is_static: bool = True, auto_backward_graph: bool = False) -> Self:
        """Check both graphs, and put their nodes in order.

        Args:
            is_static: Whether a later edit needs another call. Otherwise the next pass compiles
                them.
            auto_backward_graph: Whether to add the reverse of each forward edge to the backward
                graph.
        """
        steps = self.forward_graph.schedule()
        if auto_backward_graph:
            self.backward_graph.from_forward(self.forward_graph)
        retraces = self.backward_graph.retraces(self.forward_graph)
        self._backward_steps = None if retraces else self.backward_graph.schedule()
        self.steps, self.is_compiled, self.is_static = steps, True, is_static
        return self

    def require_compiled(self) -> None:
        """Raise unless the graphs are ready to run."""
        if not self.is_compiled and self.is_static:
            raise CompositionError("the graphs are new or have changed; call compile() first")
        if not self.is_compiled:
            self.compile(is_static=False)

    def ready_for_forward(self, exception: bool = False) -> bool:
        """Whether the graphs can run. With ``exception``, it raises if they cannot."""
        if exception:
            self.require_compiled()
        return self.is_compiled or not self.is_static

    def ready_for_backward(self, exception: bool = False) -> bool:
        """Whether there is a pass to go back through. With ``exception``, it raises if not."""
        if self.inputs is None and exception:
            raise GradientError(
                "there is no pass to go back through; call the model in training mode before each "
                "backward()"
            )
        return self.inputs is not None

    def forget(self) -> None:
        """Let go of the last pass."""
        self.inputs: ArgsKwargs | None = None
        self.outputs: ArgsKwargs | None = None
        self.loss: Tensor | None = None
        self.forward_input_output_graph = None
        self._probes: list[Tensor] = []

    def set_loss(self, loss: Tensor | None) -> Self:
        """Keep ``loss`` as the tensor that ``backward`` starts from."""
        self.loss = loss
        return self

    def forward(self, inputs: ArgsKwargs, is_training: bool) -> ArgsKwargs:
        """The outputs for ``inputs``. With ``is_training``, the pass is kept for ``backward``."""
        self.require_compiled()
        has_gradients = torch.is_grad_enabled()
        remembers, probes, entering = is_training and has_gradients, [], inputs
        if remembers and self.finds_input_gradients and not torch.compiler.is_compiling():
            # A zero that is added gets the input's gradient, and leaves the caller's tensor alone.
            probes = [_probe(x) for x in signals(inputs)]
            entering = with_signals(inputs, map(torch.add, signals(inputs), probes))
        record: Record | None = {} if remembers and not torch.compiler.is_compiling() else None
        if has_gradients and self._backward_steps is not None and not self.use_autograd_graph:
            outputs = uncompiled(_on_tape)(self.steps, self._backward_steps, entering, record)
        else:
            outputs = walk_forward(self.steps, entering, record=record)
        if remembers:
            self.inputs, self.outputs, self.loss, self._probes = inputs, outputs, None, probes
            self.forward_input_output_graph = record
        return outputs

    def backward(self, gradients: Sequence[Tensor | None]) -> Any:
        """Run the backward pass, and give the gradients of the inputs.

        It starts from the ``gradients`` of the outputs or, if there are none, from the loss.
        """
        self.ready_for_backward(exception=True)
        if gradients:
            self._from_outputs(gradients)
        elif self.loss is None:
            raise GradientError("backward() needs a loss; call loss() first, or give it gradients")
        else:
            torch.autograd.backward(self.loss)
        found = [probe.grad for probe in self._probes]
        is_reached = any(gradient is not None for gradient in found)
        result = as_gradients(self.inputs, found).plain() if is_reached else None
        self.forget()
        return result

    def _from_outputs(self, gradients: Sequence[Tensor | None]) -> None:
        outputs = signals(self.outputs)
        shapes = [tuple(y.shape) for y in outputs]
        given = [tuple(g.shape) if isinstance(g, Tensor) else g for g in gradients]
        if len(given) != len(shapes) or any(g not in (None, y) for g, y in zip(given, shapes)):  # noqa: B905
            raise GradientError(f"backward() needs gradients of shapes {shapes}, but got {given}")
        pairs = zip(outputs, gradients, strict=True)
        live = [(y, gradient) for y, gradient in pairs if gradient is not None and y.requires_grad]
        if live:
            torch.autograd.backward([y for y, _ in live], [gradient for _, gradient in live])


def _probe(x: Tensor) -> Tensor:
    return torch.zeros(x.shape, dtype=x.dtype, device=x.device, requires_grad=True)


def _on_tape(
    forward: list[Step], backward: list[Step], inputs: ArgsKwargs, record: Record | None
) -> ArgsKwargs:
    return Tape(backward).run(forward, inputs, record)
