"""Time ``search.evaluate`` on rules of distinct structure, beside PyTorch and TorchScript.

The peers train by Adam alone, on data that is ready, and script nothing per candidate.
"""

import argparse
import random
import warnings

import harness  # isort: skip

import numpy as np
import psutil
import torch
from sklearn.datasets import load_digits

import ranvier as rv
from ranvier import rules, search
from ranvier.updates.catalogue import CATALOGUE

BATCH, RATE = 16, 0.01


def digits():
    """Inputs, labels and the starting weights of a 64-32-10 network."""
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, rows**-0.5, (rows, columns)) for rows, columns in ((64, 32), (32, 10))]
    return (images / 16).astype("float32"), labels, [w.astype("float32") for w in weights]


def ranvier_task(images, labels, weights, steps):
    pixels = rv.TransferMechanism(input_shapes=64)
    hidden = rv.TransferMechanism(input_shapes=32, function=rv.Tanh)
    digit = rv.TransferMechanism(input_shapes=10)
    net = rv.AutodiffComposition(
        [pixels, weights[0], hidden, weights[1], digit],
        loss_spec=rv.Loss.CROSS_ENTROPY,
        dtype="float32",
    )
    return search.Task(net, {pixels: images}, {digit: labels}, steps=steps, minibatch_size=BATCH)


def torch_loss(x: torch.Tensor, t: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(torch.tanh(x @ weights[0]) @ weights[1], t)


def scripted_adam(
    xs: list[torch.Tensor], ts: list[torch.Tensor], weights: list[torch.Tensor], rate: float
) -> None:
    ms, vs = [torch.zeros_like(w) for w in weights], [torch.zeros_like(w) for w in weights]
    for step in range(len(xs)):
        grads = torch.autograd.grad([torch_loss(xs[step], ts[step], weights)], weights)
        for index, grad in enumerate(grads):
            assert grad is not None
            ms[index].lerp_(grad, 0.1)
            vs[index].mul_(0.999).addcmul_(grad, grad, value=0.001)
            size = (vs[index] / (1 - 0.999 ** (step + 1))).sqrt_().add_(1e-8)
            weights[index].data.addcdiv_(ms[index], size, value=-rate / (1 - 0.9 ** (step + 1)))


def eager_adam(fused):
    def train(xs, ts, weights, rate):
        optimizer = torch.optim.Adam(weights, rate, fused=fused)
        for x, t in zip(xs, ts, strict=True):
            optimizer.zero_grad()
            torch_loss(x, t, weights).backward()
            optimizer.step()

    return train


def torch_scorer(train, images, labels, weights, steps):
    data = torch.tensor(images), torch.tensor(labels)
    xs, ts = (list(part.split(BATCH) * steps)[:steps] for part in data)

    def score():
        tensors = [torch.tensor(w, requires_grad=True) for w in weights]
        train(xs, ts, tensors, RATE)
        with torch.no_grad():
            return torch_loss(*data, tensors).item()

    return score


def structures(rng):
    """An endless series of rules that are one to three edits from a shipped element-wise one."""
    shipped = [getattr(rules, name)(learning_rate=RATE) for name in CATALOGUE]
    shipped = [rule for rule in shipped if not rule.formula.has_matrices]
    while True:
        rule = rng.choice(shipped)
        for _ in range(rng.randint(1, 3)):
            rule = search.mutate(rule, rng.getrandbits(32))
        yield rule


def distinct_rules(task, count):
    """Rules that differ in more than constants, and that train to the end: none stops early."""
    found, series = {}, structures(random.Random(0))
    while len(found) < count:
        rule = next(series)
        structure = tuple((term.op, term.args) for term in rule.formula.terms)
        if structure not in found and np.isfinite(search.evaluate([rule], task)).all():
            found[structure] = rule
    return list(found.values())


def memory_growth(task, count):
    """Resident MiB after each tenth of some candidates. An earlier peak could hide growth."""
    series = structures(random.Random(1))
    for _ in range(10):
        for _ in range(max(1, count // 1000)):
            search.evaluate([next(series) for _ in range(min(100, count // 10))], task)
        yield psutil.Process().memory_info().rss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="also score 100,000 candidates")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    steps, count, rounds = (10, 5, 1) if options.smoke else (200, 300, 7)
    torch.set_num_threads(1)
    task = ranvier_task(*digits(), steps)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        script = torch.jit.script(scripted_adam)
    peers = {
        "PyTorch": eager_adam(False),
        "PyTorch, fused": eager_adam(True),
        "TorchScript": script,
    }
    candidates = distinct_rules(task, count)
    contenders = {"ranvier": (lambda: search.evaluate(candidates, task), count)}
    adams = [rules.adam(RATE * (1 + n / count)) for n in range(count)]
    contenders["ranvier, Adam alone"] = (lambda: search.evaluate(adams, task), count)
    for name, train in peers.items():
        score = torch_scorer(train, *digits(), steps)
        harness.require_close(name, [score()], search.evaluate(adams[:1], task), 1e-3)
        contenders[name] = (score, 1)
    operations = np.mean([rule.cost.operations for rule in candidates])
    title = f"One candidate, of {count} structures with {operations:.0f} operations on average"
    harness.report(title, harness.race(contenders, rounds))
    if options.memory:
        sizes = memory_growth(task, 20 if options.smoke else 100_000)
        print("Resident MiB after each tenth of the rules:", *(f"{size:.1f}" for size in sizes))


if __name__ == "__main__":
    main()
