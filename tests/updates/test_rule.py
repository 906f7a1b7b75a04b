"""A rule is traced once, and then does what its NumPy function does, on any shape."""

import copy
import inspect
import json
import math
import pickle
import random

import numpy as np
import pytest
from support.formulas import naive, program_of, signals, through_ir

from ranvier.errors import FileError, SettingError, TraceError
from ranvier.updates import Rule
from ranvier.updates.catalogue import CATALOGUE
from ranvier.updates.local import LOCAL_RULES

ANY_SHAPE = {
    "arithmetic": lambda param, grad: param - 0.1 * grad / (1 + abs(param)) ** 1.5 + 2**-grad,
    "powers": lambda param, grad: grad**3 + (1 + param**2) ** -2 + abs(grad) ** 0.5,
    "expanded": lambda param, grad: np.sinh(grad) + np.logaddexp(param, grad) + np.ceil(param),
    "remainder": lambda grad, step: grad % 0.3 + step // 2 + np.round(grad, 1) + np.trunc(grad),
    "logic": lambda param, grad: np.where((grad > 0) & ~(param >= 0) | (grad < -1), param, 2),
    "sum of flags": lambda param, grad: ((grad > 0) + (param > 0)) * 1.0,
    "product of flags": lambda param, grad: ~((grad > 0) * (param > 0) + abs(grad > 0)) * 1.0,
    "count of flags": lambda param, grad: (grad > 0).astype(float) + (param > 0),
    "clip": lambda param, grad: np.clip(grad, -0.5, None) + param.clip(-1, 0.2) + np.sign(grad),
    "mean": lambda grad: grad - np.mean(grad),
    "spread": lambda param, grad: grad * np.var(param) + grad.std() + np.min(param) * grad.max(),
    "norm": lambda grad: grad / np.linalg.norm(grad),
    "size": lambda grad, loss: grad / np.sqrt(grad.size) + np.size(loss) + np.sum(loss),
    "filled": lambda grad, loss: np.sum(np.ones_like(grad)) + np.sum(np.full_like(grad, loss)),
    "tests": lambda grad: np.where(np.all(np.isfinite(grad)) & np.any(grad > 1), grad, 0),
    "constant": lambda param: np.zeros_like(param) + np.exp(np.ones_like(param)),
}
MATRICES = {
    "outer": lambda pre, post: pre @ post + np.outer(pre, post) * np.sum(pre) / post.size,
    "axes": lambda grad: grad.sum(0, keepdims=True) * np.mean(grad, axis=1, keepdims=True),
    "last axis": lambda grad: grad.mean(-1, keepdims=True) * grad.max(-2, keepdims=True),
    "frobenius": lambda grad: grad / np.linalg.norm(grad, "fro") + np.size(grad, -1),
    "square": lambda grad: grad @ grad.mT @ grad,
    "ddof": lambda grad: np.std(grad, axis=0, ddof=1, keepdims=True) + np.size(grad, 1),
    "norms": lambda grad: np.linalg.norm(grad, 1, 1, True) + np.linalg.norm(grad, np.inf, 0, True),
    "winner": lambda param, post: param.argmax(0, keepdims=True) + np.argmin(post),
    "one axis of a row": lambda post: post.mean(axis=0, keepdims=True) + np.max(post),
}


def as_rule(expression):
    def function(**known):
        return {"param": expression(**known)}

    function.__signature__ = inspect.signature(expression)
    return Rule(function)


def check(expression, shape):
    known, rule = signals(shape), as_rule(expression)
    asked = {name: known[name] for name in inspect.signature(expression).parameters}
    wanted = np.broadcast_to(expression(**asked), shape)
    np.testing.assert_allclose(through_ir(rule, known)["param"], wanted, 1e-12, 1e-14)
    np.testing.assert_allclose(naive(rule, known)["param"], wanted, 1e-12, 1e-14)


