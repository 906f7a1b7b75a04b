"""Search for update rules: score many on a task, or evolve new ones."""

from ranvier.search.evolution import evolve
from ranvier.search.funnel import Stage
from ranvier.search.population import Candidate, Generation
from ranvier.search.result import Result
from ranvier.search.scoring import evaluate
from ranvier.search.task import Task
from ranvier.search.tuning import tune
from ranvier.search.variation import crossover, mutate

__all__ = [
    "Candidate",
    "Generation",
    "Result",
    "Stage",
    "Task",
    "crossover",
    "evaluate",
    "evolve",
    "mutate",
    "tune",
]
