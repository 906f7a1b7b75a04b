"""How much is printed as mechanisms and compositions run."""

from enum import Enum

from ranvier.component.preferences import Preference


class ReportOutput(Enum):
    """What to print after each trial: the inputs and outputs (TERSE), or every node (FULL).

    With USE_PREFS, the nodes are printed whose ``reportOutputPref`` asks for that.
    """

    OFF = 0
    TERSE = ON = 1
    FULL = 2
    USE_PREFS = 3


def report_preference() -> Preference:
    """The attribute ``reportOutputPref``."""
    return Preference(ReportOutput.OFF, ReportOutput.TERSE, ReportOutput.FULL, True, False)


def is_reported(component: object) -> bool:
    """Whether the ``reportOutputPref`` of a component asks for a report."""
    return getattr(component, "reportOutputPref", False) not in (ReportOutput.OFF, False)
