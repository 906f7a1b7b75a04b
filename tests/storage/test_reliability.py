"""Writes that are cut short, and files that were damaged."""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.child import run_in_child
from support.damage import corrupted, mutated
from support.stored import NETWORKS, nested, plain, snapshot, train, weights

import ranvier as rv
from ranvier.storage import container
from ranvier.storage.atomic import write_atomically

NUMPY = rv.ExecutionMode.Python
REFUSED = object()

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")

WRITES = {
    "weights.pnl": lambda net, path: net.save(path),
    "all.checkpoint": lambda net, path: net.checkpoint(path),
    "graph.gv": lambda net, path: net.show_graph(path=path),
    "losses.svg": lambda net, path: net.plot_losses(path),
}


def die_after_bytes(count):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, count))


def die_before_renaming():
    sys.addaudithook(lambda event, _: event == "os.rename" and os.kill(os.getpid(), signal.SIGKILL))


def be_killed_while_writing(folder):
    old, new = (train(build(), 1, execution_mode=NUMPY) for build in (plain, nested))
    for name, write in WRITES.items():
        path = Path(folder, name)
        write(old, path)
        before = path.read_bytes()
        for doom in (lambda: die_after_bytes(300), die_before_renaming):
            if not (child := os.fork()):
                try:
                    doom()
                    write(new, path)
                finally:
                    os._exit(0)
            assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), f"writing {name} was not cut short"
            assert path.read_bytes() == before, f"{name} was damaged"
    rv.restore(Path(folder, "all.checkpoint")).load(Path(folder, "weights.pnl"))


def test_a_process_killed_during_any_write_leaves_the_previous_file(tmp_path):
    run_in_child(be_killed_while_writing, tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == WRITES.keys()


def test_a_write_follows_links_and_keeps_permissions(tmp_path):
    real, alias = tmp_path / "real", tmp_path / "alias"
    real.touch(0o640)
    alias.symlink_to(real)
    write_atomically(alias, b"new")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o640)
    assert alias.is_symlink()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_place_that_can_hold_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"pipe": "regular file", ".": "directory", "no/c": "No such"}.items():
        with pytest.raises(rv.FileError, match=message):
            plain().checkpoint(tmp_path / name)
        with pytest.raises(rv.FileError, match=message):
            rv.restore(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]


def cap_memory_and_time():
    import resource

    used = int(Path("/proc/self/statm").read_text("utf-8").split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (512 << 20),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (300, 300))


def outcome(read, path):
    """What a reader gives, or REFUSED if it raises an error that names the file."""
    try:
        return read(path)
    except rv.FileError as error:
        message = str(error)
    assert path.name in message, message
    assert "does not fit in memory" not in message, message
    return REFUSED


def read_damaged_files(folder, count):
    rng, path, tally = np.random.default_rng(0), Path(folder, "damaged"), Counter()
    nets = [train(build(), 5, execution_mode=NUMPY) for build in NETWORKS.values()]
    nets[0].load(nets[0].save(path))
    cap_memory_and_time()
    for net in nets:
        seen, blank = snapshot(net), NETWORKS[net.name]()
        whole_weights, whole = net.save(path).read_bytes(), net.checkpoint(path).read_bytes()
        _, content, arrays = container.read(path)
        for _ in range(int(count)):
            # Damage to padding or to a date may pass, but must never give other numbers.
            path.write_bytes(corrupted(whole, rng))
            twin = outcome(rv.restore, path)
            assert twin is REFUSED or snapshot(twin) == seen
            tally["checkpoint"] += twin is REFUSED

            path.write_bytes(corrupted(whole_weights, rng))
            before = weights(blank)
            is_refused = outcome(blank.load, path) is REFUSED
            np.testing.assert_equal(weights(blank), before if is_refused else weights(net))
            tally["weights"] += is_refused

            # With a checksum that fits, what is left is either refused or a network that works.
            container.write(path, mutated(content, rng), arrays)
            twin = outcome(rv.restore, path)
            tally["description"] += twin is REFUSED
            if twin is not REFUSED:
                try:
                    twin.show_graph(show_all=True)
                    snapshot(train(twin, 1, execution_mode=NUMPY))
                except rv.RanvierError:
                    tally["unusable"] += 1
    print(json.dumps(tally))


def test_damaged_files_get_a_clear_error_under_caps_on_memory_and_time(tmp_path):
    refused = json.loads(run_in_child(read_damaged_files, tmp_path, 25))
    assert refused["checkpoint"] > 120
    assert refused["weights"] > 80
    assert refused["description"] > 80
