"""Time a step of hardware-aware training beside AnalogVNN, with the torch layers and natively.

Each layer's input, weights and output are clamped, rounded to 16 levels and given Gaussian noise.
"""

import argparse
import importlib
import itertools
import warnings
from functools import partial
from types import SimpleNamespace

import harness
import torch
from torch import nn

import ranvier as rv
from ranvier import analog

PRECISION, LEAKAGE, RATE = 16, 0.5, 0.001
PEER_MODULES = {
    "Clamp": "nn.normalize.Clamp",
    "FullSequential": "nn.module.FullSequential",
    "GaussianNoise": "nn.noise.GaussianNoise",
    "GeLU": "nn.activation.Gaussian",
    "Linear": "nn.Linear",
    "PseudoParameter": "parameter.PseudoParameter",
    "ReducePrecision": "nn.precision.ReducePrecision",
}


def analogvnn():
    modules = {
        name: importlib.import_module(f"analogvnn.{at}") for name, at in PEER_MODULES.items()
    }
    return SimpleNamespace(**{name: getattr(module, name) for name, module in modules.items()})


def build(lib, widths, is_noisy=True):
    """The same script for both libraries, with the same starting weights."""

    def effects(noise_first=False):
        levels = [lib.Clamp(), lib.ReducePrecision(precision=PRECISION)]
        noise = [lib.GaussianNoise(leakage=LEAKAGE, precision=PRECISION)] if is_noisy else []
        return [*noise, *levels] if noise_first else [*levels, *noise]

    generator, layers = torch.Generator().manual_seed(0), []
    for fan_in, fan_out in itertools.pairwise(widths):
        linear = lib.Linear(fan_in, fan_out)
        for parameter in linear.parameters():
            parameter.data.normal_(0, fan_in**-0.5, generator=generator)
        layers += [*effects(), linear, *effects(noise_first=True), lib.GeLU()]
    model, cell = lib.FullSequential(), lib.FullSequential()
    model.add_sequence(*layers[:-1])
    cell.add_sequence(*effects())
    lib.PseudoParameter.parametrize_module(model, transformation=cell.compile())
    model.loss_function = nn.CrossEntropyLoss()
    model.optimizer = torch.optim.Adam(model.parameters(), RATE)
    return model.compile().train()


def layer_trainer(model, batches):
    def train():
        losses = []
        for x, labels in batches:
            model.optimizer.zero_grad()
            loss, _ = model.loss(model(x.detach()), labels)
            model.backward()
            model.optimizer.step()
            losses.append(loss.item())
        return losses

    return train


def native_trainer(model, batches):
    x, labels = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
    net = rv.from_torch(
        model, batches[0][0], optimizer_type="adam", loss_spec=rv.Loss.CROSS_ENTROPY
    )
    options = {"learning_rate": RATE, "execution_mode": rv.ExecutionMode.LLVMRun}

    def train():
        net.learn(inputs=x, targets=labels, minibatch_size=len(batches[0][1]), **options)
        return net.torch_losses[-len(batches) :].ravel()

    return train


def plain_trainer(widths, batches):
    pairs = itertools.pairwise(widths)
    model = nn.Sequential(*[part for pair in pairs for part in (nn.Linear(*pair), nn.GELU())][:-1])
    optimizer = torch.optim.Adam(model.parameters(), RATE)

    def train():
        for x, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()

    return train


def check(peer, widths, batches):
    """Without noise, all three must compute one network, and the noise must be of one size.

    AnalogVNN's slope of GeLU is wrong, so it is held only to the loss before the first update.
    """
    quiet = partial(build, widths=widths, is_noisy=False)
    layers = layer_trainer(quiet(analog), batches[:4])()
    native = native_trainer(quiet(analog), batches[:4])()
    theirs = layer_trainer(quiet(peer), batches[:1])()
    harness.require_close("the native loop", [native], [layers], 5e-3)
    harness.require_close("AnalogVNN", [theirs], [layers[:1]], 1e-3)
    stds = [lib.GaussianNoise(leakage=LEAKAGE, precision=PRECISION).std for lib in (peer, analog)]
    harness.require_close("AnalogVNN's noise", [float(stds[0])], stds[1:], 1e-5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[784, 256, 128, 10])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    widths, batch, steps = options.widths, options.batch, options.steps
    if options.smoke:
        widths, batch, steps = [12, 8, 6, 3], 4, 4
    torch.set_num_threads(1)
    torch.manual_seed(0)
    batches = [
        (torch.rand(batch, widths[0]), torch.randint(widths[-1], (batch,))) for _ in range(steps)
    ]
    warnings.filterwarnings("ignore", module="analogvnn")
    peer = analogvnn()
    check(peer, widths, batches)
    trainers = {
        "AnalogVNN": layer_trainer(build(peer, widths), batches),
        "ranvier, torch layers": layer_trainer(build(analog, widths), batches),
        "ranvier, native": native_trainer(build(analog, widths), batches),
        "PyTorch, no effects": plain_trainer(widths, batches),
    }
    contenders = {name: (train, steps) for name, train in trainers.items()}
    timings = harness.race(contenders, rounds=1 if options.smoke else 7)
    title = f"{'-'.join(map(str, widths))}, batch {batch}, adam, float32: one step"
    for subject in ("ranvier, torch layers", "ranvier, native"):
        harness.report(f"{title}, relative to {subject}", timings, subject)


if __name__ == "__main__":
    main()
