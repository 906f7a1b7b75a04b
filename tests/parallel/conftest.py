"""Fixtures for the tests of many runs at once."""

import pytest

from ranvier.parallel import set_num_threads


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    yield set_num_threads
    set_num_threads(None)
