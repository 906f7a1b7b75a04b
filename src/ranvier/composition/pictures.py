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
    """Give the graph as a ``graphviz.Digraph``, which notebooks show inline.

    With ``path`` it is also written, in the format of the suffix. ``output_fmt`` "pdf", "png"
    or "svg" writes it under the composition's name, and "source" gives Graphviz text instead.
    ``show_nested`` may be a number of levels; ``show_pytorch`` flattens them, as training does.
    ``show_learning`` adds targets and losses, and ``show_node_structure`` ports and parameters.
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
