"""The types of a graph's values: how they are spelt, which fit which, and what they may hold."""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ranvier import checks
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.limits import LONGEST_TYPE


class Type(NamedTuple):
    """A plain type, or a container with the types of its items."""

    name: str
    items: tuple["Type", ...] = ()

    def __str__(self) -> str:
        if self.name not in _CONTAINERS:
            return self.name
        return f"{self.name}[{', '.join(map(str, self.items)) or '()'}]"

    def mentions(self, other: "Type") -> bool:
        """Whether this is the other type, or holds it at any depth."""
        return self == other or any(item.mentions(other) for item in self.items)


TENSOR, INT, FLOAT, BOOL, STR = map(Type, ("Tensor", "int", "float", "bool", "str"))
NUMBER, DEVICE, NONE = map(Type, ("number", "Device", "NoneType"))
OBJECT = Type("object")
"""The module itself, or a function. Neither is a value that a graph can compute with."""

_PLAIN = {of.name: of for of in (TENSOR, INT, FLOAT, BOOL, STR, NUMBER, DEVICE, NONE)}
_PLAIN |= {"None": NONE, "Scalar": NUMBER, "Function": OBJECT}
_CONTAINERS = {"Optional": 1, "List": 1, "Dict": 2, "Tuple": None}
_TOKEN = re.compile(r"[\w.]+|\[\s*\]|\(\s*\)|\S")
_WHOLE_NUMBERS = range(-(2**63), 2**63)


def parse_type(text: object, variables: str = "") -> Type:
    """The type that a ``type_repr`` spells. Each letter of ``variables`` is a type too."""
    if not isinstance(text, str) or len(text) > LONGEST_TYPE:
        raise GraphIRBuildError(
            f"a type must be text of at most {LONGEST_TYPE} characters, not {checks.shown(text)}"
        )
    return _parsed(text, variables)


@functools.lru_cache(1024)
def _parsed(text: str, variables: str) -> Type:
    tokens = ["", *reversed([token.replace(" ", "") for token in _TOKEN.findall(text)])]

    def takes(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def container(name: str) -> Type:
        if not takes("["):
            raise ValueError
        items = [] if name == "Tuple" and takes("()") else [one()]
        while takes(","):
            items.append(one())
        if not takes("]") or _CONTAINERS[name] not in (None, len(items)):
            raise ValueError
        return optional(items[0]) if name == "Optional" else Type(name, tuple(items))

    def one() -> Type:
        name = tokens.pop()
        if name in _CONTAINERS:
            found = container(name)
        elif name.startswith("__torch__."):
            found = OBJECT
        else:
            found = Type(name) if name in tuple(variables) else _PLAIN[name]
        while tokens[-1] in ("?", "[]"):
            found = optional(found) if tokens.pop() == "?" else Type("List", (found,))
        return found

    try:
        found = one()
        if tokens == [""]:
            return found
    except (KeyError, ValueError):
        pass
    raise GraphIRBuildError(
        f"the type {text!r} is not supported; use {', '.join(_PLAIN)} or __torch__.<name>, "
        f"alone or in {', '.join(_CONTAINERS)}"
    )


def optional(of: Type) -> Type:
    """The type that may be None too."""
    return of if of.name == "Optional" or of == NONE else Type("Optional", (of,))


def fits(given: Type, wanted: Type) -> bool:
    """Whether a value of one type may stand for the other. Lists and dicts must match exactly."""
    if given == wanted:
        return True
    if wanted.name == "Optional":
        inner = given.items[0] if given.name == "Optional" else given
        return given == NONE or fits(inner, wanted.items[0])
    if given.name == wanted.name == "Tuple":
        return len(given.items) == len(wanted.items) and all(map(fits, given.items, wanted.items))
    return wanted == NUMBER and given in (INT, FLOAT)


def conformed(value: Any, of: Type) -> Any:
    """A copy of some data as a type has it. JSON's lists and whole numbers are converted."""
    is_whole = isinstance(value, int) and int(value) in _WHOLE_NUMBERS
    match of.name:
        case "NoneType" | "Optional" if value is None:
            return None
        case "Optional":
            return conformed(value, of.items[0])
        case "Tensor" if isinstance(value, torch.Tensor):
            return value.detach().clone()
        case "bool" if is_whole and value in (0, 1):
            return bool(value)
        case "int" | "number" if is_whole:
            return int(value)
        case "float" | "number" if is_whole or isinstance(value, float):
            return float(value)
        case "str" if isinstance(value, str):
            return value
        case "Device" if isinstance(value, str | torch.device):
            try:
                return torch.device(value)
            except RuntimeError:
                pass
        case "List" if isinstance(value, list | tuple):
            return [conformed(item, of.items[0]) for item in value]
        case "Tuple" if isinstance(value, list | tuple) and len(value) == len(of.items):
            return tuple(map(conformed, value, of.items))
        case "Dict" if isinstance(value, Mapping):
            keys, items = of.items
            return {conformed(key, keys): conformed(item, items) for key, item in value.items()}
    raise GraphIRBuildError(f"{checks.shown(value)} is not of the type {of}")


def blank(of: Type) -> Any:
    """Some value of a type, for one that is declared and never set."""
    if of.name == "Tuple":
        return tuple(map(blank, of.items))
    blanks = {"Tensor": torch.empty(0), "str": "", "Device": "cpu", "List": [], "Dict": {}}
    return conformed(None if fits(NONE, of) else blanks.get(of.name, 0), of)
