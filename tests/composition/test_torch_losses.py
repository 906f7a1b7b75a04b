"""A torch loss gives, with any of its options, what torch gives for the same targets."""

import copy
import itertools

import numpy as np
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close
from support.one_step import DRIVERS
from torch import nn

import ranvier as rv

LABELS, WEIGHT = np.array([0, 1, 2, 1, 0]), torch.tensor([1, 8, 0.25])

LOSSES = [
    nn.CrossEntropyLoss(WEIGHT),
    nn.CrossEntropyLoss(WEIGHT, reduction="sum"),
    nn.CrossEntropyLoss(WEIGHT, ignore_index=2, label_smoothing=0.2),
    nn.CrossEntropyLoss(ignore_index=0),
    nn.NLLLoss(WEIGHT),
    nn.NLLLoss(torch.tensor([1.0, 0, 2]), ignore_index=2),
    nn.MultiMarginLoss(weight=WEIGHT),
]


def reference(loss, **options):
    return by_torch(loss=copy.deepcopy(loss).double(), **options)


# A task takes far longer to compile, so it gets only the loss with the most options.
@pytest.mark.parametrize(
    ("driver", "loss"),
    [*itertools.product(["learn", "sweep", "population"], LOSSES), ("task", LOSSES[2])],
)
def test_options_hold_in_every_driver(driver, loss):
    found = DRIVERS[driver](chain(loss_spec=loss).net, X, LABELS)
    close(found, reference(loss, t=LABELS, batch=5, epochs=2).losses[1])
    assert WEIGHT.dtype == torch.float32


@pytest.mark.parametrize("loss", [*LOSSES, lambda y, t: ((y - t) ** 2).mean().sqrt()], ids=range(8))
def test_a_masked_minibatch_is_the_minibatch_of_the_other_trials(loss):
    built, mask = chain(loss_spec=loss), np.array([True, True, True, False, True])
    targets, wanted = (LABELS, copy.deepcopy(loss).double()) if loss in LOSSES else (T, loss)
    built.learn(t=targets, target_mask=mask, minibatch_size=5)
    close(built.weights(), by_torch(loss=wanted, x=X[mask], t=targets[mask], batch=4).weights)


def test_numpy_code_that_couples_trials_warns_under_a_mask():
    built = chain(loss_spec=lambda y, t: np.sqrt(np.mean((y - t) ** 2)))
    with pytest.warns(UserWarning, match="neither a sum nor a mean"):
        built.learn(target_mask=[1, 1, 1, 0, 1], minibatch_size=5)


def test_labels_and_rows_each_get_the_mean_that_torch_takes_for_them():
    built, start = chain(loss_spec=LOSSES[0]), START
    for targets in (LABELS, LABELS[::-1].copy(), np.eye(3)[LABELS], T, LABELS):
        built.learn(t=targets, minibatch_size=2)
        start = reference(LOSSES[0], t=targets, batch=2, start=start).weights
        close(built.weights(), start)


@pytest.mark.parametrize("form", ["arrays", "calls", "function", "generator", "callback"])
@pytest.mark.parametrize("ignored", [-100, -1, 1, 255])
def test_a_minibatch_of_ignored_labels_is_no_step(form, ignored):
    loss = nn.CrossEntropyLoss(WEIGHT, ignore_index=ignored)
    labels = np.array([0, ignored, 2, ignored, 0])
    net = (built := chain(loss_spec=loss, optimizer_type="adam")).net
    trials = [{"inputs": x, "targets": int(label)} for x, label in zip(X, labels, strict=True)]
    {
        "arrays": lambda: net.learn(X, labels),
        "calls": lambda: [net.learn(trial) for trial in trials],
        "function": lambda: net.learn(trials.__getitem__, num_trials=5),
        "generator": lambda: net.learn(iter(trials)),
        "callback": lambda: net.learn(X, labels, call_after_trial=lambda: None),
    }[form]()
    close(built.weights(), reference(loss, x=X[::2], t=labels[::2], optimizer="Adam").weights)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (nn.CrossEntropyLoss(WEIGHT[:2]), "weight"),
        (nn.BCEWithLogitsLoss(pos_weight=WEIGHT[:2]), "size"),
        (nn.MSELoss(reduction="none"), "one number"),
        (nn.CosineEmbeddingLoss(), "target"),
    ],
    ids=str,
)
def test_a_loss_that_does_not_fit_is_refused_before_anything_changes(loss, cause):
    built = chain(loss_spec=loss)
    with pytest.raises(rv.SettingError, match=f"loss_spec.*{cause}"):
        built.learn()
    close(built.weights(), START)
