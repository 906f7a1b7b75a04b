"""Families load when they are first used, and their names are ranvier's all the same."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import ranvier as rv
from ranvier import keywords
from ranvier.api import core, families


def sources(listing):
    """The modules whose names one of ``ranvier.api`` gathers."""
    for statement in ast.parse(Path(listing.__file__).read_text("utf-8")).body:
        if isinstance(statement, ast.ImportFrom):
            module = importlib.import_module(statement.module)
            yield from sources(module) if module.__package__ == "ranvier.api" else [module]


FAMILIES = [*sources(families)]


def test_families_wait_until_a_name_is_used_and_never_load_torch():
    program = """
import sys, ranvier
from ranvier import demo
assert "ranvier.api.families" not in sys.modules
assert ranvier.NormalDist.__name__ == "NormalDist"
from ranvier import *
assert (Logistic, Composition, SUM) == (ranvier.Logistic, ranvier.Composition, "sum")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("module", [core, *FAMILIES], ids=lambda module: module.__name__)
def test_no_name_hides_another(module):
    for name in module.__all__:
        assert getattr(rv, name) is getattr(module, name)
        assert getattr(keywords, name, getattr(rv, name)) == getattr(rv, name)
        assert name in rv.__all__
        assert name in dir(rv)


def test_a_misspelt_name_gets_a_suggestion_from_a_family():
    with pytest.raises(AttributeError, match="Did you mean 'NormalDist'"):
        _ = rv.NormalDistr
