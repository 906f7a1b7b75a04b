"""What the scripts build with, in either library."""

import numpy as np


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.7, shape)


def layer(lib, width=2, function=None, **options):
    return lib.TransferMechanism(input_shapes=width, function=function or lib.Linear, **options)


def integrator(lib, width=1, function=None, rate=0.5, **options):
    return layer(lib, width, function, integrator_mode=True, integration_rate=rate, **options)


def link(lib, seed, rows, columns, **options):
    return lib.MappingProjection(matrix=normal(seed, rows, columns), **options)


def roles(net, *nodes):
    return [sorted(role.name for role in net.get_roles_by_node(node)) for node in nodes]


def results(net):
    return [list(trial) for trial in net.results]


def line_and_cue(lib):
    a, b, cue = layer(lib, 1), layer(lib, 1, lib.Linear(slope=2, intercept=1)), layer(lib, 1)
    return a, b, cue
