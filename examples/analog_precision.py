"""Fashion-MNIST on noisy, coarse hardware, trained with and without that hardware in the loop."""

import argparse
import itertools
from pathlib import Path

import fashion_mnist
import numpy as np
import torch
from matplotlib.figure import Figure

import ranvier as rv
from ranvier import analog

PRECISIONS, LEAKAGES = (4, 16, 64), (0.25, 0.5, 0.75)
WAYS = ("trained on ideal hardware", "trained with the hardware in the loop")


def classifier(hidden):
    torch.manual_seed(0)
    return analog.Sequential(analog.Linear(784, hidden), analog.GeLU(), analog.Linear(hidden, 10))


def trained(model, images, labels, epochs):
    """The model, with the weights that it reaches in the native loop."""
    options = {"optimizer_type": "adam", "loss_spec": rv.Loss.CROSS_ENTROPY, "minibatch_size": 128}
    net = rv.from_torch(model, torch.zeros(1, 784), seed=0, **options)
    for rate in np.linspace(0.003, 0, epochs, endpoint=False):
        net.learn(inputs=images, targets=labels, learning_rate=rate, randomize_minibatches=True)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(torch.tensor(net.projections[name].matrix.base).T.view_as(parameter))
    return model


def accuracy(model, images, labels):
    with torch.no_grad():
        return (model.eval()(torch.from_numpy(images)).argmax(1).numpy() == labels).mean()


def on_hardware(model, precision, leakage):
    """Inputs and weights are clamped, rounded and noisy. Outputs are noisy, and have no limit."""
    noise = analog.GaussianNoise(leakage=leakage, precision=precision)
    outputs = [noise, analog.ReducePrecision(precision)]
    return analog.convert(model, precision=precision, leakage=leakage, outputs=outputs, seed=0)


def plot(ideal, scores, precisions, leakages, path):
    figure = Figure(figsize=(3.2 * len(precisions), 3.8), layout="constrained")
    panels = figure.subplots(1, len(precisions), sharey=True, squeeze=False)[0]
    for axes, precision in zip(panels, precisions, strict=True):
        axes.axhline(100 * ideal, color="0.5", linestyle="--", label="ideal hardware")
        for way in WAYS:
            percent = [100 * scores[way, precision, leakage] for leakage in leakages]
            axes.plot(leakages, percent, marker="o", label=way)
        axes.set(title=f"precision {precision}", xlabel="leakage", xticks=leakages, ylim=(0, 100))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("test accuracy on Fashion-MNIST (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=120)


def main(
    output,
    folder=fashion_mnist.DEFAULT_FOLDER,
    epochs=3,
    images=60_000,
    hidden=128,
    precisions=PRECISIONS,
    leakages=LEAKAGES,
):
    train_images, train_labels, *test = fashion_mnist.load(folder)
    training = (train_images[:images], train_labels[:images], epochs)
    plain = trained(classifier(hidden), *training)
    ideal, scores = accuracy(plain, *test), {}
    print(f"ideal hardware: {ideal:.1%}\nprecision  leakage  without  in the loop")
    for hardware in itertools.product(precisions, leakages):
        unaware = accuracy(on_hardware(plain, *hardware), *test)
        aware = accuracy(trained(on_hardware(classifier(hidden), *hardware), *training), *test)
        scores[WAYS[0], *hardware], scores[WAYS[1], *hardware] = unaware, aware
        print(f"{hardware[0]:9}{hardware[1]:9}{unaware:9.1%}{aware:13.1%}", flush=True)
    plot(ideal, scores, precisions, leakages, output)
    return ideal, scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("analog_precision.png"))
    parser.add_argument("--folder", type=Path, default=fashion_mnist.DEFAULT_FOLDER)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--images", type=int, default=60_000)
    main(**vars(parser.parse_args()))
