"""The demo and the first examples reach their results."""

import gzip
import re
import sys

import analog_convolution
import convolution
import fashion_mnist
import numpy as np
import pytest
import xor

from ranvier.cli import main


def test_demo_reads_digits_and_saves_its_plot(tmp_path, capsys, monkeypatch):
    for extra in ("sklearn", "sklearn.datasets"):
        monkeypatch.setitem(sys.modules, extra, None)
    plot = tmp_path / "losses.png"
    assert main(["demo", "--plot", str(plot)]) == 0
    assert float(re.search(r"Accuracy +([\d.]+)%", capsys.readouterr().out)[1]) >= 95
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_bad_option_is_one_line_and_no_traceback(capsys):
    assert main(["demo", "--epochs", "0"]) == 1
    assert capsys.readouterr().err.startswith("ranvier: epochs must be")


def test_xor():
    np.testing.assert_allclose(xor.main(), xor.ANSWERS, atol=0.05)


@pytest.mark.skipif(not fashion_mnist.DEFAULT_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist():
    assert fashion_mnist.main(epochs=5) >= 0.87


def test_idx_files_are_read_or_refused(tmp_path):
    whole = bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 6])
    (tmp_path / "good.gz").write_bytes(gzip.compress(whole))
    (tmp_path / "short").write_bytes(whole[:-1])
    assert fashion_mnist.read_idx(tmp_path, "good").tolist() == [[1, 2, 3], [4, 5, 6]]
    for name in ("short", "absent"):
        with pytest.raises(SystemExit, match=name):
            fashion_mnist.read_idx(tmp_path, name)


@pytest.mark.skipif(not fashion_mnist.DEFAULT_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_convolution(tmp_path):
    assert convolution.main(epochs=1, images=8000) >= 0.8
    options = {"images": 3000, "bits": [6], "noises": [0, 1]}
    ((clean, noisy),) = analog_convolution.main(tmp_path / "plot.png", **options)
    assert clean > 0.65 > noisy
