"""The examples in the docstrings of the most used calls give what they show."""

import doctest

import pytest

import ranvier as rv

METHODS = [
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
CALLS = [
    rv.Composition,
    rv.AutodiffComposition,
    rv.fitting.fit,
    *(getattr(rv.Composition, name) for name in METHODS),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_the_example_is_true(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(call.__doc__, {}, call.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
