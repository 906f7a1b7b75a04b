"""Many repeats of a composition: their statistics, their noise, and what they leave alone."""

import pickle

import numpy as np
import pytest
from support.decisions import diffusion

import ranvier as rv
from ranvier.backends.llvm import executable
from ranvier.errors import NotFoundError, RanvierError
from ranvier.parallel import set_num_threads

equal = np.testing.assert_array_equal


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, 1e-9, 1e-12)


def noisy_network():
    noise = rv.NormalDist(standard_deviation=0.3)
    first = rv.TransferMechanism(input_shapes=2, noise=noise, integrator_mode=True, name="first")
    second = rv.TransferMechanism(input_shapes=3, function=rv.Logistic, name="second")
    return rv.Composition([first, np.arange(6.0).reshape(2, 3) / 4, second], seed=1), first, second


def test_a_diffusion_has_its_known_accuracy_and_time():
    model = diffusion(0.001)
    sims = model.net.simulate([[1]], 100_000, seed=0)
    assert sims[model.choice].shape == (1, 100_000, 1, 1)
    # Steps overshoot a bound as if it were 0.5826 standard deviations of a step further out.
    bound = 0.8 + 0.5826 * 0.001**0.5
    assert sims[model.choice].mean() == pytest.approx(1 / (1 + np.exp(-2 * bound)), abs=0.004)
    assert sims[model.time].mean() == pytest.approx(0.3 + bound * np.tanh(bound), abs=0.005)


def test_trials_that_do_not_finish_are_flagged_and_are_no_choice():
    model = diffusion(0.001, threshold=1, limit=1000)
    sims = model.net.simulate([[0]], 100_000, seed=0)
    choices = sims[model.choice][..., 0]
    assert 1 - sims.finished.mean() == pytest.approx(0.39, abs=0.01)
    equal(np.isnan(choices), ~sims.finished)
    assert np.nanmean(choices) == pytest.approx(0.5, abs=0.01)


def test_the_first_repeat_is_what_run_would_do_and_nothing_changes(mode):
    (net, first, second), inputs = noisy_network(), [[1, 0], [0, 2], [1, 1]]
    net.run(inputs)
    twin = pickle.loads(pickle.dumps(net))
    sims = net.simulate(inputs, 5, record=[second, first], execution_mode=mode)
    net.run(inputs)
    twin.run(inputs)
    equal(net.results, twin.results)
    close(sims[second][0, 0], net.results[3:, 0])
    assert len(np.unique(sims["first"][0, :, 0, 0])) == 5


def test_modes_and_the_number_of_repeats_change_no_draw(mode):
    model, inputs = diffusion(0.05), [[1], [-2]]
    wanted = model.net.simulate(inputs, 5000, seed=3)
    for repeats in (1, 70):
        sims = model.net.simulate(inputs, repeats, seed=3, execution_mode=mode)
        assert sims.execution_mode is mode
        close(sims[model.ddm], wanted[model.ddm][:, :repeats])


def test_threads_change_no_bit():
    model, found = diffusion(), []
    for threads in (1, 3):
        set_num_threads(threads)
        found.append(model.net.simulate([[1]], 9000, seed=0)[model.ddm])
    set_num_threads(None)
    equal(*found)


@pytest.mark.parametrize("repeats", [10, 300])
def test_each_setting_is_the_model_with_those_parameters(repeats):
    model = diffusion()
    grid = {"ddm.threshold": [0.5, 0.9], "ddm.non_decision_time": [0.1, 0.2, 0.4]}
    sims = model.net.simulate([[1], [2]], repeats, parameters=grid, seed=0)
    for number in range(6):
        settings = {name.removeprefix("ddm."): x for name, x in sims.settings(number).items()}
        alone = diffusion(**settings).net.simulate([[1], [2]], repeats, seed=0)
        close(sims["ddm"][number], alone["ddm"][0])


def test_other_numbers_compile_nothing(monkeypatch):
    model = diffusion()
    model.net.simulate([[1]], 3000, parameters={"ddm.threshold": [0.6]})
    monkeypatch.delattr(executable, "MachineCode")
    sims = model.net.simulate([[2], [0]], 9000, parameters={"ddm.threshold": [0.7, 1.1]}, seed=5)
    assert sims.finished.shape == (2, 9000, 2)


def test_a_trial_of_many_passes_ends_by_its_condition(mode):
    def race():
        noise = rv.NormalDist(standard_deviation=0.5)
        node = rv.IntegratorMechanism(function=rv.SimpleIntegrator(noise=noise), name="total")
        ending = {rv.TimeScale.TRIAL: rv.Threshold(node, "value", 3, ">", (0, 0))}
        return rv.Composition([node], seed=2), {"termination_processing": ending}

    net, options = race()
    sims = net.simulate([[0.5]], 100, execution_mode=mode, **options)
    close(sims["total"][0, 0, 0], net.run([[0.5]], **options)[0])
    assert (sims["total"] > 3).all()


def test_python_that_cannot_be_traced_runs_a_repeat_at_a_time():
    from scipy.special import j0

    node = rv.ProcessingMechanism(function=lambda x: j0(np.asarray(x, float)), name="bessel")
    with pytest.warns(UserWarning, match="Python"):
        sims = rv.Composition([node]).simulate([[1], [2]], 3)
    close(sims["bessel"][0, :, :, 0], np.tile(j0([1, 2]), (3, 1)))


def test_the_frame_and_the_plot(tmp_path):
    model = diffusion(name="$x$")
    sims = model.net.simulate([[1], [2]], 50, parameters={"ddm.rate": [1, 3]}, seed=0)
    frame = sims.to_dataframe()
    row = frame.query("`ddm.rate` == 3 and repeat == 7 and trial == 1")
    assert (len(frame), row[model.time.full_name].item()) == (200, sims[model.time][1, 7, 1, 0])
    figure = sims.plot(tmp_path / "outcomes.png")
    assert [text.get_text() for text in figure.legends[0].texts] == ["ddm.rate=1", "ddm.rate=3"]
    assert (tmp_path / "outcomes.png").stat().st_size
    with pytest.raises(ValueError, match="read-only"):
        sims[model.time][...] = 0
    with pytest.raises(NotFoundError, match="recorded"):
        sims["other"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 0}, "repeats"),
        ({"repeats": 10**15}, "fewer repeats"),
        ({"parameters": {"ddm.treshold": [1]}}, "Did you mean 'ddm.threshold'"),
        ({"parameters": {"ddm.threshold": [-1]}}, "threshold"),
        ({"parameters": {"ddm.threshold": 1}}, "a list"),
        ({"record": "nobody"}, "nobody"),
        ({"record": []}, "nothing to record"),
        ({"executor": "dask"}, "executor"),
        ({"inputs": iter([[1]])}, "one data set"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(RanvierError, match=message):
        diffusion().net.simulate(**{"inputs": [[1]], **options})
