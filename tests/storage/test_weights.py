"""Weights in PsyNeuLink's .pnl format."""

import codecs
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support.child import run_in_child
from support.stored import controlled, data, layer, link, nested, plain, train, weights

import ranvier as rv

NUMPY = rv.ExecutionMode.Python
SECOND = "MappingProjection from hidden[RESULT] to out[InputPort-0]"


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def written(path, content):
    torch.save(content, path)
    return path


def load_and_run_natively(path):
    for spelling in (path, Path(path)):
        net = nested()
        net.load(spelling)
        net.run(data(net)["inputs"], execution_mode=rv.ExecutionMode.LLVMRun)
        print(b"".join(matrix.tobytes() for matrix in weights(net).values()).hex())


def test_weights_saved_on_numpy_load_bit_equal_in_a_new_process(tmp_path):
    net = train(nested(), 3, execution_mode=NUMPY)
    path = net.save(str(tmp_path / "poids appris é.pnl"))
    expected = b"".join(matrix.tobytes() for matrix in weights(net).values()).hex()
    assert run_in_child(load_and_run_natively, path).split() == [expected] * 2


def test_the_file_is_a_dict_of_float64_arrays_with_nested_ones_under_their_paths(tmp_path):
    net = nested(dtype="float32")
    content = torch.load(net.save(directory=tmp_path), weights_only=False)
    assert {"w", "inner/w", "inner/core/loop recurrent projection"} < content.keys()
    assert len(content) == len(weights(net)) == 7
    assert {(type(m), m.dtype.name) for m in content.values()} == {(np.ndarray, "float64")}
    np.testing.assert_array_equal(content["inner/w"], weights(net)["inner/w"])


def test_the_next_step_uses_loaded_weights(tmp_path, mode):
    """Also when the file is older than the first call of learn()."""

    def build(seed):
        pathway = [layer("in", 3), link(), layer("out", 2)]
        return rv.AutodiffComposition(pathway, learning_rate=0.5, seed=seed)

    net, reference = build(1), build(2)
    path = reference.save(tmp_path / "start.pnl")
    net.learn(**data(net), execution_mode=mode)
    net.load(path)
    for each in (net, reference):
        each.learn(**data(each), execution_mode=mode)
    assert_same(weights(net), weights(reference))


def test_paths_default_to_the_name_and_are_remembered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = plain(name="../a/b")
    assert net.last_saved_weights is net.last_loaded_weights is None
    assert net.save() == net.last_saved_weights == tmp_path / ".._a_b_matrix_wts.pnl"
    assert net.save(filename="w.pnl") == tmp_path / "w.pnl"
    net.load(directory=str(tmp_path))
    assert net.last_loaded_weights == tmp_path / ".._a_b_matrix_wts.pnl"
    with pytest.raises(rv.ArgumentError, match="not both"):
        net.save("w.pnl", filename="other.pnl")
    with pytest.raises(rv.FileError, match="must be a str or a Path"):
        net.load(3)


def test_each_context_saves_and_loads_its_own(tmp_path):
    net = train(plain(), 2, execution_mode=NUMPY, context="trained")
    start, trained = weights(net, net), weights(net, "trained")
    net.load(net.save(tmp_path / "w.pnl", context="trained"), context="new")
    assert_same(weights(net), trained)
    assert_same(weights(net, "new"), trained)
    assert_same(weights(net, net), start)


def good():
    return {"first": np.full((3, 5), 0.5), SECOND: np.arange(10.0).reshape(5, 2)}


@pytest.mark.parametrize(
    "convert",
    [
        *(np.asfortranarray, np.float32, np.int8, lambda m: m.astype(">f8")),
        *(torch.tensor, lambda m: torch.nn.Parameter(torch.tensor(m.T.copy()).float().T)),
    ],
)
def test_matrices_may_have_any_layout_and_type(tmp_path, convert):
    net = plain()
    net.load(written(tmp_path / "w.pnl", {**good(), SECOND: convert(good()[SECOND])}))
    assert_same(weights(net), good())


def test_a_file_from_numpy_1_loads(tmp_path):
    path, old = written(tmp_path / "w.pnl", good()), tmp_path / "old.pnl"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(old, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"numpy._core", b"numpy.core"))
    net = plain()
    net.load(old)
    assert_same(weights(net), good())


