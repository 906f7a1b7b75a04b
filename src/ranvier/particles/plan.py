"""The structure of a tree of modules as plain data: which member is under which name.

Every module, parameter and buffer has a key, which is the same for its counterpart in each
relative, in any process. A plan holds no tensors and no modules, and is never changed.
"""

import uuid
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import nn

PARAMETERS, BUFFERS, MODULES = TABLES = ("_parameters", "_buffers", "_modules")
ROOT = 0


class Member(NamedTuple):
    """What one name of a module stands for."""

    table: str
    key: int | None
    """None for an empty slot."""
    form: Hashable
    """What counterparts have in common: a shape, a kind of module, or whether a buffer is saved."""


Members = dict[str, Member]
Plan = dict[int, Members]
"""The members of each module."""


def new_key() -> int:
    """A key that no process has used. Seeding a generator does not repeat it."""
    return uuid.uuid4().int


def contents(module: nn.Module) -> Iterator[tuple[str, str, Any, Hashable]]:
    """The table, name, value and form of each direct member."""
    for name, parameter in module._parameters.items():
        has_shape = parameter is not None and not nn.parameter.is_lazy(parameter)
        yield PARAMETERS, name, parameter, tuple(parameter.shape) if has_shape else None  # type: ignore[union-attr]
    for name, buffer in module._buffers.items():
        yield BUFFERS, name, buffer, name not in module._non_persistent_buffers_set
    for name, child in module._modules.items():
        yield MODULES, name, child, None if child is None else _kind_of(child)


def _kind_of(module: nn.Module) -> tuple[str, ...]:
    """A module that is parametrised or pruned becomes another kind, which relatives must copy."""
    hooks = [type(hook) for hook in module._forward_pre_hooks.values()]
    rewrites = [kind for kind in hooks if kind.__module__.startswith("torch.nn.utils")]
    # With the bases, because a class that is generated may keep the name of the one it extends.
    return tuple(kind.__qualname__ for kind in (type(module), *type(module).__bases__, *rewrites))


def reachable(plan: Plan, tops: Iterable[int]) -> dict[int, str]:
    """The key and table of some modules and of everything below them, in torch's order."""
    found: dict[int, str] = {}
    stack = list(tops)[::-1]
    while stack:
        if (key := stack.pop()) in found:
            continue
        found[key] = MODULES
        children = []
        for member in plan[key].values():
            if member.key is None:
                continue
            if member.table == MODULES:
                children.append(member.key)
            else:
                found[member.key] = member.table
        stack += children[::-1]
    return found


def are_same(first: Members | None, second: Members | None) -> bool:
    """Whether two modules have the same members in the same order, which a Sequential runs in."""
    if first is None or second is None or first is second:
        return first is second
    return list(first.items()) == list(second.items())


def merged(base: Plan, edited: Mapping[int, Members], latest: Plan) -> Plan:
    """The latest plan, with the edits that were made to an earlier one. The edits win."""
    plan = {**base, **latest}
    for key, members in edited.items():
        before = base.get(key, {})
        if key not in latest or are_same(latest[key], before):
            plan[key] = members
            continue
        removed = before.keys() - members.keys()
        plan[key] = {name: member for name, member in latest[key].items() if name not in removed}
        plan[key] |= {name: new for name, new in members.items() if before.get(name) != new}
    return {key: plan[key] for key, table in reachable(plan, [ROOT]).items() if table == MODULES}
