"""Data that may not mean what it will be taken for gets a warning, in every driver."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer
from support.one_step import DRIVERS

import ranvier as rv
from ranvier import particles, search

FRAME, ANSWERS = pd.DataFrame(X, columns=["age", "dose"]), pd.DataFrame(T, columns=[*"abc"])
SWAPPED = FRAME[["dose", "age"]]
GAPS = np.ma.masked_equal(np.where(np.eye(5, 2, -3), -9, X), -9)
REORDERED = "columns in another order.*column 0 is 'dose', but was 'age'"

DOUBTFUL = {
    "masked rows": ([*GAPS], T, "masked arrays.*such as -9"),
    "masked rows in lists": ([[row] for row in GAPS], T, "masked arrays"),
    "masked rows in a series": (pd.Series([*GAPS]), T, "masked arrays"),
    "one masked row": ([*X[:3].tolist(), GAPS[3], X[4]], T, "masked arrays"),
    "sorted": (FRAME, ANSWERS[::-1], "index: trial 0 is row 4 of one and row 0"),
    "other rows": (FRAME.set_axis([*"vwxyz"]), ANSWERS, "differ in their index"),
    "rows of frames": ([FRAME.iloc[0], *(row for _, row in SWAPPED[1:].iterrows())], T, REORDERED),
    "classes from 1": (X, T.round() + 1, "probabilities from 0 to 1, but trial . has 2"),
    "signs": (X, np.sign(T - 0.5), "probabilities from 0 to 1, but trial . has -1"),
}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("name", DOUBTFUL)
def test_every_driver_warns_before_anything_changes(driver, name):
    (inputs, targets, cause), built = DOUBTFUL[name], chain(loss_spec=rv.Loss.BINARY_CROSS_ENTROPY)
    with pytest.raises(UserWarning, match=cause):
        DRIVERS[driver](built.net, inputs, targets)
    close(built.weights(), START)


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_repeated_call_warns_at_the_line_of_the_user_and_goes_on(name):
    (inputs, targets, cause), built = DOUBTFUL[name], chain(loss_spec=rv.Loss.BINARY_CROSS_ENTROPY)
    options = {"execution_mode": rv.ExecutionMode.Python}
    built.net.learn(X.reshape(np.shape(inputs) if "lists" in name else X.shape), T, **options)
    for _ in range(2):
        with pytest.warns(UserWarning, match=cause) as caught:
            built.net.learn(inputs, targets, **options)
        assert [warning.filename for warning in caught] == [__file__]
    assert len(built.net.results) == 15


@pytest.mark.parametrize(
    ("loss", "value", "cause"),
    [
        (rv.Loss.CROSS_ENTROPY, -1, "probabilities"),
        (rv.Loss.NLL, 2, "probabilities"),
        (rv.Loss.KL_DIV, 2, "probabilities"),
        (rv.Loss.POISSON_NLL, -1, "counts"),
        (torch.nn.BCELoss(), 2, "probabilities"),
        (torch.nn.BCEWithLogitsLoss(), -1, "probabilities"),
        (torch.nn.functional.binary_cross_entropy_with_logits, 2, "probabilities"),
        (torch.nn.KLDivLoss(reduction="sum", log_target=True), 0.5, "log probabilities"),
        (torch.nn.SoftMarginLoss(), 0, "-1 or 1"),
        (torch.nn.NLLLoss(), 0.5, "no one-hot row"),
    ],
)
def test_targets_that_a_loss_cannot_have(loss, value, cause):
    with pytest.raises(UserWarning, match=cause):
        chain(loss_spec=loss).learn(t=np.full((5, 3), value))


def test_masked_trials_have_no_targets_to_doubt():
    built, signs = chain(loss_spec=torch.nn.SoftMarginLoss()), np.sign(T - 0.5)
    built.learn(t=signs, target_mask=[0, 1, 1, 1, 1])
    close(built.weights(), by_torch(loss=torch.nn.SoftMarginLoss(), x=X[1:], t=signs[1:]).weights)


@pytest.mark.parametrize("loss", [rv.Loss.CROSS_ENTROPY, torch.nn.CrossEntropyLoss()], ids=str)
def test_one_unit_is_no_choice_of_classes(loss):
    net = rv.AutodiffComposition([layer(2), layer(1)], loss_spec=loss)
    for _ in range(2):
        with pytest.warns(UserWarning, match="one output unit.*BINARY_CROSS_ENTROPY"):
            net.learn(X[0], 1)


@pytest.fixture
def trained():
    net = chain().net
    net.learn(FRAME, ANSWERS, execution_mode=rv.ExecutionMode.Python)
    return net


USES = {
    "run": lambda net, frame: net.run(frame),
    "one row": lambda net, frame: net.execute(frame.iloc[0]),
    "rows": lambda net, frame: net.run(row for _, row in frame.iterrows()),
    "copy": lambda net, frame: copy.deepcopy(net).run(frame),
    "pickle": lambda net, frame: pickle.loads(pickle.dumps(net)).run(frame),
    "nested": lambda net, frame: rv.Composition([net]).run(frame),
    "outputs of members": lambda net, frame: particles.Population.of([net])(frame),
    **{name: lambda net, frame, use=use: use(net, frame, T) for name, use in DRIVERS.items()},
}


@pytest.mark.parametrize("use", USES)
def test_columns_are_compared_with_those_that_were_learned(trained, use):
    with pytest.raises(UserWarning, match=REORDERED):
        USES[use](trained, SWAPPED)


def test_columns_are_kept_by_checkpoints_and_by_members(trained, tmp_path):
    restored = rv.restore(trained.checkpoint(tmp_path / "net"))
    net = chain().net
    member = net.sweep(FRAME, T, learning_rate=[0.1])[0]
    population = particles.Population.of([net])
    population.losses(FRAME, T)
    for each in (restored, member, population[0]):
        with pytest.raises(UserWarning, match=REORDERED):
            each.run(SWAPPED)
    net.run(SWAPPED)
    assert len(net.results) == 5


def test_columns_are_compared_within_a_call():
    with pytest.raises(UserWarning, match=REORDERED):
        search.Task(chain().net, FRAME, T, validation=(SWAPPED, T))
    for size in (5, 10):
        parts = ({"inputs": frame, "targets": T} for frame in (FRAME, SWAPPED))
        with pytest.raises(UserWarning, match=REORDERED):
            chain().net.learn(parts, minibatch_size=size)


def test_other_columns_and_those_of_targets(trained):
    with pytest.warns(UserWarning, match="other columns.*'weight', but was 'dose'"):
        trained.run(FRAME.rename(columns={"dose": "weight"}))
    with pytest.warns(UserWarning, match="targets.*another order"):
        trained.learn(FRAME, ANSWERS[[*"cba"]])


def test_labels_that_agree_or_say_nothing_get_no_warning(trained):
    order = [3, 1, 4, 0, 2]
    trained.learn(FRAME.iloc[order], ANSWERS.iloc[order], target_mask=(FRAME.age < 9).iloc[order])
    trained.learn(FRAME.iloc[0], ANSWERS.iloc[0])
    close(trained.run(pd.DataFrame(X)), trained.run(FRAME))


def test_only_learning_changes_the_columns(trained):
    with pytest.warns(UserWarning, match=REORDERED):
        trained.run(SWAPPED)
    with pytest.warns(UserWarning, match=REORDERED), pytest.raises(rv.DataError, match="minibatch"):
        trained.learn(SWAPPED, T, minibatch_size=9)
    trained.run(FRAME)
    with pytest.warns(UserWarning, match=REORDERED):
        trained.learn(SWAPPED, T)
    trained.run(SWAPPED)


@pytest.mark.parametrize("name", ["target_mask", "rewards", "sequence_starts"])
def test_the_index_of_a_column_is_compared_too(name):
    with pytest.raises(UserWarning, match=f"{name}.* differ in their index"):
        chain().learn(FRAME, **{name: pd.Series([1, 0, 1, 1, 0])[::-1]})
