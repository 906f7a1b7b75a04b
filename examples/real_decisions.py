"""Fit a diffusion model to people's choices, and compare the estimates with those of HSSM.

The data are from Cavanagh et al. (2011), as HSSM (Fengler, Xu, Bera, Paniagua, Omar and Frank)
ships them: people chose between two symbols that had both mostly won (WW), both mostly lost (LL),
or one of each (WL). Install it first: pip install hssm 'matplotlib<3.11'
"""

import argparse

import numpy as np
import pandas as pd
from parameter_recovery import diffusion_model

from ranvier import fitting

STEP, LAPSE = 0.005, 0.02
BOUNDS = {"ddm.rate": (-1, 3), "ddm.threshold": (0.3, 2.5), "ddm.non_decision_time": (0, 1.2)}
# Steps overshoot a threshold, as if it were so much further out in continuous time.
OVERSHOOT = 0.5826 * STEP**0.5


def fitted(table):
    model, ddm = diffusion_model(STEP)
    ddm.max_iterations = 4000
    return fitting.fit(
        model,
        table.assign(stimulus=1),
        inputs={ddm: "stimulus"},
        outcomes={ddm: ["response", "rt"]},
        categorical={"response": {-1: 0, 1: 1}},
        parameters=BOUNDS,
        by="participant_id",
        depends_on={"ddm.rate": "stim"},
        lapse=LAPSE,
        seed=0,
    )


def by_hssm(table):
    """The maximum of HSSM's analytic likelihood for one participant, with the same lapses."""
    import pytensor
    from hssm.likelihoods import logp_ddm
    from pytensor import tensor
    from scipy import optimize

    stimuli, kinds = pd.factorize(table.stim, sort=True)
    x = tensor.dvector()
    data = table[["rt", "response"]].to_numpy()
    density = pytensor.function([x], tensor.exp(logp_ddm(data, x[stimuli], x[-2], 0.5, x[-1])))
    guess = 1 / (2 * np.ptp(table.rt))
    found = optimize.differential_evolution(
        lambda x: -np.log((1 - LAPSE) * density(x) + LAPSE * guess).sum(),
        [BOUNDS["ddm.rate"]] * len(kinds) + [*BOUNDS.values()][1:],
        seed=0,
    )
    return pd.Series(found.x, [*(f"ddm.rate[{kind}]" for kind in kinds), *[*BOUNDS][1:]])


def main(path="real_decisions.png"):
    import hssm

    table = hssm.load_data("cavanagh_theta")
    result = fitted(table)
    result.plot(path)
    ours, people = result.parameters, table.groupby("participant_id")
    theirs = people[["stim", "rt", "response"]].apply(by_hssm)
    ours["ddm.threshold"] += OVERSHOOT
    comparison = {
        "mean, ranvier": ours.mean(),
        "mean, HSSM": theirs.mean(),
        "correlation": ours.corrwith(theirs),
        "largest difference": (ours - theirs).abs().max(),
    }
    print(f"{len(table):,} trials of {len(ours)} people")
    print(pd.DataFrame(comparison).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="real_decisions.png")
    main(**vars(parser.parse_args()))
