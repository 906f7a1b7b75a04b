"""The error for particles and populations that cannot be combined or edited as asked."""

from ranvier.errors import RanvierError


class SpeciesError(RanvierError, ValueError):
    """Particles are of different species, or one of them is in no state to take part."""
