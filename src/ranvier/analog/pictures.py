"""Draw the edges of a model's graph."""

from collections.abc import Sequence
from pathlib import Path

from ranvier.analog.edges import Edge, GraphEnum, name_of, unwrapped
from ranvier.drawing.dot import Picture, new_picture, text
from ranvier.errors import FileError
from ranvier.storage.atomic import PathLike, as_path, write_atomically


def picture_of(edges: Sequence[Edge], real_label: bool) -> Picture:
    """A box for each node, and an arrow for each edge that says which values it carries."""
    picture = new_picture("TB")
    nodes = dict.fromkeys(node for edge in edges for node in edge[:2])
    ids = {node: f"n{at}" for at, node in enumerate(nodes)}
    for node in nodes:
        shape = "ellipse" if isinstance(node, GraphEnum) else "box"
        picture.node(ids[node], text(name_of(node), *_settings(node)), shape=shape)
    for edge in edges:
        picture.edge(ids[edge.source], ids[edge.sink], text(_route(edge, real_label), margin=1))
    return picture


def saved(picture: Picture, filename: PathLike, format: str, keeps_source: bool = False) -> str:
    """Write a picture as ``filename.format``, making any folders, and return that path."""
    source = as_path("filename", filename)
    target, drawing = Path(f"{source}.{format}"), picture.rendered(format)
    try:
        source.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make a folder for {str(target)!r}: {error.strerror}") from None
    write_atomically(target, drawing)
    if keeps_source:
        write_atomically(source, picture.rendered("gv"))
    return str(target)


def _settings(node: object) -> list[str]:
    return str(getattr(unwrapped(node), "extra_repr", str)()).splitlines()


def _route(edge: Edge, as_arguments: bool) -> str:
    given = edge.reverses or edge
    if given.carries_all():
        return ""
    if as_arguments:
        options = zip(given._fields[2:6], given[2:6], strict=True)
        return ", ".join(f"{name}={value!r}" for name, value in options if value is not None)
    ends = [_slot(given.in_arg, given.in_kwarg), _slot(given.out_arg, given.out_kwarg)]
    return " → ".join(ends[::-1] if edge.reverses else ends).strip()


def _slot(position: int | bool | None, name: str | bool | None) -> str:
    if position is not None:
        return "*args" if position is True else f"[{position}]"
    return "**kwargs" if name is True else name or ""
