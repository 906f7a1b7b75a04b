"""Many runs at once: on threads or a cluster, and across the lanes of a vector."""

from ranvier.parallel.crew import Crew, check_executor
from ranvier.parallel.ensemble import Ensemble, Problem
from ranvier.parallel.memory import TooLargeError, require_memory
from ranvier.parallel.threads import get_num_threads, pulse, set_num_threads

__all__ = [
    "Crew",
    "Ensemble",
    "Problem",
    "TooLargeError",
    "check_executor",
    "get_num_threads",
    "pulse",
    "require_memory",
    "set_num_threads",
]
