"""Predictions, scores, checks during training, and the curves that they give."""

import copy
import pickle

import numpy as np
import pytest
from matplotlib import pyplot
from support import stored
from support.networks import START, T, X, by_torch, chain, close, integrator, layer, normal

import ranvier as rv
from ranvier import particles, rules, search
from ranvier.backends import compile_program
from ranvier.training import executor

XV, TV = normal(20, 7, 2), np.random.default_rng(21).uniform(0.1, 0.9, (7, 3))


@pytest.fixture(params=["a slice for each check", "checks within slices"])
def nesting(request, monkeypatch):
    monkeypatch.setattr(executor, "_FEWEST_NESTED", 1 if "within" in request.param else 10**9)


def forward(weights, x):
    hidden = np.tanh(x @ weights[0])
    return hidden, 1 / (1 + np.exp(-hidden @ weights[1]))


def error(output, target):
    return np.abs(output - target).max()


def error_in_python(output, target):
    return max(abs(float(a - b)) for a, b in zip(output.flat, target.flat, strict=True))


def same(first, second):
    for a, b in zip(first.projections, second.projections, strict=True):
        np.testing.assert_array_equal(a.matrix.base, b.matrix.base)


def test_predict_and_score_agree_with_numpy(mode):
    net, wanted = chain().net, forward(START, XV)[1]
    close(net.predict(XV, execution_mode=mode), wanted[:, None])
    metrics = ["accuracy", error, error_in_python, lambda y, t: (y - t).sum(1)]
    found = net.score(XV, TV, metrics, execution_mode=mode)
    assert [*found] == ["loss", "accuracy", "error", "error_in_python", "lambda"]
    accuracy, worst = np.mean(wanted.argmax(1) == TV.argmax(1)), error(wanted, TV)
    means = [np.mean((wanted - TV) ** 2), accuracy, worst, worst, (wanted - TV).sum(1).mean()]
    close([*found.values()], means)
    assert not len(net.results)


@pytest.mark.parametrize("make", [stored.plain, stored.nested])
def test_predict_is_the_run_that_would_come_next(make, mode):
    net = make()
    x = {net.nodes["in"]: normal(0, 300, 3)}
    net.run({"in": normal(1, 3, 3)})
    predicted = net.predict(x, execution_mode=mode)
    np.testing.assert_array_equal(net.predict(x, execution_mode=mode), predicted)
    net.run(x, execution_mode=mode)
    close(predicted, net.results[3:])


def test_looking_at_a_new_context_does_not_make_it():
    network = chain()
    network.learn()
    close(network.net.predict(XV, context="new")[:, 0], forward(START, XV)[1])
    assert not network.net.states


def test_metrics_get_probabilities_and_only_trials_with_targets():
    net = chain(last=rv.SoftMax, loss_spec=rv.Loss.CROSS_ENTROPY).net
    labels, mask = np.array([0, 1, 2, 0, 1, 2, 0]), np.arange(7) % 2 == 0
    output = net.predict(XV)[mask, 0]
    metrics = {"rows": lambda y, t: len(y), "sum": lambda y, t: y.sum(), "right": "accuracy"}
    found = net.score(XV, labels, metrics, target_mask=mask)
    loss = -np.log(output[range(4), labels[mask]]).mean()
    close([*found.values()], [loss, 4, 4, np.mean(output.argmax(1) == labels[mask])])


@pytest.mark.parametrize(("targets", "wanted"), [([0, 1, 1], 1 / 3), ([-1, 1, 1], 2 / 3)])
def test_accuracy_of_one_unit(targets, wanted):
    net = rv.AutodiffComposition([layer(), layer()])
    close(net.score([0.6, 0.3, 0.9], targets, "accuracy")["accuracy"], wanted)


@pytest.mark.parametrize("batch", [1, 2, 3])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_score_is_no_mean_of_means(batch, order, mode):
    net = rv.AutodiffComposition([layer(2), np.eye(2), layer(2)], learning_rate=0)
    x, t = np.array([[2, 1], [1, 2], [-1, 2.0]])[order], np.array([[1, 0], [0, 1], [1, 0]])[order]
    options = {"minibatch_size": batch, "validation": (x, t), "metrics": ["accuracy"]}
    runs = net.sweep(x, t, learning_rate=[0, 0], execution_mode=mode, **options)
    net.learn(x, t, execution_mode=mode, **options)
    assert net.score(x, t, ["accuracy"]) == pytest.approx({"loss": 2, "accuracy": 2 / 3})
    for name, wanted in {"loss": 2, "validation_loss": 2, "validation_accuracy": 2 / 3}.items():
        close(net.curves[name], [wanted])
        close(runs.curves[name], [[wanted]] * 2)


@pytest.mark.parametrize("callback", [None, lambda: None], ids=["native", "callbacks"])
def test_curves_agree_with_torch(mode, nesting, callback):
    network = chain()
    network.learn(
        epochs=7,
        minibatch_size=2,
        validation=(XV, TV),
        metrics=[error, error_in_python],
        probes={"items": (network.hidden, X[:2])},
        check_every=2,
        call_after_minibatch=callback,
        execution_mode=mode,
    )
    curves, trained = network.net.curves, [by_torch(epochs=n, batch=2) for n in (2, 4, 6)]
    outputs = [forward(each.weights, XV)[1] for each in trained]
    assert curves["step"].tolist() == [6, 12, 18]
    assert curves["epoch"].tolist() == [2, 4, 6]
    close(curves["loss"], trained[-1].losses.reshape(3, 6) @ [2, 2, 1, 2, 2, 1] / 10)
    close(curves["validation_loss"], np.array([np.mean((y - TV) ** 2) for y in outputs]))
    for name in ("validation_error", "validation_error_in_python"):
        close(curves[name], np.array([error(y, TV) for y in outputs]))
    close(curves["items"], np.array([forward(each.weights, X[:2])[0] for each in trained]))
    close(network.weights(), by_torch(epochs=7, batch=2).weights)


def test_checks_count_steps_where_steps_are_given(nesting):
    network = chain()
    network.learn(steps=13, check_every=4, validation=(XV, TV))
    assert network.net.curves["step"].tolist() == [4, 8, 12]
    close(network.net.curves["epoch"], [0.8, 1.6, 2.4])
    close(network.net.curves["loss"], by_torch(epochs=3).losses[:12].reshape(3, 4).mean(1))


def test_any_call_has_a_curve_of_its_loss():
    network = chain()
    with pytest.raises(rv.NotFoundError, match="until learn"):
        network.net.curves["loss"]
    network.learn(steps=3)
    close(network.net.curves["loss"], by_torch().losses[:3])
    network.learn(epochs=2)
    close(network.net.curves["loss"], by_torch(epochs=2).losses.reshape(2, 5).mean(1))
    assert network.net.curves.to_dataframe().columns.tolist() == ["step", "epoch", "loss"]
    assert not network.net.curves["loss"].flags.writeable


def wide():
    """Online steps on a matrix that the native loop updates a step late."""
    hidden = integrator(40, rv.Tanh, noise=rv.NormalDist(standard_deviation=0.1), name="hidden")
    path = [layer(3, name="in"), normal(0, 3, 20), layer(20, rv.Tanh), normal(1, 20, 20) / 5]
    path += [layer(20, rv.Tanh), normal(2, 20, 40) / 5, hidden, normal(3, 40, 2) / 5]
    return rv.AutodiffComposition([*path, layer(2, name="out")], learning_rate=0.01)


@pytest.mark.parametrize("make", [stored.plain, stored.nested, wide])
@pytest.mark.parametrize(
    "options", [{"epochs": 4}, {"steps": 9}, {"steps": 9, "minibatch_size": 3}]
)
def test_checks_change_no_bit(make, options, nesting):
    net, x, t = make(), {"in": normal(0, 10, 3)}, {"out": abs(normal(1, 10, 2))}
    twin, probes = copy.deepcopy(net), {"out": ("out", x)}
    net.learn(x, t, randomize_minibatches=True, **options)
    twin.learn(x, t, randomize_minibatches=True, validation=(x, t), probes=probes, **options)
    same(net, twin)
    close(twin.curves["validation_loss"][-1], net.score(x, t)["loss"])
    for each in (net, twin):
        each.run(x)
    np.testing.assert_array_equal(net.results, twin.results)
    np.testing.assert_array_equal(net.torch_losses, twin.torch_losses)


def overfitting():
    """Validation losses for each of 60 epochs, which fall and then rise."""
    options = {"validation": (X, 0.01 + forward(by_torch(epochs=6).weights, X)[1]), "epochs": 60}
    (network := chain()).learn(**options)
    losses = network.net.curves["validation_loss"]
    assert 2 < losses.argmin() < 40
    return options, losses


@pytest.mark.parametrize("restores", [False, True])
def test_patience_follows_validation(restores, mode, nesting):
    (options, losses), network = overfitting(), chain()
    network.learn(patience=3, restore_best=restores, execution_mode=mode, **options)
    best = int(losses.argmin()) + 1
    close(network.net.curves["validation_loss"], losses[: best + 3])
    close(network.weights(), by_torch(epochs=best if restores else best + 3).weights)


def test_the_best_weights_are_restored_without_patience(nesting):
    (options, losses), network = overfitting(), chain()
    network.learn(restore_best=True, **options)
    close(network.net.score(*options["validation"])["loss"], losses.min())


def test_without_validation_the_best_epoch_is_restored(nesting):
    network = chain(learning_rate=8.0, last=rv.Tanh)
    twin = copy.deepcopy(network)
    network.learn(epochs=50, patience=4, restore_best=True)
    twin.learn(epochs=int(network.net.curves["loss"].argmin()) + 1)
    assert len(network.net.curves["loss"]) == len(twin.net.curves["loss"]) + 4
    same(network.net, twin.net)


def test_curves_and_patience_survive_a_checkpoint(tmp_path):
    (options, losses), network = overfitting(), chain()
    probes, first = {"a probe": (network.hidden, X)}, int(losses.argmin()) + 2
    network.learn(**{**options, "epochs": first}, patience=3, probes=probes)
    network.net.checkpoint(tmp_path / "net")
    for net in (rv.restore(tmp_path / "net"), pickle.loads(pickle.dumps(network.net))):
        assert net.curves == network.net.curves
        assert net.curves["a probe"].shape == (first, 5, 4)
        net.learn(X, T, patience=3, **options)
        close(net.curves["validation_loss"], losses[first : first + 2])


@pytest.mark.parametrize("restores", [False, True])
def test_members_check_as_they_would_alone(restores, mode, nesting):
    options, network = overfitting()[0], chain(rv.TransferMechanism(input_shapes=4, name="h"))
    options |= {"epochs": 25, "patience": 2, "restore_best": restores, "execution_mode": mode}
    options |= {"metrics": ["accuracy", error_in_python], "probes": {"h": ("h", XV)}}
    rates = [0.001, 0.3, 1.0, 1e200]
    runs = network.net.sweep(X, T, learning_rate=rates, parameters={"h.slope": [1, 2]}, **options)
    assert {*runs.status} >= {"finished", "stopped"}
    for number in range(6):
        alone, settings = copy.deepcopy(network), runs.settings(number)
        alone.hidden.function.slope = settings["h.slope"]
        alone.learn(learning_rate=settings["learning_rate"], **options)
        close([p.matrix.base for p in runs[number].projections], alone.weights())
        close(runs.validation_losses[number], alone.net.score(*options["validation"])["loss"])
        for name, curve in alone.net.curves.items():
            close(runs.curves[name][number, : len(curve)], curve)
            close(runs[number].curves[name], curve)
            assert (
                name in ("step", "epoch") or np.isnan(runs.curves[name][number, len(curve) :]).all()
            )
    assert runs.best == np.nanargmin(runs.to_dataframe()["validation_loss"])


def test_a_sweep_chooses_by_validation():
    options = {"learning_rate": [0.01, 0.3], "epochs": 20}
    net, start = chain().net, forward(START, X)[1]
    assert net.sweep(X, T, **options).best == 1
    assert net.sweep(X, T, validation=(X, start), **options).best == 0


