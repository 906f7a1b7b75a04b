"""Update rules as torch optimizers, files and pictures, and optimizers that come as graph dicts.

Importing this package does not load torch. The names that need it load it when they are used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.rule import Rule
from ranvier.rules.shipped import (
    adabelief,
    adagrad,
    adam,
    adamw,
    bcm,
    evolved,
    hebbian,
    kohonen,
    lamb,
    lion,
    lookahead,
    muon,
    oja,
    radam,
    reward_hebbian,
    rmsprop,
    rprop,
    schedule_free,
    sgd,
    signsgd,
    soap,
)
from ranvier.updates.matrix import eigenbasis, inverse_root, orthogonalize
from ranvier.updates.settings import scheduled

if TYPE_CHECKING:
    from ranvier.rules.graphs.checking import KINDS
    from ranvier.rules.graphs.genes import NodeGene
    from ranvier.rules.graphs.genome import ConnectionGene, Genome
    from ranvier.rules.graphs.limits import Limits
    from ranvier.rules.graphs.rebuilding import (
        genome_from_graph_dict,
        rebuild,
        rebuild_and_script,
        to_graph_dict,
    )
    from ranvier.rules.optimizer import RuleOptimizer

__all__ = [
    "KINDS",
    "ConnectionGene",
    "Genome",
    "GraphIRBuildError",
    "Limits",
    "NodeGene",
    "Rule",
    "RuleOptimizer",
    "adabelief",
    "adagrad",
    "adam",
    "adamw",
    "bcm",
    "eigenbasis",
    "evolved",
    "genome_from_graph_dict",
    "hebbian",
    "inverse_root",
    "kohonen",
    "lamb",
    "lion",
    "lookahead",
    "muon",
    "oja",
    "orthogonalize",
    "radam",
    "rebuild",
    "rebuild_and_script",
    "reward_hebbian",
    "rmsprop",
    "rprop",
    "schedule_free",
    "scheduled",
    "sgd",
    "signsgd",
    "soap",
    "to_graph_dict",
]

_LAZY = {
    "graphs.checking": ("KINDS",),
    "graphs.genes": ("NodeGene",),
    "graphs.genome": ("ConnectionGene", "Genome"),
    "graphs.limits": ("Limits",),
    "graphs.rebuilding": (
        "genome_from_graph_dict",
        "rebuild",
        "rebuild_and_script",
        "to_graph_dict",
    ),
    "optimizer": ("RuleOptimizer",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            checks.require_torch(f"{__name__}.{name}")
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"{__name__} has no {name!r}.{checks.suggestion(name, __all__)}")


def __dir__() -> list[str]:
    return __all__
