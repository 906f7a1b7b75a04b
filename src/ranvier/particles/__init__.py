"""Arithmetic on whole networks, and search over populations of them."""

from ranvier.particles.errors import SpeciesError
from ranvier.particles.fitness import EachMember, Supervised
from ranvier.particles.methods import (
    CMAES,
    PGPE,
    DifferentialEvolution,
    Generation,
    GeneticAlgorithm,
    Method,
    ParticleSwarm,
    Result,
)
from ranvier.particles.module import NytoModule
from ranvier.particles.population import Population
from ranvier.particles.product import ParamProduct
from ranvier.particles.species import ParamConfig
from ranvier.particles.wrapper import GetNytoModule, ParticleModule, PMProduct

__all__ = [
    "CMAES",
    "PGPE",
    "DifferentialEvolution",
    "EachMember",
    "Generation",
    "GeneticAlgorithm",
    "GetNytoModule",
    "Method",
    "NytoModule",
    "PMProduct",
    "ParamConfig",
    "ParamProduct",
    "ParticleModule",
    "ParticleSwarm",
    "Population",
    "Result",
    "SpeciesError",
    "Supervised",
]
