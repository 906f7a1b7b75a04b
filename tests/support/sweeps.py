"""Small networks and data for the tests of many runs at once."""

import numpy as np

import ranvier as rv


def network(widths=(2, 5, 1), hidden=rv.Logistic, links=None, **options):
    """Layers named "in", "hidden" and "out", joined by random matrices "w0" and "w1"."""
    first = rv.TransferMechanism(input_shapes=widths[0], name="in")
    middle = hidden
    if not isinstance(hidden, rv.TransferMechanism):
        middle = rv.TransferMechanism(input_shapes=widths[1], function=hidden, name="hidden")
    last = rv.TransferMechanism(input_shapes=widths[2], function=rv.Logistic, name="out")
    w0, w1 = (
        rv.MappingProjection(**{"matrix": rv.XavierMatrix(), "name": f"w{at}", **own})
        for at, own in enumerate(links or ({}, {}))
    )
    options = {"learning_rate": 0.3, "seed": 7, "name": "net", **options}
    return rv.AutodiffComposition([first, w0, middle, w1, last], **options)


def patterns(count=7, widths=(2, 5, 1)):
    """Inputs and targets, keyed by name so that they fit any such network."""
    rng = np.random.default_rng(count)
    return {
        "inputs": {"in": rng.normal(size=(count, widths[0]))},
        "targets": {"out": rng.uniform(size=(count, widths[-1]))},
    }


def weights(net):
    """All matrices, end to end."""
    return np.concatenate([p.matrix.base.ravel() for p in net.network.projections])
