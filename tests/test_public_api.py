"""The public names and signatures. Run this file to record new ones.

At a release, copy the record to ``fixtures/public-api-vN.txt``, which is never written again.
"""

import argparse
import enum
import importlib
import inspect
import itertools
import typing
from pathlib import Path

import pytest

from ranvier import checks, cli
from ranvier.functions import effects

RECORD = Path(__file__).with_name("public_api.txt")
PACKAGES = [
    "ranvier",
    *(f"ranvier.{part}" for part in ("analog", "fitting", "particles", "rules", "search")),
    "ranvier.schedules",
]


def signature(function):
    """The arguments, with the defaults that print alike everywhere."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        is_plain = isinstance(default, bool | int | float | str | tuple | enum.Enum | None)
        if default is not parameter.empty and not is_plain:
            default = ...
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def is_call(value):
    """Whether it is a function or a class. An alias of a type is callable too."""
    return callable(value) and not typing.get_origin(value)


def members(kind):
    """What ranvier gives a class, under the class that defines it if that is public."""
    for base in kind.__mro__:
        if base.__module__.startswith("ranvier") and (base is kind or base not in PUBLIC.values()):
            yield from (name for name in vars(base) if not name.startswith("_"))
        else:
            return


def flags(parser, command="ranvier"):
    """A line for each argument of a command, and of the commands under it."""
    places = itertools.count()
    for action in parser._actions:
        if isinstance(action.choices, dict) and action.nargs == argparse.PARSER:
            for name, below in action.choices.items():
                yield from flags(below, f"{command} {name}")
        elif action.dest not in ("help", "version"):
            for name in action.option_strings or [f"argument {next(places)}"]:
                takes = "" if action.nargs == 0 else " VALUE"
                default = "required" if action.required else action.default
                yield f"$ {command} {name}{takes} = {default}"
                yield from (f"$ {command} {name} {choice}" for choice in action.choices or ())


def lines():
    yield from flags(cli._parser())
    for name, value in (PUBLIC | SUBMODULES).items():
        if isinstance(value, enum.EnumType):
            yield from (f"{name}.{member}" for member in value.__members__)
        elif isinstance(value, type) and issubclass(value, Exception):
            yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        elif is_call(value):
            yield name + signature(value)
            for member in set(members(value)) if isinstance(value, type) else ():
                found = getattr(value, member)
                yield f"{name}.{member}{signature(found) if inspect.isroutine(found) else ''}"
        else:
            yield f"{name} = {value!s}" if isinstance(value, str) else name


PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
}
# The docs and the examples use these too.
SUBMODULES = {
    **{f"ranvier.functions.effects.{name}": getattr(effects, name) for name in effects.__all__},
    "ranvier.checks.optional_module": checks.optional_module,
}


def test_names_and_signatures_are_as_recorded():
    assert sorted(lines()) == RECORD.read_text("utf-8").splitlines()


@pytest.mark.parametrize("package", PACKAGES)
def test_public_objects_have_docstrings(package):
    own = [value for name, value in PUBLIC.items() if name.rpartition(".")[0] == package]
    assert [value for value in own if is_call(value) and not value.__doc__] == []


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines())), "utf-8")
