"""Settings follow schedules, and axes mean the same in torch as in a composition."""

import inspect
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support.formulas import signals, through_ir
from support.optimizers import composition, descend, layers, learn, moved, weights_of

from ranvier import analog, rules, schedules
from ranvier.errors import SettingError
from ranvier.updates.catalogue import CATALOGUE
from ranvier.updates.local import LOCAL_RULES

FIXTURES = Path(__file__).parent.parent / "fixtures"


def test_progress_is_the_share_of_the_schedule_before_each_step(mode):
    def clock(grad, progress, schedule_steps):
        return {"param": 0 * grad + progress + schedule_steps}

    net = composition(rules.Rule(clock))
    assert learn(net, 4, execution_mode=mode)[0] == 4.75
    found = [learn(net, 2, schedule_steps=8, execution_mode=mode)[0] for _ in range(2)]
    assert found == [8.125, 8.375]


def test_settings_follow_schedules_as_when_torchs_are_set_by_hand():
    decay = schedules.warmup(3, "cosine")
    rule = rules.adamw(
        0.05,
        betas=(lambda progress: 0.5 + 0.4 * progress, 0.99),
        eps=lambda step, steps: 0.1 / (1 + step),
        weight_decay=rules.scheduled(0.3, decay),
    )
    reference, model, factors = layers(), layers(), decay(np.arange(9), 9)
    by_hand = torch.optim.AdamW(reference.parameters(), 0.05)

    def assign(step):
        settings = {"betas": (0.5 + 0.4 * step / 9, 0.99), "weight_decay": 0.3 * factors[step]}
        by_hand.param_groups[0].update(settings, eps=0.1 / (1 + step))

    descend(reference, by_hand, 9, assign)
    descend(model, rule.optimizer(model, schedule_steps=9), 9)
    for found in (weights_of(model), learn(composition(rules.Rule.from_dict(rule.to_dict())), 9)):
        np.testing.assert_allclose(found, weights_of(reference), atol=1e-10, rtol=0)


NEEDS = {"dampening": {"momentum": 0.5}, "beta2": {"base": "adamw"}}


@pytest.mark.parametrize("make", [*CATALOGUE.values(), *LOCAL_RULES.values()])
def test_every_number_of_every_rule_can_follow_a_schedule(make):
    for name, argument in inspect.signature(make).parameters.items():
        if not any(kind in str(argument.annotation) for kind in ("Callable", "Setting", "Pair")):
            continue
        others = NEEDS.get(name, {}) | (
            {"base": "adamw"} if make.__name__ == "schedule_free" else {}
        )
        is_pair = isinstance(argument.default, tuple)
        numbers = argument.default if is_pair else [2.0 if name == "time_constant" else 0.5]
        varying = [lambda progress, x=x: x * (1 + 1e-4 * (progress - 0.25)) for x in numbers]
        fixed, rule = (make(**{name: x if is_pair else x[0]}, **others) for x in (numbers, varying))
        known = signals((3, 2), fixed.formula.shapes)
        assert "progress" in rule.asks
        found, wanted = (through_ir(each, known)["param"] for each in (rule, fixed))
        np.testing.assert_allclose(found, wanted, 1e-10, err_msg=name)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: rules.adam(betas=(lambda progress: 0.5 + progress, 0.9)), "each value of betas"),
        (lambda: rules.sgd(momentum=lambda p: 0.5 if p < 0.5 else 0.9), "use np.where"),
        (lambda: rules.sgd(momentum=lambda step: 0.5), r"of \(step, steps\)"),
        (lambda: rules.sgd(momentum=schedules.linear()).optimizer(layers()), "schedule_steps="),
        (lambda: rules.sgd().optimizer(layers(), schedule_steps=5), "has no effect"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(attempt, words):
    with pytest.raises(SettingError, match=words):
        attempt()


def by_receiver(param, grad, column):
    return {"param": 0 * (param + grad) + column}


@pytest.mark.parametrize(
    ("make", "axis"),
    [
        (partial(torch.nn.Linear, 3, 4), 0),
        (partial(torch.nn.Conv2d, 3, 4, 2), 0),
        (partial(analog.Linear, 3, 4), 0),
        (partial(torch.nn.Embedding, 3, 4), 1),
        (partial(torch.nn.ConvTranspose1d, 3, 4, 1), 1),
    ],
)
def test_columns_are_receivers_in_every_layer(make, axis):
    layer = make()
    for parameter in layer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    rules.Rule(by_receiver).optimizer(layer).step()
    for parameter in layer.parameters():
        by_unit = parameter.movedim(axis if parameter.ndim > 1 else 0, -1)
        assert (by_unit == torch.arange(4)).all()


def test_a_group_may_say_that_its_senders_come_first():
    def optimizer(tensors):
        return rules.Rule(by_receiver).optimizer([{"params": tensors, "senders_first": True}])

    assert moved(optimizer, [torch.zeros(2, 3)]).tolist() == [[0, 1, 2]] * 2


def centred(param, grad, learning_rate, noise, progress=0.5):
    """The rule in the fixture. Its state and its constant have names that signals now have."""
    noise = progress * noise + grad - grad.mean(axis=0, keepdims=True)
    change = learning_rate * noise / (1 + abs(grad).sum(axis=1, keepdims=True))
    return {"param": param - change, "noise": noise}


def test_a_rule_that_the_first_release_stored_keeps_its_results():
    def results(rule):
        shapes = [(2, 3), (3,), (2, 1, 2)]
        gradients = [torch.arange(np.prod(shape)).double().reshape(shape) ** 2 for shape in shapes]
        return torch.cat([moved(rule.optimizer, [x, x]).flatten() for x in gradients])

    released = [
        0.1875,
        0.3125,
        0.4375,
        -0.022058823529,
        -0.036764705882,
        -0.051470588235,
        0.416666666667,
        0.083333333333,
        -0.116666666667,
        0.25,
        0.5,
        -0.035714285714,
        -0.071428571429,
    ]
    stored, written = (
        rules.Rule.load(FIXTURES / "rule-axes-v1.json"),
        rules.Rule(centred, ["noise"], learning_rate=0.1),
    )
    again, wrapped = rules.Rule.from_dict(stored.to_dict()), rules.lookahead(stored, k=3)
    for rule in (stored, again, wrapped, written.replace(axes="stored")):
        np.testing.assert_allclose(results(rule), released, atol=1e-12)
    assert not np.allclose(results(rules.Rule.from_dict(written.to_dict())), released)
    assert (stored.to_dict()["version"], written.to_dict()["version"]) == (1, 2)
