"""How often a mechanism has executed, as the schedulers of its compositions have it on record."""

from typing import Any

from ranvier.component import State
from ranvier.graph.clock import LIFE, RUN, TRIAL, Time, TimeScale
from ranvier.graph.finishing import EXECUTIONS
from ranvier.graph.journal import Journal, executions


def _count(mechanism: Any, state: State, scale: TimeScale) -> int:
    journals = [record for record in state.histories.values() if isinstance(record, Journal)]
    counting = journals if scale is LIFE else journals[-1:]  # The last is that of the latest run.
    return sum(journal.clock[executions(mechanism), scale] for journal in counting)


def execution_count(mechanism: Any) -> int:
    """How often it has executed: alone, and in every context of every composition."""
    states = {state for host in mechanism.all_hosts() for state in host.all_states()}
    return int(mechanism._calls_alone + sum(_count(mechanism, state, LIFE) for state in states))


def num_executions(mechanism: Any) -> Time:
    """Its executions in its latest time step, pass, trial and run, and in all of a context."""
    state = mechanism.state_in()
    trial, run, life = (_count(mechanism, state, scale) for scale in (TRIAL, RUN, LIFE))
    in_turn = mechanism.observe(EXECUTIONS, state)
    latest = min(trial, in_turn if mechanism.execute_until_finished else 1)
    return Time(latest, latest, trial, run, life)
