"""Time a step of training, as whole warm calls, beside a tuned JAX scan, PyTorch and PsyNeuLink."""

import argparse
import dataclasses
import time
import warnings
from functools import partial

import harness
import numpy as np
from peak import at_peak
from workloads import Workload, jax_trainer, psyneulink_trainer, ranvier_trainer, torch_trainer

WORKLOADS = [
    Workload((2, 10, 1)),
    Workload((64, 32, 10)),
    Workload((784, 128, 10)),
    Workload((64, 32, 10), 16, "adam", "float32"),
    Workload((784, 256, 10), 64, "adam", "float32"),
]
CALL_SECONDS = 0.15
UNROLLS = (1, 2, 4, 8)


def epochs_for(train, seconds=CALL_SECONDS):
    """How many epochs make a call of about some length."""
    train(1)
    epochs = 1
    for _ in range(2):  # The second estimate is free of a call's fixed cost.
        train(epochs)
        start = time.perf_counter()
        train(epochs)
        epochs = max(1, round(epochs * seconds / (time.perf_counter() - start)))
    return epochs


def checked(name, make, work):
    """A trainer, once its first epoch has given ranvier's weights."""
    train = make(work)
    tolerance = 1e-9 if work.dtype == "float64" else 2e-3
    harness.require_close(f"{name} on {work}", train(1), ranvier_trainer(work)(1), tolerance)
    return train


def timed(train, work, epochs=None):
    epochs = epochs or epochs_for(train)
    return partial(train, epochs), epochs * work.steps


def tuned_jax(work, unrolls=UNROLLS):
    """The contender with the best ``unroll``, and its name."""
    trainers = {n: checked("JAX", partial(jax_trainer, unroll=n), work) for n in unrolls}
    epochs = epochs_for(trainers[unrolls[0]])
    contenders = {n: timed(train, work, epochs) for n, train in trainers.items()}
    timings = harness.race(contenders, rounds=3)
    best = min(timings, key=lambda n: timings[n].seconds)
    return {f"JAX scan, unroll {best}": contenders[best]}


def limits(work, side=768, repeats=40):
    """A step's products at BLAS's best speed and the core's, and one pass over what it updates."""
    sizes = [weights.size for weights in work.weights]
    products = work.multiplications
    left, right, result = np.ones((3, side, side), work.dtype)
    found = {"arithmetic limit": (partial(np.matmul, left, right, result), side**3 / products)}
    found |= at_peak(products, work.dtype)
    state = np.ones(sum(sizes) * (3 if work.optimizer == "adam" else 1), work.dtype)
    if state.nbytes > 256 << 10:  # For less, NumPy's own overhead would count.
        found["memory limit"] = (lambda: [state.__imul__(1) for _ in range(repeats)], repeats)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["jax", "torch", "psyneulink", "limits"])
    parser.add_argument("--workloads", nargs="*", type=int, default=range(len(WORKLOADS)))
    options = parser.parse_args()
    for work in (WORKLOADS[number] for number in options.workloads):
        contenders = {"ranvier": timed(ranvier_trainer(work), work)}
        contenders["reading every result"] = timed(ranvier_trainer(work, reads_results=True), work)
        if "jax" in options.peers:
            contenders |= tuned_jax(work)
        for fused in (False, True) if "torch" in options.peers else ():
            train = checked("PyTorch", partial(torch_trainer, fused=fused), work)
            contenders["PyTorch loop" + ", fused" * fused] = timed(train, work)
        if "psyneulink" in options.peers and work.batch == 1:
            # It parses each pattern slowly, so it gets few patterns and many epochs.
            few = dataclasses.replace(work, patterns=16)
            warnings.simplefilter("ignore")
            train = checked("PsyNeuLink", psyneulink_trainer, few)
            epochs = max(1, 2 * contenders["ranvier"][1] // few.steps)
            contenders["PsyNeuLink LLVMRun"] = timed(train, few, epochs)
        if "limits" in options.peers:
            contenders |= limits(work)
        harness.report(f"{work}: one step", harness.race(contenders))


if __name__ == "__main__":
    main()
