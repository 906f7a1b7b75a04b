"""A Dask cluster gives the simulations and the estimates that threads give."""

import numpy as np
from support.cluster import local_cluster
from support.decisions import diffusion, trials

from ranvier import fitting


def test_simulations_and_fits():
    model, table = diffusion(0.02), trials(200, 0.02)
    options = {**model.fitting, "parameters": {"ddm.rate": (0, 4)}, "repeats": 512, "bootstrap": 5}

    def outcomes(executor):
        grid = {"ddm.threshold": [0.5, 0.9]}
        sims = model.net.simulate([[1]], 5000, parameters=grid, seed=0, executor=executor)
        result = fitting.fit(model.net, table, executor=executor, **options)
        return sims[model.ddm], result.parameters, result.intervals

    with local_cluster(1) as client:
        for found, wanted in zip(outcomes(client), outcomes(None), strict=True):
            np.testing.assert_array_equal(found, wanted)
