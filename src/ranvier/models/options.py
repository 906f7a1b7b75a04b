"""The arguments that a ready-made composition passes on."""

import inspect
from collections.abc import Mapping
from typing import Any

from ranvier.compatibility import current_arguments
from ranvier.composition import AutodiffComposition

_OF_THE_GRAPH = ("pathways", "nodes", "projections", "targets", "controller")


def passed_on(model: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments of ``AutodiffComposition``, but for the ones that build a graph."""
    inherited = inspect.signature(AutodiffComposition).parameters
    own = inspect.signature(model).parameters.values()
    known = [*(p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)), *inherited]
    known = [name for name in dict.fromkeys(known) if name not in _OF_THE_GRAPH]
    return current_arguments(model.__name__, options, known)
