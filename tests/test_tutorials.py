"""Each tutorial runs, bears out its prose, and is what its notebook and its page show."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot

FOLDER = Path(__file__).parents[1] / "docs" / "tutorials"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a tutorial's script in an empty folder, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pyplot, "show", lambda: pyplot.close("all"))
    return lambda name: SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_notebook_and_page_follow_the_script(script):
    import jupytext
    import nbconvert

    source, notebook = jupytext.read(script), jupytext.read(script.with_suffix(".ipynb"))
    fix = "run `make tutorials`"
    assert [cell.source for cell in notebook.cells] == [cell.source for cell in source.cells], fix
    names = {"unique_key": script.stem, "output_files_dir": f"{script.stem}_files"}
    page, resources = nbconvert.MarkdownExporter().from_notebook_node(notebook, names)
    assert script.with_suffix(".md").read_text("utf-8") == page, fix
    assert len(resources["outputs"]) == script.read_text("utf-8").count("plt.show()"), fix
    for name, picture in resources["outputs"].items():
        assert (FOLDER / name).read_bytes() == picture, fix


def test_cognitive_model(run):
    shown = run("cognitive_model")
    naming, reading = shown.says_red.T
    assert shown.says_red[0] == pytest.approx(0.5, abs=0.02)
    assert (reading > naming).all()

    typical, inattentive, cautious = shown.means.values()
    assert all(means.rt.is_monotonic_increasing for means in shown.means.values())
    for other in (inattentive, cautious):
        assert (other.rt > typical.rt).all()
        assert np.ptp(other.rt.values) > np.ptp(typical.rt.values)
    assert inattentive.correct.mean() < typical.correct.mean() < cautious.correct.mean()

    assert shown.fits["attention"].bic < shown.fits["caution"].bic - 10
    assert shown.fits["attention"].parameters.values[0] == pytest.approx([0.6, 0.4, 0.8], abs=0.05)


def test_crossbar(run):
    shown = run("crossbar")
    steps = np.diff(shown.responses["soft bounds"], axis=0)
    assert -steps[149:159].mean() > 10 * steps[139:149].mean() > 0

    digital = shown.digital_accuracy
    assert shown.chip.curves["validation_accuracy"][-1] > digital - 0.03 > 0.9
    constant, soft, mixed = (accuracy.mean(axis=1) for accuracy in shown.accuracies.values())
    assert constant[shown.step_sizes.index(0.03)] > digital - 0.04
    assert constant[1] > constant[2] > constant[3]
    assert (soft < constant - 0.03).all()
    assert (mixed > digital - 0.03).all()


def test_evolution(run):
    shown = run("evolution")
    assert shown.evolved.history[0].median == 200
    assert shown.evolved.history[-1].median < 150
    assert all(e.observations[:, 0].max() < 0 for e in shown.episodes["before evolution"])
    assert all(episode.terminated for episode in shown.episodes["after evolution"])

    assert shown.found.history[-1].best_loss < shown.found.history[0].best_loss
    assert shown.names[np.median(shown.losses, axis=0).argmin()] == "evolved"
    assert shown.after < shown.before / 10
