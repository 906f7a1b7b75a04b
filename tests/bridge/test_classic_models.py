"""Rumelhart's network and the Stroop model give their known results."""

import numpy as np
import pytest
import rumelhart
import stroop


def test_coarse_categories_separate_before_fine_ones(tmp_path):
    distances, accuracy = rumelhart.main(tmp_path / "plot.png", snapshots=30)
    kingdom, group, item = np.argmax(distances > distances[-1] / 2, axis=0)
    assert 0 < kingdom < group < item
    assert distances[kingdom, 0] > 4 * distances[kingdom, 2]
    assert accuracy > 0.99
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
