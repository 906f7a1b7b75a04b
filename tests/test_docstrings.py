"""Each public docstring covers each argument, and its examples are true.

Run this file to list the arguments that are not covered.
"""

import doctest
import enum
import inspect
import re

import pytest
import torch
from test_public_api import PUBLIC, members

import ranvier as rv
from ranvier import analog, particles
from ranvier.analog import PulsedDevice

MOST_IN_PROSE = 2
"""With more arguments than this, a docstring must list them under "Args:"."""

# A release offered these by accident. They stay, but the reference leaves them out.
INTERNAL = {"adopt", "select", "plan", "history", "state_for", "state_in", "use_rule", "observe"}


def listed(doc):
    """The names that have an entry under "Args:" or "Attributes:"."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?|\n)+)", inspect.cleandoc(doc), re.M)
    return set(re.findall(r"^    \**(\w+): ", "\n".join(sections), re.M))


def missing(function, docs):
    """The arguments that none of some docstrings covers. The first one is the function's own."""
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
    covered = set().union(*map(listed, docs))
    if len(names) <= MOST_IN_PROSE:
        covered.update(*(re.findall(r"``\**(\w+)", doc) for doc in docs))
    return [name for name in names if name not in covered and not name.startswith("_")]


def own_bases(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("ranvier")]


def documented():
    """Each public function, class and method, with its docstring and those that it inherits."""
    for value in PUBLIC.values():
        if inspect.isfunction(value):
            yield value, [value.__doc__]
        if not isinstance(value, type) or isinstance(value, enum.EnumType) or not own_bases(value):
            continue
        if not issubclass(value, Exception):
            yield value, [base.__doc__ for base in own_bases(value)]
        for name in sorted(set(members(value)) - INTERNAL):
            if inspect.isroutine(method := getattr(value, name)):
                bases = [base for base in own_bases(value) if hasattr(base, name)]
                # The arguments of a formula are the parameters of its class.
                shared = [base.__doc__ for base in bases] if name == "formula" else []
                yield method, [getattr(base, name).__doc__ for base in bases] + shared


def gaps():
    found = set()
    for function, docs in documented():
        if names := missing(function, [doc for doc in docs if doc]):
            found.add(f"{function.__module__}.{function.__qualname__}: {', '.join(names)}")
    return sorted(found)


def test_every_argument_is_covered():
    assert gaps() == []


def test_a_gap_is_noticed():
    def function(first, second, third):
        """Does something with ``second``.

        Args:
            first: What comes first.
                third: Only part of that entry.
        """

    assert missing(function, [function.__doc__]) == ["second", "third"]


EXAMPLES = {
    f"{f.__module__}.{f.__qualname__}": docs[0]
    for f, docs in documented()
    if ">>>" in (docs[0] or "")
}

# What the reader of an example is taken to have imported.
IMPORTED = {name: getattr(rv, name) for name in rv.__all__} | {
    "analog": analog,
    "particles": particles,
    "PulsedDevice": PulsedDevice,
    "torch": torch,
    "nn": torch.nn,
}


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_an_example_is_true(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], IMPORTED, name, None, 0)
    assert not doctest.DocTestRunner().run(example).failed


def test_the_most_used_calls_have_an_example():
    methods = [
        "run",
        "learn",
        "predict",
        "score",
        "simulate",
        "sweep",
        "show_graph",
        "save",
        "checkpoint",
    ]
    calls = [rv.Composition, rv.AutodiffComposition, rv.fitting.fit]
    for call in (*calls, *(getattr(rv.Composition, name) for name in methods)):
        assert call.__doc__ in EXAMPLES.values(), call


if __name__ == "__main__":
    print(*gaps(), sep="\n")
