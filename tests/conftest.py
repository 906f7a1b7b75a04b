"""Fixtures for all tests."""

import os

import pytest
from hypothesis import settings

import ranvier as rv

os.environ["MPLBACKEND"] = "Agg"
# Small tensors gain nothing from threads, and the tests themselves run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=list(rv.ExecutionMode), ids=lambda mode: mode.name)
def mode(request):
    """Each execution mode in turn."""
    return request.param
