"""Simulate subjects with known parameters of a diffusion model, fit each, and plot the two."""

import argparse

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import fitting

BOUNDS = {"ddm.rate": (0, 4), "ddm.threshold": (0.2, 2), "ddm.non_decision_time": (0, 0.8)}
PLAUSIBLE = {
    "ddm.rate": (0.5, 2.5),
    "ddm.threshold": (0.5, 1.2),
    "ddm.non_decision_time": (0.2, 0.5),
}


def diffusion_model(step=0.005):
    """A composition of one DDM, and that mechanism. Its ports are the choice and the time."""
    steps = rv.DriftDiffusionIntegrator(noise=1, threshold=1, time_step_size=step)
    ddm = rv.DDM(function=steps, output_ports=[rv.DECISION_OUTCOME, rv.RESPONSE_TIME], name="ddm")
    return rv.Composition([ddm], name="diffusion model"), ddm


def simulated_subjects(model, ddm, truth, trials):
    tables = []
    for subject, values in truth.iterrows():
        settings = {name: [value] for name, value in values.items()}
        sims = model.simulate([[1]], trials, parameters=settings, seed=subject)
        table = pd.DataFrame(sims[ddm][0, :, 0], columns=["correct", "rt"])
        tables.append(table.assign(subject=subject, stimulus=1))
    return pd.concat(tables)


def plot(truth, result, path):
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(BOUNDS)), BOUNDS, strict=True):
        interval = result.intervals[name]
        axes.axline((truth[name].mean(),) * 2, slope=1, color="0.7", linewidth=0.8)
        axes.vlines(truth[name], interval.low, interval.high, alpha=0.5)
        axes.plot(truth[name], result.parameters[name], "o", markersize=4)
        axes.set(xlabel="true", ylabel="estimated, with its 95% interval", title=name)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def main(path="parameter_recovery.png", subjects=20, trials=500, repeats=None):
    rng, (model, ddm) = np.random.default_rng(0), diffusion_model()
    truth = pd.DataFrame({name: rng.uniform(*ends, subjects) for name, ends in PLAUSIBLE.items()})
    result = fitting.fit(
        model,
        simulated_subjects(model, ddm, truth, trials),
        inputs={ddm: "stimulus"},
        outcomes={ddm: ["correct", "rt"]},
        categorical=["correct"],
        parameters=BOUNDS,
        by="subject",
        repeats=repeats,
        bootstrap=200,
        seed=0,
    )
    for name in BOUNDS:
        interval = result.intervals[name]
        correlation = truth[name].corr(result.parameters[name])
        held = truth[name].between(interval.low, interval.high).sum()
        print(f"{name}: correlation {correlation:.3f}; {held} of {subjects} intervals hold it")
    plot(truth, result, path)
    return truth, result.parameters


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="parameter_recovery.png")
    parser.add_argument("--subjects", type=int, default=20)
    parser.add_argument("--trials", type=int, default=500)
    main(**vars(parser.parse_args()))
