"""Files that something else has open, which Windows refuses to replace."""

import sys
import threading

import pytest

import ranvier as rv
from ranvier.storage import atomic

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows locks open files")


def test_a_write_waits_for_a_reader(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    closing = threading.Timer(0.1, path.open("rb").close)
    closing.start()
    atomic.write_atomically(path, b"new")
    closing.join()
    assert path.read_bytes() == b"new"


@on_windows
def test_a_file_that_stays_open_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "_PAUSES", (0.001,))
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with path.open("rb"), pytest.raises(rv.FileError, match="close any program that has it open"):
        atomic.write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_restored_network_does_not_hold_its_file(tmp_path):
    path = tmp_path / "r\N{LATIN SMALL LETTER E WITH ACUTE}seau \N{GREEK SMALL LETTER PI}"
    layers = [rv.TransferMechanism(input_shapes=2) for _ in range(2)]
    rv.AutodiffComposition(layers).checkpoint(path)
    restored = rv.restore(path)
    restored.checkpoint(path)
    path.unlink()
    assert restored.run(inputs=[[1, 2]]).tolist() == [[1, 2]]
