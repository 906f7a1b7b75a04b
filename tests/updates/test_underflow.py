"""Native training may round subnormal numbers to zero only where no rule can tell."""

import numpy as np
import pytest
from support.networks import T, X, chain, close, layer

import ranvier as rv
from ranvier import ir, rules, search
from ranvier.backends import ExecutionMode, compile_program
from ranvier.backends.llvm.jit import host
from ranvier.graph.weights import optimizer_slots
from ranvier.updates.underflow import ignores_underflow

on_x86 = pytest.mark.skipif(not host().triple.startswith("x86_64"), reason="only x86 flushes")


def by_momentum(direction):
    def rule(param, grad, m):
        m = 0.6 * m + grad
        return {"param": param - 0.001 * direction(m), "m": m}

    return rules.Rule(rule, state=["m"])


BLIND = {
    "adam": rules.adam(betas=(0.6, 0.6)),
    "momentum": rules.sgd(momentum=0.6),
    "radam": rules.radam(betas=(0.6, 0.9)),
    "lookahead": rules.lookahead(rules.rmsprop(0.001, alpha=0.6)),
    "dead zone": by_momentum(lambda m: np.where(abs(m) < 0.01, 0.0, m)),
}
KEEN = {
    "lion": rules.lion(betas=(0.6, 0.6)),
    "signum": rules.signsgd(momentum=0.6),
    "ratio": by_momentum(lambda m: m / abs(m)),
    "vanishing epsilon": by_momentum(lambda m: m / (abs(m) + 5e-324)),
    "comparison": by_momentum(lambda m: np.where(m > 0, 1.0, np.where(m < 0, -1.0, 0.0))),
    "logarithm": by_momentum(lambda m: np.log(abs(m)) / 1000),
}


def faded(rule, mode=None):
    """A network whose first input fell silent long enough ago for its moments to underflow."""
    built = chain(optimizer_type=rule, learning_rate=None)
    built.learn(execution_mode=mode)
    built.learn(X * [0, 1], epochs=1600, minibatch_size=5, execution_mode=mode)
    return built


@pytest.mark.parametrize("name", [*BLIND, *KEEN])
def test_weights_with_no_gradient_agree_long_after_their_moments_underflow(name):
    rule = (BLIND | KEEN)[name]
    assert ignores_underflow(rule.formula) == (name in BLIND)
    close(faded(rule).weights()[0][0], faded(rule, ExecutionMode.Python).weights()[0][0])


@on_x86
def test_moments_do_not_stay_subnormal():
    def moments(mode):
        built = faded(BLIND["adam"], mode)
        return abs(
            built.net.state_in().read(optimizer_slots(built.links[0].slot, BLIND["adam"])["m"])[0]
        )

    assert (moments(ExecutionMode.Python) == 5e-324).all()
    assert (moments(ExecutionMode.LLVMRun) == 0).all()


@on_x86
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_flushing_ends_with_the_call(precision):
    tiny = np.full(3, np.finfo(precision).smallest_normal)
    program = ir.trace(lambda x: x * 0.5, ir.Type((3,)))
    halve = compile_program(program, ExecutionMode.LLVMRun, precision)
    assert not halve.flushing()(tiny)[0].any()
    assert (tiny * 0.5).all()
    assert halve(tiny)[0].all()


def test_a_search_scores_each_rule_as_numpy_does():
    built, x = chain(learning_rate=None), np.r_[X[:1], np.tile(X * [0, 1], (320, 1))]

    def scores(mode):
        def faded_weight(weights, _):
            return weights[built.links[0].name][0, 0]

        t = np.resize(T, (len(x), 3))
        task = search.Task(built.net, x, t, steps=len(x), score=faded_weight, execution_mode=mode)
        return search.evaluate([BLIND["adam"], KEEN["signum"]], task)

    close(scores(None), scores(ExecutionMode.Python))


def test_a_run_keeps_subnormal_numbers(mode):
    node = layer(1, rv.Linear(slope=0.5))
    assert rv.Composition(node).run({node: [[2e-310]]}, execution_mode=mode).item() == 2e-310 / 2


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 92.0), ("float64", 720.0)])
def test_the_logarithm_of_a_subnormal_probability_is_no_divergence(dtype, gap, mode):
    last = layer(3, [rv.SoftMax(), lambda x: np.log(x)])
    pathway = [layer(1), np.array([[-1.0, 0, 0]]), last]
    net = rv.AutodiffComposition(pathway, loss_spec=rv.Loss.NLL, dtype=dtype)
    net.learn([[gap]], [[0, 1, 0]], execution_mode=mode)
    close(net.torch_losses, [[np.log(2)]], 1e-6)
