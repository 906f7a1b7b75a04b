"""Base classes under PsyNeuLink's names, for ``isinstance`` and ``except``."""

from ranvier.component import Component, Handle
from ranvier.errors import NotFoundError
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.ports import Port

__all__ = ["Component", "Mechanism_Base", "ParameterNoValueError", "ParameterPort", "Port"]

Mechanism_Base = Mechanism
ParameterPort = Handle
ParameterNoValueError = NotFoundError
