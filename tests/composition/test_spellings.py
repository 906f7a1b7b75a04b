"""Every spelling of the same data trains alike, in every driver and on repeated calls."""

import random
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from support.networks import by_torch, chain, close, layer
from support.one_step import DRIVERS

import ranvier as rv


def objects(kind):
    return lambda x: np.vectorize(kind, otypes=[object])(x.astype(int).astype(object))


def frame(kind):
    return lambda x: pd.DataFrame(x).astype(kind) if x.ndim == 2 else pd.Series(x).astype(kind)


def by_row(spelling):
    return lambda x: [*map(spelling, x)] if x.ndim == 2 else [*x]


def as_matrix(spelling):
    return lambda x: spelling(x.reshape(len(x), -1))


# Each takes small whole numbers, which every type holds exactly.
SPELLINGS = {
    "array": np.array,
    "list": np.ndarray.tolist,
    "deque": deque,
    "values of a dict": lambda x: dict(enumerate(x)).values(),
    "bytes": lambda x: x.astype("u1"),
    "fortran": np.asfortranarray,
    "decimals": objects(Decimal),
    "fractions": objects(Fraction),
    "masked": np.ma.masked_array,
    "masked rows": by_row(np.ma.masked_array),
    "tensor": lambda x: torch.tensor(x, requires_grad=True),
    "float8": lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
    "sparse tensor": lambda x: torch.tensor(x).to_sparse(),
    "tensor rows": by_row(lambda row: torch.tensor(row, requires_grad=True)),
    "list, then tensors": lambda x: [x[0].tolist(), *torch.tensor(x[1:], requires_grad=True)],
    "csr": as_matrix(sparse.csr_matrix),
    "coo": as_matrix(sparse.coo_array),
    "sparse rows": as_matrix(lambda x: [*sparse.csr_matrix(x)]),
    "series of rows": lambda x: pd.Series([*x]),
    "rows of a frame": by_row(pd.Series),
    **{f"frame of {kind}": frame(kind) for kind in ("Int64", "Float32", "object", "category")},
    "sparse frame": frame(pd.SparseDtype(float, 0)),
}

LOSSES = {
    rv.Loss.MSE: torch.nn.functional.mse_loss,
    rv.Loss.CROSS_ENTROPY: torch.nn.functional.cross_entropy,
}


def spelt(rng, array):
    return SPELLINGS[rng.choice([*SPELLINGS])](array.astype(float))


def drawn(seed, trials=6):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 4, (trials, 2)) * 1.0, rng.integers(0, 3, trials)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_trains_as_torch_does_after_any_other(name):
    """The second call has the form of the first, so it may be read by the quick path."""
    rng, (x, labels), rows = random.Random(name), drawn(0), np.eye(3)[drawn(0)[1]]
    for spec, loss in LOSSES.items():
        built, spell = chain(loss_spec=spec), SPELLINGS[name]
        choices = [rows, labels * 1.0] if spec is rv.Loss.CROSS_ENTROPY else [rows]
        options = {"minibatch_size": 2, "execution_mode": rv.ExecutionMode.Python}
        built.learn(x, rng.choice(choices), **options)
        built.learn(spell(x), spell(rng.choice(choices)), **options)
        built.learn(spelt(rng, x), spelt(rng, rng.choice(choices)), **options)
        built.learn(x, rng.choice(choices), **options)
        close(built.weights(), by_torch(loss=loss, x=x, t=rows, batch=2, epochs=4).weights)


@pytest.mark.parametrize(("seed", "driver"), [*enumerate(DRIVERS)])
def test_random_spellings_give_the_same_in_every_driver(driver, seed):
    rng, (x, labels) = random.Random(f"{driver} {seed}"), drawn(seed)
    found = DRIVERS[driver](
        chain(loss_spec=rv.Loss.CROSS_ENTROPY).net, spelt(rng, x), spelt(rng, labels)
    )
    wanted = by_torch(loss=LOSSES[rv.Loss.CROSS_ENTROPY], x=x, t=labels, batch=6, epochs=2)
    close(found, wanted.losses[1])


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_mask_in_any_spelling_leaves_out_the_same_trials(name):
    (x, labels), mask = drawn(1), np.array([1.0, 0, 1, 1, 0, 1])
    built, spell = chain(loss_spec=rv.Loss.CROSS_ENTROPY), SPELLINGS[name]
    built.learn(
        x, spell(labels * 1.0), target_mask=spell(mask), execution_mode=rv.ExecutionMode.Python
    )
    wanted = by_torch(loss=LOSSES[rv.Loss.CROSS_ENTROPY], x=x[mask > 0], t=labels[mask > 0])
    close(built.weights(), wanted.weights)


@pytest.mark.parametrize(
    "labels",
    [
        [2, None, 0, 1],
        [2, "none", 0, 1],
        [2, np.nan, 0, 1],
        [[0, 0, 1], [], [1, 0, 0], [0, 1, 0]],
        pd.Series([2, None, 0, 1], dtype="Int64"),
        pd.Series([2, None, 0, 1], dtype="category"),
        pd.DataFrame({"class": [2, "n/a", 0, 1]}),
        np.ma.masked_equal([2, -9, 0, 1], -9),
        [*np.ma.masked_equal([[2], [-9], [0], [1]], -9)],
    ],
)
def test_a_masked_trial_may_hold_anything(labels):
    x, built = drawn(2, 4)[0], chain(loss_spec=rv.Loss.CROSS_ENTROPY)
    built.learn(x, labels, target_mask=[1, 0, 1, 1], execution_mode=rv.ExecutionMode.Python)
    wanted = by_torch(loss=LOSSES[rv.Loss.CROSS_ENTROPY], x=x[[0, 2, 3]], t=[2, 0, 1])
    close(built.weights(), wanted.weights)


def test_one_row_of_targets_is_not_taken_for_trials_by_a_mask_of_its_length():
    x, row, built = drawn(3, 3)[0], [0.2, 0.4, 0.6], chain()
    built.learn(x, row, target_mask=[1, 0, 1])
    close(built.weights(), by_torch(x=x[[0, 2]], t=np.array([row] * 2)).weights)


@pytest.mark.parametrize("widths", [(2, 2), (1, 2)])
def test_a_mask_covers_every_port_of_a_node(widths):
    def trained(filler):
        first, last = layer(2), rv.TransferMechanism(input_shapes=[*widths])
        links = [rv.MappingProjection(first, port) for port in last.input_ports]
        net = rv.AutodiffComposition(nodes=[first, last], projections=links, learning_rate=0.1)
        targets = [[[value] * width for width in widths] for value in (1.0, filler, 2.0)]
        net.learn(drawn(4, 3)[0], {last: targets}, target_mask=[1, 0, 1])
        return [link.matrix.base for link in links]

    close(trained(np.nan), trained(5.0))


def test_ports_of_unequal_width_take_tensors_and_frames():
    net = rv.Composition([rv.ProcessingMechanism(input_shapes=[1, 2])])
    tensors, table = [torch.ones(1), torch.zeros(2)], pd.DataFrame({"ab": [[1]], "cd": [[0, 0]]})
    for data in (tensors, table):
        assert [port.tolist() for port in net.run(data)] == [[1], [0, 0]]
