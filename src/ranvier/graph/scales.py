"""How often learning shows its state to callbacks, and how often it keeps a record."""

from typing import NamedTuple

from ranvier import checks
from ranvier.keywords import MINIBATCH, TRIAL, LearningScale

Scale = LearningScale | None

RANKS: dict[Scale, int] = {scale: rank for rank, scale in enumerate([*LearningScale, None])}
"""The scales, from the most frequent to never."""


def as_scale(what: str, value: object) -> Scale:
    """A scale of learning, or None."""
    return checks.one_of(what, value, RANKS)


class Scales(NamedTuple):
    """The ``synch_*`` and ``retain_*`` options."""

    synch_projection_matrices_with_torch: Scale = TRIAL
    synch_node_variables_with_torch: Scale = TRIAL
    synch_node_values_with_torch: Scale = TRIAL
    synch_results_with_torch: Scale = TRIAL
    retain_torch_sample_values: Scale = None
    retain_torch_targets: Scale = None
    retain_torch_losses: Scale = MINIBATCH