@pytest.mark.parametrize("name", ANY_SHAPE)
def test_a_rule_does_what_numpy_does_on_any_shape(name):
    for shape in [(), (7,), (1, 1), (4, 3), (2, 3, 4)]:
        check(ANY_SHAPE[name], shape)


def test_a_starting_value_for_state_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="'v' of Rule .* starts at zero"):
        Rule(lambda param, v: {"param": param - v, "v": v}, {"v": 1.0})


@pytest.mark.parametrize("name", MATRICES)
def test_a_rule_works_along_the_axes_of_a_matrix(name):
    for shape in [(4, 3), (2, 1), (3, 3)]:
        check(MATRICES[name], shape)


@pytest.mark.parametrize("shape", [(), (3,), (2, 2), (2, 3, 4)])
def test_any_tensor_is_a_matrix_of_its_first_axis_and_the_rest(shape):
    def expression(grad, row, column):
        return 10 * row + column + grad.mean(1, keepdims=True) * grad.max(0, keepdims=True)

    known = signals(shape)
    matrix = known["grad"].reshape(shape[0] if shape else 1, -1)
    wanted = expression(matrix, *np.indices(matrix.shape)).reshape(shape)
    np.testing.assert_allclose(through_ir(as_rule(expression), known)["param"], wanted)


def signum(param, grad, m):
    m = 0.9 * m + 0.1 * grad
    return {"param": param - 0.01 * np.sign(m), "m": m}


def test_a_rule_prints_as_equations():
    rule = Rule(signum, state=["m"])
    assert str(rule) == "m' = 0.9 * m + 0.1 * grad\nparam' = param - 0.01 * sign(m')"
    assert (repr(rule), rule.cost, rule.is_local) == ("Rule 'signum'", (6, 1), False)


@pytest.mark.parametrize(
    "expression",
    [
        lambda param, grad: param - (grad - 1) - -(param * grad) / (2 / grad),
        lambda param, grad: (-grad) ** 2 - (abs(grad) ** 1.5) ** param + (-2.0) ** np.floor(grad),
        lambda param, grad: ((param < grad) == (grad <= 0)) * grad.sum(axis=1, keepdims=True),
    ],
)
def test_equations_mean_what_the_rule_does(expression):
    known = signals((3, 2))
    names = vars(np) | known | {"sum": lambda x, axis: x.sum(axis, keepdims=True)}
    exec(str(as_rule(expression)).replace("'", "_new"), names)
    np.testing.assert_allclose(names["param_new"], expression(known["param"], known["grad"]))


def test_operators_in_place_act_as_on_arrays():
    def update(param, grad, step, m):
        same, count = m, step
        m *= 0.5
        m += grad
        count += 1
        param -= same * step
        return {"param": param, "m": m}

    known = signals((3,), ["m"])
    found = through_ir(Rule(update, ["m"]), known)
    np.testing.assert_allclose(
        found["param"], known["param"] - 3 * (known["m"] / 2 + known["grad"])
    )


def test_dead_work_changes_neither_the_rule_nor_its_program():
    def cluttered(param, grad, m, loss):
        np.exp(grad) / loss
        return signum(param, grad, m)

    plain, other = Rule(signum, ["m"]), Rule(cluttered, ["m"])
    assert plain == other
    assert hash(plain) == hash(other)
    assert set(other.asks) == {"param", "grad", "m"}
    known = signals((2, 2), ["m"])
    assert program_of(plain, known) is program_of(other, known)


def test_a_default_rate_is_the_rules_own_and_tells_rules_apart():
    rule = Rule(lambda param, learning_rate=0.25, by=2: {"param": param - by * learning_rate})
    assert rule.learning_rate == 0.25
    assert rule != rule.replace(learning_rate=0.5)
    assert rule == rule.replace(name="other")


