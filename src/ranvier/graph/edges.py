"""Whether the receiver of a projection waits for its sender."""

from enum import Enum

from ranvier import checks
from ranvier import keywords as kw


class EdgeType(Enum):
    """The values of ``feedback``. FLEXIBLE is feedback only where that is needed to open a loop."""

    NON_FEEDBACK = False
    FEEDBACK = True
    FLEXIBLE = "MAYBE"


def as_feedback(what: str, value: object) -> bool | str | None:
    """A projection's own ``feedback``: the value of an ``EdgeType``, or None to leave it open."""
    return None if value is None else as_edge_type(what, value).value


def as_edge_type(what: str, value: object) -> EdgeType:
    """An ``EdgeType`` from itself, its value, None or the keyword ``FEEDBACK``."""
    if isinstance(value, EdgeType):
        return value
    choice = checks.one_of(what, value, (False, True, None, kw.FEEDBACK, EdgeType.FLEXIBLE.value))
    return EdgeType.FLEXIBLE if choice == EdgeType.FLEXIBLE.value else EdgeType(bool(choice))
