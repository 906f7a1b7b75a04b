"""Many runs at once: on threads or a cluster, and across the lanes of a vector."""

from ranvier.memory import TooLargeError, require_memory
from ranvier.parallel.ensemble import Ensemble, Problem
from ranvier.parallel.threads import get_num_threads, pulse, set_num_threads
from ranvier.parallel.workers import DaskClient, Workers, check_executor

__all__ = [
    "DaskClient",
    "Ensemble",
    "Problem",
    "TooLargeError",
    "Workers",
    "check_executor",
    "get_num_threads",
    "pulse",
    "require_memory",
    "set_num_threads",
]
