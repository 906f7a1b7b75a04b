"""A Stroop network that feeds a diffusion model, fitted to choices and times that it made itself.

The ink and the word each reach the response through a hidden layer, and attention to the ink raises
its layer's bias. The difference between the two responses is the drift of the decision.
"""

import argparse

import numpy as np
import pandas as pd

import ranvier as rv
from ranvier import fitting

CONDITIONS = pd.DataFrame(
    {"condition": ["congruent", "neutral", "conflict"], "ink": 1.0, "word": [1.0, 0.0, -1.0]}
)
"""Red is 1 and green is -1. The ink is always red, so the choice 1 is correct."""

TRUTH = {"attended ink.bias": -1.0, "decision.threshold": 0.7, "decision.non_decision_time": 0.3}
BOUNDS = {
    "attended ink.bias": (-4, 0),
    "decision.threshold": (0.3, 1.5),
    "decision.non_decision_time": (0.1, 0.6),
}


def network():
    ink, word = (rv.TransferMechanism(name=name) for name in ("ink", "word"))
    response = rv.TransferMechanism(input_shapes=2, function=rv.Logistic, name="response")
    steps = rv.DriftDiffusionIntegrator(rate=3, noise=1, threshold=1, time_step_size=0.005)
    ports = [rv.DECISION_OUTCOME, rv.RESPONSE_TIME]
    decision = rv.DDM(function=steps, output_ports=ports, name="decision")
    net, contrast = rv.Composition(name="Stroop"), np.array([[1.0, -1], [-1, 1]])
    for source, name, strength in ((ink, "attended ink", 1.5), (word, "ignored word", 2.5)):
        hidden = rv.TransferMechanism(input_shapes=2, function=rv.Logistic(bias=-4), name=name)
        pathway = [source, 2 * contrast[:1], hidden, strength * contrast, response]
        net.add_linear_processing_pathway(pathway)
    net.add_linear_processing_pathway([response, contrast[:, :1], decision])
    return net, ink, word, decision


def main(path="stroop_decisions.png", trials=1000):
    net, ink, word, decision = network()
    stimuli = {ink: CONDITIONS.ink, word: CONDITIONS.word}
    truth = {name: [value] for name, value in TRUTH.items()}
    outcomes = net.simulate(stimuli, trials, parameters=truth, seed=0)[decision].reshape(-1, 2)
    table = pd.concat([CONDITIONS] * trials).assign(correct=outcomes[:, 0], rt=outcomes[:, 1])
    means = table.groupby("condition", sort=False)[["correct", "rt"]].mean()
    result = fitting.fit(
        net,
        table,
        inputs={ink: "ink", word: "word"},
        outcomes={decision: ["correct", "rt"]},
        categorical=["correct"],
        parameters=BOUNDS,
        seed=0,
    )
    estimates = result.parameters.iloc[0]
    print(
        means.round(3), pd.DataFrame({"true": TRUTH, "estimated": estimates}).round(3), sep="\n\n"
    )
    result.plot(path, by="condition")
    return means, estimates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="stroop_decisions.png")
    parser.add_argument("--trials", type=int, default=1000, help="of each condition")
    main(**vars(parser.parse_args()))
