"""The same work on a real cluster of processes."""

import os
import threading
import time

import numpy as np
import psutil
import pytest
from distributed import Client
from support.cluster import local_cluster
from support.sweeps import network, patterns, weights

import ranvier as rv
from ranvier.errors import SettingError
from ranvier.parallel import Ensemble, Problem, Workers

DATA = patterns()


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=2) as client:
        yield client


def sweep(**options):
    net = network(hidden=[lambda x: x * np.tanh(x), rv.Dropout(p=0.2)], optimizer_type="adam")
    rates = [0.01, 0.1, 1e308]
    return net.sweep(
        **DATA,
        epochs=5,
        seeds=range(50),
        learning_rate=rates,
        randomize_minibatches=True,
        **options,
    )


def assert_equal(runs, local):
    np.testing.assert_array_equal(runs.losses, local.losses)
    np.testing.assert_array_equal(runs.status, local.status)
    np.testing.assert_array_equal(weights(runs[77]), weights(local[77]))


def parcels(client):
    found = client.run(lambda dask_worker: list(dask_worker.plugins))
    return [name for names in found.values() for name in names if name.startswith("ranvier")]


def on_scheduler(client):
    scheduler = client.cluster.scheduler
    return [name for name in [*scheduler.plugins, *scheduler.worker_plugins] if "ranvier" in name]


def test_a_sweep_equals_the_local_one_and_leaves_nothing_behind(client):
    assert_equal(sweep(executor=client), sweep())
    assert parcels(client) == []


def test_an_ensemble_with_a_loss_that_only_the_workers_trace(client):
    problem = Ensemble(network(loss_spec=lambda y, t: np.mean((y - t) ** 4))).on(**DATA)
    rows = np.random.default_rng(0).normal(size=(20, 15))
    with Workers(problem, client) as workers:
        found = workers.map(Problem.losses, [rows[share] for share in workers.shares(20)])
    np.testing.assert_array_equal(np.concatenate(found), problem.losses(rows))


def test_data_goes_to_each_worker_once(client):
    class Stamped:
        def __reduce__(self):
            return os.urandom, (16,)

    with Workers(Stamped(), client) as workers:
        assert len(parcels(client)) == workers.size == 2
        seen = [workers.map(lambda stamp, _: (os.getpid(), stamp), range(20)) for _ in range(3)]
    pairs = {pair for call in seen for pair in call}
    assert len(pairs) == len({pid for pid, _ in pairs})
    assert os.getpid() not in {pid for pid, _ in pairs}


def test_data_goes_when_its_client_does_and_that_of_others_stays(client):
    with Workers(1, client) as staying:
        own = parcels(client), on_scheduler(client)
        with Client(client.scheduler.address, set_as_default=False) as other:
            Workers(2, other)
            assert len(parcels(client)) == 4
        for _ in range(600):
            if parcels(client) == own[0]:
                break
            time.sleep(0.05)
        assert (parcels(client), on_scheduler(client)) == own
        assert staying.map(max, [0, 3]) == [1, 3]
    assert not on_scheduler(client)


def test_errors_reach_the_caller(client):
    with Workers(1, client) as workers, pytest.raises(ZeroDivisionError):
        workers.map(lambda one, task: one / task, [2, 1, 0])
    with pytest.raises(SettingError, match="cannot be pickled"):
        Workers(threading.Lock(), client)


def test_a_worker_is_killed_midway(client, tmp_path):
    marker = tmp_path / "killed"

    def die_in_the_second_block():
        from ranvier.parallel.job import Job

        train, blocks = Job._train_block, []

        def train_or_die(*block):
            blocks.append(block)
            if len(blocks) == 2:
                marker.touch()
                psutil.Process().kill()
            return train(*block)

        Job._train_block = train_or_die

    client.run(die_in_the_second_block, workers=[min(client.nthreads())])
    runs = sweep(executor=client)
    assert marker.exists()
    assert_equal(runs, sweep())
    client.wait_for_workers(2, timeout=60)
    assert_equal(sweep(executor=client), runs)
