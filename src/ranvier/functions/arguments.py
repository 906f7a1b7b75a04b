"""The arguments of a user's function, and functions that are given as text."""

import ast
import builtins
import dis
import inspect
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks

STANDARD = ("self", "owner", "context", "params")
"""Arguments that a function may ask for, which are not parameters."""

_NAMESPACE = {**vars(builtins), "np": np, "numpy": np, "math": math}


class Arguments(NamedTuple):
    """What a function takes after its variable."""

    defaults: dict[str, Any]
    required: list[str]
    standard: list[str]


def arguments_of(function: Callable[..., Any]) -> Arguments:
    """The arguments that can be given by name. A built-in function is taken to have none."""
    found = Arguments({}, [], [])
    try:
        signature = None if isinstance(function, np.ufunc) else inspect.signature(function)
    except ValueError:
        signature = None
    for name, argument in list(signature.parameters.items() if signature else ())[1:]:
        if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            continue
        if argument.default is not argument.empty:
            found.defaults[name] = argument.default
        if name in STANDARD:
            found.standard.append(name)
        # A decorator may supply what the function inside it requires.
        elif argument.default is argument.empty and not hasattr(function, "__wrapped__"):
            found.required.append(name)
    return found


def uses(function: Callable[..., Any], argument: str) -> bool:
    """Whether a function's code may read one of its arguments."""
    code = getattr(function, "__code__", None)
    if code is None or argument not in code.co_varnames or argument in code.co_cellvars:
        return True
    loaded = (step.argval for step in dis.get_instructions(code) if "FAST" in step.opname)
    return any(argument in (names if isinstance(names, tuple) else [names]) for names in loaded)


class Expression:
    """A Python expression as a function of ``variable``, and of the other names in it."""

    def __init__(self, what: str, text: str, given: Collection[str]) -> None:
        try:
            tree = ast.parse(text.strip(), mode="eval")
        except SyntaxError as error:
            raise checks.refuse(what, f"a Python expression ({error.msg})", text) from None
        nodes = list(ast.walk(tree))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        free = dict.fromkeys(name.id for name in names if name.id not in {*bound, "variable"})
        asked = [name for name in free if name in given or name not in _NAMESPACE]
        self.__name__, self._arguments = text, ("variable", *asked)

    def __call__(self, variable: object, /, **values: object) -> Any:
        """The expression's value."""
        return eval(self.__name__, {**_NAMESPACE, "variable": variable, **values})

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind) for name in self._arguments])
