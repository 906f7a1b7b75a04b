"""An episodic memory sees each pair once, recalls it from a noisy cue, and learns what to trust."""

import argparse

import numpy as np
from matplotlib import pyplot

import ranvier as rv

PAIRS, WIDTH = 40, 24
NOISE = np.linspace(0, 2.5, 11)


def main(plot="one_shot_recall.png"):
    rng = np.random.default_rng(0)
    faces, places, names = *rng.normal(size=(2, PAIRS, WIDTH)), np.eye(PAIRS)
    memory = rv.EMComposition(
        memory_template=[np.zeros(WIDTH), np.zeros(WIDTH), np.zeros(PAIRS)],
        memory_capacity=PAIRS,
        field_names=["face", "place", "name"],
        target_fields=[False, False, True],
        softmax_gain=10,
        memory_decay_rate=0,
        learning_rate=0.5,
    )
    face, place, name = memory.input_nodes
    memory.run({face: faces, place: places, name: names})
    memory.storage_prob = 0

    def cues(noise, count):
        """People met again: with a noisy face, and in a place that says nothing about them."""
        who = rng.integers(PAIRS, size=count)
        seen = faces[who] + noise * rng.normal(size=(count, WIDTH))
        return {face: seen, place: places[rng.integers(PAIRS, size=count)]}, who

    def recall(noise):
        inputs, who = cues(noise, 500)
        memory.run(inputs)
        return np.mean(np.stack(memory.results[-500:, 2]).argmax(axis=1) == who)

    before = [recall(noise) for noise in NOISE]
    inputs, who = cues(1.0, 2000)
    memory.learn(inputs, {memory.retrieved_nodes[2]: names[who]})
    after = [recall(noise) for noise in NOISE]
    weights = memory.field_weights
    print(f"Learned weights: face {weights[0]:.2f}, place {weights[1]:.2f}")
    print(f"Recall under noise as strong as the face: {before[4]:.0%} before, {after[4]:.0%} after")

    figure, ax = pyplot.subplots(figsize=(6, 4), layout="constrained")
    ax.plot(NOISE, before, "o-", label="equal field weights")
    ax.plot(NOISE, after, "o-", label="learned field weights")
    ax.set(xlabel="noise in the face", ylabel="names recalled", ylim=(0, 1.03))
    ax.legend()
    figure.savefig(plot, dpi=120)
    pyplot.close(figure)
    return before, after, weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="one_shot_recall.png")
    main(**vars(parser.parse_args()))
