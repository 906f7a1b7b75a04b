"""Does a search discover anything? Evolve on made-up data, then compete on tasks it never saw.

The controls, random search and evolving constants alone, each get a share of the time. The rule
that evolution had after that same time is tested beside them.

On each held-out task every contender gets the same number of tuning trials, over three settings:
learning rate, weight decay, and its momentum or, for a searched rule, how fast its step counts.
Tuning uses validation data and seeds of its own. The table is of test loss on ten other seeds.
"""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import harness  # isort: skip

import numpy as np
from scipy import stats
from sklearn import datasets

import ranvier as rv
from ranvier import rules, search
from ranvier.functions import effects
from ranvier.search import suite

TUNING_SEEDS = (100, 101, 102)
BASELINES = ("AdamW", "Lion", "momentum SGD")
DECAYING = tuple(f"{name}, cosine decay" for name in BASELINES)


class HeldOut(NamedTuple):
    network: suite.Perceptron
    inputs: np.ndarray
    targets: np.ndarray

    def task(self, seed, *, is_test):
        """Three fifths of the data train, and a fifth each is for validation and for the test."""
        order = np.random.default_rng(0).permutation(len(self.inputs))
        fifth, batch = len(order) // 5, self.network.minibatch_size
        training, scored = order[: 3 * fifth // batch * batch], order[3 * fifth :]
        parts = training, scored[fifth : 2 * fifth] if is_test else scored[:fifth]
        return self.network.task(*((self.inputs[p], self.targets[p]) for p in parts), seed)


def analog_weights():
    return [
        effects.Clamp(),
        effects.ReducePrecision(precision=8),
        effects.GaussianNoise(std=0.05),
    ]


def held_out_tasks():
    """Real data and a standard test function, none of which the search or its funnel sees."""
    images, labels = datasets.load_digits(return_X_y=True)
    points, heights = datasets.make_friedman1(4000, noise=0.5, random_state=0)
    heights = (heights[:, None] - heights.mean()) / heights.std()
    photo = datasets.load_sample_image("china.jpg").mean(axis=2)[:426, :636] / 255
    patches = photo.reshape(71, 6, 106, 6).swapaxes(1, 2).reshape(-1, 36)
    patches = (patches - patches.mean()) / patches.std()
    network = suite.Perceptron
    return [
        HeldOut(network("digits", [64], rv.ReLU, 400), images / 16, labels),
        HeldOut(
            network("noisy quantised digits", [32], rv.Tanh, 600, 16, analog_weights),
            images / 16,
            labels,
        ),
        HeldOut(network("Friedman #1", [32, 32], rv.ReLU, 1000, 32), 2 * points - 1, heights),
        HeldOut(network("photo autoencoder", [32, 12, 32], rv.Tanh, 800), patches, patches),
    ]


def adjusted(rule, rate, decay=0.0, pace=1.0, horizon=None):
    """A rule with more decoupled weight decay, a faster step count, or a cosine schedule."""

    def update(param, grad, step, loss, prev_loss, learning_rate, **state):
        if horizon:
            learning_rate = learning_rate * (1 + np.cos(math.pi * (step - 1) / horizon)) / 2
        known = {"param": param, "grad": grad, "loss": loss, "prev_loss": prev_loss}
        known |= {"step": 1 + (step - 1) * pace, "learning_rate": learning_rate}
        new = rule.update(known | state)
        return new | {"param": new["param"] - learning_rate * decay * param}

    return rules.Rule(update, rule.state, name=rule.name, learning_rate=rate)


def configured(contender, point, steps):
    """A contender with the settings at a point of the unit cube."""
    rate, decay, third = point
    name = contender if isinstance(contender, str) else ""
    # Three decades of rates around the usual one, and a decay that is in proportion to it.
    usual = {"AdamW": 0.01, "Lion": 0.003, "momentum SGD": 0.1}.get(name.partition(",")[0])
    usual = usual or contender.learning_rate / 2
    rate = usual * 10 ** (3 * rate - 1.5)
    decay = 0.0 if decay < 0.25 else 10 ** (4 * decay - 6) / usual
    if not name:
        return adjusted(contender, rate, decay, pace=2 ** (5 * third - 3))
    beta = 1 - 0.5 * 50**-third
    if name.startswith("AdamW"):
        rule = rules.adamw(betas=(beta, 0.999), weight_decay=0)
    elif name.startswith("Lion"):
        rule = rules.lion(betas=(beta, 1 - (1 - beta) / 10))
    else:
        # Momentum multiplies the step, so the rate is scaled to leave the settings independent.
        rule, gain = rules.sgd(momentum=beta), 0.1 / (1 - beta)
        rate, decay = rate / gain, decay * gain
    return adjusted(rule, rate, decay, horizon=steps if name in DECAYING else None)


def tuned(contender, tasks, trials):
    """The best settings: half the trials cover the cube, and two quarters close in on the best."""
    points, losses = np.empty((0, 3)), np.empty(0)
    for stage, (count, width) in enumerate(
        [(trials // 2, 1), (trials // 4, 0.4), (trials // 4, 0.2)]
    ):
        fresh = stats.qmc.Halton(3, seed=stage).random(count)
        if stage:
            # The rate may leave the cube, so that no contender is held back by its range.
            fresh = points[losses.argmin()] + width * (fresh - 0.5)
            fresh[:, 1:] = fresh[:, 1:].clip(0, 1)
        tried = [configured(contender, point, tasks[0].steps) for point in fresh]
        scores = np.mean([np.log(search.evaluate(tried, task)) for task in tasks], axis=0)
        points, losses = np.vstack([points, fresh]), np.append(losses, scores)
    return points[losses.argmin()]


def interval(logs):
    """The geometric mean with its 95% interval, from logarithms."""
    if not np.isfinite(logs).all():
        return [math.inf] * 3
    half = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    return np.exp(logs.mean() + np.array([0, -half, half])).tolist()


def compete(held_out, contenders, trials, seeds):
    """For each contender, its tuned settings and its test loss with each seed."""
    tuning = [held_out.task(seed, is_test=False) for seed in TUNING_SEEDS]
    points = {name: tuned(contender, tuning, trials) for name, contender in contenders.items()}
    steps = held_out.network.steps
    chosen = [configured(contenders[name], point, steps) for name, point in points.items()]
    tests = (held_out.task(seed, is_test=True) for seed in range(seeds))
    losses = np.transpose([search.evaluate(chosen, task) for task in tests])
    return {
        name: {"point": point.tolist(), "rate": rule.learning_rate, "losses": row.tolist()}
        for (name, point), rule, row in zip(points.items(), chosen, losses, strict=True)
    }


def versus(found, ours, rivals):
    """The ratio of a rule's loss to the best rival's, paired by seed."""
    logs = {name: np.log(found[name]["losses"]) for name in (ours, *rivals)}
    best = min(rivals, key=lambda name: logs[name].mean())
    with np.errstate(invalid="ignore"):
        return interval(logs[ours] - logs[best])


def table(outcomes, ours):
    lines = [f"| Test loss (95% interval) | {' | '.join(outcomes)} |"]
    lines.append("|---" * (len(outcomes) + 1) + "|")

    def row(title, cells):
        shown = (f"{mean:.3g} ({low:.3g} to {high:.3g})" for mean, low, high in cells)
        lines.append(f"| {title} | {' | '.join(shown)} |")

    for name in next(iter(outcomes.values())):
        row(name, [interval(np.log(found[name]["losses"])) for found in outcomes.values()])
    verdicts = []
    for title, rivals in (("baseline", BASELINES), ("baseline with decay", BASELINES + DECAYING)):
        ratios = [versus(found, ours, rivals) for found in outcomes.values()]
        row(f"**{ours} / best {title}**", ratios)
        wins, losses = sum(r[2] < 1 for r in ratios), sum(r[1] > 1 for r in ratios)
        verdicts.append(
            f"Against the best tuned {title}, it wins on {wins} and loses on {losses} of "
            f"{len(ratios)} tasks, where the paired interval excludes 1."
        )
    return "\n".join([*lines, "", *verdicts])


def searches(options, folder):
    """The main search, its state after the controls' time, and the controls."""
    count = 1 if options.smoke else None
    tasks, funnel = suite.small_tasks()[:count], suite.larger_tasks()[:count]
    search.evolve(tasks, evaluations=1)  # Compiling counts against no one.
    brief = options.control_share * options.minutes

    def run(strategy, minutes):
        return search.evolve(
            tasks,
            evaluations=10**9,
            seed=options.seed,
            funnel=funnel,
            population_size=8 if options.smoke else options.population_size,
            strategy=strategy,
            seconds=60 * minutes,
            checkpoint=Path(folder, f"{strategy}.json"),
            resume=True,
        )

    yield f"random search, {brief:g} min", run("random", brief)
    yield f"constants only, {brief:g} min", run("constants", brief)
    yield f"evolved, {brief:g} min", run("evolution", brief)
    yield f"evolved, {options.minutes:g} min", run("evolution", options.minutes - brief)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--control-share", type=float, default=0.15)
    parser.add_argument("--population-size", type=int, default=256)
    parser.add_argument("--trials", type=int, default=72, help="for each contender on each task")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the searches")
    parser.add_argument("--output", type=Path, default="discovery.json")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    if options.smoke:
        options.minutes, options.trials, options.seeds = 0.01, 4, 2
    harness.use_cores(2)
    began, held_out = time.monotonic(), held_out_tasks()[: 1 if options.smoke else None]
    contenders = {name: name for name in BASELINES + DECAYING}
    record = {"options": vars(options), "searches": {}, "tasks": {}}

    def save():
        options.output.write_text(json.dumps(record, indent=1, default=str))

    with tempfile.TemporaryDirectory() as folder:
        for name, result in searches(options, folder):
            contenders[name], last = result.best, result.history[-1]
            print(f"{name}: {last.evaluations} candidates, loss {result.loss:.4g}", flush=True)
            record["searches"][name] = {
                "rule": result.best.to_dict(),
                "report": result.report(),
                "history": result.history,
            }
            save()
    print(f"\nThe best starting rule had {result.history[0].best_loss:.4g}. Evolved:\n")
    print(result.best, end="\n\n", flush=True)
    for task in held_out:
        record["tasks"][task.network.name] = compete(
            task, contenders, options.trials, options.seeds
        )
        save()
    print(table(record["tasks"], ours=name))
    print(f"\n{(time.monotonic() - began) / 60:.1f} minutes in all; details in {options.output}")


if __name__ == "__main__":
    main()
