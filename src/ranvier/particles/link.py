"""The tie between one particle and its species, through which edits go in both directions."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ranvier.particles import plan as plans
from ranvier.particles.copying import LINKS, Memo, duplicate
from ranvier.particles.errors import SpeciesError
from ranvier.particles.plan import BUFFERS, MODULES, PARAMETERS, ROOT, TABLES, Members, Plan
from ranvier.particles.species import LOCK, ParamConfig, Species
from ranvier.particles.survey import Place, Survey


def links_of(module: object) -> list[Link]:
    """The particles that a module is the root or a part of, the oldest first."""
    links: list[Link] = getattr(module, "__dict__", {}).get(LINKS, [])
    return links


class Link:
    """One particle's plan, and its member for each key.

    Modules hold their link and it holds them weakly, so a particle is no reference cycle. A part
    may outlive its root; the link then covers what is left.
    """

    def __init__(self, species: Species, plan: Plan, members: Mapping[int, Any]) -> None:
        self.species, self.plan = species, plan
        self.is_sealed = False
        """Whether a ``ParticleModule`` has wrapped the particle."""
        self._arrivals: dict[int, tuple[torch.Tensor, ParamConfig]] = {}
        self._hold(members)

    @staticmethod
    def founded(root: nn.Module) -> Link:
        """The link of a module as the root of a new species."""
        species = Species()
        link = Link(species, species.plan, {ROOT: root})
        link.welcome(root)
        return link

    @property
    def root(self) -> nn.Module | None:
        """The top of the particle, unless only a part of it is left."""
        return self._modules[ROOT]() if ROOT in self._modules else None

    def members(self) -> dict[int, Any]:
        """Every module, parameter and buffer, by key."""
        modules = {
            key: module for key, ref in self._modules.items() if (module := ref()) is not None
        }
        return modules | self._tensors

    def key_of(self, member: object) -> int | None:
        """The key of one of the particle's own members."""
        return next((key for key, own in self.members().items() if own is member), None)

    def parameters_below(self, top: int) -> dict[int, torch.Tensor]:
        """The parameters in and below one module."""
        below = plans.reachable(self.plan, [top])
        return {key: self._tensors[key] for key, table in below.items() if table == PARAMETERS}

    def welcome(self, value: object) -> None:
        """Note the order in which parameters arrive, with their settings, and take in new parts."""
        modules = list(value.modules()) if isinstance(value, nn.Module) else []
        others = dict.fromkeys(link for m in modules for link in links_of(m) if link is not self)
        brought = {id(tensor): config for link in others for tensor, config in link.settings()}
        arriving = value.parameters() if isinstance(value, nn.Module) else [value]
        for parameter in arriving:
            if isinstance(parameter, nn.Parameter):
                config = copy.deepcopy(brought.get(id(parameter))) or ParamConfig()
                self._arrivals.setdefault(id(parameter), (parameter, config))
        for module in modules:
            self._enter(module)

    def update(self, assigned: Place | None = None, *, catch_up: bool = True) -> None:
        """Tell the species of the particle's own edits, then take over those of its relatives."""
        with LOCK:
            self._publish(assigned)
            if catch_up and self.is_behind:
                self._catch_up()

    @property
    def is_behind(self) -> bool:
        """Whether relatives have changed the structure since the particle was last touched."""
        latest = self.species.plan
        if self.plan is latest:
            return False
        return not all(plans.are_same(own, latest.get(key)) for key, own in self.plan.items())

    def copied(self, memo: Memo) -> Link:
        """The link of a relative that was just made by ``duplicate``."""
        self.species.has_relatives = True
        twins = {key: memo[id(own)] for key, own in self.members().items() if id(own) in memo}
        link = Link(self.species, self.plan, twins)
        link.is_sealed = self.is_sealed
        for twin in twins.values():
            if isinstance(twin, nn.Module) and LINKS in vars(twin):
                links_of(twin).append(link)
        return link

    def __deepcopy__(self, memo: Memo) -> Link:
        self.update(catch_up=False)
        self.species.has_relatives = True
        link = memo[id(self)] = Link(self.species, self.plan, {})
        link.is_sealed = self.is_sealed
        link._hold(copy.deepcopy(self.members(), memo))
        return link

    def __getstate__(self) -> tuple[Any, ...]:
        self.update(catch_up=False)
        members = self.members()
        return self.species.packed(members), self.plan, members, self.is_sealed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        species, self.plan, members, self.is_sealed = state
        self.species, self._arrivals = Species.unpacked(species), {}
        self._hold(members)

    def _hold(self, members: Mapping[int, Any]) -> None:
        self._tensors = {k: m for k, m in members.items() if not isinstance(m, nn.Module)}
        self._modules = {k: weakref.ref(m) for k, m in members.items() if k not in self._tensors}

    def settings(self) -> Iterator[tuple[torch.Tensor, ParamConfig]]:
        """Each tensor that is a parameter, with its settings."""
        yield from self._arrivals.values()
        for key, tensor in self._tensors.items():
            if key in self.species.configs:
                yield tensor, self.species.configs[key]

    def _tops(self) -> dict[int, nn.Module]:
        if (root := self.root) is not None:
            return {ROOT: root}
        own, tops = self.members(), {}
        covered: set[int] = set()
        for key in self.plan:  # Parents come first.
            if key in own and id(own[key]) not in covered:
                tops[key] = own[key]
                covered |= {id(module) for module in own[key].modules()}
        return tops

    def _enter(self, module: nn.Module) -> None:
        """Make a module part of this particle. It stays in any other that still matters."""
        links = links_of(module)
        if LINKS not in vars(module) or self in links:
            return

        def matters(link: Link) -> bool:
            if link.root is None:
                is_own_species = link is links[0] and link.species is not self.species
                return is_own_species and link.species.has_relatives
            is_now_a_part = self in links_of(link.root) or link.root is module
            return link.species.has_relatives or not is_now_a_part

        links[:] = [*filter(matters, links), self]

    def _settle(self, plan: Plan, members: Mapping[int, Any]) -> None:
        """Take on a plan, and let go of the parts that are not in it."""
        before = self.members()
        for key, old in before.items():
            if members.get(key) is not old and self in links_of(old):
                links_of(old).remove(self)
        for member in members.values():
            if isinstance(member, nn.Module):
                self._enter(member)
        self.plan = plan
        self._hold(members)

    def _publish(self, assigned: Place | None) -> None:
        species, known = self.species, self.members()
        found = Survey(self._tops(), known, self.plan, species.plan, assigned)
        for key, original in species.originals.items():
            if known.get(key) is original:
                species.originals[key] = found.members.get(key, original)
        edited = {
            k: new for k, new in found.plan.items() if not plans.are_same(new, self.plan.get(k))
        }
        plan = self.plan
        if edited:
            was_latest = self.plan is species.plan
            latest = plans.merged(self.plan, edited, species.plan)
            if not all(plans.are_same(new, species.plan.get(k)) for k, new in latest.items()):
                species.publish(latest, found.members, self._configs_in_order(found))
            plan = species.plan if was_latest else found.plan
        self._arrivals = {}
        self._settle(plan, found.members)

    def _configs_in_order(self, found: Survey) -> Iterator[tuple[int, ParamConfig]]:
        keys = {id(member): key for key, member in found.members.items()}
        for parameter, config in self._arrivals.values():
            if id(parameter) in keys:
                yield keys[id(parameter)], config
        for key in found.members:
            yield key, ParamConfig()

    def _catch_up(self) -> None:
        latest, own = self.species.plan, self.members()
        wanted = plans.reachable(latest, [key for key in self._tops() if key in latest])
        # An empty buffer slot has no member, and stays empty unless the species changed it.
        had = {member.key for members in self.plan.values() for member in members.values()}
        missing = [
            key for key in wanted if key not in own and not (wanted[key] == BUFFERS and key in had)
        ]
        members = {key: own[key] for key in wanted if key in own} | self._copies(missing, own)
        for key, table in wanted.items():
            old = self.plan.get(key) if key in own else None
            if table == MODULES and not plans.are_same(old, latest[key]):
                _refill(members[key], old or {}, latest[key], members)
        self._settle(latest, members)

    def _copies(self, keys: list[int], own: Mapping[int, Any]) -> dict[int, Any]:
        """Copies of members that relatives added, tied to this particle's own where theirs are."""
        latest, originals = self.species.plan, self.species.originals
        if not originals.keys() >= set(keys):
            raise SpeciesError(
                "this part has outlived the rest of its particle, to which a relative has since "
                "tied it; take the part from a whole particle again"
            )
        memo: Memo = {}
        for key in latest.keys() & keys:
            for table, name, value, _ in plans.contents(originals[key]):
                member = latest[key].get(name)
                if value is None or member is None or member.key is None:
                    continue
                if member.table == table and member.key in own:
                    memo[id(value)] = own[member.key]
        return {key: duplicate(originals[key], memo) for key in keys}


def _refill(module: nn.Module, old: Members, new: Members, members: Mapping[int, Any]) -> None:
    """Give a module the members that a plan lists for it."""
    buffers = dict(module._buffers)
    for table in TABLES:
        getattr(module, table).clear()
    module._non_persistent_buffers_set.clear()
    for name, member in new.items():
        value = None if member.key is None else members.get(member.key)
        if member.table == BUFFERS:
            value = buffers[name] if old.get(name) == member else value
            if not member.form:
                module._non_persistent_buffers_set.add(name)
        vars(module).pop(name, None)
        getattr(module, member.table)[name] = value
    if isinstance(module, nn.ParameterList):
        module._size = len(module._parameters)
    elif isinstance(module, nn.ParameterDict):
        module._keys = dict.fromkeys(module._parameters)
