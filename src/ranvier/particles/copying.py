"""Copy a tree of modules so that the copy shares nothing that can change."""

import copy
from collections import OrderedDict
from typing import Any, TypeVar

import torch
from torch import nn

from ranvier.particles.plan import TABLES

T = TypeVar("T")
Memo = dict[int, Any]
"""As in ``copy.deepcopy``: what takes the place of each object, by its id."""

LINKS = "_species_links"
"""The attribute in which a ``NytoModule`` lists the particles that it is part of."""


def parameter_like(parameter: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A new leaf that holds the values, with a parameter's class, attributes and trainability."""
    if type(parameter) is nn.Parameter:
        is_real = values.is_floating_point() or values.is_complex()
        twin: torch.Tensor = nn.Parameter(values, parameter.requires_grad and is_real)
        vars(twin).update(vars(parameter))
    else:
        twin = copy.deepcopy(parameter)
        twin.data = values
    return twin


def duplicate(original: T, memo: Memo) -> T:
    """A deep copy, in no species, with what ``memo`` gives in place of some of its members.

    Where ``deepcopy`` would fail, this goes on: a computed tensor is copied without its graph, and
    an attribute that cannot be copied, such as a lock or an open file, is shared.
    """
    modules = _modules_to_copy(original, memo)
    attributes = [value for module in modules for value in vars(module).values()]
    attributes += [buffer for module in modules for buffer in module._buffers.values()]
    for value in [original, *attributes]:
        # Most of a module is empty tables of hooks, which deepcopy is slow to go through.
        if type(value) in (dict, OrderedDict, set) and not value:
            memo.setdefault(id(value), type(value)())
        elif isinstance(value, torch.Tensor) and not value.is_leaf:
            memo.setdefault(id(value), value.detach().clone())
    memo.update({id(vars(module)[LINKS]): [] for module in modules if LINKS in vars(module)})
    prepared = dict(memo)
    try:
        return copy.deepcopy(original, memo)
    except (TypeError, RuntimeError, copy.Error):
        memo.clear()
        memo.update(prepared | _beyond_copying(modules, prepared))
        return copy.deepcopy(original, memo)


def _modules_to_copy(top: object, memo: Memo) -> list[nn.Module]:
    found: dict[int, nn.Module] = {}
    stack = [top]
    while stack:
        module = stack.pop()
        if isinstance(module, nn.Module) and id(module) not in memo and id(module) not in found:
            found[id(module)] = module
            stack += module._modules.values()
    return list(found.values())


def _beyond_copying(modules: list[nn.Module], memo: Memo) -> Memo:
    """A stand-in for each attribute that ``deepcopy`` refuses."""
    stand_ins: Memo = {}
    outside = memo | {id(module): module for module in modules}
    for module in modules:
        for name, value in vars(module).items():
            if name in TABLES:
                continue
            try:
                copy.deepcopy(value, dict(outside))
            except (TypeError, RuntimeError, copy.Error):
                is_container = isinstance(value, list | dict | set)
                stand_ins[id(value)] = copy.copy(value) if is_container else value
    return stand_ins
