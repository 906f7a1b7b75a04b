"""Graphviz pictures in which every name stays plain text."""

import unicodedata
from pathlib import Path
from typing import Any

import graphviz

from ranvier import checks
from ranvier.errors import FileError, MissingDependencyError

FONT = "Helvetica"
LONGEST_LINE = 400
"""Characters in one line of a label. A longer one is cut short."""


def text(*lines: object, margin: int = 0) -> str:
    """A label that Graphviz draws letter for letter, never as markup, an entity or an escape."""
    spaces = " " * margin
    label: str = graphviz.nohtml("\\n".join(spaces + _line(str(line)) + spaces for line in lines))
    return label


def _line(line: str) -> str:
    if len(line) > LONGEST_LINE:
        line = line[: LONGEST_LINE - 1] + "…"
    visible = "".join(map(_visible, line))
    # Quotes go as entities too: the graphviz package takes one after a backslash as escaped.
    return visible.replace("\\", "\\\\").replace("&", "&amp;").replace('"', "&quot;")


def _visible(character: str) -> str:
    """Controls, surrogates and unassigned characters would make the SVG invalid."""
    is_drawable = unicodedata.category(character) not in ("Cc", "Cs", "Cn")
    return character if is_drawable else character.encode("unicode_escape").decode()


class Picture(graphviz.Digraph):  # type: ignore[misc]
    """A ``graphviz.Digraph`` that notebooks show inline, with clear errors when it is rendered.

    Give nodes made-up ids, such as ``n0``, and pass all text from users through ``text``.
    """

    def rendered(self, format: str) -> bytes:
        """The picture in a format such as "svg", "png" or "pdf". "gv" and "dot" give its source."""
        if checks.one_of("the format of a picture", format, sorted(graphviz.FORMATS)) in _SOURCE:
            return str(self.source).encode()
        try:
            return bytes(self.pipe(format=format, quiet=True))
        except graphviz.ExecutableNotFound:
            raise MissingDependencyError(
                "drawing a graph needs Graphviz's program `dot`, which is not installed; run "
                "`apt install graphviz`, `brew install graphviz` or `conda install graphviz`"
            ) from None
        except graphviz.CalledProcessError as error:
            reason = (error.stderr or b"").decode(errors="replace").strip()
            raise FileError(f"Graphviz cannot draw the graph as {format}: {reason}") from None

    def rendered_for(self, path: Path) -> bytes:
        """The picture in the format that a file's suffix names."""
        if not path.suffix:
            raise FileError(f"{str(path)!r} needs a suffix such as .svg, .png, .pdf or .gv")
        return self.rendered(path.suffix[1:].lower())

    def _repr_mimebundle_(self, *args: Any, **options: Any) -> dict[str, str]:
        return {"image/svg+xml": self.rendered("svg").decode()}


_SOURCE = ("dot", "gv")


def new_picture(direction: str = "BT") -> Picture:
    """An empty picture in the house style, whose edges run in a Graphviz ``rankdir``."""
    return Picture(
        graph_attr={"rankdir": direction, "fontname": FONT, "fontsize": "13", "pad": "0.2"},
        node_attr={"fontname": FONT, "fontsize": "12", "shape": "box", "style": "rounded"},
        edge_attr={"fontname": FONT, "fontsize": "10", "arrowsize": "0.8"},
    )
