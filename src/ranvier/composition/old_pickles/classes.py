"""What the first release's pickles name in modules that no longer have it."""

from collections import namedtuple
from typing import Any

from ranvier.composition import results
from ranvier.composition.old_pickles.sweeps import members_of, table_of
from ranvier.graph.recurrent import RecurrentTransferMechanism as RecurrentTransferMechanism
from ranvier.graph.reporting import ReportOutput as ReportOutput
from ranvier.graph.scales import Scales as Scales
from ranvier.training.recorder import _picked as _picked
from ranvier.training.reports import ReportParams as ReportParams

Course = namedtuple("Course", "source patterns trials epochs is_streamed")
Cursor = namedtuple("Cursor", "pace data step")
Hooks = namedtuple(
    "Hooks",
    "before_minibatch after_minibatch before_trial after_trial before_pass after_pass "
    "before_time_step after_time_step",
)
Options = namedtuple("Options", "mode request given starts hooks progress values starts_logs")
Regime = namedtuple(
    "Regime",
    "epochs steps num_trials batch repeats shuffles patience min_delta rates scales refreshes "
    "reward",
)


class Crew:
    """The workers of a fitness, which starts new ones."""


class Ledger:
    """The arrays of a sweep."""


class Recipe:
    """What the members of a sweep have in common."""


class Sweep(results.Sweep):
    """Turns into today's ``Sweep`` when it gets its attributes."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        members = members_of(state["_recipe"])
        super().__init__(members, table_of(members, state["_recipe"], state["_ledger"]))
        self._made = state["_members"]
        self.__class__ = results.Sweep  # type: ignore[assignment]
