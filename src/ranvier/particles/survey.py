"""Read a particle's structure off its modules, and tell which of its members are new.

Nothing reports an edit inside a plain child, so a particle is surveyed before each operation.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from torch import nn

from ranvier.particles import plan as plans
from ranvier.particles.plan import BUFFERS, MODULES, Member, Plan

Place = tuple[nn.Module, str]


class Survey:
    """The plan and the members that are found below some modules.

    ``known`` is what the particle held when it had the plan ``base``; ``latest`` is its species'.
    What was just ``assigned`` to a place does not take over the key of what was there before.
    """

    def __init__(
        self,
        tops: Mapping[int, nn.Module],
        known: Mapping[int, Any],
        base: Plan,
        latest: Plan,
        assigned: Place | None,
    ) -> None:
        self.plan: Plan = {}
        self.members: dict[int, Any] = dict(tops)
        self._known, self._base, self._latest, self._assigned = known, base, latest, assigned
        self._keys = {id(member): key for key, member in {**known, **tops}.items()}
        self._forms = {m.key: m.form for members in base.values() for m in members.values()}
        modules = {id(module): module for top in tops.values() for module in top.modules()}
        self._present = {id(p) for module in modules.values() for p in module._parameters.values()}
        for module in modules.values():
            self._read(self._keys[id(module)], module)

    def _read(self, owner: int, module: nn.Module) -> None:
        members = self.plan[owner] = {}
        for table, name, value, form in plans.contents(module):
            is_assigned = self._assigned is not None and self._assigned == (module, name)
            old = self._base.get(owner, {}).get(name)
            if table == BUFFERS and not is_assigned and old and old.table == BUFFERS:
                key = old.key  # What a buffer is bound to is its particle's own affair.
            elif value is None:
                key = None
            else:
                rival = None if is_assigned else self._latest.get(owner, {}).get(name)
                key = self._key(table, value, form, None if is_assigned else old, rival)
            members[name] = Member(table, key, form)
            if key is not None and value is not None:
                self.members[key] = value
                self._keys[id(value)] = key

    def _key(
        self, table: str, value: Any, form: Hashable, old: Member | None, rival: Member | None
    ) -> int:
        key = self._keys.get(id(value))
        if key is not None and (table == BUFFERS or self._forms.get(key, form) == form):
            return key
        if table != MODULES and old and self._is_vacant(old, table, form):
            # Other values in the same shape, as from load_state_dict(assign=True).
            return old.key  # type: ignore[return-value]
        if rival and rival.key not in self._forms and self._is_vacant(rival, table, form):
            # A relative has made the same edit, and each keeps what it put there.
            return rival.key  # type: ignore[return-value]
        return plans.new_key()

    def _is_vacant(self, member: Member, table: str, form: Hashable) -> bool:
        """Whether a member's key suits a new object, and nothing that is present has it."""
        if member.key is None or member.key in self.members:
            return False
        has_moved = member.key in self._known and id(self._known[member.key]) in self._present
        return (member.table, member.form) == (table, form) and not has_moved
