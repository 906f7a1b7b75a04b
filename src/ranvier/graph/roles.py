"""The roles of nodes, and which of them a user may require or exclude."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import TypeVar

from ranvier import checks
from ranvier.component import Component
from ranvier.errors import NodeRoleError, SettingError
from ranvier.graph.ports import listed

T = TypeVar("T")


class NodeRole(Enum):
    """What a node is to its composition. INPUT, OUTPUT and BIAS can also be required of it."""

    ORIGIN = auto()
    INPUT = auto()
    SINGLETON = auto()
    BIAS = auto()
    INTERNAL = auto()
    CYCLE = auto()
    FEEDBACK_SENDER = auto()
    FEEDBACK_RECEIVER = auto()
    CONTROLLER = auto()
    CONTROL_OBJECTIVE = auto()
    CONTROLLER_OBJECTIVE = auto()
    TARGET = TARGET_INPUT = auto()
    TARGET_INTERNAL = auto()
    SAMPLE = auto()
    LEARNING = auto()
    LEARNING_OBJECTIVE = auto()
    OUTPUT = auto()
    TERMINAL = auto()


_REQUIRABLE = (NodeRole.INPUT, NodeRole.OUTPUT, NodeRole.BIAS)
_EXCLUDABLE = (NodeRole.INPUT.name, NodeRole.OUTPUT.name)


def checked(what: str, role: object, allowed: Collection[T]) -> T:
    """One of some roles."""
    try:
        return checks.one_of(what, role, allowed)
    except SettingError as error:
        raise NodeRoleError(str(error)) from None


def required(node: object, roles: object) -> set[NodeRole]:
    """The roles that a user requires of a node."""
    return {
        checked(f"a required role of {checks.shown(node)}", r, _REQUIRABLE) for r in listed(roles)
    }


def excluded_names(what: str, by_node: Mapping[Component, list[str]]) -> dict[Component, list[str]]:
    """The names of the roles that a user keeps each node from."""
    return {node: [checked(what, name, _EXCLUDABLE) for name in by_node[node]] for node in by_node}


def is_pair(item: object) -> bool:
    """Whether it is a tuple of something and its roles."""
    if not (isinstance(item, tuple) and len(item) == 2):
        return False
    return all(isinstance(role, NodeRole) for role in listed(item[1]))