def test_a_rule_builds_on_another():
    inner = Rule(signum, ["m"])

    def halved(param, grad, **state):
        new = inner.update({"param": param, "grad": grad, **state})
        return new | {"param": (param + new["param"]) / 2}

    known = signals((3,), ["m"])
    wanted = (known["param"] + signum(known["param"], known["grad"], known["m"])["param"]) / 2
    np.testing.assert_allclose(through_ir(Rule(halved, inner.state), known)["param"], wanted)


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (lambda param, gard: {}, {}, SettingError, "Did you mean 'grad'"),
        (lambda param: param, {}, SettingError, "must return a dict"),
        (lambda param: {"param": param}, {"state": ["m"]}, SettingError, "must return a dict"),
        (lambda param: {"param": param}, {"state": "m"}, SettingError, "a list of names"),
        (lambda param: {"param": param}, {"state": ["grad"]}, SettingError, "no signal"),
        (lambda param: {"param": param}, {"learning_rate": 0.1}, SettingError, "does not use"),
        (lambda m=1.0: {"param": m, "m": m}, {"state": ["m"]}, SettingError, "starts at zero"),
        (lambda grad, pre: {"param": grad * pre}, {}, SettingError, "either"),
        (lambda loss: {"param": 1 if loss > 0 else 0}, {}, TraceError, "np.where"),
        (lambda loss: {"param": math.exp(loss)}, {}, TraceError, "math module"),
        (lambda param: {"param": np.zeros(param.shape)}, {}, TraceError, "zeros_like"),
        (lambda param: {"param": param[0]}, {}, TraceError, "indexing"),
        (lambda param: {"param": param * np.ones(3)}, {}, TraceError, "single numbers"),
        (lambda param: {"param": np.sort(param)}, {}, TraceError, "numpy.sort"),
        (lambda param: {"param": param @ param}, {}, TraceError, "no matrix product"),
        (lambda param: {"param": param.sum(0)}, {}, TraceError, "keepdims"),
        (lambda param: {"param": param.sum(2, keepdims=True)}, {}, TraceError, "axis=0 or 1"),
        (lambda param: {"param": None}, {}, TraceError, "single numbers"),
        ("adam", {}, SettingError, "a function"),
    ],
)
def test_what_cannot_be_a_rule_is_refused_with_the_reason(function, options, error, words):
    with pytest.raises(error, match=words):
        Rule(function, **options)


def test_rules_travel_without_their_functions():
    odd = as_rule(lambda grad: np.where(grad > 9, np.nan, np.minimum(grad, np.inf)) / grad.size)
    for rule in [odd, *(make() for make in (*CATALOGUE.values(), *LOCAL_RULES.values()))]:
        loaded = Rule.from_dict(json.loads(json.dumps(rule.to_dict(), allow_nan=False)))
        for other in (loaded, pickle.loads(pickle.dumps(rule)), copy.deepcopy(rule)):
            assert (other, other.name, str(other)) == (rule, rule.name, str(rule))


def test_a_long_chain_needs_no_recursion_and_one_too_long_is_refused():
    def chain(length):
        def function(param):
            for _ in range(length):
                param = np.tanh(param)
            return {"param": param}

        return Rule(function)

    assert "tanh" in str(Rule.from_dict(chain(3000).to_dict()))
    with pytest.raises(SettingError, match="limit of 4096"):
        chain(4200)


def test_damaged_data_is_refused_or_gives_a_rule_that_runs():
    rng, refusals, whole = random.Random(0), 0, CATALOGUE["lamb"]().to_dict()
    junk = [None, -1, 0, 3, 10**400, 0.5, math.nan, True, "add", "full", "m", [], [[]], {}, "inf"]
    for _ in range(600):
        data = copy.deepcopy(whole)
        holder = rng.choice([data, data["outputs"], data["state"], data["terms"], *data["terms"]])
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = rng.choice(junk)
        try:
            rule = Rule.from_dict(data)
        except FileError:
            refusals += 1
        else:
            program_of(rule, signals((2, 2), rule.state))
    assert 400 < refusals < 600
    with pytest.raises(FileError, match="version 3"):
        Rule.from_dict(data | {"format": "ranvier.rule", "version": 3})
