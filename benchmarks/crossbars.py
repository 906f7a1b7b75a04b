"""Time pulsed training beside aihwkit, and compare the accuracies that the two reach.

aihwkit needs an environment of its own, whose Python is given as ``--peer``. That runs this file
too, and answers one request for each line. Both sides start from the same weights and data.
"""

import argparse
import functools
import json
import subprocess
import sys

import harness
import numpy as np

LARGE, SMALL = (784, 256, 128, 10), (64, 32, 10)
TIMED_SAMPLES = {1: 256, 64: 2048}
DEVICES = ("ConstantStepDevice", "SoftBoundsDevice", "TransferCompound")
LEARNED, EPOCHS, BATCH, RATE = 1000, 3, 4, 0.3


def torch_function(sizes):
    """The small network has tanh units, since soft bounds teach logistic ones nothing here."""
    import torch

    return torch.nn.Sigmoid() if sizes == LARGE else torch.nn.Tanh()


def starting_weights(sizes, seed):
    """Matrices of (inputs, outputs), drawn as torch draws them."""
    rng, shapes = np.random.default_rng(seed), zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
    return [rng.uniform(-1, 1, shape) / np.sqrt(shape[0]) for shape in shapes]


def sparse_data(count):
    """Inputs of which a fifth are not zero, with one-hot targets."""
    rng = np.random.default_rng(0)
    x = rng.random((count, LARGE[0])) * (rng.random((count, LARGE[0])) < 0.2)
    return x.astype("float32"), np.eye(10, dtype="float32")[rng.integers(10, size=count)]


def clusters():
    """Ten classes that overlap. The first ``LEARNED`` patterns are for training."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=2 * LEARNED)
    x = rng.normal(0, 0.2, (10, SMALL[0]))[labels] + rng.normal(0, 0.4, (len(labels), SMALL[0]))
    return x.astype("float32"), np.eye(10, dtype="float32")[labels]


def our_crossbar(device):
    """The default hardware for a kind of device. Tiki-Taka runs on soft bounds."""
    from ranvier import analog

    pair = [[analog.SoftBoundsDevice()] * 2] if device == "TransferCompound" else []
    return analog.Crossbar(getattr(analog, device)(*pair))


def composition(sizes, device, seed, rate, batch):
    """Functions that train and read a composition."""
    import ranvier as rv

    function = rv.Logistic if sizes == LARGE else rv.Tanh
    pathway = [rv.TransferMechanism(input_shapes=sizes[0])]
    for weights in starting_weights(sizes, seed):
        pathway += [
            rv.MappingProjection(matrix=weights, crossbar=our_crossbar(device)),
            rv.TransferMechanism(input_shapes=weights.shape[1], function=function),
        ]
    net = rv.AutodiffComposition(pathway, learning_rate=rate, seed=seed, dtype="float32")
    return functools.partial(net.learn, minibatch_size=batch), lambda x: net.predict(x)[:, 0]


def converted(sizes, device, seed, rate, batch):
    """The same for a converted torch module."""
    import torch

    from ranvier import analog

    layers = []
    for weights in starting_weights(sizes, seed):
        layers += [torch.nn.Linear(*weights.shape, bias=False), torch_function(sizes)]
        layers[-2].weight.data.copy_(torch.from_numpy(weights.T))
    model = analog.convert(torch.nn.Sequential(*layers), crossbar=our_crossbar(device), seed=seed)
    return torch_loop(model, analog.AnalogSGD(model.parameters(), lr=rate), batch)


def aihwkit(sizes, device, seed, rate, batch):
    """The same for aihwkit."""
    import torch
    from aihwkit.nn import AnalogLinear, AnalogSequential
    from aihwkit.optim import AnalogSGD
    from aihwkit.simulator import configs

    if device == "TransferCompound":
        pair = [configs.SoftBoundsDevice(), configs.SoftBoundsDevice()]
        config = configs.UnitCellRPUConfig(device=configs.TransferCompound(unit_cell_devices=pair))
    else:
        config = configs.SingleRPUConfig(device=getattr(configs, device)())
    layers = []
    for weights in starting_weights(sizes, seed):
        layers += [
            AnalogLinear(*weights.shape, bias=False, rpu_config=config),
            torch_function(sizes),
        ]
        layers[-2].set_weights(torch.from_numpy(weights.T).float())
    model = AnalogSequential(*layers)
    return torch_loop(model, AnalogSGD(model.parameters(), lr=rate), batch)


def torch_loop(model, optimizer, batch):
    """Functions that train and read a module."""
    import torch

    def learn(x, y):
        for inputs, targets in zip(
            *(torch.from_numpy(a).split(batch) for a in (x, y)), strict=True
        ):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    return learn, lambda x: model(torch.from_numpy(x)).detach().numpy()


@functools.cache
def _timed(make, batch):
    learn, _ = make(LARGE, DEVICES[0], 0, 0.05, batch)
    return functools.partial(learn, *sparse_data(TIMED_SAMPLES[batch]))


def train(make, batch):
    """Take the large network through its samples once more."""
    _timed(make, batch)()


def accuracy(make, device, seed):
    """The share of new patterns that the small network gets right after training."""
    (x, y), (learn, predict) = clusters(), make(SMALL, device, seed, RATE, BATCH)
    for _ in range(EPOCHS):
        learn(x[:LEARNED], y[:LEARNED])
    return float(np.mean(predict(x[LEARNED:]).argmax(1) == y[LEARNED:].argmax(1)))


def serve():
    """Answer requests with aihwkit."""
    for line in sys.stdin:
        task, *args = json.loads(line)
        print(json.dumps({"train": train, "accuracy": accuracy}[task](aihwkit, *args)), flush=True)


def compare(ask, rounds, seeds):
    """Print the times and the accuracies."""
    for batch, count in TIMED_SAMPLES.items() if rounds else ():
        contenders = {
            "ranvier": functools.partial(train, composition, batch),
            "ranvier, converted torch module": functools.partial(train, converted, batch),
            "aihwkit": functools.partial(ask, "train", batch),
        }
        timings = harness.race({name: (run, count) for name, run in contenders.items()}, rounds)
        harness.report(f"784-256-128-10, for each sample at batch {batch}", timings)
    print(f"64-32-10, accuracy over {seeds} seeds: mean ± standard deviation")
    for device in DEVICES if seeds else ():
        ours = np.array([accuracy(composition, device, seed) for seed in range(seeds)])
        theirs = np.array([ask("accuracy", device, seed) for seed in range(seeds)])
        shown = [f"{x.mean():.3f} ± {x.std(ddof=1):.3f}" for x in (ours, theirs)]
        print(f"  {device:22}ranvier {shown[0]}    aihwkit {shown[1]}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the Python of an environment with aihwkit 1.2.0")
    parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 skips it")
    parser.add_argument("--seeds", type=int, default=6, help="for accuracies; 0 skips them")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    elif options.peer is None:
        parser.error("give --peer")
    else:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([options.peer, __file__, "--serve"], **pipes) as peer:

            def ask(*request):
                """The peer's answer."""
                print(json.dumps(request), file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline())

            compare(ask, options.rounds, options.seeds)
