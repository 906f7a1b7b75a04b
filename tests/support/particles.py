"""Particles for tests. They are defined here so that pickle, in any process, can find them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import ranvier as rv
from ranvier.particles import NytoModule

XOR_INPUTS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
XOR_TARGETS = np.array([[0.0], [1.0], [1.0], [0.0]])


class Holder(NytoModule):
    """Holds what it is given, and runs its ``body``."""

    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.body(*inputs)


def param(*values, trainable=True):
    return nn.Parameter(torch.tensor(values, dtype=torch.float64), requires_grad=trainable)


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).tolist()


def layout(module):
    return [(name, tuple(tensor.shape)) for name, tensor in module.state_dict().items()]


def seeded(make, seed=0):
    """What a function builds, without moving torch's own generator."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make()


def xor_module(hidden=4):
    return seeded(lambda: nn.Sequential(nn.Linear(2, hidden), nn.Tanh(), nn.Linear(hidden, 1)))


def xor_composition(**options):
    first = rv.TransferMechanism(input_shapes=2, name="in")
    hidden = rv.TransferMechanism(input_shapes=4, function=rv.Tanh, name="hidden")
    last = rv.TransferMechanism(input_shapes=1, name="out")
    return rv.AutodiffComposition([first, hidden, last], seed=0, **options)


def start_python(script, *arguments, **environment):
    """Another process, which can import these helpers."""
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment},
    )


def run_python(script, data=b"", *arguments):
    """What a script prints, given some input."""
    with start_python(script, *arguments) as process:
        output, _ = process.communicate(data)
    assert process.returncode == 0
    return output