def test_names_that_psyneulink_numbered_are_matched(tmp_path):
    numbered = SECOND.replace("hidden", "hidden-2").replace("out", "out-2")
    net = plain()
    net.load(written(tmp_path / "w.pnl", {"first-2": good()["first"], numbered: good()[SECOND]}))
    assert_same(weights(net), good())


def test_a_file_without_what_psyneulink_leaves_out_loads_the_rest(tmp_path):
    source, net = nested(), nested()
    before = weights(net)
    theirs = {name: m for name, m in weights(source).items() if name.startswith("Mapping")}
    theirs = {name: m for name, m in theirs.items() if "gate" not in name}
    with pytest.warns(UserWarning, match="no weights for nested compositions"):
        net.load(written(tmp_path / "w.pnl", theirs))
    assert_same(weights(net), before | theirs)

    source, net = controlled(), controlled()
    theirs = {n: m for n, m in weights(source).items() if "boss" not in n and "attention" not in n}
    net.load(written(tmp_path / "w.pnl", theirs))
    assert_same(weights(net), weights(source))


class Reduced:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({**good(), SECOND: np.ones((2, 5))}, r"has the shape \(2, 5\), not \(5, 2\)"),
        ({**good(), SECOND: np.full((5, 2), np.nan)}, "not finite"),
        ({**good(), SECOND: np.full((5, 2), 1e300)}, "not finite in float32"),
        ({**good(), SECOND: np.ones((5, 2), object)}, "not real numbers"),
        ({**good(), SECOND: np.ones((5, 2), complex)}, "not real numbers"),
        ({"first": good()["first"]}, "no matrix named 'MappingProjection from hidden"),
        ({**good(), "third": np.eye(2)}, r"no projection has the names \['third'\]"),
        ({"first-1": np.eye(3, 5), "first-2": np.eye(3, 5), SECOND: np.eye(5, 2)}, "named 'first'"),
        ({}, "no matrix named 'first'"),
        ([np.eye(2)], "dict of matrices"),
        ({"first": torch.ones(3, 5).to_sparse()}, "may hold only matrices"),
        ({**good(), "first": torch.ones(1, 1).expand(2**20, 2**20)}, "has the shape"),
        ({"first": Reduced(bytearray, (2**40,))}, "may hold only matrices"),
        ({"first": Reduced(codecs.encode, ("text", "utf-32"))}, "not stored as plain bytes"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(tmp_path, content, message):
    net = plain(dtype="float32")
    before = weights(net)
    with pytest.raises(rv.FileError, match=message) as error:
        net.load(written(tmp_path / "bad.pnl", content), context="new")
    assert "bad.pnl" in str(error.value)
    assert_same(weights(net), before)
    assert net.last_loaded_weights is None
    assert not net.states


def test_code_in_a_file_is_not_run_even_if_torch_was_told_to_trust_it(tmp_path):
    path = written(tmp_path / "w.pnl", {"first": Reduced(os.mkdir, (str(tmp_path / "ran"),))})
    with torch.serialization.safe_globals([os.mkdir, np.ndarray]):
        trusted = set(torch.serialization.get_safe_globals())
        with pytest.raises(rv.FileError, match="mkdir"):
            plain().load(path, weights_only=False)
        plain().load(written(path, good()))
        assert set(torch.serialization.get_safe_globals()) == trusted
    assert not (tmp_path / "ran").exists()


def test_what_is_no_weight_file_is_named_as_such(tmp_path):
    net = plain()
    whole = net.save(tmp_path / "whole").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-30])
    (tmp_path / "empty").touch()
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 30)
    net.checkpoint(tmp_path / "checkpoint")
    np.savez(tmp_path / "arrays.npz", **good())
    for name, message in {
        "cut": "truncated",
        "empty": "is empty",
        "huge": "too large",
        "checkpoint": r"use ranvier\.restore",
        "arrays.npz": "something other than matrices",
        "absent": "No such file",
        ".": "is a directory",
    }.items():
        with pytest.raises(rv.FileError, match=message):
            net.load(tmp_path / name)


def test_projections_that_would_share_a_key_are_refused(tmp_path):
    net = nested()
    net.projections["w"].name = "inner/w"
    with pytest.raises(rv.FileError, match="rename one"):
        net.save(directory=tmp_path)
