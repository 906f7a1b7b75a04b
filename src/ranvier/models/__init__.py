"""Ready-made compositions, built from ordinary mechanisms and projections."""

from ranvier.models.episodic import EMComposition
from ranvier.models.gru import GRUComposition

__all__ = ["EMComposition", "GRUComposition"]
