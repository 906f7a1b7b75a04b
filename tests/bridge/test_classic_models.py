"""Rumelhart's network and the Stroop model give their known results."""

import numpy as np
import pytest
import rumelhart
import stroop


def test_coarse_categories_separate_before_fine_ones(tmp_path):
    by_seed, accuracy = rumelhart.main(tmp_path / "plot.png", seeds=8)
    distances = by_seed.mean(1)
    kingdom, group, item = np.argmax(distances > distances[:, -1:] / 2, axis=1)
    assert 0 < kingdom < group < item
    assert distances[0, kingdom] > 3 * distances[2, kingdom]
    assert accuracy.min() > 0.99
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_conflict_slows_colour_naming_and_not_word_reading(tmp_path):
    times = stroop.main(tmp_path / "plot.png")
    (helped, naming, hindered), (_, reading, distracted) = (
        [times[task, condition] for condition in stroop.CONDITIONS] for task in stroop.TASKS
    )
    assert hindered > 1.3 * naming
    assert distracted < 1.1 * reading < naming
    assert hindered - naming > naming - helped > 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_with_equal_practice_the_two_tasks_are_alike(tmp_path):
    times = stroop.main(tmp_path / "plot.png", ratio=1)
    for condition in stroop.CONDITIONS:
        assert times["colour", condition] == pytest.approx(times["word", condition], rel=0.1)
