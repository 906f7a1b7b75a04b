"""Ways to search over a population, with one ask/tell interface."""

from ranvier.particles.methods.base import Method
from ranvier.particles.methods.covariance import CMAES
from ranvier.particles.methods.differential import DifferentialEvolution
from ranvier.particles.methods.genetic import GeneticAlgorithm
from ranvier.particles.methods.pgpe import PGPE
from ranvier.particles.methods.record import Generation, Result
from ranvier.particles.methods.swarm import ParticleSwarm

__all__ = [
    "CMAES",
    "PGPE",
    "DifferentialEvolution",
    "Generation",
    "GeneticAlgorithm",
    "Method",
    "ParticleSwarm",
    "Result",
]
