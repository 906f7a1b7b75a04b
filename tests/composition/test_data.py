"""Data as people hand it over gives what clean data gives, or an error that names the cause."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from support.networks import START, T, X, by_torch, chain, close, layer

import ranvier as rv

BITS = np.array([[0, 1], [1, 1], [1, 0], [0, 0], [0, 1]])


def read_only(array):
    array.flags.writeable = False
    return array


def mapped(array, folder):
    np.save(folder / "données brutes.npy", array)
    return np.load(folder / "données brutes.npy", mmap_mode="r")


def misaligned(array):
    return np.frombuffer(b"\0" + array.astype(float).tobytes(), offset=1).reshape(array.shape)


CONTAINERS = {
    "lists": lambda x: x.tolist(),
    "tuples": lambda x: tuple(map(tuple, x)),
    "list of arrays": list,
    "with a port axis": lambda x: x[:, None],
    **{name: lambda x, name=name: x.astype(name) for name in ("?", "u1", "f2", "g", ">f8", "O")},
    "fortran": lambda x: np.asfortranarray(x, float),
    "strided": lambda x: np.repeat(x[::-1] * 1.0, 2, axis=1)[::-1, ::2],
    "read-only": lambda x: read_only(x * 1.0),
    "misaligned": misaligned,
    "masked": np.ma.masked_array,
    "tensor": lambda x: torch.tensor(x * 1.0, requires_grad=True),
    "transposed tensor": lambda x: torch.tensor(x.T.copy()).T,
    "bfloat16": lambda x: torch.tensor(x).bfloat16(),
    "list of tensors": lambda x: list(torch.tensor(x * 1.0, requires_grad=True)),
    "frame": lambda x: pd.DataFrame(x, index=list("edcba")),
    "nullable frame": lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "boolean"}),
    "series of rows": lambda x: pd.Series(list(x)),
}

BAD = {
    "width": (X[:, :1], r"shape \(trials, 2\).*\(5, 1\)"),
    "count": (X[:3], "have 3 trials.*have 5"),
    "rank": (X[:, None, None], "shape"),
    "empty": ([], "empty"),
    "ragged": ([[1, 2], [3]], "differ in length"),
    "nan": (np.where(np.eye(5, 2, -3), np.nan, X), "trial 3 has nan at unit 0"),
    "infinity": (np.where(np.eye(5, 2, -3), np.inf, X), "trial 3 has inf"),
    "none": ([[1, None]] * 5, r"real numbers.*item \[0, 1\] is None"),
    "text": ([["1", "2"]] * 5, "real numbers.*the text '1'"),
    "text among numbers": ([*X[:4].tolist(), [1, "?"]], r"item \[4, 1\] is the text '\?'"),
    "text in a frame": (
        pd.DataFrame({"age": range(5), "dose": [1, 2, 3, "n/a", 5]}),
        "row 3 of column 'dose' is the text 'n/a'",
    ),
    "column read as text": (
        pd.DataFrame({"age": range(5), "dose": ["1", "2", "3", "n/a", "5"]}),
        "row 3 of column 'dose' is the text 'n/a'",
    ),
    "categories": (pd.Series([*"ababa"], dtype="category"), "the text 'a'.*categories to codes"),
    "dates in a frame": (
        pd.DataFrame({"age": range(5), "day": pd.date_range("2020", periods=5)}),
        "column 'day' is the Timestamp",
    ),
    "durations": (np.zeros((5, 2), "m8[s]"), "timedelta"),
    "records": (np.zeros(5, "f8,f8"), "record.*pandas frame"),
    "iterator": (iter(X), "iterator; put its items in a list"),
    "set": ({1, 2}, "it is the set"),
    "gap in a frame": (pd.DataFrame({"a": 1, "b": [1, 2, None, 4, 5]}), "trial 2.*column 'b'"),
    "complex": (X * 1j, "real numbers"),
    "dates": (np.zeros((5, 2), "M8[D]"), "real numbers"),
    "huge": ([[1, 10**400]] * 5, "real numbers"),
    "masked": (np.ma.masked_less(X, 0), "NaN"),
    "missing": (pd.DataFrame({"a": pd.array([1, None, 1, 1, 1]), "b": range(5)}), "missing"),
    "dict": ({"a": 1}, "real numbers"),
}


@pytest.mark.parametrize("name", [*CONTAINERS, "memory-mapped"])
def test_any_container_gives_the_same(name, mode, tmp_path):
    x = CONTAINERS[name](BITS) if name in CONTAINERS else mapped(BITS * 1.0, tmp_path)
    built = chain()
    built.learn(x, execution_mode=mode)
    close(built.weights(), by_torch(x=BITS * 1.0).weights)


@pytest.mark.parametrize("name", BAD)
def test_bad_data_is_refused_before_anything_changes(name):
    built, (x, cause) = chain(), BAD[name]
    with pytest.raises(rv.DataError, match=cause) as caught:
        built.learn(x)
    assert built.first.name in str(caught.value)
    close(built.weights(), START)
    assert len(built.net.results) == 0


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, torch.tensor])
def test_one_dimensional_targets(wrap):
    a, b = layer(2), layer(1)
    net = rv.AutodiffComposition([a, b])
    net.learn({a: X}, {b: wrap([0, 1, 1, 0, 1])})
    close(np.ravel(net.torch_targets), [0, 1, 1, 0, 1])


@pytest.mark.parametrize("labels", [[0, 1, 2, 3, 0], [0, 1, -1, 0, 0], [0, 0.5, 1, 1, 1]])
def test_labels_must_be_classes(labels):
    with pytest.raises(rv.DataError, match="whole numbers from 0 to 2"):
        chain(loss_spec=rv.Loss.CROSS_ENTROPY).learn(t=labels)


def test_numbers_too_large_for_float32_are_refused():
    with pytest.raises(rv.DataError, match="finite in float32"):
        chain(dtype="float32").run(X * 1e60)


def trial(built, number):
    return {"inputs": {built.first: X[number]}, "targets": {built.last: T[number]}}


def generator_function(built):
    def trials():
        for number in range(5):
            yield trial(built, number)

    return trials


FORMS = {
    "bare": lambda c: {"inputs": X, "targets": T},
    "names": lambda c: {"inputs": {c.first.name: X}, "targets": {c.last.name: T}},
    "ports": lambda c: {"inputs": {c.first.input_port: X}, "targets": {c.last.output_port: T}},
    "packed": lambda c: {"inputs": {"inputs": {c.first: X}, "targets": {c.last: T}, "epochs": 1}},
    "target node": lambda c: {"inputs": {c.first: X, c.net.target_nodes[0]: T}},
    "function": lambda c: {"inputs": lambda number: trial(c, number), "num_trials": 5},
    "generator": lambda c: {"inputs": generator_function(c)()},
    "generator function": lambda c: {"inputs": generator_function(c)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_trains_on_whole_minibatches(form, mode):
    built = chain()
    built.net.learn(**FORMS[form](built), minibatch_size=2, execution_mode=mode)
    close(built.weights(), by_torch(batch=2).weights)


def test_a_copy_takes_data_keyed_by_the_original():
    built = chain()
    twin = copy.deepcopy(built.net)
    twin.learn({built.first: X}, {built.last: T})
    close([link.matrix.base for link in twin.projections], by_torch().weights)
    close(built.weights(), START)


def test_a_generator_can_answer_what_the_network_did(mode):
    node = layer(1, rv.Linear(slope=2))
    net = rv.Composition([node])

    def echo():
        yield {node: 1}
        while True:
            yield {node: net.results[-1]}

    net.run(echo, num_trials=4, execution_mode=mode)
    close(net.results.ravel(), [2, 4, 8, 16])


def test_nothing_that_is_kept_shares_memory_with_the_caller(mode):
    node, x, matrix = layer(2), np.ones((1, 2)), np.eye(2)
    net = rv.AutodiffComposition([node, matrix, layer(2)])
    returned = net.learn(x, x, execution_mode=mode)
    node.execute(x)
    for array in (x, matrix, returned):
        array[:] = 7
    for kept in (node.value, net.results, net.value, net.torch_targets):
        close(np.ravel(kept), [1, 1])
    close(net.projections[0].matrix.base, np.eye(2))
