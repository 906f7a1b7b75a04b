"""A Fashion-MNIST classifier in phase-change memory, over a year of drift."""

import argparse
from pathlib import Path

import fashion_mnist
import numpy as np
from analog_precision import accuracy, classifier, trained
from matplotlib.figure import Figure

from ranvier import analog

DAY = 86_400
TIMES = {"1 s": 1, "1 min": 60, "1 h": 3600, "1 day": DAY, "1 month": 30 * DAY, "1 year": 365 * DAY}


def over_time(model, compensate, seed, test):
    """The accuracy of one chip, whose devices the seed fixes, at each time."""
    chip = analog.convert(model, weights=analog.PhaseChangeMemory(compensate=compensate), seed=seed)
    arrays = [part for part in chip.modules() if isinstance(part, analog.PhaseChangeMemory)]
    scores = []
    for time in TIMES.values():
        for array in arrays:
            array.time = time
        scores.append(accuracy(chip, *test))
    return scores


def plot(ideal, scores, path, measure="test accuracy on Fashion-MNIST (%)"):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes, times = figure.subplots(), list(TIMES.values())
    axes.axhline(100 * ideal, color="0.5", linestyle="--", label="ideal weights")
    for name, chips in scores.items():
        (line,) = axes.plot(times, 100 * chips.mean(0), marker="o", label=name)
        worst, best = 100 * chips.min(0), 100 * chips.max(0)
        axes.fill_between(times, worst, best, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xscale="log", xlabel="time since programming")
    axes.set(ylabel=measure)
    axes.set_title(f"Phase-change memory: mean and range of {len(chips)} chips")
    axes.set_xticks(times, list(TIMES))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(path, dpi=120)


def main(output, folder=fashion_mnist.DEFAULT_FOLDER, epochs=3, images=60_000, hidden=128, chips=5):
    train_images, train_labels, *test = fashion_mnist.load(folder)
    model = trained(classifier(hidden), train_images[:images], train_labels[:images], epochs)
    ideal, scores = accuracy(model, *test), {}
    print(f"ideal weights: {ideal:.1%}\n{'':16}" + "".join(f"{name:>9}" for name in TIMES))
    for name, compensate in (("compensated", True), ("uncompensated", False)):
        scores[name] = np.array([over_time(model, compensate, seed, test) for seed in range(chips)])
        print(f"{name:16}" + "".join(f"{score:9.1%}" for score in scores[name].mean(0)))
    plot(ideal, scores, output)
    return ideal, scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("analog_drift.png"))
    parser.add_argument("--folder", type=Path, default=fashion_mnist.DEFAULT_FOLDER)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--chips", type=int, default=5)
    main(**vars(parser.parse_args()))
