"""Arithmetic on whole networks, and search over populations of them."""

# ruff: noqa: E402
from typing import TYPE_CHECKING

from ranvier import checks as _checks

_checks.require_torch("ranvier.particles")

from ranvier.parallel.environment import Environment
from ranvier.parallel.episodes import Episode
from ranvier.particles.absent import absent
from ranvier.particles.episodes import Episodes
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
from ranvier.particles.operators import binary_lambda_wrapper, unary_lambda_wrapper
from ranvier.particles.population import Population
from ranvier.particles.product import ModuleID as ModuleID
from ranvier.particles.product import ParamDict as ParamDict
from ranvier.particles.product import ParamID as ParamID
from ranvier.particles.product import ParamProduct
from ranvier.particles.product import ParamType as ParamType
from ranvier.particles.species import ParamConfig
from ranvier.particles.wrapper import GetNytoModule, ParticleModule, PMProduct

__all__ = [
    "CMAES",
    "PGPE",
    "DifferentialEvolution",
    "EachMember",
    "Environment",
    "Episode",
    "Episodes",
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
    "binary_lambda_wrapper",
    "unary_lambda_wrapper",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise absent(__name__, name, __all__)
