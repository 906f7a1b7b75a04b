"""The examples, at small sizes."""

import analog_drift
import analog_precision
import fashion_mnist
import feedback_alignment
import pytest

needs_images = pytest.mark.skipif(
    not fashion_mnist.DEFAULT_FOLDER.is_dir(),
    reason=f"Fashion-MNIST is not in {fashion_mnist.DEFAULT_FOLDER}",
)
SMALL = {"epochs": 2, "images": 6000, "hidden": 32}


@needs_images
def test_training_in_the_loop_recovers_accuracy(tmp_path):
    path = tmp_path / "plot.png"
    ideal, scores = analog_precision.main(path, precisions=[16], leakages=[0.5], **SMALL)
    unaware, aware = scores.values()
    assert 0.1 < unaware < aware < ideal
    assert path.read_bytes().startswith(b"\x89PNG")


@needs_images
def test_compensation_holds_accuracy_over_a_year(tmp_path):
    ideal, scores = analog_drift.main(tmp_path / "plot.png", chips=1, **SMALL)
    assert scores["uncompensated"][0, -1] < scores["compensated"][0, -1]
    assert scores["compensated"][0, -1] > ideal - 0.05 > 0.6


def test_random_feedback_teaches_and_the_weights_align_with_it(tmp_path):
    courses = feedback_alignment.main(tmp_path / "plot.png", epochs=5)
    accuracies, angles = courses["feedback alignment"]
    assert accuracies[-1] > max(0.9, courses["no feedback"][0][-1])
    assert angles[-1] < 70 < 80 < courses["backpropagation"][1][-1]
