"""The weights with which each lane has had its lowest loss."""

from collections.abc import Mapping, Sequence

import numpy as np

from ranvier.component import Slot
from ranvier.ir import Array


class Best:
    """Follows the checks of one call, in so many lanes."""

    def __init__(self, width: int) -> None:
        self._losses = np.full(width, np.inf)
        self._weights: dict[Slot, Array] = {}

    def update(self, losses: Array, weights: Mapping[Slot, Array], lanes: Sequence[int]) -> None:
        """Look at some checks in some lanes. All arrays have the axes (checks, ..., lanes)."""
        losses = np.where(np.isnan(losses), np.inf, losses)
        lowest, checks = losses.min(0), losses.argmin(0)
        if better := [lane for lane in lanes if lowest[lane] < self._losses[lane]]:
            self._losses[better] = lowest[better]
            for slot, stack in weights.items():
                if slot not in self._weights:
                    self._weights[slot] = np.empty((len(lowest), *stack.shape[1:-1]), stack.dtype)
                self._weights[slot][better] = stack[checks[better], ..., better]

    def weights(self, lane: int) -> dict[Slot, Array]:
        """A lane's weights at its best check, or none if no check had a finite loss."""
        has_some = self._losses[lane] < np.inf
        return {slot: by_lane[lane] for slot, by_lane in self._weights.items() if has_some}
