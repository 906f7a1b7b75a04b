"""What a sweep gives, and what it refuses."""

import pickle
import sys

import numpy as np
import pytest
from matplotlib import pyplot
from support.sweeps import network, patterns

import ranvier as rv
from ranvier.errors import MissingDependencyError, NotFoundError, RanvierError, SettingError
from ranvier.functions import effects
from ranvier.parallel import TooLargeError, sweeping

DATA = patterns()


@pytest.fixture(scope="module")
def runs():
    net = network(name="$x^$")
    net.nodes["out"].function = rv.Linear
    return net.sweep(**DATA, epochs=4, learning_rate=[0.01, 0.1, 1e100], seeds=range(5))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_it_is_a_sequence_of_members(runs):
    assert runs[-1] is runs[14] is runs[np.int64(14)]
    assert [member.seed for member in runs[3:7]] == [3, 4, 0, 1]
    assert runs[7].learning_rate == 0.1
    assert repr(runs).endswith("3 learning_rate x 5 seed: 5 diverged, 10 finished>")
    with pytest.raises(NotFoundError, match="no member 15"):
        runs[15]
    with pytest.raises(ValueError, match="read-only"):
        runs.losses[0, 0] = 0


def test_the_losses_agree_with_each_other(runs):
    np.testing.assert_allclose(runs.epoch_losses, runs.losses.reshape(15, 4, 7).mean(2))
    np.testing.assert_allclose(runs.final_losses, runs.epoch_losses[:, -1])
    assert runs.best == runs.final_losses[:10].argmin()


@pytest.mark.parametrize("options", [{}, {"patience": 1, "min_delta": 0.01}])
def test_losses_that_are_left_until_read_are_those_of_the_sweep(options, monkeypatch):
    net, data = network(), patterns()
    net.nodes["out"].function = rv.Linear
    net.nodes["out"].noise = rv.NormalDist(standard_deviation=0.1)
    options = {"epochs": 4, "learning_rate": [0.1, 1e100], "seeds": range(25), **options}
    wanted = net.sweep(**data, **options, randomize_minibatches=True)
    monkeypatch.setattr(sweeping, "_FEWEST_DEFERRED_BYTES", 1)
    read, pickled = (net.sweep(**data, **options, randomize_minibatches=True) for _ in range(2))
    assert read._deferred is not None
    data["inputs"]["in"][...] = 0
    net.seed = 99
    np.testing.assert_array_equal(read[3].torch_losses, wanted[3].torch_losses)
    np.testing.assert_array_equal(read.losses, wanted.losses)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pickled)).losses, wanted.losses)
    assert not read.losses.flags.writeable


def test_data_frames(runs):
    frame = runs.to_dataframe()
    assert frame.loc[7].to_dict() == {
        "learning_rate": 0.1,
        "seed": 2,
        "status": "finished",
        "diverged": False,
        "steps": 28,
        "loss": runs.final_losses[7],
    }
    assert frame["diverged"].sum() == 5
    epochs = runs.to_dataframe(per="epoch").query("member == 7")
    assert epochs["epoch"].tolist() == [1, 2, 3, 4]
    np.testing.assert_array_equal(epochs["loss"], runs.epoch_losses[7])
    assert len(runs.to_dataframe(per="step")) == runs.steps.sum()


def test_values_for_each_unit_and_an_empty_grid():
    gains = [1, np.arange(5.0)]
    runs = network().sweep(**DATA, parameters={"hidden.gain": gains})
    np.testing.assert_array_equal(runs.to_dataframe()["hidden.gain"][1], gains[1])
    labels = [text.get_text() for text in runs.plot().get_legend().get_texts()]
    assert labels == ["hidden.gain=1", "hidden.gain=#1"]
    alone = network().sweep(**DATA)
    np.testing.assert_allclose(alone.plot().lines[0].get_ydata(), runs.losses[0])
    assert len(alone.to_dataframe()) == 1


def test_a_missing_pandas_is_named(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MissingDependencyError, match="pip install pandas"):
        runs.to_dataframe()


def test_the_plot_has_means_and_intervals_over_seeds(runs, tmp_path):
    axes = runs.plot(tmp_path / "curves.png", interval=1)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    group = runs.epoch_losses[5:10]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), group.mean(0))
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [group.min(), group.max()])
    assert axes.get_legend().get_texts()[2].get_text() == "learning_rate=1e+100 (5 of 5 failed)"
    assert len(runs.plot(by="seed").lines) == 5
    with pytest.raises(SettingError, match="Did you mean 'seed'"):
        runs.plot(by="seeds")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 5}, "seeds must be a list, a range"),
        ({"seeds": []}, "at least one value"),
        ({"seeds": [1, -1]}, "each seed must be a whole number"),
        ({"seeds": [None]}, "each seed must be a whole number"),
        ({"learning_rate": [0.1, np.nan]}, "each learning_rate must be a finite number"),
        ({"learning_rate": [0.1, False]}, "each learning_rate must be a finite number"),
        ({"learning_rate": {"w2": [0.1]}}, "'w2', which is not a projection"),
        ({"learning_rate": {"w0": 1, "w1": 1, rv.DEFAULT_LEARNING_RATE: [1]}}, "no effect"),
        ({"weight_decay": [-1]}, "weight_decay .* at least 0"),
        ({"parameters": ["hidden.gain"]}, "parameters must be a dict"),
        ({"parameters": {"hidden.gian": [1]}}, "Did you mean 'hidden.gain'"),
        ({"parameters": {"hidden.gain": 2}}, "hidden.gain must be a list"),
        ({"parameters": {"hidden.gain": [[1, 2]]}}, "one for each unit"),
        ({"parameters": {rv.Logistic().gain: [1]}}, "not a parameter of a mechanism"),
        ({"parameters": {"hidden.integration_rate": [0.1]}}, "no effect"),
        ({"parameters": {"hidden.gain": [1], ("hidden.gain", "out.gain"): [2]}}, "swept twice"),
        ({"call_after_trial": print}, "does not take call_after_trial="),
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"executor": 4}, "executor must be"),
        ({"inputs": iter([DATA]), "targets": None}, "cannot be a function or a generator"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(RanvierError, match=message):
        network().sweep(**{**DATA, **options})


def test_a_parameter_that_two_functions_have_needs_the_functions_name():
    chain = [effects.GaussianNoise(std=0.1), effects.GaussianNoise(std=0.2)]
    net = network(links=({"transformation": chain}, {}))
    with pytest.raises(NotFoundError, match=r"w0\.GaussianNoise-1\.std"):
        net.sweep(**DATA, parameters={"w0.std": [1]})
    member = net.sweep(**DATA, parameters={"w0.GaussianNoise-1.std": [1]})[0]
    assert [f.std.base for f in member.projections["w0"].functions()] == [0.1, 1]


def test_seeds_that_change_nothing_are_pointed_out():
    net = network(links=({"matrix": np.ones((2, 5))}, {"matrix": np.ones((5, 1))}))
    with pytest.warns(UserWarning, match="seeds change nothing") as caught:
        runs = net.sweep(**DATA, seeds=range(3))
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(runs.losses[0], runs.losses[2])


@pytest.mark.parametrize(
    "options", [{"seeds": range(10**13)}, {"seeds": range(10**30)}, {"epochs": 10**20}]
)
def test_a_sweep_that_cannot_fit_is_refused_with_its_size(options):
    with pytest.raises(TooLargeError, match=r"needs [\d.e+]+ [PE]iB of memory"):
        network().sweep(**DATA, **options)
