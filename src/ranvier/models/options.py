"""The arguments that a ready-made composition passes on."""

import inspect

from ranvier.composition import AutodiffComposition

_OF_THE_GRAPH = ("pathways", "nodes", "projections", "targets", "controller")

AUTODIFF_OPTIONS = [
    name for name in inspect.signature(AutodiffComposition).parameters if name not in _OF_THE_GRAPH
]
"""Those of ``AutodiffComposition``, but for the ones that build a graph."""
