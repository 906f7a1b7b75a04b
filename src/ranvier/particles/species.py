"""What relatives have in common: the latest structure, and a setting for each parameter.

A species keeps no history. A particle that is behind compares its own plan with the latest, so
catching up costs the same after one change as after thousands, and nothing replaced stays alive.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ranvier.particles import plan as plans
from ranvier.particles.plan import PARAMETERS, ROOT, Plan

LOCK = threading.RLock()
"""Held while any species, or a particle's view of one, changes."""

_living: weakref.WeakValueDictionary[Hashable, Species] = weakref.WeakValueDictionary()
_process = plans.new_key()


def _after_fork() -> None:
    global _process
    _process = plans.new_key()
    LOCK._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@dataclass
class ParamConfig:
    """How one parameter takes part in arithmetic, throughout its species.

    One that is not ``operational`` is taken from the left operand: as a copy if ``clone`` is set,
    and otherwise as the very same object. Further attributes may be stored here, and are kept.
    """

    operational: bool = True
    clone: bool = True

    @property
    def is_shared(self) -> bool:
        """Whether a result holds its left operand's own parameter."""
        return not (self.operational or self.clone)


class Species:
    """One structure, as it is now."""

    def __init__(self, identity: Hashable = None) -> None:
        self.identity = identity or plans.new_key()
        self.plan: Plan = {ROOT: {}}
        self.edits: dict[int, int] = {}
        """How many versions each process has made: a vector clock."""
        self.configs: dict[int, ParamConfig] = {}
        self.config_edits = 0
        self.numbers: dict[int, int] = {}
        self.originals: dict[int, Any] = {}
        """The members that some relative may lack, as their authors hold them."""
        self.has_relatives = False
        _living[self.identity] = self

    def publish(
        self, plan: Plan, members: Mapping[int, Any], configs: Iterable[tuple[int, ParamConfig]]
    ) -> None:
        """Make a plan the latest. ``configs`` covers its new parameters, in order of arrival."""
        before, after = plans.reachable(self.plan, [ROOT]), plans.reachable(plan, [ROOT])
        self.plan = plan
        self.edits[_process] = self.edits.get(_process, 0) + 1
        for table in (self.configs, self.numbers, self.originals):
            for key in table.keys() - after.keys():
                del table[key]
        if self.has_relatives:
            self.originals |= {key: members.get(key) for key in after.keys() - before.keys()}
        number = max(self.numbers.values(), default=-1)
        for key, config in configs:
            if after.get(key) == PARAMETERS and key not in self.configs:
                number += 1
                self.configs[key], self.numbers[key] = config, number

    def packed(self, own: Mapping[int, Any]) -> dict[str, Any]:
        """The state to pickle with a particle, whose own members stand in for the originals."""
        self.has_relatives = True
        originals = {key: own.get(key, original) for key, original in self.originals.items()}
        return {**vars(self), "originals": originals}

    @staticmethod
    def unpacked(state: dict[str, Any]) -> Species:
        """The living species that a pickled one is, brought up to date if the pickle is newer."""
        identity, edits = state["identity"], state["edits"]
        with LOCK:
            while (species := _living.get(identity)) is not None:
                if _includes(species.edits, edits) or _includes(edits, species.edits):
                    break
                # Two processes changed the structure, unknown to each other: the species has split.
                identity = (identity, tuple(sorted(edits.items())))
            species = species or Species(identity)
            own, theirs = species.configs, state["configs"]
            are_theirs_newer = state["config_edits"] > species.config_edits
            configs = own | theirs if are_theirs_newer else theirs | own
            if not _includes(species.edits, edits):
                kept = species.originals
                species.plan, species.edits = state["plan"], dict(edits)
                species.numbers = dict(state["numbers"])
                species.originals = {k: kept.get(k, new) for k, new in state["originals"].items()}
            species.configs = {key: configs[key] for key in species.numbers}
            species.config_edits = max(species.config_edits, state["config_edits"])
            species.has_relatives = True
            return species


def _includes(edits: Mapping[int, int], others: Mapping[int, int]) -> bool:
    return all(edits.get(process, 0) >= count for process, count in others.items())
