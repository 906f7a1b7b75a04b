"""Resets as the integrating mechanisms have them, and the other names of their parameters."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ranvier import checks
from ranvier.component import Scope, Setting, Slot
from ranvier.functions.stateful import stateful
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.parameter_ports import ParameterPorts
from ranvier.ir import Node


class _HasInitializers(Setting[Any]):
    """Until it is set, it tells whether the mechanism integrates."""

    def __init__(self) -> None:
        super().__init__(lambda what, value: value if value is None else checks.flag(what, value))

    def __get__(self, mechanism: Any, owner: type) -> Any:
        if mechanism is None:
            return self
        given = vars(mechanism).get(self._name)
        return mechanism.keeps_state if given is None else given


class Stateful(Mechanism):
    """A mechanism that can integrate. With ``has_initializers = False``, no reset reaches it."""

    has_initializers = _HasInitializers()
    synonyms: ClassVar[dict[str, str]] = {}
    """Other names of its parameters, each with the parameter's own."""

    @property
    def keeps_state(self) -> bool:
        """Whether it now integrates its input."""
        return bool(stateful(self.function.parts()))

    def restart(self, scope: Scope, start: Sequence[Node] | None = None) -> None:
        """Go back to the state before the first execution, unless that is switched off."""
        if vars(self).get("has_initializers") is not False:
            self.start_again(scope, start)

    def start_again(self, scope: Scope, start: Sequence[Node] | None) -> None:
        """The formula of a reset that is not switched off.

        ``scope`` and ``start`` are as for ``restart``.
        """
        super().restart(scope, start)

    @classmethod
    def _aliases(cls) -> dict[str, str]:
        return super()._aliases() | cls.synonyms

    def _synonyms(self) -> dict[str, str]:
        return {**getattr(self.function, "synonyms", {}), **self.synonyms}

    def find_parameter(self, name: str) -> Slot:
        """The slot of a parameter of this mechanism or of its function, by any of its names."""
        return super().find_parameter(self._synonyms().get(name, name))

    @property
    def parameter_ports(self) -> ParameterPorts:
        """Its own and its function's parameters, by all their names."""
        ports = super().parameter_ports
        ports |= {other: ports[name] for other, name in self._synonyms().items()}
        return ports
