"""State that decays never stays subnormal, and every mode and driver ends with the same weights."""

import ctypes
import platform
import sys

import numpy as np
import pytest
import torch
from support.networks import T, X, chain, close, integrator, layer

import ranvier as rv
from ranvier import ir, rules, search
from ranvier.backends import ExecutionMode, compile_program
from ranvier.backends.llvm.jit import host
from ranvier.graph.weights import optimizer_slots
from ranvier.ir.fading import quantized, quantum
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

    assert (moments(ExecutionMode.Python) == quantum("float64")).all()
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
        return search.evaluate([BLIND["adam"], KEEN["signum"], KEEN["logarithm"]], task)

    close(scores(None), scores(ExecutionMode.Python))
    alone = chain(optimizer_type=KEEN["logarithm"], learning_rate=None)
    alone.learn(x, np.resize(T, (len(x), 3)))
    close(scores(None)[-1], alone.weights()[0][0, 0])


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


def meets_subnormals(action):
    """Whether an instruction had a subnormal operand, by the sticky flag in x86's MXCSR."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the layout of fenv_t is that of Linux on x86-64")
    libm, environment, flag = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)(), 2
    libm.fegetenv(environment)
    environment[7] &= ~flag
    libm.fesetenv(environment)
    action()
    libm.fegetenv(environment)
    return bool(environment[7] & flag)


def has_subnormals(net):
    arrays = [x for x in net.state_in().values.values() if x.dtype.kind == "f"]
    return any(((x != 0) & (abs(x) < np.finfo(x.dtype).smallest_normal)).any() for x in arrays)


def test_the_flag_tells_of_subnormal_operands():
    assert meets_subnormals(lambda: np.full(3, 1e-310) * 0.9)
    assert not meets_subnormals(lambda: np.full(3, 1e-300) * 0.9)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_quantizing_changes_only_the_smallest_numbers(precision, mode):
    step, least = quantum(precision), {"float32": 1e-17, "float64": 1e-269}[precision]
    kept = [0, least, -1.1 * least, 0.3, np.finfo(precision).max, -np.inf, np.nan]
    x = np.array([*kept, 0.4 * step, 2.6 * step, -2.6 * step], precision)
    program = ir.trace(lambda x: quantized(x, precision), ir.Type(x.shape))
    wanted = np.array([*kept, 0, 3 * step, -3 * step], precision)
    np.testing.assert_array_equal(compile_program(program, mode, precision)(x)[0], wanted)


def forgetting(param, pre, post, trace):
    trace = 0.6 * trace + pre * post
    return {"param": 0.6 * param + 0.001 * np.sign(trace), "trace": trace}


DECAYING = {
    "adam": {"optimizer_type": BLIND["adam"]},
    "lion": {"optimizer_type": KEEN["lion"]},
    "ratio": {"optimizer_type": KEEN["ratio"]},
    "weight decay": {"optimizer_type": "sgd", "learning_rate": 0.1, "weight_decay": 4.0},
    "decay in the rule": {"optimizer_type": rules.adamw(0.1, (0.6, 0.6), weight_decay=4.0)},
}


@pytest.mark.parametrize("name", [*DECAYING, "local"])
def test_training_meets_no_subnormal_number_once_state_has_faded(name, mode):
    built = chain(**{"learning_rate": None, **DECAYING.get(name, {})}, dtype="float32")
    if name == "local":
        built.links[0].learning_rule = rules.Rule(forgetting, state=["trace"])
    built.learn(execution_mode=mode)
    built.learn(X * [0, 1], epochs=50, execution_mode=mode)
    assert not has_subnormals(built.net)
    # Native code gives the flags back as they were, so there the state is the evidence.
    assert not meets_subnormals(lambda: built.learn(X * [0, 1], execution_mode=mode))


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_activity_that_decays_in_a_run_meets_no_subnormal_number(is_recurrent, mode):
    loop = rv.RecurrentTransferMechanism(input_shapes=2, auto=0.7, hetero=0.0)
    net = rv.AutodiffComposition(
        [loop if is_recurrent else integrator(2, rate=0.3)], dtype="float32"
    )
    net.run(np.r_[[[1.0, -1.0]], np.zeros((320, 2))], execution_mode=mode)
    assert not has_subnormals(net)
    assert not meets_subnormals(lambda: net.run(np.zeros((3, 2)), execution_mode=mode))
    np.testing.assert_array_equal(np.sign(net.results[-1]), [[1, -1]])


def test_a_torch_optimizer_keeps_the_sign_of_a_faded_moment_as_plain_floats_do():
    weights = torch.zeros(2, requires_grad=True)
    optimizer = rules.signsgd(0.25, momentum=0.6).optimizer([weights])
    for step in range(250):
        weights.grad = torch.tensor([1.0, -1.0]) * (step == 0)
        optimizer.step()
    assert not meets_subnormals(optimizer.step)
    assert weights.tolist() == [-251 * 0.25, 251 * 0.25]


def test_a_task_with_state_keeps_the_checksum_that_stored_searches_hold():
    built = chain(integrator(4, rv.Tanh), optimizer_type="adam", weight_decay=0.1, seed=0)
    assert search.Task(built.net, X, T, steps=8, minibatch_size=4).digest() == 246792129
