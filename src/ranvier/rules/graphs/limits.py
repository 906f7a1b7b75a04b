"""How large a graph may be, and how much one call of it may do."""

from dataclasses import dataclass, fields

from ranvier import checks

DEEPEST_BLOCKS = 24
"""How deep blocks may nest. TorchScript's compiler recurses on them, so this one is fixed."""

LONGEST_TYPE = 200
"""Characters in a type string."""


@dataclass(frozen=True)
class Limits:
    """How large an optimizer's graph may be, and how much one call of it may do.

    Attributes:
        nodes: The nodes at all depths. A graph may have ten times as many inputs and outputs.
        data: The numbers and characters in all constants, and again in the state that it starts
            with.
        steps: The nodes that run in a call, with each trip of a loop as one more.
        steps_per_parameter: What each parameter tensor adds to ``steps``.
        elements: The elements that a call reads or allocates, in tensors, lists and strings.
        elements_per_weight: What each weight adds to ``elements``.
        gradients: The uses of ``aten::grad`` in a call.
        gradients_per_parameter: What each parameter tensor adds to ``gradients``.
        gradient_graphs: Those of the uses that have ``create_graph``, each of which can triple the
            work.
    """

    nodes: int = 10_000
    data: int = 2**25
    steps: int = 100_000
    steps_per_parameter: int = 2_000
    elements: int = 2**25
    elements_per_weight: int = 256
    gradients: int = 8
    gradients_per_parameter: int = 4
    gradient_graphs: int = 3

    def __post_init__(self) -> None:
        for field in fields(self):
            checks.whole(f"{field.name} of Limits", getattr(self, field.name), 0)


DEFAULT_LIMITS = Limits()
