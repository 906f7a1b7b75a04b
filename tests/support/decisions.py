"""A diffusion model, and tables of its trials from a simulation in plain NumPy."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

import ranvier as rv

TRUTH = {"ddm.rate": 1.0, "ddm.threshold": 0.8, "ddm.non_decision_time": 0.3}
BOUNDS = {"ddm.rate": (0, 4), "ddm.threshold": (0.2, 2), "ddm.non_decision_time": (0, 0.6)}


def diffusion(step=0.01, rate=1, threshold=0.8, non_decision_time=0.3, limit=None, **options):
    function = rv.DriftDiffusionIntegrator(
        rate=rate,
        noise=1,
        threshold=threshold,
        non_decision_time=non_decision_time,
        time_step_size=step,
    )
    ports = [rv.DECISION_OUTCOME, rv.RESPONSE_TIME]
    ddm = rv.DDM(function=function, output_ports=ports, name="ddm")
    if limit:
        ddm.max_iterations = limit
    choice, time = ddm.output_ports
    net = rv.Composition([ddm], **{"seed": 0, **options})
    fitting = {
        "inputs": {ddm: "coherence"},
        "outcomes": {choice: "choice", time: "rt"},
        "categorical": ["choice"],
        "parameters": BOUNDS,
        "seed": 0,
    }
    return SimpleNamespace(net=net, ddm=ddm, choice=choice, time=time, fitting=fitting)


def trials(count, step=0.01, rate=1, threshold=0.8, non_decision_time=0.3, coherence=(1,), seed=0):
    rng, coherences = np.random.default_rng(seed), np.resize(coherence, count).astype(float)
    position, steps = np.zeros(count), np.zeros(count)
    while (going := abs(position) < threshold).any():
        position += going * (rate * coherences * step + step**0.5 * rng.normal(size=count))
        steps += going
    times = non_decision_time + step * steps
    return pd.DataFrame({"coherence": coherences, "choice": 1 * (position > 0), "rt": times})
