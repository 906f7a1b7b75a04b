"""Time PyTorch mode beside a hand-written torch loop, and Python mode beside PsyNeuLink's."""

import argparse
import dataclasses
import warnings
from functools import partial

import harness
from training import WORKLOADS, checked, timed
from workloads import psyneulink_trainer, ranvier_trainer, torch_trainer

import ranvier as rv

# PsyNeuLink's Python mode knows SGD and minibatches of one, and is too slow for many patterns.
FEW_PATTERNS = 8


def in_mode(work, mode, epochs):
    train = checked(f"{mode.name} mode", partial(ranvier_trainer, mode=mode), work)
    return {"ranvier": timed(train, work, epochs)}


def torch_contenders(work, epochs):
    contenders = in_mode(work, rv.ExecutionMode.PyTorch, epochs)
    for fused in (False, True):
        train = checked("PyTorch", partial(torch_trainer, fused=fused), work)
        contenders["PyTorch loop" + ", fused" * fused] = timed(train, work, epochs)
    return contenders


def python_contenders(work, epochs):
    few = dataclasses.replace(work, patterns=min(work.patterns, FEW_PATTERNS))
    warnings.simplefilter("ignore")
    train = checked("PsyNeuLink", partial(psyneulink_trainer, mode="Python"), few)
    # Each of its calls ends with one more trial, which applies the last update.
    peer = {"PsyNeuLink Python": (partial(train, 1), few.steps + 1)}
    return in_mode(work, rv.ExecutionMode.Python, epochs) | peer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["torch", "psyneulink"])
    parser.add_argument("--workloads", nargs="*", type=int, default=range(len(WORKLOADS)))
    parser.add_argument("--smoke", action="store_true", help="check that it runs, on tiny sizes")
    options = parser.parse_args()
    epochs, rounds = (1, 1) if options.smoke else (None, 7)
    for work in (WORKLOADS[number] for number in options.workloads):
        if options.smoke:
            work = dataclasses.replace(work, widths=(3, 4, 2), patterns=2 * work.batch)
        if "torch" in options.peers:
            timings = harness.race(torch_contenders(work, epochs), rounds)
            harness.report(f"{work}: one step in PyTorch mode", timings)
        if "psyneulink" in options.peers and (work.batch, work.optimizer) == (1, "sgd"):
            timings = harness.race(python_contenders(work, epochs), rounds)
            harness.report(f"{work}: one step in Python mode", timings)


if __name__ == "__main__":
    main()
