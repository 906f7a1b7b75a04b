"""The parameters of a mechanism and of its functions, by the names that control knows them by."""

from collections import Counter
from typing import Any

from ranvier import checks
from ranvier.component import Component, Handle
from ranvier.errors import NotFoundError

_ROLES = {
    "function": "function",
    "integrator_function": "integrator_function",
    "noise": "noise_source",
}
"""What follows a name that several parts have, and the attribute that holds such a part."""


class ParameterPorts(dict[str, Handle]):
    """Handles by name. Where parts share a name, it is followed by the part: ``offset-function``.

    A handle, an alias or a position finds one too.
    """

    def __init__(self, member: Any) -> None:
        self._member = member
        owners = (member, *member.functions())
        handles = [owner.handle(name) for owner in owners for name in owner.specs]
        shared = Counter(handle.name for handle in handles)
        names = [h.name if shared[h.name] == 1 else self._full_name(h) for h in handles]
        pairs = zip(names, handles, strict=True)
        super().__init__({name: handle for name, handle in pairs if names.count(name) == 1})

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        return list(self)

    def __missing__(self, key: object) -> Handle:
        for position, handle in enumerate(self.values()):
            aliases = (a for a, name in handle.component._aliases().items() if name == handle.name)
            if key in (handle, position, self._full_name(handle), *aliases):
                return handle
        full_names = [name for name in self if name.partition("-")[0] == key]
        hint = f" Say which: {full_names}." if full_names else checks.suggestion(key, self)
        raise NotFoundError(f"{self._member!r} has no one parameter {key!r} for control.{hint}")

    def _full_name(self, handle: Handle) -> str:
        return f"{handle.name}-{self._role(handle.component)}"

    def _role(self, part: Any) -> str:
        for role, attribute in _ROLES.items():
            function = getattr(self._member, attribute, None)
            if isinstance(function, Component) and part in function.parts():  # type: ignore[attr-defined]
                return role
        return "self" if part is self._member else type(part).__name__
