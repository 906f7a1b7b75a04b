"""The public names and signatures. Run this file to record new ones."""

import enum
import importlib
import inspect
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("public_api.txt")
PACKAGES = [
    "ranvier",
    *(f"ranvier.{part}" for part in ("analog", "fitting", "particles", "rules", "search")),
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


def members(kind):
    """What ranvier gives a class, under the class that defines it if that is public."""
    for base in kind.__mro__:
        if base.__module__.startswith("ranvier") and (base is kind or base not in PUBLIC.values()):
            yield from (name for name in vars(base) if not name.startswith("_"))
        else:
            return


def lines():
    for name, value in PUBLIC.items():
        if isinstance(value, enum.EnumType):
            yield from (f"{name}.{member}" for member in value.__members__)
        elif isinstance(value, type) and issubclass(value, Exception):
            yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        elif callable(value):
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


def test_names_and_signatures_are_as_recorded():
    assert sorted(lines()) == RECORD.read_text().splitlines()


@pytest.mark.parametrize("package", PACKAGES)
def test_public_objects_have_docstrings(package):
    own = [value for name, value in PUBLIC.items() if name.rpartition(".")[0] == package]
    assert [value for value in own if callable(value) and not value.__doc__] == []


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines())))
