"""Fixtures for the tests of the PyTorch bridge."""

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_torch():
    """Torch's global generator, seeded for one test."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield
