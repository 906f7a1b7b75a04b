"""Plots follow pyplot's conventions."""

import matplotlib
import pytest
from matplotlib import pyplot

import ranvier as rv

X, T = [[0, 1], [1, 0]], [[1, 0], [0, 1]]


@pytest.fixture(autouse=True)
def no_figures():
    pyplot.close("all")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def net():
    net = rv.AutodiffComposition([rv.TransferMechanism(input_shapes=2) for _ in range(2)], seed=0)
    net.learn(inputs=X, targets=T, epochs=3)
    return net


@pytest.fixture(scope="module", params=["losses", "curves", "sweep"])
def plot(request, net):
    if request.param == "sweep":
        return net.sweep(inputs=X, targets=T, epochs=3, learning_rate=[0.1, 0.2]).plot
    return net.plot_losses if request.param == "losses" else net.curves.plot


def test_empty_current_axes_are_used_and_nothing_is_drawn_over(plot):
    figure = pyplot.figure()
    assert plot().figure is figure
    second = plot()
    assert second is pyplot.gca()
    assert second.figure is not figure
    pyplot.figure()
    left = pyplot.subplot(1, 2, 1)
    assert plot() is left
    assert plot(ax=second) is second
    assert len(pyplot.get_fignums()) == 3


def test_a_script_that_saves_leaves_pyplot_alone(plot, tmp_path):
    own = pyplot.gca()
    assert plot(tmp_path / "plot.svg").has_data()
    assert pyplot.get_fignums() == [own.figure.number]
    assert not own.has_data()


def test_an_interactive_user_sees_what_is_saved(net, tmp_path):
    with matplotlib.rc_context({"interactive": True}):
        assert net.plot_losses(tmp_path / "plot.svg") is pyplot.gca()


def test_panels_go_on_given_axes(net, tmp_path):
    simulations = net.simulate(inputs=X, repeats=2)
    simulations.plot(tmp_path / "plot.svg")
    assert not pyplot.get_fignums()
    figure, pair = pyplot.subplots(1, 2)
    assert simulations.plot(ax=pair) is figure
    assert all(axes.has_data() for axes in pair)
    with pytest.raises(rv.RanvierError, match="2 matplotlib axes"):
        simulations.plot(ax=pair[0])
