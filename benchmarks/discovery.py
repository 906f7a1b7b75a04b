"""Does a search discover anything? Its rules meet hand-made ones, on tasks that it never saw.

Give it the ``best.json`` of some searches, or nothing for ``rules.evolved``. On each task every
contender has cosine decay, and its rate is tuned by ``search.tune`` on three seeds. The table is
of the test loss on ten other seeds.
"""

import argparse
import itertools
import math
from pathlib import Path

import harness  # isort: skip

import numpy as np
from held_out import further_tasks, held_out_tasks
from scipy import stats

from ranvier import rules, search

TUNING_SEEDS = (100, 101, 102)
BASELINES = {
    "Momentum": rules.sgd(0.01, momentum=0.9),
    "AdamW": rules.adamw(),
    "Lion": rules.lion(0.001),
    "Muon": rules.muon(),
    "SOAP": rules.soap(),
}


def compete(held_out, contenders, seeds):
    """For each contender, the logarithm of its test loss with each seed."""
    tuning, test = held_out.tasks()
    tuned = search.tune(contenders.values(), [tuning.varied(seed=seed) for seed in TUNING_SEEDS])
    losses = [search.evaluate(tuned, test.varied(seed=seed)) for seed in range(seeds)]
    return dict(zip(contenders, np.log(losses).T, strict=True))


def interval(logs):
    """The geometric mean with its 95% interval, from logarithms."""
    if not np.isfinite(logs).all():
        return "diverged"
    half = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    mean, low, high = (math.exp(logs.mean() + offset) for offset in (0, -half, half))
    return f"{mean:.3g} ({low:.3g} to {high:.3g})"


def print_table(title, columns, rows):
    print(f"| {title} | {' | '.join(columns)} |")
    print("|---" * (len(columns) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(map(interval, cells))} |")
    print(flush=True)


def print_results(outcomes, searched):
    """The losses, and then each searched rule's ratios to two rivals, paired by seed."""
    tasks = list(outcomes.values())
    print_table("Test loss", outcomes, {name: [task[name] for task in tasks] for name in tasks[0]})
    best = [min((task[name] for name in BASELINES), key=np.mean) for task in tasks]
    rivals = {"AdamW": [task["AdamW"] for task in tasks], "the best hand-made rule": best}
    for rival, theirs in rivals.items():
        ratios = {name: np.array([task[name] for task in tasks]) - theirs for name in searched}
        rows = {name: [*logs, logs.mean(axis=0)] for name, logs in ratios.items()}
        print_table(f"Over {rival}", [*outcomes, "Geometric mean"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", type=Path, help="default: rules.evolved")
    parser.add_argument("--further", action="store_true", help="eight other tasks")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    harness.use_cores(2)
    searched = {str(path): rules.Rule.load(path) for path in options.rules}
    searched = searched or {"rules.evolved": rules.evolved()}
    outcomes, tasks = {}, further_tasks() if options.further else held_out_tasks()
    for task in itertools.islice(tasks, 1 if options.smoke else None):
        if options.smoke:
            task = task._replace(network=task.network._replace(hidden=[8], steps=4))
        seeds = 2 if options.smoke else options.seeds
        outcomes[task.network.name] = compete(task, BASELINES | searched, seeds)
    print_results(outcomes, searched)


if __name__ == "__main__":
    main()
