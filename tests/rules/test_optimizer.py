"""A rule as a ``torch.optim.Optimizer``: groups, schedulers, saved state and losses."""

import copy
import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from support import graph_dicts as dicts
from torch import optim
from torch.optim import lr_scheduler

from ranvier import rules
from ranvier.errors import ArgumentError, SettingError


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-10, atol=1e-12)


def gains(param, grad, loss, prev_loss, total):
    total = total + (prev_loss - loss)
    return {"param": param - 0.1 * (1 + total) * grad, "total": total}


def with_gradient(*shape, dtype=torch.float64):
    weight = torch.ones(shape, dtype=dtype, requires_grad=True)
    weight.grad = torch.ones_like(weight)
    return weight


def test_groups_have_their_own_rates_and_rules():
    def ours(weights):
        groups = [
            {"params": weights[0], "name": "first"},
            {"params": [weights[1]], "lr": 0.2, "rule": rules.adamw(weight_decay=0)},
        ]
        optimizer = rules.adamw(0.5, weight_decay=0.3).optimizer(groups, lr=0.05)
        optimizer.add_param_group({"params": weights[2:], "learning_rate": 0.01})
        assert isinstance(optimizer, optim.Optimizer)
        assert "rule" in groups[1]
        return optimizer

    def theirs(weights):
        settings = ({}, {"lr": 0.2, "weight_decay": 0}, {"lr": 0.01})
        groups = [{"params": weight, **own} for weight, own in zip(weights, settings, strict=True)]
        return optim.AdamW(groups, lr=0.05, weight_decay=0.3)

    assert_same(dicts.drive(ours), dicts.drive(theirs))


@pytest.mark.parametrize(
    "schedule",
    [
        partial(lr_scheduler.StepLR, step_size=3, gamma=0.5),
        partial(lr_scheduler.CosineAnnealingLR, T_max=12),
        partial(lr_scheduler.OneCycleLR, max_lr=0.3, total_steps=12, cycle_momentum=False),
    ],
)
def test_schedulers_set_the_rate(schedule):
    paths = []
    for make in (rules.adam(0.1).optimizer, partial(optim.Adam, lr=0.1)):
        weights = dicts.start()
        optimizer = make(weights.values())
        paths.append(dicts.train(optimizer, weights, scheduler=schedule(optimizer)))
    assert_same(*paths)


def through_a_file(optimizer, weights, rule):
    buffer = io.BytesIO()
    torch.save([optimizer.state_dict(), weights], buffer)
    saved, weights = torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    optimizer = rule.optimizer(weights.items())
    optimizer.load_state_dict(saved)
    return optimizer, weights


@pytest.mark.parametrize("rule", [rules.lookahead(), rules.Rule(gains, ["total"])], ids=repr)
@pytest.mark.parametrize(
    "copied",
    [
        through_a_file,
        lambda optimizer, weights, _: copy.deepcopy((optimizer, weights)),
        lambda optimizer, weights, _: pickle.loads(pickle.dumps((optimizer, weights))),
    ],
)
def test_training_continues_exactly_from_a_copy(rule, copied):
    weights = dicts.start()
    optimizer = rule.optimizer(weights.items())
    dicts.train(optimizer, weights, 7)
    twin = copied(optimizer, weights, rule)
    assert torch.equal(dicts.train(optimizer, weights), dicts.train(*twin))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: optim.Adam([with_gradient(2)]), r"must be \['m', 'step', 'v'\] for Rule 'adam'"),
        (lambda: rules.adam().optimizer([with_gradient(3)]), "the shape of 'm'"),
        (
            lambda: rules.adam().optimizer([with_gradient(2), with_gradient(2)]),
            "sizes of the saved",
        ),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(other, message):
    optimizer, source = rules.adam(0.5).optimizer([with_gradient(2)]), other()
    source.step()
    with pytest.raises(SettingError, match=message):
        optimizer.load_state_dict(source.state_dict())
    assert (optimizer.state, optimizer.param_groups[0]["lr"]) == ({}, 0.5)


