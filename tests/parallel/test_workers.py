"""Tasks on threads, and the guard on memory."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from ranvier.errors import SettingError
from ranvier.parallel import TooLargeError, Workers, get_num_threads, pulse, require_memory


@pytest.mark.parametrize("count", [1, 3])
def test_results_come_in_order_with_progress(count, threads):
    def work(shared, task):
        time.sleep(0.002 * (task % 3))
        return shared * task

    threads(count)
    heard = []
    with Workers(10) as workers:
        assert workers.map(work, range(20), heard.append) == list(range(0, 200, 10))
        assert workers.map(work, []) == []
    assert heard == sorted(heard)
    assert heard[-1] == 20


def test_tasks_run_at_once(threads):
    threads(3)
    with Workers(threading.Barrier(3)) as workers:
        assert sorted(workers.map(lambda barrier, _: barrier.wait(30), range(3))) == [0, 1, 2]


def test_an_error_stops_the_other_tasks_and_leaves_no_thread(threads):
    def work(started, task):
        started.wait(30)
        while task:
            pulse(0.5)
            time.sleep(0.001)
        raise KeyError(task)

    threads(2)
    before = threading.active_count()
    with Workers(threading.Barrier(2)) as workers, pytest.raises(KeyError):
        workers.map(work, range(2))
    assert threading.active_count() == before


def test_a_crew_within_a_task_takes_no_more_threads(threads):
    threads(2)
    with Workers(None) as workers:
        assert workers.map(lambda *_: Workers(None).size, range(2)) == [1, 1]
        assert workers.size == 2


@pytest.mark.parametrize(("count", "multiple"), [(1, 1), (7, 1), (100, 16), (1024, 16)])
def test_shares_cover_everything_once(count, multiple, threads):
    threads(3)
    shares = Workers(None).shares(count, multiple)
    assert [item for share in shares for item in range(count)[share]] == list(range(count))
    assert all(share.start % multiple == 0 for share in shares)


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2", 10**6])
def test_a_bad_number_of_threads_changes_nothing(count, threads):
    threads(3)
    with pytest.raises(SettingError, match="number of threads"):
        threads(count)
    assert get_num_threads() == 3


def test_an_unknown_executor_is_refused():
    with pytest.raises(SettingError, match=r"distributed\.Client.*pip install distributed"):
        Workers(None, "dask")


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(TooLargeError, match=r"the table needs 3 PiB of memory, but .*; shrink it"):
        require_memory("the table", 3 << 50, "shrink it")


ENDLESS_SWEEP = """
import signal, sys
import ranvier as rv
from ranvier.parallel import job, set_num_threads
from support.sweeps import network, patterns

signal.signal(signal.SIGINT, signal.default_int_handler)
pulse = job.pulse
job.pulse = lambda fraction: (sys.stdout.write("training\\n"), sys.stdout.flush(), pulse(fraction))
set_num_threads(2)
net = network()
try:
    net.sweep(**patterns(), seeds=range(32), num_trials=10**5, epochs=10**6,
              retain_torch_losses=rv.EPOCH)
except KeyboardInterrupt:
    heavy = {"torch", "matplotlib", "pandas", "distributed"} & {*sys.modules}
    print("interrupted", len(net.torch_losses), *heavy)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_sweep_that_has_loaded_nothing_heavy():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", ENDLESS_SWEEP]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
        try:
            assert child.stdout.readline() == "training\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].endswith("interrupted 0\n")
        finally:
            child.kill()
