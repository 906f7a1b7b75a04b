"""Time each shipped rule long after half of the inputs fell silent, when their state has faded.

Each is compared with itself on all inputs, so 1.00 means that fading costs nothing.
"""

import argparse
import inspect

import harness
from training import timed
from workloads import Workload, composition

import ranvier as rv
from ranvier import rules

OPTIMIZERS = {
    "sgd, momentum": rules.sgd(momentum=0.9),
    "sgd, weight decay": rules.sgd(0.1, weight_decay=0.1),
    "signsgd, momentum": rules.signsgd(momentum=0.9),
    "lion, weight decay": rules.lion(0.01, weight_decay=1.0),
    "lookahead": rules.lookahead(rules.adam()),
}


def shipped():
    """Each rule that ``ranvier.rules`` makes with no arguments, and some with state that decays."""
    makers = {name: getattr(rules, name) for name in rules.__all__ if name not in OPTIMIZERS}
    is_shipped = {name: inspect.getmodule(make) is rules.shipped for name, make in makers.items()}
    return {name: make() for name, make in makers.items() if is_shipped[name]} | OPTIMIZERS


def contender(rule, silent_steps, mode, *, is_silenced, patterns):
    work = Workload((64, 32, 10), 16, dtype="float32", patterns=patterns)
    work.optimizer, work.rate = ("sgd", 1e-6) if rule.is_local else (rule, None)
    net, data, links = composition(work, dtype=work.dtype)
    if rule.is_local:
        links[0].learning_rule = rule
    if "reward" in rule.asks:
        data["rewards"] = work.targets[:, 0]

    def train(epochs):
        net.learn(**data, epochs=epochs, minibatch_size=work.batch, execution_mode=mode)

    train(1)
    if is_silenced:
        work.inputs[:, ::2] = 0
    train(silent_steps // work.steps)
    return timed(train, work, 1 if silent_steps < 100 else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", default="LLVMRun", choices=rv.ExecutionMode.__members__)
    parser.add_argument("--steps", type=int, default=100_000, help="silent steps before timing")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    options = parser.parse_args()
    steps, patterns, rounds = (2, 32, 1) if options.smoke else (options.steps, 1024, 7)
    for name, rule in shipped().items():
        settings = rule, steps, rv.ExecutionMode[options.mode]
        contenders = {
            title: contender(*settings, is_silenced=is_silenced, patterns=patterns)
            for title, is_silenced in (("all inputs", False), ("half silent", True))
        }
        timings = harness.race(contenders, rounds)
        harness.report(f"{name}: one step of 64-32-10, batch 16, float32", timings, "all inputs")


if __name__ == "__main__":
    main()