def test_an_endless_check_fails_as_an_endless_trial(nesting):
    gate = integrator(1)
    gate.reset_stateful_function_when = rv.AtTrialStart()
    settled = {rv.TimeScale.TRIAL: rv.Threshold(gate, "value", 0.3, ">")}
    inner = rv.Composition([gate], termination_processing=settled)
    inner.scheduler.max_passes = 20
    net = rv.AutodiffComposition([inner, layer()])
    options = {"epochs": 5, "check_every": 2, "validation": ([-1.0], [0.0])}
    runs = net.sweep([1.0], [0.0], learning_rate=[0.1, 0.2], **options)
    with pytest.raises(rv.CompositionError, match="20"):
        net.learn([1.0], [0.0], **options)
    assert (runs.status.tolist(), runs.steps.tolist()) == (["endless"] * 2, [2, 2])
    assert len(net.torch_losses) == 2


def test_tasks_and_populations_validate():
    (options, losses), net = overfitting(), chain().net
    task = search.Task(
        net, X, T, steps=300, validation=options["validation"], check_every=5, restore_best=True
    )
    close(search.evaluate([rules.sgd(0.3)], task).ravel(), [losses.min()])
    members = particles.Population.of([net, net])
    found = members.learn(X, T, steps=15, minibatch_size=1, validation=options["validation"])
    close(found, [losses[2]] * 2)


def test_other_validation_numbers_compile_nothing():
    network = chain()
    network.learn(validation=(XV, TV), metrics=[error], epochs=2)
    compiled = compile_program.cache_info().misses
    network.learn(validation=(2 * XV, TV), metrics=[error], epochs=6, check_every=3)
    assert compile_program.cache_info().misses == compiled


def test_the_legend_of_a_sweep_fits(tmp_path):
    net, rates = stored.plain(), np.geomspace(1e-4, 0.1, 24)
    data = normal(0, 4, 3), abs(normal(1, 4, 2))
    runs = net.sweep(*data, learning_rate=rates, seeds=range(3), epochs=3, validation=data)
    axes = runs.plot(tmp_path / "curves.png")
    close(axes.lines[1].get_ydata(), runs.curves["validation_loss"][:3].mean(0))
    axes.figure.draw_without_rendering()
    legend, page = axes.get_legend().get_window_extent(), axes.figure.bbox
    assert len(axes.get_legend().get_texts()) == 26
    assert page.contains(*legend.min)
    assert page.contains(*legend.max)
    assert len(runs.curves.to_dataframe()) == 24 * 3 * 3
    pyplot.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": (TV, TV)}, r"validation data, the inputs .* \(trials, 2\)"),
        ({"validation": (XV, XV)}, "validation data, the targets"),
        ({"validation": (XV, None)}, "validation data.*needs targets"),
        ({"validation": XV}, "validation must be a pair"),
        ({"validation": (XV, TV), "metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"validation": (XV, TV), "metrics": [error, error]}, "name of its own"),
        ({"validation": (XV, TV), "metrics": [lambda y, t: y]}, "one number"),
        ({"validation": (XV, TV), "metrics": [lambda y: y]}, "metric 'lambda' fails"),
        ({"validation": (XV, TV), "check_every": 3, "epochs": 2}, "lower check_every"),
        ({"metrics": ["accuracy"]}, "give validation="),
        ({"restore_best": True}, "restore_best has no loss to follow"),
        ({"probes": {"p": (layer(name="foreign"), X)}}, "probe 'p' names .*foreign"),
        ({"probes": {"loss": (layer(), X)}}, "another name"),
        ({"probes": {"p": X}}, "pair of"),
        ({"check_every": 0}, "check_every"),
    ],
)
def test_bad_checks_are_refused_before_any_step(options, message):
    network = chain()
    with pytest.raises(rv.RanvierError, match=message):
        network.learn(**options)
    with pytest.raises(rv.RanvierError, match=message):
        network.net.sweep(X, T, learning_rate=[0.1], **options)
    close(network.weights(), START, 0)


def test_a_sweep_warns_if_a_run_has_fixed_its_starting_weights():
    net, data = stored.plain(), (normal(0, 4, 3), abs(normal(1, 4, 2)))
    net.predict(data[0])
    net.sweep(*data, seeds=[0, 1])
    net.run(data[0])
    with pytest.warns(UserWarning, match="same weights in .*first.*new context"):
        net.sweep(*data, seeds=[0, 1])
