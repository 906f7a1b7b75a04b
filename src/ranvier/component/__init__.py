"""What functions, mechanisms and projections share: parameters, and a place for their state."""

from ranvier.component.base import Component, Host
from ranvier.component.parameter import Fixed, Handle, Once, Parameter, Setting
from ranvier.component.rows import Later, Rows
from ranvier.component.scope import Scope, evaluate, fresh_seed
from ranvier.component.state import Context, ContextKey, Slot, State, Version

__all__ = [
    "Component",
    "Context",
    "ContextKey",
    "Fixed",
    "Handle",
    "Host",
    "Later",
    "Once",
    "Parameter",
    "Rows",
    "Scope",
    "Setting",
    "Slot",
    "State",
    "Version",
    "evaluate",
    "fresh_seed",
]
