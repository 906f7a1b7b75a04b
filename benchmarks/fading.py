"""Time steps long after half of the inputs fell silent, when their weights' moments underflow."""

import dataclasses

import harness
from training import WORKLOADS, timed
from workloads import ranvier_trainer

WORK, SILENT_STEPS = WORKLOADS[3], 20_000


def contender(optimizer, is_silenced):
    work = dataclasses.replace(WORK, optimizer=optimizer)
    train = ranvier_trainer(work)
    train(1)
    if is_silenced:
        work.inputs[:, ::2] = 0
    train(SILENT_STEPS // work.steps)
    return timed(train, work)


def main():
    contenders = {"Adam, all inputs": contender("adam", False)}
    contenders |= {f"{name}, half silent": contender(name, True) for name in ("Adam", "Lion")}
    harness.report(f"{WORK}: one step", harness.race(contenders), "Adam, all inputs")


if __name__ == "__main__":
    main()
