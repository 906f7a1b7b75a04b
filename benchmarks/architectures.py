"""Time a step on seeded random architectures, beside a tuned JAX scan."""

import argparse
import statistics

import harness
import numpy as np
from training import timed, tuned_jax
from workloads import Workload, ranvier_trainer

# JAX records nothing. ranvier works out earlier epochs' outputs only if they are read.
SETTINGS = {
    "ranvier": {},
    "reading every result": {"reads_results": True},
    "keeping only losses": dict.fromkeys(
        ("synch_results_with_torch", "retain_torch_sample_values", "retain_torch_targets")
    ),
}


def random_workload(seed):
    """Two to five layers of odd widths, with skips, mixed functions, and any minibatch to 64."""
    rng = np.random.default_rng(seed)
    depth = int(rng.integers(2, 6))
    widths = tuple(int(width) | 1 for width in np.exp(rng.uniform(1, np.log(200), depth)))
    skips = [(a, b) for a in range(depth) for b in range(a + 2, depth) if rng.random() < 0.3]
    batch = int(rng.choice([1, 1, 2, 3, 5, 8, 16, 27, 32, 64]))
    return Workload(
        widths,
        batch,
        optimizer=str(rng.choice(["sgd", "adam"])),
        dtype=str(rng.choice(["float32", "float64"])),
        patterns=batch * max(8, 256 // batch),
        functions=(*map(str, rng.choice(["Logistic", "Tanh", "ReLU"], depth - 2)), "Logistic"),
        skips=tuple(skips),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="*", type=int, default=range(20))
    ratios = {name: [] for name in SETTINGS}
    for work in map(random_workload, parser.parse_args().seeds):
        trainers = {name: ranvier_trainer(work, **given) for name, given in SETTINGS.items()}
        contenders = {name: timed(train, work) for name, train in trainers.items()}
        *ours, theirs = harness.race(contenders | tuned_jax(work, (1, 2, 4)), rounds=3).values()
        for found, timing in zip(ratios.values(), ours, strict=True):
            found.append(theirs.seconds / timing.seconds)
        latest = "".join(f"{found[-1]:7.2f} x" for found in ratios.values())
        print(f"{work!s:58}{ours[0]!s:>15}  JAX{theirs!s:>15}{latest}", flush=True)
    for name, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{name}: geometric mean {mean:.2f} x, lowest {min(found):.2f} x")


if __name__ == "__main__":
    main()