def test_losses_come_from_a_closure_or_an_argument():
    weight = with_gradient()
    optimizer = rules.Rule(gains, ["total"]).optimizer([weight])
    with pytest.raises(ArgumentError, match=r"reads the loss; call step\(loss=loss\)"):
        optimizer.step()
    with pytest.raises(SettingError, match="one number"):
        optimizer.step(loss=torch.ones(2))
    assert optimizer.step(loss=5.0) == 5
    assert optimizer.step(lambda: 3 * weight / weight.item()).requires_grad
    optimizer.step(loss=torch.tensor([2.5]))
    # At the first step the previous loss is the loss itself.
    assert weight.item() == pytest.approx(1 - 0.1 * (1 + 3 + 3.5))


def test_a_parameter_without_a_gradient_waits():
    used, unused, empty = with_gradient(2), torch.ones(2, requires_grad=True), with_gradient(0, 3)
    optimizer = rules.adamw(0.1, weight_decay=0.5).optimizer([used, unused, empty])
    optimizer.step()
    assert unused.tolist() == [1, 1]
    unused.grad = torch.ones(2)
    optimizer.step()
    assert [optimizer.state[weight]["step"] for weight in (used, unused)] == [2, 1]
    assert unused.tolist() == pytest.approx([0.85, 0.85])


def test_state_that_is_a_signal_is_a_copy_of_it():
    def delayed(param, grad, old, last, count):
        return {"param": old - last + count, "old": param, "last": grad, "count": 7}

    weight = with_gradient(2, 2)
    optimizer = rules.Rule(delayed, ["old", "last", "count"]).optimizer([weight])
    optimizer.step()
    weight.grad.fill_(100)
    optimizer.step()
    assert weight.tolist() == [[7, 7], [7, 7]]


def test_half_precision_counts_past_256():
    def counting(param, step):
        return {"param": np.where(step == 301, 5.0, param)}

    weight = with_gradient(3, dtype=torch.bfloat16)
    optimizer = rules.Rule(counting).optimizer([weight])
    for _ in range(300):
        optimizer.step()
    assert weight.tolist() == [1, 1, 1]
    optimizer.step()
    assert (weight.dtype, weight.tolist()) == (torch.bfloat16, [5, 5, 5])


def test_sparse_gradients():
    tables = [
        torch.nn.Embedding.from_pretrained(torch.eye(4), False, sparse=s) for s in (False, True)
    ]
    for table in tables:
        table(torch.tensor([1, 1, 3])).sum().backward()
        rules.adagrad(0.1).optimizer(table.parameters()).step()
    assert torch.equal(tables[0].weight, tables[1].weight)
    assert not torch.equal(tables[0].weight, torch.eye(4))


@pytest.mark.parametrize(
    ("rule", "group", "message"),
    [
        (rules.adam(), {"weight_decay": 0.1}, "'weight_decay', which is a constant within a rule"),
        (rules.adam(), {"lr": -1}, "learning rate of Rule 'adam' must be"),
        (rules.adam(None), {}, "no learning rate of its own"),
        (rules.adam(), {"params": [torch.ones(2, dtype=torch.complex64)]}, "must be real"),
        (rules.adam(), {"params": [[1.0]]}, "cannot be used"),
        (rules.Rule(gains, ["total"]), {"lr": 0.1}, "takes no learning rate"),
        (rules.oja(0.1), {}, "learns from activity"),
    ],
)
def test_what_would_be_ignored_or_cannot_work_is_refused(rule, group, message):
    with pytest.raises(SettingError, match=message):
        rule.optimizer([{"params": [with_gradient(2)], **group}])


def test_half_precision_keeps_small_moments_also_across_saving():
    weight, saved = torch.zeros(1, dtype=torch.half, requires_grad=True), None
    weight.grad = torch.full_like(weight, 1e-3)
    for _ in range(20):
        optimizer = rules.adam(1e-3).optimizer([weight])
        if saved:
            optimizer.load_state_dict(saved)
        optimizer.step()
        saved = optimizer.state_dict()
    # Under a steady gradient, each step of Adam is as long as its rate.
    assert weight.item() == pytest.approx(-0.02, rel=0.01)
