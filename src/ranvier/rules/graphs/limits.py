"""How large a graph may be, and how much one call of it may do."""

from dataclasses import dataclass, fields

from ranvier import checks

DEEPEST_BLOCKS = 24
"""How deep blocks may nest. TorchScript's compiler recurses on them, so this one is fixed."""

LONGEST_TYPE = 200
"""Characters in a type string."""


@dataclass(frozen=True)
class Limits:
    """The limits that a graph is held to. All but the first two are for one call."""

    nodes: int = 10_000
    """Nodes at all depths. A graph may have ten times as many inputs and outputs."""
    data: int = 2**25
    """Numbers and characters in all constants, and again in the state that it starts with."""
    steps: int = 100_000
    """Nodes that run, with each trip of a loop as one more."""
    steps_per_parameter: int = 2_000
    elements: int = 2**25
    """Elements that are read or allocated, in tensors, lists and strings."""
    elements_per_weight: int = 256
    gradients: int = 8
    """Calls of ``aten::grad``."""
    gradients_per_parameter: int = 4
    gradient_graphs: int = 3
    """Those of the calls that have ``create_graph``, each of which can triple the work."""

    def __post_init__(self) -> None:
        for field in fields(self):
            checks.whole(f"{field.name} of Limits", getattr(self, field.name), 0)


DEFAULT_LIMITS = Limits()
