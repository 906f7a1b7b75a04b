"""The method that draws a composition."""

import math
from pathlib import Path
from typing import Any

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.component import Component
from ranvier.errors import ArgumentError, NotFoundError
from ranvier.graph.learning import Learner
from ranvier.graph.ports import listed
from ranvier.keywords import ALL
from ranvier.storage.atomic import PathLike, as_file_name, as_path, write_atomically
from ranvier.training.runtime import runtime_of

_FILE_FORMATS = ("pdf", "png", "svg")
_DIRECTIONS = ("BT", "TB", "LR", "RL")


def _shown(what: str, value: object) -> bool:
    """A flag, for which PsyNeuLink also has the word ALL."""
    return bool(checks.one_of(what, value, (True, False, ALL)))


def _depth(value: object) -> float:
    if type(value) is int:
        return checks.whole("show_nested", value, 0)
    return math.inf if checks.one_of("show_nested", value, (True, False, ALL, "nested")) else 0


@ported
def show_graph(
    self: Learner,
    *,
    path: PathLike | None = None,
    output_fmt: str | None = None,
    direction: str = "BT",
    show_nested: bool | int | str = True,
    show_pytorch: bool = False,
    show_controller: bool = True,
    show_learning: bool | str = False,
    show_node_structure: bool | str = False,
    show_dimensions: bool | str = True,
    show_types: bool = False,
    show_projection_labels: bool | None = None,
    show_all: bool = False,
    active_items: object = None,
) -> Any:
    """Draw the network as a Graphviz graph, which notebooks show inline.

    Nodes are coloured by role. Projections that learn are orange, and feedback is dashed. Rendering
    the picture needs Graphviz's program ``dot``.

    Args:
        path: A file to write the picture to, in the format of its suffix, such as .svg, .png, .pdf
            or .gv.
        output_fmt: "pdf", "png" or "svg" writes a file, named after the composition if there is no
            ``path``. "source" returns the Graphviz text. None, "jupyter" and "gv" only return the
            graph.
        direction: Which way projections point: "BT" for bottom to top, "TB", "LR" or "RL".
        show_nested: Whether to draw the nodes inside nested compositions, or how many levels of
            them. One that is not opened is drawn as a single node.
        show_pytorch: Whether to leave out the boxes around nested compositions, and so draw the
            flat network that is trained.
        show_controller: Whether to draw controllers.
        show_learning: Whether to draw targets and losses.
        show_node_structure: Whether to list each node's ports and parameters.
        show_dimensions: Whether to show the widths of nodes and the shapes of matrices.
        show_types: Whether to show each node's class.
        show_projection_labels: Whether to show the names of projections. None shows only names that
            were given to them.
        show_all: Whether to show controllers, learning, structure, dimensions, types and labels all
            together.
        active_items: A node or a projection to draw in bold, or a list of them.

    Returns:
        A ``graphviz.Digraph``, or its text if ``output_fmt`` is "source".

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> picture = net.show_graph(direction="LR", show_learning=True)
        >>> "total" in picture.source
        True
    """
    from ranvier.drawing.network import Detail, draw

    checks.one_of("output_fmt", output_fmt, (None, "jupyter", "gv", "source", *_FILE_FORMATS))
    file, everything = _picture_file(self, path, output_fmt), _shown("show_all", show_all)
    labels = checks.one_of("show_projection_labels", show_projection_labels, (None, True, False))
    detail = Detail(
        depth=_depth(show_nested),
        is_flat=_shown("show_pytorch", show_pytorch),
        controller=_shown("show_controller", show_controller) or everything,
        learning=_shown("show_learning", show_learning) or everything,
        structure=_shown("show_node_structure", show_node_structure) or everything,
        dimensions=_shown("show_dimensions", show_dimensions) or everything,
        types=_shown("show_types", show_types) or everything,
        projection_labels=everything or labels,
        highlighted=[_active(self, item) for item in listed(active_items)],
        direction=checks.one_of("direction", direction, _DIRECTIONS),
    )
    picture = draw(runtime_of(self).network, detail)
    if file is not None:
        write_atomically(file, picture.rendered_for(file))
    return picture.source if output_fmt == "source" else picture


def _picture_file(self: Learner, path: object, output_fmt: str | None) -> Path | None:
    if output_fmt not in _FILE_FORMATS:
        return None if path is None else as_path("the path of a picture", path)
    if path is None:
        return Path(f"{as_file_name(self.name)}.{output_fmt}")
    file = as_path("the path of a picture", path)
    if file.suffix.lower() != f".{output_fmt}":
        raise ArgumentError(f"output_fmt={output_fmt!r} conflicts with {file.name!r}; give one")
    return file


def _active(self: Learner, item: object) -> Component:
    if not isinstance(item, Component) or item not in runtime_of(self).network.lineage:
        raise NotFoundError(
            f"active_items has {checks.shown(item)}, which is no node or projection of {self!r}"
        )
    return item
